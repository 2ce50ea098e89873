"""A split as arrays, for a user's own comparison."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from augenc.config.models import DataChoice, validate
from augenc.config.resolve import ConfigLike, table_of
from augenc.config.tables import Overrides, apply_overrides
from augenc.data.arrays import Arrays
from augenc.data.opening import open_dataset
from augenc.errors import AugencError
from augenc.evaluation.run_data import evaluation_config
from augenc.files import PathLike
from augenc.fitting.features import center_views
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.setup.names import SPLITS

MAX_BYTES = 8 << 30


@dataclass(frozen=True)
class Split:
    """The samples of a split, in the order in which augenc scores them.

    Attributes:
        inputs: What the encoder is fed before it normalises, float32 [N, ...]: the middle window of each sample.
        labels: Indices into `classes`, or -1 for none, [N]. For numbers and tags, [N, K] with NaN for none.
        subjects: Their names, or "", [N].
        paths: The file that each comes from, [N].
        classes: The names of the labels.
    """

    inputs: np.ndarray
    labels: np.ndarray
    subjects: np.ndarray
    paths: np.ndarray
    classes: list[str]


def load_split(
    source: ConfigLike,
    split: str = "train",
    overrides: Overrides = (),
    *,
    data: Arrays | None = None,
    plugins: Iterable[PathLike] = (),
) -> Split:
    """Read a split without augmentation, up to 8 GB of it.

    Args:
        source: A run folder or a config, of which only `[data]` is needed.
        split: `train`, `val` or `test`.
        overrides: As with `--set`.
        data: From `from_arrays` or `from_dataset`, in place of the files.
        plugins: Plugin files to execute, if the data set comes from one.
    """
    if split not in SPLITS:
        raise AugencError(f"The split is '{split}'. Write train, val or test.")
    if isinstance(source, Arrays):
        raise AugencError("The first argument is a run or a config, which may be {}. Pass the samples as `data=`.")
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        run = Run.open(source, registry := Registry(plugins))
        choice = evaluation_config(run, data, overrides, "cpu").data
    else:
        table = apply_overrides(table_of(source), overrides)
        registry, keys = Registry([*table.get("plugins", ()), *plugins]), table.get("data", {})
        if data is not None:
            registry.provide(data.dataset_class())
        choice = validate(DataChoice, keys if data is None else data.table(keys), "data")
    corpus = open_dataset(registry, choice).open(test=split == "test")
    samples = corpus.splits[split]
    if (size := 4 * len(samples) * torch.Size(corpus.spec.sample_shape).numel()) > MAX_BYTES:
        raise AugencError(
            f"The {split} split would take {size / 2**30:.0f} GB, and the limit is {MAX_BYTES >> 30}. "
            f"Lower {corpus.spec.handler.size_keys} in `overrides`."
        )
    inputs, texts = center_views(samples, corpus.spec), (samples.subjects.astype(str), samples.paths.astype(str))
    return Split(inputs.numpy(), samples.labels.numpy(), *texts, list(corpus.target.names))
