import numpy as np
import torch
from pydantic import Field

from augenc.evaluation.rivals.contract import Folds, ModalitiesWithAxes, Rival
from augenc.plugin.component import Options
from augenc.plugin.hooks import hookimpl

QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1)
BAND_EDGES = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, np.inf)  # as shares of the highest frequency
MOST_PAIRS = 300
TINY = 1e-12


def window_statistics(windows: np.ndarray) -> np.ndarray:
    """[B, T, C] -> [B, D]: 25 of each channel and of the magnitude of each three, and the channels' correlations."""
    channels = np.ascontiguousarray(windows.swapaxes(1, 2), dtype=np.float64)
    batch, count, steps = channels.shape
    vectors = channels.reshape(batch, -1, count if count % 3 else 3, steps)
    x = np.concatenate([channels, np.linalg.norm(vectors, axis=2)], axis=1)
    mean, std = x.mean(axis=2), x.std(axis=2)
    z = (x - mean[..., None]) / (std[..., None] + TINY)
    change, squares = np.diff(x, prepend=x[..., :1]), z * z
    quantiles = np.quantile(x, QUANTILES, axis=2)
    shape = [(squares * z).mean(axis=2), (squares * squares).mean(axis=2), quantiles[4] - quantiles[2]]
    motion = [np.abs(change).mean(axis=2), change.std(axis=2), (z[..., 1:] * z[..., :-1] < 0).sum(axis=2) / steps]
    each = [mean, std, np.hypot(mean, std), *quantiles, *shape, *motion, *_spectral(z)]
    first, second = np.triu_indices(count, 1)
    nearest = np.argsort(second - first, kind="stable")[:MOST_PAIRS]
    correlations = (z @ z.swapaxes(1, 2))[:, first[nearest], second[nearest]] / steps
    return np.concatenate([*each, correlations], axis=1)


def _spectral(signals: np.ndarray) -> list[np.ndarray]:
    """[B, C, T] -> [B, C] each: the strongest and the mean frequency, the entropy, and each band's share of power."""
    power = np.abs(np.fft.rfft(signals)) ** 2
    shares, frequencies = power / (power.sum(axis=2, keepdims=True) + TINY), 2 * np.fft.rfftfreq(signals.shape[2])
    bands = np.digitize(frequencies, BAND_EDGES)
    return [
        frequencies[shares.argmax(axis=2)],
        shares @ frequencies,
        -(shares * np.log(shares + TINY)).sum(axis=2),
        *(shares[..., bands == band].sum(axis=2) for band in range(1, len(BAND_EDGES))),
    ]


class ForestOptions(Options):
    trees: int = Field(200, ge=1, le=10_000, description="Trees in the forest.")


class Forest(Rival):
    """An untuned random forest on common statistics of each window: moments, quantiles, spectra and correlations."""

    name = "forest"
    modalities = ModalitiesWithAxes("TC")
    Options = ForestOptions

    def features(self, inputs: np.ndarray) -> np.ndarray:
        return window_statistics(inputs)

    def fit(self, features: np.ndarray, labels: np.ndarray, folds: Folds) -> None:
        from sklearn.ensemble import RandomForestClassifier  # slow to import

        forest = RandomForestClassifier(self.options.trees, n_jobs=torch.get_num_threads(), random_state=0)
        # Threads would add up the votes in any order, and so break ties differently each time.
        self.forest = forest.fit(features, labels).set_params(n_jobs=1)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.forest.predict_proba(features)


@hookimpl
def augenc_rivals() -> list[type[Rival]]:
    return [Forest]
