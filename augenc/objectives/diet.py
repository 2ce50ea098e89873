from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from augenc.models.backbone import ParameterGroup
from augenc.models.encoder import Encoder
from augenc.models.head import Head, HeadOptions
from augenc.objectives.objective import FeatureObjective, Objective, TwinOptions, require_augmentations
from augenc.plugin.component import ANY
from augenc.plugin.hooks import hookimpl
from augenc.views.views import Draw, Views

HEAD_RATE = 0.25  # of the run's, which is high for a transformer


class DietOptions(TwinOptions):
    samples: int = Field(
        2048, ge=2, le=1 << 20, description="The most samples that it tells apart at a time. Further ones take turns."
    )
    label_smoothing: float = Field(0.5, ge=0, lt=1, description="The share of the target spread over all samples.")
    head: HeadOptions = HeadOptions(layers=1)


class Diet(FeatureObjective):
    """DIET: name the sample that a view came from. It needs one view, and learns fast from little data."""

    name = "diet"
    modalities = ANY
    view_count = 1
    Options = DietOptions
    seen: Tensor

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__(options, encoder, views, classes)
        require_augmentations(views, "each sample would only be learned by heart")
        self.sample_names = options.samples
        self.norm, self.naming = nn.BatchNorm1d(encoder.features), nn.Linear(encoder.features, options.samples)
        self.register_buffer("seen", torch.zeros(options.samples))  # small data leaves most names unused
        # The head corrects the features for what was done to the view. In their path, it would slow learning down.
        settings = options.head.model_dump() | {"output": encoder.features}
        self.head = Head(encoder.features, views.encoded, **settings) if views.encoded else None
        if self.head:
            *_, weight, _ = self.head.out.parameters()
            weight.data *= 0.01

    def parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(list(self.head.parameters()), lr_scale=HEAD_RATE)] if self.head else []

    def loss(self, features: Sequence[Tensor], draws: Sequence[Draw], labels: Tensor) -> dict[str, Tensor]:
        embedded, params = self.norm(features[0]), draws[0].params
        if self.head:
            # Exact parameters are safe here: they say nothing about which sample it is.
            plain = {name: plugin.identity(params[name]) for name, plugin in self.head.encoded.items()}
            embedded = embedded + self.head(features[0], self.head.relative(plain, params))
        seen = self.seen.index_fill_(0, labels, 1).clone()
        logs = self.naming(embedded).float().masked_fill(seen == 0, -1e4).log_softmax(dim=1)
        own, spread = logs.gather(1, labels[:, None]).mean(), (logs * seen).sum(dim=1).mean() / seen.sum()
        return {
            "loss": -own.lerp(spread, self.options.label_smoothing),
            "accuracy": (logs.argmax(dim=1) == labels).float().mean(),
        }


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Diet]
