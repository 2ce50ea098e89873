"""Features of augmented views, for the diagnostics."""

import torch
from torch import Tensor

from augenc.data.corpus import Samples
from augenc.errors import AugencError
from augenc.evaluation.protocol import Task
from augenc.models.head import Head
from augenc.objectives.objective import Objective
from augenc.objectives.symptoms import head_on_features
from augenc.seeds import derive_seed, generator
from augenc.training.assembly import make_objective
from augenc.views.views import Draw, Views


class Rendering:
    """The run's augmentations on up to `count` of the samples, with draws that training never saw."""

    def __init__(self, task: Task, samples: Samples, count: int) -> None:
        config = task.config
        for choice in config.augmentations:
            task.run.require_trusted("augmentations", choice.name)
        self.task = task
        self.encoder = task.encoder.learner()
        self.views = Views.from_choices(
            config.augmentations, self.encoder.spec, task.registry, derive_seed("diagnosis")
        )
        self.samples = samples.with_context().subset(torch.randperm(len(samples), generator=generator("shown"))[:count])

    def draw(self, count: int = 2, repeat: int = 0) -> list[Draw]:
        return self.views.draw(self.samples.lengths, self.samples.reader.frame_shape, repeat, count)

    def mixed(self, draw: Draw, other: Draw, name: str) -> Draw:
        """`draw`, with the parameters of one augmentation taken from `other`."""
        params = draw.params | {name: other.params[name]}
        return Draw(params, draw.window, self.views.times_of(draw.window, params, self.samples.lengths))

    @torch.no_grad()
    def features(self, draw: Draw) -> Tensor:
        """[N, D], on the task's device."""
        parts = []
        for rows in torch.arange(len(self.samples)).split(self.task.config.evaluate.batch_size):
            part = draw.subset(rows)
            picked = self.samples.read(rows, part.times[None])[0].to(self.task.device)
            parts.append(self.encoder(self.views.render(picked, part).data))
        return torch.cat(parts)

    def objective(self) -> Objective:
        """The run's head and loss in eval mode, with the random weights that it began with for the baseline."""
        task = self.task
        task.run.require_trusted("objectives", task.config.objective.name)
        classes = len(task.run.record.classes)
        objective = make_objective(task.registry, task.config, task.encoder, self.views, classes)
        if not task.is_baseline:
            task.run.load_objective(objective)
        return objective.to(task.device).eval()

    def head_of(self, objective: Objective) -> Head:
        head = head_on_features(objective, self.encoder.features)
        if head is None:
            raise AugencError(
                f"This protocol reads an augenc.Head on the encoder's features, and the run's objective "
                f"'{objective.name}' has none. Use readability or effective_rank."
            )
        return head
