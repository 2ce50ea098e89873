"""`augenc fit`: from data, a config or a run to the best model that can be found in the time."""

import logging
import math
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from augenc import ranks
from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, check_modality, resolve, table_of
from augenc.config.tables import Overrides, apply_overrides, merge, pairs_of
from augenc.data.arrays import Arrays
from augenc.data.dataset import Corpus
from augenc.data.opening import open_dataset, require_known_target
from augenc.data.readers import SOURCE_MARGIN
from augenc.data.relabelling import Labels, open_labelled, read_labels
from augenc.data.samples import Samples
from augenc.data.target import Target
from augenc.devices import choose_device
from augenc.errors import AugencError, HubError, PluginError, require_positive, some_of, without_warnings
from augenc.evaluation.copies import CopyFinder
from augenc.evaluation.divisions import Division, NothingToScore, fit_to_score, require_labels
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.results import Result, mean_of
from augenc.evaluation.run_data import data_table_of, evaluation_config, names_files, still_valid
from augenc.experiments.first_config import first_table, timed
from augenc.experiments.runs import advance, needs_labels, resolve_with
from augenc.experiments.single_model import single_model
from augenc.files import PathLike, new_folder, require_empty_folder
from augenc.fitting.calibration import Sureness, best_temperature, most_sharpening, require_confidences
from augenc.fitting.candidates import FAVOURITE, OUTSIDER, SUMMARISED, Candidate, Problem
from augenc.fitting.ensemble import choose_blend, cross_validated, members_of, novelty_of
from augenc.fitting.familiarity import summarize
from augenc.fitting.frozen import (
    OWN_SIZE,
    SIZES,
    Offer,
    best_offer,
    fixed_choices,
    forest_candidate,
    frozen_plan,
    plain_candidate,
    pretrained_candidate,
    rough_seconds,
)
from augenc.fitting.harm import harmful_augmentations
from augenc.fitting.model import Member, MemberPlan, Model
from augenc.fitting.networks import Networks, with_guesses_learned, without_augmentations
from augenc.fitting.rates import rate_candidate
from augenc.inference.card import data_facts
from augenc.inference.checking import config_for
from augenc.inference.model_folder import DESCRIPTION, is_model, load_model, write_model
from augenc.models.encoder import Encoder
from augenc.models.random_kernels import RandomKernels
from augenc.models.spectrum import Spectrum
from augenc.models.statistics import Statistics
from augenc.plugin.registry import Registry
from augenc.runs.record import components_of
from augenc.runs.run import Run
from augenc.seeds import generator
from augenc.training.assembly import require_same_input

log = logging.getLogger("augenc")

MINUTES = 5.0
PRETRAINING_SHARE, SHARE_WITH_GUESSES = 0.1, 0.5  # of the time that is left; with unlabelled samples, twice the first
SHORTEST_PRETRAINING = 150  # steps; a shorter one adds little to random weights
BESIDE_A_FAVOURITE = 7  # times as many, where the time would otherwise go to a network that is likely to win
SHARE_OF_UPDATE = 0.7  # of the time, for the features of an earlier model's members
FEWEST_TESTED, SOLVED = 200, 100  # samples


