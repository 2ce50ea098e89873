"""The one training loop."""

import logging
import math
import signal
import threading
import time
from collections import ChainMap
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import nn

from augenc import progress, ranks
from augenc.config.models import Config, TrainOptions
from augenc.data.samples import Samples
from augenc.devices import choose_device, device_name, tuned_convolutions
from augenc.errors import AugencError
from augenc.models.encoder import Encoder
from augenc.objectives.objective import Objective, Teacher
from augenc.plugin.registry import Registry
from augenc.seeds import forked, seeded_globals
from augenc.training.batches import Batch, Feed
from augenc.training.gradients import Gradients, Scalars
from augenc.training.metrics_log import Log, metrics_log
from augenc.training.optimizers import block_rates, learning_rate, make_optimizer
from augenc.views.views import Views

log = logging.getLogger("augenc")

TWIN_SHARE = 1 / 3  # of a batch

Monitor = Callable[[Encoder], float]  # scores the encoder on validation data; higher is better


class RunFolder(Protocol):
    """Where the loop saves and restores its state. `runs.Run` is one."""

    path: Path
    metrics_file: Path
    registry: Registry

    @property
    def config(self) -> Config: ...
    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> int: ...
    def save(self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer, scaler: torch.GradScaler) -> None: ...
    def keep_if_best(self, step: int, score: float, model: nn.Module) -> None: ...
    def best(self) -> tuple[int, float] | None: ...


def require_a_batch(samples: Samples, options: TrainOptions) -> None:
    """Refuse a batch size that the samples cannot fill, or that leaves a rank without any."""
    if options.steps == 0:
        return
    if len(samples) < options.batch_size:
        fix = f"Lower it to {len(samples)} or less" if len(samples) > 1 else "Check the data's splits and labels"
        raise AugencError(
            f"train.batch_size: a batch of {options.batch_size} needs more than the {len(samples)} samples that there "
            f"are to train on. {fix}."
        )
    if options.batch_size < ranks.count():
        raise AugencError(
            f"train.batch_size: {options.batch_size} samples are shared by {ranks.count()} ranks, so some get none. "
            "Raise it, or start fewer ranks."
        )


class Stream(NamedTuple):
    """What trains one backbone, and its share of each batch."""

    gradients: Gradients
    batch_size: int


