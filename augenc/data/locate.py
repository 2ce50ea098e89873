"""Find a public data set at or below the folder that the user named."""

import os
from collections.abc import Sequence
from pathlib import Path

from augenc.errors import AugencError

DEPTH = 3


class NotFound(AugencError):
    pass


def locate(root: Path, patterns: str | Sequence[str], title: str, prefer: str = "*") -> Path:
    """The shallowest folder in which a pattern matches; of several, one whose name matches `prefer`."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    level = [root] if root.is_dir() else []
    for _ in range(DEPTH + 1):
        if found := [folder for folder in level if any(any(folder.glob(pattern)) for pattern in patterns)]:
            found = [folder for folder in found if folder.match(prefer)] or found
            if len(found) > 1:
                raise AugencError(
                    f"data.path: both {found[0]} and {found[1]} look like {title}. Name a folder with one."
                )
            return found[0]
        level = sorted(child for folder in level for child in _subfolders(folder))
    raise NotFound(
        f"data.path: cannot find {title} in {root}: nothing matches {patterns[0]} within {DEPTH} levels. "
        "Name the folder that its download unpacks to, with --set data.path=..."
    )


def _subfolders(folder: Path) -> list[Path]:
    if not os.access(folder, os.R_OK | os.X_OK):
        return []
    with os.scandir(folder) as entries:
        return [Path(e.path) for e in entries if e.is_dir() and not e.name.startswith((".", "__MACOSX"))]
