"""Windows through recordings, on the clock of their file."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch

from augenc.data.samples import Skipped
from augenc.data.sweep import Sweep, WindowBatch, sweep_steps
from augenc.errors import AugencError
from augenc.modalities.sensor.recording import Recording, Segment
from augenc.modalities.sensor.resampling import segments_of
from augenc.plugin.component import InputSpec

log = logging.getLogger("augenc")


def sweep_recordings(
    path: str, found: Iterable[Recording | Skipped], spec: InputSpec, max_gap: float, sweep: Sweep
) -> Iterator[WindowBatch]:
    """Through the recordings of one file."""
    assert spec.rate
    recordings = [each for each in found if isinstance(each, Recording)]
    segments = [segment for recording in recordings for segment in segments_of(recording, spec.rate, max_gap)[0]]
    if not segments:
        raise AugencError(f"it has no two rows whose times rise by at most {max_gap:g} s")
    origin = min(float(stream.times[np.isfinite(stream.times).argmax()]) for stream in recordings[0].streams)
    total, done = sum(len(segment.signal) for segment in segments), 0
    # A scrap between two gaps would be mostly padding, so it counts as part of the gap.
    shortest = min(spec.span // 2, max(len(segment.signal) for segment in segments))
    for began, segment in _placed(segments, origin, spec.rate):
        signal = torch.from_numpy(segment.signal)
        if len(signal) >= shortest:
            for batch in sweep_steps(path, signal.__getitem__, len(signal), spec.rate, sweep, began):
                yield replace(batch, share=(done + batch.share * len(signal)) / total)
        done += len(signal)


def _placed(segments: list[Segment], origin: float, rate: float) -> Iterator[tuple[float, Segment]]:
    """With the seconds from `origin` at which each begins. Where the clock goes back, time carries on."""
    reached, restarts = 0.0, 0
    for segment in segments:
        if segment.began - origin < reached - 1 / rate:
            origin, restarts = segment.began - reached, restarts + bool(reached)
        began = max(segment.began - origin, reached)
        yield began, segment
        reached = began + len(segment.signal) / rate
    if restarts:
        log.warning(
            f"The clock of {segments[0].path} starts again {restarts} times, as with several recordings in one file. "
            "Their times are laid end to end."
        )
