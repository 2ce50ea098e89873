"""Contrastive losses with encodings, and their guards, for augenc's loop or for your own.

The guards prevent a shortcut: a token that says so much that the head pairs two views by their parameters alone.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from augenc import ranks
from augenc.devices import without_autocast
from augenc.models.head import Head
from augenc.plugin.augmentation import Augmentation, Params, kind_of
from augenc.plugin.component import Options

NOISY_KINDS = ("continuous", "angle")


class Guards(Options):
    """Guards against shortcuts: the keys of `[objective.guards]`. `Guards(noise=False)` is the paper's plain form."""

    noise: bool = Field(
        True, description="Add noise to continuous parameters and angles. False is the paper's plain form."
    )
    bits: float = Field(1.0, gt=0, le=64, description="The most that all noisy parameters together tell the head.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout within each token.")
    token_dropout: float = Field(0.0, ge=0, lt=1, description="The probability that a whole token is left blank.")
    invariant: float = Field(0.0, ge=0, description="The weight of a second loss, in which all tokens are blank.")

    def blur(
        self, relative: Mapping[str, Params], encoded: Mapping[str, Augmentation] | None = None
    ) -> dict[str, Params]:
        """Add Gaussian noise to relative parameters [B, ...]. Whole numbers and categories stay exact.

        Continuous ones stay within the batch's range, and angles wrap around. Picking one of B views takes log2(B)
        bits. The noise is set from the capacity of a Gaussian channel, so it suits any plugin's units, and a further
        encoding shares the budget instead of raising it.

        Args:
            relative: From `Head.relative`.
            encoded: `Head.encoded`, whose plugins declare the parameters' kinds. Without it, the dtype decides.
        """
        if not self.noise:
            return dict(relative)
        real: dict[tuple[str, str], tuple[Tensor, float | None]] = {}  # each with its period, if it is an angle
        for name, params in relative.items():
            plugin = (encoded or {}).get(name)
            for key, value in params.items():
                kind = kind_of(plugin, key, value)
                if kind in NOISY_KINDS:
                    value = value if value.is_floating_point() else value.float()
                    period = plugin.periods.get(key, math.tau) if plugin and kind == "angle" else None
                    real[name, key] = _wrapped(value, period) if period else value, period
        varying = sum(int((value != value[0]).any(dim=0).sum()) for value, _ in real.values())
        if not varying:
            return dict(relative)
        ratio = (2 ** (2 * self.bits / varying) - 1) ** -0.5
        result = {name: dict(params) for name, params in relative.items()}
        for (name, key), (value, period) in real.items():
            noisy = value + ratio * value.std(dim=0) * torch.randn_like(value)
            result[name][key] = _wrapped(noisy, period) if period else noisy.clamp(*value.aminmax(dim=0))
        return result

    def thin(self, token: Tensor) -> Tensor:
        """Apply `dropout` and `token_dropout` to tokens [B, W]."""
        token = F.dropout(token, self.dropout)
        if self.token_dropout:
            token = token * (torch.rand(len(token), 1, device=token.device) >= self.token_dropout)
        return token


def _wrapped(angles: Tensor, period: float) -> Tensor:
    """The same angles, within half a turn of 0."""
    return angles - period * (angles / period).round()


class Pair(NamedTuple):
    """Embeddings [B, output] that a loss should bring together, row by row."""

    plain: Tensor  # of one view, with the tokens of "no change"
    conditioned: Tensor  # of the other view, with the tokens of the difference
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
    for plain, conditioned, origin, target in directions[: 1 + symmetric]:
        features += [plain, conditioned]
        relative += [head.relative(origin, origin), guards.blur(head.relative(origin, target), head.encoded)]
    joined = {
        name: {key: torch.cat([side[name][key] for side in relative]) for key in params}
        for name, params in relative[0].items()
    }
    tokens = {name: guards.thin(token) for name, token in head.tokens(joined).items()}
    embedded = head.read(torch.cat(features), tokens).unflatten(0, (-1, 2, len(first)))
    blank_share = guards.invariant / (1 + guards.invariant)
    pairs = [
        Pair(plain, conditioned, (1 - blank_share) / len(embedded), view)
        for view, (plain, conditioned) in enumerate(embedded)
    ]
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
    return torch.stack([pair.weight * info_nce(pair.plain, pair.conditioned, temperature) for pair in pairs]).sum()


def gather(rows: Tensor) -> tuple[Tensor, slice]:
    """Join all ranks' rows, [b, ...] -> [B, ...], with gradients. Also return the slice that holds this rank's.

    It also works in a process group that you or Lightning started. All ranks must call it, and
    `DistributedDataParallel` then leaves the gradient of the mean of their losses. One process gets its own rows back.
    """
    with ranks.in_foreign_group():
        return ranks.gather(rows)
