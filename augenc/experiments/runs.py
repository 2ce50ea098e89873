"""Start or resume a run."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import nn

from augenc import ranks
from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, changed_keys, resolve, table_of
from augenc.config.tables import Overrides, apply_overrides
from augenc.data.arrays import Arrays
from augenc.data.opening import require_known_target
from augenc.data.samples import Samples
from augenc.data.speed import typical_window
from augenc.devices import choose_device
from augenc.errors import AugencError, some_of
from augenc.files import PathLike, locked
from augenc.fitting.features import give_starting_weights
from augenc.fitting.monitor import knn_monitor
from augenc.fitting.supervised import with_labels
from augenc.migrations import keeping_earlier_defaults
from augenc.models.encoder import Encoder
from augenc.models.own_module import OwnModule, backbone_from_module
from augenc.plugin.component import Component
from augenc.plugin.registry import Registry
from augenc.plugin.source_hash import changed_code
from augenc.runs.record import Record
from augenc.runs.run import Run
from augenc.runs.sources import SampleList
from augenc.training.assembly import Assembly, assemble, require_same_input
from augenc.training.loop import Trainer, require_a_batch
from augenc.training.metrics_log import require_loggers

log = logging.getLogger("augenc")


def pretrain(
    config: ConfigLike,
    out: PathLike,
    overrides: Overrides = (),
    resume: bool = False,
    *,
    data: Arrays | None = None,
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
    if needs_labels(resolved, registry):
        raise AugencError(f"objective.name: '{resolved.objective.name}' trains on labels. Use `augenc train`.")
    return advance(Run(out, registry), resolved, "Pre-training", resume=resume, accept_changes=accept_changes)


def train(
    config: ConfigLike,
    out: PathLike,
    overrides: Overrides = (),
    resume: bool = False,
    start_from: PathLike | None = None,
    *,
    data: Arrays | None = None,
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
    run = Run(out, registry)
    resolved = with_labels(resolved, registry, run.config if resume and run.config_file.exists() else None)
    parent = None if start_from is None or run.has_weights else Run.open(start_from, registry)
    if parent:
        resolved = _with_backbone_of(parent, resolved)
    return advance(run, resolved, "Training", resume=resume, parent=parent, accept_changes=accept_changes)


def resolve_with(
    source: ConfigLike, overrides: Overrides, data: Arrays | None, backbone: nn.Module | None = None
) -> tuple[Config, Registry]:
    """As `resolve`. The config then records the objects, and the registry holds them."""
    table = apply_overrides(table_of(source), overrides)
    provided: list[type[Component]] = []
    if data is not None:
        if not isinstance(data, Arrays):
            raise AugencError(
                f"`data` is a {type(data).__name__}. Wrap it with augenc.from_arrays or augenc.from_dataset, or name "
                "files in the config's [data]."
            )
        table["data"] = data.table(table.get("data", {}))
        provided.append(data.dataset_class())
    if backbone is not None:
        component, own = backbone_from_module(backbone)
        written = table.get("backbone", {})  # the keys of another backbone go with it
        table["backbone"] = (written if written.get("name") in (None, own["name"]) else {}) | own
        provided.append(component)
    config, registry = resolve(table)
    for each in provided:
        registry.provide(each)
    return config, registry


def needs_labels(config: Config, registry: Registry) -> bool:
    return registry.find("objectives", config.objective.name).needs_labels


def _with_backbone_of(parent: Run, config: Config) -> Config:
    theirs = parent.record.config
    kept = keeping_earlier_defaults(config := _with_same_module(parent, config), theirs)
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
            config = _config_to_resume(run, config)
        is_done = run.has_weights and not _has_steps_left(run, until)
        parts = _assemble(run, config)
        samples, corpus = parts.samples, parts.corpus
        if run.has_weights:
            samples = _without_unreadable_additions(run, samples)
        if parts.objective.needs_labels:
            require_known_target(corpus, config.data.options)
        listed = SampleList.of(samples, config.data.options.get("path"), parts.objective.needs_labels)
        window = typical_window(corpus.splits["train"], corpus.spec, config.evaluate.windows)
        record = replace(
            Record.of(config, run.registry, corpus, len(samples), window), guessed=dict(parts.dataset.guessed)
        )
        if run.has_weights:
            record, samples, unrecorded = _resumed(run, record, samples, listed, accept_changes)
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
            ranks.on_first(partial(run.calibrate, corpus.splits["val"], choose_device(config.train.device)))
    return run.path


def _assemble(run: Run, config: Config) -> Assembly:
    guessed = run.record.guessed_for(config.data) if run.has_weights else None
    parts = assemble(config, run.registry, to_train=True, guessed=guessed)
    if run.has_weights:
        require_same_input(parts.corpus.spec, run.record.spec)
        # A value that the data set works out from a few of its files depends on their order.
        found, options = parts.corpus.spec.model_dump(), config.data.options
        kept = {k: v for k, v in run.record.spec if v != found.get(k) and k in options and options[k] is None}
        if kept:
            data = config.data.model_copy(update=kept)
            parts = assemble(config.model_copy(update={"data": data}), run.registry, to_train=True, guessed=guessed)
    parts.dataset.require_enough(parts.corpus)
    return parts


def _start(encoder: Encoder, record: Record, parent: Run | None, samples: Samples) -> Record:
    """Give the encoder its starting weights, and note where they come from."""
    if parent:
        require_same_input(record.spec, parent.record.spec)
        parent.load_encoder(encoder)
        return replace(record, start="run", started_from=str(parent.path.resolve()))
    return replace(record, start=give_starting_weights(encoder, samples))


# Resuming


def _config_to_resume(run: Run, config: Config) -> Config:
    config = keeping_earlier_defaults(_with_same_module(run, config), run.record.config)
    if changes := changed_keys(run.record.config, config, run.registry):
        raise AugencError(
            f"Cannot resume {run.path}: the config differs in {'; '.join(changes)}. Undo that, or use a new --out."
        )
    return config


def _with_same_module(run: Run, config: Config) -> Config:
    """Refuse a user's module whose layers are not the run's. Its class may have been renamed."""
    if config.backbone.name != OwnModule.name or "fingerprint" not in config.backbone.options:
        return config
    run.require_module(config.backbone.model_dump())
    named = config.backbone.model_copy(update={"class_name": run.record.config.backbone.options["class_name"]})
    return config.model_copy(update={"backbone": named})


def _has_steps_left(run: Run, until: int | None) -> bool:
    """Whether a run that has weights is still short of its last step, or of `until`."""
    step, total = run.saved_step(), run.record.total_steps
    if step >= min(until or total, total):
        return False
    if not run.checkpoint_file.exists():
        raise AugencError(
            f"Cannot resume {run.path}: its {run.checkpoint_file.name} is gone, and starting again would overwrite the "
            f"encoder of step {step} of {total}. Restore that file, or use a new --out."
        )
    return True


def _without_unreadable_additions(run: Run, samples: Samples) -> Samples:
    """A file with a sound header that does not decode is no new sample. Earlier releases never listed it."""
    if (known := run.trained_on(samples)) is None or known.all() or not known.any():
        return samples
    usable = known.clone()
    usable[~known] = samples.true_lengths((~known).nonzero()[:, 0]) > 0
    return samples.subset(usable)


def _resumed(
    run: Run, today: Record, samples: Samples, listed: SampleList, accept_changes: bool
) -> tuple[Record, Samples, SampleList | None]:
    """The record to go on with, the samples in the run's order, and their list if it is to be stored."""
    earlier = run.record
    if (listed.labels >= 0).any():
        _require_same_labels(run, today, listed)
    if names := changed_code(earlier.plugin_code, today.plugin_code):
        log.warning(f"The code of {', '.join(names)} has changed since {run.path} began.")
    plugin_code = today.plugin_code | earlier.plugin_code
    record = replace(
        earlier, config=today.config, plugins=today.plugins, classes=today.classes, plugin_code=plugin_code
    )
    if not (changes := run.changes_in(listed)):
        rows = run.rows_in_order(listed)
        return (record, samples, listed) if rows is None else (record, samples.subset(rows), None)
    if not accept_changes:
        raise AugencError(
            f"Cannot resume {run.path}: the files to train on are not those that it began with ({changes}). Restore "
            "them, or use a new --out. To go on with the data as it is now, give `pretrain` or `train` "
            "--accept-changes (in Python, accept_changes=True)."
        )
    if not _has_steps_left(run, None):
        return record, samples, None
    log.warning(f"{run.path} goes on with other files than it began with ({changes}).")
    accepted = [*earlier.accepted_changes, {"step": run.saved_step(), **vars(changes)}]
    return replace(record, samples=len(samples), accepted_changes=accepted, head=today.head), samples, listed


def _require_same_labels(run: Run, today: Record, listed: SampleList) -> None:
    before, classes = run.record.target.names, today.target.names
    if classes != before:
        sorts = {"gone": [c for c in before if c not in classes], "new": [c for c in classes if c not in before]}
        found = "; ".join(f"{sort}: {some_of(names)}" for sort, names in sorts.items() if names)
        problem = f"the classes have changed ({found or f'their order was {some_of(before)}'})"
    elif relabelled := run.relabelled_in(listed):
        names = [
            f"{name} from '{classes[old]}' to '{classes[new]}'" if today.classes else name
            for name, old, new in relabelled
        ]
        problem = f"labels have changed ({some_of(names)})"
    else:
        return
    raise AugencError(
        f"Cannot resume {run.path}: {problem}, and its classifier learned the old ones. Restore them, or keep the "
        "encoder and learn the new ones: `augenc train` with this run as --from and a new --out."
    )
