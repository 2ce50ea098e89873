from typing import Any

from augenc.evaluation.protocol import Protocol, Task
from augenc.evaluation.rivals.choice import PROTOCOL, RivalsOptions, rivals_key
from augenc.evaluation.rivals.scoring import score_rivals
from augenc.plugin.component import ANY
from augenc.plugin.hooks import hookimpl


class Rivals(Protocol):
    """What you would get without pre-training, on the same samples and split."""

    name = PROTOCOL
    modalities = ANY
    Options = RivalsOptions
    uses_encoder = False
    cached_by = ()

    def run(self, task: Task) -> dict[str, Any]:
        scores, left_out = score_rivals(task, task.train)
        return {"scores": scores} | ({"left_out": left_out} if left_out else {})

    def cache_key(self, task: Task) -> dict[str, Any]:
        return rivals_key(task)


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [Rivals]
