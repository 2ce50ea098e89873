"""`augenc fit`: from a run to a model."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, choose_protocol
from augenc.config.tables import Overrides
from augenc.data.arrays import Arrays as Data
from augenc.data.opening import require_classes
from augenc.data.samples import Samples
from augenc.devices import choose_device
from augenc.evaluation.cache import Cache
from augenc.evaluation.divisions import require_labels, unseen
from augenc.evaluation.duplicates import CopyFinder
from augenc.evaluation.end_to_end import train_end_to_end
from augenc.evaluation.probes import MANY, Labelled, LinearProbe, fit_path
from augenc.evaluation.protocol import STEADY_VAL, Task, decay_folds, held_out_folds
from augenc.evaluation.protocols.finetune import best_rate
from augenc.fitting.features import ReadOut
from augenc.evaluation.run_data import evaluation_config
from augenc.evaluation.run_data import open_corpora as open_editions
from augenc.files import PathLike, new_folder
from augenc.fitting.calibration import best_temperature
from augenc.inference.calibration import held_out_logits
from augenc.inference.calibration import logits_of
from augenc.fitting.calibration import tempered
from augenc.inference.card import model_card
from augenc.inference.facts import facts_of
from augenc.inference.model import PLAIN, describe, with_inputs
from augenc.inference.model_folder import DESCRIPTION, Description, write_model
from augenc.models.encoder import Encoder
from augenc.models.predictor import Predictor, linear_head
from augenc.plugin.registry import Registry
from augenc.runs.run import Run

log = logging.getLogger("augenc")

FEW = 2000  # labels; with more, that they also chose the probe's settings hardly shows
ENOUGH_VAL = 50  # samples that spare fine-tuning a second network

Fitted = tuple[Encoder, nn.Linear, list[Labelled]]  # with the logits and labels of held-out samples


def fit(
    run: PathLike,
    out: PathLike,
    overrides: Overrides = (),
    *,
    finetune: bool = False,
    data: ConfigLike | Data | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    backbone: nn.Module | None = None,
) -> Path:
    """Fit a classifier on a run's encoder, write both as a self-contained model, and return its folder.

    Args:
        run: The run folder.
        out: A new or empty folder.
        overrides: As with `--set`, for the keys under `data` and `evaluate`.
        finetune: Train the whole network, as the protocol `finetune` does, in place of the linear probe.
        data: A config whose `[data]` table changes the run's; or what `from_arrays` or `from_dataset` returns.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute. Those that the run lists are not.
        backbone: A module like the one that the run was trained with, if that was your own.
    """
    with new_folder(folder := Path(out), last=DESCRIPTION) as staging:
        opened = Run.open(run, Registry(plugins), backbone)
        opened.warn_if_unfinished()
        task = _task(opened, evaluation_config(opened, data, overrides, device))
        predictor, description = _fitted(task, finetune, data)
        write_model(staging, predictor, description, model_card(description))
    return folder


def _fitted(task: Task, finetune: bool, data: object) -> tuple[Predictor, Description]:
    encoder, head, held_out = _tuned_network(task) if finetune else _probe(task)
    description = describe(
        task.config, task.corpus.spec, task.corpus.classes, PLAIN if finetune else task.readout().chosen
    )
    # The temperature changes no answer, so the test split may give it where the run has learned all other labels.
    if on_test := not held_out:
        test = CopyFinder(task.corpus.spec, task.cache, task.config.data).without_copies(task.test, task.train)
        held_out = _answers(task, Predictor(encoder, head, description.classes, description.evaluate), test)
    temperature, count = 1.0, sum(len(labels) for _, labels in held_out)
    if count:
        temperature = best_temperature(*map(torch.cat, zip(*held_out, strict=True)))
    else:
        log.warning(
            "The confidences are not calibrated: no labelled sample is left that training has not seen. Add data, or "
            "train with --set data.val_share=0.2."
        )
    predictor = Predictor(encoder, tempered(head, temperature), description.classes, description.evaluate)
    facts = facts_of(predictor, task, finetune) | {"calibrated_on": count, "calibrated_on_test": on_test and count > 0}
    description = description.model_copy(update={"facts": facts, "window": task.window})
    return predictor, with_inputs(description, predictor, task.train, data)


def _task(run: Run, config: Config) -> Task:
    _, corpus = next(open_editions(run, config, test=True))
    require_labels(corpus)
    require_classes(corpus, config.data.options)
    encoder = run.encoder(config.evaluate.stages).to(choose_device(config.train.device))
    encoder.spec = corpus.spec
    train, val, test = (corpus.splits[name].labelled() for name in ("train", "val", "test"))
    cache = Cache.of(config.data)
    val = CopyFinder(corpus.spec, cache, config.data).without_copies(val, train)
    return Task(encoder, False, corpus, train, val, test, config, run.registry, run, cache=cache)


def _probe(task: Task) -> Fitted:
    decays = choose_protocol(task.registry, task.config.evaluate, "linear")[1].weight_decay
    probe = task.linear_probe(decays=decays)
    weight = probe.weight / probe.std
    encoder = task.encoder.with_stages(task.readout().chosen.stages)
    return encoder, linear_head(weight, probe.bias - weight @ probe.mean), _held_out(task, probe, decays)


def _held_out(task: Task, probe: LinearProbe, decays: Sequence[float]) -> list[Labelled]:
    """Logits and labels to calibrate on."""
    loss = task.config.evaluate.probe_loss
    remembers_labels, are_many = len(unseen(task.run, task.train)) < len(task.train), len(task.train) > MANY
    if remembers_labels or (are_many and len(task.val) >= STEADY_VAL):
        return [(probe(task.features(val)), val.labels)] if len(val := unseen(task.run, task.val)) else []
    if len(task.train) + len(task.val) <= FEW:
        parts = [part for part in (task.train, task.val) if len(part)]
        extracted, labels = torch.cat(list(map(task._stored, parts))), torch.cat([part.labels for part in parts])
        readouts, groups = ReadOut.candidates(task.encoder, task.config.evaluate), [part.groups for part in parts]
        chosen = [each.chosen for each in readouts].index(task.readout().chosen), probe.decay
        features = [readout(extracted) for readout in readouts]
        return held_out_logits(features, labels, np.concatenate(groups), task.class_count, decays, chosen, loss)
    if are_many:  # the decay's folds hold only some, and a probe on those is not as sure as one on all
        pairs = held_out_folds(task.train)
        folds = [((task.features(fit), fit.labels), (task.features(held), held.labels)) for fit, held in pairs]
    else:
        folds = decay_folds(task.features, task.train, task.val)
    return [
        (next(fit_path(part, task.class_count, [probe.decay], loss))(features), labels)
        for part, (features, labels) in folds
        if len(part[1])
    ]


def _tuned_network(task: Task) -> Fitted:
    options = choose_protocol(task.registry, task.config.evaluate, "finetune")[1]
    rate = best_rate(task, options)
    predictor = train_end_to_end(task, task.encoder, task.train, options, rate, options.epochs)
    has_chosen = len(options.lr) > 1  # by the validation split, or else by the first fold
    held_out = [] if has_chosen else _answers(task, predictor, task.val)
    if sum(len(labels) for _, labels in held_out) < ENOUGH_VAL:
        part, held = held_out_folds(task.train, every=has_chosen)[-1 if has_chosen else 0]
        if len(part) > 1 and len(unseen(task.run, held)):  # it takes a second network to hold these out
            held_out += _answers(task, train_end_to_end(task, task.encoder, part, options, rate, options.epochs), held)
    assert isinstance(predictor.head, nn.Linear)
    return predictor.encoder, predictor.head, held_out or _answers(task, predictor, task.val)


def _answers(task: Task, predictor: Predictor, samples: Samples) -> list[Labelled]:
    """The logits and labels of those of the samples whose labels the run has not learned, if there are any."""
    if not len(samples := unseen(task.run, samples)):
        return []
    return [(logits_of(predictor, samples, task.window), samples.labels)]
