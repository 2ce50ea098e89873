"""timm's models. timm takes seconds to import, so that waits until a config names one."""

from contextlib import suppress
from functools import partial
from typing import Any, Self

from pydantic import Field
from torch import Tensor, nn

from augenc.errors import AugencError, suggest
from augenc.models.backbone import Backbone, ParameterGroup, main_sequence
from augenc.models.published import FrameOptions, Published
from augenc.plugin.component import InputSpec
from augenc.plugin.contract import FeaturePoint, stage_points
from augenc.plugin.hooks import hookimpl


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
        self.model = self._create(pretrained=False)
        config = self.model.pretrained_cfg
        self.finish(config["mean"], config["std"], f"Set data.size nearer to its own {config['input_size'][-1]}.")

    def _create(self, pretrained: bool) -> Any:
        import timm

        create = partial(timm.create_model, self.model_name, pretrained, num_classes=0, in_chans=self.spec.channels)
        with suppress(TypeError):  # only models with a fixed input size take `img_size`
            return create(img_size=self.spec.size)
        return create()

    def load_pretrained(self) -> None:
        if self.options.pretrained:
            try:
                self.model.load_state_dict(self._create(pretrained=True).state_dict())
            except (OSError, RuntimeError) as error:
                raise AugencError(
                    f"Cannot fetch the weights of timm/{self.model_name}: {error}. "
                    "Check the network, or set backbone.pretrained = false."
                ) from None

    def encode_images(self, images: Tensor) -> Tensor:
        return self.model(images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))

    def ordered_blocks(self) -> list[nn.Module]:
        return super().ordered_blocks() or main_sequence(self.model)

    def parameter_groups(self) -> list[ParameterGroup]:
        exempt: set[str] = getattr(self.model, "no_weight_decay", set)()
        return [ParameterGroup([p for name, p in self.model.named_parameters() if name in exempt], decay=False)]

    def feature_points(self) -> list[FeaturePoint]:
        from timm.models.resnet import ResNet

        if not isinstance(self.model, ResNet):
            return []
        stages: list[nn.Module] = [self.model.get_submodule(f"layer{number}") for number in range(1, 5)]
        return stage_points(
            [
                (stage, [block.get_submodule("bn3" if hasattr(block, "bn3") else "bn2") for block in stage.children()])
                for stage in stages
            ]
        )


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [Timm]
