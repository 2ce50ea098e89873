"""Commands that make or use a model."""

import shlex
from pathlib import Path
from typing import Any

import click

import augenc
from augenc.cli import options
from augenc.cli.terminal import answer, print_table


@click.command()
@options.run
@click.option("--out", required=True, type=options.PATH, help="The model folder to create.")
@click.option("--finetune", is_flag=True, help="Train the whole network, in place of a linear probe.")
@click.option("--data", type=options.PATH, help="A config whose [data] table names other labelled data.")
@options.overrides
@options.device
@options.plugins
def fit(**arguments: Any) -> None:
    """Fit a classifier on a run, and write a model to hand over."""
    from augenc.inference.card import score_sentence  # slow to import
    from augenc.inference.model_folder import read_description

    model = shlex.quote(str(folder := augenc.fit(**arguments)))
    click.echo(score_sentence(read_description(folder).facts))
    click.echo(f"The model is in {model}. Use it with: augenc predict {model} FILES")


@click.command()
@click.argument("model", type=options.PATH)
@options.inputs
@click.option("--out", type=options.PATH, help="A .csv file to write or, with --timeline, a .png.")
@options.force
@click.option("--timeline", is_flag=True, help="Say what happens when in long videos or recordings.")
@click.option("--hop", type=float, metavar="SECONDS", help="Between a timeline's windows. Default: a quarter of one.")
@options.source_rate
@options.time_unit
@options.device
@options.plugins
@options.as_json
def predict(as_json: bool, out: Path | None, **arguments: Any) -> None:
    """Label files, all files in folders, or the rows of manifests."""

    def show(rows: list[dict[str, Any]]) -> None:
        if out:
            click.echo(f"Wrote {len(rows):,} rows to {out}")
        else:
            from augenc.inference.prediction import as_table  # with torch, which --help does not need

            columns, *cells = as_table(rows)
            print_table(columns, cells)

    answer(lambda: augenc.predict(out=out, **arguments), as_json, show)


COMMANDS = (fit, predict)
