"""Starting ranks is slow, so each count of them starts once and does all its jobs."""

import json
import os
import shutil
import socket
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from safetensors.torch import load_file

import augenc
import on_ranks
from augenc.config.tables import apply_overrides
from augenc.data.cache import Cache, cache_key
from helpers import cli, losses, small_config, small_sensor_config, write_toml

pytestmark = pytest.mark.slow
BYOL = Path(__file__).parent.parent / "examples" / "plugins" / "byol.py"
PAIRED = ["byol", "moco", "vicreg", "lejepa"]
# Each ends in a norm that only its pooler uses.
HUGGING_FACE = {
    "convnext": {"hidden_sizes": [4, 4, 4, 4], "depths": [1, 1, 1, 1]},
    "clip_vision_model": {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1},
}
ON_TWO_ONLY = [*PAIRED, *HUGGING_FACE, "own module"]
ROUNDING = 1e-8  # of float64, after training has scaled it up


def torchrun(count):
    local = ["--nnodes", "1", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(count), *local]


ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}


def run_on_ranks(count, jobs, folder):
    (folder / "jobs.json").write_text(json.dumps(jobs))
    command = [*torchrun(count), on_ranks.__file__, folder / "jobs.json"]
    subprocess.run(command, check=True, timeout=300, env=os.environ | ENVIRONMENT)
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(count)]


def largest_difference(*runs):
    first, second = (load_file(run / "checkpoint.safetensors") for run in runs)
    assert first.keys() == second.keys()
    return max(float((first[key].double() - second[key].double()).abs().max()) for key in first)


@pytest.fixture(scope="module")
def outcomes(videos, sensor_files, tmp_path_factory):
    """By the number of ranks: the folder of the runs, and each rank's results."""
    root = tmp_path_factory.mktemp("ranks")
    # 7 samples do not divide evenly. Adam would hide a gradient of the wrong size, which SGD shows.
    plain = {"train.batch_size": 7, "train.optimizer": "sgd", "train.lr": 0.001}
    cate = apply_overrides(small_config(videos), plain | {"augmentations.rms.name": "rms", "data.size": 32})
    cate["train"]["batch_size"] = 11  # 7, and 4 for the twin
    two_classes = root / "sensors"  # every rank looks at the columns of the files, for every job
    for name in ("arch", "bowl"):
        shutil.copytree(sensor_files / name, two_classes / name)
    channels = {"data.channels": [f"{sensor}_{axis}" for sensor in ("acc", "gyro") for axis in "xyz"]}
    sensor = apply_overrides(small_sensor_config(two_classes), plain | channels)
    without_norm = {"backbone": {"name": "conv_gru", "width": 4, "hidden": 8, "dropout": 0}}
    byol = sensor | {"plugins": [str(BYOL)], "objective": {"name": "my_byol"}}
    byol["augmentations"] = [{"name": "scaling", "encode": True}]
    configs = {
        "byol micro": apply_overrides(byol, without_norm | {"train.micro_batch": 2}),
        "cate": cate,
        **{name: byol | {"objective": {"name": name}} for name in PAIRED},
        "supervised": apply_overrides(sensor, {"objective.name": "supervised", "train.recompute": True}),
        "cpc": apply_overrides(sensor, without_norm | {"objective.name": "cpc"}),
        "micro": apply_overrides(sensor, without_norm | {"train.micro_batch": 2}),
        "micro with batch norm": apply_overrides(cate, {"train.micro_batch": 2}),
    }
    for kind, sizes in HUGGING_FACE.items():
        backbone = {
            "name": "hf/a/b",
            "pretrained": False,
            "architecture": sizes | {"model_type": kind, "patch_size": 4},
        }
        configs[kind] = apply_overrides(small_config(videos, size=32), plain) | {"backbone": backbone}
    seven = shutil.copytree(videos, root / "seven")
    shutil.copy(next(videos.glob("test/red/*")), seven / "test" / "blue" / "misfiled.mp4")
    scored = augenc.pretrain(small_config(seven), root / "scored")
    model = augenc.fit(scored, root / "model", probe=True)
    # On three ranks, the second has only a bad file.
    (bad := root / "bad.mp4").write_bytes(b"no video")
    good = sorted(videos.glob("test/*/*"))
    inputs = list(map(str, [root / "gone.mp4", good[0], bad, *good[1:3]]))
    found = {}
    for count in (1, 2, 3):
        (folder := root / str(count)).mkdir()
        trained = [name for name in configs if count < 3 or name not in ON_TWO_ONLY]
        jobs = {name: ["train", configs[name], str(folder / name)] for name in trained}
        if count < 3:
            jobs["own module"] = ["train_a_module_with_an_unused_layer", sensor, str(folder / "own module")]
        jobs["handed over"] = ["train", cate, str(root / "handed over"), {1: 1, 2: 3, 3: None}[count]]
        jobs["wrong"] = ["train_with_a_wrong_gradient", cate, str(folder / "wrong")]
        jobs["scores"] = ["evaluate", str(scored)]
        jobs["answers"] = ["answers", str(model), inputs, str(folder / "answers.csv")]
        jobs["fit"] = ["fit", small_config(videos), inputs[3:], str(folder / "fitted")]
        jobs["too few"] = ["refusal", apply_overrides(cate, {"train.batch_size": 19}), str(folder / "never")]
        jobs["occupied"] = ["refusal", cate, str(scored)]
        jobs |= {"norm": ["shifted_batch_norm"], "one hot": ["one_hot_loss"], "outside": ["rows_outside_a_job"]}
        if count == 1:
            found[count] = folder, [on_ranks.run_all(jobs)]
            continue
        found[count] = folder, run_on_ranks(count, jobs, folder)
    return found


