"""An encoder with a classifier."""

from collections.abc import Sequence

from torch import Tensor, nn

from augenc.config.models import EvaluateOptions
from augenc.models.encoder import Encoder


class Predictor(nn.Module):
    """`head` maps pooled features to logits, and `settings` say how a sample's windows are pooled."""

    def __init__(self, encoder: Encoder, head: nn.Module, classes: Sequence[str], settings: EvaluateOptions) -> None:
        super().__init__()
        self.encoder, self.head, self.classes, self.settings = encoder, head, list(classes), settings
        self.to(encoder.mean.device).requires_grad_(False).eval()

    def pooled(self, features: Tensor) -> Tensor:
        """The features of each sample's windows, [N, V, D] -> [N, terms * D]."""
        return self.encoder.spec.handler.pool(features, self.settings.pooling, self.settings.windows)

    def probabilities(self, pooled: Tensor) -> Tensor:
        """Pooled features -> [N, K]."""
        return self.head(pooled.to(self.encoder.mean.device)).softmax(dim=1)

    def forward(self, x: Tensor) -> Tensor:
        """One window of each sample, as the encoder takes them -> probabilities [B, K]."""
        return self.probabilities(self.pooled(self.encoder(x)[:, None]))


def linear_head(weight: Tensor, bias: Tensor) -> nn.Linear:
    """[K, D], [K]"""
    head = nn.Linear(weight.shape[1], len(weight), device="meta")
    head.load_state_dict({"weight": weight.float(), "bias": bias.float()}, assign=True)
    return head
