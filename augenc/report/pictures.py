"""Samples for the eye, as data URLs: a picture, a clip that plays in any browser, or a plot."""

import io
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from augenc import progress
from augenc.data.listing import Item
from augenc.data.relabelling import spans_of
from augenc.data.samples import Samples
from augenc.data.speed import seconds_spanned
from augenc.evaluation.figures import new_figure
from augenc.plugin.component import InputSpec
from augenc.plugin.preparation import toned
from augenc.report.charts import data_url, url_of

PICTURE_SIDE, CLIP_SIDE = 384, 192
MOST_FRAMES, MOST_READINGS = 40, 4000
PLAYING = 0.5, 2, 10  # seconds that a clip plays: at least, if it has no clock, and at most


def sample_pictures(samples: Samples, spec: InputSpec) -> list[str]:
    """One for each sample. Files of pixels are decoded again, whole and larger than an encoder sees them."""
    draw, urls = _pixels if spec.handler.has_pixels else _plot, dict[int, str]()
    with progress.task("Drawing samples", len(samples)) as update:
        for row, one in _one_by_one(samples, spec):
            urls[row] = draw(one, spec)
            update(len(urls), "")
    return [urls[row] for row in range(len(samples))]


def _one_by_one(samples: Samples, spec: InputSpec) -> Iterator[tuple[int, Samples]]:
    handler, spans, rows_of = spec.handler, spans_of(samples, spec).tolist(), defaultdict(list)
    for row, path in enumerate(samples.paths):
        rows_of[path].append(row)
    side = CLIP_SIDE if handler.has_time else PICTURE_SIDE
    keys = {"size": side, "source_size": side, "stretch": False, "center_crop": 1.0, "resample": None, "rate": None}
    for path, rows in rows_of.items():
        own, places = samples.subset(np.array(rows)), range(len(rows))
        if handler.has_pixels and handler.opener and os.path.exists(path):
            items = [
                Item(Path(path), segment=tuple(spans[row])) for row in rows[: None if own.segments is not None else 1]
            ]
            own, _ = handler.opener(spec.model_copy(update=keys), {}).read(items)
        yield from (
            (row, own.subset(np.array([min(place, len(own) - 1)]))) for row, place in zip(rows, places, strict=True)
        )


def _read(one: Samples, most: int) -> torch.Tensor:
    length = int(one.lengths[0])
    return one.read(torch.tensor([0]), torch.linspace(0, length - 1, min(length, most))[None, None])[0, 0]


def _pixels(one: Samples, spec: InputSpec) -> str:
    frames = _read(one, MOST_FRAMES)
    frames = toned(frames / 255 if frames.dtype == torch.uint8 else frames, spec.levels, spec.gamma)
    frames = frames.reshape(-1, *frames.shape[-3:])
    if frames.shape[1] != 3:  # bands stand side by side, in grey
        frames = torch.cat(frames.split(1, dim=1), dim=-1).expand(-1, 3, -1, -1)
    first, *others = map(Image.fromarray, frames.clamp(0, 1).mul(255).round().byte().movedim(1, -1).numpy())
    seconds = np.nan_to_num(seconds_spanned(one)[0], nan=PLAYING[1]).clip(PLAYING[0], PLAYING[2]) if others else 0
    playing = {"save_all": True, "append_images": others, "duration": int(1000 * seconds / len(frames)), "loop": 0}
    first.save(buffer := io.BytesIO(), "webp", quality=70, method=1, **(playing if others else {}))
    return url_of(buffer.getvalue(), "webp")


def _plot(one: Samples, spec: InputSpec) -> str:
    axes = (figure := new_figure(5, 3.4)).subplots()
    spec.handler.draw(axes, signal := _read(one, MOST_READINGS), spec)
    if spec.rate and axes.lines:
        step = int(one.lengths[0]) / len(signal) / spec.rate
        axes.xaxis.set_major_formatter(lambda place, _: f"{place * step:.3g} s")
    if axes.get_legend_handles_labels()[0]:
        for text in figure.legend(loc="outside lower center", ncols=6, fontsize=7).get_texts():
            text.set_parse_math(False)
    return data_url(figure)