@pytest.mark.parametrize(
    ("name", "count"),
    [*product(["cate", "supervised", "cpc", "micro", "byol micro"], [2, 3]), *product(ON_TWO_ONLY, [2])],
)
def test_ranks_give_the_losses_and_weights_of_one_process(name, count, outcomes):
    one, several = (outcomes[n][0] / name for n in (1, count))
    assert losses(several) == pytest.approx(losses(one), abs=ROUNDING) and len(losses(several)) == 4
    assert largest_difference(several, one) < ROUNDING


def test_that_comparison_sees_a_slightly_wrong_gradient(outcomes):
    assert largest_difference(outcomes[2][0] / "wrong", outcomes[1][0] / "cate") > 1000 * ROUNDING


def test_gather_works_in_a_group_that_someone_else_started(tmp_path):
    results = [each["job"] for each in run_on_ranks(2, {"job": ["in_a_foreign_group"]}, tmp_path)]
    assert [result["place"] for result in results] == [[0, 3], [3, 7]]
    for result in results:
        assert result["gradient"] == pytest.approx(on_ranks.in_a_foreign_group()["gradient"], abs=1e-5)
        assert (result["alone"], result["ranks"]) == (3, 1)


def test_batch_norm_joins_the_micro_batches_of_uneven_shares_without_a_hang(outcomes):
    assert [len(losses(folder / "micro with batch norm")) for folder, _ in outcomes.values()] == [4, 4, 4]


def test_a_run_resumes_on_another_number_of_ranks(outcomes):
    folder = outcomes[1][0]
    assert losses(folder.parent / "handed over") == pytest.approx(losses(folder / "cate"), abs=ROUNDING)


@pytest.mark.parametrize("count", [2, 3])
def test_every_rank_gets_what_one_process_gets(count, outcomes):
    (alone,) = outcomes[1][1]
    assert sum(map(sum, alone["scores"]["confusion"]["matrix"])) == 7
    for results in outcomes[count][1]:
        assert results["scores"] == alone["scores"]
        assert results["norm"] == pytest.approx(alone["norm"], abs=1e-3)
        assert results["one hot"] < 1e-6 and results["outside"] == 3
        assert "more than the 18 samples" in results["too few"] and "already holds a run" in results["occupied"]


