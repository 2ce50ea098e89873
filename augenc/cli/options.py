"""Arguments and options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from augenc.errors import AugencError, require_positive


class _Existing(click.Path):
    """Refuses a wrong path at once, where the command itself would first wait for torch."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if not os.path.lexists(os.path.expanduser(value)):
            raise AugencError(f"Cannot read {value}: it does not exist. Check the path.")
        return Path(value)


class _Positive(click.ParamType):
    name = "float"

    def convert(self, value: Any, param: Any, ctx: click.Context | None) -> float:
        require_positive(param.opts[0], number := click.FLOAT.convert(value, param, ctx))
        return number


def _some_exist(ctx: click.Context, param: click.Parameter, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """One missing input among others is skipped with a warning."""
    if not any(map(os.path.lexists, paths)):
        EXISTING.convert(paths[0], param, ctx)
    return paths


PATH, EXISTING = click.Path(path_type=Path), _Existing(path_type=Path)
POSITIVE = _Positive()

Decorator = Callable[[Any], Any]


def out(help: str) -> Decorator:
    return click.option("--out", required=True, type=PATH, help=help)


config = click.argument("config", type=EXISTING)
run = click.argument("run", type=EXISTING)
overrides = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a config key. Repeatable."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print only JSON on standard output.")
plugins = click.option(
    "--plugin", "plugins", multiple=True, type=EXISTING, help="A plugin file to execute. Repeatable."
)
device = click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda, cuda:N or mps.")
force = click.option(
    "--force", is_flag=True, help="Replace a file that augenc did not write, or that has changed since. Never an input."
)
resume = click.option("--resume", is_flag=True, help="Continue the run in --out, if there is one.")
accept_changes = click.option(
    "--accept-changes", is_flag=True, help="Resume although files have changed, gone or been added."
)
protocols = click.option(
    "--protocol", "protocols", multiple=True, metavar="NAME", help="Repeatable. Default: evaluate.protocols."
)
split = click.option(
    "--split", type=click.Choice(["test", "val"]), default="test", show_default=True, help="Use val while you tune."
)
inputs = click.argument("inputs", nargs=-1, required=True, type=PATH, callback=_some_exist)
source_rate = click.option("--source-rate", type=POSITIVE, help="Rows per second of tables without times.")
time_unit = click.option(
    "--time-unit", type=click.Choice(["s", "ms", "us", "ns", "min", "h", "days"]), help="Of the tables' time column."
)
labels = click.option("--labels", multiple=True, type=EXISTING, help="A CSV with a path and a label. Repeatable.")
data = click.option(
    "--data", type=EXISTING, help="Other data: a folder, a list, a table or a config. A model needs it."
)
offline = click.option("--offline", is_flag=True, help="Use no pretrained model, so that nothing is downloaded.")
jobs = click.option("--jobs", default=1, show_default=True, help="Runs at a time; they share the cores.")
experiment_folder = out("Its folder. Run again to continue in it.")


def of_labelling(command: Any) -> Any:
    """The options that `suggest` and `audit` share."""
    page = click.option("--page", type=PATH, help="An .html file to write, on which to label with the keyboard.")
    minutes = click.option(
        "--minutes", default=1.0, type=POSITIVE, show_default=True, help="Of pre-training, for data or a config."
    )
    for option in reversed((labels, page, data, minutes, offline, overrides, force, device, plugins, as_json)):
        command = option(command)
    return command
