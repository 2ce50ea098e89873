"""An objective set up to train on noise, for the conformance checks to work on."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from augenc.authoring.checks import Case
from augenc.config.models import AugmentationChoice, Choice, TrainOptions
from augenc.config.resolve import choose
from augenc.config.validation import validate
from augenc.errors import AugencError, PluginError
from augenc.models.backbone import Backbone
from augenc.models.encoder import Encoder
from augenc.models.own_module import OwnModule
from augenc.plugin.component import ANY, InputSpec
from augenc.plugin.contract import Augmentation, Params, Shape
from augenc.plugin.embedders import Continuous
from augenc.plugin.tensors import per_sample, uniform
from augenc.seeds import generator, seeded_globals
from augenc.training.batches import Batch
from augenc.training.loop import Trainer
from augenc.views.views import Views

BATCH, CLASSES = 12, 3


class Fade(Augmentation):
    name = "fade"
    modalities = ANY

    def sample(self, shape: Shape, rng: torch.Generator) -> Params:
        return {"share": uniform(shape.batch, 0, 0.8, rng)}

    def apply(self, x: Tensor, params: Params) -> Tensor:
        return x * per_sample(1 - params["share"], x)

    def embedder(self, width: int) -> nn.Module:
        return Continuous("share", width)


class Plain(Backbone):
    name = "plain"
    modalities = ANY
    features = 32

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        self.linear = nn.Linear(torch.Size(spec.sample_shape).numel(), self.features)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x.flatten(1)).tanh()


class Rehearsal:
    """The objective with one augmentation, and the first backbone that it accepts."""

    def __init__(self, case: Case, encode: bool | None = None) -> None:
        self.spec = case.spec
        case.registry.provide(Fade)
        encode = case.component.takes_encodings is not False if encode is None else encode
        self.views = Views.from_choices(
            [AugmentationChoice(name=Fade.name, encode=encode)], self.spec, case.registry, 0
        )
        refusals = []
        for component, options in _backbones(case):
            try:
                with seeded_globals("rehearsal"):
                    self.encoder = Encoder(component(options, self.spec))
                    self.objective = case.component(case.options, self.encoder, self.views, CLASSES)
                break
            except AugencError as error:
                refusals.append(error)
        else:
            raise PluginError(f"{refusals[0]} To check it with a backbone that suits, --set specimen.backbone.name=...")
        settings = TrainOptions(batch_size=BATCH, device="cpu", precision="fp32", fused=False)
        self.trainer = Trainer(self.encoder, self.objective, self.views, settings)

    def batch(self, step: int) -> Batch:
        modality, count, rng = self.spec.handler, self.objective.view_count, generator("rehearsal", step)
        shape = (BATCH, *self.spec.sample_shape)
        pixels = modality.has_pixels
        x = torch.randint(256, shape, generator=rng, dtype=torch.uint8) if pixels else torch.randn(shape, generator=rng)
        draws = self.views.draw(torch.full((BATCH,), self.spec.span), shape[1 + modality.has_time :], step, count)
        return Batch(x.expand(count, *shape), draws, torch.arange(BATCH) % CLASSES)

    def scalars(self, labels: Tensor | None = None) -> Any:
        """Whatever the objective returns for one batch."""
        batch = self.batch(0)
        views = [self.views.render(x, draw, fused=False) for x, draw in zip(batch.sources, batch.draws, strict=True)]
        return self.objective(self.encoder, views, batch.labels if labels is None else labels)

    def step(self, step: int, total: int) -> float:
        """Train as a run does, and return the loss."""
        return self.trainer.step(self.batch(step), step, 1e-2, step / total)["loss"]


def _backbones(case: Case) -> Iterator[tuple[Any, Any]]:
    if case.backbone is not None:
        where = "specimen.backbone"
        yield choose(case.registry, "backbones", validate(Choice, case.backbone, where), where)
        return
    yield Plain, Plain.Options()
    for component in (entry.component for entry in case.registry.entries("backbones") if entry.component):
        needs_options = any(field.is_required() for field in component.Options.model_fields.values())
        stands_alone = not (component.family or needs_options or component is OwnModule)
        if stands_alone and case.spec.modality in component.modalities:
            yield component, component.Options()
