"""Fixed preparation of pixels. Readers cut the region; `render` changes the tone, before any augmentation."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

if TYPE_CHECKING:
    from torch import Tensor

PREPARATION_KEYS = ("gamma", "levels", "region")
SMALLEST_SPAN = 0.01  # of the levels, and of a region's side

Edges = tuple[float, float, float, float]  # left, top, right, bottom, in shares of the frame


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


def preparation_of(source: object) -> dict[str, Any]:
    """The keys of a `[data]` table's options, or of an `InputSpec`."""
    return {key: getattr(source, key, None) for key in PREPARATION_KEYS}


def toned(pixels: "Tensor", levels: tuple[float, float] | None, gamma: float | None) -> "Tensor":
    """Floats in [0, 1], of any shape."""
    if levels:
        pixels = ((pixels - levels[0]) / (levels[1] - levels[0])).clamp(0, 1)
    return pixels.clamp(min=0) ** (1 / gamma) if gamma else pixels


def region_slices(width: int, height: int, region: Edges | None) -> tuple[slice, slice]:
    """Its rows and its columns; at least one of each."""

    def span(start: float, end: float, length: int) -> slice:
        first = min(round(start * length), length - 1)
        return slice(first, max(first + 1, round(end * length)))

    left, top, right, bottom = region or (0, 0, 1, 1)
    return span(top, bottom, height), span(left, right, width)


def region_size(width: int, height: int, region: Edges | None) -> tuple[int, int]:
    rows, columns = region_slices(width, height, region)
    return columns.stop - columns.start, rows.stop - rows.start
