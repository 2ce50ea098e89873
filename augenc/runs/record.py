"""The content of `config.json`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from augenc.config.models import Config, DataChoice, validate
from augenc.data.arrays import Memory
from augenc.data.dataset import Corpus
from augenc.data.opening import is_same_data
from augenc.data.speed import Window
from augenc.data.target import Classes, Target, target_from_table
from augenc.errors import AugencError
from augenc.files import write_json
from augenc.migrations import RUN_FORMAT, read_run_table
from augenc.plugin.component import InputSpec
from augenc.plugin.registry import Registry
from augenc.plugin.source_hash import code_hashes

Start = Literal["random", "pretrained", "measured", "run"]
# Stored under their own names.
REQUIRED = ("samples", "classes")
OPTIONAL = ("started_from", "start", "plugin_code", "accepted_changes", "temperature", "guessed", "side_share", "head")


@dataclass(frozen=True)
class Record:
    """A run's config, and what was found when the run began."""

    config: Config
    spec: InputSpec
    plugins: dict[str, Any]  # package and version of each component
    samples: int  # how many it trains on
    classes: list[str]
    started_from: str | None = None  # the run whose encoder it began with
    start: Start = "random"  # a user's own module counts as pretrained
    plugin_code: dict[str, str] = field(default_factory=dict)  # a hash of each component's source
    accepted_changes: list[dict[str, Any]] = field(default_factory=list)  # the step, and the files that differed
    window: Window | None = None  # how long its samples typically last
    temperature: float | None = None  # what a trained classifier's logits are divided by
    guessed: dict[str, Any] = field(default_factory=dict)  # the keys of [data] that were found from the files
    side_share: float = 0  # for `migrations.without_side_head`
    head: dict[str, Any] | None = None  # the `table` of a target that is not `classes`

    @classmethod
    def of(cls, config: Config, registry: Registry, corpus: Corpus, samples: int, window: Window | None) -> Self:
        """The record of a run that begins now, from random weights."""
        entries = {name: registry.entry(kind, name) for kind, name in components_of(config)}
        plugins = {name: {"package": entry.package, "version": entry.version} for name, entry in entries.items()}
        code = code_hashes(registry, components_of(config))
        head = None if corpus.classes or not corpus.target.width else corpus.target.table()
        return cls(config, corpus.spec, plugins, samples, corpus.classes, plugin_code=code, window=window, head=head)

    def guessed_for(self, data: DataChoice) -> dict[str, Any]:
        """The keys that were guessed, if `data` is the run's own. Other data is guessed afresh."""
        return self.guessed if is_same_data(self.config.data, data) else {}

    @property
    def target(self) -> Target:
        if self.head:
            return target_from_table(self.head)
        # A run keeps its labels only as text.
        are_numbers = all(re.fullmatch("0|-?[1-9][0-9]*", name) for name in self.classes)
        return Classes(tuple(self.classes), are_numbers and self.config.data.kind == Memory.name)

    @property
    def total_steps(self) -> int:
        return self.config.train.total_steps(self.samples)

    @classmethod
    def read(cls, file: Path) -> Self:
        if not file.is_file():
            raise AugencError(
                f"{file.parent} is not a run: it has no config.json. Name the --out of `augenc pretrain`."
            )
        table = read_run_table(file)
        if missing := {"input", "plugin_versions", *REQUIRED} - table.keys():
            raise AugencError(f"{file} is damaged or not augenc's (it has no '{min(missing)}'). Restore it.")
        spec, plugins, window = table.pop("input"), table.pop("plugin_versions"), table.pop("window", None)
        facts = {key: table.pop(key) for key in (*REQUIRED, *OPTIONAL) if key in table}
        facts["window"] = window and validate(Window, window, "window")
        return cls(validate(Config, table), validate(InputSpec, spec, "input"), plugins, **facts)

    def write(self, file: Path) -> None:
        table = {"format_version": RUN_FORMAT, **self.config.model_dump(mode="json")}
        table |= {"input": self.spec.model_dump(mode="json"), "plugin_versions": self.plugins}
        table["window"] = self.window and self.window.model_dump()
        write_json(file, table | {key: getattr(self, key) for key in (*REQUIRED, *OPTIONAL)})


def components_of(config: Config) -> list[tuple[str, str]]:
    """The kind and name of each plugin that a training uses."""
    used = [("datasets", config.data.kind), *(("backbones", choice.name) for choice in config.backbones)]
    used.append(("objectives", config.objective.name))
    return used + [("augmentations", choice.name) for choice in config.augmentations]
