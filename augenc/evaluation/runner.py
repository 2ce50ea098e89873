"""Run protocols on a run's encoder, on the weights that it started from, and on random weights."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from augenc import ranks
from augenc.config.models import Config
from augenc.config.resolve import choose_protocol, require_modality
from augenc.data.dataset import Corpus
from augenc.data.opening import require_known_target
from augenc.data.relabelling import NO_LABELS, Labels
from augenc.devices import choose_device
from augenc.errors import AugencError
from augenc.evaluation.copies import CopyFinder
from augenc.evaluation.divisions import TEST_ALONE, Division, divide, reads_test
from augenc.evaluation.figures import new_figure, save_figure
from augenc.evaluation.predictions import recording
from augenc.evaluation.protocol import Protocol, Task
from augenc.evaluation.results import (
    BASELINES,
    Result,
    Results,
    as_json,
    comparison,
    main_measure,
    mean_of,
    predictions_in,
    with_intervals,
    with_recorded,
)
from augenc.evaluation.rivals.scoring import Rivals
from augenc.evaluation.run_data import open_corpora
from augenc.files import PathLike
from augenc.models.encoder import Encoder
from augenc.outputs import Output, claim_output
from augenc.runs.run import Run

log = logging.getLogger("augenc")


def score_run(
    run: Run,
    config: Config,
    names: Sequence[str],
    split: str,
    baseline: bool = True,
    figures: PathLike | None = None,
    force: bool = False,
    labels: Labels = NO_LABELS,
) -> Results:
    """As `evaluate`, for an open run and a config from `evaluation_config`. The results keep their predictions."""
    where = choose_device(config.train.device)
    chosen: dict[str, Protocol] = {}
    for name in names or default_protocols(run, config, baseline):
        component, options = choose_protocol(run.registry, config.evaluate, name)
        require_modality(run.registry, "protocols", name, run.record.spec.modality, "--protocol")
        chosen[name] = component(options)
    encoder = run.encoder(config.evaluate.stages).to(where)

    with ranks.joined(where):
        drawing = [name for name, protocol in chosen.items() if baseline and type(protocol).draw is not Protocol.draw]
        pictures = {
            name: ranks.on_first(partial(_claim_picture, name, run, config, figures, force)) for name in drawing
        }
        corpora = open_corpora(run, config, reads_test(split), labels)
        results = _score_protocols(encoder, run, config, corpora, chosen, split, baseline)
        for name, output in pictures.items():
            if output:
                _draw(chosen[name], results[name], output)
    return results


def default_protocols(run: Run, config: Config, baseline: bool) -> Sequence[str]:
    """The config's protocols, less those that need baselines or a classifier that is gone."""
    names = list(config.evaluate.protocols)
    if not baseline:
        names = [name for name in names if run.registry.find("protocols", name).uses_encoder] or names
    others = [name for name in names if name != "classifier"]
    if run.has_weights and not run.has_objective and 0 < len(others) < len(names):
        log.warning(f"The classifier of {run.path} is not scored: it was in {run.checkpoint_file.name}, which is gone.")
        return others
    return names


def _score_protocols(
    encoder: Encoder,
    run: Run,
    config: Config,
    corpora: Iterable[tuple[str, Corpus]],
    chosen: Mapping[str, Protocol],
    split: str,
    baseline: bool,
) -> Results:
    """The mean over the data's official splits. If it has several, each one's own results are under `by_split`."""
    tasks: list[Task] = []
    by_split, needs_labels = dict[str, Results](), any(protocol.needs_labels for protocol in chosen.values())
    for key, corpus in corpora:
        if needs_labels and not tasks:
            require_known_target(corpus, config.data.options)
        if unsuited := [name for name, protocol in chosen.items() if not protocol.suits(corpus.target.kind)]:
            raise AugencError(f"The protocol {unsuited[0]} cannot score {corpus.target}. Use linear, knn or finetune.")
        finder = CopyFinder(corpus, config, run.registry)
        divisions, facts = divide(run, corpus, split, needs_labels, finder)
        if tasks:
            tasks = _on_corpus(tasks, corpus)
        else:
            tasks = [Task.of(run, config, corpus, encoder, *divisions[0], with_rivals=baseline)]
            tasks += _baselines(tasks[0]) if baseline and any(each.uses_encoder for each in chosen.values()) else []
        folded = alone = [_divided(task, divisions) for task in tasks], facts
        if "cross_validated" in facts and not all(map(_takes_folds, chosen.values())):
            divisions, facts = divide(run, corpus, TEST_ALONE, needs_labels, finder)
            alone = [_divided(task, divisions) for task in tasks], facts
        found = by_split.setdefault(key, {})
        for name, protocol in chosen.items():
            if found and not protocol.uses_encoder:
                _announce(found, corpus.measure)
            found[name] = _beside_baselines(protocol, *(folded if _takes_folds(protocol) else alone))
            found[name] |= {"skipped": len(corpus.skipped)}
    results = _with_comparisons(mean_of(list(by_split.values())), chosen, run)
    if len(by_split) > 1:
        for key, each in by_split.items():
            for name, result in _with_comparisons(each, chosen, run).items():
                results[name].setdefault("by_split", {})[key] = result
    return results


