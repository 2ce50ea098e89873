"""Ask about labels that may not be classes, before anything is trained on them or scored by them."""

from collections import Counter
from collections.abc import Mapping

import torch

from augenc.data.corpus import Corpus, Dataset
from augenc.errors import AugencError
from augenc.setup.targets import doubt_of_classes, mark_of_no_label


def require_classes(data: Corpus | Dataset, keys: Mapping[str, object]) -> None:
    """Refuse labels that look like numbers or tags, unless `keys`, those of the `[data]` table, settle the `target`."""
    if keys.get("target"):
        return
    sizes = _label_sizes(data)
    settle = 'set data.target = "classes"'
    if doubt := doubt_of_classes(sizes):
        raise AugencError(
            f"The labels look like {doubt}. augenc predicts one class per sample. If each value is a class of its own, "
            f"{settle}. Otherwise check data.label_column, or group the values into classes; for numbers or tags, fit "
            "your own model on the features from `augenc embed`."
        )
    if mark := mark_of_no_label(sizes):
        raise AugencError(
            f"Cannot tell whether the label {mark}, which {sizes[mark]:,} samples have, means that they have none. If "
            f'so, leave it empty, or in a list or table set data.unlabelled = "{mark}". If it is a class, {settle}.'
        )


def _label_sizes(data: Corpus | Dataset) -> Counter[str]:
    if isinstance(data, Dataset):
        if listed := getattr(data, "listed", None):
            return Counter(item.label for item in listed if item.label)
        data = data.open()
    labels = torch.cat([samples.labelled().labels for samples in data.splits.values()])
    return Counter({data.classes[number]: count for number, count in Counter(labels.tolist()).items()})
