"""From features at several times to one vector: [N, T, D] -> [N, terms * D]. The first term is the mean."""

import torch
from torch import Tensor

COSINE_TERMS = 3  # five did no better on actions or on lips


def pool_windows(features: Tensor, pooling: str, windows: int) -> Tensor:
    """Pool as `evaluate.pooling` says. A sample with a single window counts as `windows` equal ones."""
    if pooling == "mean":
        return features.mean(dim=1)
    features = features.expand(-1, windows, -1)
    if pooling == "concat":
        return features.flatten(1)
    return cosine_terms(features, COSINE_TERMS) if pooling == "cosine" else mean_and_deviation(features)


def cosine_terms(features: Tensor, count: int) -> Tensor:
    """The first terms of the cosine transform over time. The odd ones change sign when time is reversed."""
    steps = features.shape[1]
    angles = torch.pi * torch.arange(min(count, steps))[:, None] * (torch.arange(steps) + 0.5) / steps
    return (angles.cos().to(features) @ features).flatten(1) / steps


def mean_and_deviation(features: Tensor) -> Tensor:
    mean = features.mean(dim=1)
    return torch.cat([mean, (features - mean[:, None]).square().mean(dim=1).sqrt()], dim=1)
