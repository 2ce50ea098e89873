"""pydantic's findings as messages that give the key, the value and the nearest valid name."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from augenc.errors import AugencError, suggest

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: Mapping[str, Any], where: str = "", also: Iterable[str] = ()) -> Model:
    """Validate the table at the key `where`; `also` are keys of that table that someone else reads."""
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
