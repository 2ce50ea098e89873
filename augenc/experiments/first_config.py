"""From a folder or a CSV to a commented config that suits the data and the machine."""

import logging
import os
import time
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from augenc.config.models import Config, DataChoice
from augenc.config.resolve import resolve
from augenc.config.tables import Overrides, apply_overrides
from augenc.config.validation import validate
from augenc.data.measurements import require_classes
from augenc.data.recognition import recognise
from augenc.errors import AugencError
from augenc.experiments.pretrained_trial import SIDE, Decision, decide_on_pretrained
from augenc.files import PathLike
from augenc.modalities.recipes import render_toml
from augenc.outputs import claim_output
from augenc.plugin.registry import Registry, find_modality
from augenc.training.assembly import make_dataset, make_models
from augenc.training.batches import Batch
from augenc.training.hardware import choose_device
from augenc.training.loop import Trainer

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
    target, registry = Path(out), Registry()
    output = claim_output(out, force, [Path(data).expanduser()])
    if not 0 < minutes < float("inf"):
        raise AugencError(f"--minutes is {minutes:g}. Give more than 0.")
    changes = apply_overrides({}, overrides)
    if other := sorted(changes.keys() - {"data"}):
        raise AugencError(f"{other[0]}: here, --set takes keys under data. Change the others in the file afterwards.")
    given, path = changes.get("data", {}), Path(data).expanduser().resolve()
    table = {"path": str(path)} | given if "kind" in given else recognise(path, registry) | given
    path = Path(table["path"])
    dataset, device = make_dataset(registry, validate(DataChoice, table, "data")), choose_device("auto").type
    modality = find_modality(dataset.modality)
    recipe = modality.first_recipe(dataset, table, device)
    if recipe.classes > 1:
        require_classes(make_dataset(registry, validate(DataChoice, {**recipe.data, **table}, "data")), table)
    batch, folder = max(2, min(recipe.batch_size, recipe.samples // 2)), target.resolve().parent
    if path.is_relative_to(folder):  # the two can then move together
        table["path"] = Path(os.path.relpath(path, folder)).as_posix()
    keys = {"kind": table["kind"], "path": table["path"], **recipe.data, **table}
    facts = {"has_pixels": modality.has_pixels, "has_time": modality.has_time, "offline": offline, "minutes": minutes}
    text = partial(render_toml, __package__, "first_config", recipe=recipe, data=keys, batch=batch, **facts)
    text = partial(text, pretrained=Decision(), backbone_size=None)

    def config() -> Config:
        return resolve(tomllib.loads(text(steps=1)), {"data.path": path}, registry)[0]

    if beside := recipe.beside_pretrained:
        spec, side = make_dataset(registry, config().data).spec(), given.get("size", SIDE)
        decision = decide_on_pretrained(beside, config(), registry, spec, side, offline)
        log.info(" ".join(decision.reasons))
        text = partial(text, pretrained=decision)
        if decision.table:
            recipe = replace(recipe, tables=beside.tables, found=beside.found(side) if beside.found else recipe.found)
            changed = {"recipe": recipe, "data": keys | {"size": side}}
            text = partial(text, **changed, backbone_size=spec.size if spec.size != side else None)
    steps = min(60 * minutes / _seconds_per_step(config(), registry), MOST_EPOCHS * recipe.samples / batch)
    with output.writing() as scratch:
        scratch.write_text(text(steps=max(1, int(float(f"{steps:.2g}")))), encoding="utf-8")
    return target


def _seconds_per_step(config: Config, registry: Registry) -> float:
    """Timed on noise, so that nothing has to be decoded yet."""
    spec, batch = make_dataset(registry, config.data).spec(), config.train.batch_size
    views, encoder, objective = make_models(config, registry, spec, 2, None)
    trainer, shape = Trainer(encoder, objective, views, config.train), spec.sample_shape
    if not spec.handler.has_pixels:
        sources, frame_shape = torch.randn(2, batch, *shape), shape[-1:]
    else:
        frame_shape = (spec.channels, *[shape[-1] * 3 // 2] * 2)
        sources = torch.randint(256, (2, batch, *shape[:-3], *frame_shape), dtype=torch.uint8)
    seconds = []
    with torch.random.fork_rng([]):
        for step in range(WARM_STEPS + TIMED_STEPS):
            began, lengths = time.perf_counter(), torch.full((batch,), 2 * spec.span if spec.handler.has_time else 1)
            trainer.step(Batch(sources, views.draw(lengths, frame_shape, step), torch.zeros(batch)), step, 0)
            seconds.append(time.perf_counter() - began)
    return sorted(seconds[WARM_STEPS:])[TIMED_STEPS // 2]
