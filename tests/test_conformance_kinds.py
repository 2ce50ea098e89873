"""The checks of backbones, objectives, data sets and modalities, each against a planted fault."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pydantic import ConfigDict, Field
from torch import nn

import augenc
from augenc.authoring.conformance import CHECKS
from augenc.data.whole_files import Files
from augenc.models.backbone import ParameterGroup
from augenc.plugin import component as contracts
from helpers import cli

EXAMPLES = Path(__file__).parent.parent / "examples" / "plugins"


class Sound(augenc.Modality):
    name = "test_sound"
    axes = "TC"
    suffixes = {".npy"}
    starter = {"data": {"kind": "files", "modality": name, "window": 40}, "augmentation": "loud", "backbone": "net"}

    def read(self, file):
        return np.load(file), 8000

    def specimen(self):
        return augenc.InputSpec(modality=self.name, channels=1, frames=80, rate=8000)

    def write_samples(self, folder):
        for number in range(20):
            (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
            np.save(folder / str(number % 2) / f"{number}.npy", np.random.default_rng(number).normal(size=(60, 1)))


class Loud(augenc.Augmentation):
    name = "loud"
    modalities = {"test_sound", "not_installed"}

    def sample(self, shape, rng):
        return {"gain": augenc.uniform(shape.batch, 0, self.spec.rate / 1000, rng)}

    def apply(self, x, params):
        return x * (1 + params["gain"][:, None, None])


class Net(augenc.Backbone):
    name = "net"
    modalities = {"test_sound"}
    features = 4

    def __init__(self, options, spec):
        super().__init__(options, spec)
        self.layers = nn.Sequential(nn.Conv1d(spec.channels, 4, 3), nn.BatchNorm1d(4), nn.Conv1d(4, 4, 3))
        self.prepare()

    def prepare(self):
        pass

    def finish(self, features):
        return features

    def forward(self, x):
        return self.finish(self.layers(x.mT).relu().mean(dim=2))

    def ordered_blocks(self):
        return list(self.layers)

    def parameter_groups(self):
        return [ParameterGroup(self.layers[0].parameters(), 0.1)]

    def feature_points(self):
        return augenc.stage_points([(self.layers, [self.layers[1]])])


class Pull(augenc.FeatureObjective):
    name = "pull"
    modalities = {"test_sound"}
    takes_encodings = False

    def __init__(self, options, encoder, views, classes):
        super().__init__(options, encoder, views, classes)
        self.register_buffer("weight", torch.ones(()))
        self.prepare(encoder, views)

    def prepare(self, encoder, views):
        pass

    def loss(self, features, draws, labels):
        return {"loss": self.weight * augenc.info_nce(*features)}

    def after_step(self, progress):
        self.weight += 1


class Sounds(Files):
    name = "sounds"

    def open(self, test=True):
        return self.change(super().open(test))

    def change(self, corpus):
        return corpus


class ArrayOptions(augenc.Options):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    table: np.ndarray = np.zeros(2)


class ForgetfulOptions(Files.Options):
    salt: float = Field(default_factory=random.random, exclude=True)


@pytest.fixture(autouse=True)
def _sound(monkeypatch):
    monkeypatch.setattr(contracts, "_modalities", dict(contracts._modalities))
    for component in (Sound, Loud, Net):
        augenc.register(component)


@pytest.fixture
def check(tmp_path):
    def run(component):
        Sound().write_samples(tmp_path)
        options = {"path": tmp_path, "modality": Sound.name, "window": 40} if component.kind == "datasets" else {}
        return augenc.check_plugin(component, options)

    return run


def holding(**makers):
    return {"prepare": lambda self, *_: [setattr(self, name, make(self)) for name, make in makers.items()]}


def losing(loss):
    return {"loss": lambda self, features, draws, labels: {"loss": loss(*features, labels)}}


def training_on(change):
    return {"change": lambda self, c: replace(c, splits=c.splits | {"train": change(c.splits["train"], c)})}


def shuffled(samples, _):
    return samples.subset(torch.tensor(random.sample(range(len(samples)), len(samples))))


def one_subject(self, corpus):
    return replace(corpus, splits={k: replace(s, subjects=np.full(len(s), "ann")) for k, s in corpus.splits.items()})


def two_channels(self):
    return Files.spec(self).model_copy(update={"channels": 2})


def open_as_two_channels(self, test=True):
    return replace(Files(self.options, self.registry).open(test), spec=self.spec())


def plain_weight(self, *_):
    del self.weight
    self.weight = 1.0


ENCODING = {
    "prepare": lambda s, encoder, views: setattr(s, "head", augenc.Head(encoder.features, views.encoded)),
    "loss": lambda s, f, d, labels: {"loss": s.head(f[0], s.head.relative(d[0].params, d[1].params))[:, 0].mean()},
}
HEAD_WITHOUT_TOKENS = {
    "takes_encodings": True,
    "prepare": lambda s, encoder, views: setattr(s, "head", augenc.Head(encoder.features)),
    "loss": lambda s, f, d, labels: {"loss": s.head(f[0])[:, 0].mean()},
}
KEPT_GROUPS = holding(groups=Net.parameter_groups) | {"parameter_groups": lambda s: s.groups}

FAULTS = [
    (Net, "features", "`features` is 8", {"features": 8}),
    (Net, "features", "squeeze", {"finish": lambda s, f: f.squeeze()}),
    (Net, "features", "NaN", {"finish": lambda s, f: (-1 - f).log()}),
    (Net, "normalization", "torch.full((1,), 0.45)", {"normalization": (0.5, 0.5)}),
    (Net, "eval_is_repeatable", "self.training", {"finish": lambda s, f: F.dropout(f)}),
    (Net, "samples_are_independent", "over the batch", {"finish": lambda s, f: f - f.mean(dim=0)}),
    (Net, "gradients", "spare.weight", holding(spare=lambda s: nn.Linear(1, 1))),
    (Net, "gradients", "layers.0.weight", {"finish": lambda s, f: f.detach()}),
    (Net, "state_is_saved", "register_buffer", holding(m=lambda s: torch.rand(4)) | {"finish": lambda s, f: f * s.m}),
    (Net, "blocks", "No block holds layers.1", {"ordered_blocks": lambda s: list(s.layers)[::2]}),
    (Net, "blocks", "another order", {"ordered_blocks": lambda s: list(s.layers)[::-1]}),
    (Net, "blocks", "within another", {"ordered_blocks": lambda s: [s.layers, s.layers[0]]}),
    (Net, "blocks", "never calls", {"ordered_blocks": lambda s: [s.layers[:2]]}),
    (Net, "parameter_groups", "not modules", {"parameter_groups": lambda s: [ParameterGroup(s.layers)]}),
    (Net, "parameter_groups", "misses parameters", KEPT_GROUPS),
    (Net, "feature_points", "No feature maps", {"feature_points": lambda s: augenc.stage_points([(nn.ReLU(), [])])}),
    (Net, "options_survive_json", "JSON", {"Options": ArrayOptions}),
    (Pull, "loss", "is nan", losing(lambda a, b, _: (-a.square().sum()).log())),
    (Pull, "loss", "mean()", losing(lambda a, b, _: a - b)),
    (Pull, "gradients", "reaches the encoder", losing(lambda a, b, _: (a - b).detach().square().mean())),
    (Pull, "gradients", "under roots", losing(lambda a, b, _: (a - a.detach()).square().sum().sqrt())),
    (Pull, "gradients", "spare.weight", holding(spare=lambda s: nn.Linear(1, 1))),
    (Pull, "labels", "needs_labels = True", losing(lambda a, b, labels: F.cross_entropy(a, labels))),
    (Pull, "takes_encodings", "Pass views.encoded", HEAD_WITHOUT_TOKENS),
    (Pull, "takes_encodings", "takes_encodings = True", ENCODING),
    (Pull, "resumes_exactly", "register_buffer", {"prepare": plain_weight}),
    (Pull, "options_survive_json", "JSON", {"Options": ArrayOptions}),
    (Sounds, "opens", "1 labels", training_on(lambda s, _: replace(s, labels=s.labels[:1]))),
    (Sounds, "labels", "Count from 0", training_on(lambda s, _: replace(s, labels=s.labels + 1))),
    (Sounds, "shapes", "[40, 2]", {"spec": two_channels, "open": open_as_two_channels}),
    (Sounds, "opens_alike", "train differs", training_on(shuffled)),
    (Sounds, "splits_are_apart", "subjects ann", {"change": one_subject}),
    (Sounds, "splits_are_apart", "both train and val", training_on(lambda _, corpus: corpus.splits["val"])),
    (Sounds, "test_is_withheld", "returned test samples", {"open": lambda s, test=True: Files.open(s)}),
    (Sounds, "options_survive_json", "JSON", {"Options": ForgetfulOptions}),
    (Sound, "specimen", "Set `frames`", {"specimen": lambda s: augenc.InputSpec(modality=s.name)}),
    (Sound, "suffixes", "with dots", {"suffixes": {"npy"}}),
    (Sound, "drawing", "empty", {"draw": lambda s, axes, sample, spec: None}),
    (Sound, "reader", "60 channels as TC", {"read": lambda s, file: (np.load(file).T, 8000)}),
    (Sound, "reader", "a pair", {"read": lambda s, file: np.load(file)}),
    (Sound, "starter", "'tiny3d' works on video", {"starter": Sound.starter | {"backbone": "tiny3d"}}),
]


@pytest.mark.parametrize(
    ("base", "name", "message", "members"), FAULTS, ids=[f"{b.kind}-{n}-{m}" for b, n, m, _ in FAULTS]
)
def test_a_planted_fault_fails_its_check_first(check, base, name, message, members):
    failures = [result for result in check(type("Faulty", (base,), members)) if result.status == "failed"]
    assert failures[0].check == name and message in failures[0].message, failures


@pytest.mark.parametrize("base", [Net, Pull, Sounds, Sound])
def test_every_check_has_a_fault_and_the_sound_plugin_has_none(check, base):
    assert {name for other, name, _, _ in FAULTS if other is base} == set(CHECKS[base.kind])
    assert [result for result in check(base) if result.status != "passed"] == []


def built_ins():
    for kind in ("backbones", "objectives", "modalities"):
        for name in (row["name"] for row in augenc.list_plugins(kind=kind) if row["package"] == "augenc"):
            if name != "module":
                yield kind, name


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), list(built_ins()))
def test_built_ins_conform(kind, name):
    options = {"width": 4} if name.startswith("slow") else {}
    if kind == "objectives" and name != "cate":  # they differ from cate in nothing that depends on the modality
        options = {"specimen": {"modality": "sensor"}}
    results = augenc.check_plugin({"timm": "timm/test_resnet"}.get(name, name), options, kind=kind)
    assert results[0].status == "passed" and [result for result in results if result.status == "failed"] == []


@pytest.mark.slow
def test_built_in_data_sets_conform(videos, sensor_files):
    augenc.assert_conforms("folder", path=videos, frames=4, size=16)
    augenc.assert_conforms("sensor_table", path=sensor_files)


@pytest.mark.parametrize(("name", "file"), [("flat", "other_hooks"), ("headless", "other_hooks"), ("my_byol", "byol")])
def test_the_examples_conform(name, file):
    on_images = "--set", "specimen.modality=image"
    assert cli("check-plugin", name, "--plugin", EXAMPLES / f"{file}.py", *on_images).exit_code == 0


def test_a_data_set_without_files_is_skipped_and_no_assertion_passes_on_that():
    rows = json.loads(cli("check-plugin", "folder", "--json").stdout)
    assert {(row["status"], row["message"]) for row in rows} == {("skipped", "it needs data: give --set path=...")}
    with pytest.raises(AssertionError, match="Nothing was checked"):
        augenc.assert_conforms("folder")


def test_an_augmentation_is_tried_on_a_plugins_modality_and_a_missing_one_is_passed_over():
    augenc.assert_conforms("loud")
    with pytest.raises(AssertionError, match="On test_sound data"):
        augenc.assert_conforms(type("Faulty", (Loud,), {"apply": lambda self, x, params: x.mT}))


def test_a_shared_name_means_the_augmentation_unless_the_kind_is_given():
    augenc.register(type("Namesake", (Net,), {"name": "loud"}))
    for arguments, first in (((), "shapes"), (("--kind", "backbones"), "features")):
        assert json.loads(cli("check-plugin", "loud", "--json", *arguments).stdout)[0]["check"] == first


def test_the_specimen_can_be_changed():
    fixed = type("Fixed", (Net,), {"forward": lambda self, x: Net.forward(self, x.reshape(len(x), 100, 1))})
    assert augenc.check_plugin(fixed)[0].status == "failed"
    augenc.assert_conforms(fixed, specimen={"frames": 100})
