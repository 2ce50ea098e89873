"""`augenc predict`: a label for each of the user's files or arrays."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from augenc.errors import AugencError
from augenc.files import PathLike, write_csv
from augenc.inference.inputs import InputsLike, clock_keys, open_inputs
from augenc.inference.model import load_model

Row = dict[str, Any]


def predict(
    model: PathLike,
    inputs: InputsLike,
    out: PathLike | None = None,
    *,
    source_rate: float | None = None,
    time_unit: str | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    backbone: nn.Module | None = None,
) -> list[Row]:
    """Return the `path`, `label` and `confidence` of each input.

    Args:
        model: A folder from `augenc.fit`, or a run of `augenc.train`.
        inputs: As for `embed`.
        out: A `.csv` file to write them to.
        source_rate: As for `embed`.
        time_unit: As for `embed`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        plugins: Plugin files to execute, if the backbone or the modality comes from one.
        backbone: A module like the one that was trained, if that was your own.
    """
    if out is not None and Path(out).suffix.lower() != ".csv":
        raise AugencError(f"{out} is not a .csv file. Give --out a name such as labels.csv.")
    loaded = load_model(model, device=device, plugins=plugins, backbone=backbone)
    reading = loaded.description.reading | clock_keys(source_rate, time_unit)
    probabilities, names = loaded.classify(open_inputs(inputs, loaded.description.input, reading, source_rate))
    confidences, answers = (part.tolist() for part in probabilities.max(dim=1))
    rows = [
        {"path": name, "label": loaded.classes[answer], "confidence": confidence}
        for name, answer, confidence in zip(names.tolist(), answers, confidences, strict=True)
    ]
    if out is not None:
        write_csv(Path(out), [list(rows[0]), *(list(row.values()) for row in rows)])
    return rows
