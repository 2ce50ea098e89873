"""Reading and writing safetensors files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from augenc.errors import AugencError
from augenc.files import replacing

Tensors = dict[str, Tensor]


def below(tensors: Mapping[str, Tensor], prefix: str) -> Tensors:
    """The tensors whose keys start with `prefix`, without that prefix."""
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def prefixed(tensors: Mapping[str, Tensor], prefix: str) -> Tensors:
    return {prefix + key: value for key, value in tensors.items()}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    copies = {key: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for key, t in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(copies, metadata))


def read_tensors(path: Path) -> Tensors:
    with _opened(path) as file:  # copies, since Windows cannot replace a file that is still mapped
        return {key: file.get_tensor(key).clone() for key in file.offset_keys()}


def read_metadata(path: Path) -> dict[str, str]:
    with _opened(path) as file:
        return file.metadata() or {}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.exists():
        raise AugencError(f"{path} does not exist: the run has not reached a checkpoint. Continue it with --resume.")
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise AugencError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def load_weights(model: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise AugencError(
            f"The weights in {source} do not fit the model: {' '.join(str(error).split())[:400]} "
            "Use the plugin or the module that the run was trained with."
        ) from None
