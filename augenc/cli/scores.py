"""The output of `evaluate`: the verdict, a chart made of text, and the tables."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from augenc.cli.terminal import cell_text, output, print_table, print_text
from augenc.evaluation.results import Result
from augenc.report.score_tables import score_tables
from augenc.report.tables import Table
from augenc.report.verdict import Bar, Verdict, verdict_on
from augenc.runs.run import Run

LONGEST_TRACK, SHORTEST_TRACK = 51, 21  # characters for the scale from 0 to 1
COLUMN_MARGIN = 3


def print_scores(results: Mapping[str, Result], folder: Path) -> None:
    run, width = Run(folder), output().width
    verdict = verdict_on(results, run)
    print_text(verdict.lines[0], "bold")
    if verdict.bars:
        print_text("\n".join(["", *text_chart(verdict, width), verdict.caption, ""]))
    for line in verdict.lines[1:]:
        print_text(line)
    print_text("")
    for table in score_tables(results, run):
        for part in _parts_that_fit(table, width):
            print_table(part.columns, part.rows, part.title)
    for result in results.values():
        if "figure" in result:
            print_text(f"Wrote {result['figure']}")


def text_chart(verdict: Verdict, width: int) -> Iterator[str]:
    """In ASCII. Where a line is too short for a name, a track and the figures, the track gets a line of its own."""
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


def _track(bar: Bar, chance: float | None, length: int) -> str:
    def place(share: float) -> int:
        return round(min(1, max(0, share)) * (length - 1))

    marks = dict.fromkeys(range(place(bar.low), place(bar.high) + 1), "-")
    marks |= ({} if chance is None else {place(chance): ":"}) | {place(bar.score): "o"}
    return "".join(marks.get(column, " ") for column in range(length))


def _parts_that_fit(table: Table, width: int) -> Iterator[Table]:
    """Each with the first column and as many others as fit, so that no number is broken across lines."""
    cells = [[cell_text(cell) for cell in row] for row in table.rows]
    needs = [
        COLUMN_MARGIN + max(map(len, [*heading.split(), *(row[n] for row in cells)]))
        for n, heading in enumerate(table.columns)
    ]
    room, parts = width - 1 - min(needs[0], width // 2), [[1]]
    for n in range(2, len(needs)):
        if sum(needs[column] for column in (*parts[-1], n)) > room:
            parts.append([])
        parts[-1].append(n)
    for number, part in enumerate(parts):
        columns, *rows = ([row[n] for n in (0, *part)] for row in (table.columns, *cells))
        yield Table("" if number else table.title, columns, rows)
