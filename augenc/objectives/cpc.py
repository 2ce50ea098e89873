from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from augenc import ranks
from augenc.errors import AugencError
from augenc.models.encoder import Encoder
from augenc.objectives.objective import Objective
from augenc.plugin.component import Options
from augenc.plugin.hooks import hookimpl
from augenc.views.views import View, Views


class CpcOptions(Options):
    horizon: int = Field(28, ge=1, description="How many future steps are predicted.")
    gap: int = Field(
        0, ge=0, description="Steps left out before the first target. With 6, `conv_gru` sees no sample of its targets."
    )


class Cpc(Objective):
    """Contrastive predictive coding: from the past of a window, pick its next steps out of the batch."""

    name = "cpc"
    modalities = {"sensor"}
    view_count = 1
    takes_encodings = False
    Options = CpcOptions

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__(options, encoder, views, classes)
        backbone: Any = encoder.backbone
        if not hasattr(backbone, "encode_steps"):
            raise AugencError(
                f"backbone.name: cpc needs a backbone that encodes each step, such as conv_gru, not {backbone.name}."
            )
        if options.horizon + options.gap >= encoder.spec.span:
            raise AugencError(
                f"objective.horizon: {options.horizon} steps after a gap of {options.gap} do not fit in a window of "
                f"{encoder.spec.span}. Lower them, or raise data.window."
            )
        # One linear map per future step, side by side, so that one product makes all predictions.
        self.predict = nn.Linear(encoder.features, options.horizon * backbone.step_features)

    def forward(self, encoder: Encoder, views: Sequence[View], labels: Tensor) -> dict[str, Tensor]:
        backbone: Any = encoder.backbone
        steps = backbone.encode_steps(encoder.normalize(views[0].data))
        drawn = torch.randint(steps.shape[1] - self.options.horizon - self.options.gap, (1,))
        context, targets = self.divide(backbone, steps, past=1 + int(ranks.gather(drawn)[0][0]))  # rank 0's draw
        targets, rows = ranks.gather(targets)
        predictions = self.predict(context).unflatten(1, targets.shape[1:])
        logits = torch.einsum("ike,jke->ijk", predictions, targets).float()  # [window, candidate, future step]
        own = torch.arange(rows.start, rows.stop, device=steps.device)[:, None].expand(-1, self.options.horizon)
        return {"loss": F.cross_entropy(logits, own), "accuracy": (logits.argmax(dim=1) == own).float().mean()}

    def divide(self, backbone: Any, steps: Tensor, past: int) -> tuple[Tensor, Tensor]:
        """Steps [B, T, E] -> the context of the first `past` of them, [B, D], and the targets [B, horizon, E]."""
        first = past + self.options.gap
        return backbone.summarize(steps[:, :past]), steps[:, first : first + self.options.horizon]


@hookimpl
def augenc_objectives() -> list[type[Objective]]:
    return [Cpc]
