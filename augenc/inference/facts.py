"""What a model's card says of its data and its scores. It holds counts, and no sample, subject or path."""

import logging
from pathlib import Path
from typing import Any

from torch import Tensor

from augenc.config.resolve import choose_protocol
from augenc.data.samples import Samples
from augenc.evaluation.divisions import TEST_ALONE, NothingToScore, divide
from augenc.evaluation.duplicates import CopyFinder
from augenc.evaluation.predictions import classification_scores
from augenc.evaluation.protocol import Task
from augenc.evaluation.protocols.linear import Linear
from augenc.evaluation.results import about, with_each_top1, with_uncertainty
from augenc.evaluation.scoring import score
from augenc.inference.calibration import calibration_error
from augenc.models.predictor import Predictor

log = logging.getLogger("augenc")


def facts_of(predictor: Predictor, task: Task, finetuned: bool) -> dict[str, Any]:
    needed = [
        ("modalities", task.corpus.spec.modality),
        *(("backbones", choice.name) for choice in task.config.backbones),
    ]
    packages = {Path(task.registry.entry(kind, name).package).name for kind, name in needed}
    return {
        "start": task.run.record.start,
        "steps": task.run.saved_step(),
        "finetuned": finetuned,
        "plugins": sorted(packages - {"augenc"}),
        "samples_per_class": task.train.labels.bincount(minlength=task.class_count).tolist(),
        "subjects": len(set(task.train.subjects) - {""}),
        "scores": _scores(predictor, task, finetuned),
    }


def _scores(predictor: Predictor, task: Task, finetuned: bool) -> dict[str, Any] | None:
    """On the test split, or else on the validation split; None if neither has a sample that may be scored."""
    finder = CopyFinder(task.corpus.spec, task.cache, task.config.data)
    # Folds would take as many further trainings of the whole network.
    for split, part in ((TEST_ALONE if finetuned else "test", task.test), ("val", task.val)):
        if not len(part):
            continue
        try:
            divisions, facts = divide(task.run, task.corpus, split, True, finder)
        except NothingToScore as error:
            log.warning(str(error))
            continue
        is_folded = "cross_validated" in facts
        samples = finder.without_copies(part, task.train) if is_folded else divisions[0].test
        samples = samples if len(samples) else part
        probabilities = _probabilities(samples, predictor, task)
        if is_folded:
            probe = Linear(choose_protocol(task.registry, task.config.evaluate, "linear")[1])
            scores = score(probe, [task], divisions, facts)
        else:
            scores = about(classification_scores(probabilities, samples.labels), samples) | facts
        error_of_confidence = calibration_error(probabilities, samples.labels)
        return with_each_top1(with_uncertainty(scores), float) | {"calibration_error": error_of_confidence}
    return None


def _probabilities(samples: Samples, predictor: Predictor, task: Task) -> Tensor:
    """The model's own, [N, K]."""
    if predictor.encoder.backbone is task.encoder.backbone:
        features = task.features(samples)
    else:
        features = task.encode(predictor.encoder, samples, predictor.settings)
    return predictor.probabilities(features).cpu()
