"""A model on labelled files: how often it is right, on which classes and subjects, and where it is wrong."""

import logging
from collections.abc import Iterable, Iterator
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
from augenc.data.target import Classes
from augenc.errors import AugencError
from augenc.evaluation.predictions import Predictions
from augenc.evaluation.results import Result
from augenc.evaluation.run_data import data_table_of
from augenc.files import PathLike, as_paths
from augenc.fitting.calibration import calibration_error
from augenc.fitting.model import Model
from augenc.inference.model_folder import load_model
from augenc.plugin.registry import Registry
from augenc.runs.sources import some_of
from augenc.setup.names import Spellings
from augenc.training.assembly import require_same_input

log = logging.getLogger("augenc")

NEVER = -1e4  # the output for a class that the model does not have
WEAKEST = 3  # classes that are named


def config_for(
    model: Model, data: ConfigLike | Arrays | None, overrides: Overrides, plugins: Iterable[PathLike], device: str
) -> tuple[Config, Registry]:
    """A config that reads `data` as the model's training data was read."""
    if data is None:
        raise AugencError("A model holds no data. Name the files as --data: a folder, a list or a table.")
    spec, registry = model.spec, Registry(as_paths(plugins))
    table = {"kind": Memory.name} if isinstance(data, Arrays) else data_table_of(data, registry)
    keys = {key: model.reading.get(key) for key in ("max_gap", "position")} | spec.model_dump(mode="json")
    keys |= {"channels": list(spec.channel_names) or None, "center_crop": None, "modality": None}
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


def in_classes_of(model: Model, samples: Samples) -> Samples:
    """The labelled samples, with the model's classes first, however the data spells them."""
    assert isinstance(samples.target, Classes)
    own, spellings = list(map(str, model.classes)), Spellings()
    usual = dict(zip(spellings.unify(own, None), own, strict=True))
    given = samples.target.names
    names = [n if n in own else usual.get(u, n) for n, u in zip(given, spellings.unify(given, None), strict=True)]
    texts = [names[label] for label in samples.labels.tolist()]
    target = Classes(tuple(dict.fromkeys([*own, *sorted(set(texts))])))
    return replace(samples, target=target, labels=target.encode(texts))


@dataclass(frozen=True)
class Check:
    """A model's answers on labelled samples that it has not learned from.

    Attributes:
        samples: Their classes are the model's, and then any that it lacks.
        outputs: [N, classes]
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
    def on(cls, model: Model, samples: Samples, facts: Result) -> Self:
        samples, readouts = in_classes_of(model, samples), model.readouts(samples)
        if (is_unknown := samples.labels >= model.target.width).all():
            raise AugencError(
                f"The labels ({some_of(cls.names_of(samples)[model.target.width :])}) are none of the model's classes "
                f"({some_of(list(map(str, model.classes)))}). Rename them, or name other data."
            )
        outputs = F.pad(model.outputs_of(readouts).cpu(), (0, samples.target.width - model.target.width), value=NEVER)
        return cls(
            model, samples, outputs, model.novelty_of(readouts), facts | {"unknown_class": int(is_unknown.sum())}
        )

    @staticmethod
    def names_of(samples: Samples) -> list[str]:
        return list(samples.target.table()["classes"])

    @cached_property
    def answers(self) -> tuple[Tensor, Tensor]:
        """The confidence and the class of each answer, [N] each."""
        confidence, guesses = self.samples.target.estimates(self.outputs).max(dim=1)
        return confidence, guesses

    def result(self) -> Result:
        """The scores, as `evaluate` gives them."""
        samples, names, (confidence, guesses) = self.samples, self.names_of(self.samples), self.answers
        predictions = Predictions.of(samples.target, self.outputs, samples.labels, samples)
        matrix = (samples.labels * len(names) + guesses).bincount(minlength=len(names) ** 2).reshape(len(names), -1)
        counts = zip(names, matrix.diagonal().tolist(), matrix.sum(1).tolist(), matrix.sum(0).tolist(), strict=True)
        per_class = {
            name: {"recall": right / true if true else None, "precision": right / said if said else None}
            | {"samples": true}
            for name, right, true, said in counts
        }
        result = predictions.score() | self.facts | {"per_class": per_class, "per_subject": predictions.per_subject()}
        result |= {"classes": names, "matrix": matrix.tolist(), "unfamiliar": float((self.novelty > 1).float().mean())}
        result["calibration_error"] = calibration_error(samples.target.estimates(self.outputs), samples.labels)
        if sure := self.model.sure:
            right = (guesses == samples.labels)[confidence > sure.above].float()
            result["sure"] = {
                "answered": len(right) / len(samples),
                "right": float(right.mean()) if len(right) else None,
            }
        return result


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
    low, high = result["interval"]
    yield (
        f"The model is right on {result['top1']:.0%} of {result['samples']:,} samples"
        f"{' of the test split' * (result['split'] == 'test')}. On more like these, expect {low:.0%} to {high:.0%}. "
        f"Guessing gets {result['chance']:.0%}."
    )
    if sure := result.get("sure"):
        right = f", and is right on {sure['right']:.0%} of those" if sure["answered"] else ""
        yield f"It is sure of {sure['answered']:.0%} of the samples{right}. The others are marked as unsure."
    recalls = {name: each["recall"] for name, each in result["per_class"].items() if each["samples"]}
    if weakest := [
        name for name in sorted(recalls, key=recalls.__getitem__)[:WEAKEST] if recalls[name] < result["top1"]
    ]:
        yield f"It finds these least often: {', '.join(f'{name} ({recalls[name]:.0%})' for name in weakest)}."
    if len(subjects := [each["top1"] for each in result["per_subject"].values()]) > 1:
        yield f"Over the {len(subjects)} subjects, it is right on {min(subjects):.0%} to {max(subjects):.0%}."
    if result["unfamiliar"]:
        yield f"{result['unfamiliar']:.0%} of the samples look like none of its classes; about 3% is usual."
    if count := result["unknown_class"]:
        yield f"{count:,} of the samples are of a class that the model does not have, and count as wrong."
    if count := result["learned"]:
        yield f"{count:,} further samples are left out, since the model has learned from them."
    if count := result["skipped"]:
        yield f"{count:,} files could not be read."
    if absent := [name for name, each in result["per_class"].items() if not each["samples"]]:
        yield f"No sample is of {some_of(absent)}, so this says nothing about them."
