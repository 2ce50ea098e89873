"""Start or resume a run."""

from contextlib import ExitStack
from pathlib import Path

from augenc import ranks
from augenc.config.changes import changed_keys
from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, load_config
from augenc.config.tables import Overrides
from augenc.errors import AugencError, require_packages
from augenc.evaluation.monitor import knn_monitor
from augenc.files import PathLike
from augenc.plugin.registry import Registry
from augenc.runs.run import Record, Run, load_weights, read_tensors
from augenc.training.assembly import assemble, plugin_versions, require_same_input
from augenc.training.hardware import choose_device
from augenc.training.loop import Trainer, require_a_batch


def pretrain(config: ConfigLike, out: PathLike, overrides: Overrides = (), resume: bool = False) -> Path:
    """Pre-train an encoder without labels, and return the run folder.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The run folder. One that already holds a run is never overwritten.
        overrides: As with `--set`.
        resume: Continue the run in `out`, if there is one.
    """
    resolved = load_config(config, overrides)
    if _needs_labels(resolved):
        raise AugencError(f"objective.name: '{resolved.objective.name}' trains on labels. Use `augenc train`.")
    return _run(resolved, Run(out), resume, "Pre-training")


def train(
    config: ConfigLike,
    out: PathLike,
    overrides: Overrides = (),
    resume: bool = False,
    start_from: PathLike | None = None,
) -> Path:
    """Train with labels, and return the run folder. A self-supervised objective gives way to `supervised`.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The run folder. One that already holds a run is never overwritten.
        overrides: As with `--set`.
        resume: Continue the run in `out`, if there is one.
        start_from: A run whose encoder is fine-tuned. Default: train from scratch.
    """
    resolved = load_config(config, overrides)
    changes: dict[str, object] = {
        "evaluate.protocols": list(dict.fromkeys(["classifier", *resolved.evaluate.protocols]))
    }
    changes |= {} if _needs_labels(resolved) else {"objective.name": "supervised"}
    parent = None if start_from is None else Run(start_from)
    if parent and (other := parent.read_record().config.backbone) != resolved.backbone:
        raise AugencError(
            f"The backbone of {parent.path} is {other.model_dump()}, but the config has "
            f"{resolved.backbone.model_dump()}. Give the config the same [backbone]."
        )
    return _run(load_config(resolved, changes), Run(out), resume, "Training", parent)


def advance(config: Config, out: Path, title: str, until: int | None = None) -> None:
    """Start or continue a run under whichever objective the config names, and pause at step `until`."""
    _run(config, Run(out), True, title, until=until)


def _needs_labels(config: Config) -> bool:
    return Registry(config.plugins).find("objectives", config.objective.name).needs_labels


def _run(
    config: Config,
    folder: Run,
    resume: bool,
    title: str,
    parent: Run | None = None,
    until: int | None = None,
) -> Path:
    with ranks.joined(choose_device(config.train.device)):
        _train_in(folder, config, resume, title, parent, until)
    return folder.path


def _train_in(folder: Run, config: Config, resume: bool, title: str, parent: Run | None, until: int | None) -> None:
    ranks.on_first(lambda: folder.require_unused(resume))
    require_packages("train.tensorboard", *["tensorboard"] * config.train.tensorboard)
    earlier = folder.read_record() if folder.config_file.exists() else None
    if earlier and (changes := list(changed_keys(earlier.config, config))):
        raise AugencError(
            f"Cannot resume {folder.path}: the config differs in {'; '.join(changes)}. Undo that, or use a new --out."
        )
    registry = Registry(config.plugins)
    parts = assemble(config, registry, test=False)
    samples = parts.samples
    parts.dataset.require_enough(parts.corpus)
    require_a_batch(samples, config.train)
    if ranks.differ(len(samples)):
        raise AugencError("The ranks find different numbers of samples. Give every node the same data.")
    known = folder.trained_on(samples.digests)
    if earlier and (earlier.samples != len(samples) or (known is not None and not known.all())):
        raise AugencError(
            f"Cannot resume {folder.path}: the {len(samples)} samples to train on are not the {earlier.samples} "
            "that it began with. Restore the data, or use a new --out."
        )
    monitor = knn_monitor(parts.corpus, config.evaluate.batch_size) if config.train.knn_every else None
    started_from = str(parent.path.resolve()) if parent else None
    if earlier and folder.checkpoint_file.exists():
        started_from = earlier.started_from
    elif parent:
        require_same_input(parts.corpus.spec, parent.read_record().spec)
        load_weights(parts.encoder, read_tensors(parent.encoder_file), parent.encoder_file)
    else:
        parts.encoder.backbone.load_pretrained()
    record = Record(
        config, parts.corpus.spec, plugin_versions(config, registry), len(samples), parts.corpus.classes, started_from
    )
    trainer = Trainer(parts.encoder, parts.objective, parts.views, config.train)
    with ExitStack() as stack:

        def claim() -> None:
            stack.enter_context(folder.locked())
            folder.require_unused(resume)
            folder.write_record(record)
            folder.write_sources(samples.digests, folder, parent or folder)

        ranks.on_first(claim)
        trainer.fit(samples, title, folder, monitor, until)
