"""Whether a folder holds videos, separate images, or videos that are folders of frames."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from augenc.errors import AugencError
from augenc.setup.layouts import shared_levels, without_splits
from augenc.setup.names import Guesses, natural_key

log = logging.getLogger("augenc")

CHOOSE = "Set data.modality to video if each folder is one video, or else to image."
LOOKED_AT, RUN, THUMBNAIL = 12, 4, 16  # folders, frames in a row of each, pixels
# How much neighbours may differ, as a share of how much pictures from two folders do.
BELOW_CLASSES, WITHOUT_CLASSES = 0.7, 0.3

Finding = Literal["frames", "unclear", "maybe frames", "images"]


def guess_modality(root: Path, videos: Sequence[Path], pictures: Sequence[Path]) -> tuple[str, bool, Guesses]:
    """Choose between the files below `root`: the modality, whether the pictures are frames, and the key to store."""
    kind, used, others = ("image", pictures, videos) if len(pictures) > len(videos) else ("video", videos, pictures)
    if others:
        log.warning(
            f"{root} holds both videos and images. Using its {len(used)} {kind} files "
            f"and not the other {len(others)}; set data.modality to choose."
        )
    verdict = _judge(root, pictures) if kind == "image" else None
    if verdict == "unclear":
        raise AugencError(f"Cannot tell whether {pictures[0].parent} holds the frames of a video. {CHOOSE}")
    if verdict == "maybe frames":
        log.warning(f"Reading {pictures[0].parent} and the like as separate images, but they may be frames. {CHOOSE}")
    if verdict != "frames":
        return kind, False, {"modality": (kind, "")}
    comment = 'each folder of numbered frames is one video; "image" reads them one by one'
    return "video", True, {} if videos else {"modality": ("video", comment)}  # that key would choose the video files


def by_folder(pictures: Sequence[Path]) -> dict[Path, list[Path]]:
    folders: dict[Path, list[Path]] = {}
    for picture in pictures:
        folders.setdefault(picture.parent, []).append(picture)
    return folders


def _is_numbered(files: Sequence[Path]) -> bool:
    """Whether nearly all names differ only in their last number."""
    patterns = [re.sub(r"\d+(?=\D*$)", "/", file.stem) for file in files]
    usual = patterns[len(patterns) // 2]
    return "/" in usual and patterns.count(usual) > max(1, 0.7 * len(files))


def frame_folders(pictures: Sequence[Path]) -> list[Path]:
    """The folders of these pictures, if the names in most of them are numbered like frames; else none."""
    folders = by_folder(pictures)
    return list(folders) if 2 * sum(map(_is_numbered, folders.values())) > len(folders) else []


def _judge(root: Path, pictures: Sequence[Path]) -> Finding:
    """Say what the pictures below `root` are.

    Frames are numbered, equally sized and like their neighbours, in folders that lie below the classes.
    """
    folders = by_folder(pictures)
    numbered = [files for files in folders.values() if _is_numbered(files)]
    if len(numbered) < max(2, 0.8 * len(folders)):
        return "images"
    runs = [run for files in numbered[:: -(-len(numbered) // LOOKED_AT)] if (run := _middle_run(files)) is not None]
    if len(runs) < max(2, 0.6 * min(len(numbered), LOOKED_AT // 2)):
        return "images"
    near = np.median([np.median(np.abs(np.diff(run, axis=0)).mean(axis=(1, 2, 3))) for run in runs])
    far = np.mean([np.abs(one[0] - other[0]).mean() for one, other in pairwise(runs)])
    found = without_splits(root, {folder.relative_to(root).parts for folder in folders}, at_any_level=True)
    chains = [chain for _, chain in found.values()]
    named = "frame" in numbered[0][0].name.lower()
    if np.median([len(chain) for chain in chains]) - shared_levels(chains) < 2:
        return "maybe frames" if named or 0 < near < WITHOUT_CLASSES * far else "images"
    return "frames" if named or near < BELOW_CLASSES * far else "unclear"


def _middle_run(files: Sequence[Path]) -> np.ndarray | None:
    """Thumbnails [RUN, H, W, C] of neighbours, if they can be read and are equally sized."""
    first = max(0, (len(files) - RUN) // 2)
    sizes, thumbnails = set(), []
    with suppress(Exception):  # a bad file is reported when it is decoded
        for file in sorted(files, key=lambda file: natural_key(file.name))[first : first + RUN]:
            with Image.open(file) as image:
                sizes.add(image.size)
                image.draft("RGB", (THUMBNAIL, THUMBNAIL))
                mode = "F" if image.mode[0] in "IF" else "RGB"  # RGB would clip values above 8 bits
                small = image.convert(mode).resize((THUMBNAIL,) * 2, Image.Resampling.BOX)
                thumbnails.append(np.atleast_3d(np.asarray(small)))
        return np.array(thumbnails, float) if len(sizes) == 1 else None
    return None
