"""Find samples that are copies of training samples: the same, or saved again, resized or slightly changed.

Samples are compared by small sketches of their input, so no encoder has a say. To lie close together is not enough,
since still scenes, resting sensors and plain signals do so too. A copy also shares with its original what the other
training samples nearby do not explain.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from augenc import progress
from augenc.config.models import Config
from augenc.data.dataset import Corpus
from augenc.data.samples import Samples
from augenc.fitting.cache import Features
from augenc.fitting.estimators import best_matches
from augenc.plugin.component import InputSpec
from augenc.plugin.fusion import LUMA
from augenc.plugin.registry import Registry
from augenc.threads import read_ahead

SIDE, FRAMES = 16, 4  # of the sketch of a picture or a video
MOST_VALUES = 1024  # in the sketch of a series
VALUES_AT_ONCE, COMPARED_AT_ONCE, READERS = 1 << 24, 512, 2

NEIGHBOURS = 32  # training samples that may explain what a sample and its nearest one share
MOST_COPIES = 8  # of one original; more samples that are all alike are what their class looks like
NEAR = 0.2  # a copy's distance, at most, as a share of that to the first neighbour beyond the copies
SHARED = 0.96  # the least correlation of what the neighbours leave unexplained
SAME_SLOPES = 0.6  # the least correlation of whether the values rise or fall
LEAST_DETAIL = 0.25  # the share of a sketch that counts as sloping, so that a plain shape alone proves nothing
ROUNDING = 1e-3  # of sketches, whose length is 1


class CopyFinder:
    """Finds copies among the samples of one corpus, and reads each sample at most once."""

    def __init__(self, corpus: Corpus, config: Config, registry: Registry) -> None:
        self.spec, self.target = corpus.spec, corpus.target
        self._sketched = Features(corpus, config, registry, partial(_sketches, spec=corpus.spec), lambda: "sketches")

    def without_copies(self, held: Samples, train: Samples) -> Samples:
        return held.subset(self.originals(held, train) < 0)

    def originals(self, held: Samples, train: Samples) -> Tensor:
        """For each sample of `held`, the row of the labelled `train` that it is a copy of, or -1, [N]."""
        if not len(held) or not len(train):
            return torch.full((len(held),), -1)
        queries, gallery = self._sketched(held), self._sketched(train)
        if not (self.spec.handler.has_time or self.spec.handler.has_pixels):  # columns, each in a unit of its own
            mean, std = gallery.mean(dim=0), gallery.std(dim=0, correction=0).clamp(min=1e-12)
            queries, gallery = (F.normalize((part - mean) / std, dim=1) for part in (queries, gallery))
        count = max(2, min(NEIGHBOURS, gallery.shape[1] // 3))
        rows = best_matches(queries, gallery, count)[1]
        known, wanted = (torch.from_numpy(self.target.strata(part.labels)) for part in (train, held))
        nearest, labels = rows[:, 0], known[rows]
        # The nearest few of its class may be further copies. All others show what distinct samples have in common.
        most = (known.bincount()[labels[:, :1]] // 2).clamp(1, min(MOST_COPIES, count // 2))
        is_own_class = labels == labels[:, :1]
        is_distinct = ~is_own_class | (is_own_class.cumsum(dim=1) > most)
        blocks = torch.arange(len(held)).split(COMPARED_AT_ONCE)
        is_copy = torch.cat([_is_copy(queries[some], gallery[rows[some]], is_distinct[some]) for some in blocks])
        # Under another label, a small difference may be the very signal, so there only the same content counts.
        is_copy &= wanted == labels[:, 0]
        # A digest covers only a file's beginning, or a whole recording, so the sketch must agree as well.
        is_same = ((queries - gallery[nearest]).norm(dim=1) < ROUNDING) & (queries.norm(dim=1) > 0)
        twins = (train.digests[rows] == held.digests[:, None]).sum(dim=1)
        is_copy |= is_same & (twins > 0) & (twins <= most[:, 0])
        return torch.where(is_copy, nearest, -1)


def _sketches(samples: Samples, spec: InputSpec) -> Tensor:
    """[N, D]"""
    size = max(1, VALUES_AT_ONCE // (_steps(spec) * torch.Size(samples.reader.frame_shape).numel()))
    jobs, parts = (partial(_sketch, samples, rows, spec) for rows in torch.arange(len(samples)).split(size)), []
    with progress.task("Looking for copies", len(samples)) as update:
        for part in read_ahead(jobs, READERS):
            parts.append(part)
            update(min(len(samples), size * len(parts)), "")
    return torch.cat(parts)


def _steps(spec: InputSpec) -> int:
    """How many moments of a sample its sketch shows."""
    if not spec.handler.has_time:
        return 1
    return FRAMES if spec.handler.has_pixels else max(2, min(spec.span, MOST_VALUES // spec.channels))


def _sketch(samples: Samples, rows: Tensor, spec: InputSpec) -> Tensor:
    """The samples at `rows` [B] -> [B, D], which changes little with their size, level and contrast."""
    shares = (torch.arange(steps := _steps(spec)) + 0.5) / steps
    inputs = samples.read(rows, (samples.lengths[rows, None] * shares).floor()[None])[0].float().nan_to_num()
    if spec.handler.has_pixels:
        frames = F.interpolate(inputs.flatten(0, -4), (SIDE, SIDE), mode="bilinear", antialias=True)
        weights = torch.tensor(LUMA) if frames.shape[1] == len(LUMA) else torch.ones(frames.shape[1])
        signals = torch.einsum("bchw,c->bhw", frames, weights).reshape(len(rows), 1, -1)
    elif spec.handler.has_time:
        signals = inputs.transpose(1, 2)
    else:
        return inputs
    signals = signals - signals[..., :1]  # so that a constant one becomes exactly zero
    return F.normalize(F.normalize(signals - signals.mean(dim=2, keepdim=True), dim=2).flatten(1), dim=1)


def _is_copy(queries: Tensor, neighbours: Tensor, is_distinct: Tensor) -> Tensor:
    """Whether each sketch [B, D] copies the first of its `neighbours` [B, K, D], of which some are distinct [B, K]."""
    distances = (neighbours - queries[:, None]).norm(dim=2)
    is_near = distances[:, 0] < NEAR * torch.where(is_distinct, distances, 2).amin(dim=1)
    pair = torch.stack([queries, neighbours[:, 0]], dim=1).double()
    others = neighbours.double() * is_distinct[..., None]
    gram = others @ others.mT + ROUNDING**2 * torch.eye(others.shape[1])
    unexplained = pair - torch.linalg.solve(gram, others @ pair.mT).mT @ others
    shares_the_rest = F.cosine_similarity(unexplained[:, 0], unexplained[:, 1]) > SHARED
    # Two samples may show one strong shape at the same place by chance, but then the noise around it differs.
    # A background that all have in common is taken away first, at the contrast at which each shows it.
    usual = neighbours.diff(dim=2).masked_fill(~is_distinct[..., None], torch.nan).nanmedian(dim=1).values
    slopes, background = pair.diff(dim=2), usual[:, None].nan_to_num()
    contrast = (slopes / background.where(background != 0, torch.nan)).nanmedian(dim=2, keepdim=True).values
    slopes = slopes - contrast.nan_to_num() * background
    agreement = (slopes.sign() * (slopes.abs() > ROUNDING**2)).prod(dim=1)
    sloping = agreement.abs().sum(dim=1).clamp(min=LEAST_DETAIL * agreement.shape[1])
    shares_detail = agreement.sum(dim=1) > SAME_SLOPES * sloping
    return is_near & shares_the_rest & shares_detail & (unexplained.norm(dim=2).amin(dim=1) > ROUNDING)
