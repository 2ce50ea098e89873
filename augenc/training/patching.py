"""Change how modules behave for the length of a step, and leave the model that is saved or exported plain."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn


@contextmanager
def patched(changes: Iterable[tuple[nn.Module, str, Any]]) -> Iterator[None]:
    """Give each module's attribute a value of its own."""
    with ExitStack() as undo:
        for module, name, value in changes:
            attributes = vars(module)
            if name in attributes:
                undo.callback(attributes.__setitem__, name, attributes[name])
            else:
                undo.callback(attributes.pop, name)
            attributes[name] = value
        yield
