"""What each command prints when it is not asked for JSON. Modules that need torch are imported late."""

import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from augenc.cli.terminal import cell_text, output, print_split_table, print_table, print_text

if TYPE_CHECKING:
    from augenc.evaluation.verdict import Bar, Verdict

SHOWN_CLASSES = 12
SHOWN_REASONS, SHOWN_SUSPECTS = 6, 10
LONGEST_TRACK, SHORTEST_TRACK = 51, 21  # characters for the scale from 0 to 1


def show_demo(result: dict[str, Any]) -> None:
    rows = [(name, scores["linear"], scores["knn"]) for name, scores in result["top1"].items()]
    print_table(["encoder", "linear top-1", "kNN top-1"], rows, f"{result['classes']} classes, one seed")
    click.echo(f"Pairs of views: {result['preview']}\nThe config: {result['config']}\nThe model: {result['model']}\n")
    answers = [(Path(row["path"]).parent.name, row["label"], row["confidence"]) for row in result["predictions"]]
    print_table(["the clip shows", "the model says", "confidence"], answers, "New clips")


def show_config(file: Path) -> None:
    """Print the findings and the `[data]` table at the top of a config that `init` wrote."""
    heading, keys, *_ = file.read_text(encoding="utf-8").split("\n\n")
    lines = [line.removeprefix("# ") for line in heading.partition("\n#\n")[0].splitlines()[1:]]
    found = "\n".join([" ".join(lines[:2]), *lines[2:]])
    click.echo(f"Found {found}\n\n{keys}\n")
    written = shlex.quote(str(file))
    click.echo(f"Wrote {written}. Train with: augenc pretrain {written} --out runs/first")


def show_inspection(found: dict[str, Any]) -> None:
    classes = found["classes"]
    named = cell_text(classes[:SHOWN_CLASSES]) + (", ..." if len(classes) > SHOWN_CLASSES else "")
    facts = {
        "splits": ", ".join(f"{name} {count}" for name, count in found["splits"].items()),
        found.get("target", "classes"): f"{len(classes)}: {named}" if classes else "none",
    }
    if "input" in found:
        facts |= {
            "input": f"{found['modality']} {found['input']} {cell_text(found.get('channels'))}",
            "applied": found["augmentations"],
            "tokens": found["tokens"],
            "encoder": f"{found['parameters']:,} parameters, {found['features']} features",
            "padded": found["padded"],
            "skipped": str(len(found["skipped"])),
        }
    print_table(["", ""], facts.items())
    if accounts := found.get("accounts"):
        print_table(["", "read", "used", "left out"], (_account_row(*entry) for entry in accounts.items()))
    for rows in (found.get("skipped"), found.get("items")):
        if rows:
            print_table(list(rows[0]), (list(row.values()) for row in rows))


def _account_row(unit: str, account: dict[str, Any]) -> list[str]:
    reasons = sorted(account["left_out"].items(), key=lambda entry: -entry[1])
    shown = "; ".join(f"{amount:,} ({reason})" for reason, amount in reasons[:SHOWN_REASONS])
    return [
        unit,
        f"{account['read']:,}",
        f"{account['used']:,}",
        shown + "; ..." * (len(reasons) > SHOWN_REASONS) or "0",
    ]


def show_timing(report: dict[str, Any]) -> None:
    step = report["step_seconds"]
    phases = {"waiting for data" if phase == "data" else phase: s for phase, s in report["seconds"].items()}
    rows = [(phase, f"{1000 * seconds:,.1f}", f"{seconds / step:.0%}") for phase, seconds in phases.items()]
    print_table(["phase", "ms per step", "share"], rows, f"{report['device']}, {report['precision']}")
    duration = timedelta(seconds=round(report["run_seconds"]))
    click.echo(f"{report['samples_per_second']:,.1f} samples/s: the whole run would take {duration}.")
    if "decode_seconds" in report:
        click.echo(
            f"Decoding a batch takes one thread {1000 * report['decode_seconds']:,.0f} ms; "
            f"the cache spares that for {report['cached']:.0%} of the files."
        )
    click.echo("\n".join(report["advice"]))


