"""From a batch to gradients: in one pass or in micro-batches, on one rank or on several."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from math import ceil
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from augenc import ranks
from augenc.config.models import TrainOptions
from augenc.devices import DTYPES, choose_precision, sent, uploaded, without_autocast
from augenc.errors import AugencError, PluginError
from augenc.models.backbone import trace_backbone
from augenc.models.encoder import Encoder
from augenc.objectives.objective import FeatureObjective, Objective
from augenc.seeds import derive_seed, generator, seed_torch
from augenc.training.batches import Batch
from augenc.training.diagnostics import batch_diagnostics
from augenc.training.patches import blocks_of, cpu_convolutions, frozen_statistics, global_statistics, recomputing
from augenc.views.views import View, Views

Scalars = dict[str, Tensor]
PerView = Sequence[Tensor]
RowIndex = slice | Tensor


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


def require_supported(encoder: Encoder, objective: Objective, views: Views, options: TrainOptions) -> None:
    """Refuse options for speed and memory that do not work with these plugins, or with each other."""
    if options.micro_batch and not isinstance(objective, FeatureObjective):
        raise AugencError(
            f"train.micro_batch: the objective {objective.name} runs the encoder itself, so its batch cannot be "
            "divided. Remove the key."
        )
    if 0 < objective.sample_names < options.batch_size:
        raise AugencError(
            f"train.batch_size: the objective {objective.name} tells only {objective.sample_names} samples apart at "
            f"a time, fewer than a batch of {options.batch_size}. Lower it, or raise that number under [objective]."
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


def _data_parallel(function: Callable[..., Any], *modules: nn.Module) -> Callable[..., Any]:
    """Wrap a function so that the gradients of `modules` are averaged over the ranks."""
    call = _Call(function, *modules)
    if ranks.count() == 1 or not any(parameter.requires_grad for parameter in call.parameters()):
        return function
    warnings.filterwarnings("ignore", "Grad strides do not match")  # raised by sides of length 1, where it is no cost
    # A user's module may hold weights that it never uses, such as a classifier. Looking for them costs time each step.
    has_unused = any(trace_backbone(module.backbone)[1] for module in modules if isinstance(module, Encoder))
    return DistributedDataParallel(call, find_unused_parameters=has_unused)


class Gradients:
    """Called with a batch, it leaves the gradients of the whole batch's loss in the parameters, on every rank."""

    def __init__(self, encoder: Encoder, objective: Objective, views: Views, options: TrainOptions) -> None:
        require_supported(encoder, objective, views, options)
        self.encoder, self.objective, self.views, self.options = encoder, objective, views, options
        self.device = encoder.mean.device
        self.precision = choose_precision(options.precision, self.device)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.precision == "fp16")
        self.blocks = blocks_of(encoder) if options.recompute else []
        self.stopwatch = Stopwatch()
        runner: Any = torch.compile(encoder) if options.compile else encoder
        self.runner = runner
        if isinstance(objective, FeatureObjective):
            self.encode, self.loss = _data_parallel(runner, encoder), _data_parallel(objective.loss, objective)
            self.sharded = nn.ModuleList([encoder])
        else:
            self.loss = _data_parallel(lambda *batch: objective(runner, *batch), encoder, objective)
            self.sharded = nn.ModuleList([encoder, objective])

    def beside(self, encoder: Encoder, objective: Objective, views: Views) -> "Gradients":
        """Those of other weights, which the same optimiser updates."""
        other = Gradients(encoder, objective, views, self.options)
        other.scaler, other.stopwatch = self.scaler, self.stopwatch
        return other

    def __call__(self, batch: Batch, step: int) -> Scalars:
        with ExitStack() as stack:
            if self.device.type == "cpu":
                stack.enter_context(cpu_convolutions(self.encoder, self.objective))
            stack.enter_context(global_statistics(self.sharded) if ranks.count() > 1 else ranks.alone())
            stack.enter_context(recomputing(self.blocks))  # last, so that a block runs again as it was patched
            if not isinstance(self.objective, FeatureObjective):
                scalars, features = self._per_rank(batch, step)
            elif self.options.micro_batch:
                scalars, features = self._in_micro_batches(batch, step, self.options.micro_batch)
            else:
                views, labels = self._render(batch)
                inputs = torch.cat([view.data for view in views])
                targets = self._targets(views, inputs, step, 0)
                with self._features(views, inputs, step, 0) as own:
                    scalars, features = self._from_features(own, targets, batch, labels, step)
        if self.objective.logging and features:
            with self._forward():
                scalars = scalars | batch_diagnostics(self.objective, features, batch.draws) | scalars
        return scalars

    def _per_rank(self, batch: Batch, step: int) -> tuple[Scalars, PerView]:
        """Run an objective that calls the encoder itself on this rank's share, whose loss is weighted by its size.

        The features are known only in a logged step, and only if it gave the encoder each view once.
        """
        views, labels = self._render(batch)
        labels = labels[ranks.own(len(labels))]
        share = len(labels) / len(batch.labels)
        self._seed(step, "dropout", offset=ranks.rank())
        with self.views.perturbing(self.encoder, *views):
            with self._forward(), _outputs_of(self.runner, self.objective.logging) as outputs:
                scalars = self.loss(views, labels)
            self._backward(self.scaler.scale(scalars["loss"] * (share * ranks.count())))
        known = self.objective.logging and not ranks.summed(
            torch.tensor(int(sum(map(len, outputs)) != len(views) * len(labels)))
        )
        features = _gathered(torch.cat(outputs).chunk(len(views))) if known else ()
        return {name: ranks.summed(value * share) for name, value in scalars.items()}, features

    def _from_features(
        self, own: PerView, targets: PerView, batch: Batch, labels: Tensor, step: int
    ) -> tuple[Scalars, PerView]:
        """Every rank gathers all features and computes the same loss, so the number of ranks changes no result."""
        self._seed(step, "dropout")
        with self._forward():
            features, extra = _gathered(own), [_gathered(targets)] if targets else []
            scalars = self.loss(features, batch.draws, labels, *extra)
        self._backward(self.scaler.scale(scalars["loss"]))
        return scalars, features

    def _in_micro_batches(self, batch: Batch, step: int, size: int) -> tuple[Scalars, PerView]:
        """Gradient caching (Gao et al., 2021): encode without a graph, take the loss's gradient by the features, then
        encode each micro-batch again and pass its part of that gradient on."""
        parts = _micro_batches(batch.sources.shape[1], len(batch.draws), len(batch.labels), size)
        encoded, targets = [], []
        with torch.no_grad():
            for number, part in enumerate(parts):
                views, labels = self._render(batch, part)
                inputs = torch.cat([view.data for view in views])
                targets.append(self._targets(views, inputs, step, number))
                with self._features(views, inputs, step, number) as features:
                    encoded.append(features)
        cached = torch.stack(_in_order(encoded, parts)).to(self.encoder.mean.dtype).requires_grad_()
        result = self._from_features(cached.unbind(), _in_order(targets, parts), batch, labels, step)
        if not any(parameter.requires_grad for parameter in self.encoder.parameters()):
            return result
        assert cached.grad is not None
        for number, part in enumerate(parts):
            waiting = getattr(self.encode, "no_sync", nullcontext) if number + 1 < len(parts) else nullcontext
            views, _ = self._render(batch, part)
            inputs = torch.cat([view.data for view in views])
            with waiting(), frozen_statistics(self.encoder), self._features(views, inputs, step, number) as features:
                self._backward(torch.stack([(features[v] * cached.grad[v, r]).sum() for v, r in enumerate(part)]).sum())
        return result

    @contextmanager
    def _features(self, views: Sequence[View], inputs: Tensor, step: int, number: int) -> Iterator[PerView]:
        """Encode `inputs`, the joined views. The feature stage stays on for a backward pass in the block."""
        self._seed(step, "encoder", ranks.rank(), number)
        with self.views.perturbing(self.encoder, *views):
            with self._forward():
                features = self.encode(inputs)
            yield features.split([len(view.data) for view in views])

    @torch.no_grad()
    def _targets(self, views: Sequence[View], inputs: Tensor, step: int, number: int) -> PerView:
        """Run the teacher on `inputs`, the joined views, and split its targets by view. Empty without a teacher."""
        self._seed(step, "teacher", ranks.rank(), number)
        sizes = [len(view.data) for view in views]
        # Only here does the objective see a share of the batch, so only here does its batch norm join the ranks.
        with self._forward(), global_statistics(self.objective) if ranks.count() > 1 else nullcontext():
            targets = cast(FeatureObjective, self.objective).teacher_targets(inputs)
        if targets is None:
            return ()
        if not isinstance(targets, Tensor) or targets.shape[:1] != (sum(sizes),):
            raise PluginError(
                f"`teacher_targets` of the objective {self.objective.name} must return one tensor with a row for each "
                f"of its {sum(sizes)} inputs. Do what needs the whole batch in `loss`."
            )
        return targets.split(sizes)

    def _render(self, batch: Batch, part: Sequence[RowIndex] | None = None) -> tuple[list[View], Tensor]:
        """The views of a micro-batch or of this rank's whole share, and the labels of the whole batch."""
        draws = [draw.subset(ranks.own(len(batch.labels))) for draw in batch.draws]
        with self.stopwatch.timing("views"):
            if part is None:
                sources = list(uploaded(batch.sources, self.device))
            else:
                sources = [uploaded(each[rows], self.device) for each, rows in zip(batch.sources, part, strict=True)]
                draws = [draw.subset(rows) for draw, rows in zip(draws, part, strict=True)]
            plans = [self.views.plan(source.shape, draw) for source, draw in zip(sources, draws, strict=True)]
            plans, labels = sent((plans, batch.labels), self.device)
            return list(map(self.views.follow, plans, sources, draws)), labels

    @contextmanager
    def _forward(self) -> Iterator[None]:
        is_mixed = self.precision != "fp32"
        casting = (
            torch.autocast(self.device.type, DTYPES[self.precision]) if is_mixed else without_autocast(self.device)
        )
        with self.stopwatch.timing("forward"), casting:
            yield

    def _backward(self, loss: Tensor) -> None:
        with self.stopwatch.timing("backward"):
            loss.backward()

    def _seed(self, *key: int | str, offset: int = 0) -> None:
        seed_torch(derive_seed(self.options.seed, *key) + offset, self.device)


