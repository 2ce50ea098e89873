"""From a batch to gradients: in one pass or in micro-batches, on one rank or on several."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from augenc import ranks
from augenc.config.models import TrainOptions
from augenc.errors import AugencError
from augenc.models.encoder import Encoder
from augenc.objectives.objective import FeatureObjective, Objective
from augenc.seeds import derive_seed
from augenc.training.batch_norm import frozen_statistics, global_statistics
from augenc.training.batches import Batch
from augenc.training.convolutions import cpu_convolutions
from augenc.training.hardware import uses_bf16
from augenc.training.recompute import blocks_of, recomputing
from augenc.training.stopwatch import Stopwatch
from augenc.views.views import View, Views

Scalars = dict[str, Tensor]


def require_supported(encoder: Encoder, objective: Objective, views: Views, options: TrainOptions) -> None:
    if options.micro_batch and not isinstance(objective, FeatureObjective):
        raise AugencError(
            f"train.micro_batch: the objective {objective.name} runs the encoder itself, so its batch cannot be "
            "divided. Remove the key."
        )
    if options.compile and (inside := views.stage("feature")):
        raise AugencError(
            f"train.compile: '{inside[0].id}' acts inside the backbone, which a compiled one would skip. Remove either."
        )
    if options.compile and options.recompute:
        raise AugencError("train.compile and train.recompute do not work together. Save memory with train.micro_batch.")
    if options.recompute:
        blocks_of(encoder)


class _Call(nn.Module):
    """A function as the `forward` of the modules that it uses, which is what DistributedDataParallel wraps."""

    def __init__(self, function: Callable[..., Any], *modules: nn.Module) -> None:
        super().__init__()
        self.function, self.used = function, nn.ModuleList(modules)

    def forward(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def _replicated(function: Callable[..., Any], *modules: nn.Module) -> Callable[..., Any]:
    call = _Call(function, *modules)
    if ranks.count() == 1 or not any(parameter.requires_grad for parameter in call.parameters()):
        return function
    warnings.filterwarnings("ignore", "Grad strides do not match")  # raised by sides of length 1, where it is no cost
    return DistributedDataParallel(call)


class Gradients:
    """Called with a batch, it leaves the gradients of the whole batch's loss in the parameters, on every rank."""

    def __init__(self, encoder: Encoder, objective: Objective, views: Views, options: TrainOptions) -> None:
        require_supported(encoder, objective, views, options)
        self.encoder, self.objective, self.views, self.options = encoder, objective, views, options
        self.device = encoder.mean.device
        self.bf16 = uses_bf16(options.precision, self.device)
        self.blocks = blocks_of(encoder) if options.recompute else []
        self.stopwatch = Stopwatch()
        runner: Any = torch.compile(encoder) if options.compile else encoder
        if isinstance(objective, FeatureObjective):
            self.encode, self.loss = _replicated(runner, encoder), _replicated(objective.loss, objective)
            self.sharded = nn.ModuleList([encoder])
        else:
            self.loss = _replicated(lambda *batch: objective(runner, *batch), encoder, objective)
            self.sharded = nn.ModuleList([encoder, objective])

    def __call__(self, batch: Batch, step: int) -> Scalars:
        with ExitStack() as stack:
            stack.enter_context(recomputing(self.blocks))
            if self.device.type == "cpu":
                stack.enter_context(cpu_convolutions(self.encoder, self.objective))
            if ranks.count() > 1:
                stack.enter_context(global_statistics(self.sharded))
            if not isinstance(self.objective, FeatureObjective):
                return self._per_rank(batch, step)
            if self.options.micro_batch:
                return self._in_micro_batches(batch, step, self.options.micro_batch)
            with self._features(batch, step, 0, [slice(None)] * len(batch.draws)) as features:
                return self._from_features(features, batch, step)

    def _per_rank(self, batch: Batch, step: int) -> Scalars:
        """The objective sees this rank's share, which counts by its size."""
        views = self._render(batch, [slice(None)] * len(batch.draws))
        labels = batch.labels[ranks.own(len(batch.labels))].to(self.device)
        share = len(labels) / len(batch.labels)
        self._seed(step, "dropout", offset=ranks.rank())
        with self.views.perturbing(self.encoder, *views):
            with self._forward():
                scalars = self.loss(views, labels)
            self._backward(scalars["loss"] * (share * ranks.count()))
        return {name: ranks.summed(value * share) for name, value in scalars.items()}

    def _from_features(self, features: Sequence[Tensor], batch: Batch, step: int) -> Scalars:
        """Every rank gathers all features and computes the same loss, so the number of ranks changes no result."""
        self._seed(step, "dropout")
        with self._forward():
            gathered = ranks.gather(torch.stack(list(features), dim=1))[0].unbind(dim=1)
            scalars = self.loss(gathered, batch.draws, batch.labels.to(self.device))
        self._backward(scalars["loss"])
        return scalars

    def _in_micro_batches(self, batch: Batch, step: int, size: int) -> Scalars:
        """Gradient caching (Gao et al., 2021): encode without a graph, take the loss's gradient by the features, then
        encode each micro-batch again and pass its part of that gradient on."""
        parts = _micro_batches(batch.sources.shape[1], len(batch.draws), len(batch.labels), size)
        features = torch.empty(*batch.sources.shape[:2], self.encoder.features, device=self.device)
        with torch.no_grad():
            for number, part in enumerate(parts):
                with self._features(batch, step, number, part) as encoded:
                    for view, rows in enumerate(part):
                        features[view, rows] = encoded[view]
        scalars = self._from_features(features.requires_grad_().unbind(), batch, step)
        assert features.grad is not None
        for number, part in enumerate(parts):
            waiting = getattr(self.encode, "no_sync", nullcontext) if number + 1 < len(parts) else nullcontext
            with waiting(), frozen_statistics(self.encoder), self._features(batch, step, number, part) as encoded:
                self._backward(
                    torch.stack([(encoded[v] * features.grad[v, r]).sum() for v, r in enumerate(part)]).sum()
                )
        return scalars

    @contextmanager
    def _features(self, batch: Batch, step: int, number: int, part: Sequence[slice]) -> Iterator[Sequence[Tensor]]:
        """The features of some of this rank's rows, per view. The feature stage lasts for the backward pass."""
        views = self._render(batch, part)
        self._seed(step, "encoder", ranks.rank(), number)
        with self.views.perturbing(self.encoder, *views):
            with self._forward():
                features = self.encode(torch.cat([view.data for view in views]))
            yield features.split([len(view.data) for view in views])

    def _render(self, batch: Batch, part: Sequence[slice]) -> list[View]:
        own = ranks.own(len(batch.labels))
        with self.stopwatch.timing("views"):
            return [
                self.views.render(source[rows].to(self.device, non_blocking=True), draw.subset(own).subset(rows))
                for source, draw, rows in zip(batch.sources, batch.draws, part, strict=True)
            ]

    @contextmanager
    def _forward(self) -> Iterator[None]:
        with self.stopwatch.timing("forward"), torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            yield

    def _backward(self, loss: Tensor) -> None:
        with self.stopwatch.timing("backward"):
            loss.backward()

    def _seed(self, *key: int | str, offset: int = 0) -> None:
        seed = derive_seed(self.options.seed, *key) + offset
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)


def _micro_batches(rows: int, views: int, batch_size: int, size: int) -> list[list[slice]]:
    """For each micro-batch, the rows of each view. All ranks get as many, since batch norm joins them.

    The first view is cut into runs and the others are dealt out in turn. Were a sample's views always together, the
    statistics of batch norm would tell the model in which micro-batch its positive is.
    """
    count = ceil(ceil(batch_size / ranks.count()) / size)
    return [
        [slice(rows * n // count, rows * (n + 1) // count), *[slice(n, None, count)] * (views - 1)]
        for n in range(count)
    ]
