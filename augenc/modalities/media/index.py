"""What the first decode of a file found, as the cache stores it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load, save

from augenc.modalities.media.files import digests_of
from augenc.modalities.media.frames import Landmarks, Scan, chosen_frames


@dataclass(frozen=True)
class Index:
    width: int
    height: int
    digest: int
    former_digest: int
    warning: str  # what is missing from a partly damaged file, or ""
    seconds: np.ndarray  # when each of the file's frames is shown, from 0; never falling
    chosen: np.ndarray  # the file's frame behind each position, after resampling
    landmarks: Landmarks

    @classmethod
    def of(cls, path: Path, scan: Scan, resample: int | None, rate: float | None) -> Self:
        chosen = chosen_frames(scan.seconds, resample, rate)
        return cls(scan.width, scan.height, *digests_of(path), scan.warning, scan.seconds, chosen, scan.landmarks)

    @property
    def frames(self) -> int:
        return len(self.seconds)

    @property
    def duration(self) -> float:
        """In seconds; the last frame is taken to last as long as the average one."""
        return float(self.seconds[-1]) * self.frames / max(1, self.frames - 1)

    def to_bytes(self) -> bytes:
        """Binary, since a long video's index is read with each of its views."""
        facts = [self.width, self.height, self.digest, self.former_digest, self.warning, self.landmarks.are_proven]
        arrays = {"seconds": self.seconds, "chosen": self.chosen}
        arrays |= {"stamps": self.landmarks.stamps, "key_frames": self.landmarks.key_frames}
        return save(arrays | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = load(content)
        width, height, digest, former_digest, warning, are_proven = json.loads(arrays["facts"].tobytes())
        landmarks = Landmarks(arrays["stamps"], arrays["key_frames"], are_proven)
        return cls(width, height, digest, former_digest, warning, arrays["seconds"], arrays["chosen"], landmarks)
