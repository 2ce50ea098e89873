"""The rivals on series: forests on the statistics and on the spectra of each window, and MiniRocket."""

import numpy as np
import torch
from pydantic import Field

from augenc.data.readers import channel_statistics
from augenc.evaluation.rivals.contract import Folds, RidgeRival, Rival
from augenc.fitting.forest import Forest as Trees
from augenc.models.backbone import Backbone
from augenc.models.encoder import Encoder
from augenc.models.random_kernels import RandomKernels, RandomKernelsOptions
from augenc.models.spectrum import Spectrum, SpectrumOptions
from augenc.models.statistics import StatisticsOptions, window_statistics
from augenc.plugin.component import ModalitiesWithAxes, Options
from augenc.plugin.hooks import hookimpl


class ForestOptions(Options):
    trees: int = Field(200, ge=1, le=10_000, description="Trees in the forest.")


class Forest(Rival):
    """An untuned random forest on common statistics of each window: moments, quantiles, spectra and correlations."""

    name = "forest"
    modalities = ModalitiesWithAxes("TC")
    Options = ForestOptions

    def prepare(self, inputs: np.ndarray) -> None:
        self.mean, self.std = (value.float() for value in channel_statistics(torch.from_numpy(inputs).flatten(0, 1)))

    def features(self, inputs: np.ndarray) -> np.ndarray:
        x = (torch.from_numpy(inputs) - self.mean) / self.std
        options = StatisticsOptions(vectors=x.shape[2] % 3 == 0)
        return torch.cat(window_statistics(x, self.mean, self.std, options), dim=1).numpy()

    def fit(self, features: np.ndarray, labels: np.ndarray, folds: Folds) -> None:
        from sklearn.ensemble import RandomForestClassifier  # slow to import

        forest = RandomForestClassifier(self.options.trees, n_jobs=torch.get_num_threads(), random_state=0)
        # Threads would add up the votes in any order, and so break ties differently each time.
        self.forest = forest.fit(features, labels).set_params(n_jobs=1)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.forest.predict_proba(features)


class SpectralForest(Rival):
    """Extremely randomised trees on the finely resolved spectrum of each channel."""

    name = "spectral_forest"
    modalities, targets = ModalitiesWithAxes("TC"), frozenset({"number", "tags"})

    def prepare(self, inputs: np.ndarray) -> None:
        self.encoder = _measured(Spectrum(SpectrumOptions(), self.spec), inputs)

    def features(self, inputs: np.ndarray) -> np.ndarray:
        return self.encoder(torch.from_numpy(inputs)).numpy()

    def fit(self, features: np.ndarray, labels: np.ndarray, folds: Folds) -> None:
        self.trees = Trees.grown(torch.from_numpy(features), torch.from_numpy(labels), self.target)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.trees(torch.from_numpy(features)).numpy()


class MiniRocket(RidgeRival):
    """MiniRocket (Dempster et al., 2021): how often fixed, dilated kernels exceed thresholds; then ridge regression."""

    name = "minirocket"
    modalities = ModalitiesWithAxes("TC")
    Options = RandomKernelsOptions

    def prepare(self, inputs: np.ndarray) -> None:
        # Kernels add channels up, so the one with the largest unit would drown the others.
        self.encoder = _measured(RandomKernels(self.options, self.spec), inputs)

    def features(self, inputs: np.ndarray) -> np.ndarray:
        return self.encoder(torch.from_numpy(inputs)).numpy()


def _measured(backbone: Backbone, inputs: np.ndarray) -> Encoder:
    """The backbone behind a normalisation, both fitted to a batch [B, T, C]."""
    encoder = Encoder(backbone, channel_statistics((x := torch.from_numpy(inputs)).flatten(0, 1)))
    backbone.measure_data(encoder.normalize(x), encoder.mean, encoder.std)
    return encoder


@hookimpl
def augenc_rivals() -> list[type[Rival]]:
    return [Forest, SpectralForest, MiniRocket]
