"""Data sets of video or image files: a list of items becomes a corpus."""

import copy
import logging
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from augenc.data.accounts import Account
from augenc.data.cache import DEFAULT_GB, Cache, cache_key
from augenc.data.dataset import Corpus, DataOptions, Dataset
from augenc.data.listing import Item, example, item_rows, warn_of
from augenc.data.samples import Skipped
from augenc.data.segments import WHOLE, Segment, between, covered
from augenc.data.splits import SplitRows, split_options
from augenc.data.target import Classes, Target, kind_of
from augenc.errors import AugencError
from augenc.modalities.media.copies import find_copies
from augenc.modalities.media.files import MediaFile, file_duration, open_decoder, version_of
from augenc.modalities.media.frames import IMAGE_SUFFIXES
from augenc.modalities.media.reader import LazyMediaReader, MediaReader, has_segments, open_readers, with_source_size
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
    view_keys,
)
from augenc.setup.contents import content_keys, looked_at
from augenc.setup.names import SPLITS

log = logging.getLogger("augenc")

LONGEST_UNCUT, SPAN_SECONDS = 30, 4  # a video that lasts longer is labelled in spans of so many seconds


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
    cache_gb: float = Field(
        DEFAULT_GB, ge=0, description="The cache's limit. What does not fit is decoded when it is read."
    )

    @model_validator(mode="after")
    def _one_clock(self) -> Self:
        if self.resample and self.fps:
            raise ValueError("give `resample` or `fps`, not both")
        return self


