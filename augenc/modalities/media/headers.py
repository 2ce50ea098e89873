"""What the headers of a data set's files say. It is kept in one file of the cache, so that each is opened once."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load, save

from augenc import progress, ranks
from augenc.data.corpus import digest
from augenc.errors import AugencError
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.files import decoder_for, digests_of
from augenc.modalities.media.frames import Unreadable
from augenc.threads import in_threads

VERSION, FRAMES, MICROSECONDS, DIGEST, FORMER_DIGEST = range(COLUMNS := 5)
FILES_PER_TASK = 16
ROWS_PER_FILE = 8  # beyond this, the rows of earlier versions and of other splits are dropped


def read_header(path: Path, version: int) -> list[int]:
    frames, seconds = decoder_for(path).stated_length(path)
    return [version, frames, round(1e6 * seconds), *digests_of(path)]


def read_headers(paths: Sequence[Path], versions: Mapping[int, int], cache: FrameCache, source: Path) -> np.ndarray:
    """A row for each of the files that `source` lists, [N, COLUMNS]; of zeros if it cannot be read.

    `versions` has those that exist, by their place. Each rank opens only its share.
    """
    if ranks.differ(len(paths)) or ranks.differ(len(versions)):
        raise AugencError("The ranks find different numbers of samples. Give every node the same data.")
    name = f"headers-{digest(ascii(str(source)).encode()) % 2**64:016x}.index"
    stored, rows = _stored(cache.folder / name), np.zeros((len(paths), COLUMNS), np.int64)
    keys, ours = np.fromiter(versions, np.int64), np.fromiter(versions.values(), np.int64)
    is_stored = np.isin(ours, stored[:, VERSION])
    rows[keys[is_stored]] = stored[np.searchsorted(stored[:, VERSION], ours[is_stored])]
    own = ranks.own(len(paths))
    missing = [key for key in keys[~is_stored].tolist() if own.start <= key < own.stop]

    def read_some(first: int) -> int:
        for key in (some := missing[first : first + FILES_PER_TASK]):
            with suppress(Unreadable):
                rows[key] = read_header(paths[key], versions[key])
        return first + len(some)

    with progress.task("Indexing files", len(missing)) as update:
        for done in in_threads(read_some, range(0, len(missing), FILES_PER_TASK)):
            update(done, "")
    rows = ranks.gather(torch.from_numpy(rows[own]))[0].numpy()
    rows[keys, VERSION] = ours  # a copy on another node has another time
    if len(new := rows[keys[~is_stored & (rows[keys, FRAMES] > 0)]]):
        is_swollen = len(stored) > ROWS_PER_FILE * len(paths)
        both = np.concatenate([stored[np.isin(stored[:, VERSION], ours)] if is_swollen else stored, new])
        cache.write(name, save({"rows": both[both[:, VERSION].argsort()]}))
    return rows


def _stored(file: Path) -> np.ndarray:
    """Sorted by version."""
    try:
        return load(file.read_bytes())["rows"]
    except (FileNotFoundError, SafetensorError):
        return np.empty((0, COLUMNS), np.int64)
