"""The bands and the range of values that a config leaves open, from a look at some training files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from augenc.errors import AugencError
from augenc.plugin.preparation import MAX_BANDS, lies_outside
from augenc.setup.pictures import NARROW, is_a_band, range_keys, some_values, span_of, spread
from augenc.threads import in_threads

CONTENT_KEYS = {"bands", "value_range", "detail_gain"}
HEADERS, DECODED, MEASURED = 32, 8, 200  # files; videos count as decoded, since opening one decodes a frame
FRAMES = 6  # of each of the first `HEADERS` videos that are measured
STRAYS = 1 / 16  # up to this share of odd files does not decide how the others are read
SIXTEEN_BITS = 65535
CHOOSE_BANDS = (
    "Choose the bands to read with data.bands, counting from 0 through all pages: [0, 1, 2] takes the first three. "
    "If the pages are moments in time, save each file as a video or a folder of frames."
)


@dataclass(frozen=True)
class BandLayout:
    """What the header of an image file says of its pages and bands. As text, it reads like "5 bands on 5 pages"."""

    file: Path
    page_sizes: Sequence[tuple[int, int]]
    bands: int  # on all pages, without alpha
    alphas: int
    is_deep: bool  # its values have more than 8 bits
    is_layered: bool  # it holds more than one grey or colour picture
    with_alpha: Callable[[], np.ndarray]  # decodes the first page that has alpha, [bands and alpha, H, W]

    def channels(self, with_alpha: bool = False) -> int:
        """How many channels all the bands make. One grey band fills three."""
        count = self.bands + with_alpha * self.alphas
        return 3 if count == 1 else count

    def __str__(self) -> str:
        pages = len(self.page_sizes)
        return f"{self.bands} band{'s' * (self.bands > 1)}" + f" on {pages} pages" * (pages > 1)


class PictureFile(Protocol):
    """An image or a video, as its decoder shows it. One that cannot be read raises `AugencError`."""

    def band_layout(self) -> BandLayout | None: ...

    def deep_frames(self, count: int, bands: Any, channels: int) -> Iterator[list[np.ndarray]]: ...


def looked_at(paths: Sequence[Path]) -> list[Path]:
    """The files on which `content_keys` depends."""
    return [path for count in (DECODED, HEADERS, MEASURED) for path in spread(paths, count)]


def content_keys(
    paths: Sequence[Path], open_file: Callable[[Path], PictureFile], bands: Any, value_range: Any, detail_gain: Any
) -> dict[str, Any]:
    """The `channels`, `bands`, `value_range` and `detail_gain` of an `InputSpec`. What the config gives, wins."""
    layouts, depths = [], []
    for path in spread(paths, HEADERS):
        with suppress(AugencError):
            if layout := open_file(path).band_layout():
                layouts.append(layout)
                depths.append(layout.is_deep)
    for path in spread(paths, DECODED):
        with suppress(AugencError):
            if not (video := open_file(path)).band_layout():
                depths.append(bool(list(video.deep_frames(1, None, 3))))
    keys = _band_keys(layouts, bands)
    given = {"value_range": None if value_range == "full" else value_range, "detail_gain": detail_gain}
    if value_range == "full" or not any(depths):
        return keys | given
    pictures, are_words = _measure(spread(paths, DECODED if value_range else MEASURED), open_file, **keys)
    if value_range:
        if sum(lies_outside(picture, **given) for picture in pictures) > len(pictures) / 2:
            raise AugencError(
                f"data.value_range: most files have no value within {list(value_range)}, so they would be "
                "blank. Give their own range, or have it measured with --set data.value_range=auto."
            )
        return keys | given
    if len(np.unique(np.hstack([[], *chain(*pictures)]))) < 2:
        return keys | given
    found = range_keys(pictures)
    # Pictures that use their 16 bits, or a few of them among 8-bit ones, are best left as a viewer shows them.
    enough = SIXTEEN_BITS / (2 if sum(depths) > len(depths) / 2 else NARROW)
    is_viewable = are_words and not found["detail_gain"] and span_of(found["value_range"]) > enough
    return keys | (given if is_viewable else found)


def _band_keys(layouts: Sequence[BandLayout], given: Any) -> dict[str, Any]:
    if given == "first" or not (given or layouts):
        return {"bands": None, "channels": 3}
    if given not in (None, "all"):
        return {"bands": given, "channels": len(given) if len(given) > 1 else 3}
    with_alpha = _alpha_is_a_band(layouts)
    if not (with_alpha or given) and sum(layout.is_layered for layout in layouts) <= STRAYS * len(layouts):
        return {"bands": None, "channels": 3}
    channels = Counter(layout.channels(with_alpha) for layout in layouts).most_common(1)[0][0] if layouts else 3
    usual = [layout for layout in layouts if layout.channels(with_alpha) == channels]
    odd = [layout for layout in layouts if layout.channels(with_alpha) != channels]
    if len(odd) > STRAYS * len(layouts):
        one, other = (f"{layout.file} has {layout}" for layout in (usual[0], odd[0]))
        raise AugencError(f"The images differ in their pages or bands: {one}, and {other}. {CHOOSE_BANDS}")
    if channels > MAX_BANDS:
        raise AugencError(f"{usual[0].file} has {usual[0]}, and the limit is {MAX_BANDS}. {CHOOSE_BANDS}")
    if uneven := [layout.file for layout in usual if len(set(layout.page_sizes)) > 1]:
        raise AugencError(f"The pages of {uneven[0]} differ in size. {CHOOSE_BANDS}")
    return {"bands": "all", "channels": channels}


def _alpha_is_a_band(layouts: Sequence[BandLayout]) -> bool:
    candidates, verdicts = [layout for layout in layouts if layout.alphas], []
    for layout in spread(candidates, DECODED) if len(candidates) >= (1 - STRAYS) * len(layouts) else ():
        with suppress(AugencError):
            values = layout.with_alpha()
            verdicts.append(is_a_band(values[:-1], values[-1]))
    return sum(verdicts) >= max(1, len(verdicts) / 4)  # it may look like alpha in some classes


def _measure(
    paths: Sequence[Path], open_file: Callable[[Path], PictureFile], bands: Any, channels: int
) -> tuple[list[list[np.ndarray]], bool]:
    """`some_values` of each band of some frames above 8 bits, and whether all are unsigned 16-bit integers."""
    in_depth = set(spread(paths, HEADERS))
    kinds: set[tuple[str, int]] = set()

    def measure(path: Path) -> list[list[np.ndarray]]:
        pictures = []
        with suppress(AugencError):
            for frame in open_file(path).deep_frames(FRAMES if path in in_depth else 1, bands, channels):
                kinds.update((band.dtype.kind, band.dtype.itemsize) for band in frame)
                pictures.append([some_values(band) for band in frame])
        return pictures

    return [picture for pictures in in_threads(measure, paths) for picture in pictures], kinds == {("u", 2)}
