from typing import Any

from pydantic import Field, PositiveInt

from augenc.evaluation.protocol import Protocol, Task
from augenc.fitting.estimators import neighbours, vote
from augenc.plugin.component import ANY, Options
from augenc.plugin.hooks import hookimpl


class KnnOptions(Options):
    k: int = Field(20, gt=0, description="Neighbours that vote.")
    temperature: float = Field(0.07, gt=0, description="A vote counts exp(similarity / temperature).")


class Knn(Protocol):
    """A weighted vote of the nearest training samples."""

    name = "knn"
    modalities = ANY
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


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Knn, Retrieval]
