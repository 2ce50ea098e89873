"""Slow ResNet's convolutions as Conv3d, against the same ones folded into Conv2d. Forward and backward, channels last.

python benchmarks/folding.py
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from shared import in_turns
from torch import Tensor

# Inputs, outputs, kernel and the side of the map, for 8 clips of 8 × 112².
LAYERS = (
    (64, 64, (1, 3, 3), 28),
    (64, 256, (1, 1, 1), 28),
    (128, 128, (1, 3, 3), 14),
    (256, 256, (1, 3, 3), 7),
    (1024, 256, (3, 1, 1), 7),
    (512, 512, (1, 3, 3), 4),
)


def folded(x: Tensor, weight: Tensor, padding: str) -> Tensor:
    """[B, C, T, H, W]. A spatial kernel takes time as batch; a temporal one takes the frame as one row."""
    if weight.shape[2] > 1:
        return F.conv2d(x.flatten(3), weight.flatten(3), padding=padding).unflatten(3, x.shape[3:])
    frames = F.conv2d(x.transpose(1, 2).flatten(0, 1), weight[:, :, 0], padding=padding)
    return frames.unflatten(0, (len(x), -1)).transpose(1, 2)


def step(convolve: Callable[..., Tensor], x: Tensor, weight: Tensor, gradient: Tensor) -> None:
    convolve(x, weight, padding="same").backward(gradient)


def main() -> None:
    for dtype in (torch.bfloat16, torch.float32):
        totals = torch.zeros(2)
        for inputs, outputs, kernel, side in LAYERS:
            shapes = (8, inputs, 8, side, side), (outputs, inputs, *kernel), (8, outputs, 8, side, side)
            x, weight, gradient = (torch.randn(s).to(dtype, memory_format=torch.channels_last_3d) for s in shapes)
            tensors = x.requires_grad_(), weight.requires_grad_(), gradient
            seconds = in_turns({"3D": partial(step, F.conv3d, *tensors), "2D": partial(step, folded, *tensors)}, 9)
            totals += torch.tensor(list(seconds.values()))
            print(f"{dtype} {inputs} -> {outputs} {kernel}: folded is {seconds['3D'] / seconds['2D']:.2f}× as fast")
        print(f"{dtype}, all: {totals[0] / totals[1]:.2f}×")


if __name__ == "__main__":
    main()
