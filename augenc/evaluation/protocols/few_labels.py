"""Protocols that fit on only some of the labels."""

import math
import statistics
from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt

from augenc.data.samples import Samples
from augenc.data.target import KINDS
from augenc.data.uncertainty import intervals_in
from augenc.evaluation.protocol import Protocol, Task
from augenc.evaluation.results import Result, mean_of
from augenc.fitting.estimators import MlpOptions, fit_mlp, linear_estimator
from augenc.fitting.supervised import FinetuningOptions
from augenc.fitting.tuning import fit_probe
from augenc.plugin.component import ANY, Options
from augenc.plugin.hooks import hookimpl
from augenc.seeds import generator


def take_per_class(task: Task, seed: int, count: int = 0, share: float = 0.0) -> Samples:
    """A `count` or a `share` of each class's training samples. For one seed, a smaller draw lies within a larger."""
    order = torch.randperm(len(task.train), generator=generator("labels", seed))
    strata = torch.from_numpy(task.target.strata(task.train.labels))[order]
    classes = (order[strata == stratum] for stratum in strata.unique())
    return task.train.subset(torch.cat([rows[: count or math.ceil(share * len(rows) - 1e-9)] for rows in classes]))


class FewShotOptions(Options):
    shots: tuple[PositiveInt, ...] = Field((5, 10), min_length=1, description="Labelled samples per class.")
    draws: int = Field(5, gt=0, description="Draws of those samples to average over.")


class FewShot(Protocol):
    """A linear probe from a few labelled samples per class. The top-level scores are those of the first `shots`."""

    name = "few_shot"
    modalities, targets = ANY, KINDS
    Options = FewShotOptions

    def run(self, task: Task) -> dict[str, Any]:
        task = replace(task, may_choose=False)  # that would take all the labels
        by_shots = {str(shots): self._score(task, shots) for shots in self.options.shots}
        return {**next(iter(by_shots.values())), "shots": by_shots}

    def _score(self, task: Task, shots: int) -> Result:
        estimator, results = linear_estimator(task.target, task.config.evaluate.probe_loss), []
        for draw in range(self.options.draws):
            few = take_per_class(task, draw, count=shots)
            probe = fit_probe(task.features, few, few.subset(torch.arange(0)), estimator)
            # The decay is chosen within the first draw, so no further labels are used.
            estimator = replace(estimator, decays=[probe.decay])
            results.append(task.result(probe(task.features(task.test))))
        metric = task.target.main_metric
        return mean_of(results) | {f"{metric}_std": statistics.pstdev(result[metric] for result in results)}


class LabelFractionsOptions(FinetuningOptions):
    fractions: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(
        (0.01, 0.05, 0.1, 0.2, 0.5, 1.0), min_length=1, description="Shares of each class's training labels."
    )
    lr: float = Field(1e-3, gt=0, description="The learning rate of all three.")


class LabelFractions(Protocol):
    """The MLP on frozen features, training from scratch for as many steps, and the rivals, on the same few labels."""

    name = "label_fractions"
    modalities, targets = ANY, KINDS
    Options = LabelFractionsOptions

    def run(self, task: Task) -> dict[str, Any]:
        options, seed, task = self.options, task.config.train.seed, replace(task, may_choose=False)
        frozen, scratch = {}, {}
        left_out: dict[str, str] = {}
        rivals: dict[str, dict[str, Any]] = {}
        for fraction in sorted(options.fractions):
            some = take_per_class(task, seed, share=fraction)
            budget = MlpOptions(batch_size=options.batch_size, lr=options.lr)
            predict = fit_mlp((task.features(some), some.labels), None, task.target, budget, seed, options.steps)
            frozen[f"{fraction:g}"] = task.result(predict(task.features(task.test)))
            if not task.is_baseline:
                model = task.finetuning(options).train(task.random_encoder(), some, options.lr)
                scratch[f"{fraction:g}"] = task.result(model.outputs(task.test))
            if task.with_rivals and not task.is_baseline:
                scores, left_out = task.rivals.score(some, task.test, networks=False)
                for name in scores:
                    rivals.setdefault(name, {})[f"{fraction:g}"] = scores[name]
        others = {"from_scratch": scratch, "rivals": rivals, "left_out": left_out}
        return {**frozen[f"{max(options.fractions):g}"], "fractions": frozen} | {k: v for k, v in others.items() if v}

    def draw(self, result: dict[str, Any], figure: Any) -> None:
        axes = figure.subplots()
        curves = {
            "pre-trained, frozen": result["fractions"],
            "starting weights, frozen": result.get("start", {}).get("fractions"),
            "random, frozen": result.get("random_init", {}).get("fractions"),
            "from scratch": result["from_scratch"],
        }
        curves |= {f"rival: {name}": curve for name, curve in result.get("rivals", {}).items()}
        measure = list(intervals_in(result))[-1]
        shares = [100 * float(fraction) for fraction in result["fractions"]]
        for label, curve in curves.items():
            if curve:
                points = [(100 * float(fraction), scores[measure]) for fraction, scores in curve.items()]
                axes.semilogx(*zip(*points, strict=True), "s--" if label.startswith("rival") else "o-", label=label)
        axes.set_xticks(shares, [f"{share:g}%" for share in shares])
        axes.set(xlabel="share of the training labels", ylabel=measure.replace("macro_f1", "macro F1"))
        axes.legend()


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [FewShot, LabelFractions]
