"""What is known of a video or image without decoding it. A folder of frames counts as one file."""

import os
import stat
from pathlib import Path
from types import ModuleType

from augenc.data.corpus import digest
from augenc.files import file_version
from augenc.modalities.image import decoding as images
from augenc.modalities.media.frames import Unreadable, unreadable_on_error
from augenc.modalities.video import decoding as video

DIGESTED_BYTES = 1 << 18


def decoder_for(path: Path) -> ModuleType:
    return images if path.suffix.lower() in images.SUFFIXES or path.is_dir() else video


def require_file(path: Path) -> os.stat_result:
    try:
        status = os.stat(path)
    except PermissionError as error:
        raise Unreadable(f"it cannot be opened ({error.strerror})") from None
    except (OSError, ValueError):
        link = "it is a link to a file that" if os.path.islink(path) else "it"
        raise Unreadable(f"{link} does not exist") from None
    if not (status.st_size or stat.S_ISDIR(status.st_mode)):
        raise Unreadable("it is empty")
    return status


def version_of(path: Path) -> int:
    """Differs for another path, and changes when the file does."""
    return versions_of(path)[0]


def versions_of(path: Path) -> tuple[int, int]:
    """`version_of`, and a hash of the size and modification time alone. Quick enough to ask at every read."""
    statuses = {"": require_file(path)}
    if stat.S_ISDIR(statuses[""].st_mode):  # its own time does not change when a frame is overwritten
        statuses = {}
        with unreadable_on_error("it cannot be opened"):
            names = sorted(os.listdir(path))
        for name in names:
            if name[0] != "." and os.path.splitext(name)[1].lower() in images.SUFFIXES:
                with images.naming_frame(file := path / name, path):
                    statuses[name] = require_file(file)
    versions = [(name, file_version(status)) for name, status in statuses.items()]
    writes = [(status.st_size, status.st_mtime_ns) for status in statuses.values()]
    return digest(ascii((str(path), versions)).encode()), digest(ascii(writes).encode())


def digests_of(path: Path) -> tuple[int, int]:
    """A hash that survives renaming, and that by which older runs know it: for a folder, its first frame's."""
    if not path.is_dir():
        return (whole := _digest_of(path)), whole
    parts = [_digest_of(file) for file in images.frame_files(path)]
    return digest(repr(parts).encode()), parts[0]


def _digest_of(file: Path) -> int:
    with unreadable_on_error("it cannot be opened"), file.open("rb") as content:
        return digest(content.read(DIGESTED_BYTES) + str(os.fstat(content.fileno()).st_size).encode())
