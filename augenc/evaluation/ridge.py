# SHIM
"""Ridge regression, for the probes and the rivals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Ridge:
    decay: float
    mean: Tensor
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """[N, D] -> scores [N, K]."""
        return (features - self.mean) @ self.weight + self.bias


def _gram(rows: Tensor) -> Tensor:
    # NumPy sees the symmetry, and does half the work.
    return torch.from_numpy((array := rows.numpy()) @ array.T) if rows.is_cpu else rows @ rows.T


def ridge_path(features: Tensor, targets: Tensor, decays: Sequence[float], standardize: bool) -> Iterator[Ridge]:
    """Least squares from [N, D] to [N, K] for each decay. All share one Gram matrix, over samples or features."""
    std, mean = torch.std_mean(features, dim=0, correction=0)
    typical = std.square().mean().sqrt().clamp(min=1e-12)
    scale = std.clamp(min=0.01 * typical) if standardize else typical.expand_as(std)
    bias, (count, width) = targets.mean(dim=0), features.shape
    if is_wide := count < width:
        x = (features - mean).div_(scale)
        gram, right = _gram(x), targets - bias
    else:
        gram, right = features.new_zeros(width, width), features.new_zeros(width, len(bias))
        for part, wanted in zip(features.split(ROWS_AT_ONCE), targets.split(ROWS_AT_ONCE), strict=True):
            x = (part - mean).div_(scale)
            gram += _gram(x.T)
            right += x.T @ (wanted - bias)
    diagonal = gram.diagonal().clone()
    for decay in decays:
        gram.diagonal().copy_(diagonal + decay * width)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if not failed:  # too weak a decay drowns in rounding errors
            solution = torch.cholesky_solve(right, factor)
            yield Ridge(decay, mean, (x.T @ solution if is_wide else solution) / scale[:, None], bias)
