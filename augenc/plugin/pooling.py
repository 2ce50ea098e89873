"""From features at several times to one vector: [N, T, D] -> [N, terms * D]. The first term is the mean."""

import torch
from torch import Tensor


def cosine_terms(features: Tensor, count: int) -> Tensor:
    """The first terms of the cosine transform over time. The odd ones change sign when time is reversed."""
    steps = features.shape[1]
    angles = torch.pi * torch.arange(min(count, steps))[:, None] * (torch.arange(steps) + 0.5) / steps
    return (angles.cos().to(features) @ features).flatten(1) / steps


def mean_and_deviation(features: Tensor) -> Tensor:
    mean = features.mean(dim=1)
    return torch.cat([mean, (features - mean[:, None]).square().mean(dim=1).sqrt()], dim=1)
