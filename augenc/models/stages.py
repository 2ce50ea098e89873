"""Features from a backbone's earlier stages. They keep plain things, such as colour, that the last one has dropped."""

import threading
from contextlib import ExitStack

import torch
from torch import Tensor

from augenc.models.backbone import Backbone


def with_earlier_stages(backbone: Backbone, x: Tensor) -> Tensor:
    """Its features [B, D], and then the mean of each channel of each stage but the last: [B, D + E]."""
    means, thread = [], threading.get_ident()

    def note(maps: Tensor) -> Tensor:
        if threading.get_ident() == thread:  # a server may run one encoder in several threads
            # A 2D backbone sees the frames of a clip as a batch.
            means.append(maps[..., None].flatten(2).mean(dim=2).reshape(x.shape[0], -1, maps.shape[1]).mean(dim=1))
        return maps

    with ExitStack() as hooks:
        for point in backbone.feature_points():
            if point.position == "output" and point.stage < point.stages:
                hooks.enter_context(point.attach(note))
        features = backbone(x)
    return torch.cat([features, *means], dim=1)
