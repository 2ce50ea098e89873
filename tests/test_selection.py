import json
import shutil
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

import augenc
from augenc.config.resolve import resolve
from augenc.config.states import State, overrides_for
from augenc.data.opening import open_dataset
from augenc.data.uncertainty import INTERVAL_KEYS
from augenc.evaluation.copies import CopyFinder
from augenc.evaluation.divisions import VAL_AND_SUBJECT_FOLDS, divide
from augenc.experiments.greedy import Grid, Tried, search
from augenc.experiments.selection import _Contest
from augenc.experiments.variants import state_options
from augenc.modalities.media.files import MediaFile
from augenc.report.summaries import summary
from augenc.runs.run import Run
from augenc.training.loop import Trainer
from helpers import cli, losses, small_sensor_config, write_toml

LEFT_OUT, IGNORED, ENCODED = State
ALL = [IGNORED, ENCODED, LEFT_OUT]


def grid_of(keys, start=IGNORED, needs_one=True):
    return Grid(dict.fromkeys(keys, start), dict.fromkeys(keys, ALL), needs_one)


def searched(grid, score, warnings=lambda states: [], by_score=True):
    return search(grid, lambda wanted: [Tried(each, score(each), warnings(each)) for each in wanted], by_score)


@given(st.lists(st.permutations([0, 1, 3]), min_size=1, max_size=6), st.sampled_from(ALL))
def test_the_search_finds_the_best_of_independent_effects_at_linear_cost(effects, start):
    worth = {f"a{number}": dict(zip(ALL, each, strict=True)) for number, each in enumerate(effects)}
    ranking = searched(grid_of(worth, start, False), lambda states: sum(worth[k][v] for k, v in states.items()))
    assert ranking[0].score == 3 * len(worth)
    assert len({str(each.states) for each in ranking}) == len(ranking) <= 5 * len(worth) - 2


@pytest.mark.parametrize(("start", "together"), [(IGNORED, LEFT_OUT), (ENCODED, LEFT_OUT), (IGNORED, ENCODED)])
def test_the_search_finds_a_pair_that_only_helps_together(start, together):
    def score(states):
        cost = {"crop": 20, "jitter": 2, "flip": 1, "gray": 2}
        bonus = 15 * (states["jitter"] == states["gray"] == together)
        return bonus - sum(cost[key] for key, state in states.items() if state != start)

    winner = searched(grid_of(["crop", "jitter", "flip", "gray"], start), score)[0]
    assert winner.states == {"crop": start, "jitter": together, "flip": start, "gray": together}


def test_a_tie_keeps_the_config_a_warning_outweighs_only_a_small_lead_and_one_augmentation_stays():
    grid = grid_of("ab")
    assert searched(grid, lambda states: 0)[0].states == grid.start

    def winner(lead):
        return searched(grid, lambda s: lead * (s["a"] == ENCODED), lambda s: ["shortcut"] * (s["a"] == ENCODED))[0]

    assert winner(0.01).states == grid.start and winner(0.05).warnings
    assert searched(grid, lambda states: list(states.values()).count(LEFT_OUT))[0].score == 1
    assert grid.size == sum(grid.allows(dict(zip("ab", each, strict=True))) for each in product(ALL, ALL)) == 8


def test_without_labels_only_the_augmentation_that_a_warning_names_is_changed():
    def score(states):
        return list(states.values()).count(LEFT_OUT)

    grid = grid_of("abc", ENCODED)
    assert len(searched(grid, score, by_score=False)) == 1
    ranking = searched(grid, score, lambda states: ["'b' is a shortcut"] * (states["b"] == ENCODED), by_score=False)
    assert ranking[0].states == {"a": ENCODED, "b": IGNORED, "c": ENCODED} and len(ranking) == 3


@pytest.fixture
def sensor_config(sensor_files):
    config = small_sensor_config(sensor_files) | {"augmentations": [{"name": "noise"}, {"name": "scaling"}]}
    return config | {"train": config["train"] | {"steps": 10}}


