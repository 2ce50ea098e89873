"""How long a training sample typically lasted."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from augenc.data.corpus import Samples
from augenc.plugin.component import InputSpec, Options


class Window(Options):
    """`seconds` of a long input become a sample of `steps` frames or readings. None if the data had no rate."""

    seconds: PositiveFloat | None
    steps: PositiveInt


def typical_window(samples: Samples, spec: InputSpec, clips: int) -> Window | None:
    """Of training samples that evaluation covers with `clips` clips each. None for data without time."""
    if not spec.handler.has_time or not len(samples):
        return None
    lengths = samples.lengths.numpy()
    # Beyond this, the clips leave holes between them, and a longer window would only blur the timeline.
    steps = spec.resample or int(np.clip(np.median(lengths), spec.span, clips * spec.span))
    if spec.rate:
        return Window(seconds=steps / spec.rate, steps=steps)
    per_step = spec.handler.seconds_spanned(samples) / (lengths - 1).clip(min=1)
    known = per_step[per_step > 0]
    return Window(seconds=steps * float(np.median(known)) if len(known) else None, steps=steps)
