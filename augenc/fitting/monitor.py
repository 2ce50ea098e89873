"""A quick kNN score during training."""

import logging

import torch

from augenc import progress
from augenc.config.models import Config
from augenc.data.dataset import Corpus
from augenc.errors import AugencError
from augenc.fitting.estimators import vote
from augenc.fitting.features import encode_windows
from augenc.fitting.tuning import held_out_folds
from augenc.models.encoder import Encoder
from augenc.seeds import generator
from augenc.training.loop import Monitor

log = logging.getLogger("augenc")

MOST_SAMPLES = 2000  # on each side


def knn_monitor(corpus: Corpus, config: Config, trains_on_labels: bool) -> Monitor | None:
    """The main metric on the validation split, or on a held-out part of the train split. The test split is not read."""
    train, val = (corpus.splits[name].labelled() for name in ("train", "val"))
    if not corpus.has_labels:
        raise AugencError("train.knn_every needs at least two different labels. Add labels, or remove the key.")
    if trains_on_labels and not len(val):
        log.warning(
            f"train.knn_every{', and so keep_best,' * config.train.keep_best} is ignored: there is no validation "
            "split, and the run trains on all other labels. Set data.val_share = 0.2 to hold one out."
        )
        return None
    batch_size, target = config.evaluate.batch_size, corpus.target
    parts = [
        samples.subset(torch.randperm(len(samples), generator=generator("monitor"))[:MOST_SAMPLES])
        for samples in ((train, val) if len(val) else held_out_folds(train, target)[0])
    ]

    def score(encoder: Encoder) -> float:
        gallery, queries = (part.opened() for part in parts)
        with progress.hidden():
            known, unknown = (
                encode_windows(encoder, part, 1, batch_size, config.train.workers)[:, 0] for part in (gallery, queries)
            )
        return target.metrics(vote(unknown, known, gallery.labels, target), queries.labels)[target.main_metric]

    return score
