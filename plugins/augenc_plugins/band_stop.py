import math
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

import augenc
from augenc import Params, Shape


class BandStop(augenc.Augmentation):
    """Removes a band of frequencies from all channels. Each channel keeps its mean."""

    name = "band_stop"
    modalities = {"sensor"}
    p = 0.5
    kinds = {"shift": "continuous", "widening": "continuous"}

    class Options(augenc.Options):
        hz: augenc.PositiveRange | None = Field(
            None, description="The band's centre. Default: from one cycle per window to half the rate."
        )
        octaves: augenc.PositiveRange = Field((0.5, 1.0), description="The band's width. An octave is a factor of 2.")

    def __init__(self, options: Any, spec: augenc.InputSpec) -> None:
        if options.hz and not spec.rate:
            raise augenc.AugencError("`hz` needs the data's rate, which is unknown. Give `rate`, or leave `hz` out.")
        super().__init__(options, spec)
        self.rate = (spec.rate or 1) / spec.stride  # without a rate, frequencies are in cycles per sample
        if spec.frames:
            self._centers(spec.frames)

    def _centers(self, length: int) -> tuple[float, float]:
        """The bounds of the band's centre, in a window of `length` samples."""
        if length < 2:
            raise augenc.AugencError("a window of one sample has no frequencies. Use longer windows.")
        lowest, highest = self.rate / length, self.rate / 2
        low, high = self.options.hz or (lowest, highest)
        if low < lowest / 2 or high > highest:
            raise augenc.AugencError(
                f"`hz` is [{low:g}, {high:g}], but {length} samples at {self.rate:g} Hz hold only {lowest / 2:g} to "
                f"{highest:g} Hz. Keep `hz` within that, or leave it out."
            )
        return low, high

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        length = shape[1]
        (lowest, highest), (narrowest, widest) = self._centers(length), self.options.octaves
        spacing = self.rate / (2 * length)  # of the frequencies in `apply`
        center = augenc.log_uniform(shape.batch, lowest, highest, rng) / spacing
        reach = 2 ** (augenc.uniform(shape.batch, narrowest, widest, rng) / 2)
        # Report the band that is really removed: at least one of those frequencies, with edges halfway between two.
        first = (center / reach).ceil().clamp(1, length - 1)
        last = (center * reach).floor().clamp(max=length - 1).maximum(first)
        low, high = (first - 0.5) * spacing, (last + 0.5) * spacing
        return {"hz": (low * high).sqrt(), "octaves": (high / low).log2()}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        length = x.shape[1]
        # Followed by its mirror image, a window has no jump from its end to its start, which would ring.
        spectrum = torch.fft.rfft(torch.cat([x, x.flip(1)], dim=1), dim=1)  # [B, T + 1, C]
        frequencies = torch.fft.rfftfreq(2 * length, 1 / self.rate, device=x.device)
        in_band = (frequencies / params["hz"][:, None]).log2().abs() < params["octaves"][:, None] / 2
        return x - torch.fft.irfft(spectrum * in_band[:, :, None], dim=1)[:, :length]

    def identity(self, params: Params) -> Params:
        """A band of no width, amid those that are drawn."""
        middle = math.sqrt(math.prod(self.options.hz)) if self.options.hz else self.rate / 10
        return {"hz": torch.full_like(params["hz"], middle), "octaves": torch.zeros_like(params["octaves"])}

    def relative(self, first: Params, second: Params) -> Params:
        """Both in octaves, so that the token does not depend on the rate."""
        return {"shift": (second["hz"] / first["hz"]).log2(), "widening": second["octaves"] - first["octaves"]}

    def compose(self, first: Params, relative: Params) -> Params:
        return {"hz": first["hz"] * 2 ** relative["shift"], "octaves": first["octaves"] + relative["widening"]}

    def embedder(self, width: int) -> nn.Module:
        return augenc.embedders.Joint(("shift", "widening"), width, scale=(2, self.options.octaves[1] / 2))


@augenc.hookimpl
def augenc_augmentations() -> list[type[augenc.Augmentation]]:
    return [BandStop]
