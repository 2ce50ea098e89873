import math

import pytest
import torch

import augenc
from augenc.objectives.shortcuts import pair_accuracy, shortcut_scores, token_use
from augenc.training.diagnostics import alarms, effective_rank, idle_encodings
from helpers import losses


def information(signal, noisy):
    """In bits, of jointly Gaussian columns."""
    return sum(
        -0.5 * math.log2(1 - torch.corrcoef(torch.stack(pair))[0, 1] ** 2)
        for pair in zip(signal.T, noisy.T, strict=True)
    )


@pytest.mark.parametrize("bits", [1, 3])
@pytest.mark.parametrize("columns", [1, 4])
def test_noisy_parameters_together_tell_the_stated_bits_in_any_unit(bits, columns):
    torch.manual_seed(0)
    first, second = torch.randn(50_000, columns) * 1000, torch.randn(50_000, 1) / 1000
    noisy = augenc.Guards(bits=bits).blur({"a": {"x": first}, "b": {"x": second}})
    assert information(first, noisy["a"]["x"]) + information(second, noisy["b"]["x"]) == pytest.approx(bits, abs=0.06)


def test_categories_constants_and_the_plain_form_stay_exact():
    params = {"flipped": torch.arange(8) % 2, "constant": torch.ones(8), "real": torch.arange(8.0)}
    noisy = augenc.Guards().blur({"a": params})["a"]
    assert [torch.equal(noisy[key], params[key]) for key in params] == [True, True, False]
    assert torch.equal(augenc.Guards(noise=False).blur({"a": params})["a"]["real"], params["real"])


def test_token_dropout_blanks_whole_tokens_and_dropout_single_numbers():
    torch.manual_seed(0)
    whole, single = (augenc.Guards(**{key: 0.25}).thin(torch.ones(4000, 16)) for key in ("token_dropout", "dropout"))
    assert set(whole.sum(dim=1).tolist()) == {0, 16} and whole.mean() == pytest.approx(0.75, abs=0.02)
    assert (single == 0).float().mean() == pytest.approx(0.25, abs=0.02) and not (single == 0).all(dim=1).any()


@pytest.mark.parametrize("guard", ["noise=false", "bits=0.5", "dropout=0.5", "token_dropout=0.5", "invariant=1"])
def test_each_guard_is_set_from_the_config_and_changes_the_loss(guard, config, run, tmp_path):
    assert losses(augenc.pretrain(config, tmp_path, [f"objective.guards.{guard}"]))[0] != losses(run)[0]


def test_the_effective_rank_counts_equal_directions():
    spread = torch.cat([torch.eye(5), -torch.eye(5)]) @ torch.eye(5, 12) + 7
    assert effective_rank(spread) == pytest.approx(5) and effective_rank(torch.full((10, 12), 0.3)) == 0


class Arithmetic:
    """A head that adds its token to the feature's angle: views pair by position alone, if features hold it."""

    encoded = ("shift",)

    def relative(self, first, second):
        return {"shift": {"by": second["shift"]["by"] - first["shift"]["by"]}}

    def tokens(self, relative):
        return relative["shift"]["by"]

    def read(self, features, token):
        return torch.stack([(features - token).cos(), (features - token).sin()], dim=1)


def test_the_shortcut_score_is_one_if_parameters_pair_strangers_and_zero_if_only_content_does():
    a, b, content = torch.rand(3, 400, generator=torch.Generator().manual_seed(0))
    params = {"shift": {"by": a}}, {"shift": {"by": b}}
    assert shortcut_scores(Arithmetic(), a, b, *params)["shift"] > 0.95
    assert abs(shortcut_scores(Arithmetic(), 100 * content, 100 * content, *params)["shift"]) < 0.1


class Named(Arithmetic):
    def tokens(self, relative):
        return {"shift": relative["shift"]["by"][:, None]}

    def read(self, features, tokens):
        return super().read(features, tokens["shift"][:, 0])


