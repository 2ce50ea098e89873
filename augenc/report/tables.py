"""Tables for the terminal and for the page, and those of one run's results."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from augenc.data.uncertainty import INTERVAL_KEYS, intervals_in, lead_over
from augenc.evaluation.results import Result, Results, measures
from augenc.evaluation.verdict import (
    BASELINES,
    headline,
    interval_text,
    is_of_rivals,
    measure_of,
    rivals_in,
    scored_on,
)
from augenc.runs.run import Run
from augenc.setup.names import natural_key

MOST_SUBJECTS = 30
WEAKEST_BY = {"class": "recall", "tag": "average_precision", "number": "r2"}
OPPONENTS = BASELINES | {"against": "other run"}


@dataclass(frozen=True)
class ResultTable:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, title: str, records: Iterable[Mapping[str, Any]]) -> Self:
        """Build a table from one record per row. A column in which every cell is None or missing is left out."""
        records = list(records)
        headings = dict.fromkeys(heading for record in records for heading in record)
        columns = [heading for heading in headings if any(record.get(heading) is not None for record in records)]
        return cls(title, columns, [[record.get(column) for column in columns] for record in records])


def samples_text(result: Result) -> str:
    """Say in a table's title which samples were scored."""
    skipped = f"; {result['skipped']} bad files left out" if result.get("skipped") else ""
    return scored_on(result) + skipped


def score_tables(results: Results, run: Run) -> list[ResultTable]:
    """The run's scores, the rivals', and those per subject, as far as there are any."""
    measure, rivals = measure_of(run, results), rivals_in(results)
    own = {name: result for name, result in results.items() if not is_of_rivals(result)}
    by_samples: dict[str, Results] = {}  # pictures and diagnostics are not cross-validated
    for name, result in own.items():
        by_samples.setdefault(samples_text(result), {})[name] = result
    few_classes = len(run.record.classes) <= 5
    tables = [beside_baselines(t[0].upper() + t[1:], "measure", part, few_classes) for t, part in by_samples.items()]
    if rivals:
        tables.append(_rivals(rivals))
    for name, result in own.items():
        if isinstance(result.get("rivals"), dict) and "fractions" in result:
            tables.append(_rivals_by_share(name, result, measure))
    if protocol := headline(results, measure):
        tables.append(_per_subject(protocol, results[protocol], measure))
    return [table for table in tables if table.rows]


def beside_baselines(title: str, heading: str, results: Results, few_classes: bool = False) -> ResultTable:
    """A row per score of each result, with the scores of the baselines and of the other run beside it."""
    records = []
    for name, result in results.items():
        opponents = {label: dict(measures(result.get(key, {}))) for key, label in OPPONENTS.items()}
        intervals, gaps = dict(_intervals(result)), dict(measures(result.get("difference", {})))
        gap_intervals = dict(_intervals(result.get("difference", {})))
        for key, score in measures(result):
            *path, measure = key.split(" ")
            is_spread = measure in (f"{each}_std" for each in INTERVAL_KEYS)
            is_certain = measure == "top5" and few_classes and score == 1
            if is_spread or is_certain or ("rivals" in result and "rivals" in path):
                continue
            records.append(
                {
                    heading: f"{name} {key}".strip(),
                    "trained": score,
                    "95% interval": interval_text(intervals.get(key)),
                    **{label: scores.get(key) for label, scores in opponents.items()},
                    "difference": f"{gaps[key]:+.3f}" if key in gaps else None,
                    "interval of the difference": interval_text(gap_intervals.get(key), "+"),
                }
            )
    return ResultTable.of(title, records)


def _intervals(result: Result, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Sequence[float]]]:
    """A result's intervals, by the names that `measures` gives their scores."""
    for measure, key in INTERVAL_KEYS.items():
        if isinstance(result.get(key), list):
            yield " ".join((*path, measure)), result[key]
    for key, value in result.items():
        if isinstance(value, dict):
            yield from _intervals(value, (*path, key))


def _rivals(result: Result) -> ResultTable:
    rows = [
        (f"{name} {measure}", scores[measure], interval_text(scores.get(key)))
        for name, scores in result["scores"].items()
        for measure, key in INTERVAL_KEYS.items()
        if measure in scores
    ]
    return ResultTable(f"Rivals, {samples_text(result)}", ["rival", "score", "95% interval"], rows)


def _rivals_by_share(protocol: str, result: Result, measure: str) -> ResultTable:
    curves = [result["fractions"], *result["rivals"].values()]
    rows = [(share, *(curve.get(share, {}).get(measure) for curve in curves)) for share in result["fractions"]]
    columns = ["share of labels", "trained", *result["rivals"]]
    return ResultTable(f"{protocol} {measure}, beside the rivals", columns, rows)


def _per_subject(protocol: str, result: Result, measure: str) -> ResultTable:
    subjects = result.get("per_subject", {})
    opponents = {label: result.get(key, {}).get("per_subject", {}) for key, label in OPPONENTS.items()}
    records = [
        {"subject": name, "samples": subjects[name]["samples"], "trained": subjects[name][measure]}
        | {label: scores.get(name, {}).get(measure) for label, scores in opponents.items()}
        for name in (sorted(subjects, key=natural_key) if 1 < len(subjects) <= MOST_SUBJECTS else ())
    ]
    return ResultTable.of(f"Per subject: {protocol} {measure}", records)


def model_tables(result: Result) -> list[ResultTable]:
    """A model's scores for each class, tag or number and, if there are several, for each subject. The weakest first."""
    what = next(each for each in WEAKEST_BY if f"per_{each}" in result)
    named = sorted(
        result[f"per_{what}"].items(), key=lambda each: ((score := each[1][WEAKEST_BY[what]]) is None, score)
    )
    measure = next(iter(intervals_in(result)))
    subjects = sorted(result["per_subject"].items(), key=lambda each: lead_over(each[1][measure], 0, measure))
    rows = [(name, each["samples"], each[measure]) for name, each in subjects[:MOST_SUBJECTS]]
    per_subject = [ResultTable("", ["subject", "samples", measure.replace("top1", "right")], rows)] * (len(rows) > 1)
    return [ResultTable.of("", ({what: name} | scores for name, scores in named)), *per_subject]
