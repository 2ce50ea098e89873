"""The encoder of a run or of a model, for the commands that take either."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from augenc.config.models import EvaluateOptions
from augenc.errors import AugencError
from augenc.files import PathLike
from augenc.data.inputs import InputsLike
from augenc.data.inputs import named_paths
from augenc.inference.model_folder import CARD, DESCRIPTION, WEIGHTS, is_model, read_model
from augenc.inference.moments import window_of_run
from augenc.models.encoder import Encoder
from augenc.data.speed import Window
from augenc.outputs import Output, claim_output
from augenc.plugin.registry import Registry
from augenc.runs.run import Run


def open_encoder(
    folder: PathLike, plugins: Iterable[PathLike], backbone: nn.Module | None, needs_window: bool
) -> tuple[Encoder, EvaluateOptions, dict[str, Any], Window | None]:
    """With how it pools, how it reads files, and its window, which an older run finds in its data if it is needed."""
    registry = Registry(plugins)
    if is_model(Path(folder)):
        predictor, description = read_model(Path(folder), registry, backbone)
        return predictor.encoder, description.evaluate, description.reading, description.window
    run = Run.open(folder, registry, backbone)
    encoder, config = run.encoder(), run.record.config
    run.warn_if_unfinished()
    window = window_of_run(run) if needs_window else run.record.window
    return encoder, config.evaluate.without_labels(), config.data.options, window


def claim_beside(folder: PathLike, out: PathLike, force: bool, *inputs: InputsLike) -> Output:
    """Claim `out` for a command that reads the run or model in `folder`, and `inputs`."""
    paths = [path for each in inputs for path in named_paths(each) or ()]
    if not is_model(Path(folder)):
        return claim_output(out, force, paths, [Run(folder)])
    own = [Path(folder, name).resolve() for name in (DESCRIPTION, WEIGHTS, CARD)]
    if Path(out).resolve() in own:
        raise AugencError(f"{out} is part of the model. Choose another name.")
    return claim_output(out, force, [*paths, *own])
