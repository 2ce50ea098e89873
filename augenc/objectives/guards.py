"""Guards against a shortcut: a token that says so much that the head pairs two views by their parameters alone."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from augenc.plugin.component import Options
from augenc.plugin.contract import Params


class Guards(Options):
    """The keys of `[objective.guards]`. `Guards(noise=False)` is the paper's plain form."""

    noise: bool = Field(True, description="Add noise to real-valued parameters. False is the paper's plain form.")
    bits: float = Field(1.0, gt=0, le=64, description="The most that all noisy parameters together tell about a pair.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout within each token.")
    token_dropout: float = Field(0.0, ge=0, lt=1, description="The probability that a whole token is left blank.")
    invariant: float = Field(0.0, ge=0, description="The weight of a second loss, in which all tokens are blank.")

    def blur(self, relative: Mapping[str, Params]) -> dict[str, Params]:
        """Relative parameters [B, ...] with Gaussian noise, within the batch's range. Whole numbers stay exact.

        Picking one of B views takes log2(B) bits. The noise is set from the capacity of a Gaussian channel, so it suits
        any plugin's units, and a further encoding shares the budget instead of raising it.
        """
        real = [value for params in relative.values() for value in params.values() if value.is_floating_point()]
        varying = sum(int((value != value[0]).any(dim=0).sum()) for value in real)
        if not (self.noise and varying):
            return dict(relative)
        ratio = (2 ** (2 * self.bits / varying) - 1) ** -0.5

        def noisy(value: Tensor) -> Tensor:
            if not value.is_floating_point():
                return value
            return (value + ratio * value.std(dim=0) * torch.randn_like(value)).clamp(*value.aminmax(dim=0))

        return {name: {key: noisy(value) for key, value in params.items()} for name, params in relative.items()}

    def thin(self, token: Tensor) -> Tensor:
        """Tokens [B, W] after both kinds of dropout."""
        token = F.dropout(token, self.dropout)
        if self.token_dropout:
            token = token * (torch.rand(len(token), 1, device=token.device) >= self.token_dropout)
        return token
