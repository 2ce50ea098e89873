"""Commands that make or use a run."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import augenc
from augenc.cli import options
from augenc.cli.terminal import answer, cell_text, print_table

Texts = tuple[str, ...]
Paths = tuple[Path, ...]
SHOWN_CLASSES = 12


@click.command()
@options.config
@options.overrides
@click.option("--items", is_flag=True, help="Also describe each file.")
@options.as_json
def inspect(config: Path, overrides: Texts, items: bool, as_json: bool) -> None:
    """Check a config and its data, without training."""
    answer(lambda: augenc.inspect(config, overrides, items), as_json, _show_inspection)


def _show_inspection(found: dict[str, Any]) -> None:
    classes = found["classes"]
    named = cell_text(classes[:SHOWN_CLASSES]) + (", ..." if len(classes) > SHOWN_CLASSES else "")
    facts = {
        "input": f"{found['modality']} {found['input']}",
        "splits": ", ".join(f"{name} {count}" for name, count in found["splits"].items()),
        "classes": f"{len(classes)}: {named}" if classes else "none",
        "applied": found["augmentations"],
        "tokens": found["tokens"],
        "encoder": f"{found['parameters']:,} parameters, {found['features']} features",
        "padded": found["padded"],
        "skipped": len(found["skipped"]),
    }
    print_table(["", ""], facts.items())
    for rows in (found["skipped"], found.get("items")):
        if rows:
            print_table(list(rows[0]), (list(row.values()) for row in rows))


@click.command()
@options.config
@click.option("--out", required=True, type=options.PATH, help="The picture to write.")
@click.option("--count", default=4, show_default=True, help="Pairs to show.")
@options.overrides
def preview(config: Path, out: Path, count: int, overrides: Texts) -> None:
    """Draw pairs of views, with their parameters."""
    click.echo(f"Wrote {augenc.preview(config, out, overrides, count)}")


@click.command()
@options.config
@click.option("--out", required=True, type=options.PATH, help="The run folder to create.")
@options.resume
@options.overrides
def pretrain(config: Path, out: Path, resume: bool, overrides: Texts) -> None:
    """Train an encoder without labels."""
    augenc.pretrain(config, out, overrides, resume)
    click.echo(f"The run is in {out}. Score it with: augenc evaluate {shlex.quote(str(out))}")


@click.command()
@options.run
@click.option("--protocol", "protocols", multiple=True, metavar="NAME", help="Repeatable. Default: linear and knn.")
@click.option(
    "--split", type=click.Choice(["test", "val"]), default="test", show_default=True, help="Use val while you tune."
)
@options.overrides
@options.device
@options.plugins
@options.as_json
def evaluate(run: Path, protocols: Texts, split: str, overrides: Texts, device: str, plugins: Paths, as_json: bool) -> None:
    """Score a run, beside random weights."""
    answer(
        lambda: augenc.evaluate(run, protocols, overrides, split=split, device=device, plugins=plugins),
        as_json,
        _show_scores,
    )


def _numbers(result: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in result.items():
        if isinstance(value, float):
            yield prefix + key, value
        elif isinstance(value, dict) and key != "random_init":
            yield from _numbers(value, f"{prefix}{key} ")


def _show_scores(results: dict[str, dict[str, Any]]) -> None:
    rows = []
    for name, result in results.items():
        baseline = dict(_numbers(result["random_init"]))
        rows += [("" if i else name, key, value, baseline.get(key)) for i, (key, value) in enumerate(_numbers(result))]
    first = next(iter(results.values()))
    left_out = f" ({first['skipped']} unreadable files left out)" if first["skipped"] else ""
    print_table(["protocol", "measure", "trained", "random weights"], rows, f"On the {first['split']} split{left_out}")


@click.command()
@options.run
@click.argument("inputs", nargs=-1, required=True, type=options.PATH)
@click.option("--out", required=True, type=options.PATH, help="The .npz file to write.")
@options.device
@options.plugins
def embed(run: Path, inputs: Paths, out: Path, device: str, plugins: Paths) -> None:
    """Write the features of files, or of all files in folders."""
    rows, width = augenc.embed(run, inputs, out, device=device, plugins=plugins)["features"].shape
    click.echo(f"Wrote {rows} rows of {width} features to {out}")


@click.command()
@click.option("--out", type=options.PATH, help="A new folder for the videos and runs. Default: one under runs/.")
@options.overrides
def demo(out: Path | None, overrides: Texts) -> None:
    """Generate videos, then pre-train with and without the time encoding."""
    result = augenc.demo(out, overrides)
    rows = [(name, scores["linear"], scores["knn"]) for name, scores in result["top1"].items()]
    print_table(["encoder", "linear top-1", "kNN top-1"], rows, f"{result['classes']} kinds of motion, one seed")
    click.echo(f"Pairs of views: {result['preview']}\nThe config: {result['config']}")


COMMANDS = (demo, inspect, preview, pretrain, evaluate, embed)
