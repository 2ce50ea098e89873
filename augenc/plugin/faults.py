"""Turn whatever a plugin raises into an error that names it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from augenc.errors import AugencError, PluginError


@contextmanager
def blaming(plugin: str, method: str, unless: type[Exception] = PluginError) -> Iterator[None]:
    try:
        yield
    except (PluginError, unless, torch.OutOfMemoryError):
        raise
    except AugencError as error:
        raise PluginError(f"'{plugin}': {error}") from error
    except Exception as error:
        # The frames are this function, the host's call, then the plugin's method.
        frames = traceback.extract_tb(error.__traceback__)
        frame = frames[min(2, len(frames) - 1)]
        raise PluginError(
            f"The plugin '{plugin}' failed in `{method}` ({Path(frame.filename).name}, line {frame.lineno}): "
            f"{type(error).__name__}: {error}. `augenc check-plugin` tests a plugin against the contract."
        ) from error
