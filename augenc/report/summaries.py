"""The `results.json` of `ablate`, `select` or `study` as tables and a verdict, for the terminal and for the page."""

from collections.abc import Iterator
from typing import Any

from augenc.config.states import State
from augenc.data.uncertainty import INTERVAL_KEYS
from augenc.evaluation.results import Result
from augenc.evaluation.verdict import BASELINES, gap_in, interval_text, judged, notes_on, opponent_of, scored_on
from augenc.report.tables import ResultTable, samples_text

Report = dict[str, Any]  # the content of a results.json

SHOWN_SUBJECTS, SHOWN_ROWS = 40, 6
SPLIT_NAMES = {"val": "validation", "test": "test"}


def summary(report: Report) -> tuple[list[ResultTable], list[str]]:
    """The tables of an experiment, and the lines of its verdict."""
    tables, verdict = {
        "ablation": (_ablation_tables, _ablation_verdict),
        "selection": (_selection_tables, _selection_verdict),
        "study": (_study_tables, _study_verdict),
    }[report["kind"]]
    return [table for table in tables(report) if table.rows], list(verdict(report)) or ["No run raised a warning."]


# ablate


def _ablation_tables(report: Report) -> Iterator[ResultTable]:
    for measure in report["measures"]:
        yield _variants_table(report, measure)
    if (deciding := _deciding_measure(report)) and len(report["rows"][0]["per_subject"]) > 1:
        yield _subjects_table(report, deciding)
    rows = [
        (row["name"], *(", ".join(key for key, own in row["augmentations"].items() if own == state) for state in State))
        for row in report["rows"]
        if row["augmentations"]
    ]
    yield ResultTable("Each row's augmentations", ["variant", *(state.label for state in State)], rows)


def _variants_table(report: Report, measure: str) -> ResultTable:
    scored = [(row, score) for row in report["rows"] if (score := row["scores"].get(measure))]
    records = [
        {
            "variant": row["name"] + " (warning)" * bool(row["warnings"]),
            "mean ± deviation": _with_spread(score),
            "paired difference": _with_spread(score.get("difference"), "+"),
            "its 95% interval": interval_text(score.get("difference", {}).get("interval"), "+"),
            **{label: _with_spread(score.get(key)) for key, label in BASELINES.items()},
            "training": f"{row['seconds']:.0f} s",
        }
        for row, score in scored
    ]
    first_row_with: dict[tuple[str, str | None], str] = {}  # rows that read other data have a rival of their own
    for row, score in scored:
        if rival := score.get("rival"):
            first_row_with.setdefault((rival["name"], _with_spread(rival)), row["name"])
    for (name, spread), row_name in first_row_with.items():
        whose = f" of '{row_name}'" * (len(first_row_with) > 1)
        records.append({"variant": f"best rival{whose}: {name}", "mean ± deviation": spread})
    runs = f"{report['seeds']} seeds" if report["seeds"] > 1 else "one seed"
    runs = f"{report['folds']} folds, {runs}" if "folds" in report else runs
    return ResultTable.of(f"{measure}, {runs}, {samples_text(report)}", records)


def _with_spread(score: Result | None, sign: str = "") -> str | None:
    if not score:
        return None
    return f"{score['mean']:{sign}.3f}" + ("" if score["std"] is None else f" ± {score['std']:.3f}")


def _subjects_table(report: Report, measure: str) -> ResultTable:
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
    return ResultTable(title, ["subject", "samples", *(row["name"] for row in rows)], lines)


def _deciding_measure(report: Report) -> str | None:
    """The first of the shown measures that has intervals, such as "linear top1"."""
    return next((key for key in report["measures"] if key.rpartition(" ")[2] in INTERVAL_KEYS), None)


def _ablation_verdict(report: Report) -> Iterator[str]:
    if measure := _deciding_measure(report):
        first, *others = report["rows"]
        best = max(report["rows"], key=lambda row: row["scores"][measure].get("difference", {"mean": 0})["mean"])
        score = best["scores"][measure]
        if best is not first:
            gap, interval = score["difference"]["mean"], score["difference"].get("interval")
            yield f"'{best['name']}' has the highest {measure}. It {judged(gap, interval, repr(first['name']))}."
            if interval and interval[0] > 0 and len(others) > 1:
                yield f"As the best of {len(others)} variants, it may owe some of that to luck."
        elif others:
            yield f"No variant beats '{first['name']}' in {measure}."
        kinds = [kind for kind in ("gain", "lead") if kind in score]
        for kind in kinds:
            standing = judged(score[kind]["mean"], score[kind].get("interval"), opponent_of(kind, score[kind]))
            yield f"'{best['name']}', at {score['mean']:.3f}, {standing}."
        if (others or kinds) and len(best["runs"]) == 1:
            yield "One seed gives no interval. Give more with --seeds."
        yield from notes_on(report)
    yield from (f"{row['name']}: {warning}" for row in report["rows"] for warning in row["warnings"])


# select


