"""Everything that a task's features, and a protocol's result on it, depend on. None means: do not cache."""

from typing import TYPE_CHECKING, Any

from augenc.data.corpus import Samples
from augenc.errors import AugencError
from augenc.evaluation.fingerprints import of_device, of_encoder, of_inputs, of_samples
from augenc.runs.code import code_hashes
from augenc.runs.tensors import read_tensors

if TYPE_CHECKING:
    from augenc.evaluation.protocol import Protocol, Task

NO_EFFECT = {"cache_dir", "cache_gb", "max_skipped"}


def features_key(task: "Task", samples: Samples) -> Any:
    if not any(samples.reader is split.reader for split in task.corpus.splits.values()):
        return None  # a protocol's own reader could do anything
    return _reading(task), _encoding(task), of_inputs(samples)


def result_key(task: "Task", protocol: "Protocol") -> Any:
    # Not inherited, since a subclass may read more than its base, or keep something for `draw`.
    if (cached_by := vars(type(protocol)).get("cached_by")) is None:
        return None
    try:
        further = [_FURTHER[name](task) for name in cached_by]
    except AugencError:  # a plugin or a file is missing, which the protocol explains if it needs it
        return None
    return (
        (type(protocol), code_hashes(task.registry, [("protocols", name) for name in _names_of(protocol, task)])),
        (protocol.options.model_dump_json(), protocol.cache_key(task), further),
        (_reading(task), task.corpus.classes, *map(of_samples, (task.train, task.val, task.test))),
        (_encoding(task), task.is_baseline, task.config.train.seed, _probing(task)) if protocol.uses_encoder else None,
    )


def _names_of(protocol: "Protocol", task: "Task") -> list[str]:
    return [entry.qualified_name for entry in task.registry.entries("protocols") if entry.component is type(protocol)]


def _reading(task: "Task") -> Any:
    config, spec = task.config, task.corpus.spec
    code = code_hashes(task.registry, [("datasets", config.data.kind), ("modalities", spec.modality)])
    pooling = config.evaluate.windows, config.evaluate.pooling, config.evaluate.batch_size
    return (
        config.data.model_dump_json(exclude=NO_EFFECT),
        spec,
        code,
        pooling,
        repr(task.window),
        of_device(task.device),
    )


def _encoding(task: "Task") -> Any:
    backbones = task.config.backbones
    code = code_hashes(task.registry, [("backbones", choice.name) for choice in backbones])
    return backbones, code, of_encoder(task.encoder)


def _probing(task: "Task") -> Any:
    return task.config.evaluate.stages, task.config.evaluate.probe_loss


def _augmentations(task: "Task") -> Any:
    """With the keys under `train` by which a protocol trains. Its options may name augmentations of their own."""
    used, train = task.config.augmentations, task.config.train
    installed = [entry.qualified_name for entry in task.registry.entries("augmentations") if entry.component]
    code = code_hashes(task.registry, [("augmentations", name) for name in [*installed, *(each.name for each in used)]])
    return used, code, train.precision, train.micro_batch


def _objective(task: "Task") -> Any:
    config, run = task.config, task.run
    code = code_hashes(task.registry, [("objectives", config.objective.name)])
    weights = None if task.is_baseline else read_tensors(run.objective_file)
    return config.objective, code, weights, run.record.classes, config.train.batch_size


_FURTHER = {"augmentations": _augmentations, "objective": _objective}
