"""`augenc fit`: from a run to a model."""

import logging
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor, nn

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, choose_protocol
from augenc.config.tables import Overrides
from augenc.data.measurements import warn_of_measurements
from augenc.data.memory import Data
from augenc.evaluation.cache import Cache
from augenc.evaluation.divisions import require_labels, unseen
from augenc.evaluation.end_to_end import train_end_to_end
from augenc.evaluation.features import encode_pooled
from augenc.evaluation.probes import MANY, Labelled, LinearProbe, fit_path
from augenc.evaluation.protocol import STEADY_VAL, Task, decay_folds, held_out_folds
from augenc.evaluation.protocols.finetune import best_rate
from augenc.evaluation.speed import typical_window
from augenc.evaluation.target import evaluation_config, open_editions
from augenc.files import PathLike, new_folder
from augenc.inference.calibration import best_temperature
from augenc.inference.card import model_card
from augenc.inference.facts import facts_of
from augenc.inference.model import PLAIN, describe, with_inputs
from augenc.inference.model_folder import DESCRIPTION, Description, write_model
from augenc.models.encoder import Encoder
from augenc.models.predictor import Predictor, linear_head
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.hardware import choose_device

log = logging.getLogger("augenc")

Fitted = tuple[Encoder, nn.Linear, Tensor, Tensor]  # and the logits [N, K] and labels [N] of held-out samples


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
    encoder, head, logits, labels = _tuned_network(task) if finetune else _probe(task)
    temperature = best_temperature(logits, labels) if len(labels) else 1.0
    description = describe(
        task.config, task.corpus.spec, task.corpus.classes, PLAIN if finetune else task.readout().chosen
    )
    head = linear_head(head.weight.detach() / temperature, head.bias.detach() / temperature)
    predictor = Predictor(encoder, head, description.classes, description.evaluate)
    if not len(labels):
        log.warning(
            "The confidences are not calibrated: no labelled sample is left that training has not seen. Add data, or "
            "train with --set data.val_share=0.2."
        )
    facts = facts_of(predictor, task, finetune) | {"calibrated_on": len(labels)}
    window = typical_window(task.train, task.corpus.spec, task.config.evaluate.windows)
    description = description.model_copy(update={"facts": facts, "window": window})
    return predictor, with_inputs(description, predictor, task.train, data)


def _task(run: Run, config: Config) -> Task:
    _, corpus = next(open_editions(run, config, test=True))
    require_labels(corpus)
    warn_of_measurements(corpus)
    encoder = run.encoder(config.evaluate.stages).to(choose_device(config.train.device))
    encoder.spec = corpus.spec
    train, val, test = (corpus.splits[name].labelled() for name in ("train", "val", "test"))
    return Task(encoder, False, corpus, train, val, test, config, run.registry, run, cache=Cache.of(config.data))


def _probe(task: Task) -> Fitted:
    probe = task.linear_probe(decays=choose_protocol(task.registry, task.config.evaluate, "linear")[1].weight_decay)
    weight = probe.weight / probe.std
    nothing = torch.empty(0, task.class_count), task.val.labels[:0]
    logits, labels = map(torch.cat, zip(nothing, *_held_out(task, probe), strict=True))
    encoder = task.encoder.with_stages(task.readout().chosen.stages)
    return encoder, linear_head(weight, probe.bias - weight @ probe.mean), logits, labels


def _held_out(task: Task, probe: LinearProbe) -> list[Labelled]:
    """Logits and labels to calibrate on."""
    remembers_labels, are_many = len(unseen(task.run, task.train)) < len(task.train), len(task.train) > MANY
    if remembers_labels or (are_many and len(task.val) >= STEADY_VAL):
        return [(probe(task.features(val)), val.labels)] if len(val := unseen(task.run, task.val)) else []
    if are_many:  # the decay's folds hold only some, and a probe on those is not as sure as one on all
        pairs = held_out_folds(task.train)
        folds = [((task.features(fit), fit.labels), (task.features(held), held.labels)) for fit, held in pairs]
    else:
        folds = decay_folds(task.features, task.train, task.val)
    return [
        (next(fit_path(part, task.class_count, [probe.decay], task.config.evaluate.probe_loss))(features), labels)
        for part, (features, labels) in folds
        if len(part[1])
    ]


def _tuned_network(task: Task) -> Fitted:
    options = choose_protocol(task.registry, task.config.evaluate, "finetune")[1]
    rate, (part, held) = best_rate(task, options), task.folds()[0]
    held, logits = unseen(task.run, held), torch.empty(0, task.class_count)
    predictor = trial = train_end_to_end(task, task.encoder, task.train, options, rate, options.epochs)
    if len(held):
        if len(part) < len(task.train):  # without a validation split, it takes a second network to hold samples out
            trial = train_end_to_end(task, task.encoder, part, options, rate, options.epochs)
        logits = trial.head(
            encode_pooled(trial.encoder, held, trial.settings, task.config.train.workers).to(task.device)
        ).cpu()
    assert isinstance(predictor.head, nn.Linear)
    return predictor.encoder, predictor.head, logits, held.labels
