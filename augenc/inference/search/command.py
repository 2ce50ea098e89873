"""The door: a run or a model, a query and data."""

from collections.abc import Iterable
from pathlib import Path

from torch import nn

from augenc.devices import choose_device
from augenc.errors import AugencError
from augenc.evaluation.figures import require_picture_name
from augenc.files import PathLike
from augenc.data.inputs import InputsLike
from augenc.inference.inputs import clock_keys
from augenc.inference.moments import plan_sweep
from augenc.inference.opening import claim_beside, open_encoder
from augenc.inference.search.query import open_query
from augenc.inference.search.ranking import Hit, best_hits
from augenc.inference.search.sheet import MOST_HITS, draw_sheet
from augenc.inference.search.sources import Searcher


def search(
    run: PathLike,
    query: InputsLike,
    data: InputsLike,
    top: int = 10,
    *,
    start: float | None = None,
    end: float | None = None,
    hop: float | None = None,
    sheet: PathLike | None = None,
    force: bool = False,
    source_rate: float | None = None,
    time_unit: str | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    backbone: nn.Module | None = None,
) -> list[Hit]:
    """Return the `path` and `similarity` of the best matches, with `start` and `end` in seconds inside long files.

    Args:
        run: A run folder, or a model from `augenc.fit`.
        query: One file, or one sample as an array.
        data: Where to look: the inputs of `embed`.
        top: The most hits to return.
        start: Use only the part of the query from this second on.
        end: And only up to this second.
        hop: Seconds between the moments of a long file. Default: a quarter of a training sample.
        sheet: A picture to write, with the query and the hits.
        force: Replace `sheet` even if augenc did not write it, or it has changed since.
        source_rate: As for `embed`.
        time_unit: As for `embed`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute, if the backbone or the modality comes from one.
        backbone: A module like the one that was trained, if that was your own.
    """
    if top < 1:
        raise AugencError(f"--top is {top}. Give 1 or more.")
    if sheet is not None:
        require_picture_name(Path(sheet))
    encoder, settings, reading, window = open_encoder(run, plugins, backbone, needs_window=True)
    output = None if sheet is None else claim_beside(run, sheet, force, query, data)
    has_time = encoder.spec.handler.has_time
    sweep = plan_sweep(encoder.spec, settings, window, hop, source_rate) if has_time or hop is not None else None
    reading = reading | clock_keys(source_rate, time_unit)
    searcher = Searcher(encoder.to(choose_device(device)), settings, reading, source_rate, window, sweep)
    wanted = open_query(searcher, query, start, end)
    hits = best_hits(wanted, searcher.blocks(data), top)
    if output:
        with output.writing() as scratch:
            draw_sheet(searcher, wanted, data, hits[:MOST_HITS], scratch)
    return hits
