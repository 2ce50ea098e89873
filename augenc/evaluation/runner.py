"""Run protocols on a run's encoder and on random weights."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from augenc import ranks
from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, choose_protocol, require_modality
from augenc.config.tables import INPUT_KEYS, Overrides
from augenc.data.corpus import Corpus, Samples
from augenc.data.memory import Data
from augenc.data.splits import SPLITS
from augenc.errors import AugencError
from augenc.evaluation.figures import new_figure, save_figure
from augenc.evaluation.protocol import Protocol, Task, held_out_folds
from augenc.evaluation.results import difference, mean_of
from augenc.evaluation.target import evaluation_config, open_editions
from augenc.files import PathLike
from augenc.models.encoder import Encoder
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.hardware import choose_device, keep_freed_memory

log = logging.getLogger("augenc")

Results = dict[str, dict[str, Any]]
Division = tuple[Samples, Samples, Samples]  # to fit, to tune, to score


def evaluate(
    run: PathLike,
    protocols: Sequence[str] = (),
    overrides: Overrides = (),
    *,
    split: str = "test",
    data: ConfigLike | Data | None = None,
    against: PathLike | None = None,
    baseline: bool = True,
    figures: PathLike | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    paused: bool = False,
    backbone: nn.Module | None = None,
) -> Results:
    """Score a run. Each protocol's result holds that of random weights under `random_init`.

    Args:
        run: The run folder.
        protocols: Their names. Default: the config's `evaluate.protocols`.
        overrides: As with `--set`, for the keys under `data` and `evaluate`.
        split: `test` for a final figure. `val` while you tune: no test sample is scored, and without a
            validation split the score is the mean over held-out parts of the train split.
        data: A config whose `[data]` table changes the run's, to evaluate on another data set; or what
            `from_arrays` or `from_dataset` returns.
        against: Another run. Its results are added as `against`, and this run's lead over it as `difference`.
        baseline: False leaves out the random weights, and the pictures.
        figures: A folder for the pictures that some protocols draw. Default: `figures` in the run folder.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        plugins: Plugin files to execute. Those that the run lists are not.
        paused: True if the run is meant to be unfinished; there is then no warning of that.
        backbone: A module like the one that the run was trained with, if that was your own.
    """
    require_split(split)
    opened = Run.open(run, Registry(plugins), backbone)
    other = None if against is None else Run.open(against, opened.registry)
    if other and backbone is not None and other.record.config.backbone.name == opened.record.config.backbone.name:
        other.require_module(opened.record.config.backbone.model_dump())
    config = evaluation_config(opened, data, overrides, device)
    names = [protocols] if isinstance(protocols, str) else protocols
    if not paused:
        opened.warn_if_unfinished()
    results = score_run(opened, config, names, split, baseline, figures)
    if other:
        # The other run keeps the keys that shape its input, but is scored on this run's data, in the same way.
        own = {k: v for k, v in config.data.model_dump(mode="json").items() if k == "path" or k not in INPUT_KEYS}
        keys = {"data": own, "evaluate": config.evaluate.model_dump(mode="json")}
        same = evaluation_config(other, data if isinstance(data, Data) else None, keys, device)
        other.warn_if_unfinished()
        for name, theirs in score_run(other, same, list(results), split, baseline=False).items():
            results[name] |= {"against": theirs, "difference": difference(results[name], theirs)}
    return results


def score_run(
    run: Run, config: Config, names: Sequence[str], split: str, baseline: bool = True, figures: PathLike | None = None
) -> Results:
    """As `evaluate`, for an open run and a config from `evaluation_config`."""
    where = choose_device(config.train.device)
    chosen: dict[str, Protocol] = {}
    for name in names or _default_protocols(run, config):
        component, options = choose_protocol(run.registry, config.evaluate, name)
        require_modality(run.registry, "protocols", name, run.record.spec.modality, "--protocol")
        chosen[name] = component(options)
    encoder = run.encoder().to(where)
    keep_freed_memory()

    with ranks.joined(where):
        by_edition = _score_editions(encoder, run, config, chosen, split, baseline)
        results: Results = mean_of(list(by_edition.values()))
        for name, protocol in chosen.items():
            if len(by_edition) > 1:
                results[name]["by_split"] = {edition: each[name] for edition, each in by_edition.items()}
            if baseline and type(protocol).draw is not Protocol.draw:
                _draw(protocol, results[name], Path(figures or run.path / "figures") / f"{name}.png")
    return results


def _default_protocols(run: Run, config: Config) -> Sequence[str]:
    names = config.evaluate.protocols
    others = [name for name in names if name != "classifier"]
    if run.has_weights and not run.has_objective and 0 < len(others) < len(names):
        log.warning(f"The classifier of {run.path} is not scored: it was in {run.checkpoint_file.name}, which is gone.")
        return others
    return names


def _draw(protocol: Protocol, result: dict[str, Any], file: Path) -> None:
    protocol.draw(result, figure := new_figure())
    try:
        result["figure"] = str(ranks.on_first(partial(save_figure, figure, file)))
    except OSError as error:
        log.warning(f"Cannot save {file}: {error.strerror}. For the picture, name another folder with --figures.")


def _score_editions(
    encoder: Encoder,
    run: Run,
    config: Config,
    chosen: Mapping[str, Protocol],
    split: str,
    baseline: bool,
) -> dict[str, Results]:
    tasks: list[Task] = []
    by_edition = {}
    for edition, corpus in open_editions(run, config, test=split == "test"):
        divisions, scored = _divisions(corpus, split, any(protocol.needs_labels for protocol in chosen.values()))
        seen = run.trained_on(corpus.splits[scored].digests)
        if seen is not None and seen.any():
            log.warning(
                f"The run trained on {int(seen.sum())} of the {len(seen)} {scored} samples, so scores are too high. "
                "The split has changed since, or the data holds duplicates."
            )
        if not tasks:
            encoder.spec = corpus.spec
            tasks = [Task(encoder, False, corpus, *divisions[0], config, run.registry, run)]
            if baseline:
                tasks.append(
                    replace(
                        tasks[0], encoder=tasks[0].random_encoder().to(tasks[0].device), is_baseline=True, extracted={}
                    )
                )
        by_edition[edition] = {
            name: _score(protocol, tasks, corpus, divisions) | {"split": scored, "skipped": len(corpus.skipped)}
            for name, protocol in chosen.items()
        }
    return by_edition


def require_split(split: str) -> None:
    if split not in ("test", "val"):
        raise AugencError(f"The split is '{split}'. Write test or val.")


def _score(protocol: Protocol, tasks: list[Task], corpus: Corpus, divisions: list[Division]) -> dict[str, Any]:
    trained, *random = (
        mean_of(
            [protocol.run(replace(task, corpus=corpus, train=fit, val=val, test=test)) for fit, val, test in divisions]
        )
        for task in tasks
    )
    return trained | {"random_init": random[0]} if random else trained


def _divisions(corpus: Corpus, split: str, needs_labels: bool) -> tuple[list[Division], str]:
    """How to divide the samples, and the name of the split that is scored."""
    parts = [corpus.splits[name] for name in SPLITS]
    train, val, test = (part.labelled() if needs_labels or corpus.has_labels else part for part in parts)
    nothing = train.subset(torch.arange(0))
    if needs_labels and not corpus.has_labels:
        raise AugencError(
            "Evaluation needs labels of at least two classes in the train split. Add class folders or a `label` "
            "column, or point at labelled data with --set data.path=... Arrays take `labels=`."
        )
    if split == "test" and len(test):
        if unseen := [corpus.classes[k] for k in sorted(set(test.labels.tolist()) - set(train.labels.tolist()))]:
            log.warning(
                f"The test split has classes that the train split lacks, which score 0: {', '.join(unseen[:8])}."
            )
        return [(train, val, test)], "test"
    if split == "test":
        log.warning("The data has no labelled test split, so these scores are on validation data.")
    if len(val):
        return [(train, nothing, val)], "val"
    return [(fit, nothing, held) for fit, held in held_out_folds(train)], "val"
