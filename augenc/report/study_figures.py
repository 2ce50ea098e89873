"""The pictures of a study."""

from typing import TYPE_CHECKING, Any

from augenc.evaluation.figures import new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURES = ("ranking", "including_target")


def study_figures(report: dict[str, Any]) -> dict[str, "Figure"]:
    """`ranking`: each target's combinations in order. `including_target`: each one without and with it."""
    targets, measure = report["targets"], report["measure"]
    count, rows = len(next(iter(targets.values()))["ranking"]), (len(targets) + 1) // 2
    ranking, pairs = new_figure(13, rows * (1.2 + 0.2 * count)), new_figure(2.8 * len(targets), 3.6)
    for number, (target, result) in enumerate(targets.items(), start=1):
        scores = {frozenset(row["sets"]): row[measure] for row in result["ranking"]}

        axes = ranking.add_subplot(rows, 2, number)
        colors = ["C0" if target in sets else "C1" for sets in scores]
        axes.scatter(list(scores.values()), range(count), c=colors, zorder=2)
        if "ranked_on" in report:
            axes.scatter([row["val"] for row in result["ranking"]], range(count), facecolors="none", edgecolors=colors)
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
    legend += "\nHollow: validation scores, which decide the order. Filled: test scores." * ("ranked_on" in report)
    ranking.suptitle(legend, fontsize=10)
    pairs.supylabel(f"test {measure}")
    return dict(zip(FIGURES, (ranking, pairs), strict=True))
