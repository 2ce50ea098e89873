"""Fixed preparation of pixels, before any augmentation.

Readers choose the bands, bring their values to 8 bits and cut the region. `render` changes the tone.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from augenc.errors import AugencError

if TYPE_CHECKING:
    from torch import Tensor

PREPARATION_KEYS = ("gamma", "levels", "region", "bands", "value_range", "detail_gain")
MAX_BANDS = 32
LEVEL_VALUES = 1 << 16  # about so many values of a band give its level
SMALLEST_SPAN = 0.01  # of the levels, and of a region's side

Edges = tuple[float, float, float, float]  # left, top, right, bottom, in shares of the frame
Knots = tuple[float, ...]  # rising values that become evenly spaced greys, from black to white


def _spans(form: str, count: int, example: str) -> tuple[BeforeValidator, AfterValidator]:
    """Checks of a list of `count` shares, whose first half holds the starts and whose second the ends."""

    def counted(value: Any) -> Any:
        if value is not None and not (isinstance(value, list | tuple) and len(value) == count):
            raise ValueError(f"give {form}, such as {example}")
        return value

    def ordered(value: tuple[float, ...] | None) -> tuple[float, ...] | None:
        for start, end in zip(value[: count // 2], value[count // 2 :], strict=True) if value else ():
            if not (0 <= start <= 1 and 0 <= end <= 1):
                raise ValueError(f"give {form} as shares from 0 to 1, such as {example}")
            if round(end - start, 9) < SMALLEST_SPAN:
                raise ValueError(f"in {form}, {end:g} must exceed {start:g} by at least {SMALLEST_SPAN}")
        return value

    return BeforeValidator(counted), AfterValidator(ordered)


Gamma = Annotated[
    float | None, Field(ge=0.1, le=10, description="Pixels: raise them to the power 1 / `gamma`. Above 1 brightens.")
]
Levels = Annotated[
    tuple[float, float] | None,
    *_spans("[low, high]", 2, "[0.3, 0.7]"),
    Field(description="Pixels: `[low, high]`, from 0 to 1, become black and white. Comes before `gamma`."),
]
Region = Annotated[
    Edges | None,
    *_spans("[left, top, right, bottom]", 4, "[0.5, 0, 1, 0.5]"),
    Field(description="Pixels: read only `[left, top, right, bottom]`, in shares of the frame."),
]


def _checked_range(value: Any) -> Any:
    if value in (None, "auto", "full"):
        return None if value == "auto" else value
    is_list = isinstance(value, list | tuple) and value
    for knots in value if is_list and isinstance(value[0], list | tuple) else [value]:
        are_numbers = isinstance(knots, list | tuple) and all(isinstance(knot, int | float) for knot in knots)
        if not (are_numbers and len(knots) > 1 and all(low < high for low, high in pairwise(knots))):
            raise ValueError('give rising values, such as [0, 4095], or such a list for each band, or "full"')
    return value


def _checked_bands(value: Any) -> Any:
    is_list = isinstance(value, list | tuple) and all(type(number) is int and number >= 0 for number in value)
    if not (0 < len(value) <= MAX_BANDS if is_list else value in (None, "all", "first")):
        raise ValueError(f'give "all", "first", or up to {MAX_BANDS} numbers from 0, such as [0, 1, 2]')
    return value


CenterCrop = Annotated[
    float | None,
    Field(
        gt=0,
        le=1,
        description="Pixels: keep the aspect, and evaluate on a centre square of this share of the short side. "
        "Default: the whole frame, stretched to a square.",
    ),
]
Bands = Annotated[
    tuple[int, ...] | Literal["all", "first"] | None,
    BeforeValidator(_checked_bands),
    Field(
        description='Images: the bands that become channels, counted from 0 through all pages; `"all"`; or `"first"` '
        "for the first page as a viewer shows it. Default: all that the training files have."
    ),
]
ValueRange = Annotated[
    Knots | tuple[Knots, ...] | Literal["full"] | None,
    BeforeValidator(_checked_range),
    Field(
        description="Pixels above 8 bits: `[low, high]`, in their own units, become black and white. Further values "
        'between them become evenly spaced greys, and each band may have its own list. `"full"` keeps the top 8 of '
        "16 bits. Default: measured on training data."
    ),
]
DetailGain = Annotated[
    float | None,
    Field(
        ge=1,
        description="Pixels above 8 bits: multiply each value's distance from its frame's mean by this, before "
        "`value_range`. If that is measured, so is this.",
    ),
]


def view_keys(center_crop: float | None) -> dict[str, Any]:
    """The fields of an `InputSpec` for a config's `center_crop`. Without one, a view shows the whole frame."""
    return {"center_crop": center_crop or 1.0, "stretch": center_crop is None}