def test_a_dead_rank_ends_the_job_and_the_run_resumes(config, tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import os, signal, augenc\n"
        "class Fatal(augenc.Augmentation):\n"
        "    name, calls = 'fatal', 0\n"
        "    def sample(self, shape, rng): return {}\n"
        "    def apply(self, x, params):\n"
        "        Fatal.calls += 1\n"
        "        if os.environ.get('RANK') == '1' and Fatal.calls > 4: os.kill(os.getpid(), signal.SIGKILL)\n"
        "        return x\n"
    )
    changes = {
        "plugins": [str(tmp_path / "fatal.py")],
        "augmentations.fatal.name": "fatal",
        "train.checkpoint_every": 1,
        "objective.twin": 0,
    }
    file, run = write_toml(tmp_path / "config.toml", apply_overrides(config, changes)), tmp_path / "run"
    command = [*torchrun(2), "-m", "augenc", "pretrain", file, "--out", run]
    assert subprocess.run(command, timeout=120, env=os.environ | ENVIRONMENT, capture_output=True).returncode
    assert len(losses(run)) == 2
    assert len(losses(augenc.pretrain(file, run, resume=True))) == 4


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_give_the_features_and_predictions_of_one(outcomes, count):
    (folder, results), (_, (alone,)) = outcomes[count], outcomes[1]
    for result in results:
        assert result["answers"]["paths"] == alone["answers"]["paths"] and len(alone["answers"]["paths"][0]) == 3
        assert result["answers"]["values"] == pytest.approx(alone["answers"]["values"], abs=1e-4)
    assert len((folder / "answers.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_share_the_features_of_fit_and_give_the_model_of_one(outcomes, count):
    results, (alone,) = ([each["fit"] for each in outcomes[n][1]] for n in (count, 1))
    assert all(each["values"] == pytest.approx(alone["values"], abs=1e-4) and each["encoded"] for each in results)
    assert sum(each["encoded"] for each in results) == alone["encoded"]


def test_commands_for_one_process_refuse_ranks(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "without torchrun" in cli("demo").stderr


def on_two_nodes(arguments, folder):
    """Two torchruns, each with a cache of its own."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = ["--nnodes", "2", "--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    nodes = [
        subprocess.Popen(
            [sys.executable, "-m", "torch.distributed.run", *meeting, "--node-rank", str(node), *arguments],
            env=os.environ | ENVIRONMENT | {"AUGENC_CACHE": str(folder / f"cache{node}")},
        )
        for node in range(2)
    ]
    try:
        return [node.wait(timeout=120) for node in nodes]
    finally:
        for node in nodes:
            node.terminate()


def test_two_nodes_share_the_indexing_and_decode_only_their_own_samples(config, tmp_path):
    config["objective"]["twin"] = 0
    config["train"]["optimizer"] = "sgd"  # Adam would magnify rounding errors
    run = augenc.pretrain(config, tmp_path / "alone")
    file = write_toml(tmp_path / "config.toml", apply_overrides(config, {"train.steps": 3}))
    assert on_two_nodes(["-m", "augenc", "pretrain", file, "--out", tmp_path / "run"], tmp_path) == [0, 0]
    assert losses(tmp_path / "run")[:2] == pytest.approx(losses(run)[:2], rel=1e-3)
    caches = [tmp_path / f"cache{node}" / "frames" for node in range(2)]
    first, second = ({file.name for file in cache.glob("*.u8")} for cache in caches)
    assert len(first) == len(second) == 9 and not first & second
    headers = [Cache(cache.parent).read_index(cache_key("headers", config["data"]["path"]))["rows"] for cache in caches]
    assert len(headers[0]) == 18 and (headers[0] == headers[1]).all()


def test_a_failed_rank_exits_although_its_group_does_not_close(tmp_path):
    (script := tmp_path / "failing.py").write_text(
        "import time, torch\n"
        "from augenc import ranks\n"
        "torch.distributed.destroy_process_group = lambda: time.sleep(600)  # as NCCL does while the others wait\n"
        "with ranks.joined(torch.device('cpu')):\n"
        "    if ranks.rank(): raise SystemExit('a mistake')\n"
        "    ranks.summed(torch.ones(1))\n"
    )
    assert all(on_two_nodes([script], tmp_path))
