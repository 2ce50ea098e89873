"""The trained candidates of `augenc fit`: networks that learn from the labels, and then from their own guesses."""

import copy
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from augenc.config.models import Config, EncoderOptions
from augenc.config.resolve import resolve
from augenc.data.splits import FOLDS
from augenc.errors import without_warnings
from augenc.fitting.candidates import Candidate, Lesson, Problem, standard_errors
from augenc.fitting.ensemble import choose_blend
from augenc.fitting.model import Member, MemberPlan
from augenc.fitting.supervised import PRETRAINED_RATE, RATE, Finetuning, FinetuningOptions
from augenc.models.backbone import trace_backbone
from augenc.models.encoder import Encoder
from augenc.objectives.losses import NOISY_KINDS
from augenc.plugin.augmentation import Shape, kind_of
from augenc.seeds import derive_seed
from augenc.training.optimizers import freeze_below
from augenc.views.step import Step
from augenc.views.views import Views

TRIAL_SHARE, FEWEST_TRIALS, MOST_TRIALS = 0.15, 2, 4
SHORTEST_TRIAL = 6  # seconds
FEWEST_STEPS = 30  # a network that gets fewer is not worth its place
MOST_EPOCHS, MOST_STEPS_AT_LEAST = 400, 1500
BATCH = (16, 32)  # the least and the most; small batches learn more in a short time
ENOUGH = 0.6  # of the most steps
# The network on all labels trains this many times as long as one of a fold: with all folds, one fold, or few labels.
LAST_SHARE, LAST_SHARE_IF_ONE, LAST_SHARE_IF_FEW = 3, 2, 8
FEWEST_IN_ONE_FOLD = 80  # samples
LARGEST_IN_FOLDS = 5_000_000  # weights of a network whose copies from the folds go into the model too
EXTRACTING = 0.15  # of a network's time, for samples beyond those that it must answer
GUESS_ROUNDS = 3
OBJECTION = 1.5  # standard errors by which guesses must do harm to be dropped


