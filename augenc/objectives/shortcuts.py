"""Measure how a head uses its tokens, and contain shortcuts with a side head.

In the scores, `first` and `second` are two views' features after `head.project`, [B, W], and `predict` is what the
objective does to the conditioned view's embeddings before it compares them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from augenc.devices import keep_on_host
from augenc.models.head import Head, key_of
from augenc.objectives.losses import NOISY_KINDS, Guards, cate_loss, similarities
from augenc.plugin.augmentation import Augmentation, Params, kind_of
from augenc.views.views import Views

ParamsById = Mapping[str, Params]
Predict = Callable[[Tensor], Tensor]

NEGATIVES = 31  # accuracy is given for this many, whatever the batch size
# A token does harm if it alone pairs unrelated samples and makes the task easy. One that helps does either, not both.
SHORTCUT_ABOVE, EASY_ABOVE = 0.7, 0.8

# The side head's gradient, as a share of the main head's. Shared layers follow the main head; weights that serve only
# the side head's features still learn at full speed, since Adam divides each weight's gradient by its size.
GRADIENT_SHARE = 0.1
TEMPERATURE = 0.2
CHECK_EVERY = 5  # steps
NEWEST_SHARE = 0.2  # of the running mean of the scores: one batch is too noisy to judge by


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


def noisy_encodings(head: Head, views: Views) -> list[str]:
    """The ids of the head's encodings that have a parameter to which the guard adds noise."""
    spec = views.spec
    # The sources are made up, so they are roomy: a plugin may count on more pixels or frames than a view has.
    lengths, frame = torch.full((2,), spec.resample or 100 * spec.span), spec.sample_shape[spec.handler.has_time :]
    if spec.size:
        frame = (*frame[:-2], *[spec.source_size or 2 * spec.size] * 2)
    first, second = views.draw(lengths, frame, step=0)
    applied = {step.id for step in views.steps if step.p}
    return [
        name
        for name, params in head.relative(first.params, second.params).items()
        if name in applied
        and any(kind_of(head.encoded[name], key, value) in NOISY_KINDS for key, value in params.items())
    ]


class SideHead(Head):
    """A contrastive head that gets the exact parameters, and reads only the first `count` of the features.

    Where an augmentation changes something that matters, these features keep it. Where its parameters are a shortcut,
    that shows here first, and the token is blanked before the other features suffer.

    Attributes:
        noisy: The encodings that the main head gets with noise.
    """

    steps: Tensor

    def __init__(
        self, features: int, encoded: Mapping[str, Augmentation], noisy: list[str], count: int, **options: Any
    ) -> None:
        super().__init__(features, encoded, **options)
        self.noisy, self.count = noisy, count
        self.read_only(slice(count))
        keep_on_host(self, "steps", torch.zeros((), dtype=torch.long))
        self.readings = nn.Module()  # for each encoding, running means of its shortcut score and of the accuracy
        for name in noisy:
            self.readings.register_buffer(key_of(name), torch.zeros(2))
            self.gate(name)

    def limit_gradient(self, features: Tensor) -> Tensor:
        """Return the features [N, D], with the side head's gradient limited to `GRADIENT_SHARE` of the rest."""

        def balance(gradient: Tensor) -> Tensor:
            own, rest = gradient[:, : self.count], gradient[:, self.count :]
            scale = GRADIENT_SHARE * rest.float().norm() / own.float().norm().clamp(min=1e-12)
            return torch.cat([own * scale.clamp(max=1), rest], dim=1)

        if features.requires_grad:
            features.register_hook(balance)
        return features

    def loss(self, features: Sequence[Tensor], guards: Guards, *params: Mapping[str, Params]) -> Tensor:
        """Two views' features [B, D] and parameters -> InfoNCE, with every guard but the noise."""
        exact = guards.model_copy(update={"noise": False})
        return cate_loss(self, features[0], features[1], params[0], params[1], TEMPERATURE, guards=exact)

    @torch.no_grad()
    def blank_harmful(self, main: Head, features: Sequence[Tensor], *params: Mapping[str, Params]) -> None:
        """Blank for good, here and in `main`, a token that has made the task easy. Call it once a step."""
        self.steps += 1
        if self.steps % CHECK_EVERY:
            return
        with probing(self, features) as projected:
            shortcuts = shortcut_scores(self, *projected, params[0], params[1])
            accuracy = pair_accuracy(self, *projected, params[0], params[1])
        torch.clear_autocast_cache()  # torch before 2.10 would reuse these casts, without gradients, for the loss
        means = {name: self.readings.get_buffer(key_of(name)) for name in self.noisy}
        for name, mean in means.items():
            mean.lerp_(torch.stack([shortcuts[name], accuracy]).to(mean), NEWEST_SHARE)
        worst = max(means, key=lambda name: float(means[name][0]))
        if means[worst][0] > SHORTCUT_ABOVE and means[worst][1] > EASY_ABOVE:
            self.gate(worst).zero_()
            main.gate(worst).zero_()
            for mean in means.values():  # the others are judged anew, on the task as it is without this token
                mean.zero_()
