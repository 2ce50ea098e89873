"""Scores of a classifier."""

import torch
from torch import Tensor

from augenc.evaluation.answers import Answers, Top1


def confusion_matrix(scores: Tensor, labels: Tensor) -> Tensor:
    """Scores [N, K] and labels [N] -> counts [true, predicted]."""
    classes = scores.shape[1]
    return torch.bincount(labels * classes + scores.argmax(dim=1), minlength=classes**2).reshape(classes, classes)


def classification_scores(scores: Tensor, labels: Tensor) -> dict[str, float]:
    """`top1`, `top5` and `macro_f1` of scores [N, K]. F1 is averaged over the classes that occur or are predicted."""
    confusion = confusion_matrix(scores, labels).double()
    involved = confusion.sum(dim=0) + confusion.sum(dim=1)
    best_five = scores.argsort(dim=1, descending=True, stable=True)[:, :5]
    answers = Answers.of(labels.cpu().numpy(), scores.argmax(dim=1).cpu().numpy())
    return {
        "top1": Top1(float(confusion.trace() / len(labels)), answers),
        "top5": float((best_five == labels[:, None]).any(dim=1).double().mean()),
        "macro_f1": float((2 * confusion.diag() / involved)[involved > 0].mean()),
    }
