"""A contact sheet: the query, and then each hit."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augenc import progress
from augenc.data.samples import Samples, Skipped
from augenc.data.source import FileSource, Source
from augenc.data.sweep import Sweep
from augenc.evaluation.figures import new_figure, save_figure
from augenc.fitting.model import Model
from augenc.plugin.component import InputSpec
from augenc.views.render import render

MOST_HITS = 50
FRAMES, MOST_READINGS, SIDE = 6, 4000, 128
NAME_LETTERS = {"picture": 26, "strip": 70}


Hit = dict[str, Any]


def draw_sheet(model: Model, sweep: Sweep | None, found: Sequence[tuple[Source, Sequence[Hit]]], out: Path) -> None:
    """Draw the hits of each source in turn. The first is the query."""
    spec, handler, shown = model.spec, model.spec.handler, [hit for _, hits in found for hit in hits]
    with progress.hidden():
        views = [view for source, hits in found for view in _views(model, sweep, source, hits)]
    columns = min(len(shown), 2 if handler.has_time else 6)
    width, height = (6, 1.55) if handler.has_time else (1.9, 2.2)
    rows = math.ceil(len(shown) / columns)
    figure, first = new_figure(columns * width, rows * height + 0.3), None
    for rank, (hit, view) in enumerate(zip(shown, views, strict=True)):
        axes = figure.add_subplot(rows, columns, rank + 1, sharey=None if handler.has_pixels else first)
        first = first or axes
        handler.draw(axes, view, spec)
        if not handler.has_pixels:
            axes.set_xticks([])  # they would count the points drawn; the title has the times
        title = _title(rank, hit, NAME_LETTERS["strip" if handler.has_time else "picture"])
        axes.set_title(title, loc="left", fontsize=8, weight="normal" if rank else "bold", parse_math=False)
    if axes.get_legend_handles_labels()[0]:
        legend = figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=9, fontsize=7)
        for text in legend.get_texts():
            text.set_parse_math(False)
    save_figure(figure, out)


def _title(rank: int, hit: Hit, letters: int) -> str:
    name = str(Path(*Path(hit["path"]).parts[-2:]))
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    heading = f"{rank}.  similarity {hit['similarity']:.3f}" if rank else "Query"
    when = f",  {hit['start']:.1f} to {hit['end']:.1f} s" if "start" in hit else ""
    return f"{heading}{when}\n{name if len(name) <= letters else '…' + name[1 - letters :]}"


def _views(model: Model, sweep: Sweep | None, source: Source, hits: Sequence[Hit]) -> list[Tensor]:
    """Read each hit again, prepared as for the encoder, and files at a size for the eye."""
    spec = model.spec
    if isinstance(source, FileSource) and spec.source_size:
        spec = spec.model_copy(update={"size": SIDE, "source_size": SIDE, "center_crop": 1.0})
    groups: dict[tuple[bool, str], list[int]] = {}
    for number, hit in enumerate(hits):
        # A recording may be spread over several files, so such data is read again whole, in one pass.
        groups.setdefault(("start" in hit, hit["path"] if spec.handler.one_sample_per_file else ""), []).append(number)
    read: dict[int, Tensor] = {}
    for (are_parts, path), numbers in groups.items():
        own = (
            source.subset([row for row, item in enumerate(source.items) if str(item.path) == path]) if path else source
        )
        wanted = [hits[number] for number in numbers]
        if are_parts:
            assert sweep and model.window
            read.update(zip(numbers, _parts(own, spec, sweep, sweep.seconds / model.window.steps, wanted), strict=True))
        else:
            read.update(zip(numbers, _whole(own.read(spec), spec, wanted), strict=True))
    return [render(read[number][None], [], {}, spec, fused=True)[0] for number in range(len(hits))]


def _whole(samples: Samples, spec: InputSpec, hits: Sequence[Hit]) -> Iterator[Tensor]:
    rows = {str(path): row for row, path in enumerate(samples.paths)}
    for hit in hits:
        length = int(samples.lengths[row := rows[hit["path"]]])
        times = torch.linspace(0, length - 1, min(length, _most_steps(spec)))
        yield samples.read(torch.tensor([row]), times[None, None])[0, 0]


def _parts(source: Source, spec: InputSpec, sweep: Sweep, step: float, hits: Sequence[Hit]) -> Iterator[Tensor]:
    """For evenly spread times in each hit, the nearest of the frames or readings that the sweep passes."""
    counts = [int(np.clip(round((hit["end"] - hit["start"]) / step), 1, _most_steps(spec))) for hit in hits]
    wanted = np.concatenate([np.linspace(h["start"], h["end"] - step, n) for h, n in zip(hits, counts, strict=True)])
    owners, misses = np.arange(len(hits)).repeat(counts), np.full(len(wanted), np.inf)
    found, passed = None, np.zeros(len(wanted), dtype=bool)
    for batch in source.sweep(spec, sweep):
        if isinstance(batch, Skipped) or not (own := np.array([h["path"] == batch.path for h in hits])[owners]).any():
            continue
        times = np.zeros(len(batch.source))
        times[batch.clips.numpy()] = np.add.outer(batch.starts, sweep.offsets)
        rows = np.interp(wanted, times, np.arange(len(times))).round().astype(int)
        closer = own & (np.abs(times[rows] - wanted) < misses)
        found = batch.source[rows] if found is None else found
        found[closer], misses[closer] = batch.source[rows[closer]], np.abs(times[rows] - wanted)[closer]
        passed |= own & (wanted < batch.starts[-1])
        if passed.all():
            break
    assert found is not None
    return iter(found.split(counts))


def _most_steps(spec: InputSpec) -> int:
    return FRAMES if spec.handler.has_pixels else MOST_READINGS
