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
from augenc.runs.run import Run
from helpers import losses

RELEASED = Path(__file__).parent / "released"
NAMES = RELEASED / "names.txt"
STORED = [file.parent.relative_to(RELEASED).as_posix() for file in sorted(RELEASED.glob("format*/*/config.json"))]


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


def copy_of(name, tmp_path):
    """A stored run that is paused halfway, and its config with the generated data on which it trained."""
    run = shutil.copytree(RELEASED / name, tmp_path / "run")
    table = json.loads((run / "config.json").read_text())
    config = {key: table[key] for key in ("data", "augmentations", "backbone", "objective", "train", "evaluate")}
    config["data"]["path"] = str(RELEASED / "format1" / config["data"]["path"])
    return run, config


def features(run):
    encoder = augenc.load(run)
    shape = torch.Size(encoder.spec.sample_shape)
    return encoder(torch.arange(shape.numel()).sin().abs().reshape(1, *shape))[0].tolist()


def known(name, file):
    folder, run = name.split("/")
    return json.loads((RELEASED / folder / file).read_text())[run]


def resume(run, config):
    (augenc.train if config["objective"]["name"] == "supervised" else augenc.pretrain)(config, run, resume=True)


@pytest.mark.parametrize("name", ["format1/video", "format1/sensor", "format2/sensor", "format2/supervised"])
def test_a_stored_run_gives_the_features_that_it_gave(name):
    assert features(RELEASED / name) == pytest.approx(known(name, "features.json"), abs=1e-5)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_resumes_to_what_its_release_gave(name, tmp_path):
    (run, config), expected = copy_of(name, tmp_path), known(name, "resumed.json")
    resume(run, config)
    assert losses(run) == pytest.approx(expected["losses"], abs=1e-3)
    assert features(run) == pytest.approx(expected["features"], abs=1e-3)
    assert augenc.evaluate(run)["knn"]["top1"] > 0.5


def test_a_supervised_run_of_format_1_scores_its_classifier_and_is_not_written_to(tmp_path):
    run, config = copy_of("format1/supervised", tmp_path)
    before = {file.name: file.read_bytes() for file in run.iterdir()}
    scores = augenc.evaluate(run, data=config)
    assert scores["classifier"]["top1"] == known("format1/supervised", "resumed.json")["paused_top1"]
    assert {file.name: file.read_bytes() for file in run.iterdir()} == before
    (run / "checkpoint.safetensors").unlink()
    assert list(augenc.evaluate(run, data=config)) == ["linear", "knn"]
    with pytest.raises(augenc.AugencError, match="overwrite the encoder of step 6 of 12"):
        resume(run, config)


def test_a_fine_tuned_run_of_format_2_has_its_start_and_its_classifier(tmp_path):
    run, config = copy_of("format2/supervised", tmp_path)
    (run / "checkpoint.safetensors").unlink()
    scores = augenc.evaluate(run, ["classifier"], data=config, baseline=False)
    assert scores["classifier"]["top1"] == known("format2/supervised", "resumed.json")["paused_top1"]
    start, parent = Run(run).starting_encoder(), augenc.load(RELEASED / "format2/sensor")
    assert all(map(torch.equal, start.parameters(), parent.parameters()))


@pytest.mark.slow
@pytest.mark.parametrize("files_written", range(8))
def test_an_upgrade_that_is_cut_off_between_any_two_files_resumes(files_written, tmp_path, monkeypatch):
    run, config = copy_of("format1/supervised", tmp_path)
    replace, left = Path.replace, iter(range(files_written))

    def until_killed(scratch, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(scratch, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", until_killed)
        resume(run, config)
    resume(run, config)
    assert features(run) == pytest.approx(known("format1/supervised", "resumed.json")["features"], abs=1e-3)


def test_a_newer_format_is_refused_by_its_number(tmp_path):
    file = copy_of("format1/sensor", tmp_path)[0] / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99, "train": "unknown"}))
    with pytest.raises(augenc.AugencError, match=r"has format 99.*Upgrade augenc"):
        augenc.load(file.parent)


def test_a_model_of_format_1_gives_the_answers_that_it_gave():
    answers = augenc.predict(RELEASED / "model1", RELEASED / "format1/video_data/test")
    expected = json.loads((RELEASED / "model1.json").read_text())
    assert [row["label"] for row in answers] == [label for label, _ in expected]
    assert [row["confidence"] for row in answers] == pytest.approx([each for _, each in expected], abs=0.01)


if __name__ == "__main__":
    NAMES.write_text("\n".join(sorted(public_names() | set(NAMES.read_text().splitlines()))) + "\n")
