import json
import struct
from pathlib import Path

import jsonschema
import pytest

import augenc
from augenc.experiments.runs import advance
from augenc.plugin import registry
from augenc.runs.run import Run
from helpers import cli, write_toml

EXAMPLE = Path(__file__).parent.parent / "examples" / "plugins" / "csv_logger.py"
SECRET = "5ec2e7" * 6 + "abcd"


@pytest.fixture(autouse=True)
def _nothing_leaves_this_machine(monkeypatch, tmp_path):
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "WANDB_ERROR_REPORTING": "false"}
    folders = {f"WANDB_{name}_DIR": str(tmp_path / "wandb_home") for name in ("CACHE", "CONFIG", "DATA")}
    for name, value in (quiet | folders | {"WANDB_MODE": "offline"}).items():
        monkeypatch.setenv(name, value)


def logged(run):
    rows = Run(run).metrics()
    return {(row["step"], name): value for row in rows for name, value in row.items() if name != "step"}


def recorder(failing=None, called="recorder"):
    calls = []

    @augenc.register
    class Recorder(augenc.Logger):
        name = called

        def note(self, *call):
            calls.append(call)
            print("a link")
            if call == failing:
                raise ConnectionError("the server is gone")

        def start(self, config, step):
            self.note("start", config["train"]["steps"], step)

        def log(self, step, scalars):
            self.note("log", step)

        def finish(self, completed):
            self.note("finish", completed)

    return calls


def pause_and_resume(config, folder, logger):
    config["train"]["loggers"] = [logger]
    advance(Run(folder), augenc.load_config(config), "", until=2)
    return augenc.pretrain(config, folder, resume=True)


def test_the_example_gets_every_logged_value(config, tmp_path):
    config["train"]["loggers"] = [{"name": "csv", "delimiter": ";"}]
    file = write_toml(tmp_path / "a.toml", {"plugins": [str(EXAMPLE)], **config})
    assert cli("pretrain", file, "--out", tmp_path / "run").exit_code == 0
    rows = [line.split(";") for line in (tmp_path / "run" / "csv" / "metrics.csv").read_text().splitlines()]
    assert {(int(step), name): float(value) for step, name, value in rows} == logged(tmp_path / "run")


def test_a_run_resumes_with_other_loggers(config, tmp_path, capsys):
    first, second = recorder(), recorder(called="second")
    advance(Run(tmp_path), augenc.load_config(config, ["train.loggers=recorder"]), "", until=2)
    augenc.pretrain(config, tmp_path, ['train.loggers=["second"]'], resume=True)
    assert first == [("start", 4, 0), ("log", 1), ("log", 2), ("finish", True)]
    assert second == [("start", 4, 2), ("log", 3), ("log", 4), ("finish", True)]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("failing", "count"), [(("start", 4, 0), 1), (("log", 2), 4), (("finish", True), 6)])
def test_a_failing_logger_is_dropped_and_costs_nothing(config, run, tmp_path, caplog, failing, count):
    broken, other = recorder(failing), recorder(called="other")
    augenc.pretrain(config, tmp_path, {"train.loggers": ["recorder", "other"]})
    assert (len(broken), len(other)) == (count, 6)
    assert caplog.text.count("ConnectionError: the server is gone") == 1
    assert (tmp_path / "encoder.safetensors").read_bytes() == (run / "encoder.safetensors").read_bytes()


def test_a_logger_learns_that_training_failed(config, tmp_path):
    calls = recorder()
    with pytest.raises(augenc.AugencError, match="not finite"):
        augenc.pretrain(config, tmp_path, ["train.loggers=recorder", "train.lr=1e30"])
    assert calls[-1] == ("finish", False)


def test_using_a_run_neither_starts_nor_needs_its_loggers(config, tmp_path, monkeypatch):
    calls = recorder()
    run = augenc.pretrain(config, tmp_path / "run", ["train.loggers=recorder"])
    calls.clear()
    augenc.evaluate(run, ["finetune"], overrides=["evaluate.finetune.steps=1"])
    assert not calls
    monkeypatch.setattr(registry, "_registered", {})
    augenc.fit(run, tmp_path / "model", probe=True)