def test_the_states_follow_the_plugin_the_objective_and_the_config(sensor_config, caplog):
    @augenc.register
    class Gain(augenc.Augmentation):
        name = "gain"

        def sample(self, shape, rng):
            return {"gain": torch.rand(shape.batch, 1, 1, generator=rng)}

        def apply(self, x, params):
            return x * params["gain"]

    @augenc.register
    class OwnP(Gain):
        name = "own_p"

        class Options(augenc.Options):
            p: float = Field(0.3, ge=0)

    sensor_config["augmentations"] += [{"name": "gain"}, {"name": "own_p"}, {"name": "rms"}]
    config, registry = resolve(sensor_config, ["augmentations.scaling.p=0"])
    options = state_options(config, registry)
    assert list(options) == ["noise", "own_p", "rms"] and LEFT_OUT in options["rms"]
    assert options["noise"] == ALL and options["own_p"] == [IGNORED, LEFT_OUT]
    assert "Leaving out 'gain' is not tried" in caplog.text and "`identity`" in caplog.text
    assert state_options(config, registry, ["scaling"]) == {"scaling": ALL}
    changed = augenc.load_config(config, overrides_for({"scaling": ENCODED, "own_p": LEFT_OUT}, config, registry))
    assert [(c.p, c.encode) for c in changed.augmentations[1:4:2]] == [(1, True), (0, False)]
    supervised = resolve(config, ["objective.name=supervised"])
    assert state_options(*supervised, ["noise"]) == {"noise": [IGNORED, LEFT_OUT]}


@pytest.mark.parametrize(
    ("leads", "seeds", "is_taken"),
    [
        ([0.2, 0.21, 0.19], 3, True),
        ([0.1, 0.2, 0.06, 0.12], 4, True),  # three seeds give 0.12 ± 0.18, and four 0.12 ± 0.09
        ([0.2, -0.1, -0.15], 3, False),  # the first was luck
        ([0.2, -0.1, 0.1, -0.1, 0.1], 5, False),
        ([0.01] * 5, 5, False),  # steady, but within what the samples can tell
    ],
)
def test_the_config_changes_only_once_seeds_and_samples_tell_the_leader_from_it(
    leads, seeds, is_taken, sensor_config, tmp_path, monkeypatch
):
    def judge(self, wanted, repeat=0):
        scores = [0.6 + leads[repeat] * (states["noise"] == LEFT_OUT) for states in wanted]
        around = [[score - 0.02, score + 0.02] for score in scores]
        return [
            Tried(states, score, [], {"top1": score, "macro_f1": score} | dict.fromkeys(INTERVAL_KEYS.values(), ends))
            for states, score, ends in zip(wanted, scores, around, strict=True)
        ]

    monkeypatch.setattr(_Contest, "judge", judge)
    monkeypatch.setattr(_Contest, "comparisons", lambda *_: {})
    report = augenc.select(sensor_config, tmp_path, encode=["noise"])
    assert len(report["duel"]["values"]) == seeds and report["steps"] == 10 * (3 + 2 * (seeds - 1))
    assert augenc.load_config(tmp_path / "best.toml").augmentations[0].p == (0 if is_taken else 1)
    verdict = " ".join(summary(report)[1])
    assert ("is better than your config" in verdict) == is_taken != ("The config stays as it is" in verdict)


@pytest.mark.slow
def test_select_trains_each_candidate_as_pretrain_would_and_continues(sensor_config, tmp_path, monkeypatch):
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, *arguments: steps.append(arguments[1]) or step(self, *arguments))
    arguments = "select", write_toml(tmp_path / "c.toml", sensor_config), "--out", (out := tmp_path / "out")
    shown = cli(*arguments, "--encode", "noise").stdout
    report = json.loads((out / "results.json").read_text())
    rows = report["rounds"][0]["candidates"]
    assert len(steps) == report["steps"] >= report["grid_steps"] == 30
    assert {row["name"] for row in rows} == {"nothing encoded", "noise", "nothing encoded, without noise"}
    assert augenc.load_config(out / "best.toml").train.steps == 10
    assert "left out" in shown and "<th>left out</th>" in augenc.write_report(out, tmp_path / "p.html").read_text()

    steps.clear()
    assert json.loads(cli(*arguments, "--encode", "noise", "--json").stdout)["rounds"] == report["rounds"]
    assert "other candidates" in cli(*arguments).stderr and not steps
    (own,) = (row for row in rows if row["name"] == "nothing encoded")
    assert losses(out / own["run"]) == losses(augenc.pretrain(sensor_config, tmp_path / "plain"))


