"""Augmentations of sound, each with the embedder of its parameter."""

import torch
import torch.nn.functional as F
from pydantic import Field

import augenc
from augenc_audio.spectrogram import known_rate


class Pitch(augenc.Augmentation):
    """Plays the sound higher and faster, or lower and slower, like a tape."""

    name = "pitch"
    stage = "time"
    modalities = {"audio"}

    class Options(augenc.Options):
        semitones: float = Field(3, gt=0, description="The most in either direction. 12 is an octave.")

    def sample(self, shape, rng):
        return {"semitones": augenc.uniform(shape.batch, -self.options.semitones, self.options.semitones, rng)}

    def apply(self, x, params):
        start = x[:, :1]
        return start + (x - start) * 2 ** (params["semitones"][:, None] / 12)

    def embedder(self, width):
        return augenc.embedders.Continuous("semitones", width, scale=self.options.semitones)


class Delay(augenc.Augmentation):
    """Shifts the sound in time. Before its start and after its end there is silence."""

    name = "delay"
    stage = "time"
    modalities = {"audio"}

    class Options(augenc.Options):
        seconds: float = Field(0.1, gt=0, description="The most in either direction.")

    def sample(self, shape, rng):
        return {"seconds": augenc.uniform(shape.batch, -self.options.seconds, self.options.seconds, rng)}

    def apply(self, x, params):
        return x - (params["seconds"][:, None] * known_rate(self.spec.rate)).round()

    def embedder(self, width):
        return augenc.embedders.Continuous("seconds", width, scale=self.options.seconds)


class Gain(augenc.Augmentation):
    """Makes the sound louder or quieter."""

    name = "gain"
    modalities = {"audio"}

    class Options(augenc.Options):
        decibels: float = Field(15, gt=0, description="The most in either direction.")

    def sample(self, shape, rng):
        return {"decibels": augenc.uniform(shape.batch, -self.options.decibels, self.options.decibels, rng)}

    def apply(self, x, params):
        return x * augenc.per_sample(10 ** (params["decibels"] / 20), x)

    def embedder(self, width):
        return augenc.embedders.Continuous("decibels", width, scale=self.options.decibels)


class Equalizer(augenc.Augmentation):
    """Raises some frequencies and lowers others, as another microphone or room would."""

    name = "equalizer"
    modalities = {"audio"}

    class Options(augenc.Options):
        decibels: float = Field(15, gt=0, description="The most in either direction.")
        points: int = Field(6, ge=2, description="Evenly spaced frequencies that get a gain of their own.")

    def sample(self, shape, rng):
        most = self.options.decibels
        return {"decibels": augenc.uniform((shape.batch, self.options.points), -most, most, rng)}

    def apply(self, x, params):
        spectrum = torch.fft.rfft(x.mT)
        curve = F.interpolate(params["decibels"][:, None], spectrum.shape[2], mode="linear", align_corners=True)
        return torch.fft.irfft(spectrum * 10 ** (curve / 20), x.shape[1]).mT

    def embedder(self, width):
        return augenc.embedders.Continuous("decibels", width, dims=self.options.points, scale=self.options.decibels)


class Hiss(augenc.Augmentation):
    """Adds white noise."""

    name = "hiss"
    modalities = {"audio"}

    class Options(augenc.Options):
        decibels: augenc.Range = Field((-60, -20), description="Its level, relative to the sound's peak.")

    def sample(self, shape, rng):
        level = 10 ** (augenc.uniform((shape.batch, 1, 1), *self.options.decibels, rng) / 20)
        return {"noise": level * torch.randn(shape, generator=rng)}

    def apply(self, x, params):
        return x + params["noise"] * x.abs().amax(dim=1, keepdim=True)


@augenc.hookimpl
def augenc_augmentations():
    return [Pitch, Delay, Gain, Equalizer, Hiss]
