"""`augenc init`: from a folder or a CSV to a commented config that suits the data and the machine."""

import logging
import os
import time
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from augenc.config.models import Config, DataChoice, validate
from augenc.config.resolve import resolve
from augenc.config.tables import Overrides, TomlTable, apply_overrides
from augenc.data.arrays import Arrays, Memory
from augenc.data.dataset import Dataset
from augenc.data.opening import bare_dataset, open_dataset, require_known_target, with_guesses
from augenc.data.recognition import recognise
from augenc.data.target import Classes, kind_of
from augenc.devices import choose_device
from augenc.errors import AugencError, require_positive
from augenc.experiments.pretrained_trial import SIDE, Decision, decide_on_pretrained
from augenc.files import PathLike
from augenc.modalities.recipes import render_toml
from augenc.outputs import claim_output
from augenc.plugin.component import InputSpec, Recipe, find_modality
from augenc.plugin.registry import Registry
from augenc.training.assembly import make_models
from augenc.training.batches import Batch
from augenc.training.loop import Stream, Trainer

log = logging.getLogger("augenc")

MOST_EPOCHS = 500
WARM_STEPS, TIMED_STEPS = 3, 5


def init(
    data: PathLike,
    out: PathLike,
    overrides: Overrides = (),
    minutes: float = 2,
    *,
    offline: bool = False,
    force: bool = False,
) -> Path:
    """Look at the data, time a few steps on this machine, and write a commented config.

    Args:
        data: A folder of videos, images or sensor tables, a public data set, or a CSV.
        out: The TOML file to write.
        overrides: As with `--set`, for keys under `data` that cannot be told from the files.
        minutes: How long pre-training should take.
        offline: Download nothing, now or later. Otherwise it tries a pretrained model on images and video.
        force: Replace `out` even if augenc did not write it, or it has changed since.
    """
    registry = Registry()
    output = claim_output(out, force, [Path(data).expanduser()])
    require_positive("--minutes", minutes)
    changes = apply_overrides({}, overrides)
    if other := sorted(changes.keys() - {"data"}):
        raise AugencError(f"{other[0]}: here, --set takes keys under data. Change the others in the file afterwards.")
    given, path = changes.get("data", {}), Path(data).expanduser().resolve()
    table = ({"path": str(path)} if "kind" in given else recognise(path, registry, given)) | given
    dataset, recipe = _first_recipe(table, registry)
    path, folder = Path(table["path"]), Path(out).resolve().parent
    if path.is_relative_to(folder):  # the two can then move together
        table["path"] = Path(os.path.relpath(path, folder)).as_posix()
    fields = _template_fields(dataset, recipe, table, offline, minutes)

    def text(steps: int) -> str:
        return _config_text(steps, **fields)

    def config() -> Config:
        return resolve(tomllib.loads(text(steps=1)), {"data.path": path}, registry)[0]

    dataset = open_dataset(registry, config().data, dataset.guessed)
    if fields["labels"]:
        require_known_target(dataset, fields["data"])
    spec = dataset.spec()
    if beside := recipe.beside_pretrained:
        side = given.get("size", SIDE)
        fields["pretrained"] = decision = decide_on_pretrained(beside, config(), registry, spec, side, offline)
        log.info(" ".join(decision.reasons))
        if decision.table:
            found = beside.found(side) if beside.found else recipe.found
            fields["recipe"] = replace(recipe, tables=beside.tables, found=found, **beside.training)
            fields["data"]["size"], fields["backbone_size"] = side, spec.size if spec.size != side else None
            spec = spec.model_copy(update={"size": side})
    steps = timed(config(), registry, spec, recipe.samples, 60 * minutes).train.total_steps(recipe.samples)
    with output.writing() as scratch:
        scratch.write_text(text(steps=max(1, int(float(f"{steps:.2g}")))), encoding="utf-8")
    return Path(out)


def first_table(data: PathLike | Arrays, given: Mapping[str, Any], registry: Registry, offline: bool) -> TomlTable:
    """The config that `init` would begin with, for `fit`: without its trial of a pretrained model, or steps."""
    if isinstance(data, Arrays):
        registry.provide(data.dataset_class())
        table = {"kind": Memory.name, "modality": data.modality.name, **given}
    else:
        path = Path(data).expanduser().resolve()
        table = ({"path": str(path)} if "kind" in given else recognise(path, registry, given)) | dict(given)
    dataset, recipe = _first_recipe(table, registry)
    if (beside := recipe.beside_pretrained) and beside.is_likely and not offline:
        recipe = replace(recipe, tables=beside.tables, **beside.training)
    config = tomllib.loads(_config_text(1, **_template_fields(dataset, recipe, table, offline, 1)))
    del config["train"]["steps"]
    return config | {"data": dict(dataset.guessed) | config["data"]}


