"""Making and saving pictures. matplotlib is imported only when one is drawn."""

from pathlib import Path
from typing import TYPE_CHECKING

from augenc.errors import AugencError
from augenc.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def require_picture_name(path: Path) -> None:
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise AugencError(f"{path} is not the name of a picture. End it in .png, .jpg, .svg or .pdf.")


def new_figure(width: float = 6.4, height: float = 4.4) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def as_text(label: str) -> str:
    """Keep matplotlib from reading a user's label as a formula."""
    return label.replace("$", r"\$")


def save_figure(figure: "Figure", path: Path) -> Path:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)
    return path
