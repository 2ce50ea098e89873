"""Public video data sets, in their official layouts. A listed video that is not there is skipped and counted."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from augenc.data.dataset import Dataset
from augenc.data.listing import Item, find_files, folder_items
from augenc.data.samples import Skipped
from augenc.errors import AugencError
from augenc.files import read_text
from augenc.modalities.media.dataset import MediaDataset, MediaOptions
from augenc.modalities.media.frames import VIDEO_SUFFIXES
from augenc.modalities.media.listed import FolderContents
from augenc.plugin.hooks import hookimpl
from augenc.setup.headers import named_table
from augenc.setup.layouts import NotFound, locate
from augenc.setup.names import SPLIT_NAMES


def parse_list(file: Path, pattern: str, example: str) -> Iterator[tuple[str, ...]]:
    """The groups of `pattern` in each line that is not empty."""
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        if match := re.fullmatch(pattern, line.strip()):
            yield match.groups("")
        elif line.strip():
            raise AugencError(
                f"{file}, line {number}: found {line.strip()!r:.80}, but expected a line like '{example}'."
            )


class ListedOptions(MediaOptions):
    lists_dir: Path | None = Field(None, description="The folder of the official lists, if it is not below `path`.")


class Listed(MediaDataset):
    modalities = {"video"}
    Options = ListedOptions

    def lists(self, *patterns: str) -> Path:
        return locate(self.options.lists_dir or self.path, patterns, f"the lists of {self.name} (see data.lists_dir)")

    def videos(self, *patterns: str) -> Path:
        try:
            return locate(self.path, patterns, f"the videos of {self.name}")
        except NotFound:
            return self.path  # every listed video then counts as missing


class ThreeSplitsOptions(ListedOptions):
    split: Literal[1, 2, 3, "all"] = Field(1, description="1, 2 or 3. In `evaluate`, `all` gives their mean.")


class ThreeSplits(Listed):
    Options = ThreeSplitsOptions

    @property
    def number(self) -> int:
        if self.options.split == "all":
            raise AugencError('data.split: "all" is for `evaluate`. Training reads one split: 1, 2 or 3.')
        return self.options.split

    def editions(self) -> dict[str, Dataset]:
        if self.options.split != "all":
            return super().editions()
        return {str(n): self.with_keys({"split": n}) for n in (1, 2, 3)}


class Ucf101(ThreeSplits):
    """UCF101 (Soomro et al., 2012), with `ucfTrainTestlist`. Validation holds out whole groups of clips."""

    name = "ucf101"
    signature = "classInd.txt"

    def items(self) -> list[Item]:
        lists, root = self.lists("classInd.txt"), self.videos("*/v_*_g??_c??.avi")
        items = []
        for split in ("train", "test"):
            file = lists / f"{split}list0{self.number}.txt"
            for label, name in parse_list(file, r"([^/]+)/(.+\.\w+)(?:\s+\d+)?", "Archery/v_Archery_g08_c01.avi 3"):
                items.append(Item(root / label / name, label, split, re.sub(r"_c\d+\.\w+$", "", name)))
        return items


class Hmdb51(ThreeSplits):
    """HMDB51 (Kuehne et al., 2011), with `testTrainMulti_7030_splits`. Unused videos are left out."""

    name = "hmdb51"
    signature = "*_test_split1.txt"

    def items(self) -> list[Item]:
        suffix = f"_test_split{self.number}.txt"
        files = sorted(self.lists(f"*{suffix}").glob(f"[!.]*{suffix}"))
        labels = [file.name.removesuffix(suffix) for file in files]
        root = self.videos(*(f"{label}/*.avi" for label in labels[:3]))
        return [
            Item(root / label / name, label, "train" if flag == "1" else "test")
            for file, label in zip(files, labels, strict=True)
            for name, flag in parse_list(file, r"(.+?)\s+([012])", "clip.avi 1")
            if flag != "0"
        ]


class Kinetics(Listed):
    """Kinetics (Kay et al., 2017): its CSV lists, with videos named by YouTube id; or class folders without lists."""

    name = "kinetics"
    _unread: Sequence[Skipped] = ()

    def unread(self) -> list[Skipped]:
        return list(self._unread)

    def items(self) -> list[Item]:
        try:
            lists = self.lists("*val.csv", "validate.csv", "*[0-9]_validat*.csv")
        except NotFound:
            if self.options.lists_dir:
                raise
            folder = FolderContents(self.path, self.options.modality)
            self._unread = folder.unread()
            return folder_items(self.path, folder.samples)
        files = find_files(self.path, VIDEO_SUFFIXES)
        by_name = {file.stem: file for file in files}
        items = []
        for file in sorted(lists.glob("[!.]*.csv")):
            split = SPLIT_NAMES.get(re.split(r"[-_]", file.stem.lower())[-1])
            if split is None:
                continue
            table = named_table(file, ["youtube_id"])
            for _, cells in table.rows():
                row = dict(zip(table.columns, cells, strict=True))
                stem = "_".join([row["youtube_id"], *(row.get(key, "").zfill(6) for key in ("time_start", "time_end"))])
                path = by_name.get(stem) or by_name.get(row["youtube_id"]) or self.path / split / f"{stem}.mp4"
                items.append(Item(path, row.get("label") or None, split))
        return items


class SomethingV1(Listed):
    """Something-Something v1 (Goyal et al., 2017): a folder of JPEG frames per video. Its test list has no labels."""

    name = "ssv1"
    signature = "something-something-v1-labels.csv"

    def items(self) -> list[Item]:
        root = self.videos("[0-9]*/*.jpg")
        return [
            Item(root / number, label or None, split)
            for file, split in _by_split(self.lists("something-something-v1-labels.csv"), "{}.csv")
            for number, label in parse_list(file, r"(\d+)(?:;(.+))?", "85;Holding something")
        ]


class SomethingV2(Listed):
    """Something-Something v2: WebM files and JSON lists. Its test list has no labels."""

    name = "ssv2"
    signature: ClassVar[str | None] = "something-something-v2-validation.json"

    @cached_property
    def root(self) -> Path:
        return self.videos("[0-9]*.webm")

    def items(self) -> list[Item]:
        return [
            item
            for file, split in _by_split(self.lists("*-v2-validation.json", "validation.json"), "{}.json")
            for item in self.read(file, split)
        ]

    def read(self, file: Path, split: str) -> list[Item]:
        try:
            entries: Any = json.loads(read_text(file))
            labels = [re.sub(r"[][]", "", entry.get("template", "")) or None for entry in entries]
            return [
                Item(self.root / f"{int(e['id'])}.webm", label, split) for e, label in zip(entries, labels, strict=True)
            ]
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
            raise AugencError(f"{file} is not a list of videos with an `id` ({error!r}). Download it again.") from None


class SomethingElseOptions(ListedOptions):
    subset: Literal["base", "5shot", "10shot"] = Field(
        "base", description="The `base` classes to pre-train on, or the novel ones as `5shot` or `10shot`."
    )


class SomethingElse(SomethingV2):
    """The few-shot splits of Something-Else (Materzynska et al., 2020), on the videos of Something-Something v2."""

    name = "something_else"
    signature = None
    Options = SomethingElseOptions

    def items(self) -> list[Item]:
        subset = self.options.subset
        name = "base_{}_set.json" if subset == "base" else f"finetune_{subset}_{{}}.json"
        lists = self.lists(name.format("training"))
        return self.read(lists / name.format("training"), "train") + self.read(lists / name.format("validation"), "val")


def _by_split(folder: Path, pattern: str) -> Iterator[tuple[Path, str]]:
    for word in ("train", "validation", "test"):
        name = pattern.format(word)
        files = [*folder.glob(f"something-something-v?-{name}"), *folder.glob(name)]
        yield from ((file, SPLIT_NAMES[word]) for file in files[:1])


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Ucf101, Hmdb51, Kinetics, SomethingV1, SomethingV2, SomethingElse]
