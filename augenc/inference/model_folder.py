"""A model on disk: JSON and safetensors, with no path of its author's. Opening it executes and writes nothing."""

import json
from pathlib import Path
from typing import Any

from pydantic import Field
from torch import nn

from augenc.config.models import BackboneChoice, EncoderOptions, EvaluateOptions, validate
from augenc.config.tables import is_path
from augenc.errors import AugencError
from augenc.files import read_text, replacing, write_json
from augenc.fitting.familiarity import TrainingSummary
from augenc.inference.check_value import CheckValue, changed_part, check_value
from augenc.migrations import migrated_model
from augenc.models.encoder import make_encoder
from augenc.models.own_module import backbone_from_module
from augenc.models.predictor import Predictor, linear_head
from augenc.data.speed import Window
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.registry import Registry
from augenc.tensor_files import below, load_weights, read_tensors, write_tensors

FORMAT_VERSION = 2
DESCRIPTION, WEIGHTS, CARD = "model.json", "model.safetensors", "README.md"


class Description(Options):
    """The content of `model.json`."""

    classes: list[str] = Field(min_length=2)
    input: InputSpec
    backbone: BackboneChoice
    encoder: EncoderOptions = EncoderOptions()
    evaluate: EvaluateOptions  # how a sample's windows are pooled
    reading: dict[str, Any] = {}  # the keys of [data] that say how to read a file
    window: Window | None = None  # for timelines: how long a training sample typically lasted
    whole_number_classes: bool = False  # the labels were given as numbers, in Python
    training_inputs: TrainingSummary | None = None  # to tell input that is unlike them
    check: CheckValue | None = None  # to tell code that now gives other answers
    facts: dict[str, Any] = {}  # for the card: data, training and scores


def is_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).is_file()


def write_model(folder: Path, predictor: Predictor, description: Description, card: str) -> None:
    """It moves `predictor` to the CPU."""
    table = description.model_copy(update={"check": check_value(predictor.cpu())}).model_dump(mode="json")
    # Such a path led to the starting weights, which are no longer needed.
    for backbone in (table["backbone"], *table["encoder"]["frozen"]):
        backbone |= {
            key: Path(value).name for key, value in backbone.items() if is_path(key) and isinstance(value, str)
        }
    write_tensors(folder / WEIGHTS, predictor.state_dict())
    with replacing(folder / CARD) as scratch:
        scratch.write_text(card, encoding="utf-8")
    write_json(folder / DESCRIPTION, {"format_version": FORMAT_VERSION, **table})


def read_model(folder: Path, registry: Registry, backbone: nn.Module | None) -> tuple[Predictor, Description]:
    description, file = read_description(folder), folder / WEIGHTS
    if not file.is_file():
        raise AugencError(f"{folder} lacks its {WEIGHTS}. Copy the whole folder.")
    try:
        registry.entry("modalities", description.input.modality)
        for choice in (description.backbone, *description.encoder.frozen):
            registry.entry("backbones", choice.name)
    except AugencError as error:
        needed = ", ".join(description.facts.get("plugins", ())) or "a plugin"
        raise AugencError(f"{folder} needs {needed}. Install it, or name its file with --plugin. {error}") from None
    if backbone is not None:
        registry.provide(backbone_from_module(backbone)[0])
    tensors = read_tensors(file)
    encoder = make_encoder(registry, description, description.input, seed=0).with_stages(description.evaluate.stages)
    load_weights(encoder, below(tensors, "encoder."), file)
    head = linear_head(tensors["head.weight"], tensors["head.bias"])
    if head.out_features != len(description.classes):
        raise AugencError(
            f"{folder / DESCRIPTION} names {len(description.classes)} classes, but the classifier has "
            f"{head.out_features}. Restore the file."
        )
    predictor = Predictor(encoder, head, description.classes, description.evaluate)
    if description.check and (change := changed_part(predictor, description.check)):
        raise AugencError(
            f"{folder} would now give other answers: {change} than when the model was made. Restore the plugin, "
            "module or library as it was, and the model's files; or train and fit again. If you know that the change "
            f'does no harm, set "check" to null in {DESCRIPTION}.'
        )
    return predictor, description


def read_description(folder: Path) -> Description:
    file = folder / DESCRIPTION
    try:
        table = json.loads(read_text(file))
        if (version := table.pop("format_version")) > FORMAT_VERSION:
            raise AugencError(
                f"{folder} has format {version}, and this augenc reads up to {FORMAT_VERSION}. Upgrade augenc."
            )
        table = migrated_model(table, version)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise AugencError(f"{file} is damaged or not augenc's ({error!r}). Restore it.") from None
    return validate(Description, table, DESCRIPTION)