def test_a_token_is_used_if_it_improves_the_match_and_the_task_is_easy_if_pairs_match():
    a, b, other = torch.rand(3, 400, generator=torch.Generator().manual_seed(0))
    params = {"shift": {"by": a}}, {"shift": {"by": b}}
    assert token_use(Named(), a, b, *params)["shift"] > 0.95
    assert abs(token_use(Named(), 100 * a, 100 * other, *params)["shift"]) < 0.1
    assert pair_accuracy(Named(), a, b, *params) > 0.9
    assert pair_accuracy(Named(), 100 * a, 100 * other, *params) == pytest.approx(1 / 32, abs=0.02)


def test_a_token_that_pairs_strangers_is_no_alarm_while_the_task_stays_hard():
    assert not alarms([{"shortcut/colour": 0.9, "pair_accuracy": 0.7}] * 5)
    assert list(alarms([{"shortcut/colour": 0.9, "pair_accuracy": 0.9}] * 5)) == ["shortcut/colour"]


def test_an_ignored_token_is_named_once_there_are_enough_readings(config):
    rows = [{"token_use/time_shift": 0.5, "token_use/crop": 0.02}] * 20
    applied, left_out = (augenc.load_config(config, {"augmentations.crop.p": p}) for p in (1, 0))
    (message,) = idle_encodings(rows, applied)
    assert "ignores the token of 'crop'" in message
    assert not idle_encodings(rows[1:], applied) and not idle_encodings(rows, left_out)


def test_an_alarm_needs_several_readings_and_names_the_encoding_and_the_fix():
    calm = {"loss": 1.0, "shortcut/crop": 0.1, "shortcut/time": 0.1, "effective_rank": 20.0}
    assert not alarms([calm] * 9 + [calm | {"shortcut/crop": 1.0}])
    (message,) = alarms([calm] + [calm | {"shortcut/crop": 0.8}] * 5).values()
    assert "'crop'" in message and "augmentations.crop.encode = false" in message
    assert "collapsed" in alarms([calm | {"effective_rank": 1.2}] * 5)["effective_rank"]


def test_training_warns_once_when_the_features_collapse(config, tmp_path, caplog):
    class Blackout(augenc.Augmentation):
        name = "blackout"

        def sample(self, shape, rng):
            return {}

        def apply(self, x, params):
            return x * 0

    augenc.register(Blackout)
    config["train"]["batch_size"] = 9
    augenc.pretrain(config, tmp_path, ["augmentations.blackout.name=blackout", "train.steps=8"])
    assert caplog.text.count("The features have collapsed") == 1


class Declared(augenc.Augmentation):
    name = "declared"
    kinds = {"flag": "whole", "choice": "categorical", "turn": "angle", "pixels": "continuous"}
    periods = {"turn": 360}


def test_the_declared_kind_decides_over_the_dtype():
    torch.manual_seed(0)
    flags = torch.arange(1000) % 3 - 1
    params = {"flag": flags.float(), "choice": flags.float(), "pixels": flags, "turn": 180 + 5 * torch.randn(1000)}
    noisy = augenc.Guards(bits=30).blur({"a": params}, {"a": Declared(None, None)})["a"]
    assert [noisy[key].equal(params[key]) for key in params] == [True, True, False, False]
    assert noisy["turn"].abs().max() <= 180 and ((noisy["turn"] - params["turn"]).deg2rad().cos() > 0.999).all()


@pytest.mark.parametrize(
    ("table", "exact"),
    [
        ({"name": "grayscale"}, ["gray"]),
        ({"name": "kornia/RandomRotation", "degrees": 30}, ["applied"]),
        ({"name": "kornia/RandomChannelShuffle"}, ["applied", "channels"]),
    ],
)
def test_flags_and_choices_reach_the_embedder_exact(table, exact):
    views = augenc.Views([table | {"encode": True, "p": 0.5}], "image")
    head, seen = augenc.Head(4, views.encoded), []
    first, second = (view.params for view in views(torch.rand(64, 3, 8, 8)))
    head.tokens = lambda relative, real=head.tokens: seen.append(relative) or real(relative)
    augenc.cate_loss(head, *torch.randn(2, 64, 4), first, second, symmetric=False)
    (true,), (given,) = head.relative(first, second).values(), seen[0].values()
    assert [key for key in true if given[key][64:].equal(true[key])] == exact
