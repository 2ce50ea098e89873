"""The one module that knows older formats of runs and models. They are migrated as they are read.

A run's files change only when it trains on, and a model's never. A kill may leave files of an older format beside a
newer `config.json`, so each file of tensors is judged by its own content.

- Run format 1: only the checkpoint has the objective and the step. The optimiser's state and the embedders are
  numbered. There are no starting weights and no list of samples.
- Run format 2: other defaults, other hashes of plugins, no guessed keys, and perhaps a side head.
- Model format 1: one encoder and one head in place of `members`, and no check value.
"""

import copy
import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from augenc.config.models import Config, default_id
from augenc.config.tables import TomlTable
from augenc.errors import AugencError
from augenc.files import read_text
from augenc.tensor_files import Tensors, below, prefixed, read_tensors

log = logging.getLogger("augenc")

RUN_FORMAT, MODEL_FORMAT = 3, 2


# Defaults


@dataclass(frozen=True)
class ChangedDefault:
    """A default that differs from that of a release. A run keeps the value that it trained with."""

    key: str  # as in `--set`, without an augmentation's id: "train.warmup", "augmentations.area"
    before: Any  # for a new key: the value that does what older releases did
    now: Any
    plugin: str | None = None  # the name or kind of the plugin that has the key
    beside: str | None = None  # for a key that plugins inherit: an older key that comes with it

    def tables(self, config: TomlTable) -> Iterator[TomlTable]:
        """The tables of a config in which the last part of the key belongs."""
        section, *parents, _ = self.key.split(".")
        tables = config.get(section, [])
        if parents[:1] == ["frozen"]:  # a list of backbones
            tables, parents = dict(tables).get("frozen", []), parents[1:]
        for table in tables if isinstance(tables, list) else [tables]:
            name = default_id(table.get("name") or table.get("kind") or "").partition("/")[0]
            if self.plugin in (None, name) and self.beside in (None, *table):
                for parent in parents:
                    table = table.setdefault(parent, {})
                yield table

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2]


# Add a line for each default that changes, and for each new key whose default trains otherwise than before.
CHANGED_DEFAULTS: list[ChangedDefault] = [
    ChangedDefault("objective.twin", 0.0, None, beside="symmetric"),
    ChangedDefault("augmentations.spread", 0.5, 0.1, "rms"),
    ChangedDefault("data.find_groups", False, True, beside="split_seed"),
    ChangedDefault("data.target", "classes", None, beside="max_skipped"),
    ChangedDefault("data.center_crop", 0.875, None, beside="center_crop"),
    ChangedDefault("data.center_crop", 1.0, None, "memory"),
    ChangedDefault("data.value_range", "full", None, beside="center_crop"),
    ChangedDefault("data.bands", "first", None, beside="source_size"),
    ChangedDefault("data.rate", 50.0, None, "sensor_table"),
    ChangedDefault("data.max_gap", 0.2, None, "sensor_table"),
    ChangedDefault("backbone.pooling", "all_tokens", "own", "hf"),
    ChangedDefault("encoder.frozen.pooling", "all_tokens", "own", "hf"),
    ChangedDefault("backbone.earlier_blocks", 0, 3, "hf"),
    ChangedDefault("encoder.frozen.earlier_blocks", 0, 3, "hf"),
]


def _with_earlier_defaults(stored: TomlTable) -> TomlTable:
    """Add the keys that a stored config is too old to have, with the values that say what it did."""
    stored = copy.deepcopy(stored)
    for change in CHANGED_DEFAULTS:
        for table in change.tables(stored):
            table.setdefault(change.name, change.before)
    return stored


def keeping_earlier_defaults(config: Config, stored: Config) -> Config:
    """`config`, with an earlier default in place of today's wherever the stored config has it."""
    new, old = config.model_dump(mode="json"), stored.model_dump(mode="json")
    for change in CHANGED_DEFAULTS:
        for ours, theirs in zip(change.tables(new), change.tables(old), strict=False):
            if (theirs.get(change.name), ours.get(change.name)) == (change.before, change.now):
                ours[change.name] = change.before
    return Config.model_validate(new)


