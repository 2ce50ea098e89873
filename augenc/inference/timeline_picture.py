"""Timelines as a picture: a panel for each file, with a lane for each class that occurs in it."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from augenc.evaluation.figures import as_text, new_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

log = logging.getLogger("augenc")

Rows = Sequence[Mapping[str, Any]]

MOST_FILES, MOST_LANES, LONGEST_NAME = 8, 30, 32
LANE, MARGIN = 0.22, 0.8  # inches
CLOCK_FROM = 180  # seconds; longer files are marked in minutes
CLOCK_STEPS = (30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)


def draw_timelines(rows: Rows, classes: Sequence[str], out: Path) -> None:
    by_file = defaultdict(list)
    for row in rows:
        by_file[row["path"]].append(row)
    if len(by_file) > MOST_FILES:
        log.warning(f"The picture shows the first {MOST_FILES} of {len(by_file):,} files. A .csv file holds them all.")
    files = list(by_file.values())[:MOST_FILES]
    heights = [LANE * min(len({row["label"] for row in own}), MOST_LANES + 1) for own in files]
    figure = new_figure(11, sum(heights) + MARGIN * len(files) + 0.3)
    for axes, own in zip(figure.subplots(len(files), squeeze=False, height_ratios=heights).flat, files, strict=True):
        _draw_file(axes, own, classes)
    figure.supxlabel("Paler spans are less certain.", fontsize=8, color="0.35")
    save_figure(figure, out)


def _draw_file(axes: "Axes", rows: Rows, classes: Sequence[str]) -> None:
    from matplotlib.colors import to_rgba

    seconds: dict[str, float] = defaultdict(float)
    for row in rows:
        seconds[row["label"]] += row["end"] - row["start"]
    shown = sorted(sorted(seconds, key=seconds.__getitem__, reverse=True)[:MOST_LANES], key=classes.index)
    for lane in range(min(len(seconds), MOST_LANES + 1)):
        is_rest = lane == MOST_LANES
        own = [row for row in rows if (row["label"] not in shown if is_rest else row["label"] == shown[lane])]
        colour = "0.3" if is_rest else f"C{classes.index(shown[lane]) % 10}"
        shades = [to_rgba(colour, 0.25 + 0.75 * row["confidence"]) for row in own]
        bars = [(row["start"], row["end"] - row["start"]) for row in own]
        axes.broken_barh(bars, (lane - 0.4, 0.8), facecolors=shades, edgecolors=shades, linewidth=0.3)
    names = [name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…" for name in shown]
    names += [f"({len(seconds) - len(shown)} more)"] * (len(seconds) > len(shown))
    end = 0
    for row in sorted(rows, key=lambda row: row["start"]):  # a list's spans may come in any order
        if row["start"] > end:
            axes.axvspan(end, row["start"], facecolor="none", edgecolor="0.8", hatch="///", linewidth=0)
        end = max(end, row["end"])
    axes.set_yticks(range(len(names)), map(as_text, names))
    axes.set(xlim=(0, end), ylim=(len(names) - 0.5, -0.5), axisbelow=True)
    if end < CLOCK_FROM:
        axes.xaxis.set_major_formatter("{x:g} s")
    else:
        step = next((step for step in CLOCK_STEPS if end / step <= 10), 86400 * (end // 864_000 + 1))
        ticks = range(0, int(end) + 1, int(step))
        axes.set_xticks(ticks, [str(timedelta(seconds=tick)) for tick in ticks])
    name = rows[0]["path"].encode(errors="replace").decode()
    flag = "  (unlike the training data)" * ("unfamiliar" in rows[0])
    axes.set_title(as_text(name if len(name) < 80 else "…" + name[-78:]) + flag, loc="left", fontsize=10)
    axes.grid(color="0.92")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
