"""A model: how input is prepared, the members that read it, and what they predict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from augenc.config.models import BackboneChoice, Config, EncoderOptions, EvaluateOptions
from augenc.data.samples import Samples
from augenc.data.target import Target
from augenc.evaluation.speed import encode_inputs
from augenc.modalities.inputs import Inputs
from augenc.models.encoder import Encoder
from augenc.data.speed import Window
from augenc.plugin.component import InputSpec, Options

PLAIN = EvaluateOptions(pooling="mean", stages="last")  # what a head reads that was trained with its encoder


class MemberPlan(Options):
    """All of a member but its weights: how its encoder is built and read out, and its share of the answer."""

    backbone: BackboneChoice
    encoder: EncoderOptions = EncoderOptions()
    stages: Literal["last", "all"] = "last"
    pooling: Literal["mean", "deviation", "cosine", "concat"] = "mean"
    weight: PositiveFloat = 1.0


class Member(nn.Module):
    """A frozen encoder, its read-out, and a head from the read-out's features to outputs."""

    def __init__(self, encoder: Encoder, plan: MemberPlan, head: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder, self.plan, self.head = encoder.with_stages(plan.stages), plan, head
        self.to(encoder.mean.device).requires_grad_(False).eval()

    @classmethod
    def of(
        cls, config: Config, encoder: Encoder, head: nn.Module | None = None, readout: EvaluateOptions = PLAIN
    ) -> Self:
        """A member with an encoder of `config`, read out with the `stages` and `pooling` of `readout`."""
        keys = readout.model_dump(include={"stages", "pooling"})
        return cls(encoder, MemberPlan(backbone=config.backbone, encoder=config.encoder, **keys), head)


@dataclass(frozen=True, repr=False)
class Model:
    """Encoders with their heads."""

    spec: InputSpec
    reading: Mapping[str, Any]
    window: Window | None
    windows: int
    batch_size: int
    target: Target | None
    members: tuple[Member, ...]

    @classmethod
    def of(
        cls, config: Config, members: Sequence[Member], target: Target | None = None, window: Window | None = None
    ) -> Self:
        """A model that reads input as `config` says."""
        spec, settings = members[0].encoder.spec, config.evaluate
        reading = {key: value for key, value in config.data.options.items() if key in spec.handler.reading_keys}
        return cls(spec, reading, window, settings.windows, settings.batch_size, target, tuple(members))

    def to(self, device: torch.device) -> Self:
        for member in self.members:
            member.to(device)
        return self

    @torch.no_grad()
    def outputs(self, samples: Samples) -> Tensor:
        """The outputs [N, width] of a model of one member, on the CPU."""
        (member,) = self.members
        assert member.head
        settings = EvaluateOptions(windows=self.windows, batch_size=self.batch_size, pooling=member.plan.pooling)
        features = encode_inputs(member.encoder, Inputs(samples), settings, self.window)
        return member.head(features.to(member.encoder.mean.device)).cpu()


def linear_head(weight: Tensor, bias: Tensor) -> nn.Linear:
    """A layer with the given weight [K, D] and bias [K]."""
    head = nn.Linear(weight.shape[1], len(weight), device="meta")
    head.load_state_dict({"weight": weight.float(), "bias": bias.float()}, assign=True)
    return head
