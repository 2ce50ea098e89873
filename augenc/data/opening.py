"""From a `[data]` table to a data set, with the keys that the table leaves open guessed once."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from augenc.config.models import DataChoice
from augenc.config.resolve import choose
from augenc.data.dataset import Corpus, Dataset
from augenc.plugin.registry import Registry
from augenc.setup.targets import refuse_other_targets

# No guess depends on these, and a run may be reopened with other values for them.
UNRELATED_TO_GUESSES = {"cache_dir", "cache_gb", "max_skipped", "target", "value_range", "detail_gain", "source_size"}


def open_dataset(registry: Registry, data: DataChoice, guessed: Mapping[str, Any] | None = None) -> Dataset:
    """The data set that a `[data]` table names, with its open keys filled in.

    Args:
        registry: Holds the kinds of data.
        data: The table. The keys that it sets always win.
        guessed: Earlier guesses for this data, such as a run stores. Those keys are not guessed again.
    """
    return with_guesses(bare_dataset(registry, data), guessed)


def bare_dataset(registry: Registry, data: DataChoice) -> Dataset:
    """The data set with only the keys of `data`. It may not be readable before `with_guesses`."""
    component, options = choose(registry, "datasets", data, "data")
    return component(options, registry)


def with_guesses(dataset: Dataset, guessed: Mapping[str, Any] | None = None) -> Dataset:
    """Fill in the earlier guesses, then `guessed_keys` for what is still open. The result's `guessed` holds both."""
    dataset = _filled_in(dataset, guessed or {})
    if (path := dict(dataset.options).get("path")) and not os.path.exists(path):
        return dataset  # some commands need no files, and reading says that they are missing
    return _filled_in(dataset, {key: value for key, (value, _) in dataset.guessed_keys().items()})


def _filled_in(dataset: Dataset, guesses: Mapping[str, Any]) -> Dataset:
    fields = type(dataset.options).model_fields
    keys = {key: guesses[key] for key, value in dataset.options if key in guesses and value == fields[key].default}
    if not keys:
        return dataset
    filled = dataset.with_keys(keys)
    filled.guessed = {**dataset.guessed, **filled.options.model_dump(mode="json", include=set(keys))}
    return filled


def is_same_data(one: DataChoice, other: DataChoice) -> bool:
    """Whether the guesses for one `[data]` table hold for the other."""
    first, second = (table.model_dump(mode="json", exclude=UNRELATED_TO_GUESSES) for table in (one, other))
    return first == second


def require_known_target(data: Corpus | Dataset, keys: Mapping[str, object]) -> None:
    """Refuse labels that look like numbers or tags, unless the `keys` of `[data]` settle the `target`."""
    if not keys.get("target"):
        refuse_other_targets(_label_sizes(data))


def _label_sizes(data: Corpus | Dataset) -> Counter[str]:
    """The number of samples with each label. Listed files are counted without being decoded."""
    if isinstance(data, Dataset):
        if listed := getattr(data, "listed", None):
            return Counter(item.label for item in listed if item.label)
        data = data.open()
    labels = torch.cat([samples.labelled().labels for samples in data.splits.values()])
    return Counter(data.target.texts(labels) if data.classes else ())  # `--labels` may have settled it
