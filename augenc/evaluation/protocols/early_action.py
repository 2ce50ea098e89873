from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from augenc.data.samples import Samples
from augenc.evaluation.protocol import Protocol, Task
from augenc.fitting.features import encode_at
from augenc.plugin.component import Options
from augenc.plugin.hooks import hookimpl
from augenc.plugin.windows import window_at


class EarlyActionOptions(Options):
    seen: int = Field(1, gt=0, description="How many of a clip's frames are shown; the last of them is held.")


class EarlyAction(Protocol):
    """A linear probe that sees only the first frame of each video."""

    name = "early_action"
    modalities = {"video"}
    Options = EarlyActionOptions
    comparable_to_rivals = False

    def run(self, task: Task) -> dict[str, Any]:
        spec = task.corpus.spec
        beginnings: dict[int, Tensor] = {}
        for samples in filter(len, (task.train, task.val, task.test)):
            times = window_at(torch.zeros(1, len(samples)), spec).clamp(max=(self.options.seen - 1) * spec.stride)
            encoded = encode_at(
                task.encoder, samples, times, task.config.evaluate.batch_size, task.config.train.workers
            )[:, 0]
            beginnings.update(zip(samples.keys.tolist(), encoded, strict=True))

        def features(samples: Samples) -> Tensor:
            return torch.stack([beginnings[key] for key in samples.keys.tolist()]).to(task.device)

        return task.result(task.linear_probe(features)(features(task.test)))


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [EarlyAction]
