"""A user's array, tensor or picture to a sample in its modality's layout."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augenc.errors import AugencError

if TYPE_CHECKING:
    from augenc.modalities.contract import Modality


def as_sample(value: Any, modality: "Modality", name: str) -> Tensor:
    """-> [T, C] in float32, or [T, C, H, W] in uint8, int64 or float32. Without time, T is 1."""
    sample = _as_tensor(value, name)
    axes, found = modality.axes, list(sample.shape)
    if sample.dim() == len(axes) - 1:
        sample = sample.unsqueeze(axes.index("C"))
    if sample.dim() != len(axes) or not sample.numel():
        raise AugencError(
            f"{name} has the shape {found}, but a {modality.name} sample is [{', '.join(axes)}]. "
            f"Give all of them as {modality.layout.replace('B', 'N')}, or as a list."
        )
    if sample.is_floating_point() and not (sample := sample.float()).isfinite().all():
        raise AugencError(
            f"{name} holds NaN, or is infinite in float32. Fill the gaps or leave it out; "
            "give uneven lengths as a list."
        )
    sample = _as_pixels(sample, name) if modality.has_pixels else sample.float()
    return sample if modality.has_time else sample[None]


def _as_tensor(value: Any, name: str) -> Tensor:
    if isinstance(value, Image.Image) and value.mode != "L" and value.mode[0] not in "IF":
        value = value.convert("RGB")
    try:
        # A copy, since torch takes neither negative strides nor read-only memory.
        tensor = value.detach().cpu() if isinstance(value, Tensor) else torch.from_numpy(np.array(value, order="C"))
    except (TypeError, ValueError):
        tensor = None
    if tensor is None or tensor.is_complex():
        raise AugencError(f"{name} is not an array of real numbers: found {value!r:.60}. Convert it to one.")
    return tensor


def _as_pixels(sample: Tensor, name: str) -> Tensor:
    if sample.shape[-3] not in (1, 3) and sample.shape[-1] in (1, 3):
        sample = sample.movedim(-1, -3)
    if sample.shape[-3] not in (1, 3):
        raise AugencError(f"{name} has the shape {list(sample.shape)}. Give it 1 or 3 channels, as in [C, H, W].")
    if sample.dtype == torch.uint8:
        return sample
    if not sample.is_floating_point():
        return sample.float() if sample.dtype == torch.bool else sample.long()
    low, high = map(float, sample.aminmax())
    if low >= 0 and 1.01 < high <= 255 and not sample.frac().any():
        raise AugencError(f"{name} has whole numbers up to {high:g} as floats. Give integers, or floats in [0, 1].")
    return sample


def as_viewed(pixels: Tensor) -> Tensor | None:
    """Integers up to 255 as uint8, and floats in [0, 1] as they are. None for others, which need a range."""
    if pixels.dtype == torch.uint8:
        return pixels
    low, high = map(float, pixels.aminmax())
    if low < -0.01 or high > (1.01 if pixels.is_floating_point() else 255):
        return None
    return pixels.clamp(0, 1) if pixels.is_floating_point() else pixels.to(torch.uint8)


def as_texts(values: Any, count: int, what: str) -> list[str]:
    """One label, subject or split per sample as text; "" where there is none."""
    if values is None:
        return [""] * count
    listed = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(listed, str) or not hasattr(listed, "__len__") or len(listed) != count:
        found = f"{len(listed)}" if isinstance(listed, list | tuple) else f"{listed!r:.40}"
        raise AugencError(f"There are {count} samples, but the {what} are {found}. Give one per sample.")
    return [_as_text(value, what) for value in listed]


def are_whole_numbers(values: Any, texts: list[str]) -> bool:
    """Whether `values`, of which `as_texts` made `texts`, were given as numbers, and none has a fraction."""
    if not any(texts) or not all(text.removeprefix("-").isdigit() for text in texts if text):
        return False
    listed = values.tolist() if hasattr(values, "tolist") else values
    return not any(
        isinstance(value[0] if isinstance(value, list | tuple) else value, str)
        for value, text in zip(listed, texts, strict=True)
        if text
    )


def _as_text(value: Any, what: str) -> str:
    import pandas as pd  # slow to import

    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | dict):
        if isinstance(value, dict) or len(value) != 1:
            raise AugencError(f"One of the {what} is {value!r:.60}. Give one name or number per sample, not one-hot.")
        return _as_text(value[0], what)
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and math.isfinite(value) and value.is_integer() else value)
