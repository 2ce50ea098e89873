"""The contract of an objective, and the momentum teacher that one may hold."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from augenc.data.target import Target
from augenc.errors import AugencError
from augenc.models.backbone import ParameterGroup
from augenc.models.encoder import Encoder
from augenc.models.head import Head
from augenc.plugin.component import Component, Options
from augenc.views.views import Draw, View, Views


class TwinOptions(Options):
    """For an objective that can train a twin. It is then built a second time, with the twin and without encodings."""

    twin: float | None = Field(
        None,
        ge=0,
        le=0.5,
        description="The share of each batch that trains a second backbone, with the encoded augmentations left out. "
        "Default: a third, but 0 with `guards.noise = false`, or if the backbone starts from given weights.",
    )


class Objective(Component, nn.Module):
    """A loss on a batch of views. Its own layers are trained with the encoder, and saved with each checkpoint.

    Attributes:
        view_count: How many views of each sample it needs. To take it from the options, set it in `__init__`.
        needs_labels: True if it gets only the labelled samples of the train split. `augenc train` runs it then.
        sample_names: Set it to a count in `__init__` to get, as `labels`, a number below that which names each sample.
            If there are more samples, they take turns, and a name passes on to the next.
        takes_encodings: Whether `encode = true` has any effect on it. The default is True.
        classifier: With `needs_labels`, optionally a module from features [B, D] to logits [B, classes].
        logging: True during the steps that are logged, so that costly scalars can be left out of the others.
    """

    kind = "objectives"
    view_count: int = 2
    sample_names = 0
    needs_labels: ClassVar[bool] = False
    takes_encodings: ClassVar[bool] = True
    classifier: nn.Module  # no default: torch refuses a weight or buffer whose name is taken
    logging = False

    def __init__(self, options: Any, encoder: Encoder, views: Views, classes: int) -> None:
        super().__init__()
        self.options = options

    @classmethod
    def for_target(cls, options: Any, encoder: Encoder, views: Views, target: Target) -> Self:
        """Build the objective as augenc does, with the target's number of outputs as `classes`."""
        return cls(options, encoder, views, target.width)

    def forward(self, encoder: Encoder, views: Sequence[View], labels: Tensor) -> dict[str, Tensor]:
        """Return scalars: `loss`, and any others to log. Encode the views in one call, concatenated.

        With several ranks, it gets this rank's share of the batch; `augenc.gather` fetches the others' rows.
        """
        raise NotImplementedError

    def after_step(self, progress: float) -> None:
        """Called without gradients after each step of the optimiser. `progress` rises to 1 at the run's last step."""

    def parameter_groups(self) -> list[ParameterGroup]:
        """Parameters with a rate of their own, or without decay, as for a backbone."""
        return []

    @classmethod
    def part_to_train(cls, encoder: Encoder) -> Encoder:
        """Select the encoder that the objective trains. With labels it includes the frozen backbones; without, not."""
        return encoder.with_stages("last") if cls.needs_labels else encoder.learner()

    def find_classifier(self) -> nn.Module | None:
        """Return `classifier` if the objective trains one with labels."""
        classifier = self._modules.get("classifier")
        return classifier if self.needs_labels else None

    def find_heads(self) -> list[Head]:
        """List every `augenc.Head` that the objective trains, leaving out a teacher's copies."""
        copies = {copy for module in self.modules() if isinstance(module, Teacher) for copy in module.modules()}
        return [module for module in self.modules() if isinstance(module, Head) and module not in copies]


class FeatureObjective(Objective):
    """An objective that needs only the encoder's features. Implement `loss` in place of `forward`.

    It always gets the whole batch, whatever the number of ranks and micro-batches.
    """

    def forward(self, encoder: Encoder, views: Sequence[View], labels: Tensor) -> dict[str, Tensor]:
        inputs = torch.cat([view.data for view in views])
        with torch.no_grad():
            targets = self.teacher_targets(inputs)
        loss: Callable[..., dict[str, Tensor]] = self.loss
        extra = [] if targets is None else [targets.chunk(len(views))]
        return loss(encoder(inputs).chunk(len(views)), views, labels, *extra)

    def loss(self, features: Sequence[Tensor], draws: Sequence[Draw], labels: Tensor) -> dict[str, Tensor]:
        """Each view's features [B, D] and parameters, and the labels [B] -> scalars: `loss`, and any others to log.

        With `teacher_targets`, it gets a fourth argument: each view's targets, [B, ...].
        """
        raise NotImplementedError

    def teacher_targets(self, inputs: Tensor) -> Tensor | None:
        """Optional: run a teacher on some of the encoder's inputs, [N, ...] -> one row for each, [N, ...].

        It is called without gradients, on any part of the batch.
        """
        return None


def require_augmentations(views: Views, consequence: str) -> None:
    """Refuse a config without augmentations, and say what would follow from that."""
    if not views.steps:
        raise AugencError(
            f"augmentations: there are none, so {consequence}. "
            "Add an [[augmentations]] table with a name from `augenc list-plugins`."
        )


class Teacher(nn.Module):
    """A copy of a module whose weights follow the original's as a moving average. Call it like the original.

    It gets no gradients, and feature-stage augmentations leave it alone. A run starts it from the weights that the
    original starts from, pretrained ones included, and saves it with the objective that holds it.

    Args:
        student: The module to follow, such as the encoder or a head.
    """

    def __init__(self, student: nn.Module) -> None:
        super().__init__()
        self.average = copy.deepcopy(student).requires_grad_(False)
        self._student = (student,)  # in a tuple, so that it is not saved a second time

    @torch.no_grad()
    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        # Layer by layer, so that batch norm is in eval mode just where the student's is frozen.
        for own, followed in zip(self.average.modules(), self._student[0].modules(), strict=True):
            own.training = followed.training
        return self.average(*arguments, **keywords)

    @torch.no_grad()
    def update(self, momentum: float) -> None:
        """Each weight becomes `momentum` × itself + (1 − `momentum`) × the student's."""
        for own, followed in zip(self.average.parameters(), self._student[0].parameters(), strict=True):
            own.lerp_(followed, 1 - momentum)

    def reset(self) -> None:
        """Copy the student's weights."""
        self.average.load_state_dict(self._student[0].state_dict())