def _config_text(steps: int, recipe: Recipe, **fields: Any) -> str:
    batch = max(2, min(recipe.batch_size, recipe.samples // 2))
    return render_toml(__package__, "first_config", steps=steps, recipe=recipe, batch=batch, **fields)


def _template_fields(
    dataset: Dataset, recipe: Recipe, table: TomlTable, offline: bool, minutes: float
) -> dict[str, Any]:
    modality, kind = find_modality(dataset.modality), kind_of(dataset.options)
    return {
        "labels": kind.counted(recipe.classes),
        "recipe": recipe,
        "data": {key: table[key] for key in ("kind", "path") if key in table} | {**recipe.data, **table},
        "has_pixels": modality.has_pixels,
        "has_time": modality.has_time,
        "offline": offline,
        "minutes": minutes,
        "pretrained": Decision(),
        "backbone_size": None,
    }


def _first_recipe(table: dict[str, Any], registry: Registry) -> tuple[Dataset, Recipe]:
    """The data set of a `[data]` table, and its modality's recipe with the guessed keys that are worth writing."""
    dataset = bare_dataset(registry, validate(DataChoice, table, "data"))
    suggested = dataset.suggested_keys() if os.path.exists(table.get("path", ".")) else {}
    suggested = {key: guess for key, guess in suggested.items() if key not in table}
    values = {key: value for key, (value, _) in suggested.items()}
    comments = {key: comment for key, (_, comment) in suggested.items() if comment}
    dataset = with_guesses(dataset, values)
    recipe = find_modality(dataset.modality).first_recipe(dataset, table, choose_device("auto").type)
    data = {**{key: values[key] for key in comments}, **recipe.data}
    return dataset, replace(recipe, data=data, comments={**recipe.comments, **comments})


def timed(
    config: Config, registry: Registry, spec: InputSpec, samples: int, seconds: float, steps: int | None = None
) -> Config:
    """The config with a batch that so many samples fill twice. By default, it has the steps that take about so long."""
    batch = max(2, min(config.train.batch_size, samples // 2))
    config = resolve(config, {"train.batch_size": batch}, registry)[0]
    if steps is None:
        steps = int(min(seconds / seconds_per_step(config, registry, spec), MOST_EPOCHS * samples / batch))
    return resolve(config, {"train.steps": steps}, registry)[0]


def seconds_per_step(config: Config, registry: Registry, spec: InputSpec) -> float:
    """Time a training step on noise, so that nothing has to be decoded yet."""
    views, encoder, objective = make_models(config, registry, spec, Classes(("a", "b")), None)
    trainer, shape = Trainer(encoder, objective, views, config.train), spec.sample_shape
    batch, count = config.train.batch_size, objective.view_count
    if not spec.handler.has_pixels:
        sources, frame_shape = torch.randn(count, batch, *shape), shape[-1:]
    else:
        frame_shape = (spec.channels, *[spec.source_size or shape[-1] * 3 // 2] * 2)
        sources = torch.randint(256, (count, batch, *shape[:-3], *frame_shape), dtype=torch.uint8)
    lengths, seconds = torch.full((batch,), 2 * spec.span if spec.handler.has_time else 1), []

    def made_up(stream: Stream, step: int) -> Batch:
        size = stream.batch_size
        draws = stream.gradients.views.draw(lengths[:size], frame_shape, step, count)
        return Batch(sources[:, :size].clone(), draws, torch.zeros(size, dtype=torch.long))  # as from the cache

    with torch.random.fork_rng([]):
        for step in range(WARM_STEPS + TIMED_STEPS):
            began = time.perf_counter()
            own, *others = (made_up(stream, step) for stream in trainer.streams)
            trainer.step(replace(own, of_twins=others), step, 0)
            seconds.append(time.perf_counter() - began)
    return sorted(seconds[WARM_STEPS:])[TIMED_STEPS // 2]