def side_of(width: int, height: int, center_crop: float | None) -> int:
    """The side of a square that holds all the detail of a frame that is stretched, or else cut, to it."""
    return min(width, height) if center_crop else max(width, height)


def preparation_of(source: BaseModel) -> dict[str, Any]:
    """The keys that prepare pixels, among a `[data]` table's options or in an `InputSpec`."""
    return {key: value for key, value in source if key in PREPARATION_KEYS}


def without_extremes(values: np.ndarray) -> np.ndarray:
    """Finite values, without the lowest and the highest, which may mean "no reading". All, if there are no others."""
    inner = values[(values > values.min()) & (values < values.max())]
    return inner if len(inner) else values


def with_detail_gain(values: np.ndarray, gain: float | None) -> np.ndarray:
    """One band of a frame, with its level kept and its contrast multiplied.

    The level is the mean of the middle 80% of its values `without_extremes`.
    """
    if not gain or not len(finite := values[np.isfinite(values)]):
        return values
    inner = without_extremes(finite)
    ordered = np.sort(inner[:: 1 + 2 * (len(inner) // (2 * LEVEL_VALUES))])
    level = ordered[len(ordered) // 10 : len(ordered) - len(ordered) // 10].mean(dtype=np.float64)
    return level + gain * (values.astype(np.float64) - level)


def _knots_of(value_range: Any, band: int) -> Knots:
    if not isinstance(value_range[0], list | tuple):
        return value_range
    if band >= len(value_range):
        raise AugencError(f"data.value_range has {len(value_range)} lists, and the pictures more bands. Add one each.")
    return value_range[band]


def quantised(values: np.ndarray, band: int, value_range: Any, detail_gain: float | None) -> np.ndarray:
    """Band number `band` of a frame, [H, W], as uint8. NaN becomes black."""
    if values.dtype == np.uint8:
        return values
    knots = _knots_of(value_range, band)
    greys = np.interp(with_detail_gain(values, detail_gain), knots, np.linspace(0.5, 255.5, len(knots)))
    return np.nan_to_num(greys, copy=False).astype(np.uint8)


def lies_outside(bands: Sequence[np.ndarray], value_range: Any, detail_gain: float | None) -> bool:
    """True if a frame has contrast, and all of it is lost because its values lie beyond the range."""
    has_contrast = False
    for number, band in enumerate(bands):
        values, knots = with_detail_gain(band[np.isfinite(band)], detail_gain), _knots_of(value_range, number)
        if band.dtype == np.uint8 or ((values > knots[0]) & (values < knots[-1])).any():
            return False
        has_contrast |= len(np.unique(values)) > 2
    return has_contrast


def toned(pixels: "Tensor", levels: tuple[float, float] | None, gamma: float | None) -> "Tensor":
    """Apply `levels` and then `gamma` to floats in [0, 1], of any shape."""
    if levels:
        pixels = ((pixels - levels[0]) / (levels[1] - levels[0])).clamp(0, 1)
    return pixels.clamp(min=0) ** (1 / gamma) if gamma else pixels


def region_slices(width: int, height: int, region: Edges | None) -> tuple[slice, slice]:
    """The rows and the columns of a frame's region; at least one of each."""

    def span(start: float, end: float, length: int) -> slice:
        first = min(round(start * length), length - 1)
        return slice(first, max(first + 1, round(end * length)))

    left, top, right, bottom = region or (0, 0, 1, 1)
    return span(top, bottom, height), span(left, right, width)


def region_size(width: int, height: int, region: Edges | None) -> tuple[int, int]:
    rows, columns = region_slices(width, height, region)
    return columns.stop - columns.start, rows.stop - rows.start
