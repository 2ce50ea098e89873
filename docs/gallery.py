"""An MkDocs hook that draws each built-in augmentation, in place of `<!-- gallery -->`."""

import io

import numpy as np
import torch
from matplotlib.figure import Figure
from mkdocs.structure.files import File

import augenc
from augenc.modalities.generated import paint, sensor_signal
from augenc.report.preview import format_params

STEP = 3
OPTIONS = {
    "kornia": {"name": "kornia/RandomRotation", "degrees": 40},
    "noise": {"sigma": [0.2, 0.8]},
    "scaling": {"sigma": 0.4},
    "blur": {"sigma": [1, 3], "kernel": 0.3},
}


def built_ins():
    return [augenc.list_plugins(row["name"])[0] for row in augenc.list_plugins() if row["package"] == "augenc"]


def source(modality):
    rng = np.random.default_rng(3)
    if modality == "sensor":
        return torch.tensor(sensor_signal("arch", rng, seconds=2)).float()[None]
    clip = torch.tensor(paint("clockwise", rng)).permute(0, 3, 1, 2)[None]
    clip[..., 6:22, 6:9] = clip[..., 6:9, 6:17] = torch.tensor([240, 120, 40])[:, None, None]  # shows flips and crops
    return clip


def picture(plugin):
    modality = "video" if "video" in plugin["modalities"] else "sensor"
    table = {"name": plugin["name"], "id": "shown", "p": 1, **OPTIONS.get(plugin["name"], {})}
    batch, frames = source(modality), 8 if modality == "video" else 75
    views = augenc.Views([table], modality, frames=frames)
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
    return png.getvalue()


def on_files(files, config):
    for plugin in built_ins():
        files.append(File.generated(config, f"pictures/{plugin['name']}.png", content=picture(plugin)))


def on_page_markdown(markdown, **_):
    if "<!-- gallery -->" not in markdown:
        return markdown
    sections = [
        f"## `{p['name']}`\n\n{p['summary']}{' Shown here on pixels.' * (p['stage'] == 'feature')}\n\n"
        f"![The input and two draws of {p['name']}](pictures/{p['name']}.png)"
        for p in built_ins()
    ]
    return markdown.replace("<!-- gallery -->", "\n\n".join(sections))
