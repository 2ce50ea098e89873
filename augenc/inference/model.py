"""A classifier that is ready to use."""

import logging
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from augenc.config.models import Config, EvaluateOptions
from augenc.data.arrays import Arrays as Data
from augenc.data.arrays import Memory
from augenc.data.samples import Samples
from augenc.devices import choose_device
from augenc.errors import AugencError
from augenc.evaluation.speed import at_trained_speed
from augenc.files import PathLike
from augenc.fitting.familiarity import (
    Familiarity,
    encode_with_levels,
    summarize,
    summary_of_normalization,
    warn_of_unfamiliar,
)
from augenc.fitting.calibration import tempered
from augenc.data.inputs import InputsLike
from augenc.inference.inputs import input_batches
from augenc.inference.inputs import segment_keys
from augenc.inference.model_folder import Description, is_model, read_model
from augenc.modalities.inputs import Inputs
from augenc.models.predictor import Predictor
from augenc.plugin.component import InputSpec
from augenc.plugin.registry import Registry
from augenc.runs.run import Run

log = logging.getLogger("augenc")

MOST_TO_CALIBRATE_ON = 2000
PLAIN = EvaluateOptions(pooling="mean", stages="last")  # what a classifier that was trained with its encoder reads


@dataclass(frozen=True)
class Answer:
    """What a model makes of one input."""

    place: int  # among the inputs
    path: str
    segment: dict[str, float]  # `start` and `end`, for a part of a file
    probabilities: np.ndarray  # [K]
    agreement: float  # the share of a recording's windows whose likeliest class is that of the whole
    unfamiliar: str | None
    used: float  # the share of the input that could be read

    @property
    def name(self) -> str:
        return self.path + (" from {start:g} to {end:g} s".format(**self.segment) if self.segment else "")


@dataclass(frozen=True, repr=False)
class Model:
    """An encoder with its classifier, from `augenc.load_model`. Inputs are those of `augenc.predict`."""

    predictor: Predictor
    description: Description

    def __repr__(self) -> str:
        return f"<augenc model of {len(self.classes)} classes, for {self.description.input.modality} data>"

    @property
    def classes(self) -> list[Any]:
        """In the order of the columns of `predict_proba`: text, or whole numbers if it was fitted on such labels."""
        names = self.predictor.classes
        return [int(name) for name in names] if self.description.whole_number_classes else list(names)

    def predict(self, inputs: InputsLike) -> np.ndarray:
        """The likeliest class of each input, [N]. A file that cannot be read is an error."""
        return np.array(self.classes)[self.predict_proba(inputs).argmax(axis=1)]

    def predict_proba(self, inputs: InputsLike) -> np.ndarray:
        """The probability of each class, [N, K]. A file that cannot be read is an error."""
        batches = input_batches(inputs, self.description.input, self.description.reading, strict=True)
        return np.stack([answer.probabilities for answer in self.classify(batches)])

    def familiarity(self) -> Familiarity:
        """A new judge of whether one input is like the training data."""
        return Familiarity(self.description.training_inputs, self.description.input)

    def classify(self, batches: Generator[Inputs, None, None]) -> list[Answer]:
        """In the order in which the inputs were given. Warns of those that are unlike the training data."""
        with closing(batches):
            answers = [answer for batch in batches for answer in self._answers(batch)]
        answers.sort(key=lambda answer: answer.place)
        warn_of_unfamiliar({answer.name: answer.unfamiliar for answer in answers if answer.unfamiliar})
        return answers

    @torch.no_grad()
    def _answers(self, inputs: Inputs) -> Iterator[Answer]:
        """A recording, or a clip far longer than those of training, gets the mean over its windows."""
        spec = self.description.input
        inputs = at_trained_speed(inputs, spec, self.description.window)
        features, levels = encode_with_levels(self.predictor.encoder, inputs.samples, self.predictor.settings)
        probabilities = self.predictor.probabilities(self.predictor.pooled(features)).cpu()
        owners, used = inputs.owners, np.broadcast_to(inputs.used, len(inputs.samples))
        own = zip(*map(inputs.per_input, (probabilities, levels, features)), strict=True)
        for first, segment, (windows, *seen) in zip(inputs.firsts, segment_keys(inputs), own, strict=True):
            familiarity, mean = self.familiarity(), windows.mean(dim=0)
            familiarity.add_levels(*(part.flatten(0, 1) for part in seen))
            agreement = float((windows.argmax(dim=1) == mean.argmax()).float().mean())
            place, path = int(owners[first]), str(inputs.samples.paths[first])
            is_short = inputs.samples.lengths[first] < (spec.resample or 0)
            reason = familiarity.reason() or ("it is far shorter than the training clips" if is_short else None)
            yield Answer(place, path, segment, mean.numpy(), agreement, reason, float(used[first]))


