"""The conformance checks of an objective."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from augenc.authoring.checks import Case, Checks, NotApplicable, options_survive_json, require, some, without_gradient
from augenc.config.models import AugmentationChoice, Choice, TrainOptions, validate
from augenc.config.resolve import choose
from augenc.data.target import UNLABELLED, Classes
from augenc.errors import AugencError, PluginError
from augenc.models.backbone import Backbone
from augenc.models.encoder import Encoder
from augenc.models.own_module import OwnModule
from augenc.plugin.augmentation import Augmentation, Params, Shape, per_sample, uniform
from augenc.plugin.component import ANY, InputSpec
from augenc.plugin.embedders import Continuous
from augenc.seeds import generator, seeded_globals
from augenc.training.batches import Batch
from augenc.training.loop import Trainer
from augenc.views.views import Views

BATCH = 12
TARGET = Classes(("a", "b", "c"))

STEPS = 4

CHECKS = Checks()
check = CHECKS.add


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


class TrialTraining:
    """An objective set up to train on noise, with one augmentation and the first backbone that it accepts."""

    def __init__(self, case: Case, encode: bool | None = None) -> None:
        self.spec = case.spec
        case.registry.provide(Fade)
        encode = case.component.takes_encodings if encode is None else encode
        self.views = Views.from_choices(
            [AugmentationChoice(name=Fade.name, encode=encode)], self.spec, case.registry, 0
        )
        refusals = []
        for component, options in _backbones(case):
            try:
                with seeded_globals("trial"):
                    self.encoder = Encoder(component(options, self.spec))
                    self.objective = case.component.for_target(case.options, self.encoder, self.views, TARGET)
                break
            except AugencError as error:
                refusals.append(error)
        else:
            raise PluginError(f"{refusals[0]} To check it with a backbone that suits, --set specimen.backbone.name=...")
        settings = TrainOptions(batch_size=BATCH, device="cpu", precision="fp32", fused=False)
        self.trainer = Trainer(self.encoder, self.objective, self.views, settings)

    def batch(self, step: int) -> Batch:
        modality, count, rng = self.spec.handler, self.objective.view_count, generator("trial", step)
        shape = (BATCH, *self.spec.sample_shape)
        pixels = modality.has_pixels
        x = torch.randint(256, shape, generator=rng, dtype=torch.uint8) if pixels else torch.randn(shape, generator=rng)
        draws = self.views.draw(torch.full((BATCH,), self.spec.span), shape[1 + modality.has_time :], step, count)
        return Batch(x.expand(count, *shape), draws, torch.arange(BATCH) % TARGET.width)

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


@check
def loss(case: Case) -> None:
    """It returns finite scalars, with `loss` among them."""
    scalars = TrialTraining(case).scalars()
    require(isinstance(scalars, dict) and "loss" in scalars, 'It returned no dict with a loss. Return {"loss": loss}.')
    for name, value in scalars.items():
        require(
            isinstance(value, Tensor) and value.numel() == 1,
            f"'{name}' is not a tensor of one number. Take its mean(), and do not call item().",
        )
        require(value.isfinite(), f"'{name}' is {value.item()}. Guard its divisions, logs and roots.")


@check
def gradients(case: Case) -> None:
    """A finite gradient reaches the encoder and each of the objective's trainable weights."""
    trial = TrialTraining(case)
    value = trial.scalars()["loss"]
    if value.requires_grad:
        value.backward()
    reached = [weight.grad for weight in trial.encoder.parameters() if weight.grad is not None]
    require(
        any(gradient.any() for gradient in reached),
        "No gradient reaches the encoder, so it learns nothing. Do not detach the features of every view.",
    )
    require(
        all(gradient.isfinite().all() for gradient in reached),
        "The encoder's gradient is NaN or infinite. Add a small number under roots and logs that can get 0.",
    )
    idle = without_gradient(trial.objective)
    require(
        not idle,
        f"No finite gradient reaches {some(idle)}, which stops training on several ranks. Use these weights in the "
        "loss, or freeze them with requires_grad_(False), as augenc.Teacher does.",
    )


@check
def labels(case: Case) -> None:
    """Without `needs_labels`, it works on samples that have no label."""
    if case.component.needs_labels:
        raise NotApplicable("it needs labels")
    if (trial := TrialTraining(case)).objective.sample_names:
        raise NotApplicable("it gets names in place of labels")
    try:
        works = bool(trial.scalars(torch.full((BATCH,), UNLABELLED))["loss"].isfinite())
    except (IndexError, RuntimeError):
        works = False
    require(works, f"It fails on unlabelled samples, whose label is {UNLABELLED}. Set needs_labels = True.")


@check
def takes_encodings(case: Case) -> None:
    """`takes_encodings` says whether `encode = true` changes the loss."""
    declared = case.component.takes_encodings
    encoded = TrialTraining(case, encode=True)
    try:
        plain = TrialTraining(case, encode=False)
    except AugencError:
        matters = True  # it insists on an encoding
    else:
        # Several steps, since a layer that reads the tokens may start at zero.
        matters = any(encoded.step(step, STEPS) != plain.step(step, STEPS) for step in range(1, STEPS + 1))
    if declared and not (matters or encoded.objective.find_heads()):
        raise NotApplicable("it has no augenc.Head, and `encode = true` changes nothing; set takes_encodings = False")
    require(
        matters == declared,
        "`encode = true` changes nothing. Pass views.encoded to augenc.Head, or set takes_encodings = False."
        if declared
        else "`encode = true` changes the loss. Set takes_encodings = True.",
    )


@check
def resumes_exactly(case: Case) -> None:
    """Training goes on from its `state_dict` with the same losses."""
    whole, resumed = TrialTraining(case), TrialTraining(case)
    for step in range(1, STEPS - 1):
        whole.step(step, STEPS)
    resumed.trainer.model.load_state_dict(whole.trainer.model.state_dict())
    resumed.trainer.optimizer.load_state_dict(copy.deepcopy(whole.trainer.optimizer.state_dict()))
    for step in (STEPS - 1, STEPS):
        expected, found = whole.step(step, STEPS), resumed.step(step, STEPS)
        require(
            abs(found - expected) <= 1e-6 * abs(expected),
            f"After resuming, the loss is {found:.7g} in place of {expected:.7g}. Keep queues, centres, counters and "
            "what `after_step` sets with register_buffer, and draw from torch's global generator.",
        )


check(options_survive_json)