def fit(
    run: ConfigLike | Arrays,
    out: PathLike,
    overrides: Overrides = (),
    *,
    minutes: float | None = None,
    offline: bool = False,
    probe: bool = False,
    finetune: bool = False,
    labels: PathLike | Iterable[PathLike] = (),
    precision: float | None = None,
    keep_run: PathLike | None = None,
    data: ConfigLike | Arrays | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    backbone: nn.Module | None = None,
) -> Path:
    """Try several kinds of model, combine the best, write them as a self-contained model, and return its folder.

    Args:
        run: What to learn from: a folder or list of files, what `from_arrays` returns, a config, or a run. Or a
            model, whose encoders get new heads from the labels of `data`.
        out: A new or empty folder.
        overrides: As with `--set`. For a run, only the keys under `data` and `evaluate`.
        minutes: About how long it may take. Default: 5.
        offline: Try no pretrained model, so that nothing is downloaded.
        probe: Only frozen encoders. For a run: just the linear probe that `augenc evaluate` scores.
        finetune: Only networks that are trained with the labels. For a run: just that of the protocol `finetune`.
        labels: Lists with a `path` and a `label`, which replace the data's own. Samples without one help unlabelled.
        precision: The share of its answers that must be right. It marks the others as `unsure`.
        keep_run: A new folder in which to keep the pre-training, with its config, for `augenc evaluate`.
        data: With a config, a run or a model: a folder, list or table, a config whose `[data]` table changes theirs,
            or what `from_arrays` returns.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute. Those that a run lists are not.
        backbone: Your own module, in place of `[backbone]`; for a run, one like the one that it was trained with.
    """
    began, minutes = time.monotonic(), MINUTES if minutes is None else minutes
    require_positive("--minutes", minutes)
    if precision is not None and not 0 < precision < 1:
        raise AugencError(f"--precision is {precision:g}. Give a share between 0 and 1, such as 0.95.")
    if probe and finetune:
        raise AugencError("--probe and --finetune each allow only their own kind of model. Give one, or neither.")
    listed, clock = read_labels(labels), (began, began + 60 * minutes)
    with ranks.joined(choose_device(device), idle=60 * minutes), ExitStack() as stack:
        crew, scratch = ranks.Crew(), stack.enter_context(tempfile.TemporaryDirectory())
        staging = ranks.on_first(lambda: stack.enter_context(new_folder(Path(out), last=DESCRIPTION)))
        with ranks.alone():
            keys = overrides, data, device, list(plugins), backbone
            config, registry, earlier = _start_from(run, *keys, offline, finetune, keep_run)
            opened, search = earlier if isinstance(earlier, Run) else None, None
            if isinstance(earlier, Model):
                precision = precision or (earlier.sure.precision if earlier.sure else None)
                make = partial(_updated, earlier, config, registry, clock, listed, precision)
            # A run that has learned labels would answer the held-out samples from memory.
            elif opened and (probe or finetune or opened.has_learned_labels):
                make = partial(single_model, opened, config, finetune, listed, precision)
            else:
                search = _Search(config, registry, opened, clock, listed, offline or finetune, precision, crew)
                make = partial(search.best_model, Path(keep_run or scratch), not finetune, not probe, bool(keep_run))

        def finish() -> None:
            write_model(staging, make())
            stack.close()  # the folder is whole before another rank returns it

        crew.lead(finish, search.problem.published_features if search else None)
    return Path(out)


def _start_from(
    source: ConfigLike | Arrays,
    overrides: Overrides,
    data: ConfigLike | Arrays | None,
    device: str,
    plugins: Sequence[PathLike],
    backbone: nn.Module | None,
    offline: bool,
    finetune: bool,
    keep_run: PathLike | None,
) -> tuple[Config, Registry, Model | Run | None]:
    """The config to fit with, and the model or the run if `source` is one."""
    if isinstance(source, str | os.PathLike) and is_model(source):
        if finetune or keep_run is not None:
            raise AugencError(f"{source} is a model, and its encoders stay as they are. To train, name the data alone.")
        model = load_model(source, device=device, plugins=plugins, backbone=backbone)
        return *config_for(model, data, overrides, plugins, device), model
    if isinstance(source, str | os.PathLike) and Run(source).has_begun:
        if keep_run is not None:
            raise AugencError(f"--keep-run: {source} is a run already, so there is no other to keep. Leave it out.")
        run = Run.open(source, Registry(plugins), backbone)
        run.warn_if_unfinished()
        return evaluation_config(run, data, overrides, device), run.registry, run
    if keep_run is not None:
        require_empty_folder(Path(keep_run))
    return *config_of(source, overrides, data, device, plugins, backbone, offline or finetune), None


