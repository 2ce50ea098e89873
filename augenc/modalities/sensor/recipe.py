"""A first config for sensor data."""

import math
from collections.abc import Mapping
from typing import Any

from augenc.data.corpus import Dataset
from augenc.errors import AugencError
from augenc.modalities.contract import Recipe
from augenc.modalities.recipes import render_toml
from augenc.modalities.sensor.dataset import GAP_SECONDS, SensorDataset
from augenc.modalities.sensor.pieces import pieces_of
from augenc.modalities.sensor.table import SensorTable
from augenc.setup.timing import LONG_WINDOW, SHORT_WINDOW, Timing, timing_of

GAP_STEPS, GAP_SHARE = 5, 0.25  # a gap that is bridged: at least in recorded samples, at most of a window
BANDS_PER_DOUBLING, MOST_BANDS = 10, 640  # of the window; of all channels together
SMALLEST_BATCH = 16
COMMENTS = {
    "rate": "everything is resampled to this many Hz",
    "window": "samples; it should hold a whole cycle of what you want to tell apart",
    "max_gap": "seconds; a longer gap cuts a recording",
}


def sensor_recipe(dataset: Dataset, given: Mapping[str, Any], device: str) -> Recipe:
    if not isinstance(dataset, SensorDataset):
        raise AugencError(f"data.kind: init cannot look into '{dataset.name}'. Start from a config in `examples`.")
    settings = _settings(dataset, given)
    reading = {key: value for key, (value, _) in settings.items()}
    dataset = type(dataset)(dataset.options.model_copy(update=reading), dataset.registry)
    assert isinstance(dataset, SensorDataset)
    pieces = pieces_of(dataset)
    timing = timing_of(pieces.classes, pieces.rate, pieces.longest, given.get("rate"))
    window = given.get("window", timing.window)
    gap = max(min(GAP_SECONDS, GAP_SHARE * window / timing.rate), GAP_STEPS / pieces.rate)
    rate = int(timing.rate) if timing.rate % 1 == 0 else timing.rate
    data = {"rate": rate, "window": window, "hop": window // 2, "max_gap": float(f"{gap:.2g}")}
    options = dataset.options.model_copy(update={key: value for key, value in data.items() if key not in given})
    corpus = type(dataset)(options, dataset.registry).open(test=False)
    assert corpus.normalization
    spec, samples, quietest = corpus.spec, len(corpus.pretraining), float(corpus.normalization[1].min())
    facts = {
        "has_vectors": _has_vectors(spec.channel_names),
        "quietest": quietest,
        "bands": _bands(window, spec.channels),
    }
    tables = render_toml(__package__, "recipe", **facts)
    found = f"{samples} windows to train on, with {spec.channels} channels recorded at {pieces.rate:.5g} Hz"
    found = "\n".join([found, *_reasons(timing, window, pieces.rate)])
    comments = COMMENTS | {key: comment for key, (_, comment) in settings.items()}
    batch, lr = (64, 3e-3) if device == "cpu" else (256, 2e-3)
    batch = min(batch, max(SMALLEST_BATCH, batch * LONG_WINDOW // window))  # or a step would take too long
    return Recipe(
        found, samples, len(corpus.classes), reading | data, tables, comments, batch, lr, evaluate_batch_size=512
    )


def _settings(dataset: SensorDataset, given: Mapping[str, Any]) -> dict[str, tuple[Any, str]]:
    """How the user's tables are to be read, where they did not say."""
    from augenc.modalities.sensor.guessing.settings import settings_of  # pandas is slow to import
    from augenc.modalities.sensor.guessing.survey import Survey

    if not isinstance(dataset, SensorTable):
        return {}
    found = settings_of(Survey(dataset.files, dataset.options, for_init=True))
    return {key: setting for key, setting in found.items() if key not in given}


def _reasons(timing: Timing, window: int, recorded: float) -> list[str]:
    """What the rate drops, and what the window holds."""
    rate = "keeps the whole spectrum"
    if timing.rate < recorded:
        rate = f"drops the {timing.lost:.1%} of the power that lies above {timing.rate / 2:.4g} Hz"
    seconds = window / timing.rate
    holds = "the signal has no clear rhythm"
    if timing.rhythm:
        holds = f"that is {seconds * timing.rhythm:.3g} cycles of its rhythm at about {timing.rhythm:.2g} Hz"
    return [f"A rate of {timing.rate:.5g} Hz {rate}.", f"A window lasts {seconds:.3g} s; {holds}."]


def _bands(window: int, channels: int) -> int | None:
    """For the statistics of a long window, whose spectrum is finer and whose rhythms outlast the backbone's reach."""
    if window < LONG_WINDOW:
        return None
    doublings = round(math.log2(window / SHORT_WINDOW))
    return max(BANDS_PER_DOUBLING, min(BANDS_PER_DOUBLING * (1 + doublings), MOST_BANDS // channels))


def _has_vectors(channels: tuple[str, ...]) -> bool:
    """Whether the channels are named as threes of x, y and z, such as acc_x, acc_y, acc_z."""
    triples = [channels[first : first + 3] for first in range(0, len(channels), 3)]
    return len(channels) % 3 == 0 and all(
        any(x[:n] + "y" + x[n + 1 :] == y and x[:n] + "z" + x[n + 1 :] == z for n in range(len(x)) if x[n] == "x")
        for x, y, z in triples
    )
