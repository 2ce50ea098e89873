"""The rivals that train a network with the labels, as a plain script would."""

from typing import ClassVar

from pydantic import Field

from augenc.config.models import BackboneChoice, Config
from augenc.data.target import KINDS
from augenc.evaluation.rivals.contract import Rival
from augenc.fitting.frozen import RESNET
from augenc.fitting.model import MemberPlan
from augenc.fitting.supervised import RATE
from augenc.models.encoder import Encoder
from augenc.models.timm_backbone import weights_file
from augenc.plugin.component import ModalitiesWithAxes, Options
from augenc.plugin.hooks import hookimpl

RESNET_RATE = 1e-3


class NetworkRival(Rival):
    """A network that is trained with the run's augmentations, and answers with its own head.

    Attributes:
        is_timed: True if its steps cost more than the run's, so that it has to stop by the clock.
    """

    targets = KINDS
    is_timed: ClassVar[bool] = False
    lr: ClassVar[float] = RATE

    def plan(self, config: Config) -> MemberPlan:
        """Its backbone, and the size of its pictures."""
        raise NotImplementedError

    def start(self, encoder: Encoder) -> None:
        """Give a new encoder its starting weights."""


class FromScratch(NetworkRival):
    """The run's backbone, trained with the labels from random weights, on as many views as the run had."""

    name = "from_scratch"

    def plan(self, config: Config) -> MemberPlan:
        return MemberPlan(backbone=config.backbone, size=config.encoder.backbone_size)


class FinetunedResNetOptions(Options):
    size: int = Field(112, ge=32, le=1024, description="The side of its input, whatever the run's is.")


class FinetunedResNet(NetworkRival):
    """An ImageNet ResNet-18, fine-tuned for as long as the run trained. It is a download of 47 MB."""

    name = "finetuned_resnet"
    modalities = ModalitiesWithAxes("CHW", "TCHW")
    Options = FinetunedResNetOptions
    is_timed, lr = True, RESNET_RATE

    def plan(self, config: Config) -> MemberPlan:
        weights_file(RESNET.name.removeprefix("timm/"), "list the other rivals in evaluate.rivals.names")
        backbone = BackboneChoice(**RESNET.choice(self.spec).model_dump(), pretrained=True)
        return MemberPlan(backbone=backbone, size=self.options.size)

    def start(self, encoder: Encoder) -> None:
        encoder.backbone.load_pretrained()


@hookimpl
def augenc_rivals() -> list[type[Rival]]:
    return [FromScratch, FinetunedResNet]
