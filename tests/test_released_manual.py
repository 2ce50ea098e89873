"""The commands, configs and Python examples in the user docs of release 9dd0a79 still run."""

import math
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import augenc
from augenc.cli import main
from augenc.config.models import TrainOptions
from blinking import SPEEDS, blinking_frames, swinging_table, write_blinking
from helpers import cli, small_config, write_toml, write_video

MANUAL = Path(__file__).parent / "released" / "manual"
EXAMPLES = MANUAL / "examples"
CONFIGS = sorted([*EXAMPLES.glob("*.toml"), *EXAMPLES.glob("paper/*.toml")])
PAGES = {
    name: re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
    for name, text in re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", (MANUAL / "blocks.md").read_text(), re.S | re.M)
}
# These need public data sets, an installed package or minutes, so only their arguments and configs are checked.
NOT_RUN = re.compile(r"examples/|kinetics|digits|sounds|cutout|example\.toml|DATA|RUN|demo")


def commands(block):
    for line in block.replace("\\\n", " ").replace("$final", "--split test --protocol linear").splitlines():
        if found := re.match(r"(?:torchrun .* -m )?augenc (.*)", line):
            yield shlex.split(found[1], comments=True)


def case(value, text, name):
    """A config that names a Hugging Face model downloads that model's description."""
    return pytest.param(value, id=name, marks=[pytest.mark.slow] if '"hf/' in text else [])


def blocks(language):
    return [case(text, text, page) for page, each in PAGES.items() for kind, text in each if kind == language]


