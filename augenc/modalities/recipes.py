"""The text of a first config, from a template beside the code."""

import json
from importlib import resources
from typing import Any

from jinja2 import Environment, StrictUndefined


def render_toml(package: str, name: str, **values: Any) -> str:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    template = resources.files(package).joinpath(f"{name}.toml.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(values)
