"""Timelines as a picture: a panel for each file, with a lane for each class or tag in it, or a number's curve."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from augenc.evaluation.figures import as_text, new_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

log = logging.getLogger("augenc")

Rows = Sequence[Mapping[str, Any]]

MOST_FILES, MOST_LANES, LONGEST_NAME = 8, 30, 32
MOST_NUMBERS, CURVE_LANES = 4, 8  # curves for each file, and the height of one
LANE, MARGIN = 0.22, 0.8  # inches
CLOCK_FROM = 180  # seconds; longer files are marked in minutes
GAP_SHARE, MOST_NAMED_GAPS = 0.04, 12  # of the recorded time: no gap is drawn wider
TICKS = 9
CLOCK_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)


def draw_timelines(rows: Rows, classes: Sequence[str], out: Path) -> None:
    by_file = defaultdict(list)
    for row in rows:
        by_file[row["path"]].append(row)
    if len(by_file) > MOST_FILES:
        log.warning(f"The picture shows the first {MOST_FILES} of {len(by_file):,} files. A .csv file holds them all.")
    files = list(by_file.values())[:MOST_FILES]
    numbers = [key.removesuffix("value") for key in rows[0] if key.endswith("value")][:MOST_NUMBERS]
    panels = [(own, number) for own in files for number in numbers or [""]]
    lanes = (CURVE_LANES if numbers else len({row["label"] for row in _by_label(own)}) for own, _ in panels)
    heights = [LANE * np.clip(count, 4, MOST_LANES + 1) for count in lanes]
    figure = new_figure(11, sum(heights) + MARGIN * len(panels) + 0.3)
    for axes, (own, number) in zip(
        figure.subplots(len(panels), squeeze=False, height_ratios=heights).flat, panels, strict=True
    ):
        scale = _Scale(own)
        if numbers:
            _draw_curve(axes, own, number, scale)
        else:
            _draw_lanes(axes, _by_label(own), classes, scale)
        _draw_frame(axes, own, scale)
    note = "The band is the 90% interval." if numbers else "Paler spans are less certain."
    figure.supxlabel(note, fontsize=8, color="0.35")
    save_figure(figure, out)


class _Scale:
    """The time axis of one file, on which long gaps are cut short."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.gaps, self.end = sorted(rows, key=lambda row: row["start"]), list[tuple[float, float]](), 0.0
        for row in self.rows:
            self.gaps += [(self.end, row["start"])] * (row["start"] > self.end)
            self.end = max(self.end, row["end"])
        recorded = self.end - sum(end - start for start, end in self.gaps)
        self.longest_gap = recorded * min(GAP_SHARE, 0.3 / max(1, len(self.gaps)))
        self._times = np.r_[0, np.ravel(self.gaps), self.end]
        steps = np.diff(self._times)
        steps[1::2] = steps[1::2].clip(max=self.longest_gap)
        self._places = np.r_[0, steps.cumsum()]

    def place(self, seconds: float) -> float:
        return float(np.interp(seconds, self._times, self._places))

    def ticks(self) -> Iterator[tuple[float, str]]:
        """Round times within the recorded stretches, with their labels: by the recording's clock if it has dates."""
        width, last, day = self.place(self.end), -math.inf, None
        step = next((step for step in CLOCK_STEPS if width / step <= TICKS), 86400 * (width // (TICKS * 86400) + 1))
        for row in self.rows:
            began = datetime.fromisoformat(row["start_time"]) if "start_time" in row else None
            on_clock = (began.replace(tzinfo=None) - datetime(2000, 1, 1)).total_seconds() if began else row["start"]
            for delay in np.arange(-on_clock % step, row["end"] - row["start"], step).tolist():
                if (place := self.place(at := row["start"] + delay)) < last + 0.6 * width / TICKS:
                    continue
                text, last = f"{at:g} s" if self.end < CLOCK_FROM else str(timedelta(seconds=round(at))), place
                if began:
                    moment = began + timedelta(seconds=delay, milliseconds=1)
                    text = f"{moment:%H:%M:%S.%f}"[: 5 if step >= 60 else 8 if step >= 1 else 10]
                    text, day = text + f"\n{moment:%Y-%m-%d}" * (moment.date() != day), moment.date()
                yield place, text
        if last < 0:
            yield 0, ""


def _by_label(rows: Rows) -> Rows:
    """A span with tags becomes a row for each."""
    if "labels" not in rows[0]:
        return rows
    pairs = ((row, pair) for row in rows for pair in zip(row["labels"], row["confidences"], strict=True))
    return [{**row, "label": label, "confidence": confidence} for row, (label, confidence) in pairs]


def _draw_curve(axes: "Axes", rows: Rows, number: str, scale: _Scale) -> None:
    """`number` is what the keys of its columns begin with."""
    points, last = [], rows[0]["start"]
    for row in rows:
        points += [[math.nan] * 4] * (row["start"] > last)  # the line breaks at a gap
        middle, last = scale.place((row["start"] + row["end"]) / 2), row["end"]
        points.append([middle, *(row[number + key] for key in ("value", "low", "high"))])
    places, values, low, high = np.array(points, float).T
    axes.fill_between(places, low, high, alpha=0.2, linewidth=0)
    axes.plot(places, values, linewidth=1.2, marker="." if len(rows) < TICKS else None)
    axes.set_ylabel(as_text(number.removesuffix("_")[:LONGEST_NAME]), fontsize=8)


def _draw_lanes(axes: "Axes", rows: Rows, classes: Sequence[str], scale: _Scale) -> None:
    from matplotlib.colors import to_rgba

    seconds = defaultdict[str, float](float)
    for row in rows:
        seconds[row["label"]] += row["end"] - row["start"]
    shown = sorted(sorted(seconds, key=seconds.__getitem__, reverse=True)[:MOST_LANES], key=classes.index)
    for lane in range(min(len(seconds), MOST_LANES + 1)):
        is_rest = lane == MOST_LANES
        own = [row for row in rows if (row["label"] not in shown if is_rest else row["label"] == shown[lane])]
        colour = "0.3" if is_rest else f"C{classes.index(shown[lane]) % 10}"
        shades = [to_rgba(colour, 0.25 + 0.75 * row["confidence"]) for row in own]
        bars = [(scale.place(row["start"]), row["end"] - row["start"]) for row in own]
        axes.broken_barh(bars, (lane - 0.4, 0.8), facecolors=shades, edgecolors=shades, linewidth=0.3)
    names = [name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…" for name in shown]
    names += [f"({len(seconds) - len(shown)} more)"] * (len(seconds) > len(shown))
    axes.set_yticks(range(len(names)), map(as_text, names))
    axes.set_ylim(max(1, len(names)) - 0.5, -0.5)


def _draw_frame(axes: "Axes", rows: Rows, scale: _Scale) -> None:
    """The gaps, the time axis and the title."""
    for start, end in scale.gaps:
        left, right = scale.place(start), scale.place(end)
        axes.axvspan(left, right, facecolor="none", edgecolor="0.8", hatch="///", linewidth=0)
        if end - start > scale.longest_gap and len(scale.gaps) <= MOST_NAMED_GAPS:
            words = f"{timedelta(seconds=round(end - start))} later"
            axes.text(
                (left + right) / 2, sum(axes.get_ylim()) / 2, words, rotation=90, ha="center", va="center", size=7
            )
    axes.set_xticks(*zip(*scale.ticks(), strict=True))
    axes.set(xlim=(0, scale.place(scale.end)), axisbelow=True)
    name = rows[0]["path"].encode(errors="replace").decode()
    flag = "  (unlike the training data)" * all("unfamiliar" in row for row in rows)
    axes.set_title(as_text(name if len(name) < 80 else "…" + name[-78:]) + flag, loc="left", fontsize=10)
    axes.grid(color="0.92")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
