"""Every command on a stand-in GPU, with the configs that `init` writes there, beside the same command on the CPU."""

import itertools
import json
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import save_file

import augenc
from augenc.cli import main
from augenc.config.tables import apply_overrides, read_table
from augenc.experiments import first_config, pretrained_trial, runs
from augenc.fitting.frozen import Offer
from augenc.modalities.generated import sensor_signal
from augenc.plugin.registry import Registry
from augenc.runs.run import Run
from augenc.threads import in_threads
from helpers import (
    QUICK_PROTOCOLS,
    briefly,
    built_ins,
    cli,
    losses,
    protocols_for,
    trainer_for,
    write_toml,
    write_video,
)
from stand_in_gpu import GPU, stand_in_gpu

MODALITIES = ("video", "image", "sensor")
CLASSES, NAMES = ("clockwise", "sideways", "arch"), "abcdefgh"
SMALL_INPUT = {"video": ["data.size=32", "data.frames=4"], "image": ["data.size=32"], "sensor": []}
SMALL_BACKBONE = {
    "video": {"backbone.width": 4},
    "image": {"backbone.name": "timm/test_resnet"},
    "sensor": {"backbone.width": 8},
}
SHORT = {"train.steps": 2, "train.batch_size": 6, "train.log_every": 1, "train.precision": "fp32"}
# Adam's first steps magnify rounding errors to the size of its rate, so where it runs, that rate is tiny.
COMPARABLE = {"train.optimizer": "sgd", "train.lr": 1e-4, "evaluate.windows": 2}
SMALL_PROTOCOLS = QUICK_PROTOCOLS | {
    "evaluate.finetune": {"steps": 1, "batch_size": 6, "lr": [1e-7]},
    "evaluate.label_fractions": {"steps": 1, "batch_size": 6, "fractions": [0.5], "lr": 1e-7},
    "evaluate.readability": {"pairs": 16},
    "evaluate.equivariance": {"samples": 6, "rivals": 2},
    "evaluate.token_reliance": {"samples": 6},
    "evaluate.time_shift": {"bin": 2, "bins": 2, "pairs": 2},
    "evaluate.rivals": {
        "pretrained": {"model": "test_resnet", "size": 32, "frames": 2},
        "minirocket": {"features": 84},
    },
}


def write_data(folder, modality):
    """Three classes, told apart by a colour, or by a motion in one table."""
    rng, lines = np.random.default_rng(0), ["subject,label,time,acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z"]
    for name, (channel, label) in itertools.product(NAMES, enumerate(CLASSES)):
        (parent := folder if modality == "sensor" else folder / label).mkdir(parents=True, exist_ok=True)
        frames = rng.integers(0, 90, (12, 32, 32, 3), dtype=np.uint8)
        frames[..., channel] += 150
        if modality == "video":
            write_video(parent / f"{label}{name}.mp4", frames)
        elif modality == "image":
            Image.fromarray(frames[0]).save(parent / f"{label}{name}.png")
        else:
            rows = (",".join(f"{value:.3f}" for value in row) for row in sensor_signal(label, rng, seconds=4))
            lines += [f"{name},{label},{4 * channel + step / 50:.2f},{row}" for step, row in enumerate(rows)]
    if modality == "sensor":
        (folder / "table.csv").write_text("\n".join(lines))
        (folder.parent / "new.csv").write_text("\n".join(line.split(",", 2)[2] for line in lines[:401]))
    return folder


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A Hugging Face cache in which tiny random models go by the names that `init` and the rivals ask for."""
    root = tmp_path_factory.mktemp("hub")

    def snapshot(repository):
        (folder := root / f"models--{repository.replace('/', '--')}" / "refs").mkdir(parents=True)
        (folder / "main").write_text("0")
        (folder := folder.parent / "snapshots" / "0").mkdir(parents=True)
        return folder

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8, "image_size": 16}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(
        dino := snapshot("facebook/dinov2-small")
    )
    transformers.BitImageProcessor().save_pretrained(dino)
    resnet = snapshot(timm.models.get_pretrained_cfg("test_resnet").hf_hub_id)
    save_file(timm.create_model("test_resnet").state_dict(), resnet / "model.safetensors")
    return root


@contextmanager
def machine(device, hub):
    """A machine with the stand-in GPU or with none. Features are cached by device, so each computes its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        patch.setattr(constants, "HF_HUB_CACHE", str(hub))
        patch.setattr(first_config, "WARM_STEPS", 0)
        patch.setattr(first_config, "TIMED_STEPS", 1)
        patch.setattr(pretrained_trial, "MARGIN", -1)  # the frozen model is kept, though its weights are random
        patch.setattr("augenc.evaluation.rivals.networks.NetworkRival.lr", 1e-7)
        patch.setattr("augenc.evaluation.rivals.pictures.Dino.is_costly", False)
        patch.setattr(torch.cuda, "is_available", lambda: False)
        if device == "cpu":
            yield None
            return
        with stand_in_gpu() as gpu:
            yield gpu
        assert not gpu.float64, "MPS has no float64: call .cpu() first"


