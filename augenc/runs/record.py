"""The content of `config.json`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from augenc.config.models import Config
from augenc.config.validation import validate
from augenc.errors import AugencError
from augenc.files import read_text, write_json
from augenc.migrations import RUN_FORMAT, migrated_run
from augenc.models.window import Window
from augenc.plugin.component import InputSpec

Start = Literal["random", "pretrained", "measured", "run"]
_FACTS = ("samples", "classes", "started_from", "start", "plugin_code", "accepted_changes")


@dataclass(frozen=True)
class Record:
    config: Config
    spec: InputSpec
    plugins: dict[str, Any]  # package and version of each component
    samples: int  # how many it trains on
    classes: list[str]
    started_from: str | None = None  # the run whose encoder it began with
    start: Start = "random"  # a user's own module counts as pretrained
    plugin_code: dict[str, str] = field(default_factory=dict)  # a hash of each component's code when it began
    accepted_changes: list[dict[str, Any]] = field(default_factory=list)  # the step, and the files that differed
    window: Window | None = None  # how long its samples typically last; earlier runs do not say
    temperature: float | None = None  # what a trained classifier's logits are divided by, from the validation split

    @property
    def total_steps(self) -> int:
        return self.config.train.total_steps(self.samples)

    @classmethod
    def read(cls, file: Path) -> Self:
        if not file.is_file():
            raise AugencError(
                f"{file.parent} is not a run: it has no config.json. Name the --out of `augenc pretrain`."
            )
        try:
            table = json.loads(read_text(file))
            version = table.pop("format_version")
            if version > RUN_FORMAT:
                raise AugencError(
                    f"{file.parent} has format {version}, and this augenc reads up to {RUN_FORMAT}. Upgrade augenc."
                )
            table = migrated_run(table, version)
            spec, plugins, facts = table.pop("input"), table.pop("plugin_versions"), {k: table.pop(k) for k in _FACTS}
            window, facts["temperature"] = table.pop("window", None), table.pop("temperature", None)
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
            raise AugencError(f"{file} is damaged or not augenc's ({error!r}). Restore it.") from None
        facts["window"] = window and validate(Window, window, "window")
        return cls(validate(Config, table), validate(InputSpec, spec, "input"), plugins, **facts)

    def write(self, file: Path) -> None:
        table = {"format_version": RUN_FORMAT, **self.config.model_dump(mode="json")}
        table |= {"input": self.spec.model_dump(mode="json"), "plugin_versions": self.plugins}
        table |= {"window": self.window.model_dump()} if self.window else {}
        table |= {"temperature": self.temperature} if self.temperature else {}
        write_json(file, table | {key: getattr(self, key) for key in _FACTS})