@contextmanager
def _outputs_of(module: nn.Module, wanted: bool) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with module.register_forward_hook(lambda *call: outputs.append(call[-1].detach())) if wanted else nullcontext():
        yield outputs


def _gathered(own: PerView) -> PerView:
    return ranks.gather(torch.stack(list(own), dim=1))[0].unbind(dim=1)


def _micro_batches(rows: int, views: int, batch_size: int, size: int) -> list[list[RowIndex]]:
    """For each micro-batch, the rows of each view. All ranks get as many, since batch norm joins them.

    The first view is cut into runs, the second is dealt out in turn, and the others are shuffled first. Were a sample's
    views always together, the statistics of batch norm would tell the model in which micro-batch its positive is.
    """
    count = ceil(ceil(batch_size / ranks.count()) / size)
    orders = [torch.randperm(rows, generator=generator("micro-batches", view)) for view in range(2, views)]
    parts: list[list[RowIndex]] = [
        [slice(rows * n // count, rows * (n + 1) // count), slice(n, None, count), *(o[n::count] for o in orders)]
        for n in range(count)
    ]
    return [part[:views] for part in parts]


def _in_order(results: Sequence[PerView], parts: Sequence[Sequence[RowIndex]]) -> list[Tensor]:
    """Join the micro-batches' results into one tensor per view, in the batch's order."""
    joined = []
    for view, pieces in enumerate(zip(*results, strict=True)):
        whole = pieces[0].new_empty(sum(map(len, pieces)), *pieces[0].shape[1:])
        for part, piece in zip(parts, pieces, strict=True):
            whole[part[view]] = piece
        joined.append(whole)
    return joined