def most_steps(samples: int, batch_size: int) -> int:
    """Beyond this many steps, a network gains nothing more from so many samples."""
    return max(MOST_STEPS_AT_LEAST, MOST_EPOCHS * samples // batch_size)


def without_augmentations(config: Config, keys: Collection[str]) -> Config:
    return config.model_copy(update={"augmentations": tuple(c for c in config.augmentations if c.key not in keys)})


def _batch_size(samples: int) -> int:
    return int(np.clip(samples // 2, *BATCH))


@dataclass(frozen=True)
class Training:
    """A way to train a network: its config, and the encoder that it starts from if that is not a new one."""

    config: Config
    size: int | None
    start: Encoder | None = None

    @property
    def plan(self) -> MemberPlan:
        return MemberPlan(backbone=self.config.backbone, stages="all", size=self.size)


class Change(NamedTuple):
    """Something to try in a `Training`, and by how many standard errors it has to win."""

    name: str
    apply: Callable[[Training], Training | None]
    margin: float


class Networks:
    """Trains a network in each fold and one on all labels, in the way that does best in short trials.

    Attributes:
        trials: For the card: each change that was tried, its score and that without it, and whether it was kept.
    """

    def __init__(self, problem: Problem, config: Config, untrained: Candidate, pretrained: Encoder | None) -> None:
        self.problem, self.pretrained, self.seconds_to_extract = problem, pretrained, untrained.seconds
        size = untrained.members[0].plan.size
        self.training = Training(config.model_copy(update={"encoder": EncoderOptions()}), size)
        self.trials: list[dict[str, Any]] = []
        self.rate, self.steps_per_second = RATE, math.inf  # of the latest training

    def candidate(self, seconds: float, rivals: Sequence[Candidate], is_favourite: bool) -> Candidate | None:
        """None if the time is too short for them to learn.

        A network that is likely to beat its `rivals` is better trained long than often. So if the time does not allow
        both, the problem is left with one fold.
        """
        problem, end = self.problem, time.monotonic() + seconds
        trial = self._run_trials(TRIAL_SHARE * seconds / (1 + problem.has_few_labels))
        is_first = problem.folds == 0
        is_ahead = trial is not None and all(problem.compare(trial, each, is_first) > 0 for each in rivals)
        for_each = (end - time.monotonic()) / (len(problem.lessons) - 1 + LAST_SHARE)
        starts: list[Encoder | None] = [None] * len(problem.lessons)
        if (
            (is_favourite or is_ahead)
            and not (trial and self._is_enough(for_each, problem.lessons[0]))
            and (end - time.monotonic()) * self.steps_per_second > FEWEST_STEPS * (1 + LAST_SHARE_IF_ONE)
            and problem.weights(*rivals, among=is_first).count_nonzero() >= FEWEST_IN_ONE_FOLD
        ):
            problem.hold_out_first_fold_alone()
            starts = [trial.members[0].encoder if trial else None, None]
        return self._in_folds("trained with the labels", problem.lessons, starts, end)

    def taught(self, teacher: Candidate, lessons: Sequence[Lesson], seconds: float) -> Candidate | None:
        """The teacher's networks, trained on with lessons that hold guesses."""
        starts = [member.encoder for member in teacher.members]
        taught = self._in_folds("trained with the labels and its guesses", lessons, starts, time.monotonic() + seconds)
        return taught and replace(taught, prior=teacher.prior, voices=teacher.voices)

    def _is_enough(self, seconds: float, lesson: Lesson) -> bool:
        """Whether a network would learn most of what it can from the lesson in so long."""
        batch = _batch_size(len(lesson.rows))
        return seconds * self.steps_per_second > ENOUGH * most_steps(len(lesson.rows), batch)

    def _in_folds(
        self, how: str, lessons: Sequence[Lesson], starts: Sequence[Encoder | None], end: float
    ) -> Candidate | None:
        problem, trained = self.problem, list[tuple[Member, Tensor, float]]()
        last = LAST_SHARE_IF_FEW if problem.has_few_labels else LAST_SHARE if len(lessons) > 2 else LAST_SHARE_IF_ONE
        units, voices = [1.0] * (len(lessons) - 1) + [last], dict[int, float]()
        count = int(max(lesson.rows.max() for lesson in lessons)) + 1
        for place, (lesson, start) in enumerate(zip(lessons, starts, strict=True)):
            # Each member will also have to answer the test split.
            scoring = problem.left() - problem.left(also=len(units) * trained[0][2]) if trained else 0
            seconds = (end - time.monotonic() - scoring) * units[place] / sum(units[place:])
            if not trained and seconds * self.steps_per_second < FEWEST_STEPS:
                return None
            # Where the time is short, the network on all labels gains more from a head start than from being another.
            if start is None and place == len(units) - 1 and not self._is_enough(seconds, lesson):
                start = trained[-1][0].encoder
                del voices[place - 1]
            training = replace(self.training, start=start or self.training.start)
            trained.append(self._train(training, lesson, (min(count, problem.most_held_out), count), seconds, place))
            voices[place] = units[place]
        members, features, costs = zip(*trained, strict=True)
        if problem.has_few_labels or sum(each.numel() for each in members[0].parameters()) > LARGEST_IN_FOLDS:
            voices = {len(members) - 1: 1}
        name = f"{self.training.config.backbone.name}, {how}" + ", after pre-training" * bool(self.training.start)
        cost = sum(costs[place] for place in voices)
        return replace(problem.candidate(name, members, features, lessons, cost), voices=voices)

    def _train(
        self, training: Training, lesson: Lesson, counts: tuple[int, int], seconds: float, number: int
    ) -> tuple[Member, Tensor, float]:
        """A trained member, its features of between the two `counts` of samples, and the seconds that each took."""
        problem, began, seconds = self.problem, time.monotonic(), max(seconds, 0.1)
        seed = derive_seed(training.config.train.seed, "network", number) % (1 << 31)
        config = training.config.model_copy(update={"train": training.config.train.model_copy(update={"seed": seed})})
        if (start := training.start) is None:
            start, is_pretrained = problem.encoder(training.plan, seed)
            self.rate = PRETRAINED_RATE if is_pretrained else RATE
        freeze_below((start := copy.deepcopy(start).requires_grad_()).backbone, config.backbone.unfreeze)
        for name in trace_backbone(start.backbone)[1]:
            start.backbone.get_parameter(name).requires_grad_(False)
        rows = lesson.rows.repeat(math.ceil(2 / len(lesson.rows)))
        samples = replace(
            problem.samples.subset(rows), labels=torch.cat([lesson.labels] * (len(rows) // len(lesson.rows)))
        )
        batch = _batch_size(len(samples))
        options = FinetuningOptions(steps=most_steps(len(samples), batch), batch_size=batch)
        finetuning = Finetuning(config, problem.registry, problem.target, problem.window, options)
        more = min((counts[1] - counts[0]) * self.seconds_to_extract, EXTRACTING * seconds)
        extracting = min(counts[0] * self.seconds_to_extract + more, seconds / 2)
        seconds_to_train = max(0.1, seconds - extracting - (time.monotonic() - began))
        with without_warnings():  # those about the views would stand once for each network
            began, model = time.monotonic(), finetuning.train(start, samples, self.rate, seconds=seconds_to_train)
        self.steps_per_second = model.facts["steps"] / (time.monotonic() - began)
        member = Member(model.members[0].encoder, training.plan, model.members[0].head)
        features, self.seconds_to_extract = problem.extract(member, counts[0])
        return member, problem.extract(member, counts[1], EXTRACTING * seconds, features)[0], self.seconds_to_extract

    def _run_trials(self, seconds: float) -> Candidate | None:
        """Try each change on the first fold, from the best training so far. Give the best trial, if there was time."""
        problem, changes = self.problem, list(self._changes())
        count = min(1 + len(changes), MOST_TRIALS, int(seconds / SHORTEST_TRIAL))
        if count < FEWEST_TRIALS:
            return None
        is_held, lesson = problem.folds == 0, problem.lessons[0]
        affordable = int(2 * EXTRACTING * seconds / count / self.seconds_to_extract)
        rows = min(problem.most_held_out, max(affordable, FOLDS * problem.fewest))

        def tried(training: Training) -> Candidate:
            member, features, cost = self._train(training, lesson, (rows, rows), seconds / count, 0)
            return problem.candidate("", [member], [features], [lesson], cost)

        best = tried(self.training)
        if self.steps_per_second * seconds / count < FEWEST_STEPS:
            return best
        for change in changes:
            if len(self.trials) + 1 == count or (training := change.apply(self.training)) is None:
                continue
            other = tried(training)
            scores = {"score": problem.score(other, is_held), "without": problem.score(best, is_held)}
            if is_kept := problem.compare(other, best, is_held) > change.margin + problem.has_few_labels:
                best, self.training = other, training
            self.trials.append({"change": change.name, **scores, "kept": is_kept})
            problem.report(f"A trial {change.name}: {scores['score']:.3f}, against {scores['without']:.3f}.")
        return best

    def _changes(self) -> Iterator[Change]:
        """The likeliest first. Short trials flatter a quick start and fewer augmentations, hence the margins."""
        config, registry = self.training.config, self.problem.registry

        def with_keys(keys: Mapping[str, Any], training: Training) -> Training:
            return replace(training, config=resolve(training.config, keys, registry)[0])

        def without(key: str, training: Training) -> Training:
            return replace(training, config=without_augmentations(training.config, [key]))

        def from_pretrained(training: Training) -> Training | None:
            return replace(training, start=self.pretrained) if training.config.backbone == config.backbone else None

        # A window's place in its sample is random anyway, so a change of time alone is the least suspect.
        applied = [choice for choice in config.augmentations if choice.p]
        views = Views.from_choices(applied, self.training.plan.spec_in(self.problem.spec), registry, 0)
        suspected = {step.id for step in views.steps if step.plugin.stage != "time" and _may_change_the_class(step)}
        suspects = [choice for choice in applied if choice.key in suspected]
        yield from (Change(f"without {choice.key}", partial(without, choice.key), 0.5) for choice in suspects)
        if config.backbone.options.get("differences"):
            yield Change(
                "on frames in place of their differences", partial(with_keys, {"backbone.differences": False}), 1
            )
        if self.pretrained:
            yield Change("from the pre-trained weights", from_pretrained, 1.5)
        others = [choice for choice in reversed(applied) if choice not in suspects]
        yield from (Change(f"without {choice.key}", partial(without, choice.key), 2) for choice in others)


def _may_change_the_class(step: Step) -> bool:
    """True if the config encodes it, or if it has no strength that could be mild, as a flip has none."""
    if step.encode or step.plugin.stage != "input":
        return step.encode
    params = step.draw(Shape((2, *step.plugin.spec.sample_shape)), "kinds")
    return not any(kind_of(step.plugin, key, value) in NOISY_KINDS for key, value in params.items())


def with_guesses_learned(
    problem: Problem, candidates: Sequence[Candidate], networks: Networks | None, end: float
) -> list[Candidate]:
    """Let the candidates learn from the blend's surest guesses on unlabelled samples, unless held-out ones object."""
    teachers = [
        each for each in choose_blend(problem, candidates).parts if len(each.features[0]) >= len(problem.labels)
    ]
    within_reach = int((end - time.monotonic()) / 2 / max(sum(each.seconds for each in teachers), 1e-6))
    if not teachers or (count := min(len(problem.samples), len(problem.labels) + within_reach)) <= len(problem.labels):
        return list(candidates)
    students = teachers = [_with_features_of(problem, each, count) for each in teachers]
    for rounds_left in range(GUESS_ROUNDS, 0, -1):
        if time.monotonic() > end:
            break
        lessons, taught = _guessed_lessons(problem, students), []
        for each in sorted(students, key=lambda each: not each.is_frozen):
            if each.members[0].head is None or not networks:
                taught.append(problem.retaught(each, lessons))
            else:
                trained = networks.taught(each, lessons, (end - time.monotonic()) / rounds_left)
                taught.append(_with_features_of(problem, trained, count) if trained else each)
        students = taught
    weights = problem.weights(*teachers, *students)
    before, after = (
        problem.target.errors(choose_blend(problem, each).held_out(len(weights)), problem.labels[: len(weights)])
        for each in (teachers, students)
    )
    is_harmful = standard_errors(after - before, weights) > OBJECTION
    problem.report(
        f"Guesses on {count - len(problem.labels):,} unlabelled samples are {'dropped' if is_harmful else 'kept'}."
    )
    return teachers if is_harmful else students


def _with_features_of(problem: Problem, candidate: Candidate, count: int) -> Candidate:
    extended = {
        member: problem.extract(member, count, known=known)[0]
        for member, known in dict(zip(candidate.members, candidate.features, strict=True)).items()
    }
    return replace(candidate, features=[extended[member] for member in candidate.members])


def _guessed_lessons(problem: Problem, candidates: Sequence[Candidate]) -> list[Lesson]:
    """Each fold's lesson, with what its own models guess. They never guess on a subject that the fold holds out."""
    blend, labelled, groups = choose_blend(problem, candidates), len(problem.labels), problem.samples.groups
    unlabelled, lessons = torch.arange(labelled, min(len(f) for each in candidates for f in each.features)), []
    for place, lesson in zip([*range(len(problem.lessons) - 1), -1], problem.lessons, strict=True):
        held = set(groups[:labelled][(problem.folds == place).numpy()]) - {""}
        rows = unlabelled[torch.tensor([group not in held for group in groups[unlabelled.numpy()]], dtype=torch.bool)]
        outputs = torch.zeros(len(rows), problem.target.width)
        for each, (setting, weight) in blend.parts.items() if len(rows) else ():
            features = each.settings[setting][0](each.features[place][rows]).to(problem.device)
            outputs += weight * problem.head(each, place, setting)(features).cpu()
        chosen, labels = problem.target.surest_guesses(outputs, problem.labels)
        lessons.append(Lesson(torch.cat([lesson.rows, rows[chosen]]), torch.cat([lesson.labels, labels])))
    return lessons
