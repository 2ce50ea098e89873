"""Commands that make many runs, and the page about them."""

from pathlib import Path
from typing import Any

import click

import augenc
from augenc.cli import options
from augenc.cli.results import show_experiment
from augenc.cli.terminal import answer

Texts = tuple[str, ...]

folder = click.option("--out", required=True, type=options.PATH, help="Its folder. Run again to continue in it.")
jobs = click.option("--jobs", default=1, show_default=True, help="Runs at a time; they share the cores.")


def _point_to(out: Path) -> None:
    click.echo(f"The results are in {out}. `augenc report` makes a page of them.", err=True)


@click.command()
@options.config
@folder
@click.option(
    "--encode", multiple=True, metavar="ID", help="Encode every subset of these, and leave out each. Repeatable."
)
@click.option("--grid", multiple=True, metavar="KEY=A,B", help="Compare these values of a config key. Repeatable.")
@click.option(
    "--variant", "variants", multiple=True, metavar='"NAME: KEY=VALUE ..."', help="A further row. Repeatable."
)
@click.option("--seeds", default=3, show_default=True, help="Runs per row.")
@click.option(
    "--folds",
    metavar="K",
    type=lambda text: int(text) if text.isdecimal() else text,
    help="Cross-validate by subject, with a run per fold and seed. `subjects` leaves one out at a time.",
)
@click.option("--vary-split", is_flag=True, help="The seed also decides the folds, or the split if none is given.")
@options.protocols
@click.option(
    "--split",
    type=click.Choice(["val", "test"]),
    help="Default: val, or test with --folds. Use test for a final table.",
)
@jobs
@options.overrides
@options.force
@options.as_json
def ablate(out: Path, grid: Texts, variants: Texts, as_json: bool, **arguments: Any) -> None:
    """Compare encodings, or any config values, over seeds and folds."""
    from augenc.experiments.variants import parse_grid, parse_variants

    arguments |= {"grid": parse_grid(grid), "variants": parse_variants(variants)}
    answer(lambda: augenc.ablate(out=out, **arguments), as_json, show_experiment)
    _point_to(out)


@click.command()
@options.config
@folder
@click.option("--encode", multiple=True, metavar="ID", help="Decide on these augmentations only. Repeatable.")
@click.option("--minutes", type=float, help="The time budget. Default: at most a third of the full grid's steps.")
@jobs
@options.overrides
@options.force
@options.as_json
def select(out: Path, as_json: bool, **arguments: Any) -> None:
    """Decide what to leave out, ignore or encode, and write the config."""
    answer(lambda: augenc.select(out=out, **arguments), as_json, show_experiment)
    click.echo(f"The winning config is {out / 'best.toml'}. Give it to `augenc pretrain`.", err=True)


@click.command()
@options.config
@folder
@jobs
@options.overrides
@options.force
@options.as_json
def study(out: Path, as_json: bool, **arguments: Any) -> None:
    """Pre-train on every combination of data sets, and score each on all."""
    answer(lambda: augenc.study(out=out, **arguments), as_json, show_experiment)
    _point_to(out)


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.PATH)
@click.option("--out", required=True, type=options.PATH, help="The .html file to write.")
@options.force
@click.option("--baseline/--no-baseline", default=True, help="Score starting weights, random weights and rivals too.")
@options.split
@options.device
@options.plugins
def report(**arguments: Any) -> None:
    """Write one page about runs, an ablation, a selection or a study."""
    click.echo(f"Wrote {augenc.write_report(**arguments)}")


COMMANDS = (ablate, select, study, report)
