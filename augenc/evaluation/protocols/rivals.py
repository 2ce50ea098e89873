from typing import Any

from augenc.evaluation.protocol import Protocol, Task
from augenc.evaluation.rivals.scoring import RivalsOptions
from augenc.plugin.component import ANY
from augenc.plugin.hooks import hookimpl


class RivalScores(Protocol):
    """What you would get without pre-training, on the same samples and split."""

    name = "rivals"
    modalities = ANY
    Options = RivalsOptions
    uses_encoder = False

    def run(self, task: Task) -> dict[str, Any]:
        scores, left_out = task.rivals.score(task.train, task.test)
        return {"scores": scores} | ({"left_out": left_out} if left_out else {})


@hookimpl
def augenc_protocols() -> list[type[Protocol]]:
    return [RivalScores]
