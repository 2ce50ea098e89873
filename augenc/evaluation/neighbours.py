"""Nearest neighbours among features."""

import torch
import torch.nn.functional as F
from torch import Tensor

QUERIES_AT_ONCE = 512


def neighbours(queries: Tensor, gallery: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Cosine similarities and indices of the nearest rows of `gallery`, each [N, count], on the CPU.

    Both are centred on the gallery: the offset that all ReLU features share would otherwise dominate.
    """
    mean = gallery.mean(dim=0)
    queries, gallery = F.normalize(queries - mean, dim=1), F.normalize(gallery - mean, dim=1)
    found = [(chunk @ gallery.T).topk(min(count, len(gallery))) for chunk in queries.split(QUERIES_AT_ONCE)]
    return torch.cat([part.values for part in found]).cpu(), torch.cat([part.indices for part in found]).cpu()


def vote(
    queries: Tensor, gallery: Tensor, labels: Tensor, classes: int, k: int = 20, temperature: float = 0.07
) -> Tensor:
    """Each query's weighted votes for the classes, [N, K]."""
    similarity, rows = neighbours(queries, gallery, k)
    return torch.zeros(len(rows), classes).scatter_add(1, labels[rows], (similarity / temperature).softmax(dim=1))
