"""A user's arrays, pictures and torch data sets, checked and converted to `Arrays`."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from augenc.data.arrays import Arrays, Memory
from augenc.data.dataset import Dataset
from augenc.data.listing import Item
from augenc.data.target import KINDS, Tags, kind_of
from augenc.errors import AugencError
from augenc.plugin.component import Modality, find_modality
from augenc.plugin.hooks import hookimpl
from augenc.setup.names import parse_split, printable
from augenc.setup.targets import columns_target_keys

log = logging.getLogger("augenc")


def from_arrays(
    x: Any,
    labels: Any = None,
    subjects: Any = None,
    *,
    modality: str,
    rate: float | None = None,
    splits: Any = None,
    target: str | None = None,
) -> Arrays:
    """Data from NumPy arrays or tensors. Each sample is a whole series, clip or image.

    Args:
        x: One array, or a list of samples that may differ in length and size. Sensor data is [N, T, C]. Images
            [N, C, H, W] and video [N, T, C, H, W] are uint8 or in [0, 1], and may have their channels last.
        labels: A name, a number or a list of tags per sample; None or NaN for one without. Or a table [N, K] with a
            column for each number, or of 1 and 0 for each tag or class.
        subjects: Who or what each shows. A subject stays in one split.
        modality: `sensor`, `image`, `video`, or one from a plugin.
        rate: Samples or frames per second.
        splits: `train`, `val` or `test` per sample. Default: 70, 10 and 20%, by subject or else within each class.
        target: `classes`, `number` or `tags`. Default: as `data.target` says, or as the labels show.
    """
    if isinstance(x, str | Mapping) or not (hasattr(x, "__len__") and hasattr(x, "__getitem__")):
        raise AugencError(f"Expected an array or a list of arrays, found {x!r:.60}.")
    rows = getattr(x, "iloc", x)  # pandas would look a number up in its index
    return _arrays(rows.__getitem__, len(x), labels, subjects, splits, modality, rate, target)


def from_dataset(
    dataset: Any,
    *,
    modality: str,
    subjects: Any = None,
    rate: float | None = None,
    splits: Any = None,
    target: str | None = None,
) -> Arrays:
    """Data from a torch `Dataset` whose items are `x` or `(x, label)`. Give it no random transform or normalisation.

    It is read once now. Pixels are then fetched again as they are needed; series, and all of an `IterableDataset`, are
    held in memory. The other arguments, and the shape of each `x`, are those of `from_arrays`.
    """
    if isinstance(dataset, DataLoader):
        raise AugencError("Expected a torch Dataset, found a DataLoader. Pass its `.dataset`.")
    items = list(dataset) if isinstance(dataset, IterableDataset) else dataset
    if not hasattr(items, "__len__"):
        raise AugencError(f"Expected a torch Dataset with a length, found {type(dataset).__name__}. Add `__len__`.")
    labels = [None] * len(items)

    def fetch(number: int) -> Any:
        item = items[number]
        if not isinstance(item, tuple | list):
            return item
        if len(item) not in (1, 2):
            raise AugencError(f"Item {number} has {len(item)} parts. Return x, or (x, label); pass subjects=...")
        labels[number] = item[1] if len(item) == 2 else None
        return item[0]

    return _arrays(fetch, len(items), labels, subjects, splits, modality, rate, target)


def _arrays(
    fetch: Callable[[int], Any],
    count: int,
    labels: Any,
    subjects: Any,
    splits: Any,
    name: str,
    rate: float | None,
    target: str | None,
) -> Arrays:
    modality = find_modality(name)
    if target not in (None, *KINDS):
        raise AugencError(f"The target is {target!r:.40}. Give one of: {', '.join(KINDS)}.")
    if not count:
        raise AugencError("There are no samples. Give at least one.")
    if rate is not None and not 0 < rate < float("inf"):
        raise AugencError(f"The rate is {rate}. Give the samples or frames per second, above 0.")

    def sample(number: int) -> Tensor:
        return as_sample(fetch(number), modality, f"Sample {number}")

    unlabelled = [Item(Path(f"sample {number}")) for number in range(count)]
    arrays = Arrays.of(modality, unlabelled, sample, [rate] * count)  # a data set's labels are known only after this
    if modality.axes == "TC" and arrays.channels > max(shape[0] for shape in arrays.shapes):
        log.warning(
            f"Reading {arrays.channels} channels of {arrays.shapes[0][0]} steps. If the time comes last, "
            "pass x.swapaxes(1, 2)."
        )
    given = [parse_split(text, f"Sample {n}") for n, text in enumerate(as_texts(splits, count, "splits"))]
    texts, target = label_texts(labels, count, target)
    rows = zip(unlabelled, texts, given, as_texts(subjects, count, "subjects"), strict=True)
    items = [Item(item.path, label or None, split, subject) for item, label, split, subject in rows]
    are_numbers = target in (None, "classes") and _are_whole_numbers(labels, texts)
    return replace(arrays, items=items, has_whole_number_labels=are_numbers, target=target)


def label_texts(labels: Any, count: int, target: str | None) -> tuple[list[str], str | None]:
    """Each sample's label as text, and the kind of target if it is given or their form tells it."""
    rows = [_plain(row) for row in _listed(labels, count, "labels")]
    several = [row for row in rows if _is_several(row)]
    where = "Sample {}".format
    if several and not hasattr(labels, "columns") and all(isinstance(tag, str) for row in several for tag in row):
        if target == "tags" or {len(row) for row in several} != {1}:
            texts = [";".join(row) or "none" if _is_several(row) else _as_text(row) for row in rows]
            return Tags.tidied([printable(text) for text in texts], where), "tags"
    elif widths := {len(row) for row in several} - {1}:
        if len(widths) > 1 or any(len(row) == 1 for row in several):
            raise AugencError("The labels' rows differ in length. Give tags as text, or a table of 1 and 0.")
        names = [str(name) for name in getattr(labels, "columns", range(widths.pop()))]
        cells = ([_as_text(cell) for cell in row] if _is_several(row) else [""] * len(names) for row in rows)
        columns = dict(zip(names, zip(*cells, strict=True), strict=True))
        kind = kind_of({"target": target or columns_target_keys(columns).get("target", [None])[0]})
        return kind.joined(columns, where), kind.kind
    return kind_of({"target": target}).tidied([printable(_as_text(row)) for row in rows], where), target


