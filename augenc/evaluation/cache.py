"""Features, probes and results of earlier evaluations, beside the decoded data and under the same limit."""

import json
import logging
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load, save

from augenc import ranks
from augenc.config.models import DataChoice
from augenc.data.cache_space import DEFAULT_GB, CacheSpace, entries_folder
from augenc.errors import noting_warnings
from augenc.evaluation.answers import Answers, Top1
from augenc.evaluation.fingerprints import of_augenc, of_device
from augenc.evaluation.probes import Labelled, LinearProbe, fit_tuned
from augenc.evaluation.results import Result, with_each_top1
from augenc.files import replacing
from augenc.runs.code import fingerprint
from augenc.runs.tensors import Tensors

log = logging.getLogger("augenc")

ANSWERS = "\0answers"  # marks a `Top1` in JSON, where other keys may be users' class names


class Cache:
    """An entry is one file: a checksum, then JSON or safetensors. With a limit of 0, nothing is read or written."""

    def __init__(self, folder: Path | None = None, limit: int = 0) -> None:
        self.folder, self.limit = entries_folder(folder), limit
        self._probes: dict[str, LinearProbe] = {}

    @classmethod
    def of(cls, data: DataChoice) -> Self:
        folder = data.options.get("cache_dir")
        return cls(Path(folder) if folder else None, int(data.options.get("cache_gb", DEFAULT_GB) * 1e9))

    def tensors(self, key: Callable[[], Any], compute: Callable[[], Tensors]) -> Tensors:
        """What `compute` gives, or gave for the same key, on the CPU."""
        file = self._file("tensors", key)
        if stored := self._read(file):
            return load(stored)
        tensors = {name: tensor.cpu().contiguous() for name, tensor in compute().items()}
        self._write(file, lambda: save(tensors))
        return tensors

    def probe(self, data: Labelled, *arguments: Any) -> LinearProbe:
        """As `fit_tuned`, which several protocols ask for with the same features."""
        device = data[0].device

        def fit() -> Tensors:
            probe = fit_tuned(data, *arguments)
            return vars(probe) | {"decay": torch.tensor(probe.decay, dtype=torch.float64)}

        if (key := fingerprint(of_device(device), data, arguments)) not in self._probes:
            decay = float((tensors := self.tensors(lambda: key, fit)).pop("decay"))
            self._probes[key] = LinearProbe(decay=decay, **{name: each.to(device) for name, each in tensors.items()})
        return self._probes[key]

    def result(self, key: Callable[[], Any], compute: Callable[[], Result]) -> Result:
        """What `compute` gives and warns of, or did for the same key. A result with a `left_out` is not kept."""
        # An entry that was made while warnings were turned off has none to repeat.
        file = self._file(f"result {log.isEnabledFor(logging.WARNING)}", key)
        if stored := self._read(file):
            result, warnings = json.loads(stored, object_hook=_with_answers)
            for warning in warnings:
                log.warning(warning)
            return result
        with noting_warnings() as warnings:
            result = compute()
        if not result.get("left_out"):
            self._write(file, lambda: json.dumps([with_each_top1(result, _as_json), warnings]).encode())
        return result

    def _file(self, kind: str, key: Callable[[], Any]) -> Path | None:
        """None for what is not cached, which a key of None asks for."""
        if not self.limit or (found := key()) is None:
            return None
        return self.folder / f"scored-{fingerprint(kind, found, of_augenc(), ranks.count())}.u8"

    def _read(self, file: Path | None) -> bytes | None:
        if file is None:
            return None
        content = b""
        with suppress(OSError):
            content = file.read_bytes()
            os.utime(file)  # the longest unused is evicted first
        checksum, content = content[:4], content[4:]
        is_whole = bool(content) and checksum == _checksum(content)
        # Computing needs every rank, and each node may have a cache of its own.
        return content if ranks.summed(torch.tensor(int(is_whole))) == ranks.count() else None

    def _write(self, file: Path | None, encode: Callable[[], bytes]) -> None:
        if file is None or (ranks.count() > 1 and os.environ.get("LOCAL_RANK", "0") != "0"):
            return
        content = encode()
        with suppress(OSError):
            if self._space.reserve(4 + len(content)):
                with replacing(file, durable=False) as scratch, scratch.open("wb") as out:
                    out.writelines([_checksum(content), content])

    @cached_property
    def _space(self) -> CacheSpace:
        space = CacheSpace(self.folder, self.limit)
        space.take_stock(keep=())
        return space


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _as_json(top1: Top1) -> Any:
    return {"top1": float(top1), ANSWERS: [getattr(top1.answers, field.name).tolist() for field in fields(Answers)]}


def _with_answers(table: dict[str, Any]) -> Any:
    return Top1(table["top1"], Answers(*map(np.array, table[ANSWERS]))) if ANSWERS in table else table