def command(*arguments, **overrides):
    """What the command prints, parsed if it is JSON."""
    settings = [part for key, value in overrides.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    result = cli(*arguments, *settings)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


@dataclass(frozen=True)
class Project:
    """What `init`, `pretrain` and `fit` have made on the GPU."""

    modality: str
    folder: Path

    def __getattr__(self, name):
        return self.folder / {"config": "config.toml", "written": "written.toml"}.get(name, name)

    @property
    def sample(self):
        return self.folder / "new.csv" if self.modality == "sensor" else min((self.data / CLASSES[0]).iterdir())


def new_project(modality, folder, *flags):
    project = Project(modality, folder)
    sizes = [part for setting in SMALL_INPUT[modality] for part in ("--set", setting)]
    command("init", write_data(project.data, modality), "--out", project.written, *sizes, *flags)
    changes = SHORT | COMPARABLE | SMALL_BACKBONE[modality] | SMALL_PROTOCOLS
    write_toml(project.config, apply_overrides(read_table(project.written), changes))
    command("pretrain", project.config, "--out", project.run)
    command("fit", project.run, "--out", project.model, "--probe")
    return project


@pytest.fixture(scope="module")
def project_of(hub, tmp_path_factory):
    made = {}

    def project(modality):
        if modality not in made:
            with machine("gpu", hub):
                made[modality] = new_project(modality, tmp_path_factory.mktemp(modality))
        return made[modality]

    return project


def flat(value, key=""):
    """Nested results as one dict, without the paths, which differ between the two machines."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: leaf for part, item in items for name, leaf in flat(item, f"{key}/{part}").items()}
    return {} if isinstance(value, str) and Path(value).is_absolute() else {key: value}


def about(answers):
    return {key: pytest.approx(v, abs=2e-3, rel=2e-3) if isinstance(v, float) else v for key, v in answers.items()}


def labels(model, project):
    return command("predict", model, project.sample, "--json")


# Each use of a command takes a project and an empty folder, and returns what must be alike on both machines, if any.
USES = []


def use(name, modalities=MODALITIES, uses_gpu=True):
    def register(function):
        USES.extend(
            pytest.param(name, function, each, uses_gpu, id=f"{function.__name__}-{each}") for each in modalities
        )
        return function

    return register


@use("init", ["image"])
def init_without_transformers(project, out):
    """It then tries timm's ResNet. `new_project` has run it with transformers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("augenc.fitting.frozen.find_spec", lambda name: None)
        patch.setattr("augenc.fitting.frozen.RESNET", Offer("timm/test_resnet", 1, 2))
        command("init", project.data, "--out", out / "config.toml", "--set", "data.size=32")
    return tomllib.loads((out / "config.toml").read_text())["encoder"]["frozen"]


@use("pretrain", ["sensor"])
def pretrain_as_written(project, out):
    """With the backbone as `init` chose it. For pictures, `init` itself has taken a step with that."""
    command("pretrain", project.written, "--out", out / "run", **SHORT | {"train.steps": 1})
    return losses(out / "run")


@use("pretrain")
def pretrain_and_resume(project, out):
    changes = {"train.optimizer": "adamw", "train.lr": 1e-6, "train.steps": 3, "train.micro_batch": 4}
    changes |= {"train.knn_every": 2, "train.keep_best": True, "train.clip_norm": 1.0, "train.workers": 2}
    runs.advance(Run(out), augenc.load_config(project.config, changes), "", until=1)
    command("pretrain", project.config, "--out", out, "--resume", **changes)
    return losses(out)


@use("train")
def train(project, out):
    command("train", project.config, "--out", out, "--from", project.run)
    return (
        losses(out),
        command("evaluate", out, "--protocol", "classifier", "--no-baseline", "--json"),
        labels(out, project),
    )


@use("evaluate")
def evaluate(project, out):
    return command("evaluate", project.run, "--json", "--figures", out)


@use("evaluate", ["video", "sensor"])
def evaluate_with_every_protocol(project, out):
    names = [part for name in protocols_for(project.modality) for part in ("--protocol", name)]
    names += ["--no-baseline"] * (project.modality != "video")  # baselines take the same way, and twice the time
    scores = command("evaluate", project.run, *names, "--json", "--figures", out, **{"evaluate.probe_loss": "logistic"})
    return scores | {"tsne": scores["tsne"].keys()}  # t-SNE magnifies rounding errors


@use("evaluate", ["image"])
def evaluate_against_another_run(project, out):
    return command(
        "evaluate", project.run, "--against", project.run, "--split", "val", "--protocol", "linear", "--json"
    )


@use("fit")
def fit(project, out):
    command("fit", project.run, "--out", out, "--probe")
    return labels(out, project)


@use("fit")
def fit_on_data(project, out):
    """With every kind of candidate. What it tries depends on timings, so the two machines need not agree."""
    config = apply_overrides(read_table(project.config), {"train.optimizer": "adamw"})
    with briefly(steps=2), pytest.MonkeyPatch.context() as patch:
        patch.setattr("augenc.fitting.frozen.CLEAR", -100)  # the pretrained model seems ahead, and so gets its flips
        patch.setattr("augenc.fitting.frozen._best_rung", lambda problem, rungs, *_: rungs[0])
        patch.setattr("augenc.experiments.fit.SOLVED", 10_000)
        patch.setattr("augenc.fitting.networks.MOST_TRIALS", 2)
        command("fit", write_toml(out / "config.toml", config), "--out", out / "model", "--minutes", 60)
    assert labels(out / "model", project)[0]["label"] in CLASSES


@use("fit")
def fit_with_finetuning(project, out):
    command("fit", project.run, "--out", out, "--finetune")
    return labels(out, project)


@use("predict")
def predict(project, out):
    return labels(project.model, project)


@use("predict", ["video", "sensor"])
def predict_a_timeline(project, out):
    return command("predict", project.model, project.sample, "--timeline", "--json")


@use("embed")
def embed(project, out):
    ways = [[], ["--per-window"], ["--hop", 0.2]][: 2 if project.modality == "image" else 3]
    for number, flags in enumerate(ways):
        command("embed", project.run, project.sample, "--out", out / f"{number}.npz", *flags)
    return [np.load(file)["features"].tolist() for file in sorted(out.iterdir())]


@use("search")
def search(project, out):
    where = ["--in", project.data if project.modality == "sensor" else project.data / CLASSES[0], "--top", 3]
    hits = command("search", project.model, project.sample, *where, "--sheet", out / "sheet.png", "--json")
    return [hit["similarity"] for hit in hits]


@use("report", ["image"])
def report(project, out):
    command("report", project.run, "--out", out / "page.html")


@use("suggest", ["sensor"])
def suggest(project, out):
    for source in (project.run, project.model):
        command("suggest", source, "--data", project.sample, "--count", 2, "--out", out / "list.csv")


@use("audit", ["image"])
def audit(project, out):
    return sorted(row["score"] for row in command("audit", project.run, "--out", out / "list.csv", "--json"))


@use("evaluate", ["video", "sensor"])
def evaluate_a_model(project, out):
    return command("evaluate", project.model, "--data", project.data, "--json")


@use("fit", ["image"])
def update_a_model(project, out):
    command("fit", project.model, "--data", project.data, "--out", out / "model")


@use("bench", ["video", "sensor"])
def bench(project, out):
    command("bench", project.config, "--steps", 1, **{"train.precision": "auto"})


@use("ablate", ["sensor"])
def ablate(project, out):
    report = command("ablate", project.config, "--out", out, "--grid", "train.steps=1", "--seeds", 1, "--json")
    command("report", out, "--out", out.parent / f"{out.name}.html")
    return [row["scores"] for row in report["rows"]]


@use("select", ["image"])
def select(project, out):
    return command("select", project.config, "--out", out, "--encode", "flip", "--json", **{"encoder.frozen": []})[
        "winner"
    ]


@use("study", ["sensor"])
def study(project, out):
    config = tomllib.loads(project.config.read_text())
    shared = {key: config["data"][key] for key in ("rate", "window", "hop")}
    sets = [{"id": name, "kind": "sensor_table", "path": str(project.data)} for name in ("first", "second")]
    config["evaluate"] |= {"protocols": ["knn"], "stages": "all"}
    config = write_toml(out / "study.toml", config | {"data": {"kind": "combined", "sets": sets, **shared}})
    return command("study", config, "--out", out / "study", "--json")["targets"]


@use("demo", ["video"])
def demo(project, out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("augenc.experiments.demo.VIDEOS_PER_CLASS", {"unlabelled": 1, "train": 3, "test": 1})
        command("demo", "--out", out, **SHORT | {"train.optimizer": "sgd", "train.lr": 1e-4})


@use("export", ["image"], uses_gpu=False)
def export(project, out):
    """It works on the CPU, from weights that the GPU has trained."""
    command("pretrain", project.config, "--out", out / "run", **{"encoder.frozen": []})
    command("export", out / "run", "--out", out / "weights.safetensors")


@use("preview", uses_gpu=False)
def preview(project, out):
    command("preview", project.written, "--out", out / "views.png", "--count", 1)


@use("inspect", ["video"], uses_gpu=False)
def inspect(project, out):
    command("inspect", project.config, "--json")


WITHOUT_ENCODER = {"list-plugins", "new-plugin", "check-plugin", "schema"}


def test_no_command_is_left_out():
    assert main.commands.keys() == {case.values[0] for case in USES} | WITHOUT_ENCODER, "add a `use` of a new command"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "function", "modality", "uses_gpu"), USES)
