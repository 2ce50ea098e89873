from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from augenc.evaluation.metrics import classification_scores
from augenc.evaluation.protocol import Protocol, Task
from augenc.plugin.component import Options
from augenc.plugin.hooks import hookimpl

QUERIES_AT_ONCE = 512


def neighbours(queries: Tensor, gallery: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Cosine similarities and indices of the nearest rows of `gallery`, each [N, count], on the CPU.

    Both are centred on the gallery: the offset that all ReLU features share would otherwise dominate.
    """
    mean = gallery.mean(dim=0)
    queries, gallery = F.normalize(queries - mean, dim=1), F.normalize(gallery - mean, dim=1)
    found = [(chunk @ gallery.T).topk(min(count, len(gallery))) for chunk in queries.split(QUERIES_AT_ONCE)]
    return torch.cat([part.values for part in found]).cpu(), torch.cat([part.indices for part in found]).cpu()


class KnnOptions(Options):
    k: int = Field(20, gt=0, description="Neighbours that vote.")
    temperature: float = Field(0.07, gt=0, description="A vote counts exp(similarity / temperature).")


class Knn(Protocol):
    """A weighted vote of the nearest training samples."""

    name = "knn"
    Options = KnnOptions

    def run(self, task: Task) -> dict[str, Any]:
        similarity, rows = neighbours(task.features(task.test), task.features(task.train), self.options.k)
        weights = (similarity / self.options.temperature).softmax(dim=1)
        votes = torch.zeros(len(rows), len(task.corpus.classes)).scatter_add(1, task.train.labels[rows], weights)
        return classification_scores(votes, task.test.labels)


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Knn]
