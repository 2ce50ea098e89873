from typing import Any

from pydantic import Field
from torch import Tensor, nn

from augenc.devices import without_autocast
from augenc.models.backbone import Backbone
from augenc.plugin.augmentation import FeaturePoint, stage_points
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.hooks import hookimpl


class ConvGruOptions(Options):
    width: int = Field(32, ge=1, le=1024, description="Channels of the first convolution; the next two double them.")
    hidden: int = Field(256, ge=1, le=8192, description="The GRU's width, which is that of the features.")
    layers: int = Field(2, ge=1, le=16, description="The GRU's layers.")
    dropout: float = Field(0.2, ge=0, lt=1, description="After each convolution.")


class ConvGru(Backbone):
    """Three convolutions and a GRU, as in CPC for activity recognition. The features are the GRU's last state."""

    name = "conv_gru"
    modalities = {"sensor"}
    Options = ConvGruOptions

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        self.stages = nn.Sequential()
        self.step_features = spec.channels
        for width in (options.width, 2 * options.width, 4 * options.width):
            convolution = nn.Conv1d(self.step_features, width, 3, padding=1, padding_mode="reflect", bias=False)
            self.stages.append(nn.Sequential(convolution, nn.ReLU(), nn.Dropout(options.dropout)))
            self.step_features = width
        self.gru = nn.GRU(self.step_features, options.hidden, options.layers, batch_first=True)
        self.features = options.hidden

    def encode_steps(self, x: Tensor) -> Tensor:
        """[B, T, C] -> [B, T, step_features]. Each step sees three samples to either side."""
        return self.stages(x.transpose(1, 2)).transpose(1, 2)

    def summarize(self, steps: Tensor) -> Tensor:
        """[B, T, step_features] -> [B, features]"""
        with without_autocast(steps.device):  # cuDNN would run it in fp16 even where bf16 is asked for
            return self.gru(steps.to(next(self.gru.parameters()).dtype))[0][:, -1]

    def forward(self, x: Tensor) -> Tensor:
        return self.summarize(self.encode_steps(x))

    def feature_points(self) -> list[FeaturePoint]:
        return stage_points([(stage, []) for stage in self.stages])


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [ConvGru]