@pytest.fixture
def two_steps(monkeypatch):
    monkeypatch.setattr(TrainOptions, "total_steps", lambda self, samples: 2)
    monkeypatch.setattr("augenc.experiments.fit.MINUTES", 0.1)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The files, runs and models that the pages take for granted."""
    root, rng = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)
    for number in range(20):
        label, hertz = list(SPEEDS.items())[number % 2]
        write_video(root / "videos" / label / f"{number}.mp4", blinking_frames(hertz, 1, rng))
        (root / "recordings").mkdir(exist_ok=True)
        table = swinging_table(hertz, 5, 50, rng).assign(time=np.arange(250) / 50, label=label, subject=number // 4)
        table.to_csv(root / "recordings" / f"{number}.csv", index=False)
    write_blinking(root / "new_videos", 1, 1, rng)
    for name in ("more_videos", "clips"):
        shutil.copytree(root / "new_videos", root / name)
    for name in ("moved/videos", "my_videos"):
        shutil.copytree(root / "videos", root / name)
    for name, seconds in {"clip": 1, "more/clip": 1, "wave": 1, "match": 4, "meeting": 66}.items():
        write_video(root / f"{name}.mp4", blinking_frames(1, seconds, rng))
    for name in ("walk", "morning"):
        shutil.copy(root / "recordings" / "0.csv", root / f"{name}.csv")
    (root / "segments.csv").write_text("path,start,end\nmatch.mp4,1,2\n")
    config = small_config(root / "videos") | {"evaluate": {"protocols": ["linear"], "rivals": {"names": []}}}
    config["augmentations"].pop()
    config["data"]["subject_from_path"] = r"(\d)\.mp4"
    write_toml(root / "config.toml", config)
    write_toml(root / "base.toml", config | {"augmentations": [*config["augmentations"], {"name": "flip"}]})
    write_toml(root / "first.toml", tomllib.loads((EXAMPLES / "first.toml").read_text()) | {"train": config["train"]})
    shutil.copy(EXAMPLES / "plugins" / "nearest_neighbours.py", root)
    sensors = {"kind": "sensor_table", "path": str(root / "recordings")}
    sensors = config | {"data": sensors, "augmentations": [{"name": "noise"}], "backbone": {"name": "resnet1d"}}
    for runs, source, models in (
        (["first", "plain", "encoded", "video"], root / "first.toml", ["models/first", "model"]),
        (["motionsense", "walk"], sensors, ["models/har"]),
    ):
        run = augenc.pretrain(source, root / "runs" / runs[0])
        model = augenc.fit(run, root / models[0], probe=True)
        for folder, copies in ((run, [f"runs/{name}" for name in runs[1:]]), (model, models[1:])):
            for copy in copies:
                shutil.copytree(folder, root / copy)
    return root


@pytest.mark.parametrize("block", blocks("sh"))
def test_a_command_takes_its_arguments(block, monkeypatch):
    monkeypatch.chdir(MANUAL)
    monkeypatch.setattr("os.path.lexists", lambda path: True)  # the reader's own files
    for name, *arguments in commands(block):
        command = main.commands[name]
        if any(each.name == "out" and each.required for each in command.params) and "--out" not in arguments:
            arguments += ["--out", "out"]  # the results page leaves it out
        command.make_context(name, arguments)


@pytest.mark.parametrize("file", [case(file, file.read_text(), file.stem) for file in CONFIGS])
def test_an_example_config_loads(file):
    assert augenc.load_config(file).data.kind


@pytest.mark.parametrize("block", blocks("toml"))
def test_a_config_loads(block, tmp_path):
    shutil.copytree(EXAMPLES / "plugins", tmp_path, dirs_exist_ok=True)
    (tmp_path / "gain.py").write_text(dict(PAGES["README"])["python"])
    base = {"data": {"kind": "folder", "path": "."}, "backbone": {"name": "tiny3d"}}
    write_toml(tmp_path / "base.toml", base)
    (file := tmp_path / "config.toml").write_text(block if "extends" in block else f'extends = "base.toml"\n{block}')
    loaded = augenc.load_config(file).model_dump(mode="json")
    assert tomllib.loads(block).keys() - {"extends"} <= loaded.keys()


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page not in ("choosing", "results", "modalities")])
def test_a_page_runs(page, workspace, tmp_path, monkeypatch, two_steps):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "work"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    names = {"augenc": augenc, "math": math, "nn": torch.nn, "window": np.zeros((100, 2))}
    names |= {"x": np.zeros((2, 25, 3, 16, 16), np.uint8), "batch": np.zeros((1, 8, 3, 48, 48), np.float32)}
    if page == "arrays":
        names |= runpy.run_path(str(EXAMPLES / "arrays.py"))
        names |= {"dataset": [(torch.rand(3, 8, 8), number % 2) for number in range(80)]}
        names |= {"net": torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 8))}
        names |= {"config": {"augmentations": [{"name": "flip"}], "train": {"batch_size": 8}}}
    if page == "export":
        save_file(timm.create_model("resnet10t", num_classes=0).state_dict(), "model.safetensors")
    if page == "search":  # its model is one of video
        shutil.copytree("clips", "recordings", dirs_exist_ok=True)
    for language, block in PAGES[page]:
        if language == "python":
            exec(block, names)
        for arguments in commands(block) if language == "sh" else ():
            if NOT_RUN.search(" ".join(arguments)):
                continue
            if "--out" in arguments and "--resume" not in arguments:
                out = Path(arguments[arguments.index("--out") + 1])
                shutil.rmtree(out) if out.is_dir() else out.unlink(missing_ok=True)
            if arguments[0] == "ablate":  # fewer runs of the same kind
                arguments += ["--seeds", "1", "--set", "evaluate.windows=1"]
                arguments += ["--grid", "train.seed=0"] * ("--folds" in arguments)
            result = cli(*arguments)
            assert result.exit_code == 0, f"{arguments}: {result.output}"


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("plugins/*.py")), ids=lambda file: file.stem)
def test_an_example_plugin_works(file, config, sensor_run, tmp_path):
    if file.stem == "nearest_neighbours":
        scores = augenc.evaluate(sensor_run, ["rivals"], {"evaluate.rivals.names": [file.stem]}, plugins=[file])
        assert scores["rivals"]["scores"][file.stem]["top1"] > 0.25
        return
    changes = {
        "byol": {"objective": {"name": "my_byol"}},
        "csv_logger": {"train": config["train"] | {"loggers": ["csv"]}},
        "other_hooks": {"backbone": {"name": "flat"}, "objective": {"name": "headless"}},
    }.get(file.stem, {"augmentations": [{"name": "crop"}, {"name": file.stem, "encode": True}]})
    run = augenc.pretrain(config | {"plugins": [str(file)]} | changes, tmp_path)
    protocol = "nearest_mean" if file.stem == "other_hooks" else "knn"
    score = augenc.evaluate(run, [protocol], baseline=False, plugins=[file])[protocol]
    assert score["interval"][0] <= score["top1"] and score["top1"] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("script", ["own_loop.py", "lightning_module.py"])
def test_an_example_loop_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert math.isfinite(float(re.findall(r"loss (\d\S+)\n", capsys.readouterr().out)[-1]))


@pytest.mark.slow
def test_the_example_packages_work(tmp_path, monkeypatch, two_steps):
    augenc.assert_conforms(runpy.run_path(str(EXAMPLES / "augenc-cutout" / "augenc_cutout.py"))["Cutout"])
    package = EXAMPLES / "augenc-audio"
    monkeypatch.syspath_prepend(package)
    for part in ("modality", "augmentations", "backbone"):
        module = runpy.run_path(str(package / "augenc_audio" / f"{part}.py"))
        (hook,) = (value for name, value in module.items() if name.startswith("augenc_"))
        components = [augenc.register(component) for component in hook()]
        if part == "modality":
            components[0]().write_samples(tmp_path / "sounds")
    monkeypatch.chdir(tmp_path)
    for arguments in commands(PAGES["modalities"][0][1]):
        assert cli(*arguments).exit_code == 0, arguments
    sounds = list(np.random.default_rng(0).normal(size=(100, 6000, 1)))
    shutil.copy(package / "example.toml", tmp_path)
    exec(PAGES["modalities"][1][1], {"augenc": augenc, "sounds": sounds, "labels": None, "speakers": None})
    assert augenc.load("runs/arrays").spec.modality == "audio"
