"""`augenc predict`: an answer for each of the user's files or arrays."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from augenc import ranks
from augenc.data.inputs import InputsLike
from augenc.data.source import Source
from augenc.errors import AugencError
from augenc.evaluation.figures import PICTURE_SUFFIXES
from augenc.files import PathLike, write_csv
from augenc.fitting.model import Model
from augenc.inference.model_folder import claim_beside, is_model, load_model
from augenc.inference.timeline import Row, summed_up, timeline_rows
from augenc.inference.timeline_picture import draw_timelines
from augenc.plugin.registry import Registry
from augenc.runs.run import Run

log = logging.getLogger("augenc")

# The columns before and after those of the answer.
PLACE, MARKS = ("per", "path", "day", "start", "end", "start_time", "end_time"), ("used", "unsure", "unfamiliar")
AGREEMENT = 2 / 3  # of a recording's windows
NEARLY_ALL = 0.9  # of an input; if less could be used, its row says so


def predict(
    model: PathLike,
    inputs: InputsLike,
    out: PathLike | None = None,
    *,
    force: bool = False,
    timeline: bool = False,
    summary: bool = False,
    hop: float | None = None,
    source_rate: float | None = None,
    time_unit: str | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    backbone: nn.Module | None = None,
) -> list[Row]:
    """Return the `path`, `label` and `confidence` of each input that can be read.

    A number gives `value`, with its 90% interval from `low` to `high`. Tags give the lists `labels` and `confidences`.
    A segment's row also has `start` and `end`. That of an input unlike the training data has the reason, `unfamiliar`.
    A model that was fitted with a `precision` marks the answers that it is not sure of as `unsure`.
    If gaps or damage left less than 90% of an input, `used` is the share that its label rests on.

    Args:
        model: A folder from `augenc.fit`, or a run of `augenc.train`.
        inputs: As for `embed`.
        out: A `.csv` file to write them to or, for a timeline, a picture such as a `.png`.
        force: Replace `out` even if augenc did not write it, or it has changed since.
        timeline: For long files: a row for each span with one answer, with its `start` and `end` in seconds. If the
            file's clock has dates, `start_time` and `end_time` give these too.
        summary: In place of a timeline's spans, the `seconds` of each label, or a number's `mean`, `least` and `most`:
            in all, per file and per day.
        hop: Seconds between the windows of a timeline. Default: about a quarter of a window.
        source_rate: As for `embed`.
        time_unit: As for `embed`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute, if the backbone or the modality comes from one.
        backbone: A module like the one that was trained, if that was your own.
    """
    if hop is not None and not timeline:
        raise AugencError("--hop is the distance between the windows of a timeline. Add --timeline, or leave it out.")
    if summary and not timeline:
        raise AugencError("--summary adds up the spans of a timeline. Add --timeline, or leave it out.")
    is_picture = out is not None and timeline and Path(out).suffix.lower() in PICTURE_SUFFIXES
    if out is not None and Path(out).suffix.lower() != ".csv" and not is_picture:
        raise AugencError(
            f"{out} is not a .csv file. Give --out a name such as predictions.csv or, with --timeline, timeline.png."
        )
    loaded = load_model(model, device=device, plugins=(plugins := list(plugins)), backbone=backbone)
    if timeline and loaded.window is None and not is_model(model):
        loaded = replace(loaded, window=Run.open(model, Registry(plugins), backbone).window())
    with ranks.joined(loaded.extractor.device):
        output = None if out is None else ranks.on_first(partial(claim_beside, model, out, force, inputs))
        answer: Any = partial(timeline_rows, sweep=loaded.plan_sweep(hop, source_rate)) if timeline else _label_rows
        spans = loaded.source(inputs, source_rate, time_unit).in_shares(partial(answer, loaded))
        rows = summed_up(spans, type(loaded.target)) if summary else spans
        if output and ranks.rank() == 0:
            with output.writing() as scratch:
                if is_picture:
                    draw_timelines(spans, loaded.target.names, scratch)
                else:
                    write_csv(scratch, as_table(rows))
    return rows


def as_table(rows: Sequence[Row]) -> list[list[Any]]:
    """The header, and each row with None for the keys that only others have. A list becomes one cell."""
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = [key for key in (*PLACE, *(key for key in keys if key not in PLACE + MARKS), *MARKS) if key in keys]
    return [columns, *([_as_cell(row.get(column)) for column in columns] for row in rows)]


def _as_cell(value: Any) -> Any:
    return (
        ";".join(each if isinstance(each, str) else f"{each:.3f}" for each in value)
        if isinstance(value, list)
        else value
    )


def _label_rows(model: Model, source: Source) -> list[Row]:
    answers = model.answers(source)
    if mixed := [answer for answer in answers if answer.agreement < AGREEMENT and not answer.unfamiliar]:
        others = f" and {len(mixed) - 1:,} more" if len(mixed) > 1 else ""
        log.warning(
            f"The windows of {mixed[0].path}{others} disagree, and a file gets one answer. --timeline shows what "
            "happened when."
        )
    return [
        {"path": answer.path, **answer.segment, **model.columns(answer.estimate, answer.unfamiliar)}
        | ({"used": round(answer.used, 3)} if answer.used < NEARLY_ALL else {})
        for answer in answers
    ]
