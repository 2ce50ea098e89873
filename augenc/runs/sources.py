"""What a run trains on, sample by sample, and how the data has changed since."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from augenc.data.samples import Samples
from augenc.data.target import UNLABELLED
from augenc.errors import some_of
from augenc.migrations import digests_as_stored
from augenc.tensor_files import Tensors


@dataclass(frozen=True)
class Changes:
    """Names of files. One that moved to another split counts as missing or as added."""

    changed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        return "; ".join(f"{sort}: {some_of(names)}" for sort, names in vars(self).items() if names)


@dataclass(frozen=True)
class SampleList:
    """N samples in the order that training draws from.

    Attributes:
        digests: A hash of each one's source, [N]. Windows of one recording share theirs.
        labels: The class that training is told, or -1, [N].
        files: Indices into `names`, [N].
        names: The files, relative to the data.
        paths: Where each sample's file is now, [N]. They are not stored.
    """

    digests: Tensor
    labels: Tensor
    files: Tensor
    names: list[str]
    paths: Sequence[str] = ()

    @classmethod
    def of(cls, samples: Samples, data_path: str | None, with_labels: bool) -> Self:
        root = (
            "" if data_path is None else f"{data_path if Path(data_path).is_dir() else Path(data_path).parent}{os.sep}"
        )
        numbers: dict[str, int] = {}
        files = torch.tensor([numbers.setdefault(str(path), len(numbers)) for path in samples.paths], dtype=torch.long)
        labels = samples.target.codes(samples.labels) if with_labels else torch.full((len(samples),), UNLABELLED)
        return cls(samples.digests, labels, files, [path.removeprefix(root) for path in numbers], list(samples.paths))

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        return cls(tensors["digests"], tensors["labels"], tensors["files"], json.loads(bytes(tensors["names"].numpy())))

    def tensors(self) -> Tensors:
        names = torch.from_numpy(np.frombuffer(json.dumps(self.names).encode(), np.uint8).copy())
        return {"digests": self.digests, "labels": self.labels, "files": self.files, "names": names}

    def names_at(self, rows: Tensor | Sequence[int]) -> list[str]:
        return sorted({self.names[number] for number in self.files[rows].tolist()})

    def _as_known_to(self, earlier: Self) -> Self:
        return replace(self, digests=digests_as_stored(self.digests, self.paths, earlier.digests))

    def _rows_by_source(self) -> dict[int, list[int]]:
        rows: dict[int, list[int]] = {}
        digests, names = self.digests.tolist(), [self.names[number] for number in self.files.tolist()]
        for row in sorted(range(len(names)), key=names.__getitem__):  # so that copies of one file pair up by name
            rows.setdefault(digests[row], []).append(row)
        return rows

    def changes_since(self, earlier: Self) -> Changes:
        now, then = self._as_known_to(earlier)._rows_by_source(), earlier._rows_by_source()
        came: set[str] = set()
        went: set[str] = set()
        for source in now.keys() | then.keys():
            if len(ours := now.get(source, [])) != len(theirs := then.get(source, [])):
                new, old = set(self.names_at(ours)), set(earlier.names_at(theirs))
                came |= new if new == old else new - old
                went |= old - new
        changed = (came & set(earlier.names)) | (went & set(self.names))
        return Changes(sorted(changed), sorted(went - changed), sorted(came - changed))

    def relabelled_since(self, earlier: Self) -> list[tuple[str, int, int]]:
        """The files whose samples are the same but have another label: the name, the old label and the new."""
        then, old, new = earlier._rows_by_source(), earlier.labels.tolist(), self.labels.tolist()
        found = {
            (self.names[self.files[row]], old[before], new[row])
            for source, rows in self._as_known_to(earlier)._rows_by_source().items()
            if len(rows) == len(then.get(source, ()))
            for row, before in zip(rows, then[source], strict=True)
            if old[before] != new[row]
        }
        return sorted(found)

    def rows_in_order_of(self, earlier: Self) -> Tensor:
        """Where each of the earlier samples is now, [N]. Both lists must hold the same samples."""
        now = self._as_known_to(earlier)._rows_by_source()
        pairs = (
            pair for source, rows in earlier._rows_by_source().items() for pair in zip(rows, now[source], strict=True)
        )
        return torch.tensor([row for _, row in sorted(pairs)])