def _is_several(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def as_sample(value: Any, modality: Modality, name: str) -> Tensor:
    """Convert to [T, C] in float32, or to [T, C, H, W] in uint8, int64 or float32. Without time, T is 1."""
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


def as_texts(values: Any, count: int, what: str) -> list[str]:
    """One subject or split per sample as text; "" where there is none."""
    return [_as_text(value) for value in _listed(values, count, what)]


def _listed(values: Any, count: int, what: str) -> Any:
    values = values.to_numpy(object) if hasattr(values, "columns") else values
    listed = [None] * count if values is None else _plain(values)
    if isinstance(listed, str) or not hasattr(listed, "__len__") or len(listed) != count:
        found = f"{len(listed)}" if isinstance(listed, list | tuple) else f"{listed!r:.40}"
        raise AugencError(f"There are {count} samples, but the {what} are {found}. Give one per sample.")
    return listed


def _are_whole_numbers(values: Any, texts: list[str]) -> bool:
    """Whether `values`, of which `texts` were made, were given as numbers, and none has a fraction."""
    if not any(texts) or not all(text.removeprefix("-").isdigit() for text in texts if text):
        return False
    given = (value for value, text in zip(_listed(values, len(texts), "labels"), texts, strict=True) if text)
    return not any(isinstance(value[0] if isinstance(value, list | tuple) else value, str) for value in given)


def _as_text(value: Any) -> str:
    import pandas as pd  # slow to import

    if _is_several(value := _plain(value)) or isinstance(value, dict):
        if isinstance(value, dict) or len(value) != 1:
            raise AugencError(f"Found {value!r:.60} where one name or number belongs. Give one per sample.")
        return _as_text(*value)
    if pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and math.isfinite(value) and value.is_integer() else value)


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Memory]
