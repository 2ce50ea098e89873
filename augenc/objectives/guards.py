"""Guards against a shortcut: a token that says so much that the head pairs two views by their parameters alone."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from augenc.plugin.component import Options
from augenc.plugin.contract import Augmentation, Params, kind_of

NOISY_KINDS = ("continuous", "angle")


class Guards(Options):
    """The keys of `[objective.guards]`. `Guards(noise=False)` is the paper's plain form."""

    noise: bool = Field(
        True, description="Add noise to continuous parameters and angles. False is the paper's plain form."
    )
    bits: float = Field(1.0, gt=0, le=64, description="The most that all noisy parameters together tell the main head.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout within each token.")
    token_dropout: float = Field(0.0, ge=0, lt=1, description="The probability that a whole token is left blank.")
    invariant: float = Field(0.0, ge=0, description="The weight of a second loss, in which all tokens are blank.")

    def blur(
        self, relative: Mapping[str, Params], encoded: Mapping[str, Augmentation] | None = None
    ) -> dict[str, Params]:
        """Relative parameters [B, ...] with Gaussian noise. Whole numbers and categories stay exact.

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
        """Tokens [B, W] after both kinds of dropout."""
        token = F.dropout(token, self.dropout)
        if self.token_dropout:
            token = token * (torch.rand(len(token), 1, device=token.device) >= self.token_dropout)
        return token


def _wrapped(angles: Tensor, period: float) -> Tensor:
    """The same angles, within half a turn of 0."""
    return angles - period * (angles / period).round()
