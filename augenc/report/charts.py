"""The charts of a report and of a study."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from augenc.evaluation.figures import as_text, new_figure
from augenc.training.diagnostics import ACCURACY, EASY_ABOVE, RANK, SHORTCUT, SHORTCUT_ABOVE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CURVES = {"loss": "loss", "knn_top1": "kNN top-1", RANK: "effective rank of a batch", ACCURACY: "pair accuracy"}
POINTS = 200  # per curve; more are averaged
LEGEND_UP_TO = 16
STUDY_FIGURES = ("ranking", "including_target")


def data_url(picture: "Figure | Path") -> str:
    """Embed a figure or a PNG file in a URL, so that the page needs no other file."""
    if isinstance(picture, Path):
        content = picture.read_bytes()
    else:
        picture.savefig(buffer := io.BytesIO(), format="png", dpi=150)
        content = buffer.getvalue()
    return url_of(content, "png")


def url_of(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def curves(runs: Mapping[str, Sequence[Mapping[str, float]]]) -> dict[str, str]:
    """Plot each run's logged metrics: a data URL per metric, by its title. A run has one colour in all of them."""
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
    """Plot each row of an ablation as a dot per run, beside its baselines and the best rival. Returns a data URL."""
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


def study_figures(report: Mapping[str, Any]) -> dict[str, "Figure"]:
    """Draw each target's combinations in order (`ranking`), and each without and with it (`including_target`)."""
    targets, measure = report["targets"], report["measure"]
    count, rows = len(next(iter(targets.values()))["ranking"]), (len(targets) + 1) // 2
    ranking, pairs = new_figure(13, rows * (1.2 + 0.2 * count)), new_figure(2.8 * len(targets), 3.6)
    for number, (target, result) in enumerate(targets.items(), start=1):
        scores = {frozenset(row["sets"]): row[measure] for row in result["ranking"]}

        axes = ranking.add_subplot(rows, 2, number)
        colors = ["C0" if target in sets else "C1" for sets in scores]
        axes.scatter(list(scores.values()), range(count), c=colors, zorder=2)
        deciding = [row[report["ranked_on"]] for row in result["ranking"]]
        axes.scatter(deciding, range(count), facecolors="none", edgecolors=colors)
        if "start" in result:
            axes.axvline(result["start"], color="black", linestyle=":")
        axes.set_yticks(range(count), [" + ".join(row["sets"]) for row in result["ranking"]], fontsize=8)
        axes.axvline(result["random_init"], color="grey", linestyle="--")
        axes.set(title=f"scored on {target}", xlabel=measure, ylim=(count - 0.5, -0.5))
        axes.locator_params(axis="x", nbins=5)
        axes.grid(axis="y", alpha=0.3)

        axes = pairs.add_subplot(1, len(targets), number)
        for sets in (sets for sets in scores if target not in sets):
            axes.plot(["without", "with"], [scores[sets], scores[sets | {target}]], "o-", color="C0", alpha=0.7)
        axes.set(title=f"{target}: p = {result['including_target']['p_value']:.3g}", xmargin=0.25)
    legend = "Blue: pre-trained with the target. Orange: without it. Dashed: random weights."
    legend += " Dotted: starting weights." * any("start" in result for result in targets.values())
    legend += "\nHollow: validation scores, which decide the order. Filled: test scores." * (
        report["ranked_on"] == "val"
    )
    ranking.suptitle(legend, fontsize=10)
    pairs.supylabel(f"test {measure}")
    return dict(zip(STUDY_FIGURES, (ranking, pairs), strict=True))
