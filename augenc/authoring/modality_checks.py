"""The conformance checks of a modality."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from augenc.authoring.checks import Case, Checks, NotApplicable, require, some
from augenc.config.resolve import load_config
from augenc.data.memory import as_sample
from augenc.errors import AugencError, PluginError
from augenc.plugin.component import InputSpec, Modality
from augenc.training.assembly import assemble
from augenc.training.loop import Trainer

CHECKS = Checks()
check = CHECKS.add


@contextmanager
def _sample_files(modality: Modality) -> Iterator[Path]:
    if type(modality).write_samples is Modality.write_samples:
        raise NotApplicable("add `write_samples`, so that there are files to try")
    with TemporaryDirectory() as scratch:
        modality.write_samples(folder := Path(scratch) / "samples")
        yield folder


@check
def specimen(case: Case) -> None:
    """`specimen` is a spec of this modality, with a size for each of its axes and no others."""
    modality = case.component()
    spec = modality.specimen()
    require(
        isinstance(spec, InputSpec) and spec.modality == modality.name,
        f"`specimen` returned {spec!r:.60}. Return augenc.InputSpec(modality={modality.name!r}, ...).",
    )
    for key, needed in (("frames", modality.has_time), ("size", modality.has_pixels)):
        require(
            (getattr(spec, key) is not None) == needed,
            f"The axes are {modality.axes}, but the specimen has {key} = {getattr(spec, key)}. "
            f"{'Set' if needed else 'Leave out'} `{key}`, or correct `axes`.",
        )


@check
def suffixes(case: Case) -> None:
    """`suffixes` are in lower case and start with a dot."""
    listed = case.component.suffixes
    require(
        not isinstance(listed, str) and all(suffix.startswith(".") and suffix == suffix.lower() for suffix in listed),
        f'`suffixes` is {listed!r}, which misses files. Write a set in lower case with dots, such as {{".wav"}}.',
    )


@check
def drawing(case: Case) -> None:
    """`draw` shows a view of the specimen's shape on the axes that it is given."""
    from matplotlib.figure import Figure

    modality, axes = case.component(), Figure().add_subplot()
    spec = modality.specimen()
    modality.draw(axes, torch.rand(spec.sample_shape), spec)
    require(axes.has_data(), "`draw` left its axes empty. Call axes.plot or axes.imshow, not pyplot's functions.")


@check
def reader(case: Case) -> None:
    """`read` returns the files of `write_samples` in the order of `axes`, with their rate."""
    modality = case.component()
    if case.component.read is Modality.read:
        raise NotApplicable("it does not read whole files")
    with _sample_files(modality) as folder:
        files = sorted(file for file in folder.rglob("*") if file.suffix.lower() in modality.suffixes)
        require(files, f"`write_samples` wrote no file that ends in: {some(modality.suffixes)}. Correct `suffixes`.")
        result = modality.read(files[0])
    require(
        isinstance(result, tuple) and len(result) == 2, "`read` must return a pair: the array, and its rate or None."
    )
    shape, rate = list(np.shape(result[0])), result[1]
    sample = as_sample(result[0], modality, f"What `read` returned, of shape {shape},")
    channels = sample.shape[modality.axes.index("C")]
    require(
        channels == modality.channels,
        f"`read` returned {shape}, which has {channels} channels as {modality.axes}, but `channels` is "
        f"{modality.channels}. Put the axes in that order, or correct `channels`.",
    )
    require(rate is None or rate > 0, f"`read` returned the rate {rate}. Return the steps per second, or None.")


@check
def starter(case: Case) -> None:
    """The config of `starter` trains for a step on the files of `write_samples`."""
    modality = case.component()
    if modality.starter is None:
        raise NotApplicable("to allow `augenc new-plugin`, add `starter`")
    missing = sorted({"data", "augmentation", "backbone"} - modality.starter.keys())
    require(not missing, f"`starter` lacks {some(missing)}. Give the keys data, augmentation and backbone.")
    require(case.component.write_samples is not Modality.write_samples, "`starter` needs files. Add `write_samples`.")
    with _sample_files(modality) as folder:
        table = {
            "plugins": list(map(str, case.registry.files)),
            "data": {**modality.starter["data"], "path": str(folder)},
            "augmentations": [{"name": modality.starter["augmentation"]}],
            "backbone": {"name": modality.starter["backbone"]},
            "train": {"steps": 1, "batch_size": 2, "workers": 0, "device": "cpu", "precision": "fp32", "fused": False},
        }
        try:
            config = load_config(table)
            parts = assemble(config, case.registry)
            Trainer(parts.encoder, parts.objective, parts.views, config.train).fit(parts.samples, "Trying the starter")
        except AugencError as error:
            raise PluginError(f"The config of `starter` does not train. {error}") from error
    found = parts.corpus.spec.modality
    require(found == modality.name, f"The data of `starter` is read as {found}. Correct its kind or modality.")
