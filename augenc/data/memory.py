"""Data without files: arrays, and torch data sets."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from augenc.config.tables import INPUT_KEYS
from augenc.config.validation import validate
from augenc.data.conversion import are_whole_numbers, as_sample, as_texts
from augenc.data.corpus import Corpus, Dataset
from augenc.data.split_options import split_options
from augenc.data.splits import Rows, copy_names, parse_split
from augenc.data.tables import printable
from augenc.data.whole import WholeOptions, WholeSamples
from augenc.errors import AugencError
from augenc.plugin.component import ANY, InputSpec
from augenc.plugin.hooks import hookimpl
from augenc.plugin.registry import Registry, find_modality

log = logging.getLogger("augenc")


@dataclass(frozen=True, repr=False)
class Data:
    """Samples with their labels, for the `data=` of a call. Make one with `from_arrays` or `from_dataset`."""

    samples: WholeSamples
    labels: Sequence[str]
    subjects: Sequence[str]
    splits: Sequence[str | None]
    has_whole_number_labels: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<{len(self)} {self.samples.modality.name} samples of {len(set(self.labels) - {''})} classes>"

    def table(self, base: Mapping[str, Any]) -> dict[str, Any]:
        """The `[data]` table that stands for it in a config or run whose own is `base`."""
        own = WholeOptions.model_fields
        # Keys about files do not apply. Any other that is unknown is a slip, unless it belongs to another kind.
        kept = {k: v for k, v in base.items() if k in own or not (k in INPUT_KEYS or k == "context" or "kind" in base)}
        kept["modality"] = self.samples.modality.name
        return {"kind": Memory.name, **kept, **self.samples.defaults(validate(WholeOptions, kept, "data"))}

    def dataset_class(self) -> type[Dataset]:
        """The data set `memory`, holding these samples."""
        return type(Memory.__name__, (Memory,), {"data": self})


class Memory(Dataset):
    """Arrays or a torch data set, given in Python as `data=`."""

    name = "memory"
    gives_way = True
    modalities = ANY
    Options = WholeOptions
    data: ClassVar[Data]

    def __init__(self, options: Any, registry: Registry) -> None:
        if not hasattr(self, "data"):
            raise AugencError(
                "The data was given in Python, and a run keeps no copy of it. Pass it again as "
                "data=augenc.from_arrays(...), or name files with --set data.kind=... --set data.path=..."
            )
        self.options, self.registry = options, registry

    def spec(self) -> InputSpec:
        return self.data.samples.spec(self.options)

    def split_rows(self) -> Rows:
        data = self.data
        rows = Rows(data.splits, data.subjects, [label or None for label in data.labels], data.samples.names)
        return rows.completed(split_options(self.options), lambda: copy_names(data.samples.digests))

    def open(self, test: bool = True) -> Corpus:
        data, splits = self.data, self.assigned_splits()
        return data.samples.corpus(self.spec(), {"label": data.labels, "subject": data.subjects, "split": splits}, test)


def from_arrays(
    x: Any,
    labels: Any = None,
    subjects: Any = None,
    *,
    modality: str,
    rate: float | None = None,
    splits: Any = None,
) -> Data:
    """Data from NumPy arrays or tensors. Each sample is a whole series, clip or image.

    Args:
        x: One array, or a list of samples that may differ in length and size. Sensor data is [N, T, C]. Images
            [N, C, H, W] and video [N, T, C, H, W] are uint8 or in [0, 1], and may have their channels last.
        labels: A name or number per sample; None or NaN for one without.
        subjects: Who or what each shows. A subject stays in one split.
        modality: `sensor`, `image`, `video`, or one from a plugin.
        rate: Samples or frames per second.
        splits: `train`, `val` or `test` per sample. Default: 70, 10 and 20%, by subject or else within each class.
    """
    if isinstance(x, str | Mapping) or not (hasattr(x, "__len__") and hasattr(x, "__getitem__")):
        raise AugencError(f"Expected an array or a list of arrays, found {x!r:.60}.")
    rows = getattr(x, "iloc", x)  # pandas would look a number up in its index
    return _data(rows.__getitem__, len(x), labels, subjects, splits, modality, rate)


def from_dataset(
    dataset: Any, *, modality: str, subjects: Any = None, rate: float | None = None, splits: Any = None
) -> Data:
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

    return _data(fetch, len(items), labels, subjects, splits, modality, rate)


def _data(
    fetch: Callable[[int], Any], count: int, labels: Any, subjects: Any, splits: Any, name: str, rate: float | None
) -> Data:
    modality = find_modality(name)
    if not count:
        raise AugencError("There are no samples. Give at least one.")
    if rate is not None and not 0 < rate < float("inf"):
        raise AugencError(f"The rate is {rate}. Give the samples or frames per second, above 0.")

    def sample(number: int) -> Tensor:
        return as_sample(fetch(number), modality, f"Sample {number}")

    samples = WholeSamples.of(modality, sample, [f"sample {number}" for number in range(count)], [rate] * count)
    if modality.axes == "TC" and samples.channels > max(shape[0] for shape in samples.shapes):
        log.warning(
            f"Reading {samples.channels} channels of {samples.shapes[0][0]} steps. If the time comes last, "
            "pass x.swapaxes(1, 2)."
        )
    given = [parse_split(text, f"Sample {n}") for n, text in enumerate(as_texts(splits, count, "splits"))]
    texts = [printable(text) for text in as_texts(labels, count, "labels")]
    return Data(samples, texts, as_texts(subjects, count, "subjects"), given, are_whole_numbers(labels, texts))


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Memory]
