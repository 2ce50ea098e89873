"""Features of the user's files or arrays."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import nn

from augenc.config.models import EvaluateOptions
from augenc.devices import choose_device
from augenc.errors import AugencError
from augenc.evaluation.speed import at_trained_speed, encode_inputs
from augenc.files import PathLike
from augenc.fitting.features import encode_windows
from augenc.data.inputs import InputsLike
from augenc.inference.inputs import clock_keys
from augenc.inference.inputs import open_inputs
from augenc.inference.inputs import segment_arrays
from augenc.inference.moments import Moments, plan_sweep, stream_moments
from augenc.inference.opening import claim_beside, open_encoder
from augenc.modalities.inputs import Inputs
from augenc.models.encoder import Encoder
from augenc.plugin.component import InputSpec
from augenc.plugin.windows import covering_windows

log = logging.getLogger("augenc")

SPARSE = 4  # times the frames that the clips of a sample hold

Arrays = dict[str, np.ndarray]


def embed(
    run: PathLike,
    inputs: InputsLike,
    out: PathLike | None = None,
    *,
    force: bool = False,
    per_window: bool = False,
    hop: float | None = None,
    source_rate: float | None = None,
    time_unit: str | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    backbone: nn.Module | None = None,
) -> Arrays:
    """Return `features` [N, D] and `paths` [N], one row per file or sample.

    Args:
        run: A run folder, or a model from `augenc.fit`.
        inputs: Files, or folders that hold them. Or samples: an array, a list of arrays, a torch `Dataset`, or what
            `from_arrays` returns.
        out: An `.npz` file to write them to.
        force: Replace `out` even if augenc did not write it, or it has changed since.
        per_window: One row per clip or sensor window, with its `starts`: in frames for video and for arrays,
            and otherwise in seconds.
        hop: For long files: one row every so many seconds, of a window as long as a training sample, with its
            `starts` and `ends` in seconds.
        source_rate: Rows per second of sensor tables without a clock. Default: the run's `data.source_rate`.
            Also the steps per second of bare arrays, which are otherwise taken to be at the encoder's rate.
        time_unit: Of a clock that does not show its unit, such as `s` or `ms`. Default: the run's `data.time_unit`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute, if the backbone comes from one.
        backbone: Your own module, if the run was trained with one in another process.
    """
    if out is not None and Path(out).suffix.lower() != ".npz":
        raise AugencError(f"{out} is not an .npz file. Give --out a name such as features.npz.")
    encoder, settings, reading, window = open_encoder(run, plugins, backbone, needs_window=hop is not None)
    encoder, reading = encoder.to(choose_device(device)), reading | clock_keys(source_rate, time_unit)
    output = None if out is None else claim_beside(run, out, force, inputs)
    if hop is None:
        opened = open_inputs(inputs, encoder.spec, reading, source_rate)
        if per_window:
            opened = at_trained_speed(opened, encoder.spec, window)
            arrays = _per_window(encoder, opened, settings)
            _warn_if_sparse(opened, encoder.spec, settings.windows)
        else:
            features, paths = encode_inputs(encoder, opened, settings, window), opened.samples.paths[opened.firsts]
            arrays = {"features": features.numpy(), "paths": paths.astype(str), **segment_arrays(opened)}
    else:
        sweep = plan_sweep(encoder.spec, settings, window, hop, source_rate)
        arrays = _per_hop(stream_moments(encoder, settings, sweep, inputs, reading, source_rate))
    if output:
        with output.writing() as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays


def _per_window(encoder: Encoder, inputs: Inputs, settings: EvaluateOptions) -> Arrays:
    samples = inputs.samples
    features = encode_windows(encoder, samples, settings.windows, settings.batch_size)
    starts = inputs.starts(covering_windows(samples.lengths, encoder.spec, features.shape[1])[..., 0].T.long().numpy())
    is_new = np.diff(starts, prepend=-np.inf) > 0  # a short sample has fewer distinct windows
    names = samples.paths.astype(str).repeat(is_new.sum(axis=1))
    return {"features": features.numpy()[is_new], "paths": names, "starts": starts[is_new]}


def _per_hop(batches: Iterable[Moments]) -> Arrays:
    parts = [(each.features.numpy(), [each.path] * len(each.starts), each.starts, each.ends) for each in batches]
    return dict(
        zip(("features", "paths", "starts", "ends"), map(np.concatenate, zip(*parts, strict=True)), strict=True)
    )


def _warn_if_sparse(inputs: Inputs, spec: InputSpec, rows: int) -> None:
    samples = inputs.samples
    is_long = samples.lengths.numpy() > max(SPARSE * rows * spec.span, spec.resample or 0)
    if is_long.any():
        log.warning(
            f"--per-window gives at most {rows} rows for a file however long it is, which misses most of "
            f"{samples.paths[is_long][0]}. For a row every second, give --hop 1."
        )
