"""`augenc evaluate`: from a run's folder and names of protocols to results and pictures."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from torch import nn

from augenc import ranks
from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, choose_protocol, require_modality
from augenc.config.tables import INPUT_KEYS, Overrides
from augenc.data.memory import Data
from augenc.errors import AugencError
from augenc.evaluation.divisions import TEST_ALONE
from augenc.evaluation.figures import new_figure, save_figure
from augenc.evaluation.protocol import Protocol
from augenc.evaluation.results import Result, difference, with_each_top1
from augenc.evaluation.scoring import Results, score_protocols
from augenc.evaluation.target import evaluation_config
from augenc.files import PathLike
from augenc.outputs import Output, claim_output
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.training.hardware import choose_device

log = logging.getLogger("augenc")


def evaluate(
    run: PathLike,
    protocols: Sequence[str] = (),
    overrides: Overrides = (),
    *,
    split: str = "test",
    data: ConfigLike | Data | None = None,
    against: PathLike | None = None,
    baseline: bool = True,
    figures: PathLike | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    paused: bool = False,
    backbone: nn.Module | None = None,
    force: bool = False,
) -> Results:
    """Score a run. A result holds that of random weights as `random_init`, and of other starting weights as `start`.

    Args:
        run: The run folder.
        protocols: Their names. Default: the config's `evaluate.protocols`.
        overrides: As with `--set`, for the keys under `data` and `evaluate`.
        split: `test` for a final figure; where an automatic split tests fewer than three subjects, that is
            cross-validated over all. `val` while you tune: no test sample is read, and without a validation split,
            parts of the train split are held out in turn.
        data: A config whose `[data]` table changes the run's, to evaluate on another data set; or what
            `from_arrays` or `from_dataset` returns.
        against: Another run. Its results are added as `against`, and this run's lead over it as `difference`.
        baseline: False leaves out the random and the starting weights, the rivals unless you name them, and pictures.
        figures: A folder for the pictures that some protocols draw. Default: `figures` in the run folder.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute. Those that the run lists are not.
        paused: True if the run is meant to be unfinished; there is then no warning of that.
        backbone: A module like the one that the run was trained with, if that was your own.
        force: Replace pictures that augenc did not write, or that have changed since.
    """
    require_split(split)
    opened = Run.open(run, Registry(plugins), backbone)
    other = None if against is None else Run.open(against, opened.registry)
    if other and backbone is not None and other.record.config.backbone.name == opened.record.config.backbone.name:
        other.require_module(opened.record.config.backbone.model_dump())
    config = evaluation_config(opened, data, overrides, device)
    names = [protocols] if isinstance(protocols, str) else protocols
    if not paused:
        opened.warn_if_unfinished()
    results = score_with_answers(opened, config, names, split, baseline, figures, force)
    if other:
        # The other run keeps the keys that shape its input, but is scored on this run's data, in the same way.
        own = {k: v for k, v in config.data.model_dump(mode="json").items() if k == "path" or k not in INPUT_KEYS}
        keys = {"data": own, "evaluate": config.evaluate.model_dump(mode="json")}
        same = evaluation_config(other, data if isinstance(data, Data) else None, keys, device)
        other.warn_if_unfinished()
        shared = [name for name in results if other.registry.find("protocols", name).uses_encoder]
        theirs = score_with_answers(other, same, shared, split, False, None) if shared else {}
        # A run that trained on labels cannot be cross-validated, and then both are scored on the test split alone.
        if _is_cross_validated(theirs) and not _is_cross_validated(results):
            theirs = score_with_answers(other, same, shared, TEST_ALONE, False, None)
        elif any("cross_validated" in results[name] for name in theirs) and not _is_cross_validated(theirs):
            results = score_with_answers(opened, config, names, TEST_ALONE, baseline, figures, force)
        for name, result in theirs.items():
            results[name] |= {"against": result, "difference": difference(results[name], result)}
    return with_each_top1(results, float)


def _is_cross_validated(results: Results) -> bool:
    return any("cross_validated" in result for result in results.values())


def score_run(
    run: Run, config: Config, names: Sequence[str], split: str, baseline: bool = True, figures: PathLike | None = None
) -> Results:
    """As `evaluate`, for an open run and a config from `evaluation_config`."""
    return with_each_top1(score_with_answers(run, config, names, split, baseline, figures), float)


def score_with_answers(
    run: Run,
    config: Config,
    names: Sequence[str],
    split: str,
    baseline: bool,
    figures: PathLike | None,
    force: bool = False,
) -> Results:
    """As `score_run`, but each `top1` still holds its answers, so that results can be paired."""
    where = choose_device(config.train.device)
    chosen: dict[str, Protocol] = {}
    for name in names or default_protocols(run, config, baseline):
        component, options = choose_protocol(run.registry, config.evaluate, name)
        require_modality(run.registry, "protocols", name, run.record.spec.modality, "--protocol")
        chosen[name] = component(options)
    encoder = run.encoder(config.evaluate.stages).to(where)

    with ranks.joined(where):
        drawing = [name for name, protocol in chosen.items() if baseline and type(protocol).draw is not Protocol.draw]
        pictures = {
            name: ranks.on_first(partial(_claim_picture, name, run, config, figures, force)) for name in drawing
        }
        results = score_protocols(encoder, run, config, chosen, split, baseline)
        for name, output in pictures.items():
            if output:
                _draw(chosen[name], results[name], output)
    return results


def default_protocols(run: Run, config: Config, baseline: bool) -> Sequence[str]:
    names = list(config.evaluate.protocols)
    if not baseline:
        names = [name for name in names if run.registry.find("protocols", name).uses_encoder] or names
    others = [name for name in names if name != "classifier"]
    if run.has_weights and not run.has_objective and 0 < len(others) < len(names):
        log.warning(f"The classifier of {run.path} is not scored: it was in {run.checkpoint_file.name}, which is gone.")
        return others
    return names


def _claim_picture(name: str, run: Run, config: Config, figures: PathLike | None, force: bool) -> Output | None:
    """A picture that nobody asked for does not stand in the way of the scores."""
    try:
        return claim_output(Path(figures or run.path / "figures") / f"{name}.png", force, sources=[run, config])
    except AugencError as error:
        if figures:
            raise
        log.warning(f"The picture of {name} is not saved. {error} For pictures, --figures names another folder.")
        return None


def _draw(protocol: Protocol, result: Result, output: Output) -> None:
    protocol.draw(result, figure := new_figure())

    def save() -> None:
        with output.writing() as scratch:
            save_figure(figure, scratch)

    try:
        ranks.on_first(save)
        result["figure"] = str(output.path)
    except OSError as error:
        log.warning(f"Cannot save {output.path}: {error.strerror}. Name another folder with --figures.")


def require_split(split: str) -> None:
    if split not in ("test", "val"):
        raise AugencError(f"The split is '{split}'. Write test or val.")
