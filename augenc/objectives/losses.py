"""Contrastive losses, also for use in your own loop."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.models.head import Head
from augenc.plugin.contract import Params


def info_nce(first: Tensor, second: Tensor, temperature: float = 0.1) -> Tensor:
    """InfoNCE on cosine similarity, in float32. Row i of `first` [B, D] must pick row i of `second` [B, D]."""
    with torch.autocast("cuda" if first.is_cuda else "cpu", enabled=False):
        first, second = (F.normalize(side.float(), dim=1, eps=1e-3) for side in (first, second))
        return F.cross_entropy(first @ second.T / temperature, torch.arange(len(first), device=first.device))


def cate_loss(
    head: Head,
    first: Tensor,
    second: Tensor,
    first_params: Mapping[str, Params],
    second_params: Mapping[str, Params],
    temperature: float = 0.1,
    symmetric: bool = True,
) -> Tensor:
    """InfoNCE between one view with the identity's tokens and the other with the relative ones.

    Only one side of a pair is told the difference: if both were, the head could match them by it alone.

    Args:
        head: The projection head.
        first: Features of the first views, [B, D].
        second: Features of the second views, [B, D].
        first_params: `View.params` of the first views.
        second_params: `View.params` of the second views.
        temperature: Divides the similarities.
        symmetric: Also run with the roles swapped, and average.
    """
    features = [first, second]
    relative = [head.relative(first_params, first_params), head.relative(first_params, second_params)]
    if symmetric:
        features += [second, first]
        relative += [head.relative(second_params, second_params), head.relative(second_params, first_params)]
    joined = {
        name: {key: torch.cat([side[name][key] for side in relative]) for key in params}
        for name, params in relative[0].items()
    }
    pairs = head(torch.cat(features), joined).unflatten(0, (-1, 2, len(first)))
    return torch.stack([info_nce(plain, told, temperature) for plain, told in pairs]).mean()
