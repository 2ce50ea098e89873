"""Notice labels that are measurements, not classes."""

import logging

import torch

from augenc.data.corpus import Corpus

log = logging.getLogger("augenc")

MOST_GRADES = 10  # so many fractions may be a scale, such as half stars
CLASSES_PER_SAMPLE = 0.7
FEW_SAMPLES = 20  # a trial with so few may well have one of each class


def warn_of_measurements(corpus: Corpus) -> None:
    labels = torch.cat([samples.labelled().labels for samples in corpus.splits.values()])
    fractions, present = [name for name in corpus.classes if _is_a_fraction(name)], len(labels.unique())
    if len(fractions) > max(MOST_GRADES, len(corpus.classes) / 2):
        cause = f'{len(corpus.classes):,} "classes" such as {fractions[0]} and {fractions[-1]}'
    elif len(labels) > FEW_SAMPLES and present > CLASSES_PER_SAMPLE * len(labels):
        cause = f'{present:,} "classes" for {len(labels):,} samples'
    else:
        return
    log.warning(
        f"The labels look like measurements or names of samples: there are {cause}. augenc treats each value as a "
        "class of its own, so scores will mean little. Check which column is the label, or group the values into a few "
        "ranges. To predict a number, fit a regression on the features from `augenc embed`."
    )


def _is_a_fraction(name: str) -> bool:
    try:
        return float(name) % 1 > 0
    except ValueError:
        return False