def with_folder_defaults(configs: Sequence[Config], stored: Sequence[Config | None]) -> list[Config]:
    """Give an experiment's configs the earlier defaults of the runs in its folder, so that all runs compare.

    `stored` has, for each config, that of its run, or None if the run has not begun.
    """
    for config, earlier in zip(configs, stored, strict=True):
        if earlier and keeping_earlier_defaults(config, earlier) != keeping_earlier_defaults(config, config):
            log.warning(
                "This folder was begun under earlier defaults, and new runs keep them. A new --out gets today's."
            )
            return [keeping_earlier_defaults(each, earlier) for each in configs]
    return list(configs)


# config.json, model.json and results.json


def read_run_table(file: Path) -> TomlTable:
    """The content of a `config.json` in today's format."""
    return _read_table(file, RUN_FORMAT, _migrated_run)


def read_model_table(file: Path) -> TomlTable:
    """The content of a `model.json` in today's format."""
    return _read_table(file, MODEL_FORMAT, _migrated_model)


def _read_table(file: Path, newest: int, migrate: Callable[[TomlTable, int], TomlTable]) -> TomlTable:
    try:
        table = json.loads(read_text(file))
        if (version := table.pop("format_version")) > newest:
            raise AugencError(
                f"{file.parent} has format {version}, and this augenc reads up to {newest}. Upgrade augenc."
            )
        return migrate(table, version)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise AugencError(f"{file} is damaged or not augenc's ({error!r}). Restore it.") from None


def _migrated_run(table: TomlTable, version: int) -> TomlTable:
    if version < 2:
        is_pretrained = table["backbone"].get("pretrained")
        table["start"] = "run" if table["started_from"] else "pretrained" if is_pretrained else "random"
    if version < 3:
        table["plugin_code"] = {}  # hashed in another way, so every plugin would seem edited
    if {"side", "guards"} <= table["objective"].keys():
        table["side_share"] = table["objective"].pop("side")
    return _with_earlier_defaults(table)


def _migrated_model(table: TomlTable, version: int) -> TomlTable:
    if version < 2:
        member, evaluate = (
            {key: table.pop(key) for key in {"backbone", "encoder"} & table.keys()},
            table.pop("evaluate"),
        )
        member |= {key: evaluate[key] for key in ("pooling", "stages") if key in evaluate}
        table |= {"members": [member], **{key: evaluate[key] for key in ("windows", "batch_size")}}
    return table | {"members": list(map(_with_earlier_defaults, table["members"]))}


def migrated_results(report: TomlTable) -> TomlTable:
    """The `results.json` of an experiment, with the keys that its first releases lacked."""
    if report["kind"] == "ablation":
        return report | {"rows": [{"per_subject": {}, "augmentations": {}} | row for row in report["rows"]]}
    if report["kind"] == "selection":  # it once compared encodings alone, in several rounds and with one seed
        lacking = {"augmentations": {}, "has_labels": True, "duel": None, "run_steps": 0}
        return lacking | report | {"rounds": report["rounds"][-1:]}
    if "ranked_on" not in report:  # a study once ranked by test scores
        report = copy.deepcopy(report) | {"ranked_on": "test"}
        for target in report["targets"].values():
            target["split"] = "test"
            target["ranking"] = [row | {"test": row[report["measure"]]} for row in target["ranking"]]
    return report


# Weights


def migrated_model_weights(tensors: Tensors) -> Tensors:
    """The content of a `model.safetensors` in today's format."""
    return prefixed(tensors, "members.0.") if "head.weight" in tensors else tensors


def migrated_checkpoint(tensors: Tensors, model: nn.Module) -> Tensors:
    """The content of a checkpoint of `model`, with the optimiser's state and the embedders by name."""
    if "format" in tensors:
        return tensors
    # Format 1 numbered the trained weights first, and then the trained biases and norms.
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    names = sorted(trained, key=lambda name: trained[name].dim() <= 1)
    migrated = {"step": tensors["step"]} | prefixed(with_named_embedders(below(tensors, "model."), model), "model.")
    for key, value in below(tensors, "optimizer.").items():
        number, _, entry = key.partition(".")
        migrated[f"optimizer.{names[int(number)]}.{entry}"] = value
    return migrated | prefixed(below(tensors, "scaler."), "scaler.")


