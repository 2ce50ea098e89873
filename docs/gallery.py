"""A picture of each built-in augmentation. Delete one to have `generate.py` draw it again."""

import io

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

import augenc
from augenc.modalities.generated import paint, sensor_signal
from augenc.report.preview import format_params

STEP = 3
SENSOR_RATE = 50
OPTIONS = {
    "kornia": {"name": "kornia/RandomRotation", "degrees": 40},
    "noise": {"sigma": [0.2, 0.8]},
    "scaling": {"sigma": 0.4},
    "blur": {"sigma": [1, 3], "kernel": 0.3},
    "gamma": {"power": [0.3, 3]},
    "rotate": {"degrees": 45},
    "permutation": {"segments": 5},
    "band_stop": {"hz": [1, 4], "octaves": [1, 2]},
}


def built_ins():
    return [augenc.list_plugins(row["name"])[0] for row in augenc.list_plugins() if row["package"] == "augenc"]


def source(modality):
    rng = np.random.default_rng(3)
    if modality == "sensor":
        return torch.tensor(sensor_signal("arch", rng, seconds=2, rate=SENSOR_RATE)).float()[None]
    clip = torch.tensor(paint("clockwise", rng)).permute(0, 3, 1, 2)[None]
    clip[..., 6:22, 6:9] = clip[..., 6:9, 6:17] = torch.tensor([240, 120, 40])[:, None, None]  # shows flips and crops
    return clip


def pictures(plugin):
    """Each picture's path and modality. Only in the input stage does a series look unlike a video."""
    modalities = [modality for modality in ("video", "sensor") if modality in plugin["modalities"]]
    shown = modalities if plugin["stage"] == "input" else modalities[:1]
    return {f"pictures/{plugin['name']}_{modality}.png": modality for modality in shown}


def picture(plugin, modality):
    table = {"name": plugin["name"], "id": "shown", "p": 1, **OPTIONS.get(plugin["name"], {})}
    batch, frames = source(modality), 8 if modality == "video" else 75
    views = augenc.Views([table], modality, frames=frames, rate=SENSOR_RATE if modality == "sensor" else None)
    pair = views(batch, step=STEP)
    rows = [("input", augenc.Views([], modality, frames=frames)(batch, step=STEP)[0].data)]
    for view in pair:
        data = view.data
        if plugin["stage"] == "feature":  # pixels stand in for a feature map
            data = views.steps[0].apply(data.transpose(1, 2), view.params["shown"]).transpose(1, 2)
        rows.append((format_params(view.params["shown"], 0), data))
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    for axes, (title, data) in zip(figure.subplots(3, sharey=True), rows, strict=True):
        views.spec.handler.draw(axes, data[0], views.spec)
        axes.set_title(title, loc="left", fontsize=8, family="monospace")
    figure.savefig(png := io.BytesIO(), dpi=100)
    return Image.open(png).convert("RGB").quantize(128)


def draw_missing(docs):
    for plugin in built_ins():
        for path, modality in pictures(plugin).items():
            if not (docs / path).exists():
                picture(plugin, modality).save(docs / path, optimize=True)


def sections(_):
    return "\n\n".join(
        f"## `{p['name']}`\n\n{p['summary']}{' Shown here on pixels.' * (p['stage'] == 'feature')}\n\n"
        + "\n\n".join(f"![The input and two draws of {p['name']}]({path})" for path in pictures(p))
        for p in built_ins()
    )
