"""Sound as a picture: the level of each band of pitch over time."""

import torch
from torch import nn

import augenc

FRAME_SECONDS, HOP_SECONDS = 0.032, 0.016


def known_rate(rate):
    if rate is None:
        raise augenc.AugencError("sound needs its samples per second. Pass rate=... with the arrays.")
    return rate


class LogMel(nn.Module):
    """Sound [B, T, C] -> decibels [B, bands, frames], in bands that widen with pitch as the ear's do."""

    def __init__(self, rate, bands=32):
        super().__init__()
        self.size, self.hop = round(FRAME_SECONDS * known_rate(rate)), round(HOP_SECONDS * rate)
        mels = torch.log1p(torch.fft.rfftfreq(self.size, 1 / rate) / 700)
        places = (bands + 1) * mels / mels[-1]
        self.register_buffer("triangles", (1 - (places - torch.arange(1, bands + 1)[:, None]).abs()).clamp(min=0))
        self.register_buffer("window", torch.hann_window(self.size) * 2 / self.size)

    def forward(self, x):
        spectrum = torch.stft(
            x.mean(dim=2), self.size, self.hop, window=self.window, pad_mode="constant", return_complex=True
        )
        power = spectrum.real.square() + spectrum.imag.square()
        return 10 * torch.log10((self.triangles @ power).float() + 1e-9)