def test_a_command_gives_the_cpus_answers(name, function, modality, uses_gpu, project_of, hub, tmp_path):
    project = project_of(modality)
    (tmp_path / "gpu").mkdir()
    with machine("gpu", hub) as gpu:
        found = function(project, tmp_path / "gpu")
    assert gpu.calls > 20 or not uses_gpu, f"{name} has left the GPU idle"
    if found is not None:
        (tmp_path / "cpu").mkdir()
        with machine("cpu", hub):
            assert flat(found) == about(flat(function(project, tmp_path / "cpu")))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["number", "tags"])
def test_numbers_and_tags_with_gaps(target, tmp_path, monkeypatch):
    monkeypatch.setattr("augenc.fitting.rates.STEPS", 20)
    rng = np.random.default_rng(0)
    paces = rng.uniform(0.3, 1, (60, 2))
    x, labels = (
        np.sin(np.arange(64)[:, None] * paces[:, None]),
        60 * paces if target == "number" else 1.0 * (paces > 0.6),
    )
    labels[::5, 0] = np.nan
    data, keys = augenc.from_arrays(x, labels, modality="sensor", target=target), {"backbone.width": 4}
    with machine("gpu", tmp_path / "hub") as gpu:
        model = augenc.fit(data, tmp_path / "model", keys, minutes=0.01, probe=True)
        on_gpu = augenc.load_model(model, device="auto").predict(x)
        config = {"augmentations": [{"name": "noise"}], "backbone": {"name": "resnet1d"}}
        run = augenc.train(config, tmp_path / "run", SHORT | keys, data=data)
        scores = augenc.evaluate(run, ["classifier", "linear", "knn"], data=data, baseline=False)
    assert gpu.calls > 20 and all(result["samples"] == 12 for result in scores.values())
    np.testing.assert_allclose(on_gpu, augenc.load_model(model).predict(x), atol=0.01)


