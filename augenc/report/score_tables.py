"""The results of one run as tables, for the terminal and for the page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from augenc.data.corpus import natural_key
from augenc.evaluation.results import Result, measures
from augenc.evaluation.uncertainty import INTERVAL_KEYS
from augenc.evaluation.wording import scored_on
from augenc.report.tables import Table, left_out
from augenc.report.verdict import WEIGHTS, headline, is_of_rivals, measure_of, rivals_in
from augenc.runs.run import Run

MOST_SUBJECTS = 30
OTHERS = WEIGHTS | {"against": "other run"}


def score_tables(results: Mapping[str, Result], run: Run) -> list[Table]:
    """The run's scores, the rivals', and those per subject, as far as there are any."""
    own = {name: result for name, result in results.items() if not is_of_rivals(result)}
    first, rivals = results[headline(results) or next(iter(results))], rivals_in(results).get("scores", {})
    where, few_classes = f"{scored_on(first)}{left_out(first)}", len(run.record.classes or ()) <= 5
    parts: dict[str, dict[str, Result]] = {}  # pictures and diagnostics are not cross-validated
    for name, result in own.items():
        parts.setdefault(f"{scored_on(result)}{left_out(result)}", {})[name] = result
    tables = [beside_baselines(t[0].upper() + t[1:], "measure", part, few_classes) for t, part in parts.items()]
    tables.append(_rivals(f"Rivals, {where}", rivals))
    for name, result in own.items():
        if isinstance(result.get("rivals"), dict) and "fractions" in result:
            tables.append(_rivals_by_share(name, result, measure_of(result, run)))
    if protocol := headline(results):
        tables.append(_per_subject(protocol, results[protocol], measure_of(results[protocol], run)))
    return [table for table in tables if table.rows]


def beside_baselines(title: str, heading: str, results: Mapping[str, Result], few_classes: bool = False) -> Table:
    """A row per score. Columns that would be empty are left out."""
    rows = []
    for name, result in results.items():
        others = [dict(measures(result.get(key, {}))) for key in OTHERS]
        intervals, gaps = dict(_intervals(result)), dict(measures(result.get("difference", {})))
        gap_intervals = dict(_intervals(result.get("difference", {})))
        for key, score in measures(result):
            words = key.split(" ")
            says_nothing = words[-1] == "top1_std" or (words[-1] == "top5" and few_classes and score == 1)
            if not says_nothing and not ("rivals" in result and "rivals" in words):
                own = f"{name} {key}".strip(), score, _span(intervals.get(key))
                gap = f"{gaps[key]:+.3f}" if key in gaps else None
                rows.append((*own, *(other.get(key) for other in others), gap, _span(gap_intervals.get(key), "+")))
    columns = [heading, "trained", "95% interval", *OTHERS.values(), "difference", "interval of the difference"]
    return without_empty_columns(Table(title, columns, rows))


def without_empty_columns(table: Table) -> Table:
    kept = [n for n in range(len(table.columns)) if any(row[n] is not None for row in table.rows)]
    return Table(table.title, [table.columns[n] for n in kept], [[row[n] for n in kept] for row in table.rows])


def _intervals(result: Result, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Sequence[float]]]:
    """By the names that `measures` gives the scores."""
    for measure, key in INTERVAL_KEYS.items():
        if isinstance(result.get(key), list):
            yield " ".join((*path, measure)), result[key]
    for key, value in result.items():
        if isinstance(value, dict):
            yield from _intervals(value, (*path, key))


def _span(interval: Sequence[float] | None, sign: str = "") -> str | None:
    return f"{interval[0]:{sign}.3f} to {interval[1]:{sign}.3f}" if interval else None


def _rivals(title: str, rivals: Mapping[str, Result]) -> Table:
    rows = [
        (f"{name} {measure}", scores[measure], _span(scores.get(key)))
        for name, scores in rivals.items()
        for measure, key in INTERVAL_KEYS.items()
        if measure in scores
    ]
    return Table(title, ["rival", "score", "95% interval"], rows)


def _rivals_by_share(protocol: str, result: Result, measure: str) -> Table:
    curves = [result["fractions"], *result["rivals"].values()]
    rows = [(share, *(curve.get(share, {}).get(measure) for curve in curves)) for share in result["fractions"]]
    return Table(f"{protocol} {measure}, beside the rivals", ["share of labels", "trained", *result["rivals"]], rows)


def _per_subject(protocol: str, result: Result, measure: str) -> Table:
    subjects = result.get("per_subject", {})
    everyone = [subjects, *(result.get(key, {}).get("per_subject", {}) for key in OTHERS)]
    rows: list[Sequence[Any]] = [
        (name, subjects[name]["samples"], *(each.get(name, {}).get(measure) for each in everyone))
        for name in (sorted(subjects, key=natural_key) if 1 < len(subjects) <= MOST_SUBJECTS else ())
    ]
    columns = ["subject", "samples", "trained", *OTHERS.values()]
    return without_empty_columns(Table(f"Per subject: {protocol} {measure}", columns, rows))
