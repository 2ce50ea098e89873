"""Stock embedders. Each reads one key of the relative parameters and returns tokens [B, width]."""

import math
from difflib import get_close_matches

import torch
from torch import Tensor, nn

from augenc.errors import AugencError
from augenc.plugin.contract import Params


def _read(params: Params, key: str) -> Tensor:
    if key not in params:
        nearest = get_close_matches(str(key), list(params), n=1, cutoff=0)
        fix = f"Write '{nearest[0]}' in `embedder`" if nearest else "Return that key from `relative`"
        raise AugencError(
            f"the embedder reads the key {key!r}, but there is no relative parameter '{key}', only: "
            f"{', '.join(params) or 'none'}. {fix}."
        )
    return params[key]


def _waves(angles: Tensor, multiples: Tensor) -> Tensor:
    """[B, D], [F] -> [B, 2 * D * F]"""
    phases = (angles[:, :, None] * multiples).flatten(1)
    return torch.cat([phases.sin(), phases.cos()], dim=1)


class Continuous(nn.Module):
    """A linear layer on real numbers, optionally on their Fourier features too.

    Args:
        key: The parameter, [B] or [B, ...] with `dims` numbers per sample.
        width: The width of a token.
        dims: Numbers per sample.
        scale: A typical magnitude; values are divided by it.
        fourier: Octaves of sines and cosines to add, for when small differences matter.
        dropout: Dropout on the token.
    """

    def __init__(
        self, key: str, width: int, dims: int = 1, scale: float = 1.0, fourier: int = 0, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.key, self.scale, self.fourier = key, scale, fourier
        self.linear = nn.Linear(dims * (1 + 2 * fourier), width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, params: Params) -> Tensor:
        values = _read(params, self.key)
        values = values.reshape(len(values), -1).float() / self.scale
        if self.fourier:
            octaves = 2.0 ** torch.arange(self.fourier, device=values.device)
            values = torch.cat([values, _waves(values, octaves * math.pi / 2)], dim=1)
        return self.dropout(self.linear(values))


class Categorical(nn.Module):
    """A lookup of booleans, or of whole numbers [B] from 0 to `count` - 1."""

    def __init__(self, key: str, width: int, count: int = 2) -> None:
        super().__init__()
        self.key = key
        self.table = nn.Embedding(count, width)

    def forward(self, params: Params) -> Tensor:
        return self.table(_read(params, self.key).long())


class SignedMagnitude(nn.Module):
    """A lookup of the sign plus a lookup of the rounded magnitude.

    Args:
        key: The parameter, [B].
        width: The width of a token.
        largest: Magnitudes above this share its entry. 0 embeds the sign alone.
    """

    def __init__(self, key: str, width: int, largest: int) -> None:
        super().__init__()
        self.key, self.largest = key, largest
        self.sign = nn.Embedding(3, width)
        self.magnitude = nn.Embedding(largest + 1, width) if largest else None

    def forward(self, params: Params) -> Tensor:
        values = _read(params, self.key).float()
        token = self.sign(values.sign().long() + 1)
        if self.magnitude is None:
            return token
        return token + self.magnitude(values.abs().round().long().clamp(max=self.largest))


class Angle(nn.Module):
    """Sines and cosines of an angle [B], so that a full turn is no turn.

    Args:
        key: The parameter.
        width: The width of a token.
        period: One full turn: 2π for radians, 360 for degrees.
        harmonics: How many multiples of the angle to use.
    """

    def __init__(self, key: str, width: int, period: float = 2 * math.pi, harmonics: int = 2) -> None:
        super().__init__()
        self.key, self.period, self.harmonics = key, period, harmonics
        self.linear = nn.Linear(2 * harmonics, width)

    def forward(self, params: Params) -> Tensor:
        radians = _read(params, self.key).float()[:, None] * (2 * math.pi / self.period)
        return self.linear(_waves(radians, torch.arange(1, self.harmonics + 1, device=radians.device)))


class Combined(nn.Module):
    """One token for several parameters: the sum of their embedders."""

    def __init__(self, *embedders: nn.Module) -> None:
        super().__init__()
        self.parts = nn.ModuleList(embedders)

    def forward(self, params: Params) -> Tensor:
        return torch.stack([part(params) for part in self.parts]).sum(dim=0)
