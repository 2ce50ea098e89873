"""What the features and the head make of each augmentation. None of these needs labels."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from augenc.data.samples import Samples
from augenc.errors import AugencError
from augenc.evaluation.protocol import Protocol, Task
from augenc.evaluation.results import mean_of
from augenc.fitting.estimators import scaling
from augenc.models.head import Head
from augenc.objectives.losses import info_nce
from augenc.objectives.objective import Objective
from augenc.objectives.shortcuts import rolled, shortcut_scores
from augenc.plugin.augmentation import Params
from augenc.plugin.component import ANY, Options
from augenc.plugin.hooks import hookimpl
from augenc.plugin.registry import blaming
from augenc.seeds import derive_seed, generator
from augenc.training.assembly import make_objective
from augenc.training.diagnostics import effective_rank, head_on_features
from augenc.views.views import Draw, Views

RIDGE_PENALTIES = (1.0, 10.0, 100.0, 1e3, 1e4, 1e5)
MOST_DRAWS = 16  # per sample
TEMPERATURE = 0.1  # of the contrastive loss that is reported for an objective without one


class Rendering:
    """The run's augmentations on up to `count` of the samples, with draws that training never saw.

    The features are those that the objective's head reads, unless they are asked for `with_twin`.
    """

    def __init__(self, task: Task, samples: Samples, count: int, with_twin: bool = False) -> None:
        config = task.config
        for choice in config.augmentations:
            task.run.require_trusted("augmentations", choice.name)
        self.task = task
        self.encoder = task.encoder.learners() if with_twin else task.encoder.learner()
        self.views = Views.from_choices(
            config.augmentations, self.encoder.spec, task.run.registry, derive_seed("diagnosis")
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
        objective = make_objective(task.run.registry, task.config, task.encoder, self.views, task.run.record.target)
        if not task.is_baseline:
            task.run.load_objective(objective)
        return objective.to(task.device).eval()

    def head_of(self, objective: Objective) -> Head:
        head = head_on_features(objective, self.encoder.features)
        if head is None:
            raise AugencError(
                f"This protocol reads an augenc.Head that compares two views' features, and the run's objective "
                f"'{objective.name}' has none. Use readability or effective_rank, or pre-train with 'cate'."
            )
        return head


def _columns(params: Params) -> Tensor:
    """All numbers of each sample, [N, P]."""
    return torch.cat([value.reshape(len(value), -1).double() for value in params.values()], dim=1)


class ReadabilityOptions(Options):
    pairs: int = Field(2000, ge=16, le=100_000, description="Pairs of views to fit on; half as many are scored.")


class Readability(Protocol):
    """How well a linear model reads each augmentation's relative parameters from two views' features."""

    name = "readability"
    modalities = ANY
    needs_labels = False
    Options = ReadabilityOptions

    def run(self, task: Task) -> dict[str, Any]:
        from sklearn.linear_model import RidgeCV  # slow to import
        from sklearn.metrics import r2_score

        fit, known = self._pairs(task, task.train, self.options.pairs)
        test, wanted = self._pairs(task, task.test, self.options.pairs // 2)
        mean, std = scaling(fit)
        scores = {}
        for name, targets in known.items():
            varying = (targets.std(dim=0) > 1e-9) & (wanted[name].std(dim=0) > 1e-9)
            if not varying.any():
                continue
            targets, truth = targets[:, varying], wanted[name][:, varying]
            ridge = RidgeCV(RIDGE_PENALTIES, alpha_per_target=True).fit(((fit - mean) / std).numpy(), targets.numpy())
            guess = torch.from_numpy(ridge.predict(((test - mean) / std).numpy())).reshape(truth.shape)
            if ((targets == 0) | (targets == 1)).all():
                share = truth.mean(dim=0)
                right, chance = ((guess > 0.5) == truth).double().mean(), share.maximum(1 - share).mean()
                scores[name] = {"accuracy": float(right), "chance": float(chance)}
            else:
                scores[name] = {"r2": float(r2_score(truth.numpy(), guess.numpy()))}
        return {"augmentations": scores}

    def _pairs(self, task: Task, samples: Samples, count: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Inputs [N, 2 * D] and each augmentation's targets [N, P]."""
        rendering = Rendering(task, samples, count, with_twin=True)
        draws = [rendering.draw(repeat=n) for n in range(min(MOST_DRAWS, max(1, count // len(rendering.samples))))]
        change = torch.cat([rendering.features(second) - rendering.features(first) for first, second in draws]).cpu()
        targets = {}
        # The feature stage acts only in training, so it leaves no trace in frozen features.
        for step in (*rendering.views.stage("time"), *rendering.views.stage("input")):
            with blaming(step.id, "relative"):
                relative = [step.plugin.relative(a.params[step.id], b.params[step.id]) for a, b in draws]
            if relative[0]:
                targets[step.id] = torch.cat([_columns(params) for params in relative])
        # Whether one view is flipped against the other shows in the size of the change, not in its sign.
        return torch.cat([change, change.abs()], dim=1).double(), targets


class EquivarianceOptions(Options):
    samples: int = Field(256, ge=2, le=20_000, description="The most samples to score.")
    rivals: int = Field(7, gt=0, le=100, description="Other views of each sample to rank the true one among.")


class Equivariance(Protocol):
    """Given an encoding's parameters, the share of other views that the head ranks below the true one. Chance: 0.5."""

    name = "equivariance"
    modalities = ANY
    needs_labels = False
    Options = EquivarianceOptions

    @torch.no_grad()
    def run(self, task: Task) -> dict[str, Any]:
        rendering = Rendering(task, task.test, self.options.samples)
        head = rendering.head_of(rendering.objective())
        first, second, *others = rendering.draw(2 + self.options.rivals)
        relative, scores = head.relative(first.params, second.params), {}
        plain = head(rendering.features(first), head.relative(first.params, first.params))
        true = F.cosine_similarity(plain, head(rendering.features(second), relative)).cpu()
        for name in (name for name, plugin in head.encoded.items() if plugin.stage != "feature"):
            decoys = [rendering.mixed(second, other, name) for other in others]
            fits = torch.stack(
                [F.cosine_similarity(plain, head(rendering.features(d), relative)).cpu() for d in decoys]
            )
            # A decoy with the same token, as every second one has for a flip, does not count.
            tokens = [_columns(head.relative(first.params, decoy.params)[name]) for decoy in decoys]
            differs = (torch.stack(tokens) != _columns(relative[name])).any(dim=2)
            if differs.any():
                beaten = float(((true - fits).sign()[differs].mean() + 1) / 2)
                scores[name] = {"beaten": beaten, "mean_rank": 1 + (1 - beaten) * len(decoys)}
        return {"encodings": scores}


class RelianceOptions(Options):
    samples: int = Field(1024, ge=3, le=100_000, description="The most samples to score, in batches as in training.")


class TokenReliance(Protocol):
    """How much the loss rises when a token is shuffled, and whether the token alone pairs unrelated samples."""

    name = "token_reliance"
    modalities = ANY
    needs_labels = False
    Options = RelianceOptions

    @torch.no_grad()
    def run(self, task: Task) -> dict[str, Any]:
        rendering = Rendering(task, task.test, self.options.samples)
        objective, count = rendering.objective(), len(rendering.samples)
        if count < 3:
            raise AugencError(f"token_reliance needs 3 samples to score, and there are {count}. Add some.")
        head, temperature = rendering.head_of(objective), getattr(objective.options, "temperature", TEMPERATURE)
        draws = rendering.draw()
        features = [rendering.features(draw) for draw in draws]
        batches = []
        for rows in torch.arange(count).tensor_split(max(1, count // max(3, task.config.train.batch_size))):
            (first, second), (a, b) = (side[rows] for side in features), (draw.subset(rows).params for draw in draws)
            unchanged, changed = head.relative(a, a), head.relative(a, b)
            plain = head(first, unchanged)
            loss = float(info_nce(plain, head(second, changed), temperature))
            shortcuts, scores = shortcut_scores(head, head.project(first), head.project(second), a, b), {}
            for name in changed:
                wrong = float(info_nce(plain, head(second, changed | {name: rolled(changed[name])}), temperature))
                scores[name] = {"loss_increase": wrong - loss, "shortcut": float(shortcuts[name])}
            batches.append({"loss": loss, "encodings": scores})
        return mean_of(batches)


class RankOptions(Options):
    samples: int = Field(2000, ge=2, le=100_000, description="The most training samples to measure it on.")


class EffectiveRank(Protocol):
    """How many directions the features spread over. Near 1, they have collapsed."""

    name = "effective_rank"
    modalities = ANY
    needs_labels = False
    Options = RankOptions

    def run(self, task: Task) -> dict[str, Any]:
        rows = torch.randperm(len(task.train), generator=generator("rank"))[: self.options.samples]
        features = task.features(task.train.subset(rows))
        return {"rank": float(effective_rank(features)), "features": features.shape[1]}


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Readability, Equivariance, TokenReliance, EffectiveRank]
