"""Stock embedders. Each reads relative parameters by key and returns tokens [B, width]."""

import math
from collections.abc import Sequence
from difflib import get_close_matches

import torch
from torch import Tensor, nn

from augenc.errors import AugencError
from augenc.plugin.augmentation import Params

OWN_SPREAD, SHARED_SPREAD = 0.03, 0.1  # of a lookup's first entries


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
        # Entries that start large and unrelated act as noise, which the head must first undo. These start nearly equal.
        for table in self.parameters():
            table.data *= OWN_SPREAD
        self.sign.weight.data += SHARED_SPREAD * torch.randn(width)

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


class Permutation(nn.Module):
    """A lookup of which item is at each place, summed over the places, so that similar orders get similar tokens.

    Args:
        key: The parameter: orders [B, count] of the whole numbers from 0, or their matrices [B, count, count].
        width: The width of a token.
        count: How many items are permuted.
    """

    def __init__(self, key: str, width: int, count: int) -> None:
        super().__init__()
        self.key, self.count = key, count
        self.linear = nn.Linear(count * count, width)

    def forward(self, params: Params) -> Tensor:
        values = _read(params, self.key)
        if values.shape[1:] not in ((self.count,), (self.count, self.count)):
            raise AugencError(
                f"the embedder expects orders of {self.count} items, but '{self.key}' has the shape "
                f"{list(values.shape)}. Return [B, count] from `relative`, and give the embedder that `count`."
            )
        matrices = values if values.dim() == 3 else self._matrices(values)
        return self.linear(matrices.flatten(1).float())

    def _matrices(self, orders: Tensor) -> Tensor:
        """[B, count] -> [B, count, count]"""
        matrices = orders[:, :, None] == torch.arange(self.count, device=orders.device)
        if orders.is_cpu and not matrices.any(dim=1).all():  # elsewhere, looking would stall the device
            raise AugencError(
                f"'{self.key}' is not an order of the numbers 0 to {self.count - 1}. Orders cannot be subtracted or "
                "take noise: return first.argsort(dim=1).gather(1, second) from `relative`, as integers."
            )
        return matrices


class Joint(nn.Module):
    """A small network on the real numbers of several keys at once, so that what one means can depend on the others.

    Args:
        keys: The parameters, each [B] or [B, ...].
        width: The width of a token.
        dims: Numbers per sample, over all keys. Default: one for each key.
        scale: A typical magnitude, or one for each key; values are divided by it.
    """

    def __init__(
        self, keys: Sequence[str], width: int, dims: int | None = None, scale: float | Sequence[float] = 1.0
    ) -> None:
        super().__init__()
        if isinstance(keys, str) or not keys:
            raise AugencError(f"Joint takes a list of keys, not {keys!r}. Write it as in ['center', 'size'].")
        scales = scale if isinstance(scale, Sequence) else [scale] * len(keys)
        if len(scales) != len(keys):
            raise AugencError(f"Joint has {len(keys)} keys and {len(scales)} scales. Give one number, or one per key.")
        self.scales, self.dims = dict(zip(keys, scales, strict=True)), dims or len(keys)
        self.layers = nn.Sequential(nn.Linear(self.dims, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, params: Params) -> Tensor:
        parts = [_read(params, key).float() / scale for key, scale in self.scales.items()]
        values = torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)
        if values.shape[1] != self.dims:
            raise AugencError(
                f"the embedder expects {self.dims} numbers per sample, but gets {values.shape[1]} from "
                f"{', '.join(self.scales)}. Write dims={values.shape[1]} in `embedder`."
            )
        return self.layers(values)


class Combined(nn.Module):
    """One token for parameters of different kinds: the sum of their embedders."""

    def __init__(self, *embedders: nn.Module) -> None:
        super().__init__()
        self.parts = nn.ModuleList(embedders)

    def forward(self, params: Params) -> Tensor:
        return torch.stack([part(params) for part in self.parts]).sum(dim=0)
