"""A model on disk: JSON and safetensors, with no path of its author's. Opening it executes and writes nothing."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pydantic import ConfigDict, Field, PositiveInt
from torch import nn

from augenc.config.models import validate
from augenc.config.tables import is_path
from augenc.data.inputs import InputsLike, named_paths
from augenc.data.speed import Window
from augenc.data.target import target_from_table
from augenc.devices import choose_device
from augenc.errors import AugencError
from augenc.files import PathLike, replacing, write_json
from augenc.fitting.calibration import Sureness
from augenc.fitting.estimators import linear_head
from augenc.fitting.familiarity import TrainingSummary
from augenc.fitting.forest import Forest
from augenc.fitting.model import Member, MemberPlan, Model
from augenc.fitting.novelty import Novelty
from augenc.inference.card import model_card
from augenc.inference.check_value import CheckValue, changed_part, check_value
from augenc.migrations import MODEL_FORMAT, migrated_model_weights, read_model_table
from augenc.models.encoder import make_encoder
from augenc.models.own_module import backbone_from_module
from augenc.outputs import Output, claim_output
from augenc.plugin.component import InputSpec, Options
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.tensor_files import below, load_weights, prefixed, read_tensors, write_tensors

DESCRIPTION, WEIGHTS, CARD = "model.json", "model.safetensors", "README.md"


class _ModelFile(Options):
    """The content of `model.json`. The keys that `Target.table` gives stand beside these."""

    model_config = ConfigDict(extra="allow")

    input: InputSpec
    reading: dict[str, Any] = {}
    window: Window | None = None
    windows: PositiveInt
    batch_size: PositiveInt
    members: list[MemberPlan] = Field(min_length=1)
    training_inputs: TrainingSummary | None = None
    sure: Sureness | None = None
    check: CheckValue | None = None
    facts: dict[str, Any] = {}


def is_model(folder: PathLike) -> bool:
    return Path(folder, DESCRIPTION).is_file()


def load_model(
    model: PathLike, *, device: str = "cpu", plugins: Iterable[PathLike] = (), backbone: nn.Module | None = None
) -> Model:
    """Open a model. It needs no data, cache, network or augmentation plugin, and writes nothing.

    Args:
        model: A folder from `augenc.fit`, or a run of `augenc.train`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute, if the backbone or the modality comes from one.
        backbone: A module like the one that was trained, if that was your own.
    """
    if not (is_model(model) or Path(model, "config.json").exists()):
        raise AugencError(f"{model} is not a model: it has no model.json. Name the --out of `augenc fit`.")
    return open_model(model, device, plugins, backbone, with_head=True)


def open_model(
    folder: PathLike,
    device: str,
    plugins: Iterable[PathLike],
    backbone: nn.Module | None,
    with_head: bool = False,
    with_window: bool = False,
) -> Model:
    """Open a model folder, or a run as a model. For `with_window`, a run that has none on record reads its data."""
    registry = Registry(plugins)
    if is_model(folder):
        return _read_model(Path(folder), registry, backbone).to(choose_device(device))
    run = Run.open(folder, registry, backbone)
    model = run.model(with_head)
    run.warn_if_unfinished()
    return replace(model, window=run.window() if with_window else model.window).to(choose_device(device))


def write_model(folder: Path, model: Model) -> None:
    """Write a model and its card into an existing folder. This moves the model to the CPU."""
    keys = {
        key: getattr(model, key) for key in ("reading", "window", "windows", "batch_size", "training_inputs", "facts")
    }
    check, plans = check_value(model.to(torch.device("cpu"))), [member.plan for member in model.members]
    table = _ModelFile(input=model.spec, members=plans, check=check, sure=model.sure, **keys).model_dump(mode="json")
    # Such a path led to the starting weights, which are no longer needed.
    for backbone in (each for plan in table["members"] for each in (plan["backbone"], *plan["encoder"]["frozen"])):
        backbone |= {
            key: Path(value).name for key, value in backbone.items() if is_path(key) and isinstance(value, str)
        }
    tensors = nn.ModuleList(model.members).state_dict(prefix="members.") | {"learned": model.learned.unique()}
    novelty = prefixed(model.novelty_measure.tensors(), "novelty.") if model.novelty_measure else {}
    write_tensors(folder / WEIGHTS, tensors | novelty)
    with replacing(folder / CARD) as scratch:
        scratch.write_text(model_card(model), encoding="utf-8")
    write_json(folder / DESCRIPTION, {"format_version": MODEL_FORMAT, **model.target.table(), **table})


def _read_model(folder: Path, registry: Registry, backbone: nn.Module | None) -> Model:
    table, file = read_model_table(folder / DESCRIPTION), folder / WEIGHTS
    stored = validate(_ModelFile, table, DESCRIPTION)
    try:
        target = target_from_table(table)
    except (KeyError, TypeError, AttributeError) as error:
        raise AugencError(f"{folder / DESCRIPTION} is damaged or not augenc's ({error!r}). Restore it.") from None
    if not file.is_file():
        raise AugencError(f"{folder} lacks its {WEIGHTS}. Copy the whole folder.")
    try:
        registry.entry("modalities", stored.input.modality)
        for choice in (each for plan in stored.members for each in (plan.backbone, *plan.encoder.frozen)):
            registry.entry("backbones", choice.name)
    except AugencError as error:
        needed = ", ".join(stored.facts.get("plugins", ())) or "a plugin"
        raise AugencError(f"{folder} needs {needed}. Install it, or name its file with --plugin. {error}") from None
    if backbone is not None:
        registry.provide(backbone_from_module(backbone)[0])
    tensors, members = migrated_model_weights(read_tensors(file)), []
    for number, plan in enumerate(stored.members):
        own = below(tensors, f"members.{number}.")
        encoder = make_encoder(registry, plan, plan.spec_in(stored.input), seed=0)
        load_weights(encoder, below(own, "encoder."), file)
        weights = below(own, "head.")
        head = Forest(plan.tree_depth, **weights) if plan.tree_depth else linear_head(**weights)
        members.append(Member(encoder, plan, head))
        if head.out_features != target.width:
            raise AugencError(
                f"{folder / DESCRIPTION} names {target}, but the classifier has {head.out_features}. Restore the file."
            )
    preparation = stored.input, stored.reading, stored.window, stored.windows, stored.batch_size
    model = Model(*preparation, tuple(members), target, stored.training_inputs, stored.facts, sure=stored.sure)
    novelty = Novelty(**measure) if (measure := below(tensors, "novelty.")) else None
    model = replace(model, novelty_measure=novelty, learned=tensors.get("learned", model.learned))
    if stored.check and (change := changed_part(model, stored.check)):
        raise AugencError(
            f"{folder} would now give other answers: {change} than when the model was made. Restore the plugin, "
            "module or library as it was, and the model's files; or train and fit again. If you know that the change "
            f'does no harm, set "check" to null in {DESCRIPTION}.'
        )
    return model


def claim_beside(folder: PathLike, out: PathLike, force: bool, *inputs: InputsLike) -> Output:
    """Claim `out` for a command that reads the run or model in `folder`, and `inputs`."""
    paths = [path for each in inputs for path in named_paths(each) or ()]
    if not is_model(folder):
        return claim_output(out, force, paths, [Run(folder)])
    own = [Path(folder, name).resolve() for name in (DESCRIPTION, WEIGHTS, CARD)]
    if Path(out).resolve() in own:
        raise AugencError(f"{out} is part of the model. Choose another name.")
    return claim_output(out, force, [*paths, *own])
