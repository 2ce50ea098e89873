"""The subcommands that work on data, runs and models. Each hands its arguments to its Python twin, by name."""

import shlex
from functools import partial
from pathlib import Path
from typing import Any

import click

import augenc
from augenc.cli import options, results
from augenc.cli.terminal import answer

# A first run


@click.command()
@click.option("--out", type=options.PATH, help="A new folder for the videos and runs. Default: one under runs/.")
@options.overrides
def demo(**arguments: Any) -> None:
    """See the whole job on generated videos.

    It pre-trains with and without the time encoding, scores both, and labels new clips.
    """
    results.show_demo(augenc.demo(**arguments))


@click.command()
@click.argument("data", type=options.EXISTING)
@options.out("The config to create.")
@options.force
@click.option(
    "--minutes", default=2.0, type=options.POSITIVE, show_default=True, help="How long pre-training should take."
)
@options.offline
@options.overrides
def init(**arguments: Any) -> None:
    """Write a config that suits a folder or CSV, and this machine."""
    results.show_config(augenc.init(**arguments))


@click.command()
@options.config
@options.out("The run folder to create.")
@options.resume
@options.accept_changes
@options.overrides
def pretrain(**arguments: Any) -> None:
    """Train an encoder without labels, and write a run."""
    _point_to_run(augenc.pretrain(**arguments))


def _point_to_run(run: Path) -> None:
    click.echo(f"The run is in {run}. Score it with: augenc evaluate {shlex.quote(str(run))}")


@click.command()
@options.run
@options.protocols
@options.split
@options.data
@options.labels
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
    """Score a run beside random weights and rivals, or a model."""
    answer(partial(augenc.evaluate, **arguments), as_json, partial(results.show_scores, folder=arguments["run"]))


@click.command()
@click.argument("run", metavar="FROM", type=options.EXISTING)
@options.out("The model folder to create.")
@click.option("--minutes", type=options.POSITIVE, help="About how long it may take. Default: 5.")
@options.offline
@options.labels
@click.option(
    "--precision",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The share of answers that must be right. The others are marked unsure.",
)
@click.option("--probe", is_flag=True, help="Only frozen encoders. For a run: just its linear probe.")
@click.option("--finetune", is_flag=True, help="Only networks trained with the labels. For a run: just its own.")
@click.option("--keep-run", type=options.PATH, help="A new folder in which to keep the pre-training.")
@options.data
@options.overrides
@options.device
@options.plugins
def fit(**arguments: Any) -> None:
    """Find the best model for data, a config or a run.

    It tries pretrained models, pre-training and training with the labels, and combines what helps. Given a model and
    --data, it keeps the model's encoders and learns the labels anew.
    """
    results.show_model(augenc.fit(**arguments))


@click.command()
@click.argument("model", type=options.EXISTING)
@options.inputs
@click.option("--out", type=options.PATH, help="A .csv file to write or, with --timeline, a .png.")
@options.force
@click.option("--timeline", is_flag=True, help="Say what happens when in long videos or recordings.")
@click.option("--summary", is_flag=True, help="With --timeline: the time of each class, in all, per file and per day.")
@click.option(
    "--hop", type=options.POSITIVE, metavar="SECONDS", help="Between a timeline's windows. Default: a quarter of one."
)
@options.source_rate
@options.time_unit
@options.device
@options.plugins
@options.as_json
def predict(as_json: bool, **arguments: Any) -> None:
    """Label files, all files in folders, or the rows of manifests."""
    answer(partial(augenc.predict, **arguments), as_json, partial(results.show_predictions, out=arguments["out"]))


# Label


@click.command()
@click.argument("source", metavar="FROM", type=options.EXISTING)
@click.option("--count", required=True, type=click.IntRange(1), help="How many samples.")
@options.out("The .csv file to write, with a column `label` to fill in.")
@options.of_labelling
def suggest(as_json: bool, **arguments: Any) -> None:
    """Choose the samples most worth labelling.

    FROM is a run, a model with --data, a config, or the data itself.
    """
    show = partial(results.show_suggestions, out=arguments["out"], page=arguments["page"])
    answer(partial(augenc.suggest, **arguments), as_json, show)


@click.command()
@click.argument("source", metavar="FROM", type=options.EXISTING)
@options.out("The .csv file to write.")
@options.of_labelling
def audit(as_json: bool, **arguments: Any) -> None:
    """Find wrong labels, copies and outliers.

    FROM is a run, a model with --data, a config, or the data itself.
    """
    show = partial(results.show_audit, out=arguments["out"], page=arguments["page"])
    answer(partial(augenc.audit, **arguments), as_json, show)


# Look at data and runs


@click.command()
@options.config
@options.overrides
@click.option("--items", is_flag=True, help="Also describe each file.")
@click.option("--no-decode", "decode", flag_value=False, default=True, help="Only count the listed videos or images.")
@options.as_json
def inspect(as_json: bool, **arguments: Any) -> None:
    """Check a config and its data, without training."""
    answer(partial(augenc.inspect, **arguments), as_json, results.show_inspection)