def test_from_init_to_predict(tmp_path):
    with machine("gpu", tmp_path / "hub") as gpu:
        project = new_project("image", tmp_path, "--offline")
        scores = command("evaluate", project.run, "--json")
        (answer,) = labels(project.model, project)
    assert tomllib.loads(project.written.read_text())["backbone"]["name"] == "timm/resnet18" and gpu.calls > 20
    assert scores["linear"]["top1"] == 1 and "random_init" in scores["linear"] and answer["label"] == CLASSES[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("modality", "objective"),
    [("video", "cate"), *(("sensor", row["name"]) for row in augenc.list_plugins(kind="objectives"))],
)
def test_a_step_with_every_augmentation_has_the_cpus_loss(modality, objective, project_of, hub):
    names = built_ins(modality) if objective == "cate" else ["noise"]
    encodable = [name for name in names if Registry().find("augmentations", name).encodable() and objective == "cate"]
    table = read_table(project_of(modality).config) | {"objective": {"name": objective}}
    table["augmentations"] = [{"name": name, "encode": name in encodable} for name in names]
    if objective == "cpc":
        table["backbone"] = {"name": "conv_gru", "width": 4, "hidden": 8}
    found = []
    for device in ("gpu", "cpu"):
        with machine(device, hub):
            trainer, samples = trainer_for(table)
            found.append(trainer.step(next(trainer.batches(samples, range(1))), 1, 1e-3))
    assert found[0] == about(found[1])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda on, off: on + off,
        lambda on, off: (on[1:] * 2).numpy(),
        lambda on, off: np.asarray(on),
        lambda on, off: torch.stack([on.sum(), off.sum()]),
        lambda on, off: off.sum().add_(on.sum()),
        lambda on, off: off[on > 0],
        lambda on, off: on.__setitem__(torch.arange(3), off),
        lambda on, off: on + torch.arange(len(on)),
        lambda on, off: on + off.view_as(on),
        lambda on, off: on + on.cpu(),
        lambda on, off: torch.nn.Linear(3, 3)(on),
        lambda on, off: torch.nn.Linear(3, 3).to(on.device)(off),
        lambda on, off: torch.rand(3, generator=torch.Generator(), device=on.device),
        lambda on, off: on.normal_(generator=torch.Generator()),
        lambda on, off: on.long() @ on.long(),
        lambda on, off: list(in_threads(on.add, [off, off], 2)),
    ],
)
def test_the_stand_in_refuses_what_cuda_refuses(mistake):
    mistake(torch.ones(3), torch.ones(3))
    with stand_in_gpu(), pytest.raises((RuntimeError, TypeError), match=r"(?i)cuda|same device"):
        mistake(torch.ones(3).to("cuda"), torch.ones(3))


def test_the_stand_in_allows_what_cuda_allows_and_counts_float64():
    with stand_in_gpu() as gpu:
        on, off = torch.ones(3, device="cuda"), torch.arange(3.0)
        results = [on * off.sum(), on[off.long()], on.copy_(off), off.to(on), torch.zeros_like(on), on.double()]
        assert {each.device for each in results} == {GPU} and off.is_cpu and on.cpu().numpy().tolist() == [0, 1, 2]
    assert gpu.float64.total() == 1