class Trainer:
    """Trains an encoder with an objective, on one rank or on several. A twin gets a copy of the objective."""

    def __init__(self, encoder: Encoder, objective: Objective, views: Views, options: TrainOptions) -> None:
        self.encoder, self.objective, self.views, self.options = encoder, objective, views, options
        self.device = choose_device(options.device)
        self.model = nn.ModuleDict({"encoder": encoder, "objective": objective})
        learners, sizes = [(objective.part_to_train(encoder), objective, views)], [options.batch_size]
        for twin in () if objective.needs_labels else encoder.twins:
            plain = views.without_encoded()
            with seeded_globals(options.seed, "twin's objective"):
                self.model["twin"] = second = type(objective)(objective.options, twin.learner(), plain, 0)
            learners.append((twin.learner(), second.to(twin.mean.dtype), plain))
            share = round((objective.options.twin or TWIN_SHARE) * options.batch_size)
            sizes = [max(size, 2, ranks.count()) for size in (options.batch_size - share, share)]
        self.model.to(self.device).train()
        rates = ChainMap(*(block_rates(each.backbone, options) for each in (encoder, *encoder.twins)))
        self.optimizer = make_optimizer(self.model, options, rates)
        self.gradients = Gradients(*learners[0], options)
        self.streams = [Stream(self.gradients, sizes[0])]
        for learner, size in zip(learners[1:], sizes[1:], strict=True):
            self.streams.append(Stream(self.gradients.beside(*learner), size))

    def fit(
        self,
        samples: Samples,
        title: str,
        run: RunFolder | None = None,
        monitor: Monitor | None = None,
        until: int | None = None,
        seconds: float = math.inf,
    ) -> int:
        """Train to the last step or to `until`, from the checkpoint in `run` if it has one. Return the step reached.

        Without a `run`, nothing is saved or logged. `monitor` is called every `train.knn_every` steps. If the steps
        would take more than `seconds`, the schedule follows the clock, and training ends with it.
        """
        options = self.options
        require_a_batch(samples, options)
        total = options.total_steps(len(samples))
        last = min(until or total, total)
        for module in self.model.modules():
            if isinstance(module, Teacher):
                module.reset()  # the encoder may have been given its starting weights after the teacher copied it
        state = self.model, self.optimizer, self.gradients.scaler
        start = run.restore(*state) if run else 0
        if ranks.differ(start):
            raise AugencError("The ranks find different checkpoints. Put --out on a disk that all nodes share.")
        if run and start < last:
            where = device_name(self.device) + (f", {ranks.count()} ranks" if ranks.count() > 1 else "")
            log.info(f"Training on {where}, in {self.gradients.precision}.")
        if (
            monitor and options.keep_best and not start and self.objective.find_classifier() is None
        ):  # it would be random
            self._monitored(monitor, 0, run)
        self.model.train()
        with (
            forked(self.device),
            tuned_convolutions(),
            closing(self.batches(samples, range(start, last))) as batches,
            progress.task(title, last) as update,
            _recording(None if ranks.rank() else run, start, total) as record,
            _stop_requests(enabled=run is not None) as stop,
        ):
            update(start, "")
            logged_step, logged_at, knn_status = start, time.perf_counter(), ""
            step, began = start, logged_at
            for step, batch in enumerate(batches, start + 1):
                by_clock = int(total * (time.perf_counter() - began) / seconds) if step > 1 else 0
                if by_clock >= total:
                    break
                rate = learning_rate(max(step - 1, by_clock), total, options)
                monitored = monitor and options.knn_every and (step % options.knn_every == 0 or step == total)
                logged = bool(step in (1, last) or step % options.log_every == 0 or monitored)
                self.objective.logging = logged and run is not None
                scalars = self.step(batch, step, rate, step / total)
                if logged:
                    speed = (step - logged_step) * options.batch_size / (time.perf_counter() - logged_at)
                    if monitor and monitored:
                        scalars["knn_top1"] = self._monitored(monitor, step, run)
                        knn_status = f"  kNN {scalars['knn_top1']:.3f}"
                        self.model.train()
                    update(max(step, by_clock), f"loss {scalars['loss']:.3f}  {speed:,.0f} samples/s{knn_status}")
                    record(step, {**scalars, "lr": rate, "samples_per_second": float(f"{speed:.4g}")})
                    logged_step, logged_at = step, time.perf_counter()
                stopping = bool(ranks.summed(torch.tensor(int(stop.is_set())))) and step < last
                if run and (step % options.checkpoint_every == 0 or step == last or stopping):
                    ranks.on_first(partial(run.save, step, *state))
                if stopping:
                    raise KeyboardInterrupt(f"Stopped and saved at step {step} of {total}. Continue with --resume.")
        if run and not total:
            ranks.on_first(partial(run.save, 0, *state))
        if run and start < last == total and not ranks.rank() and (best := run.best()) and best[0] < total:
            log.warning(
                f"{run.path} keeps the weights of step {best[0]} of {total}: their kNN score, {best[1]:.3f}, "
                "was the best. If that is early, lower train.backbone_lr or backbone.unfreeze."
            )
        self.model.eval()
        return step

    def batches(self, samples: Samples, steps: range) -> Generator[Batch, None, None]:
        """Yield the batches of these steps, counted from 0."""
        objective = self.objective
        with ExitStack() as stack:
            feeds = (
                Feed(samples, each.views, size, objective.view_count, self.device, objective.sample_names)
                for each, size in self.streams
            )
            read = [stack.enter_context(closing(feed.batches(steps, self.options.workers))) for feed in feeds]
            for own, *others in zip(*read, strict=True):
                yield replace(own, of_twins=others)

    def _monitored(self, monitor: Monitor, step: int, run: RunFolder | None) -> float:
        score = monitor(self.encoder.learners())
        if run and self.options.keep_best:
            ranks.on_first(partial(run.keep_if_best, step, score, self.model))
        return score

    def step(self, batch: Batch, step: int, rate: float, progress: float = 0.0) -> dict[str, float]:
        """Take one step at the learning rate `rate`, and return its scalars. `progress` rises to 1 at the last step."""
        self.optimizer.zero_grad()
        scalars = self.gradients(batch, step)
        for (gradients, _), share in zip(self.streams[1:], batch.of_twins, strict=True):
            scalars = scalars | {"twin_loss": gradients(share, step)["loss"]}
        with self.gradients.stopwatch.timing("optimizer"):
            numbers = self._update(scalars, step, rate, only_head=progress <= self.options.head_warmup)
            with torch.no_grad():
                for stream in self.streams:
                    stream.gradients.objective.after_step(progress)
        return numbers

    def _update(self, scalars: Scalars, step: int, rate: float, only_head: bool) -> dict[str, float]:
        scaler = self.gradients.scaler
        scaler.unscale_(self.optimizer)
        gradients = [parameter.grad for parameter in self.model.parameters() if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        on_device = {name: value for name, value in scalars.items() if not value.is_cpu}
        # The step's one read from the device.
        size, *read = torch.stack(
            [value.detach().reshape(()).float() for value in (norm, *on_device.values())]
        ).tolist()
        known = dict(zip(on_device, read, strict=True))
        numbers = {name: known[name] if name in known else value.item() for name, value in scalars.items()}
        # In fp16, a gradient may overflow: the scaler then skips the step, and lowers its scale.
        if not (math.isfinite(numbers["loss"]) and (math.isfinite(size) or scaler.get_scale() > 1)):
            of_fp16 = ' fp16 has a narrow range, so try train.precision = "fp32" too.' * scaler.is_enabled()
            raise AugencError(
                f"The loss or its gradient is not finite at step {step}; the last checkpoint is untouched. "
                f"Lower train.lr, set train.clip_norm, or check that each plugin returns finite values.{of_fp16}"
            )
        if self.options.clip_norm:
            nn.utils.clip_grads_with_norm_(self.model.parameters(), self.options.clip_norm, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = 0.0 if only_head and group["after_head"] else rate * group["lr_scale"]
        scaler.step(self.optimizer)
        scaler.update()
        return numbers


@contextmanager
def _recording(run: RunFolder | None, start: int, total: int) -> Iterator[Log]:
    if run is None:
        yield lambda step, scalars: None
        return
    with metrics_log(run.metrics_file, run.config, run.registry, start, total) as record:
        yield record


@contextmanager
def _stop_requests(enabled: bool) -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into a request to stop after this step. A second acts at once.

    With several ranks it does not: torchrun passes on a signal that they may have got themselves.
    """
    stop = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if enabled and is_main}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        stop.set()
        if ranks.count() == 1:
            restore()

    for number in previous:
        signal.signal(number, request)
    try:
        yield stop
    finally:
        restore()
