"""A model on labelled files: how often it is right, on which classes and subjects, and where it is wrong."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch.nn.functional as F
from torch import Tensor, nn

from augenc.config.models import Config, validate
from augenc.config.resolve import ConfigLike
from augenc.config.tables import Overrides, apply_overrides
from augenc.data.arrays import Arrays, Memory
from augenc.data.dataset import Corpus
from augenc.data.opening import open_dataset
from augenc.data.relabelling import Labels, open_labelled, read_labels
from augenc.data.samples import Samples
from augenc.data.target import kind_of
from augenc.errors import AugencError
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.results import Result
from augenc.evaluation.run_data import data_table_of
from augenc.files import PathLike, as_paths
from augenc.fitting.model import Model
from augenc.inference.model_folder import load_model
from augenc.plugin.registry import Registry
from augenc.training.assembly import require_same_input

NEVER = -1e4  # the output for a class that the model does not have


def config_for(
    model: Model, data: ConfigLike | Arrays | None, overrides: Overrides, plugins: Iterable[PathLike], device: str
) -> tuple[Config, Registry]:
    """A config that reads `data` as the model's training data was read."""
    if data is None:
        raise AugencError("A model holds no data. Name the files as --data: a folder, a list or a table.")
    spec, registry, kind = model.spec, Registry(as_paths(plugins)), {"target": model.target.kind}
    table = (
        {"kind": Memory.name} if isinstance(data, Arrays) else data_table_of(data, registry, {**model.reading, **kind})
    )
    keys = {key: model.reading.get(key) for key in ("max_gap", "position")} | spec.model_dump(mode="json")
    keys |= kind | {"channels": list(spec.channel_names) or None, "center_crop": None, "modality": None}
    if spec.handler.has_pixels:
        keys |= {"fps": spec.rate, "center_crop": None if spec.stretch else spec.center_crop}
        keys |= {"value_range": keys["value_range"] or "full", "bands": keys["bands"] or "first"}
    else:
        keys["window"] = spec.frames
    known = registry.find("datasets", str(table["kind"])).Options.model_fields
    table = {key: value for key, value in table.items() if key not in keys or key == "modality"}
    table |= {key: value for key, value in keys.items() if key in known and value is not None}
    if isinstance(data, Arrays):
        registry.provide(data.dataset_class())
        table = data.table(table)
    settings = {"windows": model.windows, "batch_size": model.batch_size}
    whole = {"data": table, "backbone": model.members[0].plan.backbone.model_dump(), "evaluate": settings}
    if other := sorted(apply_overrides({}, overrides).keys() - {"data"}):
        raise AugencError(f"{other[0]}: with a model, --set takes keys under data.")
    return validate(Config, apply_overrides(whole | {"train": {"device": device}}, overrides)), registry


def corpus_for(model: Model, config: Config, registry: Registry, labels: Labels, in_spans: bool = False) -> Corpus:
    dataset = open_dataset(registry, config.data)
    require_same_input(dataset.spec(), model.spec)
    return open_labelled(dataset, labels, in_spans=in_spans)


@dataclass(frozen=True)
class Check:
    """A model's answers on labelled samples that it has not learned from.

    Attributes:
        samples: Their classes are the model's, and then any that it lacks.
        outputs: [N, width]
        novelty: [N]
        facts: On which samples these are.
    """

    model: Model
    samples: Samples
    outputs: Tensor
    novelty: Tensor
    facts: Result

    @classmethod
    def of(cls, model: Model, corpus: Corpus) -> Self:
        """On the data's own test split if it has one, and otherwise on all of it."""
        test = corpus.splits["test"].labelled()
        split = "test" if len(test) and not corpus.automatic_split else "all"
        samples = test if split == "test" else Samples.concat(list(corpus.splits.values())).labelled()
        if not len(samples):
            raise AugencError("The data has no labels. Give class folders, a `label` column, or a list as --labels.")
        if (is_learned := model.has_learned(samples)).all():
            raise AugencError(
                f"The model has learned from all {len(samples):,} of these samples, so a score would mean nothing. "
                "Give files that it has not seen. Its README.md has the score on held-out ones."
            )
        facts = {"split": split, "learned": int(is_learned.sum()), "skipped": len(corpus.skipped)}
        return cls.on(model, samples.subset(~is_learned), facts)

    @classmethod
    def on(cls, model: Model, samples: Samples, facts: Result, readouts: Sequence[Tensor] = ()) -> Self:
        """`readouts` are the model's, if they are at hand."""
        target, labels = model.target.adopted(samples.target, samples.labels)
        is_scored = target.is_labelled(labels)
        readouts = [each[is_scored] for each in readouts or model.readouts(samples)]
        samples = replace(samples, target=target, labels=labels).subset(is_scored)
        outputs = F.pad(model.outputs_of(readouts).cpu(), (0, target.width - model.target.width), value=NEVER)
        unknown = int(target.counts(samples.labels)[model.target.width :].sum())
        return cls(model, samples, outputs, model.novelty_of(readouts), facts | {"unknown_class": unknown})

    @cached_property
    def estimates(self) -> Tensor:
        """[N, width]"""
        return self.samples.target.estimates(self.outputs)

    def result(self) -> Result:
        """The scores, as `evaluate` gives them."""
        samples, target, labels = self.samples, self.samples.target, self.samples.labels
        predictions = Predictions.of(target, self.outputs, labels, samples)
        result = {"target": target.kind} | predictions.score() | self.facts | target.details(self.outputs, labels)
        result |= {"per_subject": predictions.per_subject(), "unfamiliar": float((self.novelty > 1).float().mean())}
        if sure := self.model.sure:
            right = target.is_right(self.estimates, labels)[target.confidence(self.estimates) > sure.above].float()
            result["sure"] = {
                "answered": len(right) / len(samples),
                "right": float(right.mean()) if len(right) else None,
            }
        return result | target.reliability(self.estimates, labels)


def check_model(
    folder: PathLike,
    data: ConfigLike | Arrays | None,
    labels: PathLike | Iterable[PathLike],
    overrides: Overrides,
    device: str,
    plugins: Iterable[PathLike],
    backbone: nn.Module | None = None,
) -> Check:
    """The arguments are those of `evaluate`. Without `data`, one list of `labels` stands for it."""
    lists, plugins = as_paths(labels), list(plugins)
    data = lists.pop() if data is None and len(lists) == 1 else data
    model = load_model(folder, device=device, plugins=plugins, backbone=backbone)
    return Check.of(model, corpus_for(model, *config_for(model, data, overrides, plugins, device), read_labels(lists)))


def in_plain_words(result: Result) -> Iterator[str]:
    """Sentences on a `Check.result`, for someone who has to decide whether to use the model."""
    samples = f"{result['samples']:,} samples{' of the test split' * (result['split'] == 'test')}"
    first, *details = kind_of(result).in_words(result, samples)
    yield first
    if sure := result.get("sure"):
        right = f", and is right on {sure['right']:.0%} of those" if sure["answered"] else ""
        yield f"It is sure of {sure['answered']:.0%} of the samples{right}. The others are marked as unsure."
    yield from details
    if result["unfamiliar"]:
        yield f"{result['unfamiliar']:.0%} of the samples are unlike those that it learned from; about 3% is usual."
    if count := result["unknown_class"]:
        yield f"{count:,} of the samples are of a class that the model does not have, and count as wrong."
    if count := result["learned"]:
        yield f"{count:,} further samples are left out, since the model has learned from them."
    if count := result["skipped"]:
        yield f"{count:,} files could not be read."
