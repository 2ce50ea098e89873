"""From a folder or a CSV to a commented config that suits the data and the machine."""

import json
import os
import time
import tomllib
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

import torch
from jinja2 import Environment, StrictUndefined

from augenc.config.models import Config, DataChoice
from augenc.config.resolve import load_config
from augenc.config.tables import Overrides, apply_overrides
from augenc.config.validation import validate
from augenc.errors import AugencError
from augenc.files import PathLike, replacing
from augenc.modalities.media import survey
from augenc.modalities.media.dataset import MediaDataset
from augenc.modalities.sensor.dataset import SensorDataset
from augenc.plugin.registry import Registry
from augenc.training.assembly import make_dataset, make_models
from augenc.training.batches import Batch
from augenc.training.hardware import choose_device, keep_freed_memory
from augenc.training.loop import Trainer

BATCH = {"video": 48, "image": 96, "sensor": 64}  # on a CPU
GPU_FACTOR = {"video": 1, "image": 2, "sensor": 4}
SIDE = {"cpu": 32, "cuda": 112}
WHOLE_UP_TO = 400  # frames; a shorter video is taken to show one thing, and is resampled as a whole
RESAMPLED = 24  # frames
BODY_RATE, BODY_RATES = 50, (25, 400)  # Hz; a recording in this range is taken to be of human motion
WINDOW = 100
MOST_EPOCHS = 500
WARM_STEPS, TIMED_STEPS = 3, 5


def init(data: PathLike, out: PathLike, overrides: Overrides = (), minutes: float = 2) -> Path:
    """Look at the data, time a few steps on this machine, and write a commented config.

    Args:
        data: A folder of videos, images or sensor tables, a public data set, or a CSV.
        out: The TOML file to create. An existing one is never overwritten.
        overrides: As with `--set`, for keys under `data` that cannot be told from the files.
        minutes: How long pre-training should take.
    """
    target, registry = Path(out), Registry()
    if target.exists():
        raise AugencError(f"{target} exists. Choose another --out, or remove it.")
    if not 0 < minutes < float("inf"):
        raise AugencError(f"--minutes is {minutes:g}. Give more than 0.")
    changes = apply_overrides({}, overrides)
    if other := sorted(changes.keys() - {"data"}):
        raise AugencError(f"{other[0]}: here, --set takes keys under data. Change the others in the file afterwards.")
    given, path = changes.get("data", {}), Path(data).expanduser().resolve()
    kind, path = (given["kind"], path) if "kind" in given else survey.recognise(path, registry)
    table = {"kind": kind, "path": str(path)} | given
    dataset, device = make_dataset(registry, validate(DataChoice, table, "data")), choose_device("auto").type
    if isinstance(dataset, MediaDataset):
        suggested, facts = _media_recipe(dataset, device, given)
    elif isinstance(dataset, SensorDataset):
        suggested, facts = _sensor_recipe(dataset, table, registry)
    else:
        raise AugencError(f"data.kind: init does not know what '{kind}' holds. Start from a config in `examples`.")
    modality = dataset.modality
    batch = max(2, min(BATCH[modality] * (GPU_FACTOR[modality] if device == "cuda" else 1), facts["samples"] // 2))
    folder = target.resolve().parent
    if path.is_relative_to(folder):  # the two can then move together
        table["path"] = Path(os.path.relpath(path, folder)).as_posix()
    values = facts | {"modality": modality, "device": device, "batch": batch, "minutes": minutes}
    values["data"] = {"kind": kind, "path": table["path"]} | suggested | table
    trial = load_config(tomllib.loads(_render(values | {"steps": 1})), {"data.path": path})
    steps = min(60 * minutes / _seconds_per_step(trial, registry), MOST_EPOCHS * facts["samples"] / batch)
    with replacing(target) as scratch:
        scratch.write_text(_render(values | {"steps": max(1, int(float(f"{steps:.2g}")))}), encoding="utf-8")
    return target


def _media_recipe(dataset: MediaDataset, device: str, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    facts = survey.survey_media(dataset)
    data: dict[str, Any] = {"size": max(16, min(SIDE[device], facts.short_side))}
    if dataset.modality == "video":
        data |= {"frames": 6 if device == "cpu" else 8, "stride": 2}
        if not given.keys() & {"resample", "fps"}:
            span = (data | given)["frames"] * (data | given)["stride"]
            data |= {"resample": max(RESAMPLED, span * 3 // 2)} if facts.length <= WHOLE_UP_TO else {"fps": 8}
    data["center_crop"] = 1.0 if dataset.modality == "image" and facts.short_side <= data["size"] else 0.8
    return data, asdict(facts) | {"samples": facts.files}


def _sensor_recipe(
    dataset: SensorDataset, table: dict[str, Any], registry: Registry
) -> tuple[dict[str, Any], dict[str, Any]]:
    found = survey.source_rate(dataset) or BODY_RATE
    rate = BODY_RATE if BODY_RATES[0] <= found <= BODY_RATES[1] else float(f"{found:.3g}")
    data = {"rate": rate, "window": WINDOW, "hop": table.get("window", WINDOW) // 2}
    data["max_gap"] = float(f"{max(0.2, 5 / found):.2g}")
    corpus = make_dataset(registry, validate(DataChoice, data | table, "data")).open(test=False)
    assert corpus.normalization
    return data, {
        "samples": len(corpus.pretraining),
        "classes": len(corpus.classes),
        "channels": corpus.spec.channels,
        "source_rate": found,
        "has_vectors": survey.has_vectors(corpus.spec.channel_names),
        "quietest": float(corpus.normalization[1].min()),
    }


def _render(values: dict[str, Any]) -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    template = resources.files(__package__).joinpath("first_config.toml.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(values)


def _seconds_per_step(config: Config, registry: Registry) -> float:
    """Timed on noise, so that nothing has to be decoded yet."""
    spec, batch = make_dataset(registry, config.data).spec(), config.train.batch_size
    views, encoder, objective = make_models(config, registry, spec, 2, None)
    trainer, shape = Trainer(encoder, objective, views, config.train), spec.sample_shape
    if spec.modality == "sensor":
        sources, frame_shape = torch.randn(2, batch, *shape), shape[1:]
    else:
        frame_shape = (spec.channels, *[shape[-1] * 3 // 2] * 2)
        sources = torch.randint(256, (2, batch, *shape[:-3], *frame_shape), dtype=torch.uint8)
    keep_freed_memory()
    seconds = []
    with torch.random.fork_rng([]):
        for step in range(WARM_STEPS + TIMED_STEPS):
            began, lengths = time.perf_counter(), torch.full((batch,), 1 if spec.modality == "image" else 2 * spec.span)
            trainer.step(Batch(sources, views.draw(lengths, frame_shape, step), torch.zeros(batch)), step, 0)
            seconds.append(time.perf_counter() - began)
    return sorted(seconds[WARM_STEPS:])[TIMED_STEPS // 2]
