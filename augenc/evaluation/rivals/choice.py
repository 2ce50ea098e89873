"""Which rivals a config asks for, and with which options."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from augenc.config.resolve import require_modality
from augenc.config.validation import validate
from augenc.errors import AugencError, PluginError, suggest
from augenc.evaluation.protocol import Task
from augenc.plugin.component import Options
from augenc.runs.code import code_hashes

PROTOCOL = "rivals"


class RivalsOptions(Options):
    model_config = ConfigDict(extra="allow")

    names: tuple[str, ...] | None = Field(
        None,
        description="The rivals to score, also in `label_fractions`. Default: all that suit the data. "
        "A rival's own keys go in `[evaluate.rivals.NAME]`.",
    )

    @model_validator(mode="after")
    def _others_are_tables(self) -> Self:
        for key, value in (self.model_extra or {}).items():
            if not isinstance(value, dict):
                raise ValueError(f"'{key}' is an unknown key. Write `names`, or a table of one rival's options")
        return self


@dataclass(frozen=True)
class Chosen:
    """A rival's class and options, or why its plugin did not load."""

    component: Any = None
    options: Any = None
    error: str | None = None


def chosen_rivals(task: Task) -> dict[str, Chosen]:
    registry, modality, where = task.registry, task.corpus.spec.modality, f"evaluate.{PROTOCOL}"
    # A plugin's protocol may have this name, and then the table is its own.
    is_ours = registry.find("protocols", PROTOCOL).Options is RivalsOptions
    settings = validate(RivalsOptions, task.config.evaluate.options.get(PROTOCOL, {}) if is_ours else {}, where)
    tables, entries = settings.model_extra or {}, registry.entries("rivals")
    known = [entry.name for entry in entries]
    for name in sorted(tables.keys() - {*known, *(entry.qualified_name for entry in entries)}):
        raise AugencError(f"{where}.{name}: there is no rival '{name}'. {suggest(name, known)}")
    names = settings.names
    if names is None:
        # A plugin that cannot be imported is listed under every kind that it might hold.
        unrelated = registry.entries("modalities")
        names = tuple(dict.fromkeys(entry.name for entry in entries if entry not in unrelated))
    chosen = {}
    for name in names:
        try:
            component = registry.find("rivals", name)
        except PluginError as error:
            chosen[name] = Chosen(error=str(error))
            continue
        except AugencError as error:
            raise AugencError(f"{where}.names: {error}") from None
        if settings.names:
            require_modality(registry, "rivals", name, modality, f"{where}.names")
        if modality in component.modalities:
            chosen[name] = Chosen(component, validate(component.Options, tables.get(name, {}), f"{where}.{name}"))
    return chosen


def rivals_key(task: Task) -> dict[str, Any]:
    """Changes when the chosen rivals, their options or their code do."""
    return {
        name: rival.error
        or {"options": rival.options.model_dump(mode="json"), "code": code_hashes(task.registry, [("rivals", name)])}
        for name, rival in chosen_rivals(task).items()
    }
