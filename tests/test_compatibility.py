"""What a release promises. `released` only ever grows: run this file as a script to add today's names to it."""

import inspect
import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import augenc
from augenc.cli import main
from augenc.plugin import hooks
from helpers import losses

RELEASED = Path(__file__).parent / "released"
NAMES = RELEASED / "names.txt"


def python_names(path, value):
    yield path
    if inspect.ismodule(value) or inspect.isclass(value):
        for name, member in vars(value).items():
            if not name.startswith("_") and callable(member) and member.__module__.startswith("augenc"):
                is_imported = inspect.ismodule(value) and member.__module__ != value.__name__
                yield from () if is_imported else python_names(f"{path}.{name}", member)
    if inspect.isfunction(value) or (inspect.isclass(value) and "__init__" in vars(value)):
        for position, (name, argument) in enumerate(inspect.signature(value).parameters.items()):
            yield f"{path}({name})" if argument.kind == argument.KEYWORD_ONLY else f"{path}({position}: {name})"


def config_keys(path, schema):
    for key, part in schema.get("properties", {}).items():
        yield f"{path}{key}"
        yield from config_keys(f"{path}{key}.", part.get("items", part))
    for rule in schema.get("allOf", ()):
        (name,) = rule["if"]["properties"].values()
        plugin = name["enum"][0] if "enum" in name else re.findall(r"(\w+)/", name["pattern"])[0]
        yield (chosen := f"{path}[{plugin}]")
        own = {key: part for key, part in rule["then"]["properties"].items() if key not in schema["properties"]}
        yield from config_keys(f"{chosen}.", {"properties": own})


def public_names():
    stub = Path(augenc.__file__).with_suffix(".pyi").read_text()
    names = {line for n in re.findall(r" as (\w+)", stub) for line in python_names(f"augenc.{n}", getattr(augenc, n))}
    names |= {f"hook {name}" for name in vars(hooks) if name.startswith("augenc_")}
    for name, command in main.commands.items():
        names |= {f"command {name}", *(f"command {name} {flag}" for each in command.params for flag in each.opts)}
    return names | {f"config {key}" for key in config_keys("", augenc.config_schema())}


def test_every_released_name_is_still_there():
    released = set(NAMES.read_text().splitlines())
    assert {"augenc.pretrain(0: config)", "command pretrain --resume", "config augmentations.[crop].area"} <= released
    assert sorted(released - public_names()) == []


@pytest.fixture(params=["video", "sensor"])
def stored(request, tmp_path):
    """A run of format 1, paused at step 2 of 4, and the generated data on which it trained."""
    data = RELEASED / "format1" / f"{request.param}_data"
    return shutil.copytree(RELEASED / "format1" / request.param, tmp_path / "run"), data


def test_a_run_of_format_1_gives_the_features_that_it_gave(stored):
    run, _ = stored
    known = json.loads((RELEASED / "format1" / "features.json").read_text())
    encoder = augenc.load(run)
    shape = torch.Size(encoder.spec.sample_shape)
    features = encoder(torch.arange(shape.numel()).sin().abs().reshape(1, *shape))[0]
    assert features.tolist() == pytest.approx(known[encoder.spec.modality], abs=1e-5)


def test_a_run_of_format_1_resumes_and_evaluates(stored):
    run, data = stored
    before, table = losses(run), json.loads((run / "config.json").read_text())
    config = {key: table[key] for key in ("data", "augmentations", "backbone", "objective", "train", "evaluate")}
    augenc.pretrain(config, run, {"data.path": data}, resume=True)
    assert (len(before), len(losses(run)), losses(run)[:2]) == (2, 4, before)
    scores = augenc.evaluate(run, overrides={"data.path": data})
    assert scores["knn"]["top1"] > 1 / len(table["classes"])


def test_a_newer_format_is_refused_by_its_number(stored):
    file = stored[0] / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99, "train": "unknown"}))
    with pytest.raises(augenc.AugencError, match=r"has format 99.*Upgrade augenc"):
        augenc.load(stored[0])


if __name__ == "__main__":
    NAMES.write_text("\n".join(sorted(public_names() | set(NAMES.read_text().splitlines()))) + "\n")
