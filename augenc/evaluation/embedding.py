"""Features of the user's files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from augenc.data.inputs import open_media
from augenc.errors import AugencError
from augenc.evaluation.features import encode_windows
from augenc.files import PathLike, replacing
from augenc.plugin.registry import Registry
from augenc.training.assembly import load_encoder
from augenc.training.hardware import choose_device
from augenc.training.run_folder import RunFolder


def embed(
    run: PathLike,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
) -> dict[str, np.ndarray]:
    """Return `features` [N, D] and `paths` [N], one row per file.

    Args:
        run: The run folder.
        inputs: Files, or folders that hold them.
        out: An `.npz` file to write them to.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        plugins: Plugin files to execute, if the backbone comes from one.
    """
    if out is not None and Path(out).suffix.lower() != ".npz":
        raise AugencError(f"{out} is not an .npz file. Give --out a name such as features.npz.")
    folder = RunFolder(run)
    record = folder.read_record()
    encoder = load_encoder(folder, record, Registry(plugins)).to(choose_device(device))
    paths = [Path(path) for path in (inputs if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs])]
    samples, settings = open_media(paths, record.spec), record.config.evaluate
    features = encode_windows(encoder, samples, settings.windows, settings.batch_size).mean(dim=1)
    arrays = {"features": features.numpy(), "paths": samples.paths.astype(str)}
    if out is not None:
        with replacing(Path(out)) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays
