"""The charts of a report, each as a PNG inside a data URL."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from augenc.evaluation.figures import as_text, new_figure
from augenc.objectives.symptoms import ACCURACY, RANK, SHORTCUT
from augenc.objectives.token_scores import EASY_ABOVE, SHORTCUT_ABOVE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = Sequence[Mapping[str, float]]
CURVES = {"loss": "loss", "knn_top1": "kNN top-1", RANK: "effective rank of a batch", ACCURACY: "pair accuracy"}
POINTS = 200  # per curve; more are averaged
LEGEND_UP_TO = 16


def data_url(picture: "Figure | Path") -> str:
    if isinstance(picture, Path):
        content = picture.read_bytes()
    else:
        picture.savefig(buffer := io.BytesIO(), format="png", dpi=150)
        content = buffer.getvalue()
    return "data:image/png;base64," + base64.b64encode(content).decode()


def curves(runs: Mapping[str, Rows]) -> dict[str, str]:
    """A chart per metric, by its title, with a line per run in the same colour on each."""
    import pandas as pd  # slow to import

    tables = {name: pd.DataFrame(rows) for name, rows in runs.items() if rows}
    logged = dict.fromkeys(key for table in tables.values() for key in table)
    titles = {key: title for key, title in CURVES.items() if key in logged}
    titles |= {key: f"shortcut score of {key.removeprefix(SHORTCUT)}" for key in logged if key.startswith(SHORTCUT)}
    charts = {}
    for key, title in titles.items():
        figure = new_figure(4.6, 3.2)
        axes = figure.subplots()
        for number, (name, table) in enumerate(tables.items()):
            if key in table:
                points = table[["step", key]].dropna().reset_index(drop=True)
                points = points.groupby(points.index // (1 + len(points) // POINTS)).mean()
                style: dict[str, Any] = {"color": f"C{number % 10}", "linestyle": "--" if number // 10 % 2 else "-"}
                axes.plot(points["step"], points[key], label=as_text(f" {name[-44:]}"), linewidth=1.2, **style)
        if key.startswith(SHORTCUT):
            axes.axhline(SHORTCUT_ABOVE, color="grey", linestyle=":", label=f"harm, if pair accuracy > {EASY_ABOVE}")
            axes.set_ylim(-0.3, 1)
        if (len(runs) > 1 or key.startswith(SHORTCUT)) and len(tables) <= LEGEND_UP_TO:
            axes.legend(fontsize=7)
        axes.set(xlabel="step", title=as_text(title))
        charts[title] = data_url(figure)
    return charts


def seeds_chart(report: Mapping[str, Any], measure: str) -> str:
    """Each variant's runs as dots, beside those of its starting weights, random weights and the best rival."""
    rows = [row for row in report["rows"] if measure in row["scores"]]
    figure = new_figure(6.4, 1.2 + 0.3 * len(rows))
    axes = figure.subplots()
    for number, row in enumerate(rows):
        score = row["scores"][measure]
        kinds = [(score, "C0", "trained"), (score.get("start"), "C2", "starting weights")]
        kinds += [(score.get("rival"), "C1", "best rival"), (score.get("random_init"), "grey", "random weights")]
        for each, color, label in kinds:
            if each:
                places = [number] * len(each["values"])
                axes.scatter(each["values"], places, color=color, alpha=0.6, label=label)
                axes.scatter(each["mean"], number, color=color, marker="|", s=260)
    axes.set_yticks(range(len(rows)), [as_text(row["name"][-44:]) for row in rows], fontsize=8)
    axes.set(xlabel=as_text(measure), ylim=(len(rows) - 0.5, -0.5))
    axes.grid(axis="y", alpha=0.3)
    handles = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    figure.legend(handles.values(), handles.keys(), loc="outside upper right", ncols=4, fontsize=8)
    return data_url(figure)