def _updated(
    earlier: Model,
    config: Config,
    registry: Registry,
    clock: tuple[float, float],
    labels: Labels,
    precision: float | None,
) -> Model:
    return _Search(config, registry, None, clock, labels, True, precision, ranks.Crew()).updated(earlier)


def config_of(
    source: ConfigLike | Arrays,
    overrides: Overrides,
    data: ConfigLike | Arrays | None,
    device: str,
    plugins: Sequence[PathLike],
    backbone: nn.Module | None,
    offline: bool,
) -> tuple[Config, Registry]:
    """The config that is given, or else the one that `init` would write for the data."""
    is_file = isinstance(source, str | os.PathLike)
    if isinstance(source, Arrays) or names_files(source):
        if data is not None:
            raise AugencError("--data changes the data of a config or a run, but the first argument is data itself.")
        table = first_table(cast(PathLike | Arrays, source), given_data_keys(overrides), Registry(plugins), offline)
        data = source if isinstance(source, Arrays) else None
    elif is_file or isinstance(source, Config | Mapping):
        table = table_of(source)
        if data is not None and not isinstance(data, Arrays):
            table["data"] = still_valid(own := table.get("data", {}), data)
            table, data = merge(table, {"data": data_table_of(data, Registry(plugins), own)}), None
    else:
        raise AugencError(f"Cannot fit on a {type(source).__name__}. Wrap it with augenc.from_arrays, or name files.")
    table["plugins"] = [*table.get("plugins", ()), *(str(Path(file).resolve()) for file in plugins)]
    table = table if device == "auto" else apply_overrides(table, {"train.device": device})
    return resolve_with(table, overrides, data, backbone)


def given_data_keys(overrides: Overrides) -> dict[str, Any]:
    """The keys of `[data]` among the overrides."""
    pairs = {key: value for key, value in pairs_of(overrides) if key.partition(".")[0] == "data"}
    return apply_overrides({}, pairs).get("data", {})


