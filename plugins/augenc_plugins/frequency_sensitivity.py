from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field

import augenc
from augenc_plugins.rms import RandomMeanScaling


class FrequencySensitivity(augenc.Protocol):
    """Top-1 as the low- or the high-frequency part of the feature maps is scaled at test time, after the RMS paper."""

    name = "frequency_sensitivity"

    class Options(augenc.Options):
        factors: tuple[float, ...] = Field((0, 0.5, 0.75, 1, 1.25, 1.5, 2), min_length=1, description="The scalings.")
        stages: tuple[int, ...] = Field((-2, -1), min_length=1, description="Where to scale, as for `rms`.")
        position: Literal["branch", "output"] = Field("branch", description="As for `rms`.")

    def run(self, task: augenc.Task) -> dict[str, Any]:
        classifier = task.own_classifier() or task.linear_probe()
        curves: dict[str, dict[str, float]] = {"low": {}, "high": {}}
        for component, curve in curves.items():
            options = RandomMeanScaling.Options(
                component=component,
                stages=self.options.stages,
                position=self.options.position,
            )
            rms = RandomMeanScaling(options, task.corpus.spec)
            points = [point for point in task.encoder.feature_points() if rms.acts_at(point)]
            if not points:
                raise augenc.AugencError(
                    "The backbone has no such feature points. Change the protocol's `stages` or `position`."
                )
            for factor in sorted(self.options.factors):
                with ExitStack() as stack:
                    for point in points:
                        stack.enter_context(
                            point.attach(
                                partial(rms.apply, params={"alpha": torch.tensor([factor], device=task.device)})
                            )
                        )
                    features = task.extract(task.test)
                curve[f"{factor:g}"] = augenc.classification_scores(classifier(features), task.test.labels)["top1"]
        return augenc.classification_scores(classifier(task.features(task.test)), task.test.labels) | curves

    def draw(self, result: dict[str, Any], figure: Any) -> None:
        axes = figure.subplots()
        for scores, suffix, style in ((result, "", "o-"), (result["random_init"], ", random weights", ":")):
            for color, component in enumerate(("low", "high")):
                factors, top1 = [float(factor) for factor in scores[component]], list(scores[component].values())
                axes.plot(factors, top1, style, color=f"C{color}", label=f"{component} frequency{suffix}")
        axes.set(xlabel="factor on the component", ylabel="top-1", ylim=(0, 1.02))
        axes.legend()


@augenc.hookimpl
def augenc_protocols() -> list[type[augenc.Protocol]]:
    return [FrequencySensitivity]
