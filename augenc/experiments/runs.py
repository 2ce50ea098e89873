"""Start or resume a run."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from augenc import ranks
from augenc.config.changes import changed_keys
from augenc.config.defaults import keeping_earlier_defaults
from augenc.config.models import OBJECTIVE_WITH_LABELS, Config
from augenc.config.resolve import ConfigLike, resolve
from augenc.config.tables import Overrides
from augenc.data.corpus import Samples
from augenc.data.measurements import require_classes
from augenc.data.memory import Data
from augenc.errors import AugencError
from augenc.evaluation.features import measure_data
from augenc.evaluation.monitor import knn_monitor
from augenc.evaluation.speed import typical_window
from augenc.experiments.objects import resolve_with
from augenc.experiments.resuming import (
    config_to_resume,
    has_steps_left,
    resumed,
    with_same_module,
    without_unreadable_additions,
)
from augenc.files import PathLike, locked
from augenc.inference.model import calibrate_run
from augenc.models.encoder import Encoder
from augenc.plugin.registry import Registry
from augenc.runs.code import code_hashes, components_of, plugin_versions
from augenc.runs.record import Record
from augenc.runs.run import Run
from augenc.runs.sources import SampleList
from augenc.training.assembly import Assembly, assemble, make_models, require_same_input
from augenc.training.hardware import choose_device
from augenc.training.loggers.dispatch import require_loggers
from augenc.training.loop import Trainer, require_a_batch


def pretrain(
    config: ConfigLike,
    out: PathLike,
    overrides: Overrides = (),
    resume: bool = False,
    *,
    data: Data | None = None,
    backbone: nn.Module | None = None,
    accept_changes: bool = False,
) -> Path:
    """Pre-train an encoder without labels, and return the run folder.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The run folder. One that already holds a run is never overwritten.
        overrides: As with `--set`.
        resume: Continue the run in `out`, if there is one.
        data: From `from_arrays` or `from_dataset`, in place of the files that `[data]` would name.
        backbone: Your own module, in place of `[backbone]`. A copy of it is trained, from the weights that it has.
        accept_changes: Resume although files have changed, gone or been added. The run records which.
    """
    resolved, registry = resolve_with(config, overrides, data, backbone)
    if _needs_labels(resolved, registry):
        raise AugencError(f"objective.name: '{resolved.objective.name}' trains on labels. Use `augenc train`.")
    return advance(Run(out, registry), resolved, "Pre-training", resume=resume, accept_changes=accept_changes)


def train(
    config: ConfigLike,
    out: PathLike,
    overrides: Overrides = (),
    resume: bool = False,
    start_from: PathLike | None = None,
    *,
    data: Data | None = None,
    backbone: nn.Module | None = None,
    accept_changes: bool = False,
) -> Path:
    """Train with labels, and return the run folder. A self-supervised objective gives way to `supervised`.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The run folder. One that already holds a run is never overwritten.
        overrides: As with `--set`.
        resume: Continue the run in `out`, if there is one.
        start_from: A run whose encoder is fine-tuned. Default: train from scratch.
        data: From `from_arrays` or `from_dataset`, in place of the files that `[data]` would name.
        backbone: Your own module, in place of `[backbone]`. A copy of it is trained, from the weights that it has.
        accept_changes: Resume although files have changed, gone or been added. The run records which.
    """
    resolved, registry = resolve_with(config, overrides, data, backbone)
    changes: dict[str, object] = {
        "evaluate.protocols": list(dict.fromkeys(["classifier", *resolved.evaluate.protocols]))
    }
    changes |= {} if _needs_labels(resolved, registry) else {"objective.name": OBJECTIVE_WITH_LABELS}
    resolved, run = resolve(resolved, changes, registry)[0], Run(out, registry)
    parent = None if start_from is None or run.has_weights else Run.open(start_from, registry)
    if parent:
        resolved = _with_backbone_of(parent, resolved)
    return advance(run, resolved, "Training", resume=resume, parent=parent, accept_changes=accept_changes)


def _needs_labels(config: Config, registry: Registry) -> bool:
    return registry.find("objectives", config.objective.name).needs_labels


def _with_backbone_of(parent: Run, config: Config) -> Config:
    theirs = parent.record.config
    kept = keeping_earlier_defaults(config := with_same_module(parent, config), theirs)
    backbone, encoder = kept.backbone, kept.encoder
    same_but_for_training = backbone.model_copy(update={"unfreeze": theirs.backbone.unfreeze})
    ours = theirs.model_copy(update={"backbone": same_but_for_training, "encoder": encoder})
    if changes := changed_keys(theirs, ours, parent.registry):
        raise AugencError(
            f"The config differs from {parent.path} in {'; '.join(changes)}. Give the config the same [backbone] "
            "and [encoder]."
        )
    parent.warn_if_unfinished()
    return config.model_copy(update={"backbone": backbone, "encoder": encoder})


def advance(
    run: Run,
    config: Config,
    title: str,
    until: int | None = None,
    *,
    resume: bool = True,
    parent: Run | None = None,
    accept_changes: bool = False,
) -> Path:
    """Start or continue a run under whichever objective the config names, and pause at step `until`."""
    with ranks.joined(choose_device(config.train.device)), ExitStack() as stack:
        ranks.on_first(lambda: run.require_unused(resume))
        require_loggers(run.registry, config.train)
        if run.config_file.exists():
            config = config_to_resume(run, config)
        is_done = run.has_weights and not has_steps_left(run, until)
        parts = _assemble(run, config)
        samples, corpus = parts.samples, parts.corpus
        if run.has_weights:
            samples = without_unreadable_additions(run, samples)
        if parts.objective.needs_labels:
            require_classes(corpus, config.data.options)
        listed = SampleList.of(samples, config.data.options.get("path"), parts.objective.needs_labels)
        record = Record(config, corpus.spec, plugin_versions(config, run.registry), len(samples), corpus.classes)
        window = typical_window(corpus.splits["train"], corpus.spec, config.evaluate.windows)
        record = replace(record, plugin_code=code_hashes(run.registry, components_of(config)), window=window)
        if run.has_weights:
            record, samples, unrecorded = resumed(run, record, samples, listed, accept_changes)
            prepare = partial(run.carry_on, record, unrecorded)
        else:
            prepare = partial(run.begin, _start(parts.encoder, record, parent, samples), listed, parts.encoder, parent)
        require_a_batch(samples, config.train)
        monitor = knn_monitor(corpus, config, parts.objective.needs_labels) if config.train.knn_every else None
        trainer = Trainer(parts.encoder, parts.objective, parts.views, config.train)
        if ranks.differ(len(samples)):  # this also holds the first rank back until all have read the folder
            raise AugencError("The ranks find different numbers of samples. Give every node the same data.")

        def claim() -> None:
            stack.enter_context(locked(run.path))
            run.require_unused(resume)
            prepare()

        ranks.on_first(claim)
        if not is_done:
            trainer.fit(samples, title, run, monitor, until)
        if parts.objective.needs_labels and until is None and not is_done:
            ranks.on_first(partial(calibrate_run, run, corpus.splits["val"], choose_device(config.train.device)))
    return run.path


def branch(trunk: Run, path: Path, config: Config) -> Run:
    """Fork a paused run under a config that may encode other augmentations."""
    *_, objective = make_models(config, trunk.registry, trunk.record.spec, len(trunk.record.classes), None)
    return trunk.fork(path, config, objective)


def _assemble(run: Run, config: Config) -> Assembly:
    parts = assemble(config, run.registry, to_train=True)
    if run.has_weights:
        require_same_input(parts.corpus.spec, run.record.spec)
        # A value that the data set works out from a few of its files depends on their order.
        found, options = parts.corpus.spec.model_dump(), config.data.options
        kept = {k: v for k, v in run.record.spec if v != found.get(k) and k in options and options[k] is None}
        if kept:
            data = config.data.model_copy(update=kept)
            parts = assemble(config.model_copy(update={"data": data}), run.registry, to_train=True)
    parts.dataset.require_enough(parts.corpus)
    return parts


def _start(encoder: Encoder, record: Record, parent: Run | None, samples: Samples) -> Record:
    """Give the encoder its starting weights, and note where they come from."""
    if parent:
        require_same_input(record.spec, parent.record.spec)
        parent.load_encoder(encoder)
        return replace(record, start="run", started_from=str(parent.path.resolve()))
    seeded = [weight.clone() for weight in encoder.state_dict().values()]
    for part in encoder.parts():
        part.backbone.load_pretrained()
    is_random = all(map(torch.equal, seeded, encoder.state_dict().values()))
    is_measured = measure_data(encoder, samples)
    return replace(record, start="pretrained" if not is_random else "measured" if is_measured else "random")