def load_model(
    model: PathLike, *, device: str = "cpu", plugins: Iterable[PathLike] = (), backbone: nn.Module | None = None
) -> Model:
    """Open a model. It needs no data, cache, network or augmentation plugin, and writes nothing.

    Args:
        model: A folder from `augenc.fit`, or a run of `augenc.train`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute, if the backbone or the modality comes from one.
        backbone: A module like the one that was trained, if that was your own.
    """
    folder, registry = Path(model), Registry(plugins)
    if is_model(folder):
        predictor, description = read_model(folder, registry, backbone)
    elif Run(folder, registry).config_file.exists():
        predictor, description = _of_run(Run.open(folder, registry, backbone))
    else:
        raise AugencError(f"{folder} is not a model: it has no model.json. Name the --out of `augenc fit`.")
    return Model(predictor.to(choose_device(device)), description)


def describe(config: Config, spec: InputSpec, classes: list[str], readout: EvaluateOptions = PLAIN) -> Description:
    """The classifier reads the features with the `pooling` and the `stages` of `readout`."""
    keys = config.evaluate.model_dump(include={"windows", "batch_size"})
    settings = EvaluateOptions.model_validate(keys | readout.model_dump(include={"pooling", "stages"}))
    reading = {key: value for key, value in config.data.options.items() if key in spec.handler.reading_keys}
    return Description(
        classes=classes,
        input=spec,
        backbone=config.backbone,
        encoder=config.encoder,
        evaluate=settings,
        reading=reading,
    )


def with_inputs(description: Description, predictor: Predictor, train: Samples, data: object) -> Description:
    """With what the model keeps of the samples that it was fitted on. `data` is the argument of `fit`."""
    summary = summarize(predictor.encoder, train, predictor.settings)
    numbered = isinstance(data, Data) and data.has_whole_number_labels
    return description.model_copy(update={"training_inputs": summary, "whole_number_classes": numbered})


def calibrate_run(run: Run, val: Samples, device: torch.device) -> None:
    run.calibrate(val, device)  # SHIM


def _of_run(run: Run) -> tuple[Predictor, Description]:
    record, encoder = run.record, run.encoder("last")
    if (classifier := run.classifier(encoder)) is None:
        raise AugencError(
            f"{run.path} has an encoder but no classifier. Make a model of it with `augenc fit`, and name that."
        )
    run.warn_if_unfinished()
    if record.temperature and isinstance(classifier, nn.Linear):
        classifier = tempered(classifier, record.temperature)
    else:
        log.warning(f"The confidences of {run.path} are not calibrated. Make a model of it with `augenc fit`.")
    description = describe(record.config, record.spec, record.classes)
    description = description.model_copy(update={"window": record.window})
    # A run keeps its labels only as text.
    numbered = record.config.data.kind == Memory.name and all(
        re.fullmatch("0|-?[1-9][0-9]*", c) for c in record.classes
    )
    known = {"training_inputs": summary_of_normalization(encoder), "whole_number_classes": numbered}
    description = description.model_copy(update=known)
    return Predictor(encoder, classifier, record.classes, description.evaluate), description
