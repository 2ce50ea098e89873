"""A first config for sensor data."""

from collections.abc import Mapping
from typing import Any

from augenc.data.corpus import Dataset
from augenc.errors import AugencError
from augenc.modalities.contract import Recipe
from augenc.modalities.recipes import render_toml
from augenc.modalities.sensor.dataset import SensorDataset
from augenc.modalities.sensor.recording import Recording, measured_rate
from augenc.modalities.sensor.table import SensorTable

BODY_RATE, BODY_RATES = 50, (25, 400)  # Hz; a recording in this range is taken to be of human motion
WINDOW = 100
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
    recorded = _source_rate(dataset) or BODY_RATE
    rate = BODY_RATE if BODY_RATES[0] <= recorded <= BODY_RATES[1] else float(f"{recorded:.3g}")
    data = {"rate": rate, "window": WINDOW, "hop": given.get("window", WINDOW) // 2}
    data["max_gap"] = float(f"{max(0.2, 5 / recorded):.2g}")
    options = dataset.options.model_copy(update={key: value for key, value in data.items() if key not in given})
    corpus = type(dataset)(options, dataset.registry).open(test=False)
    assert corpus.normalization
    spec, samples, quietest = corpus.spec, len(corpus.pretraining), float(corpus.normalization[1].min())
    tables = render_toml(__package__, "recipe", has_vectors=_has_vectors(spec.channel_names), quietest=quietest)
    found = f"{samples} windows to train on, with {spec.channels} channels recorded at {recorded:.3g} Hz"
    comments = COMMENTS | {key: comment for key, (_, comment) in settings.items()}
    batch, lr = (64, 3e-3) if device == "cpu" else (256, 2e-3)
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


def _source_rate(dataset: SensorDataset) -> float | None:
    """Samples per second of the first recording that has a clock."""
    rates = (
        max(measured_rate(stream.times[:1_000_000]) for stream in recording.streams)
        for recording in dataset.recordings()
        if isinstance(recording, Recording)
    )
    return next(filter(None, rates), None)


def _has_vectors(channels: tuple[str, ...]) -> bool:
    """Whether the channels are named as threes of x, y and z, such as acc_x, acc_y, acc_z."""
    triples = [channels[first : first + 3] for first in range(0, len(channels), 3)]
    return len(channels) % 3 == 0 and all(
        any(x[:n] + "y" + x[n + 1 :] == y and x[:n] + "z" + x[n + 1 :] == z for n in range(len(x)) if x[n] == "x")
        for x, y, z in triples
    )
