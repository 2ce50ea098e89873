"""Data sets of video or image files: a list of items becomes a corpus."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from augenc.data.accounts import Account
from augenc.data.corpus import UNLABELLED, Corpus, DataOptions, Dataset, Samples, Skipped, class_names
from augenc.data.listing import Item, example, item_rows, warn_of
from augenc.data.segments import WHOLE, Segment, covered
from augenc.data.split_options import split_options
from augenc.data.splits import SPLITS, Rows
from augenc.data.whole import SOURCE_MARGIN
from augenc.errors import AugencError
from augenc.modalities.image import decoding as images
from augenc.modalities.media.cache import FrameCache
from augenc.modalities.media.contents import content_keys
from augenc.modalities.media.copies import find_copies
from augenc.modalities.media.files import decoder_for, require_file
from augenc.modalities.media.frames import Unreadable
from augenc.modalities.media.lazy import LazyMediaReader
from augenc.modalities.media.reader import MediaReader
from augenc.modalities.media.segments import SegmentReader
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import (
    Bands,
    CenterCrop,
    DetailGain,
    Gamma,
    Levels,
    Region,
    ValueRange,
    preparation_of,
    region_size,
    side_of,
    view_keys,
)

log = logging.getLogger("augenc")

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov"}
    | {".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"}
)
PROBED_FILES = 8


class MediaOptions(DataOptions):
    path: Path = Field(description="The data. Relative to the config file; with `--set`, to the working directory.")
    modality: Literal["video", "image"] | None = Field(None, description="Default: by the files' extensions.")
    size: int = Field(112, ge=4, le=4096, description="The side of a view, in pixels.")
    frames: int = Field(8, ge=1, le=4096, description="Video: frames in a clip.")
    stride: int = Field(2, ge=1, description="Video: the distance between a clip's frames.")
    resample: int | None = Field(None, ge=1, le=100_000, description="Video: first resample each to this many frames.")
    fps: float | None = Field(None, gt=0, le=1000, description="Video: first resample each to this frame rate.")
    source_size: int | None = Field(
        None,
        ge=4,
        le=8192,
        description="The side to decode at; with `center_crop`, the short one. Default: 1.5 × `size`, at most that of "
        "the files.",
    )
    center_crop: CenterCrop = None
    gamma: Gamma = None
    levels: Levels = None
    region: Region = None
    bands: Bands = None
    value_range: ValueRange = None
    detail_gain: DetailGain = None
    cache_dir: Path | None = Field(None, description="Default: `$AUGENC_CACHE`, else the user's cache folder.")
    cache_gb: float = Field(20, ge=0, description="The cache's limit. What does not fit is decoded when it is read.")

    @model_validator(mode="after")
    def _one_clock(self) -> Self:
        if self.resample and self.fps:
            raise ValueError("give `resample` or `fps`, not both")
        return self


class MediaDataset(Dataset):
    """A data set of video or image files. A subclass only lists them, in `items`."""

    modalities = {"video", "image"}
    Options = MediaOptions

    def items(self) -> Sequence[Item]:
        """Every file under `self.path`, with what is known of it."""
        raise NotImplementedError

    def unread(self) -> list[Skipped]:
        """What lies among the files but cannot be listed, such as a folder that may not be entered."""
        return []

    def guessed_keys(self) -> dict[str, tuple[Any, str]]:
        """For `augenc init`: keys of `[data]` that the layout suggests, each with its value and a comment."""
        return {}

    def classes(self) -> list[str]:
        """The classes in order. Default: the items' labels, sorted."""
        return class_names(item.label for item in self.listed)

    @cached_property
    def listed(self) -> Sequence[Item]:
        if not self.path.exists():
            raise AugencError(f"data.path: {self.path} does not exist. Give the right one with --set data.path=...")
        if not (items := self.items()):
            raise AugencError(
                f"data.path: there are no videos or images in {self.path}. Check the path and data.kind."
                + example(self.unread())
            )
        return items

    @cached_property
    def _listed_modality(self) -> str:
        return modality_of([item.path for item in self.listed])

    @property
    def modality(self) -> str:
        return "video" if self.modalities == {"video"} else self.options.modality or self._listed_modality

    @cached_property
    def _splits(self) -> list[str]:
        return self.listed_splits()

    @property
    def train_items(self) -> list[Item]:
        return [item for item, split in zip(self.listed, self._splits, strict=True) if split == "train"]

    @cached_property
    def _content_keys(self) -> dict[str, Any]:
        items: Sequence[Item] = []
        with suppress(AugencError):  # a spec needs no files, and `open` says what is wrong with their list
            items = self.train_items or self.listed
        return content_keys([item.path for item in items], self.options)

    def spec(self) -> InputSpec:
        options, modality = self.options, self.modality
        keys = preparation_of(options) | view_keys(options.center_crop) | self._content_keys
        spec = InputSpec(modality=modality, size=options.size, **keys)
        if modality == "image":
            return spec
        clock = {"frames": options.frames, "stride": options.stride, "resample": options.resample, "rate": options.fps}
        spec = spec.model_copy(update=clock)
        if options.resample and options.resample < spec.span:
            raise AugencError(
                f"data.resample: {options.resample} frames are too few for a clip of {options.frames} frames at "
                f"stride {options.stride}, which spans {spec.span}. Raise it, or lower data.frames or data.stride."
            )
        return spec

    def open(self, test: bool = True) -> Corpus:
        return self._open(test, is_lazy=False)

    def _open(self, test: bool, is_lazy: bool) -> Corpus:
        options, classes, splits = self.options, self.classes(), np.array(self._splits)
        known = [item for item, split in zip(self.listed, splits, strict=True) if split != "test"]
        items, splits = (self.listed, splits) if test or not known else (known, splits[splits != "test"])
        source_size = options.source_size or self._source_size(known or items)
        spec = self.spec().model_copy(update={"source_size": source_size})
        warn_of(unread := self.unread())
        files, reader = self.readers(items, spec, options.cache_gb, is_lazy)
        samples, skipped = samples_of(reader, items, classes), files.skipped + unread
        accounts = {"seconds": _seconds(files, items)} if spec.modality == "video" and not is_lazy else {}
        if isinstance(reader, SegmentReader):
            warn_of(reader.skipped)
            skipped += reader.skipped
            samples = replace(samples, segments=np.array([items[key].segment for key in reader.usable]))
            accounts["segments"] = Account(len(items), {"in a bad file": len(items) - len(samples)})
        elif files.former_digests != files.digests:
            samples = replace(samples, former_digests=torch.tensor([files.former_digests[k] for k in files.usable]))
        if short := int((samples.lengths < spec.span).sum()):
            log.warning(f"{short} videos are shorter than a clip ({spec.span} frames). Their last frame is repeated.")
        if not is_lazy and split_options(options).find_groups:
            copies = self._copies if items is self.listed else find_copies([i.path for i in items], options.cache_dir)
            samples = replace(samples, copies=np.array(copies, dtype=object)[reader.usable])
        by_split = {name: samples.subset(torch.from_numpy(splits[reader.usable] == name)) for name in SPLITS}
        details = [{"path": str(files.paths[key]), **files.details[key]} for key in files.usable]
        to_score = sum(item.label is not None for item, split in zip(items, splits, strict=True) if split == "test")
        return Corpus(
            spec, classes, by_split, by_split["train"], skipped, details, listed_test=to_score, accounts=accounts
        )

    def open_to_train(self) -> Corpus:
        if type(self).open is not MediaDataset.open:  # it may count on decoded files
            return self.open(False)
        return self._open(test=False, is_lazy=True)

    def readers(
        self, items: Sequence[Item], spec: InputSpec, cache_gb: float, is_lazy: bool = False
    ) -> tuple[MediaReader, MediaReader | SegmentReader]:
        """That of the items' files, and that of the items, which is the same unless they are segments."""
        has_segments, paths = any(item.segment != WHOLE for item in items), [item.path for item in items]
        cached = spec.model_copy(update={"resample": None, "rate": None}) if has_segments else spec
        cache = FrameCache(self.options.cache_dir, int(cache_gb * 1e9), cached)
        if has_segments:  # which frames a segment has is known only from its file's index
            return (files := MediaReader(list(dict.fromkeys(paths)), cache)), SegmentReader(files, items, spec)
        files = (
            LazyMediaReader(paths, cache, self.path, self.options.max_skipped) if is_lazy else MediaReader(paths, cache)
        )
        return files, files

    def split_rows(self) -> Rows:
        rows = item_rows(self.listed, self.path, getattr(self.options, "root", None))
        return rows.completed(split_options(self.options), lambda: self._copies)

    @cached_property
    def _copies(self) -> list[str]:
        return find_copies([item.path for item in self.listed], self.options.cache_dir)

    def listed_splits(self) -> list[str]:
        """The split of each listed item."""
        return self.assigned_splits()

    def listing(self) -> tuple[list[str], list[str]]:
        return self.classes(), self._splits

    def _source_size(self, items: Sequence[Item]) -> int:
        sides = []
        for item in items[:: max(1, len(items) // PROBED_FILES)]:
            with suppress(Unreadable):
                require_file(item.path)
                width, height = decoder_for(item.path).displayed_size(item.path)
                sides.append(side_of(*region_size(width, height, self.options.region), self.options.center_crop))
        wanted = round(SOURCE_MARGIN * self.options.size)
        return min(wanted, max(sides, default=wanted))


def modality_of(paths: Sequence[Path]) -> Literal["video", "image"]:
    stills = sum(path.suffix.lower() in images.SUFFIXES for path in paths)
    return "image" if stills > len(paths) / 2 else "video"


def _seconds(files: MediaReader, items: Sequence[Item]) -> Account:
    """Of the listed parts of the files that can be read."""
    segments: dict[Path, list[Segment]] = {}
    for item in items:
        segments.setdefault(item.path, []).append(item.segment)
    durations = {files.paths[key]: seconds for key, seconds in files.durations.items()}
    return Account(sum(covered(segments[path], seconds) for path, seconds in durations.items()))


def samples_of(reader: MediaReader | SegmentReader, items: Sequence[Item], classes: Sequence[str]) -> Samples:
    usable = [items[key] for key in reader.usable]
    index: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
    return Samples(
        reader,
        keys=torch.tensor(reader.usable),
        lengths=torch.tensor([reader.length(key) for key in reader.usable]),
        labels=torch.tensor([index.get(item.label, UNLABELLED) for item in usable]),
        paths=np.array([str(item.path) for item in usable], dtype=object),
        subjects=np.array([item.subject for item in usable], dtype=object),
        digests=torch.tensor([reader.digests[key] for key in reader.usable]),
    )
