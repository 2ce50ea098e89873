"""Measure how a head uses its tokens.

In the scores, `first` and `second` are two views' features after `head.project`, [B, W], and `predict` is what the
objective does to the conditioned view's embeddings before it compares them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from augenc.models.head import Head
from augenc.objectives.losses import similarities
from augenc.plugin.augmentation import Params

ParamsById = Mapping[str, Params]
Predict = Callable[[Tensor], Tensor]

NEGATIVES = 31  # accuracy is given for this many, whatever the batch size


def _identity(embeddings: Tensor) -> Tensor:
    return embeddings


def call_without_update(module: nn.Module, batch: Tensor) -> Tensor:
    """Call a module without updating its batch norm's statistics, which would count the batch twice."""
    statistics = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with torch.no_grad():
        return torch.func.functional_call(module, statistics, batch)


@contextmanager
def probing(head: Head, features: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield two views' features [B, D] after `head.project`, with the head in eval mode for the block."""
    first, second = call_without_update(head.project, torch.cat(list(features[:2]))).chunk(2)
    was_training = head.training
    head.eval()
    try:
        yield first, second
    finally:
        head.train(was_training)


def rolled(params: Params) -> Params:
    """Give each row the parameters of the row before it."""
    return {key: value.roll(1, dims=0) for key, value in params.items()}


@torch.no_grad()
def shortcut_scores(
    head: Head,
    first: Tensor,
    second: Tensor,
    first_params: ParamsById,
    second_params: ParamsById,
    predict: Predict = _identity,
) -> dict[str, Tensor]:
    """For each encoding, how well its token alone pairs views of unrelated samples: 0 at chance, 1 always.

    Each first view is paired with another sample's second view, and the one token tells the truth about that pair. The
    content cannot match, so any preference for the pair comes from the parameters.
    """
    plain = head.read(first, head.tokens(head.relative(first_params, first_params)))
    mismatched = {name: rolled(second_params[name]) for name in head.encoded}
    unrelated = {name: rolled(params) for name, params in head.relative(first_params, second_params).items()}
    rows = torch.arange(len(first), device=first.device)
    negatives = (rows[:, None] != rows) & (
        rows[:, None] != rows.roll(1)
    )  # neither the mismatched view nor the true partner
    scores = {}
    for name, exact in head.relative(first_params, mismatched).items():
        conditioned = head.read(second.roll(1, dims=0), head.tokens(unrelated | {name: exact}))
        matches = similarities(plain, predict(conditioned))
        scores[name] = ((matches.diagonal()[:, None] - matches).sign() * negatives).sum() / negatives.sum().clamp(min=1)
    return scores


@torch.no_grad()
def pair_accuracy(
    head: Head,
    first: Tensor,
    second: Tensor,
    first_params: ParamsById,
    second_params: ParamsById,
    predict: Predict = _identity,
) -> Tensor:
    """How often a first view would pick its own second view out of 32, given the exact tokens."""
    plain = head.read(first, head.tokens(head.relative(first_params, first_params)))
    matches = similarities(plain, predict(head.read(second, head.tokens(head.relative(first_params, second_params)))))
    beaten = (matches.diagonal()[:, None] > matches).sum(dim=1) / (len(matches) - 1)
    # To beat a few negatives is easy, so the rows of a small batch are judged together.
    return (beaten if len(matches) > NEGATIVES else beaten.mean()).pow(NEGATIVES).mean()


@torch.no_grad()
def token_use(
    head: Head,
    first: Tensor,
    second: Tensor,
    first_params: ParamsById,
    second_params: ParamsById,
    predict: Predict = _identity,
) -> dict[str, Tensor]:
    """For each encoding, whether a pair matches better with its own token than with another's: 0 at chance, 1 always.

    Pairs whose token stays the same do not count.
    """
    plain = head.read(first, head.tokens(head.relative(first_params, first_params)))
    tokens = head.tokens(head.relative(first_params, second_params))
    match = similarities(plain, predict(head.read(second, tokens))).diagonal()
    scores = {}
    for name, token in tokens.items():
        wrong = token.roll(1, dims=0)
        differs = (wrong != token).any(dim=1)
        loses = (match - similarities(plain, predict(head.read(second, tokens | {name: wrong}))).diagonal()).sign()
        scores[name] = (loses * differs).sum() / differs.sum().clamp(min=1)
    return scores
