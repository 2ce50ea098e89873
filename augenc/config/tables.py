"""Configs as plain tables: TOML files, `extends` and `--set`."""

import copy
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from augenc.config.models import default_id
from augenc.errors import AugencError, suggest
from augenc.files import read_text
from augenc.plugin.preparation import PREPARATION_KEYS

TomlTable = dict[str, Any]
Overrides = Iterable[str] | Mapping[str, Any]

MAX_EXTENDS_DEPTH = 16
MAX_CONFIG_BYTES = 1_000_000
_OTHER_BUDGET = {"steps": "epochs", "epochs": "steps"}
# These shape the encoder's input, so they carry over to another kind of data. All other keys start afresh.
INPUT_KEYS = (
    *("modality", "size", "frames", "stride", "resample", "fps", "source_size", "center_crop", "cache_dir", "cache_gb"),
    *("rate", "window", "hop", "path", *PREPARATION_KEYS),
)


def _carried_over(data: TomlTable) -> TomlTable:
    """The keys of `[data]` that stay when its kind changes. Unset preparations go, since the new kind may lack them."""
    return {k: v for k, v in data.items() if k in INPUT_KEYS and not (k in PREPARATION_KEYS and v is None)}


def read_table(path: Path, children: tuple[Path, ...] = ()) -> TomlTable:
    """Read a TOML file, make its paths absolute, and merge it over the file that it extends."""
    path = path.resolve()
    if path in children or len(children) > MAX_EXTENDS_DEPTH:
        chain = " -> ".join(file.name for file in (*children, path))
        raise AugencError(f"`extends` goes in a circle or deeper than {MAX_EXTENDS_DEPTH} files: {chain}.")
    if path.exists() and path.stat().st_size > MAX_CONFIG_BYTES:
        raise AugencError(
            f"{path} is larger than the limit for a config, {MAX_CONFIG_BYTES:,} bytes. Name the TOML file."
        )
    try:
        table = anchor_paths(tomllib.loads(read_text(path)), path.parent)
    except RecursionError:
        raise AugencError(f"{path} nests its lists or tables too deeply to be a config. Flatten them.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " Write a path with backslashes in 'single quotes'." if "\\" in read_text(path) else ""
        raise AugencError(f"{path} is not valid TOML: {error}.{hint}") from None
    parent = table.pop("extends", None)
    if parent is None:
        return table
    if not isinstance(parent, str):
        raise AugencError(f"extends: expected the path of one file in {path} (found {parent!r}).")
    return merge(read_table(path.parent / parent, (*children, path)), table)


def is_path(key: str) -> bool:
    """Whether a key, bare or with the tables above it as in `data.root`, names a file or a folder."""
    name = key.rpartition(".")[2]
    is_pattern = name in ("label_from_path", "subject_from_path", "sensor_from_path")
    return key == "data.root" or name in ("path", "plugins") or (name.endswith(("_path", "_dir")) and not is_pattern)


def anchor_paths(value: Any, folder: Path, key: str = "") -> Any:
    """Make the paths in a nested table absolute, relative to `folder`."""
    if isinstance(value, Mapping):
        return {name: anchor_paths(item, folder, f"{key}.{name}" if key else str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [anchor_paths(item, folder, key) for item in value]
    if isinstance(value, str | Path) and is_path(key):
        if value == "":
            raise AugencError(
                f"'{key.rpartition('.')[2]}' is empty. Give a path; the current folder is written as \".\"."
            )
        return str((folder / Path(value).expanduser()).resolve())
    return value


def merge(base: TomlTable, changes: TomlTable, where: str = "") -> TomlTable:
    """Merge tables by key, and augmentations by id. A table that names another plugin starts afresh."""
    merged = dict(base)
    if where == "data" and changes.get("kind", base.get("kind")) != base.get("kind"):
        merged = _carried_over(base)
    for key, value in changes.items():
        old = merged.get(key)
        if where == "train" and key in _OTHER_BUDGET and _OTHER_BUDGET[key] not in changes:
            merged.pop(_OTHER_BUDGET[key], None)
        if not where and key == "augmentations" and value and _are_tables(old) and _are_tables(value):
            by_id = {_id(entry): entry for entry in old}  # type: ignore[union-attr]
            changed = {_id(entry): entry for entry in value}
            if len(changed) == len(value):  # repeated ids are kept, to be refused with their name
                value = list(merge(by_id, changed, key).values())
        elif not where and key == "plugins" and isinstance(old, list) and isinstance(value, list):
            value = old + value
        elif _same_plugin(old, value):
            value = merge(merged[key], value, key)
        merged[key] = value
    return merged


def _same_plugin(old: Any, new: Any) -> bool:
    """Whether both are tables, and the new one changes the old instead of naming another plugin."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    return new.get("name") in (None, old.get("name"))


def _are_tables(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(entry, dict) for entry in value)


def _id(entry: TomlTable) -> str:
    return str(entry.get("id") or default_id(str(entry.get("name"))))


def apply_overrides(table: TomlTable, overrides: Overrides) -> TomlTable:
    """Set dotted keys, given as `key=value` texts or as a mapping. Paths are relative to the working directory."""
    pairs, table = pairs_of(overrides), copy.deepcopy(table)
    for key, value in pairs:
        *parents, last = key.split(".")
        target = _descend(table, parents, key)
        if parents == ["train"] and last in _OTHER_BUDGET:
            target.pop(_OTHER_BUDGET[last], None)
        if key == "data.kind" and target.get("kind") not in (None, value):
            for stale in set(target) - {*_carried_over(target), *_set_below("data.", pairs)}:
                del target[stale]
        if last == "name" and parents and target.get("name") not in (None, value):
            if parents[0] == "augmentations":
                target["id"] = parents[1]  # so that later overrides still find it
            kept = {"id", "encode", *_set_below(key.removesuffix("name"), pairs)}
            for stale in set(target) - kept:  # they were options of the plugin that is being replaced
                del target[stale]
        value, old = anchor_paths(value, Path.cwd(), key), target.get(last)
        target[last] = merge(target[last], value, last) if _same_plugin(old, value) else value
    return table


def pairs_of(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(overrides.items())
    return [parse_override(text) for text in ([overrides] if isinstance(overrides, str) else overrides)]


def _set_below(prefix: str, pairs: list[tuple[str, Any]]) -> set[str]:
    return {key.removeprefix(prefix).split(".")[0] for key, _ in pairs if key.startswith(prefix)}


def parse_override(text: str) -> tuple[str, Any]:
    """Split `key=value`. The value is read as TOML, or else as text."""
    key, equals, raw = (part.strip() for part in text.partition("="))
    if not equals or not all(key.split(".")):
        raise AugencError(f"Cannot read --set {text!r}. Write key=value, as in --set train.steps=500.")
    try:
        value = tomllib.loads(f"value = {raw}")["value"]
    except tomllib.TOMLDecodeError:
        return key, raw
    # A folder called 2024 is still a path.
    return key, raw if is_path(key) and not isinstance(value, str | list) else value


def _descend(table: TomlTable, parents: list[str], key: str) -> TomlTable:
    """Find or create the table at the dotted path `parents`."""
    node: Any = table
    for depth, part in enumerate(parents):
        if isinstance(node, dict):
            node = node.setdefault(part, [] if (depth, part) == (0, "augmentations") else {})
        elif _are_tables(node) and parents[:depth] == ["augmentations"]:
            node = _augmentation(node, part, key)
        elif isinstance(node, list) and part.isdecimal() and int(part) < len(node):
            node = node[int(part)]
        else:
            break
    if not isinstance(node, dict):
        raise AugencError(f"{key}: '{'.'.join(parents)}' is not a table. Set a key such as augmentations.ID.encode.")
    return node


def _augmentation(entries: list[TomlTable], wanted: str, key: str) -> TomlTable:
    by_id = {_id(entry): entry for entry in entries}
    if wanted in by_id:
        return by_id[wanted]
    if key == f"augmentations.{wanted}.name":
        entries.append({"id": wanted})
        return entries[-1]
    raise AugencError(
        f"{key}: the config has no augmentation '{wanted}'. {suggest(wanted, by_id)} "
        f"To add one, first give --set augmentations.{wanted}.name=PLUGIN."
    )
