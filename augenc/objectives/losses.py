"""Contrastive losses, also for use in your own loop."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc.devices import without_autocast
from augenc.models.head import Head
from augenc.objectives.guards import Guards
from augenc.plugin.contract import Params


class Pair(NamedTuple):
    """Embeddings [B, output] that a loss should bring together, row by row."""

    plain: Tensor  # of one view, with the tokens of "no change"
    told: Tensor  # of the other view, with the tokens of the difference
    weight: float
    plain_view: int  # which of the two views is the plain one


def similarities(first: Tensor, second: Tensor) -> Tensor:
    """[N, D] and [M, D] -> cosine similarities [N, M], in float32."""
    with without_autocast(first.device):
        first, second = (F.normalize(side.float(), dim=1, eps=1e-3) for side in (first, second))
        return first @ second.T


def info_nce(first: Tensor, second: Tensor, temperature: float = 0.1) -> Tensor:
    """InfoNCE on cosine similarity, in float32. Row i of `first` [B, D] must pick row i of `second` [B, D]."""
    return F.cross_entropy(similarities(first, second) / temperature, torch.arange(len(first), device=first.device))


def embed_pairs(
    head: Head,
    first: Tensor,
    second: Tensor,
    first_params: Mapping[str, Params],
    second_params: Mapping[str, Params],
    symmetric: bool,
    guards: Guards,
) -> list[Pair]:
    """Two views' features [B, D] -> a pair for each direction, and two more with blank tokens for `guards.invariant`.

    The weights add up to 1.
    """
    both = head.project(torch.cat([first, second]))
    if not head.encoded:  # a view's embedding is then the same in both directions
        one, other = head.read(both, {}).chunk(2)
        return [Pair(one, other, 0.5, 0), Pair(other, one, 0.5, 1)] if symmetric else [Pair(one, other, 1, 0)]
    first, second = both.chunk(2)
    guards = guards if head.training else Guards(noise=False)
    directions = [(first, second, first_params, second_params), (second, first, second_params, first_params)]
    features, relative = [], []
    for plain, told, origin, target in directions[: 1 + symmetric]:
        features += [plain, told]
        relative += [head.relative(origin, origin), guards.blur(head.relative(origin, target), head.encoded)]
    joined = {
        name: {key: torch.cat([side[name][key] for side in relative]) for key in params}
        for name, params in relative[0].items()
    }
    tokens = {name: guards.thin(token) for name, token in head.tokens(joined).items()}
    embedded = head.read(torch.cat(features), tokens).unflatten(0, (-1, 2, len(first)))
    blank_share = guards.invariant / (1 + guards.invariant)
    pairs = [Pair(plain, told, (1 - blank_share) / len(embedded), view) for view, (plain, told) in enumerate(embedded)]
    if blank_share:
        one, other = head.read(both, dict.fromkeys(tokens, torch.zeros_like(both))).chunk(2)
        pairs += [Pair(one, other, blank_share / 2, 0), Pair(other, one, blank_share / 2, 1)]
    return pairs


def cate_loss(
    head: Head,
    first: Tensor,
    second: Tensor,
    first_params: Mapping[str, Params],
    second_params: Mapping[str, Params],
    temperature: float = 0.1,
    symmetric: bool = True,
    guards: Guards | None = None,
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
        guards: Against shortcuts; they act while the head is in training mode. Default: `Guards()`.
    """
    pairs = embed_pairs(head, first, second, first_params, second_params, symmetric, guards or Guards())
    return torch.stack([pair.weight * info_nce(pair.plain, pair.told, temperature) for pair in pairs]).sum()
