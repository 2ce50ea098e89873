"""The door to a finished run."""

from collections.abc import Iterable

from torch import nn

from augenc.files import PathLike
from augenc.models.encoder import Encoder
from augenc.plugin.registry import Registry
from augenc.runs.run import Run


def load(run: PathLike, plugins: Iterable[PathLike] = (), *, backbone: nn.Module | None = None) -> Encoder:
    """The encoder of a run, as a plain module in eval mode on the CPU. It needs no augmentation plugin.

    It applies the run's `levels` and `gamma` itself. Cutting its `region` is left to you.

    Args:
        run: The run folder.
        plugins: Plugin files to execute, if the backbone comes from one.
        backbone: A module like the one that the run was trained with, if that was your own.
    """
    return Run.open(run, Registry(plugins), backbone).encoder().standalone()