def test_known_subjects_of_the_train_split_take_turns_to_be_scored(sensor_run, monkeypatch):
    monkeypatch.setattr("augenc.fitting.tuning.ONE_FOLD_ABOVE", 0)
    run = Run(sensor_run)
    corpus = open_dataset(run.registry, run.record.config.data).open()
    divisions, _ = divide(run, corpus, VAL_AND_SUBJECT_FOLDS, True, CopyFinder(corpus, run.config, run.registry))
    scored = [subject for division in divisions for subject in set(division.test.subjects)]
    assert sorted(scored) == sorted({*corpus.splits["train"].subjects, *corpus.splits["val"].subjects})
    assert len(divisions) > 1 and not any({*each.train.subjects} & {*each.test.subjects} for each in divisions)


def test_select_reads_no_test_file(config, videos, tmp_path, monkeypatch):
    opened, original = [], MediaFile.__init__
    monkeypatch.setattr(
        MediaFile, "__init__", lambda self, path, spec: opened.append(path) or original(self, path, spec)
    )
    assert len(augenc.select(config, tmp_path, encode=["crop"])["rounds"][0]["candidates"]) == 3
    assert opened and not [path for path in opened if path.is_relative_to(videos / "test")]


def test_select_without_labels_keeps_a_healthy_config_and_says_why(config, videos, tmp_path):
    (tmp_path / "flat").mkdir()
    for number, file in enumerate(videos.glob("train/*/*.mp4")):
        shutil.copy(file, tmp_path / "flat" / f"{number}.mp4")
    report = augenc.select(config, tmp_path / "out", {"data.path": tmp_path / "flat"})
    (only,) = report["rounds"][0]["candidates"]
    assert report["measure"] == "effective_rank rank" and only["augmentations"] == report["before"]
    assert "Without labels" in augenc.write_report(tmp_path / "out", tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_minutes_set_the_length_and_several_processes_agree(sensor_config, tmp_path):
    with pytest.raises(augenc.AugencError, match="too few to compare 8"):
        augenc.select(sensor_config, tmp_path / "1", minutes=1e-4)
    one, two = (augenc.select(sensor_config, tmp_path / str(jobs), minutes=60, jobs=jobs) for jobs in (1, 2))
    assert one["rounds"][0]["steps"] == 10
    run = next(row["run"] for row in two["rounds"][0]["candidates"] if row["name"] == "noise")
    assert losses(tmp_path / "2" / run) == pytest.approx(losses(tmp_path / "1" / run), rel=1e-3)


def test_a_folder_of_the_earlier_select_is_reported_and_left_as_it_is(sensor_config, tmp_path):
    rows = [{"name": name, "score": 0.5, "warnings": [], "run": "runs/gone"} for name in ("noise", "nothing encoded")]
    results = {"kind": "selection", "winner": "noise", "measure": "linear top1", "random_init": 0.2, "steps": 40}
    results |= {"grid_steps": 200, "rounds": [{"steps": 20, "candidates": rows}]}
    files = {"results.json": results, "plan.json": {"of": [["nothing encoded", "noise"], None], "steps": [20]}}
    for name, content in {**files, ".select": ""}.items():
        (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(augenc.AugencError, match="Use a new --out"):
        augenc.select(sensor_config, tmp_path, force=True)
    assert files == {name: json.loads((tmp_path / name).read_text()) for name in files}
    assert "The winner is &#39;noise" in augenc.write_report(tmp_path, tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--encode", "nois"], "Did you mean 'noise'"),
        (["--minutes", "0"], "more than 0"),
        (["--set", "augmentations=[]"], "nothing to decide"),
    ],
)
def test_a_bad_selection_is_refused_before_any_work(arguments, message, sensor_config, tmp_path):
    result = cli("select", write_toml(tmp_path / "c.toml", sensor_config), "--out", tmp_path / "out", *arguments)
    assert result.exit_code and message in result.stderr and not (tmp_path / "out").exists()