def _selection_tables(report: Report) -> Iterator[ResultTable]:
    (tried,) = report["rounds"]

    def best_with(key: str, state: State) -> str:
        return next((_candidate_score(row) for row in tried["candidates"] if row["augmentations"][key] == state), "")

    yield ResultTable(
        f"The best {report['measure']} of any candidate, by what it does with each augmentation",
        ["augmentation", "decision", *(state.label for state in State)],
        [
            (key, State(chosen).label, *(best_with(key, state) for state in State))
            for key, chosen in report["augmentations"].items()
        ],
    )
    rows = [(row["name"], _candidate_score(row)) for row in tried["candidates"]]
    rows += [(label, report[key]) for key, label in BASELINES.items() if key in report]
    split_kind = f", {report['split_kind']}" if "split_kind" in report else ""
    yield ResultTable(
        f"{report['measure']} on validation data{split_kind}", ["encoded", f"step {tried['steps']}"], rows
    )


def _candidate_score(row: Result) -> str:
    return f"{row['score']:.3f}" + " (warning)" * bool(row["warnings"])


def _selection_verdict(report: Report) -> Iterator[str]:
    (tried,) = report["rounds"]
    winner, *others = sorted(tried["candidates"], key=lambda row: row["name"] != report["winner"])
    if report["has_labels"]:
        if duel := report["duel"]:
            yield (
                f"Over {len(duel['values'])} seeds, the leading candidate, '{duel['leader']}', "
                f"{judged(duel['mean'], duel['interval'], 'your config')}."
            )
        measure, runner_up = report["measure"].rpartition(" ")[2], others[0]
        yield (
            f"The winner is '{winner['name']}', with {report['measure']} {winner['score']:.3f} against "
            f"{_candidate_score(runner_up)} for '{runner_up['name']}'."
        )
        if (difference := report.get("difference")) and not duel:
            yield f"It {judged(*gap_in(difference, measure), repr(runner_up['name']))}."
        if gain := report.get("gain"):
            yield f"It {judged(*gap_in(gain, measure), opponent_of('gain', gain))}."
        caveats = ["The tables have one seed, scored on the data that chose the winner."]
        if tried["steps"] < report["run_steps"]:
            caveats.append(
                f"The candidates had {tried['steps']:,} of your {report['run_steps']:,} steps. In longer runs, "
                "another may lead."
            )
        caveats += notes_on(report)
    else:
        found = "raised a warning" if others else "raised no warning"
        yield f"Without labels, `select` only looks for a way out of warnings, and the config {found}."
        caveats = [
            "Effective rank does not say which candidate suits your classes. Label some samples to compare them."
        ]
    changes = [
        f"{key} is {State(state).label} instead of {State(report['before'][key]).label}"
        for key, state in report["augmentations"].items()
        if state != report["before"][key]
    ]
    if report["augmentations"]:
        yield f"In {report['config']}, {'; '.join(changes)}." if changes else "The config stays as it is."
    yield from caveats
    yield f"It took {report['steps']:,} steps; every combination in full would take {report['grid_steps']:,}."
    for warning in report.get("warm_up", {}).get("warnings", ()):  # of a selection from 0.1.0
        yield f"All candidates began from a warm-up with a warning. {warning}"
    yield from winner["warnings"]


# study


def _study_tables(report: Report) -> Iterator[ResultTable]:
    measure, ranked_on, effects = report["measure"], report["ranked_on"], []
    for target, result in report["targets"].items():
        rows: list[tuple[Any, ...]] = [
            (rank, " + ".join(row["sets"]), row[ranked_on], row[measure])
            for rank, row in enumerate(result["ranking"], start=1)
        ]
        rows += [("", label, "", result[key]) for key, label in BASELINES.items() if key in result]
        scores = [f"{SPLIT_NAMES[split]} {measure}" for split in (ranked_on, result["split"])]
        yield ResultTable(f"On {target}", ["rank", "pre-trained on", *scores], rows)
        test = result["including_target"]
        effects.append(
            {
                "target": target,
                "best - worst": result["range"],
                "including it helps": f"{test['gains']} of {test['pairs']}",
                "mean gain": test["mean_gain"],
                "Wilcoxon p": test["p_value"],
                "all sets / best": result["all_sets_share_of_best"],
            }
        )
    yield ResultTable.of("What the choice of data sets changes in the test scores", effects)


def _study_verdict(report: Report) -> Iterator[str]:
    measure, ranked_on = report["measure"], report["ranked_on"]
    for target, result in report["targets"].items():
        best, gain = result["ranking"][0], result.get("gain")
        unconfirmed = ", with no other split to confirm it" if result["split"] == ranked_on else ""
        standing = f" That {judged(*gap_in(gain, measure), opponent_of('gain', gain))}." if gain else ""
        yield (
            f"For {target}, the {SPLIT_NAMES[ranked_on]} split prefers {' + '.join(best['sets'])}: {measure} "
            f"{best[measure]:.3f} {scored_on(result)}{unconfirmed}.{standing}"
        )
        yield from notes_on(result)