class _Search:
    """One call of `fit`: it opens the data once, spends the time on candidates, and makes the model."""

    def __init__(
        self,
        config: Config,
        registry: Registry,
        run: Run | None,
        clock: tuple[float, float],
        labels: Labels,
        offline: bool,
        precision: float | None,
        crew: ranks.Crew,
    ) -> None:
        self.config, self.registry, self.run, self.precision = config, registry, run, precision
        for kind, name in components_of(config) if run else ():
            with suppress(AugencError) if kind in ("objectives", "augmentations") else nullcontext():
                cast(Run, run).require_trusted(kind, name)
        # With a fixed camera, motion usually matters more than looks.
        self.is_like_photos = not config.backbone.options.get("differences")
        corpus, self.size, self.offer = self._open((clock[1] - clock[0]) * crew.size, offline, labels)
        require_labels(corpus)
        require_known_target(corpus, config.data.options)
        require_confidences(corpus.target, precision)

        # Only a test split that the user gave stays unseen. An automatic one would waste labels.
        unseen = corpus.splits["test"] if not corpus.automatic_split else corpus.splits["test"].subset(torch.arange(0))
        used = Samples.concat([part for part in corpus.splits.values() if part is not unseen])
        self.test, self.finder = unseen.labelled(), CopyFinder(corpus, self.config, registry)
        self.problem = problem = Problem(corpus, used, len(self.test), self.config, registry, clock, crew)
        if len(problem.lessons) < 3:
            raise AugencError("There are too few labels to hold any out. Label at least two samples of each kind.")
        self.labelled = problem.samples.subset(torch.arange(len(problem.labels)))
        self.is_fresh = torch.ones(len(self.labelled), dtype=torch.bool)  # False if no encoder may be judged by it
        self.held_out_facts = self._leave_out_copies()
        unlabelled = f" and {count:,} without a label" if (count := len(problem.samples) - len(self.labelled)) else ""
        problem.report(f"Fitting on {len(self.labelled):,} samples for {corpus.target}{unlabelled}.")

    def _open(self, seconds: float, offline: bool, labels: Labels) -> tuple[Corpus, int | None, Offer | None]:
        """Decode once, as large as any member may need. Also give the config's own size, and the model to try."""
        registry, run, data = self.registry, self.run, self.config.data
        dataset = open_dataset(registry, data, run.record.guessed_for(data) if run else None)
        spec, offer = dataset.spec(), None
        check_modality(registry, self.config, spec.modality) if run is None else require_same_input(
            spec, run.record.spec
        )
        data = data.model_copy(update=dict(dataset.guessed))
        dataset = next(iter(dataset.editions().values()))
        if spec.size and spec.channels in (1, 3) and not offline:
            offer = best_offer()
            pictures = len(dataset.split_rows().labels) * (self.config.evaluate.windows if spec.handler.has_time else 1)
            device = choose_device(self.config.train.device)
            affordable = [
                size for size in SIZES if self.is_like_photos and pictures * rough_seconds(device, size) < seconds / 2
            ]
            wanted = max([*affordable, SIZES[0] if spec.handler.has_time else OWN_SIZE])
            if (
                "size" in type(dataset.options).model_fields
            ):  # readers keep a margin, and never more than the files have
                dataset = dataset.with_keys({"size": max(spec.size, math.ceil(wanted / SOURCE_MARGIN - 0.5))})
        corpus = open_labelled(dataset, labels)
        if spec.size and corpus.spec.source_size:
            side = max(spec.size, corpus.spec.source_size) if offer else spec.size
            corpus = replace(corpus, spec=corpus.spec.model_copy(update={"size": side}))
            if "source_size" in data.options:  # pre-training then finds the frames in the cache
                data = data.model_copy(update={"source_size": corpus.spec.source_size})
        self.config = self.config.model_copy(update={"data": data})
        return corpus, spec.size, offer

    def _leave_out_copies(self) -> dict[str, Any]:
        """Mark the held-out samples that have a copy in another fold, and describe the folds."""
        problem = self.problem
        rows, folds = torch.arange(problem.most_held_out), problem.folds[: problem.most_held_out]
        some = self.labelled.subset(rows)
        held_out = folds.unique()[: len(problem.lessons) - 1]
        parts = ((some.subset(folds != fold), some.subset(folds == fold)) for fold in held_out)
        divisions = [Division(fit, fit.subset(rows[:0]), held) for fit, held in parts]
        with without_warnings(), suppress(NothingToScore):
            divisions, facts = fit_to_score(None, problem.corpus, divisions, "held-out", self.finder)
            scored = {name for division in divisions for name in division.test.ids}
            problem.is_scored[rows] = torch.tensor([name in scored for name in some.ids])
            return facts | {"split": "all", "cross_validated": len(divisions)}
        return {}

    def best_model(self, run_folder: Path, frozen: bool, trained: bool, is_run_kept: bool) -> Model:
        problem, config = self.problem, self.config
        size = config.encoder.backbone_size or self.size
        plan = MemberPlan(backbone=config.backbone, stages="all", size=size)
        encoder = self.run.starting_encoder().learner().to(problem.device) if self.run else problem.encoder(plan)[0]
        untrained = self._reported(plain_candidate(problem, f"{plan.backbone.name}, untrained", Member(encoder, plan)))
        untrained = untrained if config.backbone.options.get("pretrained") else replace(untrained, prior=OUTSIDER)
        candidates = [untrained, *(map(self._reported, self._frozen_candidates(untrained)) if frozen else ())]

        is_solved = frozen and self._is_solved(candidates)
        harmful = {} if is_solved else harmful_augmentations(problem, candidates)
        for key, harm in harmful.items():
            log.warning(
                f"The augmentation {key} destroys the target, so it is left out: a probe scores {harm['with']:.3f} on "
                f"its views, and {harm['without']:.3f} on plain ones."
            )
        # An encoder may keep what is encoded, but a head would still learn wrong labels from it.
        ignored = [choice.key for choice in config.augmentations if choice.key in harmful and not choice.encode]
        self.config, config = without_augmentations(config, ignored), without_augmentations(config, harmful)
        has_unlabelled = len(problem.samples) > 1.2 * len(problem.labels) and not is_solved
        share = 0 if is_solved else PRETRAINING_SHARE * (1 + has_unlabelled)
        fewest = SHORTEST_PRETRAINING * (1 if is_run_kept or self.is_like_photos or not trained else BESIDE_A_FAVOURITE)
        pretrained = self._pretrained(run_folder, share * problem.left(candidates), fewest)
        without = list(candidates)
        for name, part in zip(("", "'s twin"), pretrained if frozen else (), strict=False):
            name = f"{plan.backbone.name}{name}, pre-trained and frozen"
            candidates.append(self._reported(plain_candidate(problem, name, Member(part, plan))))
        of_pretraining = [each for each in candidates if each not in without]

        networks = None
        if trained and not is_solved and config.backbone.unfreeze != 0 and next(encoder.parameters(), None) is not None:
            networks = Networks(problem, config, untrained, next(iter(pretrained), None))
            with _skipping("No network is trained with the labels."):
                seconds = problem.left(candidates) * (1 - SHARE_WITH_GUESSES * has_unlabelled)
                if network := networks.candidate(seconds, candidates, is_favourite=not self.is_like_photos):
                    network = network if self.is_like_photos else replace(network, prior=FAVOURITE)
                    candidates = [*(candidates if frozen else ()), self._reported(network)]
            if len(problem.lessons) == 2:
                self.held_out_facts = self._leave_out_copies()

        facts: dict[str, Any] = {"trials": networks.trials if networks else [], "pretraining": None}
        facts |= {"harmful": harmful} if harmful else {}
        if self.run and pretrained:
            others = [each for each in candidates if each not in of_pretraining]
            scores = {"with": self._cross_validated(candidates), "without": self._cross_validated(others)}
            facts["pretraining"] = {"steps": self.run.saved_step()} | {
                k: problem.measure(*v[:2]) for k, v in scores.items()
            }
        tried = candidates
        if has_unlabelled:
            candidates = with_guesses_learned(
                problem, candidates, networks, time.monotonic() + problem.left(candidates)
            )
        return self._model(candidates, tried, facts)

    def updated(self, earlier: Model) -> Model:
        """The encoders of an earlier model, with heads for the labels of this data."""
        problem, candidates = self.problem, list[Candidate]()
        require_same_input(problem.spec, earlier.spec)
        target, labels = earlier.target.adopted(problem.target, problem.labels)
        found = target.counts(labels) > 0
        if lacking := [name for name, is_found in zip(earlier.target.names, found, strict=False) if not is_found]:
            raise AugencError(
                f"The data has no labelled sample of {some_of(lacking)}, which the new model would forget. A model "
                "holds no samples, so give some of each."
            )
        if remembers := bool(earlier.facts.get("learned_by_encoders")):  # they would answer these from memory
            is_fresh = ~earlier.has_learned(self.labelled)
            self.is_fresh = is_fresh & (target.counts(labels[is_fresh]) > 0).equal(found)
        for number, member in enumerate(earlier.members, start=1):
            name = f"{member.plan.backbone.name}, member {number} of the earlier model"
            frozen = member.changed(stages="all", pooling="mean", weight=1.0, tree_depth=None)
            linear = plain_candidate(problem, name, frozen, SHARE_OF_UPDATE / len(earlier.members))
            candidates.append(self._reported(forest_candidate(problem, linear) if member.plan.tree_depth else linear))
        model = self._model(candidates, candidates, {"trials": [], "pretraining": None, "updated": True})
        facts, learned = {**model.facts, "learned_by_encoders": remembers}, torch.cat([model.learned, earlier.learned])
        return replace(model, facts=facts, learned=learned)

    def _is_solved(self, candidates: Sequence[Candidate]) -> bool:
        """Whether so many held-out samples are all answered right that more time could show no gain."""
        outputs, labels, _ = self._cross_validated(candidates)
        return len(labels) >= SOLVED and self.problem.measure(outputs, labels) == 1

    def _reported(self, candidate: Candidate) -> Candidate:
        measure, score = self.problem.corpus.measure, self.problem.score(candidate)
        self.problem.report(f"{candidate.name}: {measure} is {score:.3f} on held-out samples.")
        return candidate

    def _frozen_candidates(self, untrained: Candidate) -> Iterator[Candidate]:
        problem, offer = self.problem, self.offer
        for choice in fixed_choices(problem):
            with _skipping(f"{choice.name} is left out."):
                if not (offer and choice.name == offer.name):
                    plan = frozen_plan(problem, choice, self.size)
                    fixed = plain_candidate(problem, f"{choice.name}, frozen", Member(problem.encoder(plan)[0], plan))
                    yield replace(fixed, prior=FAVOURITE) if choice.name == RandomKernels.name else fixed
                    if choice.name in (Statistics.name, Spectrum.name):
                        yield forest_candidate(problem, fixed)
                    if choice.name == Spectrum.name and (rate := rate_candidate(problem, fixed)):
                        yield rate
        if offer and offer.name != self.config.backbone.name:
            with _skipping("The model does without a pretrained one."):
                if candidate := pretrained_candidate(problem, offer, untrained, self.is_like_photos):
                    yield replace(candidate, prior=FAVOURITE if self.is_like_photos else OUTSIDER)

    def _pretrained(self, folder: Path, seconds: float, fewest_steps: int) -> list[Encoder]:
        """The backbone and any twin of the run that was given, or else of a new one that takes about `seconds`."""
        problem, config, registry = self.problem, self.config, self.registry
        is_wanted = config.train.steps != 0 and config.augmentations and not needs_labels(config, registry)
        if self.run is None and seconds > 1 and is_wanted:
            with _skipping("Nothing is pre-trained."):
                samples, spec = len(problem.corpus.pretraining), problem.spec.model_copy(update={"size": self.size})
                config = timed(config, registry, spec, samples, seconds)
                if config.train.total_steps(samples) >= fewest_steps:
                    config = resolve(config, {"encoder.frozen": []}, registry)[0]
                    with without_warnings():  # they advise on a run that the user never sees; held-out samples judge it
                        advance(run := Run(folder, registry), config, "Pre-training", resume=False)
                    self.run = run
        if self.run is None or not self.run.saved_step():
            return []
        return [part.to(problem.device) for part in self.run.encoder("last").learners().parts()]

    def _cross_validated(self, candidates: Sequence[Candidate]) -> tuple[Tensor, Tensor, Tensor]:
        """The outputs, the labels and the rows of the samples that may be scored."""
        outputs = cross_validated(self.problem, candidates)
        rows = (self.problem.is_scored & self.is_fresh)[: len(outputs)].nonzero()[:, 0]
        return outputs[rows], self.problem.labels[rows], rows

    def _model(self, candidates: Sequence[Candidate], tried: Sequence[Candidate], facts: dict[str, Any]) -> Model:
        problem, target = self.problem, self.problem.target
        blend, (outputs, labels, rows) = choose_blend(problem, candidates), self._cross_validated(candidates)
        is_fair = problem.weights(*candidates)[rows] > 0
        temperature = best_temperature(outputs[is_fair], labels[is_fair], target) if is_fair.any() else 1.0
        total = sum(weight for _, weight in blend.parts.values())
        temperature = max(temperature, total / most_sharpening(int(is_fair.sum())))
        members = members_of(problem, blend, temperature)
        spec, sizes = problem.spec, {member.plan.size for member in members}
        if len(sizes) == 1 and (size := sizes.pop()) and spec.size:  # pictures then need no second scaling
            spec = spec.model_copy(update={"size": min(size, spec.size)})
        fair = outputs[is_fair] / temperature, labels[is_fair]
        model = replace(Model.of(problem.config, members, target.calibrated(*fair), problem.window), spec=spec)
        sure = Sureness.of(*fair, model.target, self.precision) if self.precision else None
        model = replace(
            model,
            sure=sure,
            novelty_measure=novelty_of(problem, blend, problem.is_scored & self.is_fresh),
            learned=self.labelled.digests,
        )
        seconds = sum(each.seconds for each in blend.parts)
        most = max(SUMMARISED, int(0.01 * problem.seconds / seconds))
        model = replace(
            model, training_inputs=summarize(model.extractor, self.labelled, model.windows, model.batch_size, most)
        )
        scores = None
        if len(self.test):
            scores = self._test_scores(
                model, max(FEWEST_TESTED, int((problem.deadline - time.monotonic() + 0.1 * problem.seconds) / seconds))
            )
        if scores is None and self.held_out_facts and is_fair.any():
            scores = (
                _scores(Predictions.of(target, outputs / temperature, labels, self.labelled.subset(rows)))
                | self.held_out_facts
            )
            scores = _reliability_in_folds(target, *fair, problem.folds[rows][is_fair]) | scores
        is_missed = (target.counts(labels[is_fair]) > 0) & (
            target.counts(model.target.decide(outputs / temperature)) == 0
        )
        if never := list(compress(target.names, is_missed.tolist())):
            log.warning(f"On held-out samples, the model never answers {some_of(never)}. Add labels of these.")
        shares = {each.name: share for each, share in blend.shares().items()}
        listed = {each.name: each for each in (*tried, *candidates)}
        facts |= data_facts(model, self.labelled, self.registry) | {
            "members": [
                {"name": name, "labels": each.labels_learned(len(problem.labels))}
                | {"alone": problem.score(each), "share": shares.get(name, 0)}
                for name, each in listed.items()
            ],
            "scores": scores,
            "learned_by_encoders": not all(each.is_frozen for each in blend.parts),
            "calibrated_on": int(is_fair.sum()),
            "never_predicted": never,
        }
        problem.report(f"The model combines {'; '.join(f'{name} ({share:.0%})' for name, share in shares.items())}.")
        return replace(model, facts=facts)

    def _test_scores(self, model: Model, most: int) -> Result | None:
        """Score on the test split, or on as much of it as there is time for."""
        division = Division(self.labelled, self.labelled.subset(torch.arange(0)), self.test)
        try:
            ((_, _, test),), facts = fit_to_score(self.run, self.problem.corpus, [division], "test", self.finder)
        except NothingToScore as error:
            log.warning(str(error))
            return None
        if len(test) > most:
            facts["of"] = len(test)
            test = test.subset(torch.randperm(len(test), generator=generator("tested")) < most)
        return _scores(Predictions.of(model.target, model.outputs(test), test.labels, test)) | facts | {"split": "test"}


def _scores(predictions: Predictions) -> Result:
    estimates = predictions.target.estimates(predictions.outputs)
    return predictions.score() | predictions.target.reliability(estimates, predictions.labels)


def _reliability_in_folds(target: Target, outputs: Tensor, labels: Tensor, folds: Tensor) -> dict[str, float]:
    """`Target.reliability` of held-out outputs, where each fold has the intervals that the others give."""
    masks = [folds == fold for fold in folds.unique()]
    estimates = target.estimates(outputs)
    each = [target.calibrated(outputs[~own], labels[~own]).reliability(estimates[own], labels[own]) for own in masks]
    return dict(mean_of(each, sizes=[int(own.sum()) for own in masks]))


@contextmanager
def _skipping(consequence: str) -> Iterator[None]:
    """Go on without a candidate that fails, such as a model that cannot be downloaded."""
    try:
        yield
    except PluginError:  # the user would want to mend it
        raise
    except AugencError as error:
        log.warning(f"{consequence} {f'{error.reason}.' if isinstance(error, HubError) else error}")
