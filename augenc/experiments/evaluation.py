"""`augenc evaluate`: the scores of a run or a model."""

from collections.abc import Iterable, Sequence
from functools import partial

from torch import nn

from augenc.config.resolve import ConfigLike
from augenc.config.tables import INPUT_KEYS, Overrides
from augenc.data.arrays import Arrays
from augenc.data.relabelling import read_labels
from augenc.errors import AugencError
from augenc.evaluation.divisions import TEST_ALONE
from augenc.evaluation.results import Results, as_json, difference
from augenc.evaluation.run_data import evaluation_config
from augenc.evaluation.runner import require_split, score_run
from augenc.files import PathLike
from augenc.inference.checking import check_model
from augenc.inference.model_folder import is_model
from augenc.plugin.registry import Registry
from augenc.runs.run import Run


def evaluate(
    run: PathLike,
    protocols: Sequence[str] = (),
    overrides: Overrides = (),
    *,
    split: str = "test",
    data: ConfigLike | Arrays | None = None,
    labels: PathLike | Iterable[PathLike] = (),
    against: PathLike | None = None,
    baseline: bool = True,
    figures: PathLike | None = None,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
    backbone: nn.Module | None = None,
    force: bool = False,
) -> Results:
    """Score a run, or a model on labelled data. A model's scores are under `model`.

    A run's result holds that of random weights as `random_init`, and of other starting weights as `start`.

    Args:
        run: The folder of a run or a model.
        protocols: Their names. Default: the config's `evaluate.protocols`.
        overrides: As with `--set`, for the keys under `data` and `evaluate`.
        split: `test` for a final figure; where an automatic split tests fewer than three subjects, that is
            cross-validated over all. `val` while you tune: no test sample is read, and without a validation split,
            parts of the train split are held out in turn.
        data: Other data to score on: a folder, list or table, a config whose `[data]` table changes the run's, or what
            `from_arrays` or `from_dataset` returns. A model needs it.
        labels: Lists with a `path` and a `label`, which replace the data's own.
        against: Another run. Its results are added as `against`, and this run's lead over it as `difference`.
        baseline: False leaves out the random and the starting weights, the rivals unless you name them, and pictures.
        figures: A folder for the pictures that some protocols draw. Default: `figures` in the run folder.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute. Those that the run lists are not.
        backbone: A module like the one that the run was trained with, if that was your own.
        force: Replace pictures that augenc did not write, or that have changed since.
    """
    require_split(split)
    if is_model(run):
        if protocols or against or split != "test":
            raise AugencError(f"{run} is a model, and --protocol, --against and --split are for runs. Leave them out.")
        return {"model": check_model(run, data, labels, overrides, device, plugins, backbone).result()}
    opened = Run.open(run, Registry(plugins), backbone)
    other = None if against is None else Run.open(against, opened.registry)
    if other and backbone is not None and other.record.config.backbone.name == opened.record.config.backbone.name:
        other.require_module(opened.record.config.backbone.model_dump())
    config = evaluation_config(opened, data, overrides, device)
    names = [protocols] if isinstance(protocols, str) else protocols
    opened.warn_if_unfinished()
    score = partial(score_run, labels=read_labels(labels))
    results = score(opened, config, names, split, baseline, figures, force)
    if other:
        # The other run keeps the keys that shape its input, but is scored on this run's data, in the same way.
        own = {k: v for k, v in config.data.model_dump(mode="json").items() if k == "path" or k not in INPUT_KEYS}
        keys = {"data": own, "evaluate": config.evaluate.model_dump(mode="json")}
        same = evaluation_config(other, data if isinstance(data, Arrays) else None, keys, device)
        other.warn_if_unfinished()
        shared = [name for name in results if other.registry.find("protocols", name).uses_encoder]
        theirs = score(other, same, shared, split, baseline=False) if shared else {}
        # A run that trained on labels cannot be cross-validated, and then both are scored on the test split alone.
        if _is_cross_validated(theirs) and not _is_cross_validated(results):
            theirs = score(other, same, shared, TEST_ALONE, baseline=False)
        elif any("cross_validated" in results[name] for name in theirs) and not _is_cross_validated(theirs):
            results = score(opened, config, names, TEST_ALONE, baseline, figures, force)
        for name, result in theirs.items():
            results[name] |= {"against": result, "difference": difference(results[name], result)}
    return as_json(results)


def _is_cross_validated(results: Results) -> bool:
    return any("cross_validated" in result for result in results.values())
