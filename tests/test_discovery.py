import json
import sys

import jsonschema
import pytest
import torch

import augenc
from augenc.config.models import AugmentationChoice
from augenc.plugin import component
from augenc.plugin.registry import Registry
from helpers import cli, losses, write_toml

PLUGIN = """
import augenc

class Plugin(augenc.Augmentation):
    name = "{name}"
    {extra}

    def sample(self, shape, rng):
        return {{"add": augenc.uniform(shape.batch, 0, 0.1, rng)}}

    def apply(self, x, params):
        return {result}

    def embedder(self, width):
        return augenc.embedders.Continuous("add", width)
"""
HOOK = "\n@augenc.hookimpl\ndef augenc_augmentations():\n    return [Plugin]\n"


def source(name="mine", extra="", result="x + augenc.per_sample(params['add'], x)"):
    return PLUGIN.format(name=name, extra=extra, result=result)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a distribution on the path, as pip would."""
    site, installed = tmp_path / "site", []
    site.mkdir()

    def install(package, point, code):
        (site / f"{package}.py").write_text(code)
        (info := site / f"{package}-1.2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[augenc]\n{point} = {package}\n")
        monkeypatch.syspath_prepend(site)
        installed.append(package)

    yield install
    for package in installed:
        sys.modules.pop(package, None)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("raise SystemExit('bye')", "bye"),
        ("x = 1", "it has no hook"),
        (source() + HOOK.replace("augmentations", "augmentation"), "unknown hook"),
        (source(extra="contract = 2") + HOOK, "version 2 of the plugin contract"),
        (source(extra="stage = 'output'") + HOOK, "`stage` is 'output'"),
        (source(extra="kinds = ['add']") + HOOK, "must be dicts"),
        (source() + HOOK.replace("[Plugin]", "[3]"), "its hook returned 3"),
    ],
)
def test_a_broken_plugin_stops_only_the_config_that_uses_it(install, config, code, reason, caplog):
    install("broken", "mine", code)
    rows = {row["name"]: row for row in json.loads(cli("list-plugins", "--json").stdout)}
    assert reason in rows["mine"]["error"] and rows["crop"]["error"] is None
    assert "broken:mine" in caplog.text
    assert augenc.inspect(config)["splits"]
    with pytest.raises(augenc.PluginError, match=f"broken:mine.*{reason}"):
        augenc.load_config(config, ["augmentations.mine.name=mine"])


def test_two_claims_to_a_name_have_no_winner(install):
    install("first", "mine", source(result="x + 1") + HOOK)
    install("second", "other", source(result="x + 2") + HOOK)
    with pytest.raises(augenc.PluginError, match="'first:mine' and 'second:mine'"):
        augenc.Views([{"name": "mine"}], "sensor")
    view, _ = augenc.Views([{"name": "second:mine"}], "sensor")(torch.zeros(1, 1, 1))
    assert view.data.item() == 2 and list(view.params) == ["mine"]


def test_a_plugin_hides_a_built_in_of_its_name(tmp_path, caplog):
    (file := tmp_path / "hiding.py").write_text(source("gamma"))
    registry = Registry([file])
    assert registry.find("augmentations", "gamma").__name__ == "Plugin" and "hides the built-in" in caplog.text
    assert registry.find("augmentations", "augenc:gamma").__name__ == "Gamma"
    schema = jsonschema.Draft202012Validator(augenc.config_schema([file]))
    tables = [{"name": name, "power": [1, 2]} for name in ("gamma", "augenc:gamma")]
    assert [schema.is_valid({"augmentations": [table]}) for table in tables] == [False, True]


def test_a_run_of_a_plugin_that_hid_a_built_in_does_not_open_with_the_built_in(config, tmp_path):
    (file := tmp_path / "mine.py").write_text(source("gamma"))
    config["augmentations"].append({"name": "gamma"})
    run = augenc.pretrain(config | {"plugins": [file]}, tmp_path / "run", {"train.steps": 0})
    with pytest.raises(augenc.AugencError, match=r"needs 'gamma' from the plugin file mine\.py"):
        augenc.evaluate(run, ["readability"])


def test_a_plugin_without_modalities_works_on_all_and_in_the_time_stage_on_those_with_time(monkeypatch):
    monkeypatch.setattr(component, "_modalities", dict(component._modalities))
    augenc.register(type("Vectors", (augenc.Modality,), {"name": "vectors", "axes": "C"}))
    for stage, modalities in (("input", {"image", "sensor", "vectors", "video"}), ("time", {"sensor", "video"})):
        augenc.register(type("Plain", (augenc.Augmentation,), {"name": "plain", "stage": stage}))
        listed = set(augenc.list_plugins("plain")[0]["modalities"])
        assert listed & {"image", "sensor", "vectors", "video"} == modalities


def test_a_backbone_may_not_have_an_option_that_augenc_reads():
    class Own(augenc.Backbone):
        name = "own"

        class Options(augenc.Options):
            unfreeze: list[str] = []

    with pytest.raises(augenc.PluginError, match="reads the key 'unfreeze' itself"):
        augenc.check_plugin(Own)


def test_what_a_plugin_prints_stays_out_of_the_json(install):
    install("chatty", "mine", "print('hello')\n" + source() + HOOK)
    assert {"name": "mine", "package": "chatty", "version": "1.2"}.items() <= json.loads(
        cli("list-plugins", "mine", "--json").stdout
    )[0].items()


@pytest.mark.parametrize(
    ("extra", "result", "message"),
    [
        ("", "1 / 0", r"'mine' failed in `apply` \(mine.py, line 12\): ZeroDivisionError"),
        ("", "x[:, 0]", r"'mine' returned float32 \[4, 3, 16, 16\] from `apply`"),
        ("p = 0.5", "x + 1", "'mine' changes its input when it is skipped"),
        ("describe = lambda self, params, shape: [3]", "x", "'mine' returned a description"),
        ("relative = lambda self, a, b: {}", "x", "'mine': .*no relative parameter 'add'"),
    ],
)
def test_a_fault_in_training_names_the_plugin(config, tmp_path, extra, result, message):
    (tmp_path / "mine.py").write_text(source(extra=extra, result=result))
    config["augmentations"].append({"name": "mine", "encode": True})
    with pytest.raises(augenc.PluginError, match=message):
        augenc.pretrain(config | {"plugins": [str(tmp_path / "mine.py")]}, tmp_path / "run")


def test_a_run_opens_without_executing_its_plugin_file(config, videos, tmp_path):
    (tmp_path / "mine.py").write_text(source())
    config["augmentations"].append({"name": "mine", "encode": True})
    run = augenc.pretrain(write_toml(tmp_path / "a.toml", config | {"plugins": ["mine.py"]}), tmp_path / "run")
    assert len(losses(run)) == 4
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    assert augenc.load(run).features == 64
    assert augenc.evaluate(run, ["knn"])["knn"]["top1"] == 1
    assert len(augenc.embed(run, videos / "test")["paths"]) == 6
    assert not (tmp_path / "executed").exists()


@pytest.mark.slow
def test_plugins_without_a_package_work_in_spawned_loader_workers(tmp_path):
    exec(source("notebook") + "augenc.register(Plugin)", {"__name__": "__main__"})
    (tmp_path / "mine.py").write_text(source())
    choices = [AugmentationChoice(name=name) for name in ("notebook", "mine")]
    views = augenc.Views.from_choices(
        choices, augenc.InputSpec(modality="sensor"), Registry([tmp_path / "mine.py"]), seed=0
    )
    batch = torch.zeros(3, 2, 1)
    loader = torch.utils.data.DataLoader(
        [batch], None, collate_fn=views, num_workers=1, multiprocessing_context="spawn"
    )
    ((first, _),) = loader
    assert first.data.equal(views(batch, 0)[0].data) and first.data.all()


def test_a_redefined_class_replaces_the_registered_one():
    for result in ("x + 1", "x + 2"):
        exec(source(result=result) + "augenc.register(Plugin)", {})
    assert augenc.Views([{"name": "mine"}], "sensor")(torch.zeros(1, 1, 1))[0].data.item() == 2
