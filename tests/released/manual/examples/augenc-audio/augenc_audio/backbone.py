"""A small convolutional network on the log-mel spectrogram."""

import torch
from pydantic import Field
from torch import nn

import augenc
from augenc_audio.spectrogram import LogMel


def layer(inputs, outputs, kernel=3, stride=1, padding=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class LogMelNet(augenc.Backbone):
    """Four convolutions on a log-mel spectrogram, for sounds of any length."""

    name = "log_mel"
    modalities = {"audio"}

    class Options(augenc.Options):
        width: int = Field(16, ge=1, description="Channels of the first layer. There are 16 times as many features.")

    def __init__(self, options, spec):
        super().__init__(options, spec)
        width = options.width
        self.features = 16 * width
        self.spectrogram = LogMel(spec.rate, bands=32)
        self.layers = nn.Sequential(
            layer(1, width, kernel=5, stride=2, padding=2),
            layer(width, 2 * width, stride=2),
            layer(2 * width, 4 * width, stride=(2, 1)),
            layer(4 * width, self.features, kernel=(4, 3), padding=(0, 1)),  # spans the 4 bands that are left
        ).to(memory_format=torch.channels_last)

    def forward(self, x):
        picture = (self.spectrogram(x)[:, None] + 40) / 20
        return self.layers(picture).amax(dim=(2, 3))

    def ordered_blocks(self):
        return list(self.layers)


@augenc.hookimpl
def augenc_backbones():
    return [LogMelNet]
