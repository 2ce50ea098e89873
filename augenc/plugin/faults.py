"""Turn whatever a plugin raises into an error that names it."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from augenc.errors import AugencError, PluginError

_NOT_PLUGINS = (f"{Path(__file__).parent.parent}{os.sep}", f"{Path(torch.__file__).parent}{os.sep}")


@contextmanager
def blaming(plugin: str, method: str, unless: type[Exception] = PluginError) -> Iterator[None]:
    try:
        yield
    except (PluginError, unless, torch.OutOfMemoryError):
        raise
    except AugencError as error:
        raise PluginError(f"'{plugin}': {error}") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_NOT_PLUGINS)]
        place = f" ({Path(own[0].filename).name}, line {own[0].lineno})" if own else ""
        raise PluginError(
            f"The plugin '{plugin}' failed in `{method}`{place}: {type(error).__name__}: {error}."
        ) from error
