"""The subcommands about plugins."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from rich.text import Text

import augenc
from augenc.cli import options
from augenc.cli.terminal import answer, print_table
from augenc.plugin.hooks import KINDS

CHECKED_KINDS = [kind for kind in KINDS if kind not in ("loggers", "protocols", "rivals")]


@click.command("list-plugins")
@click.argument("name", required=False)
@click.option(
    "--kind", type=click.Choice(list(KINDS)), default="augmentations", show_default=True, help="What to list."
)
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


@click.command("new-plugin")
@click.argument("name")
@options.out("The folder to create.")
@click.option("--modality", "modalities", multiple=True, default=["video"], help="Default: video. Repeatable.")
@click.option("--stage", type=click.Choice(["time", "input", "feature"]), default="input", show_default=True)
def new_plugin(name: str, out: Path, modalities: tuple[str, ...], stage: str) -> None:
    """Write an installable package with a working plugin."""
    augenc.new_plugin(name, out, [part.strip().lower() for text in modalities for part in text.split(",")], stage)
    steps = f"cd {shlex.quote(str(out))}", "pip install -e .", f"augenc check-plugin {name}"
    click.echo("\n  ".join([f"Wrote {out}. Next:", *steps, "augenc pretrain example.toml --out runs/first"]))


@click.command("check-plugin")
@click.argument("name")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="One of the plugin's options. Repeatable.")
@click.option("--kind", type=click.Choice(CHECKED_KINDS), help="For a name that two kinds share.")
@options.plugins
@options.as_json
def check_plugin(
    name: str, settings: tuple[str, ...], kind: str | None, plugins: tuple[Path, ...], as_json: bool
) -> None:
    """Test a plugin against the contract."""
    from augenc.config.tables import apply_overrides

    def show(rows: list[dict[str, str]]) -> None:
        colors = {"passed": "green", "failed": "bold red", "skipped": "dim"}
        cells = ((row["check"], Text(row["status"], colors[row["status"]]), row["message"]) for row in rows)
        print_table(["check", "result", "why"], cells, name)

    def work() -> list[dict[str, str]]:
        return [asdict(result) for result in augenc.check_plugin(name, apply_overrides({}, settings), plugins, kind)]

    if failed := [row["check"] for row in answer(work, as_json, show) if row["status"] == "failed"]:
        raise click.ClickException(f"'{name}' fails: {', '.join(failed)}.")


@click.command()
@options.plugins
def schema(plugins: tuple[Path, ...]) -> None:
    """Print a JSON Schema of the config, for editors."""
    answer(lambda: augenc.config_schema(plugins), as_json=True, show=print)
