"""timm's models. timm takes seconds to import, so that waits until a config names one."""

from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, Self

from pydantic import Field
from safetensors import SafetensorError
from torch import Tensor, nn

from augenc.errors import AugencError, suggest
from augenc.models.backbone import Backbone, ParameterGroup, layer_count, main_sequence
from augenc.models.published import WEIGHTS, FrameOptions, NoSuchFile, Published, hub_file
from augenc.plugin.augmentation import FeaturePoint, stage_points
from augenc.plugin.component import InputSpec
from augenc.plugin.hooks import hookimpl

MOST_LAYERS = 0.8  # a sequence with this share of a model's layers is its trunk


def weights_file(name: str, otherwise: str) -> str:
    """The model's safetensors file, cached or downloaded. `otherwise` tells the user how to do without it."""
    import timm

    config = timm.models.get_pretrained_cfg(name)
    if not (config and config.has_weights):
        raise AugencError(f"timm/{name} has no published weights. Name another model, or {otherwise}.")
    if config.hf_hub_id:
        file = PurePosixPath(config.hf_hub_filename or WEIGHTS)
        # Under these names, timm itself looks for the safetensors twin of a pickled file.
        twin = file.with_stem(file.stem.replace("pytorch_model", "model")).with_suffix(".safetensors")
        with suppress(NoSuchFile):
            return hub_file(config.hf_hub_id, str(twin), otherwise)
    raise AugencError(
        f"The weights of timm/{name} are not on Hugging Face as safetensors, and augenc unpickles nothing. Name "
        f"other weights, or {otherwise}. If you trust these, load the model with timm and pass it as `backbone=`."
    )


def create_model(name: str, channels: int, size: int | None, pretrained: bool, file: str | None = None) -> Any:
    """Build a timm model without its classifier; if `pretrained`, with the weights in `file` (see `weights_file`)."""
    import timm

    overlay = {"file": file, "custom_load": False} if file else None
    create = partial(
        timm.create_model, name, pretrained, pretrained_cfg_overlay=overlay, num_classes=0, in_chans=channels
    )
    with suppress(TypeError):  # only models with a fixed input size take `img_size`
        return create(img_size=size)
    return create()


class TimmOptions(FrameOptions):
    pretrained: bool = Field(False, description="Start from timm's published weights, downloaded from Hugging Face.")


class Timm(Published):
    """Any timm model, as `timm/NAME`: on images, or on each frame of a clip."""

    name = "timm"
    example = ("resnet10t", {})
    Options = TimmOptions

    @classmethod
    def member(cls, name: str) -> type[Self]:
        import timm

        # Only timm's own names: `hf-hub:` and `local-dir:` would let a config fetch or open anything.
        if not timm.is_model(name):
            raise AugencError(f"timm has no model '{name}'. {suggest(name, timm.list_models())[:200]}")
        if "." in name and name not in timm.list_pretrained():
            raise AugencError(f"timm has no weights '{name}'. {suggest(name, timm.list_pretrained())[:200]}")
        return super().member(name)

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        self.model = create_model(self.model_name, spec.channels, spec.size, pretrained=False)
        config = self.model.pretrained_cfg
        self.finish(config["mean"], config["std"], f"Set data.size nearer to its own {config['input_size'][-1]}.")

    def load_pretrained(self) -> None:
        if self.options.pretrained:
            name, otherwise = self.model_name, "set its `pretrained` to false"
            try:
                published = create_model(name, self.spec.channels, self.spec.size, True, weights_file(name, otherwise))
            except (OSError, RuntimeError, SafetensorError) as error:
                raise AugencError(
                    f"Cannot load the weights of timm/{name}: {error}. Delete them from Hugging Face's cache, or "
                    f"{otherwise}."
                ) from None
            self.model.load_state_dict(published.state_dict())

    def encode_images(self, images: Tensor) -> Tensor:
        return self.model(images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))

    def ordered_blocks(self) -> list[nn.Module]:
        blocks = super().ordered_blocks() or main_sequence(self.model)
        if sum(map(layer_count, blocks)) >= MOST_LAYERS * layer_count(self.model):
            return blocks
        # RegNet, Inception and others keep their stages as separate attributes.
        parts = [part for name, part in self.model.named_children() if name != "head"]
        opened = [part.children() if isinstance(part, nn.Sequential | nn.ModuleList) else [part] for part in parts]
        return [block for block in chain(*opened) if layer_count(block) > 1] or blocks

    def parameter_groups(self) -> list[ParameterGroup]:
        exempt: set[str] = getattr(self.model, "no_weight_decay", set)()
        return [ParameterGroup([p for name, p in self.model.named_parameters() if name in exempt], decay=False)]

    def feature_points(self) -> list[FeaturePoint]:
        from timm.models.resnet import ResNet

        if not isinstance(self.model, ResNet):
            return []
        stages: list[nn.Module] = [self.model.get_submodule(f"layer{number}") for number in range(1, 5)]
        return stage_points([(stage, list(map(_last_norm, stage.children()))) for stage in stages])


def _last_norm(block: nn.Module) -> nn.Module:
    """The norm that ends the branch of a ResNet's block. Selective-kernel blocks keep it inside their last layer."""
    parts = dict(block.named_modules())
    return next(parts[name] for name in ("bn3", "bn2", "conv3.bn", "conv2.bn") if name in parts)


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [Timm]
