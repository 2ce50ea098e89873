"""The shape of a config, and errors that give the key, the value and the nearest valid name.

A plugin's own keys are checked by that plugin's `Options`, in `resolve`.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from augenc.devices import DEVICES
from augenc.errors import AugencError, suggest
from augenc.plugin.component import Options

DEFAULT_OBJECTIVE = "cate"
OBJECTIVE_WITH_LABELS = "supervised"  # what `train` uses in place of a self-supervised one
OWN_MODULE = "module"  # the backbone that wraps a user's module

Checked = TypeVar("Checked", bound=BaseModel)


class OpenTable(Options):
    """A table whose further keys belong to a plugin."""

    model_config = ConfigDict(extra="allow")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Choice(OpenTable):
    """A table that names a plugin, with that plugin's options."""

    name: str = Field(description="A name from `augenc list-plugins`.")


def _names_as_tables(given: Any) -> Any:
    listed = given if isinstance(given, list | tuple) else [given]
    return [{"name": entry} if isinstance(entry, str) else entry for entry in listed]


Choices = Annotated[tuple[Choice, ...], BeforeValidator(_names_as_tables)]


class BackboneChoice(Choice):
    """The `[backbone]` table."""

    unfreeze: int | None = Field(
        None, ge=0, strict=True, description="Train only this many of its last blocks; 0 freezes it. Default: all."
    )


class DataChoice(OpenTable):
    """The `[data]` table."""

    kind: str = Field(description="A name from `augenc list-plugins --kind datasets`.")


class AugmentationChoice(Choice):
    """One `[[augmentations]]` table."""

    id: str | None = Field(
        None, pattern=r"^[^.]+$", description="Its name in `--set` and in `params`. Default: the name."
    )
    encode: bool = Field(False, description="Give the head a token with its parameters.")
    p: float | None = Field(None, ge=0, le=1, description="The probability of being applied. Default: the plugin's.")

    @property
    def key(self) -> str:
        """The augmentation's id, or else its name."""
        return self.id or default_id(self.name)


def default_id(name: str) -> str:
    """A plugin's name without its package: `crop` for `augenc:crop`."""
    return name.rpartition(":")[2]


class EncoderOptions(Options):
    """What the encoder holds beside the backbone that is trained."""

    frozen: Choices = Field(
        (),
        max_length=8,
        description="Backbones that are never trained, as names or tables. Their features follow the backbone's.",
    )
    backbone_size: int | None = Field(
        None, ge=4, le=4096, description="Shrink pictures to this side for the trained backbone. Default: `data.size`."
    )


