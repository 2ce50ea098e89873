"""The results of many runs as tables and a verdict, for the terminal and for the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Result = Mapping[str, Any]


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


def ablation_tables(report: Result) -> list[Table]:
    tables = []
    for measure in report["measures"]:
        rows = [
            (
                row["name"] + " (warning)" * bool(row["warnings"]),
                with_spread(score),
                with_spread(score.get("difference"), "+"),
                with_spread(score.get("random_init")),
                f"{row['seconds']:.0f} s",
            )
            for row in report["rows"]
            if (score := row["scores"].get(measure))
        ]
        columns = ["variant", "mean ± deviation", "paired difference", "random weights", "training"]
        seeds = f"{report['seeds']} seeds" if report["seeds"] > 1 else "one seed"
        tables.append(Table(f"{measure}, {report['split']} split, {seeds}{left_out(report)}", columns, rows))
    return tables


def ablation_verdict(report: Result) -> list[str]:
    from scipy.stats import ttest_1samp

    baseline, *others = report["rows"]
    warnings = [f"{row['name']}: {warning}" for row in report["rows"] for warning in row["warnings"]]
    measure = next((key for key in report["measures"] if key.endswith((" top1", " macro_f1"))), None)
    if not measure or not others:
        return warnings or ["No run raised a warning."]
    best = max(others, key=lambda row: row["scores"][measure]["mean"])
    gain = best["scores"][measure]["difference"]
    if gain["mean"] <= 0:
        return [f"No variant beats '{baseline['name']}' in {measure}.", *warnings]
    if gain["std"] is None:
        certainty = "One seed cannot tell that from chance."
    else:
        certainty = f"It wins on {sum(value > 0 for value in gain['values'])} of {report['seeds']} seeds."
        if gain["std"] > 1e-9:
            p = min(1, len(others) * ttest_1samp(gain["values"], 0).pvalue)
            corrected = f", corrected for {len(others)} rows," * (len(others) > 1)
            certainty += f" A paired t-test{corrected} gives p = {p:.2g}{', so it may be chance' * bool(p >= 0.05)}."
    lead = f"'{best['name']}' is best: {100 * gain['mean']:.1f} points of {measure} above '{baseline['name']}'."
    return [f"{lead} {certainty}", *warnings]


def selection_tables(report: Result) -> list[Table]:
    rounds = report["rounds"]
    scores = [{row["name"]: row for row in each["candidates"]} for each in rounds]
    names = dict.fromkeys(name for each in reversed(scores) for name in each)

    def cell(row: Result | None) -> str:
        return f"{row['score']:.3f}" + " (warning)" * bool(row["warnings"]) if row else ""

    rows = [(name, *(cell(each.get(name)) for each in scores)) for name in names]
    random = ("random weights", *[f"{report['random_init']:.3f}"] * len(rounds))
    columns = ["encoded", *(f"step {each['steps']}" for each in rounds)]
    return [Table(f"{report['measure']} on validation data", columns, [*rows, random])]


def selection_verdict(report: Result) -> list[str]:
    winner, runner_up = report["rounds"][-1]["candidates"]
    return [
        f"The winner is '{winner['name']}', with {report['measure']} {winner['score']:.3f} against "
        f"{runner_up['score']:.3f} for '{runner_up['name']}'. That is one seed of short runs; `augenc ablate` gives "
        "the spread.",
        f"It took {report['steps']:,} steps; every candidate in full would take {report['grid_steps']:,}.",
        *winner["warnings"],
    ]


def study_tables(report: Result) -> list[Table]:
    measure, tables, summary = report["measure"], [], []
    for target, result in report["targets"].items():
        rows = [(rank, " + ".join(row["sets"]), row[measure]) for rank, row in enumerate(result["ranking"], start=1)]
        random = ("", "random weights", result["random_init"])
        tables.append(Table(f"On {target}", ["rank", "pre-trained on", measure], [*rows, random]))
        test = result["including_target"]
        helped = f"{test['gains']} of {test['pairs']}"
        summary.append(
            (target, result["range"], helped, test["mean_gain"], test["p_value"], result["all_sets_share_of_best"])
        )
    columns = ["target", "best - worst", "including it helps", "mean gain", "Wilcoxon p", "all sets / best"]
    return [*tables, Table("What the choice of data sets changes", columns, summary)]


def study_verdict(report: Result) -> list[str]:
    measure = report["measure"]
    return [
        f"For {target}, pre-train on {' + '.join(best['sets'])}: {measure} {best[measure]:.3f}, against "
        f"{result['random_init']:.3f} for random weights."
        for target, result in report["targets"].items()
        for best in result["ranking"][:1]
    ]


SUMMARIES = {
    "ablation": (ablation_tables, ablation_verdict),
    "selection": (selection_tables, selection_verdict),
    "study": (study_tables, study_verdict),
}
