"""A corpus's samples as a rival wants them, which may be larger than the run reads them."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from augenc.config.models import DataChoice
from augenc.data.dataset import Corpus
from augenc.data.samples import Samples
from augenc.evaluation.protocol import Task
from augenc.plugin.component import InputSpec
from augenc.training.assembly import make_dataset
from augenc.views.render import render
from augenc.plugin.windows import covering_windows
from augenc.plugin.windows import inside

BATCH_VALUES = 1 << 21
LARGEST_BATCH = 512


class RivalInputs:
    def __init__(self, task: Task, size: int | None, frames: int | None) -> None:
        corpus, spec, self.windows = task.corpus, task.corpus.spec, 1
        lengths = torch.cat([part.lengths for part in corpus.splits.values()])
        if spec.handler.has_pixels:
            frames = (frames or spec.frames) if spec.handler.has_time else None
            spec = spec.model_copy(update={"size": size or spec.size, "frames": frames, "stride": 1})
            lacks_frames = (spec.resample or spec.rate) and lengths.min() < (frames or 1)
            if lacks_frames or (spec.source_size or 0) < (spec.size or 0):
                corpus = _opened_again(task, spec)
        else:
            self.windows = min(task.config.evaluate.windows, math.ceil(int(lengths.max()) / spec.span))
        self.spec, self.parts = spec, list(corpus.splits.values())
        self.places = {name: (n, row) for n, part in enumerate(self.parts) for row, name in enumerate(part.ids)}
        self.batch_size = max(1, min(LARGEST_BATCH, BATCH_VALUES // (self.windows * math.prod(spec.sample_shape))))

    def batches(self, ids: list[int | str]) -> Iterator[tuple[list[int | str], np.ndarray]]:
        """Some of the `ids` at a time, each time with their inputs: [windows, B, *spec.sample_shape]."""
        for number, part in enumerate(self.parts):
            own = [name for name in ids if self.places[name][0] == number]
            for start in range(0, len(own), self.batch_size):
                names = own[start : start + self.batch_size]
                yield names, self._read(part, torch.tensor([self.places[name][1] for name in names]))

    def _read(self, samples: Samples, rows: torch.Tensor) -> np.ndarray:
        lengths = samples.lengths[rows]
        if self.spec.handler.has_pixels:
            shares = torch.linspace(0, 1, self.spec.span) if self.spec.span > 1 else torch.tensor([0.5])
            times = ((lengths[:, None] - 1) * shares)[None]
        else:
            times = inside(covering_windows(lengths, self.spec, self.windows), lengths)
        views = render(samples.read(rows, times).flatten(0, 1), [], {}, self.spec, fused=False)
        return views.unflatten(0, (len(times), -1)).numpy()


def _opened_again(task: Task, spec: InputSpec) -> Corpus:
    """The same samples, decoded for `spec`; or the task's own, if the data set cannot give all of them so."""
    data = task.config.data
    keys = {"size": spec.size, "source_size": None}
    if spec.frames:
        keys |= {"frames": spec.frames, "resample": spec.frames, "stride": 1, "fps": None}
    known = task.registry.find("datasets", data.kind).Options.model_fields
    table = data.model_dump(mode="json") | {key: value for key, value in keys.items() if key in known}
    for edition in make_dataset(task.registry, DataChoice.model_validate(table)).editions().values():
        corpus = edition.open(test=len(task.corpus.splits["test"]) > 0)
        if _ids(task.corpus) <= _ids(corpus):
            return corpus
    return task.corpus


def _ids(corpus: Corpus) -> set[int | str]:
    return {name for part in corpus.splits.values() for name in part.ids}
