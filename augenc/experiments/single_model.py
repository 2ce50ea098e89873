"""`augenc fit RUN --probe` and `--finetune`: the one model that the protocol of that name scores."""

import logging
import math
from dataclasses import replace

import torch
from torch import nn

from augenc.config.models import Config
from augenc.config.resolve import choose_protocol
from augenc.data.opening import require_known_target
from augenc.data.relabelling import Labels
from augenc.data.samples import Samples
from augenc.data.splits import make_folds
from augenc.devices import choose_device
from augenc.evaluation.copies import CopyFinder
from augenc.evaluation.divisions import TEST_ALONE, NothingToScore, divide, require_labels
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.protocol import Task
from augenc.evaluation.protocols.classifiers import Linear
from augenc.evaluation.results import Result, as_json, result_of, with_intervals
from augenc.evaluation.run_data import open_corpora
from augenc.evaluation.runner import score_divisions
from augenc.fitting.calibration import Sureness, best_temperature, held_out_logits, require_confidences, tempered
from augenc.fitting.estimators import MANY, Labelled, LinearEstimator, LinearProbe, linear_estimator, linear_head
from augenc.fitting.familiarity import summarize
from augenc.fitting.features import ReadOut
from augenc.fitting.model import Member, Model
from augenc.fitting.novelty import Novelty
from augenc.fitting.tuning import STEADY_VAL, TuningSet, held_out_folds
from augenc.inference.card import data_facts
from augenc.runs.run import Run
from augenc.setup.names import SPLITS

log = logging.getLogger("augenc")

FEW = 2000  # labels; with more, that they also chose the probe's settings hardly shows
ENOUGH_VAL = 50  # samples that spare fine-tuning a second network
STARTS = {
    "random": "random weights",
    "measured": "random weights",
    "pretrained": "pretrained weights",
    "run": "another run's encoder",
}


def single_model(run: Run, config: Config, finetune: bool, labels: Labels, precision: float | None) -> Model:
    """Fit on the train split alone, with the options of the protocol `linear` or `finetune`."""
    return fitted(task_of(run, config, labels), finetune, precision)


def task_of(run: Run, config: Config, labels: Labels) -> Task:
    _, corpus = next(open_corpora(run, config, True, labels))
    require_labels(corpus)
    require_known_target(corpus, config.data.options)
    encoder = run.encoder(config.evaluate.stages).to(choose_device(config.train.device))
    train, val, test = (corpus.splits[name].labelled() for name in SPLITS)
    val = CopyFinder(corpus, config, run.registry).without_copies(val, train)
    return Task.of(run, config, corpus, encoder, train, val, test)


def fitted(task: Task, finetune: bool, precision: float | None) -> Model:
    require_confidences(task.target, precision)
    model, held_out = _tuned_network(task) if finetune else _probe(task)
    finder = CopyFinder(task.corpus, task.config, task.run.registry)
    # The temperature changes no answer, so the test split may give it where the run has learned all other labels.
    if on_test := not held_out:
        held_out = _unseen_outputs(task, model, finder.without_copies(task.test, task.train))
    held_out.append((torch.empty(0, task.target.width), task.train.labels[:0]))
    logits, labels = map(torch.cat, zip(*held_out, strict=True))
    if count := len(labels):
        (member,) = model.members
        assert isinstance(member.head, nn.Linear)
        temperature = best_temperature(logits, labels, task.target)
        member.head, logits = tempered(member.head, temperature), logits / temperature
        model = replace(model, target=task.target.calibrated(logits, labels))
    else:
        log.warning(
            "The confidences are not calibrated: no labelled sample is left that training has not seen. Add data, or "
            "train with --set data.val_share=0.2."
        )
    how = "then tuned with the labels" if finetune else "frozen under a linear head"
    backbone = task.config.backbone.name + " and its twin" * task.config.has_twin
    frozen = [choice.name for choice in task.config.encoder.frozen]
    name = f"{backbone}, trained for {task.run.saved_step():,} steps from {STARTS[task.run.record.start]}, and {how}"
    facts = {
        **data_facts(model, task.train, task.run.registry),
        "members": [{"name": name + f". Beside it, and never trained: {', '.join(frozen)}" * bool(frozen)}],
        "scores": _scores(model, task, finder, finetune, (logits, labels)),
        "learned_by_encoders": finetune or task.run.has_learned_labels,
        "calibrated_on": count,
        "calibrated_on_test": on_test and count > 0,
    }
    every = Samples.concat(list(task.corpus.splits.values()))
    by_run = task.run.saw_labels_of(every)
    return replace(
        model,
        facts=facts,
        training_inputs=summarize(model.extractor, task.train, model.windows, model.batch_size),
        novelty_measure=_novelty(model, task, finetune),
        sure=Sureness.of(logits, labels, model.target, precision) if precision else None,
        learned=torch.cat([task.train.digests, every.digests[:0] if by_run is None else every.digests[by_run]]),
    )