def show_scores(results: dict[str, dict[str, Any]], folder: Path) -> None:
    """Print the verdict on the run in `folder`, a chart made of text, and the tables."""
    from augenc.evaluation.verdict import verdict_on
    from augenc.inference.checking import in_plain_words
    from augenc.inference.model_folder import is_model
    from augenc.report.tables import model_tables, score_tables
    from augenc.runs.run import Run

    if is_model(folder):
        print_text("\n".join([*in_plain_words(results["model"]), ""]))
        for table in model_tables(results["model"]):
            print_table(table.columns, table.rows)
        return
    verdict = verdict_on(results, run := Run(folder))
    print_text(verdict.lines[0], "bold")
    if verdict.bars:
        print_text("\n".join(["", *text_chart(verdict, output().width), verdict.caption, ""]))
    for line in [*verdict.lines[1:], ""]:
        print_text(line)
    for table in score_tables(results, run):
        print_split_table(table.columns, table.rows, table.title)
    for result in results.values():
        if "figure" in result:
            print_text(f"Wrote {result['figure']}")


def text_chart(verdict: "Verdict", width: int) -> Iterator[str]:
    """Draw the verdict's bars in ASCII. In a narrow terminal, each track gets a line of its own."""
    labels = [cell_text(bar.label) for bar in verdict.bars]
    figures = [f"{bar.score:.3f} ({bar.low:.3f} to {bar.high:.3f})" for bar in verdict.bars]
    indent = max(map(len, labels))
    beside = width - indent - len(figures[0]) - 4
    length = min(LONGEST_TRACK, beside if beside >= SHORTEST_TRACK else max(2, width - 2))
    for label, figure, bar in zip(labels, figures, verdict.bars, strict=True):
        track = _track(bar, verdict.chance, length)
        yield f"{label:{indent}} |{track}| {figure}" if beside >= SHORTEST_TRACK else f"{label} {figure}\n|{track}|"
    yield " " * (indent + 1) * (beside >= SHORTEST_TRACK) + f"0{'':{length}}1"
    yield "o score, --- interval" + ("" if verdict.chance is None else f", : chance ({verdict.chance:.3f})")


def _track(bar: "Bar", chance: float | None, length: int) -> str:
    def place(share: float) -> int:
        return round(min(1, max(0, share)) * (length - 1))

    marks = dict.fromkeys(range(place(bar.low), place(bar.high) + 1), "-")
    marks |= ({} if chance is None else {place(chance): ":"}) | {place(bar.score): "o"}
    return "".join(marks.get(column, " ") for column in range(length))


def show_model(folder: Path) -> None:
    from augenc.fitting.calibration import Sureness
    from augenc.inference.card import scores_in_words, sureness_in_words
    from augenc.inference.model_folder import DESCRIPTION
    from augenc.migrations import read_model_table

    model = shlex.quote(str(folder))
    click.echo(scores_in_words((table := read_model_table(folder / DESCRIPTION))["facts"]))
    if table["sure"]:
        click.echo(sureness_in_words(Sureness(**table["sure"])))
    click.echo(f"The model is in {model}. Use it with: augenc predict {model} FILES")


def show_predictions(rows: list[dict[str, Any]], out: Path | None) -> None:
    from augenc.inference.prediction import as_table

    if out:
        click.echo(f"Drew {out}" if out.suffix.lower() == ".png" else f"Wrote {len(rows):,} rows to {out}")
    else:
        columns, *cells = as_table(rows)
        print_table(columns, cells)


def show_suggestions(rows: list[dict[str, Any]], out: Path, page: Path | None) -> None:
    how = f"Open {page} in a browser, label them and save the list" if page else "Fill in its column `label`"
    click.echo(f"Wrote {len(rows):,} samples to {out}. {how}, then give that to `augenc fit` as --labels.")


def show_audit(rows: list[dict[str, Any]], out: Path, page: Path | None) -> None:
    keys = [key for key in ("path", "start", "end", "label", "guess", "score") if key in rows[0]]
    print_table(keys, ([row.get(key) for key in keys] for row in rows[:SHOWN_SUSPECTS]))
    notes = Counter(row["note"].partition(" ")[0] for row in rows)
    doubted = sum(row["score"] > 0.5 for row in rows)
    click.echo(
        f"The guess speaks against {doubted:,} of {len(rows):,} labels. "
        f"Copies: {notes['copy']:,}. Outliers: {notes['outlier']:,}. All are in {out}."
    )
    if page:
        click.echo(f"Correct them on {page}, and give the list that it saves to `augenc fit` as --labels.")


def show_hits(hits: list[dict[str, Any]]) -> None:
    keys = ["similarity", "path", *(["start", "end"] if any("start" in hit for hit in hits) else [])]
    print_table(keys, ([hit.get(key) for key in keys] for hit in hits))


def show_experiment(report: dict[str, Any]) -> None:
    from augenc.report.summaries import summary

    tables, verdict = summary(report)
    for table in tables:
        print_split_table(table.columns, table.rows, table.title)
    print_text("\n".join(verdict))
