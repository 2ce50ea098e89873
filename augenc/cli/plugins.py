"""Commands about plugins."""

import json
from pathlib import Path
from typing import Any

import click
from rich.text import Text

import augenc
from augenc.cli import options
from augenc.cli.terminal import answer, print_table
from augenc.plugin.hooks import KINDS


@click.command("list-plugins")
@click.argument("name", required=False)
@click.option("--kind", type=click.Choice(list(KINDS)), default="augmentations", show_default=True, help="What to list.")
@options.plugins
@options.as_json
def list_plugins(name: str | None, kind: str, plugins: tuple[Path, ...], as_json: bool) -> None:
    """List the installed plugins, or the options of one."""

    def show(rows: list[dict[str, Any]]) -> None:
        keys = ["name", "stage", "modalities", "encodable", "package", "version"]
        keys = [key for key in keys if kind == "augmentations" or key not in ("stage", "encodable")]
        keys += ["error"] * any(row["error"] for row in rows)
        print_table(keys, ([Text(row[k] or "", "red") if k == "error" else row[k] for k in keys] for row in rows))
        if name:
            _show_options(rows[0])

    answer(lambda: augenc.list_plugins(name, kind, plugins), as_json, show)


def _show_options(plugin: dict[str, Any]) -> None:
    click.echo(f"  {plugin['summary']}")
    rows = [
        (row["key"], "required" if row["required"] else _toml(row["default"]), row["description"])
        for row in plugin["options"]
    ]
    if "p" in plugin and all(row[0] != "p" for row in rows):
        rows.append(("p", _toml(plugin["p"]), "The probability of being applied."))
    if plugin["encodable"]:
        rows.append(("encode", "false", "Give the head a token with its parameters."))
    print_table(["option", "default", "meaning"], rows)


def _toml(value: Any) -> str:
    return "" if value is None else json.dumps(value)


COMMANDS = (list_plugins,)
