"""Commands that make or use a run."""

import shlex
from functools import partial
from pathlib import Path
from typing import Any

import click

import augenc
from augenc.cli import options
from augenc.cli.results import show_inspection, show_scores, show_timing
from augenc.cli.terminal import answer, print_table

Texts = tuple[str, ...]
Paths = tuple[Path, ...]


@click.command()
@click.argument("data", type=options.PATH)
@click.option("--out", required=True, type=options.PATH, help="The config to create.")
@options.force
@click.option("--minutes", default=2.0, show_default=True, help="How long pre-training should take.")
@click.option("--offline", is_flag=True, help="Use no pretrained model, so that nothing is downloaded.")
@options.overrides
def init(data: Path, out: Path, force: bool, minutes: float, offline: bool, overrides: Texts) -> None:
    """Write a config that suits a folder or CSV, and this machine."""
    config = augenc.init(data, out, overrides, minutes, offline=offline, force=force)
    heading, keys, *_ = config.read_text(encoding="utf-8").split("\n\n")
    lines = [line.removeprefix("# ") for line in heading.partition("\n#\n")[0].splitlines()[1:]]
    found = "\n".join([" ".join(lines[:2]), *lines[2:]])
    click.echo(f"Found {found}\n\n{keys}\n")
    written = shlex.quote(str(config))
    click.echo(f"Wrote {written}. Train with: augenc pretrain {written} --out runs/first")


@click.command()
@options.config
@options.overrides
@click.option("--items", is_flag=True, help="Also describe each file.")
@click.option("--no-decode", is_flag=True, help="Only count the listed videos or images.")
@options.as_json
def inspect(config: Path, overrides: Texts, items: bool, no_decode: bool, as_json: bool) -> None:
    """Check a config and its data, without training."""
    answer(lambda: augenc.inspect(config, overrides, items, not no_decode), as_json, show_inspection)


@click.command()
@options.config
@click.option("--out", required=True, type=options.PATH, help="The picture to write.")
@options.force
@click.option("--count", default=4, show_default=True, help="Pairs to show.")
@options.overrides
def preview(config: Path, out: Path, force: bool, count: int, overrides: Texts) -> None:
    """Draw pairs of views, with their parameters."""
    click.echo(f"Wrote {augenc.preview(config, out, overrides, count, force=force)}")


@click.command()
@options.config
@click.option("--steps", default=10, show_default=True, help="Steps to time.")
@options.overrides
@options.as_json
def bench(config: Path, steps: int, overrides: Texts, as_json: bool) -> None:
    """Show where the time of a step goes, and what to change."""
    answer(lambda: augenc.bench(config, overrides, steps), as_json, show_timing)


@click.command()
@options.config
@click.option("--out", required=True, type=options.PATH, help="The run folder to create.")
@options.resume
@options.accept_changes
@options.overrides
def pretrain(config: Path, out: Path, resume: bool, accept_changes: bool, overrides: Texts) -> None:
    """Train an encoder without labels."""
    _announce(augenc.pretrain(config, out, overrides, resume, accept_changes=accept_changes))


@click.command()
@options.config
@click.option("--out", required=True, type=options.PATH, help="The run folder to create.")
@click.option("--from", "start_from", type=options.PATH, help="A run whose encoder is fine-tuned.")
@options.resume
@options.accept_changes
@options.overrides
def train(
    config: Path, out: Path, start_from: Path | None, resume: bool, accept_changes: bool, overrides: Texts
) -> None:
    """Train with labels, from scratch or from a run."""
    _announce(augenc.train(config, out, overrides, resume, start_from, accept_changes=accept_changes))


def _announce(run: Path) -> None:
    click.echo(f"The run is in {run}. Score it with: augenc evaluate {shlex.quote(str(run))}")


@click.command()
@options.run
@options.protocols
@options.split
@click.option("--data", type=options.PATH, help="A config whose [data] table names another data set.")
@click.option("--against", type=options.PATH, help="Another run to score beside it, with the difference.")
@click.option(
    "--no-baseline",
    "baseline",
    flag_value=False,
    default=True,
    help="Skip the random and the starting weights, pictures, and the rivals unless you name them.",
)
@click.option("--figures", type=options.PATH, help="A folder for pictures. Default: RUN/figures.")
@options.overrides
@options.device
@options.plugins
@options.force
@options.as_json
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score a run, beside random weights."""
    answer(lambda: augenc.evaluate(**arguments), as_json, partial(show_scores, run=arguments["run"]))


@click.command()
@options.run
@options.inputs
@click.option("--out", required=True, type=options.PATH, help="The .npz file to write.")
@options.force
@click.option("--per-window", is_flag=True, help="A row per clip or sensor window, not per file.")
@click.option("--hop", type=float, metavar="SECONDS", help="For long files: a row this often, with its start and end.")
@options.source_rate
@options.time_unit
@options.device
@options.plugins
def embed(out: Path, **arguments: Any) -> None:
    """Write the features of files, or of all files in folders."""
    rows, width = augenc.embed(out=out, **arguments)["features"].shape
    click.echo(f"Wrote {rows} rows of {width} features to {out}")


@click.command()
@click.option("--out", type=options.PATH, help="A new folder for the videos and runs. Default: one under runs/.")
@options.overrides
def demo(out: Path | None, overrides: Texts) -> None:
    """Generate videos, pre-train with and without the time encoding, and label new clips."""
    result = augenc.demo(out, overrides)
    rows = [(name, scores["linear"], scores["knn"]) for name, scores in result["top1"].items()]
    print_table(["encoder", "linear top-1", "kNN top-1"], rows, f"{result['classes']} classes, one seed")
    click.echo(f"Pairs of views: {result['preview']}\nThe config: {result['config']}\nThe model: {result['model']}\n")
    answers = [(Path(row["path"]).parent.name, row["label"], row["confidence"]) for row in result["predictions"]]
    print_table(["the clip shows", "the model says", "confidence"], answers, "New clips")


@click.command()
@options.run
@click.option("--out", required=True, type=options.PATH, help="An .onnx file, or .safetensors for plain timm.")
@options.force
@click.option("--classifier", is_flag=True, help="Keep the classifier of a run of `augenc train`, like a model.")
@options.plugins
def export(run: Path, out: Path, force: bool, classifier: bool, plugins: Paths) -> None:
    """Write a run's encoder, or a model from `fit`, for use without augenc."""
    click.echo(f"Wrote {augenc.export(run, out, plugins, force=force, classifier=classifier)}")


COMMANDS = (demo, init, inspect, preview, bench, pretrain, train, evaluate, embed, export)
