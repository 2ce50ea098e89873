"""Where the time of a config's step goes, and what to change."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import torch

from augenc import progress
from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, resolve
from augenc.config.tables import Overrides
from augenc.data.samples import CachingReader
from augenc.devices import choose_device, choose_precision, device_name, tuned_convolutions
from augenc.errors import AugencError
from augenc.plugin.augmentation import Augmentation
from augenc.training.assembly import Assembly, assemble
from augenc.training.loop import Trainer, require_a_batch

WARM_STEPS = 2
PHASES = ("data", "views", "forward", "backward", "optimizer")
HIGH_SHARE = {"data": 0.1, "views": 0.2, "optimizer": 0.15}  # of a step


def bench(config: ConfigLike, overrides: Overrides = (), steps: int = 10) -> dict[str, Any]:
    """Time real training steps, phase by phase. No run is written.

    `seconds` holds the means per step; its `data` is the time spent drawing a batch and waiting for it.
    `decode_seconds` is what one thread needs to decode a batch from the files, which a cached batch is spared.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        overrides: As with `--set`.
        steps: How many to time, after two that warm up.
    """
    resolved, registry = resolve(config, overrides)
    if steps < 1:
        raise AugencError(f"--steps is {steps}. Give 1 or more.")
    options, device = resolved.train, choose_device(resolved.train.device)
    parts = assemble(resolved, registry, to_train=True)
    require_a_batch(parts.samples, options)
    seconds = _time_steps(parts, resolved, steps)
    step, reader = sum(seconds.values()), parts.samples.reader
    report: dict[str, Any] = {
        "device": device_name(device),
        "precision": choose_precision(options.precision, device),
        "seconds": seconds,
        "step_seconds": step,
        "samples_per_second": options.batch_size / step,
        "run_seconds": step * options.total_steps(len(parts.samples)),
    }
    if isinstance(reader, CachingReader):
        some = parts.samples.subset(torch.arange(options.batch_size)).opened()
        draws = parts.views.draw(some.lengths, reader.frame_shape, 0, parts.objective.view_count)
        began = time.perf_counter()
        reader.read_uncached(some.keys, torch.stack([draw.times for draw in draws]))
        report |= {"decode_seconds": time.perf_counter() - began, "cached": reader.cached_share()}
    return report | {"advice": list(advice(report, resolved, parts))}


def _time_steps(parts: Assembly, config: Config, steps: int) -> dict[str, float]:
    options = config.train
    trainer = Trainer(parts.encoder, parts.objective, parts.views, options)
    stopwatch = trainer.gradients.stopwatch
    stopwatch.synchronize = trainer.device if trainer.device.type == "cuda" else None
    # More batches than steps, so that the readers are as busy in the last step as in a real run.
    wanted = range(WARM_STEPS + steps + options.workers)
    with progress.task("Filling the cache", len(wanted)) as update:
        for done, _ in enumerate(trainer.batches(parts.samples, wanted), 1):
            update(done, "")
    with (
        tuned_convolutions(),
        closing(trainer.batches(parts.samples, wanted)) as batches,
        progress.task("Timing", WARM_STEPS + steps) as update,
    ):
        for step in range(WARM_STEPS + steps):
            if step == WARM_STEPS:
                stopwatch.seconds.clear()
            with stopwatch.timing("data"):
                batch = next(batches)
            trainer.step(batch, step, rate=0)
            update(step + 1, "")
    return {phase: stopwatch.seconds[phase] / steps for phase in PHASES}


def advice(report: Mapping[str, Any], config: Config, parts: Assembly) -> Iterator[str]:
    options, spec = config.train, parts.corpus.spec
    high = {phase for phase, share in HIGH_SHARE.items() if report["seconds"][phase] > share * report["step_seconds"]}
    if report.get("cached", 1) < 1 and ("data" in high or report["device"].startswith("cpu")):
        yield (
            f"Only {report['cached']:.0%} of the files fit in the cache, and the rest is decoded again each epoch. "
            "Raise data.cache_gb, or keep less with data.source_size, data.fps or data.resample."
        )
    if "data" in high:
        yield f"The step waits for data. Raise train.workers (now {options.workers}), if there are cores to spare."
    if "views" in high and spec.handler.has_pixels:
        unfused = [s.id for s in parts.views.stage("input") if type(s.plugin).describe is Augmentation.describe]
        if not options.fused:
            yield "The views are slow. Remove train.fused = false."
        elif unfused:
            yield f"The views are slow, and {', '.join(unfused)} cannot be fused. Give the plugin a `describe` method."
        else:
            yield f"The views take a large share. Lower data.source_size (now {spec.source_size})."
    if "optimizer" in high:
        yield "The optimiser takes a large share. Raise train.batch_size, so that it runs less often per sample."
    if report["precision"] == "fp32" != (best := choose_precision("auto", choose_device(options.device))):
        yield f'This hardware has {best}. Try train.precision = "auto".'
    for key in (key for key in ("micro_batch", "recompute") if getattr(options, key)):
        yield f"train.{key} costs a second forward pass. Remove it if the batch fits in memory."
    if not high:
        compiling = "" if options.compile else ", or try train.compile = true"
        yield f"The model takes most of the step. Lower {spec.handler.size_keys}, choose a smaller backbone{compiling}."