def _novelty(model: Model, task: Task, finetuned: bool) -> Novelty | None:
    """An encoder that has learned labels draws those samples close, so only others can set the limit."""

    def labelled(samples: Samples) -> Labelled:
        return model.readouts(samples)[0] if finetuned else task.features(samples), torch.from_numpy(
            task.target.strata(samples.labels)
        )

    train = task.train.subset(torch.arange(0, len(task.train), math.ceil(len(task.train) / MANY)))
    known, val = labelled(train), task.run.unseen(task.val)
    if finetuned or len(task.run.unseen(train)) < len(train):
        return Novelty.fitted(known, [(known, labelled(val))] if len(val) else [])
    folds = make_folds(train.groups, task.target.strata(train.labels))
    return Novelty.fitted(known, (((known[0][a], known[1][a]), (known[0][b], known[1][b])) for a, b in folds))


def _probe(task: Task) -> tuple[Model, list[Labelled]]:
    """A linear probe on the frozen encoder, and the logits and labels of held-out samples."""
    decays = choose_protocol(task.run.registry, task.config.evaluate, "linear")[1].weight_decay
    probe, estimator = (
        task.linear_probe(decays=decays),
        linear_estimator(task.target, task.config.evaluate.probe_loss, decays),
    )
    member = Member.of(task.config, task.encoder, linear_head(*probe.affine()), task.readout().chosen)
    return Model.of(task.config, [member], task.target, task.stored.window), _held_out(task, probe, estimator)


def _held_out(task: Task, probe: LinearProbe, estimator: LinearEstimator) -> list[Labelled]:
    remembers_labels, are_many = len(task.run.unseen(task.train)) < len(task.train), len(task.train) > MANY
    if remembers_labels or (are_many and len(task.val) >= STEADY_VAL):
        return [(probe(task.features(val)), val.labels)] if len(val := task.run.unseen(task.val)) else []
    if are_many:  # the decay's folds hold only some, and a probe on those is not as sure as one on all
        return [
            (estimator.fit(task.features(fit), fit.labels, probe.decay)(task.features(held)), held.labels)
            for fit, held in held_out_folds(task.train, task.target)
        ]
    tuning = TuningSet.of(task.train, task.val, task.target)
    labels = tuning.labels
    if len(labels) > FEW:
        x = tuning.features(task.features)
        return [(estimator.fit(x[fit], labels[fit], probe.decay)(x[held]), labels[held]) for fit, held in tuning.folds]
    readouts, extracted = ReadOut.candidates(task.encoder, task.config.evaluate), tuning.features(task.stored)
    chosen = [each.chosen for each in readouts].index(task.readout().chosen), probe.decay
    return held_out_logits([readout(extracted) for readout in readouts], labels, tuning.groups, estimator, chosen)


def _tuned_network(task: Task) -> tuple[Model, list[Labelled]]:
    """The whole network trained with the labels, and the logits and labels of held-out samples."""
    options = choose_protocol(task.run.registry, task.config.evaluate, "finetune")[1]
    finetuning = task.finetuning(options)
    rates = options.rates(task)
    rate = finetuning.best_rate(task.encoder, rates, task.folds()[0], options.epochs)
    model = finetuning.train(task.encoder, task.train, rate, options.epochs)
    has_chosen = len(rates) > 1  # by the validation split, or else by the first fold
    held_out = [] if has_chosen else _unseen_outputs(task, model, task.val)
    if sum(len(labels) for _, labels in held_out) < ENOUGH_VAL:
        part, held = held_out_folds(task.train, task.target, every=has_chosen)[-1 if has_chosen else 0]
        if len(part) > 1 and len(task.run.unseen(held)):  # it takes a second network to hold these out
            held_out += _unseen_outputs(task, finetuning.train(task.encoder, part, rate, options.epochs), held)
    return model, held_out or _unseen_outputs(task, model, task.val)


def _unseen_outputs(task: Task, model: Model, samples: Samples) -> list[Labelled]:
    """The logits and labels of the samples whose labels the run has not learned, if there are any."""
    return [(model.outputs(samples), samples.labels)] if len(samples := task.run.unseen(samples)) else []


def _scores(model: Model, task: Task, finder: CopyFinder, finetuned: bool, held_out: Labelled) -> Result | None:
    """Score on the test split, or else on the validation split. None if neither has a sample that may be scored."""
    is_alone = task.corpus.is_all_train and not finetuned
    # Folds would take as many further trainings of the whole network.
    for split, part in ((TEST_ALONE if finetuned else "test", task.test), ("val", task.val)):
        if not len(part := task.train if is_alone and split == "test" else part):
            continue
        try:
            divisions, facts = divide(task.run, task.corpus, split, True, finder)
        except NothingToScore as error:
            log.warning(str(error))
            continue
        is_folded = "cross_validated" in facts
        samples = part if is_alone else finder.without_copies(part, task.train) if is_folded else divisions[0].test
        samples = samples if len(samples) else part
        head = model.members[0].head
        outputs = model.outputs(samples) if finetuned or not head else head(task.features(samples)).cpu()
        if is_folded:
            probe = Linear(choose_protocol(task.run.registry, task.config.evaluate, "linear")[1])
            scores = score_divisions(probe, task, divisions)
        else:
            scores = result_of(Predictions.of(model.target, outputs, samples.labels, samples))
        outputs, labels = held_out if is_alone else (outputs, samples.labels)  # alone, the model has learned them all
        target = task.target if is_alone else model.target  # its intervals were made from the held-out samples
        return as_json(with_intervals(scores)) | facts | target.reliability(target.estimates(outputs), labels)
    return None
