"""What a head makes of its tokens, on one batch. `first` and `second` are features after `head.project`, [B, W].

`predict` is what the objective does to the told view's embeddings before it compares them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from augenc.models.head import Head
from augenc.objectives.losses import similarities
from augenc.plugin.contract import Params

ById = Mapping[str, Params]
Predict = Callable[[Tensor], Tensor]

RIVALS = 31  # accuracy is given for this many, whatever the batch size
# A token does harm when it alone pairs strangers and the task has become easy. One that helps does either, not both.
SHORTCUT_ABOVE, EASY_ABOVE = 0.7, 0.8


def _as_it_is(embeddings: Tensor) -> Tensor:
    return embeddings


def without_trace(module: nn.Module, batch: Tensor) -> Tensor:
    """Its output, while its batch norm's statistics stay as they are; otherwise the batch would count twice."""
    statistics = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with torch.no_grad():
        return torch.func.functional_call(module, statistics, batch)


@contextmanager
def probing(head: Head, features: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Two views' features [B, D] -> `first` and `second`. In the block, the head is in eval mode."""
    first, second = without_trace(head.project, torch.cat(list(features[:2]))).chunk(2)
    was_training = head.training
    head.eval()
    try:
        yield first, second
    finally:
        head.train(was_training)


def rolled(params: Params) -> Params:
    """Each row gets the parameters of the row before it."""
    return {key: value.roll(1, dims=0) for key, value in params.items()}


@torch.no_grad()
def shortcut_scores(
    head: Head, first: Tensor, second: Tensor, first_params: ById, second_params: ById, predict: Predict = _as_it_is
) -> dict[str, Tensor]:
    """For each encoding, how well its token alone pairs views of unrelated samples: 0 at chance, 1 always.

    Each first view is paired with another sample's second view, and the one token tells the truth about that pair. The
    content cannot match, so any preference for the pair comes from the parameters.
    """
    plain = head.read(first, head.tokens(head.relative(first_params, first_params)))
    strangers = {name: rolled(second_params[name]) for name in head.encoded}
    unrelated = {name: rolled(params) for name, params in head.relative(first_params, second_params).items()}
    rows = torch.arange(len(first), device=first.device)
    rivals = (rows[:, None] != rows) & (rows[:, None] != rows.roll(1))  # neither the stranger nor the true partner
    scores = {}
    for name, truthful in head.relative(first_params, strangers).items():
        told = head.read(second.roll(1, dims=0), head.tokens(unrelated | {name: truthful}))
        matches = similarities(plain, predict(told))
        scores[name] = ((matches.diagonal()[:, None] - matches).sign() * rivals).sum() / rivals.sum().clamp(min=1)
    return scores


@torch.no_grad()
def pair_accuracy(
    head: Head, first: Tensor, second: Tensor, first_params: ById, second_params: ById, predict: Predict = _as_it_is
) -> Tensor:
    """How often a first view would pick its own second view out of 32, given the exact tokens."""
    plain = head.read(first, head.tokens(head.relative(first_params, first_params)))
    matches = similarities(plain, predict(head.read(second, head.tokens(head.relative(first_params, second_params)))))
    beaten = (matches.diagonal()[:, None] > matches).sum(dim=1) / (len(matches) - 1)
    # To beat a few rivals is easy, so the rows of a small batch are judged together.
    return (beaten if len(matches) > RIVALS else beaten.mean()).pow(RIVALS).mean()


@torch.no_grad()
def token_use(
    head: Head, first: Tensor, second: Tensor, first_params: ById, second_params: ById, predict: Predict = _as_it_is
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
