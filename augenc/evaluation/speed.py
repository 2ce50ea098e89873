# SHIM
from torch import Tensor

from augenc.config.models import EvaluateOptions
from augenc.data import speed
from augenc.data.speed import Window
from augenc.data.speed import speedups as speedups
from augenc.data.speed import typical_window as typical_window
from augenc.fitting.features import WORKERS, encode_pooled
from augenc.modalities.inputs import Inputs, as_inputs
from augenc.models.encoder import Encoder
from augenc.plugin.component import InputSpec


def at_trained_speed(inputs: Inputs, spec: InputSpec, window: Window | None) -> Inputs:
    return as_inputs(speed.at_trained_speed(inputs.samples, spec, window), spec)


def encode_inputs(
    encoder: Encoder, inputs: Inputs, settings: EvaluateOptions, window: Window | None, workers: int = WORKERS
) -> Tensor:
    samples = speed.at_trained_speed(inputs.samples, encoder.spec, window)
    return samples.mean_per_input(encode_pooled(encoder, samples, settings, workers))
