"""Start or resume a run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, load_config
from augenc.config.tables import Overrides
from augenc.errors import AugencError
from augenc.files import PathLike
from augenc.plugin.registry import Registry
from augenc.training.assembly import assemble, plugin_versions
from augenc.training.hardware import choose_device
from augenc.training.loop import Trainer, require_a_batch
from augenc.training.run_folder import Record, RunFolder

# These say where and how often, not what is learned, so a run may resume with other values.
FREE_KEYS = (
    *("plugins", "evaluate", "data.path", "data.cache_dir", "data.cache_gb"),
    *("train.device", "train.workers", "train.checkpoint_every", "train.log_every"),
)


def pretrain(config: ConfigLike, out: PathLike, overrides: Overrides = (), resume: bool = False) -> Path:
    """Pre-train an encoder without labels, and return the run folder.

    Args:
        config: A TOML file, a dict of the same shape, or a `Config`.
        out: The run folder. One that already holds a run is never overwritten.
        overrides: As with `--set`.
        resume: Continue the run in `out`, if there is one.
    """
    resolved, folder = load_config(config, overrides), RunFolder(out)
    folder.require_unused(resume)
    choose_device(resolved.train.device)
    earlier = folder.read_record() if folder.config_file.exists() else None
    if earlier and (changes := list(changed_keys(earlier.config, resolved))):
        raise AugencError(f"Cannot resume {out}: the config differs in {'; '.join(changes)}. Undo that, or use a new --out.")
    registry = Registry(resolved.plugins)
    parts = assemble(resolved, registry)
    samples = parts.samples
    require_a_batch(samples, resolved.train)
    if earlier and earlier.samples != len(samples):
        raise AugencError(
            f"Cannot resume {out}: it trained on {earlier.samples} samples, and now there are {len(samples)}. "
            "Restore the data, or use a new --out."
        )
    if not folder.checkpoint_file.exists():
        parts.encoder.backbone.load_pretrained()
    with folder.locked():
        folder.require_unused(resume)
        folder.write_record(Record(resolved, parts.corpus.spec, plugin_versions(resolved, registry), len(samples)))
        Trainer(parts.encoder, parts.objective, parts.views, resolved.train).fit(samples, folder, "Pre-training")
    return folder.path


def changed_keys(before: Config, after: Config) -> Iterator[str]:
    old, new = (dict(_flatten(config.model_dump(mode="json"))) for config in (before, after))
    for key in dict.fromkeys([*old, *new]):
        is_free = key.endswith(".path") or any(f"{key}.".startswith(f"{free}.") for free in FREE_KEYS)
        if old.get(key) != new.get(key) and not is_free:
            yield f"{key} (was {old.get(key)!r}, now {new.get(key)!r})"


def _flatten(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            names = [str(entry.get("id") or entry.get("name") or number) for number, entry in enumerate(value)]
            yield prefix + key, names
            value = dict(zip(names, value, strict=True))
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
