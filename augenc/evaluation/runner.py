"""Run protocols on a run's encoder and on random weights."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from augenc.config.models import Config
from augenc.config.resolve import choose_protocol, require_modality
from augenc.config.tables import Overrides, apply_overrides
from augenc.config.validation import validate
from augenc.data.corpus import Corpus, Samples
from augenc.errors import AugencError
from augenc.evaluation.protocol import Task, held_out_folds
from augenc.files import PathLike
from augenc.plugin.registry import Registry
from augenc.training.assembly import load_encoder, make_dataset, make_encoder, require_trusted
from augenc.training.hardware import choose_device
from augenc.training.run_folder import Record, RunFolder
from augenc.training.runs import changed_keys

log = logging.getLogger("augenc")

Results = dict[str, dict[str, Any]]
Division = tuple[Samples, Samples, Samples]  # to fit, to tune, to score


def evaluate(
    run: PathLike,
    protocols: Sequence[str] = (),
    overrides: Overrides = (),
    *,
    split: str = "test",
    device: str = "auto",
    figures: PathLike | None = None,
    plugins: Iterable[PathLike] = (),
) -> Results:
    """Score a run. Each protocol's result holds that of random weights under `random_init`.

    Args:
        run: The run folder.
        protocols: Their names. Default: the config's `evaluate.protocols`.
        overrides: As with `--set`, for the keys under `data` and `evaluate`.
        split: `test` for a final figure. `val` while you tune: the test split stays unread, and without a
            validation split the score is the mean over held-out parts of the train split.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        figures: A folder for the pictures that some protocols draw.
        plugins: Plugin files to execute. Those that the run lists are not.
    """
    if split not in ("test", "val"):
        raise AugencError(f"The split is '{split}'. Write test or val.")
    folder, registry, where = RunFolder(run), Registry(plugins), choose_device(device)
    record = folder.read_record()
    config = _overridden(record, overrides, device)
    chosen = {}
    for name in ([protocols] if isinstance(protocols, str) else protocols) or config.evaluate.protocols:
        component, options = choose_protocol(registry, config.evaluate, name)
        require_modality(registry, "protocols", name, record.spec.modality, "--protocol")
        chosen[name] = component(options)
    for name in config.evaluate.options.keys() - record.config.evaluate.options.keys():
        choose_protocol(registry, config.evaluate, name)
    trained = load_encoder(folder, record, registry)
    if (saved := folder.saved_step()) and saved < (total := config.train.total_steps(record.samples)):
        log.warning(f"{folder.path} is unfinished: this is its encoder at step {saved} of {total}.")
    corpus = _open_data(record, config, registry)
    untrained = make_encoder(registry, config.backbone, record.spec, config.train.seed, (trained.mean, trained.std))
    divisions, scored = _divisions(corpus, split)
    results: Results = {name: {} for name in chosen}
    for encoder in (trained, untrained.eval()):
        encoder.spec = corpus.spec
        task = Task(encoder.to(where), encoder is untrained, corpus, *divisions[0], config, registry)
        task = replace(task, figures=Path(figures) if figures else None)
        for name, protocol in chosen.items():
            result = mean_of([protocol.run(replace(task, train=a, val=b, test=c)) for a, b, c in divisions])
            context = {"split": scored, "skipped": len(corpus.skipped)}
            results[name] |= {"random_init": result} if task.is_baseline else result | context
    return results


def _overridden(record: Record, overrides: Overrides, device: str) -> Config:
    table = record.config.model_dump(mode="json")
    config = validate(Config, apply_overrides(table, overrides))
    if fixed := [key for key in changed_keys(record.config, config) if not key.startswith("data.")]:
        raise AugencError(f"A finished run's {fixed[0]} cannot change. Here, --set takes keys under data and evaluate.")
    return config.model_copy(update={"train": config.train.model_copy(update={"device": device})})


def _open_data(record: Record, config: Config, registry: Registry) -> Corpus:
    if config.data.kind == record.config.data.kind:
        require_trusted(record, registry, "datasets", config.data.kind)
    dataset = make_dataset(registry, config.data)
    if dataset.modality != record.spec.modality:
        raise AugencError(f"The data is {dataset.modality}, but the run was trained on {record.spec.modality} data.")
    return dataset.open()


def _divisions(corpus: Corpus, split: str) -> tuple[list[Division], str]:
    """How to divide the labelled samples, and the name of the split that is scored."""
    train, val, test = (corpus.splits[name].labelled() for name in ("train", "val", "test"))
    nothing = train.subset(torch.arange(0))
    if len(train.labels.unique()) < 2:
        raise AugencError(
            "Evaluation needs labels of at least two classes in the train split. Add class folders or a `label` "
            "column, or point at labelled data with --set data.path=..."
        )
    if split == "test" and len(test):
        return [(train, val, test)], "test"
    if split == "test":
        log.warning("The data has no labelled test split, so these scores are on validation data.")
    if len(val):
        return [(train, nothing, val)], "val"
    return [(fit, nothing, held) for fit, held in held_out_folds(train)], "val"


def mean_of(results: Sequence[Any]) -> Any:
    """The mean of equally shaped results. What is not a number comes from the first."""
    first = results[0]
    if len(results) > 1 and isinstance(first, dict):
        return {key: mean_of([result[key] for result in results if key in result]) for key in first}
    return fmean(results) if len(results) > 1 and isinstance(first, float) else first
