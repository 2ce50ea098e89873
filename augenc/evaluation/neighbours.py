"""Nearest neighbours among features."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

QUERIES_AT_ONCE, GALLERY_AT_ONCE = 2048, 16384


def best_matches(
    queries: Tensor,
    gallery: Tensor,
    count: int,
    prepare: Callable[[Tensor], Tensor],
    score: Callable[[Tensor, Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """The highest scores between prepared rows, and their rows of `gallery`, each [N, count]. In blocks."""
    scores, rows = queries.new_empty(len(queries), 0), queries.new_empty(len(queries), 0, dtype=torch.long)
    for number, part in enumerate(map(prepare, gallery.split(GALLERY_AT_ONCE))):
        found = (score(prepare(some), part).topk(min(count, len(part))) for some in queries.split(QUERIES_AT_ONCE))
        values, places = map(torch.cat, zip(*found, strict=True))
        values, places = torch.cat([scores, values], 1), torch.cat([rows, places + number * GALLERY_AT_ONCE], 1)
        scores, best = values.topk(min(count, values.shape[1]))
        rows = places.gather(1, best)
    return scores.cpu(), rows.cpu()


def neighbours(queries: Tensor, gallery: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Cosine similarities and indices of the nearest rows of `gallery`, each [N, count], on the CPU.

    Both are centred on the gallery: the offset that all ReLU features share would otherwise dominate.
    """
    mean = gallery.mean(dim=0)
    return best_matches(queries, gallery, count, lambda rows: F.normalize(rows - mean, dim=1), lambda a, b: a @ b.T)


def vote(
    queries: Tensor, gallery: Tensor, labels: Tensor, classes: int, k: int = 20, temperature: float = 0.07
) -> Tensor:
    """Each query's weighted votes for the classes, [N, K]."""
    similarity, rows = neighbours(queries, gallery, k)
    return torch.zeros(len(rows), classes).scatter_add(1, labels[rows], (similarity / temperature).softmax(dim=1))
