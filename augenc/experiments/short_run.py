"""A pre-training of a given length that the user never sees, for the sake of its features."""

from collections.abc import Callable, Sequence
from pathlib import Path

from augenc import progress
from augenc.config.models import Config
from augenc.config.resolve import ConfigLike
from augenc.config.tables import Overrides, pairs_of
from augenc.data.arrays import Arrays
from augenc.data.opening import open_dataset
from augenc.errors import AugencError, without_warnings
from augenc.evaluation.run_data import names_files
from augenc.experiments.first_config import init, timed
from augenc.experiments.fit import config_of, given_data_keys
from augenc.experiments.runs import advance, needs_labels
from augenc.files import PathLike
from augenc.runs.run import Run


def short_run(
    source: ConfigLike | Arrays,
    scratch: Path,
    overrides: Overrides,
    data: ConfigLike | Arrays | None,
    minutes: float,
    offline: bool,
    device: str,
    plugins: Sequence[PathLike] = (),
    claim: Callable[[Config], None] = lambda config: None,
) -> Run:
    """Pre-train below `scratch`. The arguments are those of `fit`; `claim` is called before any long work."""
    config, registry = config_of(source, overrides, data, device, plugins, None, offline)
    claim(config)
    if names_files(source) and not plugins:  # `init` also decides on a frozen model
        keys = {f"data.{key}": value for key, value in given_data_keys(overrides).items()}
        with progress.hidden():
            first = init(source, scratch / "config.toml", keys, minutes, offline=offline)
        config, registry = config_of(first, overrides, None, device, plugins, None, offline)
    if needs_labels(config, registry):
        raise AugencError(f"objective.name: '{config.objective.name}' trains on labels. Name one that needs none.")
    corpus = open_dataset(registry, config.data).open_to_train()
    steps = dict(pairs_of(overrides)).get("train.steps")
    config = timed(config, registry, corpus.spec, len(corpus.pretraining), 60 * minutes, steps)
    with without_warnings():  # they advise on a run that the user never sees
        advance(run := Run(scratch / "run", registry), config, "Pre-training", resume=False)
    return run
