"""From a config's `[backbone]` to an encoder."""

from torch import Tensor

from augenc.config.models import Choice
from augenc.config.resolve import choose
from augenc.models.encoder import Encoder
from augenc.plugin.component import InputSpec
from augenc.plugin.registry import Registry
from augenc.seeds import seeded_globals


def make_encoder(
    registry: Registry, backbone: Choice, spec: InputSpec, seed: int, normalization: tuple[Tensor, Tensor] | None = None
) -> Encoder:
    """An encoder with the random weights that a run of this seed starts from."""
    component, options = choose(registry, "backbones", backbone, "backbone")
    with seeded_globals(seed, "backbone"):
        return Encoder(component(options, spec), normalization)