def _announce(results: Results, measure: str) -> None:
    """Say the scores so far, since the rivals may take several times as long as the run."""
    for name, result in results.items():
        if isinstance(result.get(measure), float):
            floor = result.get("random_init", {}).get(measure)
            beside = "" if floor is None else f", and {floor:.3f} with random weights"
            log.info(f"{name}: {measure} is {result[measure]:.3f}{beside}. The rivals follow.")


def _takes_folds(protocol: Protocol) -> bool:
    return protocol.needs_labels and protocol.takes_folds


def _baselines(task: Task) -> list[Task]:
    encoders = {}
    if task.run.record.start != "random":
        try:
            encoders["start"] = task.run.starting_encoder()
        except AugencError as error:
            log.warning(f"The starting weights are not scored. {error}")
    encoders["random_init"] = task.random_encoder()
    return [task.baseline(weights, encoder) for weights, encoder in encoders.items()]


def _on_corpus(tasks: Sequence[Task], corpus: Corpus) -> list[Task]:
    """The tasks on another official split of the same files, with the features that they already have."""
    rivals = Rivals(corpus, tasks[0].config, tasks[0].run, tasks[0].device)
    return [replace(task, corpus=corpus, stored=task.stored.on(corpus), rivals=rivals) for task in tasks]


def _divided(task: Task, divisions: Sequence[Division]) -> list[Task]:
    return [replace(task, **division._asdict()) for division in divisions]


def score_divisions(protocol: Protocol, task: Task, divisions: Sequence[Division]) -> Result:
    """Run a protocol on each division of a task's data, and pool the results. `with_intervals` completes them."""
    return _run(protocol, _divided(task, divisions), is_cross_validated=True)


def _beside_baselines(protocol: Protocol, by_weights: Sequence[Sequence[Task]], facts: Result) -> Result:
    """The result for the trained weights, which come first, with the baselines' results and the `facts`."""
    scored = by_weights if protocol.uses_encoder else by_weights[:1]
    results = {tasks[0].weights: _run(protocol, tasks, "cross_validated" in facts) for tasks in scored}
    return results.pop("trained") | results | facts


def _run(protocol: Protocol, tasks: Sequence[Task], is_cross_validated: bool) -> Result:
    parts = []
    for task in tasks:
        with recording() as recorded:
            parts.append(with_recorded(protocol.run(task), recorded, task.test))
    is_pooled = is_cross_validated or predictions_in(parts[0]) or not protocol.uses_encoder
    return mean_of(parts, sizes=[len(task.test) for task in tasks] if is_pooled else None)


def _with_comparisons(results: Results, chosen: Mapping[str, Protocol], run: Run) -> Results:
    """Add intervals, the gain over the weights that the run began with, and the lead over the best rival."""
    measure = main_measure(run.record.spec.modality, results := with_intervals(results))
    began_with = "random_init" if run.record.start == "random" else "start"
    classifying = {name: result for name, result in results.items() if predictions_in(result)}
    for result in classifying.values():
        for each in (result, *(result[key] for key in BASELINES if key in result)):
            if (predictions := predictions_in(each)) and (subjects := predictions.per_subject()):
                each["per_subject"] = subjects
        if predictions_in(result.get(began_with, {})):
            result["gain"] = comparison(result, result[began_with], began_with, measure)
    for rivals in (results[name] for name, protocol in chosen.items() if not protocol.uses_encoder):
        if (scores := rivals.get("scores")) is None:
            continue
        best = rivals["best"] = max(scores, key=lambda name: scores[name][measure], default=None)
        for name, result in classifying.items() if best and predictions_in(scores[best]) else ():
            if chosen[name].comparable_to_rivals and result.get("cross_validated") == rivals.get("cross_validated"):
                result["lead"] = comparison(result, scores[best], str(best), measure)
    return results


def _claim_picture(name: str, run: Run, config: Config, figures: PathLike | None, force: bool) -> Output | None:
    """A picture that nobody asked for does not stand in the way of the scores."""
    try:
        return claim_output(Path(figures or run.path / "figures") / f"{name}.png", force, sources=[run, config])
    except AugencError as error:
        if figures:
            raise
        log.warning(f"The picture of {name} is not saved. {error} For pictures, --figures names another folder.")
        return None


def _draw(protocol: Protocol, result: Result, output: Output) -> None:
    protocol.draw(as_json(result), figure := new_figure())

    def save() -> None:
        with output.writing() as scratch:
            save_figure(figure, scratch)

    try:
        ranks.on_first(save)
        result["figure"] = str(output.path)
    except OSError as error:
        log.warning(f"Cannot save {output.path}: {error.strerror}. Name another folder with --figures.")


def require_split(split: str) -> None:
    if split not in ("test", "val"):
        raise AugencError(f"The split is '{split}'. Write test or val.")
