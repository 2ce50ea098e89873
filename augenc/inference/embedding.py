"""Features of the user's files or arrays."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import nn

from augenc.config.models import EvaluateOptions
from augenc.errors import AugencError
from augenc.evaluation.features import encode_pooled, encode_windows
from augenc.files import PathLike, replacing
from augenc.inference.inputs import InputsLike, clock_keys, mean_per_input, open_inputs
from augenc.modalities.contract import Inputs
from augenc.models.encoder import Encoder
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.hardware import choose_device
from augenc.views.windows import covering_windows

Arrays = dict[str, np.ndarray]


def embed(
    run: PathLike,
    inputs: InputsLike,
    out: PathLike | None = None,
    *,
    per_window: bool = False,
    source_rate: float | None = None,
    time_unit: str | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    backbone: nn.Module | None = None,
) -> Arrays:
    """Return `features` [N, D] and `paths` [N], one row per file or sample.

    Args:
        run: The run folder.
        inputs: Files, or folders that hold them. Or samples: an array, a list of arrays, a torch `Dataset`, or what
            `from_arrays` returns.
        out: An `.npz` file to write them to.
        per_window: One row per clip or sensor window, with its `starts`: in frames for video and for arrays,
            and otherwise in seconds.
        source_rate: Rows per second of sensor tables without a `time` column. Default: the run's `data.source_rate`.
            Also the steps per second of bare arrays, which are otherwise taken to be at the encoder's rate.
        time_unit: Of their `time` column: `s`, `ms`, `us` or `ns`. Default: the run's `data.time_unit`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        plugins: Plugin files to execute, if the backbone comes from one.
        backbone: Your own module, if the run was trained with one in another process.
    """
    if out is not None and Path(out).suffix.lower() != ".npz":
        raise AugencError(f"{out} is not an .npz file. Give --out a name such as features.npz.")
    folder = Run.open(run, Registry(plugins), backbone)
    record, encoder = folder.record, folder.encoder().to(choose_device(device))
    folder.warn_if_unfinished()
    reading = record.config.data.options | clock_keys(source_rate, time_unit)
    opened = open_inputs(inputs, record.spec, reading, source_rate)
    arrays = (_per_window if per_window else _per_input)(encoder, opened, record.config.evaluate)
    if out is not None:
        with replacing(Path(out)) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays


def _per_input(encoder: Encoder, inputs: Inputs, settings: EvaluateOptions) -> Arrays:
    features, names = mean_per_input(encode_pooled(encoder, inputs.samples, settings), inputs)
    return {"features": features.numpy(), "paths": names}


def _per_window(encoder: Encoder, inputs: Inputs, settings: EvaluateOptions) -> Arrays:
    samples = inputs.samples
    features = encode_windows(encoder, samples, settings.windows, settings.batch_size)
    starts = inputs.starts(covering_windows(samples.lengths, encoder.spec, features.shape[1])[..., 0].T.long().numpy())
    is_new = np.diff(starts, prepend=-np.inf) > 0  # a short sample has fewer distinct windows
    names = samples.paths.astype(str).repeat(is_new.sum(axis=1))
    return {"features": features.numpy()[is_new], "paths": names, "starts": starts[is_new]}
