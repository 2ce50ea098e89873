"""Protocols that fit a classifier on all training labels, and the rivals that they are compared with."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from augenc.data.target import KINDS
from augenc.errors import AugencError
from augenc.evaluation.protocol import Protocol, Task
from augenc.evaluation.rivals.scoring import RivalsOptions
from augenc.fitting.estimators import DECAYS, MlpOptions, fit_mlp, neighbours, vote
from augenc.fitting.supervised import PRETRAINED_RATE, RATE, FinetuningOptions
from augenc.plugin.component import ANY, Options
from augenc.plugin.hooks import hookimpl


class LinearOptions(Options):
    weight_decay: tuple[PositiveFloat, ...] = Field(
        DECAYS, min_length=1, description="Candidates; validation picks one."
    )


class Linear(Protocol):
    """A linear model on frozen features: by the target's own loss, unless `evaluate.probe_loss` says otherwise."""

    name = "linear"
    modalities, targets = ANY, KINDS
    Options = LinearOptions

    def run(self, task: Task) -> dict[str, Any]:
        probe = task.linear_probe(decays=self.options.weight_decay)
        scores = task.result(probe(task.features(task.test)))
        return {**scores, "weight_decay": probe.decay, **task.readout().choices()}


class Classifier(Protocol):
    """The classifier that `augenc train` learned. Random weights get a linear probe instead."""

    name = "classifier"
    modalities, targets = ANY, KINDS

    def run(self, task: Task) -> dict[str, Any]:
        classifier = task.linear_probe() if task.is_baseline else task.own_classifier()
        if classifier is None:
            raise AugencError("The run has no classifier for these classes. Use --protocol linear, or `augenc train`.")
        return task.result(classifier(task.features(task.test)))


class Mlp(Protocol):
    """The MLP of CPC for activity recognition, 256 and 128 units, on frozen features. Validation picks the epoch."""

    name = "mlp"
    modalities, targets = ANY, KINDS
    Options = MlpOptions

    def run(self, task: Task) -> dict[str, Any]:
        train, val = ((task.features(samples), samples.labels) for samples in task.folds()[0])
        predict = fit_mlp(train, val, task.target, self.options, task.config.train.seed)
        return task.result(predict(task.features(task.test)))


class KnnOptions(Options):
    k: int = Field(20, gt=0, description="Neighbours that vote.")
    temperature: float = Field(0.07, gt=0, description="A vote counts exp(similarity / temperature).")


class Knn(Protocol):
    """A weighted vote of the nearest training samples."""

    name = "knn"
    modalities, targets = ANY, KINDS
    Options = KnnOptions

    def run(self, task: Task) -> dict[str, Any]:
        queries, gallery = task.features(task.test), task.features(task.train)
        votes = vote(queries, gallery, task.train.labels, task.target, self.options.k, self.options.temperature)
        return task.result(votes)


class RetrievalOptions(Options):
    ranks: tuple[PositiveInt, ...] = Field((1, 5, 10, 20, 50), min_length=1, description="The values of k.")


class Retrieval(Protocol):
    """R@k: the share of test samples with one of their own class among the k nearest training samples."""

    name = "retrieval"
    modalities = ANY
    Options = RetrievalOptions

    def run(self, task: Task) -> dict[str, Any]:
        _, rows = neighbours(task.features(task.test), task.features(task.train), max(self.options.ranks))
        hits = task.train.labels[rows] == task.test.labels[:, None]
        return {f"R@{k}": float(hits[:, :k].any(dim=1).double().mean()) for k in self.options.ranks}


class FinetuneOptions(FinetuningOptions):
    epochs: int | None = Field(None, gt=0, description="Passes over the data, in place of `steps`.")
    lr: tuple[PositiveFloat, ...] = Field(
        (),
        description=f"Candidates; validation picks one. Default: {RATE}, or {PRETRAINED_RATE} for pretrained weights.",
    )

    def rates(self, task: Task) -> Sequence[float]:
        is_pretrained = task.run.record.start == "pretrained" and task.weights != "random_init"
        return self.lr or [PRETRAINED_RATE if is_pretrained else RATE]


class Finetune(Protocol):
    """Trains the whole encoder with labels. Its `random_init` is training from scratch, on the same budget."""

    name = "finetune"
    modalities, targets = ANY, KINDS
    Options = FinetuneOptions

    def run(self, task: Task) -> dict[str, Any]:
        options, finetuning = self.options, task.finetuning(self.options)
        rate = finetuning.best_rate(task.encoder, options.rates(task), task.folds()[0], options.epochs)
        model = finetuning.train(task.encoder, task.train, rate, options.epochs)
        return task.result(model.outputs(task.test)) | {"lr": rate}


class RivalScores(Protocol):
    """What you would get without pre-training, on the same samples and split."""

    name = "rivals"
    modalities, targets = ANY, KINDS
    Options = RivalsOptions
    uses_encoder = False

    def run(self, task: Task) -> dict[str, Any]:
        scores, left_out = task.rivals.score(task.train, task.test)
        return {"scores": scores} | ({"left_out": left_out} if left_out else {})


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Linear, Classifier, Mlp, Knn, Retrieval, Finetune, RivalScores]
