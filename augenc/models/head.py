"""The projection head: features and one token per encoded augmentation to an embedding."""

from collections.abc import Mapping
from typing import Any, Literal, Self
from urllib.parse import quote

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor, nn

from augenc.config.models import validate
from augenc.devices import sent
from augenc.errors import PluginError
from augenc.plugin.augmentation import Augmentation, Params
from augenc.plugin.component import Options
from augenc.plugin.registry import blaming


class HeadOptions(Options):
    kind: Literal["transformer", "transformer_mlp", "mlp", "linear"] = Field(
        "transformer", description="`transformer`, or for comparison `transformer_mlp`, `mlp` or `linear`."
    )
    width: int = Field(128, gt=0, description="The width of a token.")
    layers: int = Field(2, gt=0, description="Transformer layers.")
    heads: int = Field(4, gt=0, description="Attention heads.")
    feedforward: int | None = Field(None, gt=0, description="The hidden width of each MLP. Default: 4 × `width`.")
    output: int = Field(128, gt=0, description="The width of the embedding that the loss compares.")

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"`width` ({self.width}) must be a multiple of `heads` ({self.heads})")
        return self


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.merge = nn.Linear(width, width)
        self.mlp = _mlp(width, hidden, width)

    def forward(self, tokens: Tensor, keep: int) -> Tensor:
        """[B, N, W] -> the first `keep` tokens, [B, keep, W]."""
        normed = self.attention_norm(tokens)
        parts = self.query(normed[:, :keep]), *self.key_value(normed).chunk(2, dim=2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value)
        tokens = tokens[:, :keep] + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.mlp_norm(tokens))


class _Transformer(nn.Module):
    def __init__(self, options: HeadOptions, hidden: int) -> None:
        super().__init__()
        self.cls = nn.Parameter(0.02 * torch.randn(options.width))
        self.layers = nn.ModuleList(_Layer(options.width, options.heads, hidden) for _ in range(options.layers))
        self.norm = nn.LayerNorm(options.width)

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, N, W], the features first -> CLS [B, W]. The others have no positions, so their order does not matter."""
        # CLS starts from the features. Otherwise attention can learn to pass them over early on, and never recover.
        tokens = torch.cat([self.cls + tokens[:, :1], tokens], dim=1)
        for layer in self.layers:  # after the last layer only CLS is read
            tokens = layer(tokens, 1 if layer is self.layers[-1] else tokens.shape[1])
        return self.norm(tokens[:, 0])


def key_of(augmentation_id: str) -> str:
    """The module name for an augmentation's id. A module may not be called `type` or `train`, nor contain a dot."""
    return f"of_{quote(augmentation_id).replace('.', '%2E')}"


def _name_numbered_embedders(head: "Head", weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Older weights number the embedders in the order of their ids."""
    for number, key in enumerate(head.embedders):
        old = f"{prefix}embedders.{number}."
        for name in [name for name in weights if name.startswith(old)]:
            weights[f"{prefix}embedders.{key}.{name.removeprefix(old)}"] = weights.pop(name)


class Head(nn.Module):
    """The projection head: a transformer that reads `[CLS, features, one token per encoded augmentation]`.

    Args:
        features: The width of the encoder's features.
        encoded: The encoded augmentations by id, from `Views.encoded`.
        **options: The keys of `[objective.head]`.
    """

    def __init__(self, features: int, encoded: Mapping[str, Augmentation] | None = None, **options: Any) -> None:
        super().__init__()
        settings = validate(HeadOptions, options, "head")
        width, hidden = settings.width, settings.feedforward or 4 * settings.width
        self.width, self.encoded = width, dict(sorted((encoded or {}).items()))
        # Without the normalisation, the nearly equal features of a fresh encoder drown in the tokens.
        self.project = nn.Sequential(nn.Linear(features, width, bias=False), nn.BatchNorm1d(width))
        self.embedders = nn.ModuleDict()
        self.register_load_state_dict_pre_hook(_name_numbered_embedders)
        for name, plugin in self.encoded.items():
            with blaming(name, "embedder"):
                self.embedders[key_of(name)] = plugin.embedder(width)
        is_transformer = settings.kind.startswith("transformer")
        self.mix = _Transformer(settings, hidden) if is_transformer else nn.Flatten()
        mixed = width if is_transformer else width * (1 + len(self.encoded))
        has_mlp = settings.kind.endswith("mlp")
        self.out = _mlp(mixed, hidden, settings.output) if has_mlp else nn.Linear(mixed, settings.output)

    def relative(self, first: Mapping[str, Params], second: Mapping[str, Params]) -> dict[str, Params]:
        """Call `relative` of each encoded augmentation on two views' parameters, by id."""
        relative = {}
        for name, plugin in self.encoded.items():
            with blaming(name, "relative"):
                relative[name] = plugin.relative(first[name], second[name])
        return relative

    def tokens(self, relative: Mapping[str, Params]) -> dict[str, Tensor]:
        """Embed relative parameters by id as tokens [B, width] by id."""
        on_device = sent({name: dict(relative[name]) for name in self.encoded}, next(self.parameters()).device)
        width = self.width
        tokens = {}
        for name, embedder in zip(self.encoded, self.embedders.values(), strict=True):
            params = on_device[name]
            with blaming(name, "embedder"):
                token = embedder(params)
            expected = (len(next(iter(params.values()), token)), width)
            if not isinstance(token, Tensor) or token.shape != expected:
                raise PluginError(
                    f"The embedder of the plugin '{name}' returned {list(getattr(token, 'shape', ()))}. "
                    f"Return one token per sample: {list(expected)}."
                )
            tokens[name] = token
        return tokens

    def read(self, projected: Tensor, tokens: Mapping[str, Tensor]) -> Tensor:
        """Mix features after `project` with the tokens, [B, width] each, into embeddings [B, output]."""
        return self.out(self.mix(torch.stack([projected, *(tokens[name] for name in self.encoded)], dim=1)))

    def forward(self, features: Tensor, relative: Mapping[str, Params] | None = None) -> Tensor:
        """Features [B, D] and relative parameters by id -> embeddings [B, output]."""
        return self.read(self.project(features), self.tokens(relative or {}))
