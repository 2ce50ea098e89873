"""Find the files that a list names by ids without a suffix, or by the paths that they had on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from augenc.errors import AugencError
from augenc.setup.names import split_of
from augenc.table_files import TEXT_SUFFIXES, TYPED_SUFFIXES, UNREAD_SUFFIXES

DEPTH = 4  # levels of folders that are searched
NO_SAMPLES = TEXT_SUFFIXES | TYPED_SUFFIXES | UNREAD_SUFFIXES | {""}


def listed_path(root: Path, cell: str) -> Path:
    return root / cell.replace("\\", "/")


class FileFinder:
    """The files below a folder, other than tables, by the ends of their paths."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def is_needed(self, cells: Sequence[str]) -> bool:
        """Whether none of the cells is a path here, but most can be found."""
        if any(os.path.exists(listed_path(self.root, cell)) for cell in cells if cell):
            return False
        return 2 * sum(bool(self.matches(cell)) for cell in cells) > len(cells)

    def matches(self, cell: str) -> list[Path]:
        """The files whose paths share the longest end with a cell."""
        # A link may hold the path as a parameter, and an upload may get a random prefix.
        text = re.sub(r"^[^?]*\?d=|\?.*", "", unquote(cell)) if re.search(r"/.*[?%]", cell) else cell
        *folders, name = re.split(r"[/\\]", text)
        found = self._by_name.get(name) or self._by_name.get(re.sub(r"^[0-9a-f]{8}-", "", name), [])
        for depth, folder in enumerate(reversed(folders), start=2):
            if not (closer := [file for file in found if file.parts[-depth:][0] == folder]):
                break
            found = closer
        return found

    def only(self, cell: str, split: str | None) -> Path:
        """The one file that a cell in a list of this split stands for. Without any, its path as it is written."""
        found = self.matches(cell)
        if len(found) > 1 and split:
            found = [file for file in found if split in map(split_of, file.relative_to(self.root).parts)] or found
        if len(found) > 1:
            raise AugencError(
                f"{cell!r:.80} may be {found[0]} or {found[1]}. Set data.root to the folder that holds the samples, or "
                "write the paths in full."
            )
        return found[0] if found else listed_path(self.root, cell)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """Each file under its name, with and without the suffix."""
        files = defaultdict[str, list[Path]](list)
        for folder, folders, names in os.walk(self.root, followlinks=True):
            is_deep = len(Path(folder).parts) - len(self.root.parts) >= DEPTH
            folders[:] = [] if is_deep else sorted(name for name in folders if not name.startswith((".", "__")))
            for name, (stem, suffix) in zip(names, map(os.path.splitext, names), strict=True):
                if suffix.lower() not in NO_SAMPLES and name[0] != ".":
                    files[name].append(file := Path(folder, name))
                    files[stem].append(file)
        return dict(files)