def with_named_embedders(weights: Tensors, module: nn.Module) -> Tensors:
    """Weights of `module` whose heads' embedders have names. Format 1 numbered them in the order of their ids."""
    for path, embedders in module.named_modules():
        if path.endswith("embedders") and isinstance(embedders, nn.ModuleDict):
            for number, name in enumerate(embedders):
                old, new = f"{path}.{number}.", f"{path}.{name}."
                weights = {new + k.removeprefix(old) if k.startswith(old) else k: v for k, v in weights.items()}
    return weights


def without_side_head(tensors: Tensors, share: float) -> Tensors:
    """An objective's weights or a checkpoint, in which the main head does what it did beside a side head.

    It never read the side head's `share` of the features, and a gate of 0 blanked a token.
    """
    gates = {key: value for key, value in tensors.items() if re.search(r"\.gates\.of_[^.]+$", key)}
    if not (share and gates):
        return tensors
    blanked = tuple(key.replace(".gates.", ".embedders.") + "." for key, value in gates.items() if not value)
    projections = {key.rpartition("gates.")[0] + "project.0.weight" for key in gates}
    migrated = {}
    for key, value in tensors.items():
        if key not in gates and not re.match(r"((model|optimizer)\.objective\.)?side\.", key):
            migrated[key] = value * 0 if key.startswith(blanked) else value.clone()
            if key in projections:
                migrated[key][:, : int(share * value.shape[1])] = 0
    return migrated


def objective_in_checkpoint(checkpoint: Path) -> Tensors:
    """The objective's weights of a run of format 1, which has no file for them."""
    return below(read_tensors(checkpoint), "model.objective.")


def unstated_step(checkpoint: Path, metrics: Sequence[Mapping[str, Any]]) -> int:
    """The step of an encoder of format 1, whose file does not state it."""
    if checkpoint.exists():
        return int(read_tensors(checkpoint)["step"])
    return max((row["step"] for row in metrics), default=0)


def unkept_start(run: Path, config: Config, started_from: str | None) -> Path | None:
    """The file with the starting weights of a run of format 1, or None if they are its backbone's published ones."""
    if started_from is None and config.backbone.options.get("pretrained"):
        return None
    if started_from is None or not (file := Path(started_from, "encoder.safetensors")).exists():
        raise AugencError(f"{run} has not kept its starting weights. Train it again to get them.")
    return file


# Samples


def migrated_sources(tensors: Tensors, trained_on_labels: Callable[[], bool]) -> Tensors:
    """The content of a `sources.safetensors` in today's format. Format 1 does not say which labels were used."""
    if "labelled" in tensors:
        return tensors
    return tensors | {"labelled": tensors["digests"] if trained_on_labels() else tensors["digests"][:0]}


def unlisted_changes(surplus: int) -> tuple[list[str], list[str]]:
    """The missing and the added files of a run of format 1, which knows only by how many its samples have grown."""
    unnamed = [f"{abs(surplus)} of its samples, whose names the run has not kept"]
    return unnamed * (surplus < 0), unnamed * (surplus > 0)


def digests_as_stored(digests: Tensor, paths: Collection[str], stored: Tensor) -> Tensor:
    """Samples' digests [N] as a run has `stored` them. Older runs know a folder of frames by its first frame."""
    if not len(stored) or torch.isin(digests, stored).all():
        return digests
    folders = {path: _first_frame_digest(Path(path)) for path in set(paths) if os.path.isdir(path)}
    if not folders:
        return digests
    former = torch.tensor([folders.get(path) or digest for path, digest in zip(paths, digests.tolist(), strict=True)])
    return former.where(torch.isin(former, stored), digests)


def _first_frame_digest(folder: Path) -> int | None:
    """A frozen copy of how those runs found and hashed the frame."""
    try:
        frames = [f for f in folder.iterdir() if re.fullmatch(r"(?i)[^.].*\.(bmp|jpe?g|png|p[gp]m|tiff?|webp)", f.name)]
        first = min(frames, key=lambda file: re.sub("[0-9]+", lambda number: number[0].zfill(32), file.name))
        with first.open("rb") as file:
            content = file.read(1 << 18) + str(first.stat().st_size).encode()
    except (OSError, ValueError):  # unreadable, or without frames
        return None
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little", signed=True)