@click.command()
@options.config
@options.out("The picture to write.")
@options.force
@click.option("--count", default=4, show_default=True, help="Pairs to show.")
@options.overrides
def preview(**arguments: Any) -> None:
    """Draw pairs of views, with their parameters."""
    click.echo(f"Wrote {augenc.preview(**arguments)}")


@click.command()
@options.config
@click.option("--steps", default=10, show_default=True, help="Steps to time.")
@options.overrides
@options.as_json
def bench(as_json: bool, **arguments: Any) -> None:
    """Show where the time of a step goes, and what to change."""
    answer(partial(augenc.bench, **arguments), as_json, results.show_timing)


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.EXISTING)
@options.out("The .html file to write.")
@options.force
@click.option("--baseline/--no-baseline", default=True, help="Score starting weights, random weights and rivals too.")
@options.data
@options.labels
@options.overrides
@options.split
@options.device
@options.plugins
def report(**arguments: Any) -> None:
    """Write a page about runs, models or experiments."""
    click.echo(f"Wrote {augenc.write_report(**arguments)}")


# Train and use a model


@click.command()
@options.config
@options.out("The run folder to create.")
@click.option("--from", "start_from", type=options.EXISTING, help="A run whose encoder is fine-tuned.")
@options.resume
@options.accept_changes
@options.overrides
def train(**arguments: Any) -> None:
    """Train an encoder and a classifier with labels, as a run.

    It starts from scratch, or --from the encoder of another run.
    """
    _point_to_run(augenc.train(**arguments))


@click.command()
@options.run
@options.inputs
@options.out("The .npz file to write.")
@options.force
@click.option("--per-window", is_flag=True, help="A row per clip or sensor window, not per file.")
@click.option(
    "--hop", type=options.POSITIVE, metavar="SECONDS", help="For long files: a row this often, with its start and end."
)
@options.source_rate
@options.time_unit
@options.device
@options.plugins
def embed(out: Path, **arguments: Any) -> None:
    """Write the features of files, or of all files in folders."""
    rows, width = augenc.embed(out=out, **arguments)["features"].shape
    click.echo(f"Wrote {rows} rows of {width} features to {out}")


@click.command()
@options.run
@click.argument("query", type=options.EXISTING)
@click.option("--in", "data", required=True, multiple=True, type=options.PATH, help="Where to look. Repeatable.")
@click.option("--top", default=10, show_default=True, help="The most hits to show.")
@click.option("--start", type=float, help="Use the query from this second on.")
@click.option("--end", type=float, help="Use the query up to this second.")
@click.option("--hop", type=options.POSITIVE, metavar="SECONDS", help="Between the moments of a long file.")
@click.option("--sheet", type=options.PATH, help="A picture to write, with the query and the hits.")
@options.force
@options.source_rate
@options.time_unit
@options.device
@options.plugins
@options.as_json
def search(as_json: bool, **arguments: Any) -> None:
    """Find the files, or moments in long files, most like a query."""
    answer(partial(augenc.search, **arguments), as_json, results.show_hits)


@click.command()
@options.run
@options.out("An .onnx file, or .safetensors for plain timm.")
@options.force
@click.option("--classifier", is_flag=True, help="Keep the classifier of a run of `augenc train`, like a model.")
@options.plugins
def export(**arguments: Any) -> None:
    """Write a run's encoder, or a model, for use without augenc."""
    click.echo(f"Wrote {augenc.export(**arguments)}")


# Compare


@click.command()
@options.config
@options.experiment_folder
@click.option("--encode", multiple=True, metavar="ID", help="Encode every subset, and leave out each. Repeatable.")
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
@options.jobs
@options.overrides
@options.force
@options.as_json
def ablate(out: Path, grid: tuple[str, ...], variants: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Compare encodings, or config values, over seeds and folds."""
    from augenc.experiments.variants import parse_grid, parse_variants

    arguments |= {"grid": parse_grid(grid), "variants": parse_variants(variants)}
    answer(partial(augenc.ablate, out=out, **arguments), as_json, results.show_experiment)
    _point_to_results(out)


@click.command()
@options.config
@options.experiment_folder
@click.option("--encode", multiple=True, metavar="ID", help="Decide on these augmentations only. Repeatable.")
@click.option("--minutes", type=options.POSITIVE, help="The time budget. Default: each run takes the config's steps.")
@options.jobs
@options.overrides
@options.force
@options.as_json
def select(out: Path, as_json: bool, **arguments: Any) -> None:
    """Choose what to leave out, ignore or encode; write the config."""
    answer(partial(augenc.select, out=out, **arguments), as_json, results.show_experiment)
    click.echo(f"The winning config is {out / 'best.toml'}. Give it to `augenc pretrain`.", err=True)


@click.command()
@options.config
@options.experiment_folder
@options.jobs
@options.overrides
@options.force
@options.as_json
def study(out: Path, as_json: bool, **arguments: Any) -> None:
    """Find which combination of data sets is best to pre-train on.

    It pre-trains on every combination, and scores each on every set.
    """
    answer(partial(augenc.study, out=out, **arguments), as_json, results.show_experiment)
    _point_to_results(out)


def _point_to_results(out: Path) -> None:
    click.echo(f"The results are in {out}. `augenc report` makes a page of them.", err=True)