def test_an_ablation_keeps_its_finished_runs_when_loggers_change(config, tmp_path):
    calls, file = recorder(), write_toml(tmp_path / "a.toml", config | {"evaluate": {"protocols": ["knn"]}})
    arguments = "ablate", file, "--out", tmp_path / "out", "--encode", "crop", "--seeds", 1
    assert cli(*arguments).exit_code == 0
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("encoder.safetensors")}
    assert cli(*arguments, "--set", "train.loggers=recorder").exit_code == 0
    assert before == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("encoder.safetensors")}
    assert before and not calls


@pytest.mark.parametrize(
    ("loggers", "message"),
    [
        (["mlflo"], "Did you mean 'mlflow'"),
        (["wandb", "wandb"], "listed twice"),
        ([{"name": "wandb", "api_key": SECRET}], "train.loggers.wandb.api_key: unknown key"),
        ([{"name": "mlflow", "uri": f"https://me:{SECRET}@tracker.invalid"}], "MLFLOW_TRACKING_URI"),
    ],
)
def test_mistakes_in_the_list_are_refused(config, loggers, message):
    with pytest.raises(augenc.AugencError, match=message) as caught:
        augenc.load_config(config, {"train.loggers": loggers})
    assert SECRET not in str(caught.value)


def test_a_missing_package_stops_the_run_before_it_begins(config, tmp_path):
    augenc.register(type("Needy", (augenc.Logger,), {"name": "needy", "packages": ("no_such_tracker",)}))
    with pytest.raises(augenc.AugencError, match=r"'needy' needs .* pip install no_such_tracker"):
        augenc.pretrain(config, tmp_path / "run", ["train.loggers=needy"])
    assert not (tmp_path / "run").exists()


def test_loggers_are_listed_and_in_the_schema():
    listed = json.loads(cli("list-plugins", "--kind", "loggers", "--json").stdout)
    assert [row["name"] for row in listed] == ["mlflow", "tensorboard", "wandb"]
    schema = jsonschema.Draft202012Validator(augenc.config_schema())
    assert schema.is_valid({"train": {"loggers": ["tensorboard", {"name": "mlflow", "experiment": "x"}]}})
    assert not schema.is_valid({"train": {"loggers": [{"name": "mlflow", "project": "x"}]}})


def test_tensorboard_holds_each_value_once(config, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = pause_and_resume(config, tmp_path, "tensorboard")
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    found = [((e.step, name), e.value) for name in events.Tags()["scalars"] for e in events.Scalars(name)]
    assert dict(found) == pytest.approx(logged(run)) and len(found) == len(logged(run))


@pytest.mark.slow
def test_mlflow_continues_one_run(config, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    uri = f"sqlite:///{tmp_path / 'mlflow.db'}"
    monkeypatch.chdir(tmp_path)
    run = pause_and_resume(config, tmp_path / "run", {"name": "mlflow", "experiment": "x", "uri": uri})
    client = MlflowClient(uri)
    (tracked,) = client.search_runs([client.get_experiment_by_name("x").experiment_id])
    history = [m for name in tracked.data.metrics for m in client.get_metric_history(tracked.info.run_id, name)]
    assert {(metric.step, metric.key): metric.value for metric in history} == logged(run)
    assert (tracked.info.status, tracked.info.run_name) == ("FINISHED", "run")
    assert tracked.data.params["augmentations.crop.encode"] == "True"


def wandb_records(file):
    """Its log is in LevelDB's format: after a header, blocks of 32 KiB with chunks of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pending = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, length, part = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
        if part in (1, 4):  # whole, or last
            yield Record.FromString(pending)
            pending = b""
        at += left if (left := -at % 32768) < 7 else 0


@pytest.mark.slow
def test_wandb_continues_one_run_and_keeps_no_key(config, tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    run = pause_and_resume(config, tmp_path / "run", {"name": "wandb", "project": "x", "mode": "offline"})
    wandb.teardown()
    records = [record for file in run.glob("wandb/offline-run-*/*.wandb") for record in wandb_records(file)]
    starts = [record.run for record in records if record.HasField("run")]
    assert {(start.run_id, start.project) for start in starts} == {((run / "wandb" / "run_id").read_text(), "x")}
    assert {item.key: json.loads(item.value_json) for item in starts[0].config.update}["backbone"]["width"] == 4
    found = {
        (record.history.step.num, item.key or item.nested_key[0]): json.loads(item.value_json)
        for record in records
        for item in record.history.item
    }
    assert {key: value for key, value in found.items() if not key[1].startswith("_")} == logged(run)
    assert not [file for file in run.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
