"""The results of many runs as tables and a verdict, for the terminal and for the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from augenc.evaluation.wording import notes_on

Result = Mapping[str, Any]

WEIGHTS = {"start": "starting weights", "random_init": "random weights"}
STATES = {"off": "left out", "applied": "ignored", "encoded": "encoded"}
SHOWN_SUBJECTS, SHOWN_ROWS = 40, 6


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


def with_spread(score: Result | None, sign: str = "") -> str:
    if not score:
        return ""
    return f"{score['mean']:{sign}.3f}" + ("" if score["std"] is None else f" ± {score['std']:.3f}")


def left_out(result: Result) -> str:
    return f"; {result['skipped']} bad files left out" if result.get("skipped") else ""


def _kind(result: Result) -> str:
    return f", {result['split_kind']}" if "split_kind" in result else ""


def _interval_text(interval: Sequence[float] | None) -> str:
    return f"{interval[0]:+.3f} to {interval[1]:+.3f}" if interval else ""


def _judged(gap: float, interval: Sequence[float] | None, opponent: str) -> str:
    """What follows "It": better or worse only where the paired interval excludes zero."""
    points = f"{100 * gap:+.1f} points"
    if interval:
        points += f", 95% interval {100 * interval[0]:+.1f} to {100 * interval[1]:+.1f}"
        if interval[0] > 0 or interval[1] < 0:
            return f"is {'better' if gap > 0 else 'worse'} than {opponent} ({points})."
    return f"differs from {opponent} by an amount that cannot be told from chance ({points})."


def _judged_by(comparison: Result, measure: str, opponent: str) -> str:
    """For a comparison of two single results."""
    interval = comparison.get("interval" if measure == "top1" else f"{measure}_interval")
    return _judged(comparison[measure], interval, opponent)


def ablation_tables(report: Result) -> list[Table]:
    tables = [_score_table(report, measure) for measure in report["measures"]]
    if (measure := _deciding_measure(report)) and len(report["rows"][0].get("per_subject", ())) > 1:
        tables.append(_subject_table(report, measure))
    if report["rows"][0].get("augmentations"):
        rows = [
            (row["name"], *(", ".join(k for k, v in row["augmentations"].items() if v == state) for state in STATES))
            for row in report["rows"]
        ]
        tables.append(Table("Each row's augmentations", ["variant", *STATES.values()], rows))
    return tables


def _score_table(report: Result, measure: str) -> Table:
    scored = [(row, score) for row in report["rows"] if (score := row["scores"].get(measure))]
    lines = [
        {
            "variant": row["name"] + " (warning)" * bool(row["warnings"]),
            "mean ± deviation": with_spread(score),
            "paired difference": with_spread(score.get("difference"), "+"),
            "its 95% interval": _interval_text(score.get("difference", {}).get("interval")),
            **{name: with_spread(score.get(key)) for key, name in WEIGHTS.items()},
            "training": f"{row['seconds']:.0f} s",
        }
        for row, score in scored
    ]
    # Rows that read other data have a rival of their own.
    rivals: dict[tuple[str, str], list[str]] = {}
    for row, score in scored:
        if rival := score.get("rival"):
            rivals.setdefault((rival["name"], with_spread(rival)), []).append(row["name"])
    for (name, spread), rows_of in rivals.items():
        whose = f" of '{rows_of[0]}'" * (len(rivals) > 1)
        lines.append({"variant": f"best rival{whose}: {name}", "mean ± deviation": spread})
    columns = [column for column in lines[0] if any(line.get(column) for line in lines)]
    runs = f"{report['seeds']} seeds" if report["seeds"] > 1 else "one seed"
    runs = f"{report['folds']} folds, {runs}" if "folds" in report else runs
    split = (
        f"cross-validated in {folds} folds" if (folds := report.get("cross_validated")) else f"{report['split']} split"
    )
    title = f"{measure}, {split}, {runs}{_kind(report)}{left_out(report)}"
    return Table(title, columns, [[line.get(column, "") for column in columns] for line in lines])


def _subject_table(report: Result, measure: str) -> Table:
    first, *others = report["rows"]
    rows = [first, *sorted(others, key=lambda row: -row["scores"][measure]["mean"])[: SHOWN_ROWS - 1]]
    subjects, title = first["per_subject"], f"{measure} per subject"
    names = list(subjects)
    if len(names) > SHOWN_SUBJECTS:
        names = sorted(names, key=lambda name: subjects[name].get(measure, 1))[:SHOWN_SUBJECTS]
    if len(names) < len(subjects) or len(rows) < len(report["rows"]):
        title += f": the weakest {len(names)} subjects, in the first and the best rows; results.json has all"
    lines = [
        (name, subjects[name]["samples"], *(row["per_subject"].get(name, {}).get(measure) for row in rows))
        for name in names
    ]
    return Table(title, ["subject", "samples", *(row["name"] for row in rows)], lines)


def _deciding_measure(report: Result) -> str | None:
    return next((key for key in report["measures"] if key.endswith((" top1", " macro_f1"))), None)


def ablation_verdict(report: Result) -> list[str]:
    best, *others = report["rows"]
    warnings = [f"{row['name']}: {warning}" for row in report["rows"] for warning in row["warnings"]]
    if not (measure := _deciding_measure(report)):
        return warnings or ["No run raised a warning."]
    lines = []
    if others:
        baseline, challenger = best, max(others, key=lambda row: row["scores"][measure]["mean"])
        gap = challenger["scores"][measure]["difference"]
        if gap["mean"] <= 0:
            lines.append(f"No variant beats '{baseline['name']}' in {measure}.")
        elif "interval" not in gap:
            lines.append(
                f"'{challenger['name']}' has the highest {measure}, {100 * gap['mean']:.1f} points above "
                f"'{baseline['name']}'. These results hold no interval; run `augenc ablate` again for one."
            )
        else:
            judged = _judged(gap["mean"], gap["interval"], f"'{baseline['name']}'")
            lines.append(f"'{challenger['name']}' has the highest {measure}. It {judged}")
            if gap["interval"] and gap["interval"][0] > 0 and len(others) > 1:
                lines[-1] += f" As the best of {len(others)} variants, it may owe some of that to luck."
        best = challenger if gap["mean"] > 0 else baseline
    score = best["scores"][measure]
    for key in (key for key in ("gain", "lead") if key in score):
        over = score[key]["over"]
        opponent = WEIGHTS[over] if key == "gain" else f"the best rival, {over},"
        judged = _judged(score[key]["mean"], score[key].get("interval"), opponent).replace(", (", " (")
        lines.append(f"'{best['name']}', at {score['mean']:.3f}, {judged}")
    if lines and len(best["runs"]) == 1:
        lines.append("One seed gives no interval. Give more with --seeds.")
    return [*lines, *notes_on(report), *warnings] or ["No run raised a warning."]


def selection_tables(report: Result) -> list[Table]:
    rounds = report["rounds"]  # earlier results have several, and no states
    scores = [{row["name"]: row for row in each["candidates"]} for each in rounds]
    names = dict.fromkeys(name for each in reversed(scores) for name in each)
    rows = [(name, *(_candidate_score(each.get(name)) for each in scores)) for name in names]
    baselines = [(name, *[f"{report[key]:.3f}"] * len(rounds)) for key, name in WEIGHTS.items() if key in report]
    columns = ["encoded", *(f"step {each['steps']}" for each in rounds)]
    candidates = Table(f"{report['measure']} on validation data{_kind(report)}", columns, [*rows, *baselines])
    return [_decision_table(report), candidates] if "augmentations" in report else [candidates]


def _candidate_score(row: Result | None) -> str:
    return f"{row['score']:.3f}" + " (warning)" * bool(row["warnings"]) if row else ""


def _decision_table(report: Result) -> Table:
    ranking = report["rounds"][-1]["candidates"]

    def best_with(key: str, state: str) -> str:
        return _candidate_score(next((row for row in ranking if row["augmentations"][key] == state), None))

    rows = [
        (key, STATES[chosen], *(best_with(key, state) for state in STATES))
        for key, chosen in report["augmentations"].items()
    ]
    title = f"The best {report['measure']} of any candidate, by what it does with each augmentation"
    return Table(title, ["augmentation", "decision", *STATES.values()], rows)


def selection_verdict(report: Result) -> list[str]:
    winner, *others = report["rounds"][-1]["candidates"]
    cost = f"It took {report['steps']:,} steps; every combination in full would take {report['grid_steps']:,}."
    shared = [
        f"All candidates began from a warm-up with a warning. {w}"
        for w in report.get("warm_up", {}).get("warnings", ())
    ]
    if not report.get("has_labels", True):
        found = "raised a warning" if others else "raised no warning"
        return [
            f"Without labels, `select` only looks for a way out of warnings, and the config {found}.",
            _changes(report),
            "Effective rank does not say which candidate suits your classes. Label some samples to compare them.",
            cost,
            *shared,
            *winner["warnings"],
        ]
    measure, runner_up, judged = report["measure"].rpartition(" ")[2], others[0], []
    if gap := report.get("difference"):
        judged.append(f"It {_judged_by(gap, measure, repr(runner_up['name']))}")
    if gain := report.get("gain"):
        judged.append(f"It {_judged_by(gain, measure, WEIGHTS[gain['over']])}")
    return [
        f"The winner is '{winner['name']}', with {report['measure']} {winner['score']:.3f} against "
        f"{_candidate_score(runner_up)} for '{runner_up['name']}'.",
        *judged,
        *([_changes(report)] if "augmentations" in report else []),
        "That is one seed, scored on the data that chose the winner. `augenc ablate` gives the spread.",
        *notes_on(report),
        cost,
        *shared,
        *winner["warnings"],
    ]


def _changes(report: Result) -> str:
    changes = [
        f"{key} is {STATES[state]} instead of {STATES[report['before'][key]]}"
        for key, state in report["augmentations"].items()
        if state != report["before"][key]
    ]
    return f"In {report['config']}, {'; '.join(changes)}." if changes else "The config stays as it is."


def study_tables(report: Result) -> list[Table]:
    measure, tables, summary = report["measure"], [], []
    for target, result in report["targets"].items():
        # Earlier results are ranked by their test scores, and hold no others.
        shown = {"val": f"validation {measure}"} if "ranked_on" in report else {}
        shown[measure] = f"{result.get('split', 'test')} {measure}"
        rows: list[Sequence[Any]] = [
            (rank, " + ".join(row["sets"]), *(row[key] for key in shown))
            for rank, row in enumerate(result["ranking"], start=1)
        ]
        rows += [("", name, *[""] * (len(shown) - 1), result[key]) for key, name in WEIGHTS.items() if key in result]
        tables.append(Table(f"On {target}", ["rank", "pre-trained on", *shown.values()], rows))
        test = result["including_target"]
        helped = f"{test['gains']} of {test['pairs']}"
        summary.append(
            (target, result["range"], helped, test["mean_gain"], test["p_value"], result["all_sets_share_of_best"])
        )
    columns = ["target", "best - worst", "including it helps", "mean gain", "Wilcoxon p", "all sets / best"]
    return [*tables, Table("What the choice of data sets changes in the test scores", columns, summary)]


def study_verdict(report: Result) -> list[str]:
    measure, lines = report["measure"], []
    for target, result in report["targets"].items():
        best = result["ranking"][0]
        sets, score = " + ".join(best["sets"]), f"{measure} {best[measure]:.3f}"
        if "ranked_on" not in report:
            lines.append(
                f"For {target}, {sets} has the highest test score: {score}, against {result['random_init']:.3f} for "
                "random weights. It was chosen on that split, so run `augenc study` again to choose on validation data."
            )
            continue
        where = "on the test split" if result["split"] == "test" else "there, with no test split to confirm it"
        judged = _judged_by(result["gain"], measure, WEIGHTS[result["gain"]["over"]])
        lines.append(f"For {target}, validation prefers {sets}: {score} {where}{_kind(result)}. That {judged}")
        lines += notes_on(result)
    return lines


SUMMARIES = {
    "ablation": (ablation_tables, ablation_verdict),
    "selection": (selection_tables, selection_verdict),
    "study": (study_tables, study_verdict),
}
