"""Features of the user's files or arrays."""

import logging
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import nn

from augenc import ranks
from augenc.data.inputs import InputsLike
from augenc.data.samples import Samples
from augenc.data.segments import WHOLE
from augenc.data.source import Source
from augenc.data.speed import at_trained_speed
from augenc.data.sweep import Sweep
from augenc.errors import AugencError
from augenc.files import PathLike
from augenc.fitting.features import encode_windows
from augenc.fitting.model import Model
from augenc.inference.model_folder import claim_beside, open_model
from augenc.plugin.windows import covering_windows

log = logging.getLogger("augenc")

SPARSE = 4  # times the frames that the clips of a sample hold

NamedArrays = dict[str, np.ndarray]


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
) -> NamedArrays:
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
    model = open_model(run, device, plugins, backbone, with_window=hop is not None)
    with ranks.joined(model.extractor.device):
        output = None if out is None else ranks.on_first(partial(claim_beside, run, out, force, inputs))
        sweep = None if hop is None else model.plan_sweep(hop, source_rate)
        encode = (
            partial(_per_hop, model, sweep)
            if sweep
            else partial(_in_batches, model, _per_window if per_window else _per_input)
        )
        parts = model.source(inputs, source_rate, time_unit).in_shares(encode)
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if "start" in arrays and (np.stack([arrays["start"], arrays["end"]], axis=1) == WHOLE).all():
            del arrays["start"], arrays["end"]
        if output and ranks.rank() == 0:
            with output.writing() as scratch, scratch.open("wb") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays


def _in_batches(model: Model, encode: Callable[[Model, Samples], NamedArrays], source: Source) -> list[NamedArrays]:
    """Only one batch is decoded at a time. `encode` also gives each row's input as `owners`."""
    with closing(source.batches(model.spec)) as batches:
        parts = [encode(model, samples) for samples in batches]
    order = np.concatenate([part.pop("owners") for part in parts]).argsort(kind="stable")
    return [{name: np.concatenate([part.pop(name) for part in parts])[order] for name in list(parts[0])}]


def _per_input(model: Model, samples: Samples) -> NamedArrays:
    arrays = {
        "features": torch.cat(model.readouts(samples), dim=1).numpy(),
        "paths": samples.paths[samples.firsts].astype(str),
    }
    if samples.segments is not None:  # a whole file ends at infinity
        arrays |= zip(("start", "end"), samples.segments[samples.firsts].T, strict=True)
    return arrays | {"owners": cast(np.ndarray, samples.owners)[samples.firsts]}


def _per_window(model: Model, samples: Samples) -> NamedArrays:
    spec, samples = model.spec, at_trained_speed(samples, model.spec, model.window)
    features = encode_windows(model.extractor, samples, model.windows, model.batch_size)
    starts = samples.locate(covering_windows(samples.lengths, spec, features.shape[1])[..., 0].T.long().numpy(), spec)
    is_new = np.diff(starts, prepend=-np.inf) > 0  # a short sample has fewer distinct windows
    if (is_long := samples.lengths.numpy() > max(SPARSE * model.windows * spec.span, spec.resample or 0)).any():
        log.warning(
            f"--per-window gives at most {model.windows} rows for a file however long it is, which misses most of "
            f"{samples.paths[is_long][0]}. For a row every second, give --hop 1."
        )
    names, owners = (
        np.repeat(each, is_new.sum(axis=1)) for each in (samples.paths.astype(str), cast(np.ndarray, samples.owners))
    )
    return {"features": features.numpy()[is_new], "paths": names, "starts": starts[is_new], "owners": owners}


def _per_hop(model: Model, sweep: Sweep, source: Source) -> list[NamedArrays]:
    parts = [
        (torch.cat(model.pooled(features), dim=1).numpy(), [batch.path] * len(features), batch.starts, batch.ends)
        for batch, features, *_ in model.moments(source, sweep)
    ]
    columns = map(np.concatenate, zip(*parts, strict=True))
    return [dict(zip(("features", "paths", "starts", "ends"), columns, strict=True))]
