"""Where the time of a step goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class Stopwatch:
    """Sums seconds by phase. On a GPU, they mean something only with `synchronize`, which slows the step."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.synchronize: torch.device | None = None

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        if self.synchronize:
            torch.cuda.synchronize(self.synchronize)
        self.seconds[phase] += time.perf_counter() - began
