"""What a model's card says of its data and its scores. It holds counts, and no sample, subject or path."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from augenc.data.corpus import Samples
from augenc.evaluation.divisions import unseen, warn_if_trained_on
from augenc.evaluation.duplicates import warn_of_confirmed_duplicates
from augenc.evaluation.features import encode_pooled
from augenc.evaluation.metrics import classification_scores
from augenc.evaluation.protocol import Task
from augenc.evaluation.results import about, with_each_top1, with_uncertainty
from augenc.inference.calibration import calibration_error
from augenc.models.predictor import Predictor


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
        "scores": _scores(predictor, task),
    }


def _scores(predictor: Predictor, task: Task) -> dict[str, Any] | None:
    for split, part in (("test", task.test), ("val", task.val)):
        if len(samples := unseen(task.run, part)):
            scores = _scores_on(samples, predictor, task)
            leaks = (
                warn_if_trained_on(task.run, samples, split),
                warn_of_confirmed_duplicates(replace(task, test=samples), split),
            )
            return {"split": split, **scores, "leaks": any(leaks)}
    return None


def _scores_on(samples: Samples, predictor: Predictor, task: Task) -> dict[str, Any]:
    is_frozen = predictor.encoder.backbone is task.encoder.backbone
    if is_frozen:
        features = task.features(samples)
    else:
        features = encode_pooled(predictor.encoder, samples, predictor.settings, task.config.train.workers)
    probabilities = predictor.probabilities(features).cpu()
    scores = classification_scores(probabilities, samples.labels)
    scores = with_uncertainty(about(scores, samples))
    return with_each_top1(scores, float) | {"calibration_error": calibration_error(probabilities, samples.labels)}