class TrainOptions(Options):
    """The `[train]` table."""

    steps: int | None = Field(
        None,
        ge=0,
        description="Optimiser steps; 0 keeps the starting weights. Default: 1000, or by `epochs`.",
    )
    epochs: int | None = Field(None, gt=0, description="Passes over the data, in place of `steps`.")
    batch_size: int = Field(64, ge=2, description="Samples per step, over all ranks.")
    micro_batch: int | None = Field(
        None, ge=2, description="Samples that a rank encodes at a time. The loss still sees the whole batch."
    )
    recompute: bool = Field(False, description="Activation checkpointing: less memory, for a second forward pass.")
    compile: bool = Field(False, description="Run the encoder through `torch.compile`. On a CPU, it needs g++.")
    seed: int = Field(0, ge=0, description="Decides the weights, the order of the data and every draw.")
    optimizer: Literal["adamw", "lars", "sgd"] = Field("adamw", description="`adamw`, `lars` or `sgd`.")
    lr: float = Field(2e-3, gt=0, description="The peak learning rate.")
    weight_decay: float = Field(1e-4, ge=0, description="Not applied to biases and normalisation.")
    momentum: float = Field(0.9, ge=0, lt=1, description="For `lars` and `sgd`.")
    warmup: float = Field(0.05, ge=0, le=1, description="The share of the steps over which the rate rises.")
    schedule: Literal["cosine", "constant"] = Field("cosine", description="After warm-up: `cosine` or `constant`.")
    backbone_lr: float | None = Field(None, gt=0, description="The peak rate of the backbone. Default: `lr`.")
    block_decay: float = Field(1.0, gt=0, le=1, description="A block's rate, as a share of the next block's.")
    head_warmup: float = Field(0.0, ge=0, lt=1, description="The share of the steps in which only the head learns.")
    clip_norm: float | None = Field(None, gt=0, description="The largest norm of the gradient.")
    device: str = Field("auto", pattern=DEVICES, description="`auto`, `cpu`, `cuda`, `cuda:N` or `mps`.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto", description="`fp32`, `bf16`, `fp16`, or `auto`: bf16 on hardware that has it, and fp16 on older GPUs."
    )
    fused: bool = Field(True, description="Render views on the fused path; false selects the reference path.")
    workers: int = Field(2, ge=0, le=256, description="Threads that read batches ahead. They change no result.")
    checkpoint_every: int = Field(200, gt=0, description="Steps between checkpoints.")
    log_every: int = Field(10, gt=0, description="Steps between lines of `metrics.jsonl`.")
    knn_every: int | None = Field(None, gt=0, description="Steps between kNN scores on validation data. Needs labels.")
    keep_best: bool = Field(
        False, description="End with the weights of the best kNN score, the starting ones included. Needs `knn_every`."
    )
    loggers: Choices = Field((), description="Where else the metrics go: names, or tables with a `name`.")
    tensorboard: bool = Field(False, description='The same as "tensorboard" in `loggers`.')

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.steps and self.epochs:  # with no steps, the epochs are set aside
            raise ValueError("give `steps` or `epochs`, not both")
        if self.keep_best and not self.knn_every:
            raise ValueError("`keep_best` goes by the kNN score, so give `knn_every` too, as in knn_every = 100")
        return self

    def total_steps(self, samples: int) -> int:
        """The length of a run on this many samples."""
        if self.steps is not None:
            return self.steps
        return self.epochs * (samples // self.batch_size) if self.epochs else 1000


class EvaluateOptions(OpenTable):
    """The `[evaluate]` table. Further keys are tables of options, one per protocol."""

    protocols: tuple[str, ...] = Field(("linear", "knn"), min_length=1, description="What runs without `--protocol`.")
    windows: int = Field(8, gt=0, le=256, description="Clips spread over each video.")
    pooling: Literal["mean", "deviation", "cosine", "concat", "auto"] = Field(
        "mean",
        description="From a video's clips to its feature: their `mean`, that and their `deviation`, three `cosine` "
        "terms over time, all in order (`concat`), or `auto`: validation picks one of the first three.",
    )
    stages: Literal["last", "all", "auto"] = Field(
        "last", description="Features from the `last` stage of each backbone, from `all`, or `auto`: validation picks."
    )
    probe_loss: Literal["logistic", "squares"] = Field(
        "logistic", description="What linear probes minimise: the `logistic` loss, or `squares` (ridge regression)."
    )
    batch_size: int = Field(64, gt=0, description="Clips, images or windows per forward pass.")

    def without_labels(self) -> Self:
        """Replace `auto` by fixed choices, for data without labels to choose by."""
        fallbacks = {"pooling": "mean", "stages": "all"}
        return self.model_copy(update={key: value for key, value in fallbacks.items() if getattr(self, key) == "auto"})


class Config(Options):
    """A whole config. Make one with `augenc.load_config`."""

    plugins: tuple[Path, ...] = ()
    data: DataChoice
    augmentations: tuple[AugmentationChoice, ...] = ()
    backbone: BackboneChoice
    encoder: EncoderOptions = EncoderOptions()
    objective: Choice = Choice(name=DEFAULT_OBJECTIVE)
    train: TrainOptions = TrainOptions()
    evaluate: EvaluateOptions = EvaluateOptions()

    @property
    def backbones(self) -> tuple[Choice, ...]:
        """The trained backbone, its twin if it has one, and then the frozen ones."""
        return *[self.backbone] * (1 + self.has_twin), *self.encoder.frozen

    @property
    def has_twin(self) -> bool:
        """Whether a second backbone is pre-trained without the encoded augmentations. For a resolved config.

        It needs some that are ignored, to learn from. Given weights, often of a large model, are doubled only if asked.
        """
        objective, backbone = self.objective.options, self.backbone
        if (share := objective.get("twin", 0)) is None:
            is_given = (
                backbone.options.get("pretrained") or backbone.unfreeze is not None or backbone.name == OWN_MODULE
            )
            share = objective.get("guards", {}).get("noise", True) and not is_given
        return bool(share) and len({choice.encode for choice in self.augmentations if choice.p}) == 2


def validate(model: type[Checked], values: Mapping[str, Any], where: str = "", also: Iterable[str] = ()) -> Checked:
    """Validate a table, with an error that gives each wrong key, its value and the nearest valid name.

    `where` is the dotted key of the table, and `also` lists keys of it that another model reads.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        lines = [_explain(model, values, problem, where, also) for problem in error.errors()]
        raise AugencError("\n".join(lines)) from None


def _explain(
    model: type[BaseModel], values: Mapping[str, Any], problem: Mapping[str, Any], where: str, also: Iterable[str]
) -> str:
    location = problem["loc"]
    parts = [where] * bool(where) + list(map(str, location))
    if location[:1] == ("augmentations",) and len(location) > 2:  # by the id that --set uses, not by position
        entry = values["augmentations"][location[1]]
        parts[1] = str(entry.get("id") or entry.get("name") or location[1])
    key = ".".join(parts)
    if problem["type"] == "extra_forbidden":
        known = [*_keys_at(model, location[:-1]), *(also if len(location) == 1 else ())]
        return f"{key}: unknown key. {suggest(str(location[-1]), known)}"
    if problem["type"] == "missing":
        return f"{key}: missing. Add it to the config, or give it with --set."
    message = problem["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list in [brackets]")
    message = message.replace("Tuple ", "The list ").replace(" after validation", "")
    found = "" if isinstance(problem["input"], Mapping) else f" (found {problem['input']!r:.80})"
    return f"{key}: {message[0].lower()}{message[1:]}{found}."


def _keys_at(model: type[BaseModel], location: tuple[str | int, ...]) -> list[str]:
    for part in location:
        if part in model.model_fields:
            annotation = model.model_fields[str(part)].annotation
            nested = [
                t for t in (annotation, *get_args(annotation)) if isinstance(t, type) and issubclass(t, BaseModel)
            ]
            model = nested[0] if nested else model
    return list(model.model_fields)