class MediaDataset(Dataset):
    """A data set of video or image files. A subclass only lists them, in `items`."""

    modalities = {"video", "image"}
    Options = MediaOptions
    _is_lazy = False

    def items(self) -> Sequence[Item]:
        """Every file under `self.path`, with what is known of it."""
        raise NotImplementedError

    def unread(self) -> list[Skipped]:
        """What lies among the files but cannot be listed, such as a folder that may not be entered."""
        return []

    def classes(self) -> list[str]:
        """The classes in order. Default: the items' labels, sorted."""
        return list(Classes.of(item.label for item in self.listed).names)

    @property
    def target(self) -> Target:
        """What the items' labels are."""
        return kind_of(self.options).of_listed((item.label for item in self.listed), self.classes)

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
        """The bands and the range of values: as the options give them, or else as the training files suggest."""
        paths: list[Path] = []
        with suppress(AugencError):  # a spec needs no files, and `open` says what is wrong with their list
            paths = sorted({item.path for item in self.train_items or self.listed}, key=str)
        given = self.options.bands, self.options.value_range, self.options.detail_gain
        if not (versions := list(filter(None, map(version_of, looked_at(paths))))):
            return content_keys([], open_decoder, *given)
        cache, key = Cache(self.options.cache_dir), cache_key("contents", versions, given)
        if (found := cache.read_index(key)) is None:
            cache.write_index(key, found := content_keys(paths, open_decoder, *given))
        return found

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
        options, splits = self.options, np.array(self._splits)
        known = [item for item, split in zip(self.listed, splits, strict=True) if split != "test"]
        items, splits = (self.listed, splits) if test or not known else (known, splits[splits != "test"])
        spec = self.spec().model_copy(update={"source_size": options.source_size})
        spec = with_source_size(spec, [item.path for item in known or items])
        warn_of(unread := self.unread())
        files, reader = self.readers(items, spec, options.cache_gb, self._is_lazy)
        samples = reader.samples(items, self.target)
        usable, skipped, accounts = samples.keys.numpy(), files.skipped + unread, {}
        if spec.modality == "video" and not self._is_lazy:
            accounts["seconds"] = Account(_listed_seconds(files.files, items))
        if reader is not files:
            skipped += reader.skipped
            accounts["segments"] = Account(len(items), {"in a bad file": len(items) - len(samples)})
        if short := int((samples.lengths < spec.span).sum()):
            log.warning(f"{short} videos are shorter than a clip ({spec.span} frames). Their last frame is repeated.")
        if options.find_groups and not self._is_lazy:
            copies = self._copies if items is self.listed else find_copies([i.path for i in items], options.cache_dir)
            samples = replace(samples, copies=np.array(copies, dtype=object)[usable])
        by_split = {name: samples.subset(splits[usable] == name) for name in SPLITS}
        to_score = sum(item.label is not None for item, split in zip(items, splits, strict=True) if split == "test")
        details = [_details(file) for file in files.files]
        return Corpus(
            spec, samples.target, by_split, by_split["train"], skipped, details, listed_test=to_score, accounts=accounts
        )

    def open_to_train(self) -> Corpus:
        self._is_lazy = True  # not an argument, so that training also goes through a subclass's own `open`
        try:
            return self.open(False)
        finally:
            self._is_lazy = False

    def readers(
        self, items: Sequence[Item], spec: InputSpec, cache_gb: float, is_lazy: bool = False
    ) -> tuple[MediaReader, MediaReader]:
        """The reader of the items' files and that of the items, which is the same unless they are segments."""
        cache = Cache(self.options.cache_dir, cache_gb)
        if not is_lazy or has_segments(items):  # which frames a segment has is known only from its file's index
            return open_readers(items, spec, cache)
        reader = LazyMediaReader([item.path for item in items], spec, cache, self.path, self.options.max_skipped)
        return reader, reader

    def in_spans(self, labelled: Mapping[str, Sequence[Segment]]) -> Self:
        if self.modality != "video":
            return self
        spec, items, splits = self.spec(), [], []
        for item, split in zip(self.listed, self._splits, strict=True):
            spans = list(labelled.get(os.path.realpath(item.path), ())) if item.segment == WHOLE else []
            is_open = item.segment == WHOLE and not item.label and not spec.resample
            if is_open and (seconds := file_duration(item.path) or 0) > LONGEST_UNCUT:
                spans += between(spans, seconds, max(SPAN_SECONDS, spec.span / (spec.rate or math.inf)))
            items += [replace(item, segment=span, label=None) for span in sorted(spans)] or [item]
            splits += [split] * max(1, len(spans))
        cut = copy.copy(self)
        vars(cut).pop("_copies", None)
        cut.listed, cut._splits, cut._content_keys = items, splits, self._content_keys
        return cut

    def split_rows(self) -> SplitRows:
        return self._listed_rows().completed(split_options(self.options), lambda: self._copies)

    def _listed_rows(self) -> SplitRows:
        return item_rows(self.listed, self.path)

    @cached_property
    def _copies(self) -> list[str]:
        return find_copies([item.path for item in self.listed], self.options.cache_dir)

    def listed_splits(self) -> list[str]:
        """The split of each listed item."""
        return self.assigned_splits()

    def listing(self) -> tuple[list[str], list[str]]:
        return list(self.target.names), self._splits


def modality_of(paths: Sequence[Path]) -> Literal["video", "image"]:
    """The modality of most of these files, by their extensions."""
    stills = sum(path.suffix.lower() in IMAGE_SUFFIXES for path in paths)
    return "image" if stills > len(paths) / 2 else "video"


def _details(file: MediaFile) -> dict[str, Any]:
    """A file's entry for `augenc inspect`. It has a size only once it is decoded."""
    details = {"path": str(file.path), "frames": file.header.frames}
    return details | dict(zip(("width", "height"), file.size or (), strict=False))


def _listed_seconds(files: Sequence[MediaFile], items: Sequence[Item]) -> float:
    """How long the items last within `files`, with overlaps counted once."""
    segments: dict[Path, list[Segment]] = {}
    for item in items:
        segments.setdefault(item.path, []).append(item.segment)
    durations = {file.path: file.header.duration for file in files}
    return sum(covered(segments[path], seconds) for path, seconds in durations.items())
