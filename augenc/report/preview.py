"""A picture of pairs of views, with their parameters."""

import os
import textwrap
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, resolve
from augenc.config.tables import Overrides
from augenc.errors import AugencError
from augenc.evaluation.figures import require_picture_name, save_figure
from augenc.files import PathLike
from augenc.outputs import claim_output
from augenc.plugin.augmentation import Params
from augenc.plugin.registry import Registry
from augenc.seeds import generator
from augenc.training.assembly import assemble
from augenc.views.views import View, Views

MAX_PAIRS = 32


def preview(
    config: ConfigLike, out: PathLike, overrides: Overrides = (), count: int = 4, *, force: bool = False
) -> Path:
    """Draw `count` pairs of views as training would see them, and return the picture's path.

    With `force`, `out` is replaced even if augenc did not write it, or it has changed since.
    """
    require_picture_name(Path(out))
    if not 1 <= count <= MAX_PAIRS:
        raise AugencError(f"A preview shows 1 to {MAX_PAIRS} pairs, not {count}.")
    resolved, registry = resolve(config, overrides)
    output = claim_output(out, force, [config] if isinstance(config, str | os.PathLike) else [], [resolved])
    figure = views_figure(resolved, registry, count)
    with output.writing() as scratch:
        save_figure(figure, scratch)
    return output.path


def views_figure(config: Config, registry: Registry, count: int = 4) -> Figure:
    parts = assemble(config, registry, to_train=True)
    views = parts.views
    found = (part for part in (parts.corpus.pretraining, *parts.corpus.splits.values()) if len(part))
    samples = next(found, None) or parts.dataset.open().splits["test"]
    order = torch.randperm(len(samples), generator=generator(views.seed, "preview"))
    samples = next(some for rows in order.split(2 * count) if len(some := samples.subset(rows).opened()))
    rows = torch.arange(min(count, len(samples)))
    draws = views.draw(samples.lengths[rows], samples.reader.frame_shape, step=0)
    sources = samples.read(rows, torch.stack([draw.times for draw in draws]))
    pair = [views.render(source, draw) for source, draw in zip(sources, draws, strict=True)]

    picture_width = 7.5 if views.spec.handler.has_time else 1.6
    row_height = max(1.15, 0.15 * (len(views.steps) + 2))
    figure = Figure(figsize=(picture_width + 5.5, 2 * len(rows) * row_height + 0.3 * len(rows)), layout="constrained")
    for row, panel in enumerate(figure.subfigures(len(rows), 1, squeeze=False)[:, 0]):
        title = str(Path(*Path(samples.paths[int(rows[row])]).parts[-2:]))
        panel.suptitle(title, x=0.01, ha="left", fontsize=9, weight="bold", parse_math=False)
        grid = panel.subplots(2, 2, sharey="col", width_ratios=[picture_width, 5.5])
        for view, (picture, caption) in zip(pair, grid, strict=True):
            views.spec.handler.draw(picture, view.data[row], views.spec)
            caption.axis("off")
            caption.text(
                0, 0.5, _caption(views, view, row), va="center", fontsize=7.5, family="monospace", parse_math=False
            )
    if picture.get_legend_handles_labels()[0]:
        legend = figure.legend(*picture.get_legend_handles_labels(), loc="upper right", ncols=6, fontsize=7)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _caption(views: Views, view: View, row: int) -> str:
    lines = [f"positions {view.times[row, 0]:.4g} to {view.times[row, -1]:.4g}"] if views.spec.handler.has_time else []
    for step in views.steps:
        text = f"{step.id}{' [encoded]' if step.encode else ''}: {format_params(view.params[step.id], row)}"
        lines += textwrap.wrap(text, 84, subsequent_indent="  ", max_lines=2)
    return "\n".join(lines)


def format_params(params: Params, row: int) -> str:
    def show(value: Tensor) -> str:
        if value.numel() > 6:
            return f"<{'×'.join(map(str, value.shape))}>"
        numbers = value.flatten().tolist()
        return ",".join(f"{number:.2f}" if isinstance(number, float) else str(number) for number in numbers)

    return " ".join(f"{key}={show(value[row])}" for key, value in params.items())
