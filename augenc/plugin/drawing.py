"""One sample on a pair of matplotlib axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_FRAMES = 8


def draw_series(axes: "Axes", sample: Tensor, names: Sequence[str]) -> None:
    """Draw [T, C] as a line per channel."""
    for channel, signal in enumerate(sample.reshape(len(sample), -1).T.numpy()):
        name = names[channel] if names else None
        axes.plot(signal, color=f"C{channel % 10}", linewidth=1, label=name)
    axes.tick_params(labelsize=7)
    axes.margins(x=0)


def draw_frames(axes: "Axes", sample: Tensor) -> None:
    """Draw [T, C, H, W] or [C, H, W] as a strip. Bands that are not three colours stand side by side, in grey."""
    frames = sample.reshape(-1, *sample.shape[-3:])
    if frames.shape[1] not in (1, 3):
        frames = frames.flatten(0, 1)[:, None]
    frames = frames.expand(-1, 3, -1, -1)
    frames = frames[torch.linspace(0, len(frames) - 1, min(len(frames), MAX_FRAMES)).round().long()]
    gap = max(1, frames.shape[-1] // 24)
    strip = torch.cat(list(torch.nn.functional.pad(frames, (0, gap), value=1)), dim=2)[..., :-gap]
    axes.imshow(strip.permute(1, 2, 0).clamp(0, 1).numpy(), interpolation="nearest")
    axes.axis("off")
