"""Saving pictures."""

from pathlib import Path
from typing import TYPE_CHECKING

from augenc.errors import AugencError
from augenc.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def require_picture_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg", ".pdf"):
        raise AugencError(f"{path} is not the name of a picture. End it in .png, .jpg, .svg or .pdf.")


def save_figure(figure: "Figure", path: Path) -> Path:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=110)
    return path
