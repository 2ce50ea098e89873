"""Whether a run can go on with today's config and data."""

import logging
from dataclasses import replace

from augenc.config.changes import changed_keys
from augenc.config.defaults import keeping_earlier_defaults
from augenc.config.models import Config
from augenc.data.corpus import Samples
from augenc.errors import AugencError
from augenc.models.own_module import OwnModule
from augenc.runs.code import changed_code
from augenc.runs.record import Record
from augenc.runs.run import Run
from augenc.runs.sources import Changes, SampleList, some_of

log = logging.getLogger("augenc")


def config_to_resume(run: Run, config: Config) -> Config:
    config = keeping_earlier_defaults(with_same_module(run, config), run.record.config)
    if changes := changed_keys(run.record.config, config, run.registry):
        raise AugencError(
            f"Cannot resume {run.path}: the config differs in {'; '.join(changes)}. Undo that, or use a new --out."
        )
    return config


def with_same_module(run: Run, config: Config) -> Config:
    """Refuse a user's module whose layers are not the run's. Its class may have been renamed."""
    if config.backbone.name != OwnModule.name or "fingerprint" not in config.backbone.options:
        return config
    run.require_module(config.backbone.model_dump())
    named = config.backbone.model_copy(update={"class_name": run.record.config.backbone.options["class_name"]})
    return config.model_copy(update={"backbone": named})


def has_steps_left(run: Run, until: int | None) -> bool:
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


def without_unreadable_additions(run: Run, samples: Samples) -> Samples:
    """A file with a sound header that does not decode is no new sample. Earlier releases never listed it."""
    if (known := run.trained_on(samples)) is None or known.all() or not known.any():
        return samples
    usable = known.clone()
    usable[~known] = samples.true_lengths((~known).nonzero()[:, 0]) > 0
    return samples.subset(usable)


def resumed(
    run: Run, today: Record, samples: Samples, listed: SampleList, accept_changes: bool
) -> tuple[Record, Samples, SampleList | None]:
    """The record to go on with, the samples in the run's order, and their list if it is to be stored."""
    earlier, stored = run.record, run.sample_list()
    if (listed.labels >= 0).any():
        _require_same_labels(run, today.classes, listed, stored)
    if names := changed_code(earlier.plugin_code, today.plugin_code):
        log.warning(f"The code of {', '.join(names)} has changed since {run.path} began.")
    plugin_code = today.plugin_code | earlier.plugin_code
    record = replace(
        earlier, config=today.config, plugins=today.plugins, classes=today.classes, plugin_code=plugin_code
    )
    changes = listed.changes_since(stored) if stored else _changes_by_digest(run, listed)
    if not changes:
        return (record, samples.subset(listed.rows_in_order_of(stored)), None) if stored else (record, samples, listed)
    if not accept_changes:
        raise AugencError(
            f"Cannot resume {run.path}: the files to train on are not those that it began with ({changes}). Restore "
            "them, or use a new --out. To go on with the data as it is now, give `pretrain` or `train` "
            "--accept-changes (in Python, accept_changes=True)."
        )
    if not has_steps_left(run, None):
        return record, samples, None
    log.warning(f"{run.path} goes on with other files than it began with ({changes}).")
    accepted = [*earlier.accepted_changes, {"step": run.saved_step(), **vars(changes)}]
    return replace(record, samples=len(samples), accepted_changes=accepted), samples, listed


def _changes_by_digest(run: Run, listed: SampleList) -> Changes:
    """For a run that knows only how many samples it had, and the hashes of their sources."""
    known = run.trained_on(listed)
    added = [] if known is None else listed.names_at(~known)
    surplus = len(listed.digests) - run.record.samples - (0 if known is None else int((~known).sum()))
    unnamed = [f"{abs(surplus)} of its samples, whose names the run has not kept"]
    return Changes(missing=unnamed * (surplus < 0), added=added + unnamed * (surplus > 0))


def _require_same_labels(run: Run, classes: list[str], listed: SampleList, stored: SampleList | None) -> None:
    before = run.record.classes
    if classes != before:
        sorts = {"gone": [c for c in before if c not in classes], "new": [c for c in classes if c not in before]}
        found = "; ".join(f"{sort}: {some_of(names)}" for sort, names in sorts.items() if names)
        problem = f"the classes have changed ({found or f'their order was {some_of(before)}'})"
    elif relabelled := stored and listed.relabelled_since(stored):
        names = [f"{name} from '{classes[old]}' to '{classes[new]}'" for name, old, new in relabelled]
        problem = f"labels have changed ({some_of(names)})"
    else:
        return
    raise AugencError(
        f"Cannot resume {run.path}: {problem}, and its classifier learned the old ones. Restore them, or keep the "
        "encoder and learn the new ones: `augenc train` with this run as --from and a new --out."
    )
