"""Features of the user's files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from augenc.config.models import EvaluateOptions
from augenc.errors import AugencError
from augenc.evaluation.features import encode_pooled, encode_windows
from augenc.files import PathLike, replacing
from augenc.modalities.media.inputs import open_media, open_sensor_files
from augenc.modalities.media.reader import MediaReader
from augenc.modalities.sensor.dataset import Windows
from augenc.models.encoder import Encoder
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.assembly import load_encoder
from augenc.training.hardware import choose_device
from augenc.views.windows import covering_windows

Arrays = dict[str, np.ndarray]


def embed(
    run: PathLike,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    per_window: bool = False,
    source_rate: float | None = None,
    time_unit: str | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
) -> Arrays:
    """Return `features` [N, D] and `paths` [N], one row per file.

    Args:
        run: The run folder.
        inputs: Videos, images or sensor tables, or folders that hold them.
        out: An `.npz` file to write them to.
        per_window: One row per clip or sensor window, with its `starts`: in frames for video, in seconds for sensors.
        source_rate: Rows per second of sensor tables without a `time` column. Default: the run's `data.source_rate`.
        time_unit: Of their `time` column: `s`, `ms`, `us` or `ns`. Default: the run's `data.time_unit`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        plugins: Plugin files to execute, if the backbone comes from one.
    """
    if out is not None and Path(out).suffix.lower() != ".npz":
        raise AugencError(f"{out} is not an .npz file. Give --out a name such as features.npz.")
    folder = Run(run)
    record = folder.read_record()
    encoder = load_encoder(folder, record, Registry(plugins)).to(choose_device(device))
    paths = [
        Path(path) for path in (inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs])
    ]
    if not paths:
        raise AugencError("There is nothing to embed. Name at least one file or folder.")
    if record.spec.modality == "sensor":
        clock = {key: value for key, value in (("source_rate", source_rate), ("time_unit", time_unit)) if value}
        windows = open_sensor_files(paths, record.spec, record.config.data.options | clock)
        arrays = _of_windows(encoder, windows, record.config.evaluate, per_window)
    else:
        arrays = _of_media(encoder, paths, record.config.evaluate, per_window)
    if out is not None:
        with replacing(Path(out)) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays


def _of_media(encoder: Encoder, paths: list[Path], settings: EvaluateOptions, per_window: bool) -> Arrays:
    samples = open_media(paths, encoder.spec)
    names = samples.paths.astype(str)
    if not per_window:
        return {"features": encode_pooled(encoder, samples, settings).numpy(), "paths": names}
    features = encode_windows(encoder, samples, settings.windows, settings.batch_size)
    starts = covering_windows(samples.lengths, encoder.spec, features.shape[1])[..., 0].T.long().numpy()
    assert isinstance(samples.reader, MediaReader)
    starts = np.stack(
        [np.take(samples.reader.source_frames(k), row) for k, row in zip(samples.keys.tolist(), starts, strict=True)]
    )
    is_new = np.diff(starts, prepend=-1) > 0  # a short video has fewer distinct windows
    return {"features": features.numpy()[is_new], "paths": names.repeat(is_new.sum(axis=1)), "starts": starts[is_new]}


def _of_windows(encoder: Encoder, windows: Windows, settings: EvaluateOptions, per_window: bool) -> Arrays:
    samples = windows.unlabelled(None, context=0)
    features, names = encode_pooled(encoder, samples, settings), samples.paths.astype(str)
    if per_window:
        return {"features": features.numpy(), "paths": names, "starts": windows.seconds(samples)}
    firsts = np.flatnonzero(np.r_[True, names[1:] != names[:-1]])
    means = torch.stack([part.mean(dim=0) for part in features.tensor_split(firsts[1:].tolist())])
    return {"features": means.numpy(), "paths": names[firsts]}
