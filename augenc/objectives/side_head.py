"""A place for what exact parameters teach, from which a shortcut cannot spread."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from augenc.models.head import Head, key_of
from augenc.objectives.guards import NOISY_KINDS, Guards
from augenc.objectives.losses import cate_loss
from augenc.objectives.token_scores import EASY_ABOVE, SHORTCUT_ABOVE, pair_accuracy, probing, shortcut_scores
from augenc.plugin.contract import Augmentation, Params, kind_of
from augenc.views.views import Views

# Its gradient as a share of the main head's. Shared layers follow the main head; the weights that serve only the side
# head's features still learn at full speed, since Adam divides each weight's gradient by its size.
PULL = 0.1
TEMPERATURE = 0.2
LOOK_EVERY = 5  # steps
NEWEST_SHARE = 0.2  # of the running mean of readings: one batch is too noisy to judge by


def noisy_encodings(head: Head, views: Views) -> list[str]:
    """The ids of the head's encodings that have a parameter to which the guard adds noise."""
    spec = views.spec
    lengths = torch.full((2,), 4 * spec.span)
    first, second = views.draw(lengths, spec.sample_shape[spec.handler.has_time :], step=0)
    return [
        name
        for name, params in head.relative(first.params, second.params).items()
        if any(kind_of(head.encoded[name], key, value) in NOISY_KINDS for key, value in params.items())
    ]


class SideHead(Head):
    """A contrastive head that gets the exact parameters, and reads only the first `share` of the features.

    Where an augmentation changes something that matters, these features keep it. Where its parameters are a shortcut,
    that shows here first, and the token is blanked before the other features suffer.

    Attributes:
        serves: The encodings that the main head gets with noise.
    """

    steps: Tensor

    def __init__(
        self, features: int, encoded: Mapping[str, Augmentation], serves: list[str], count: int, **options: Any
    ) -> None:
        super().__init__(features, encoded, **options)
        self.serves, self.count = serves, count
        self.read_only(slice(count))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))
        self.readings = nn.Module()  # for each encoding, running means of its shortcut score and of the accuracy
        for name in serves:
            self.readings.register_buffer(key_of(name), torch.zeros(2))
            self.gate(name)

    def restrained(self, features: Tensor) -> Tensor:
        """The same features [N, D], through which the side head's gradient flows back at `PULL` of the rest."""

        def balance(gradient: Tensor) -> Tensor:
            own, rest = gradient[:, : self.count], gradient[:, self.count :]
            scale = PULL * rest.float().norm() / own.float().norm().clamp(min=1e-12)
            return torch.cat([own * scale.clamp(max=1), rest], dim=1)

        if features.requires_grad:
            features.register_hook(balance)
        return features

    def loss(self, first: Tensor, second: Tensor, *params: Mapping[str, Params]) -> Tensor:
        """Two views' features [B, D] and parameters -> InfoNCE."""
        return cate_loss(self, first, second, params[0], params[1], TEMPERATURE, guards=Guards(noise=False))

    @torch.no_grad()
    def blank_harmful(self, main: Head, features: Sequence[Tensor], *params: Mapping[str, Params]) -> None:
        """Call it once a step. It blanks for good, here and in `main`, each token that has made the task easy."""
        self.steps += 1
        if self.steps % LOOK_EVERY:
            return
        with probing(self, features) as projected:
            shortcuts = shortcut_scores(self, *projected, params[0], params[1])
            accuracy = pair_accuracy(self, *projected, params[0], params[1])
        for name in self.serves:
            mean = self.readings.get_buffer(key_of(name))
            mean.lerp_(torch.stack([shortcuts[name], accuracy]).to(mean), NEWEST_SHARE)
            if mean[0] > SHORTCUT_ABOVE and mean[1] > EASY_ABOVE:
                self.gate(name).zero_()
                main.gate(name).zero_()
