"""`init` takes a series' rate and window from its spectrum and its rhythms."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import augenc
from augenc.experiments import first_config
from augenc.modalities.sensor.table import TableOptions
from augenc.setup.timing import LONGEST_WINDOW, Pieces, timing_of


def tone(hertz, noise=0.3):
    return lambda t, rng: np.sin(2 * np.pi * (hertz * t + rng.random())) + rng.normal(0, noise, len(t))


def bursts(hertz, carrier):
    return lambda t, rng: (1 + 0.8 * tone(hertz, 0)(t, rng)) * tone(carrier)(t, rng)


def knocks(hertz):
    """A bearing at 12 kHz: each knock rings at 3 kHz. All rates of knocking have the same power."""

    def signal(t, rng):
        hits = np.diff(np.floor(hertz * t + rng.random()), prepend=0)
        ringing = lfilter([1], [1, 0, 0.86], hits)
        return ringing / ringing.std() + rng.normal(0, 0.7, len(t))

    return signal


def timing(signals, rate, seconds):
    rng, t = np.random.default_rng(0), np.arange(round(rate * seconds)) / rate
    return timing_of(Pieces([[signal(t, rng)[:, None] for _ in range(4)] for signal in signals], rate, len(t)))


def written(folder, signals, rate, seconds, subjects=4):
    """A table for each subject, with one stretch of each class."""
    rng, t = np.random.default_rng(0), np.arange(round(rate * seconds)) / rate
    folder.mkdir()
    for subject in range(subjects):
        parts = [pd.DataFrame({"x": signal(t, rng), "label": f"c{n}"}) for n, signal in enumerate(signals)]
        table = pd.concat(parts).assign(subject=f"s{subject}", split="train" if subject else "test")
        table.assign(time_s=np.arange(len(table)) / rate).to_parquet(folder / f"s{subject}.parquet")
    return folder


def first_try(data, overrides=()):
    """The text of `init`'s config, and what it scores after one step."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(first_config, "seconds_per_step", lambda *_: 1000)
        config = augenc.init(data, data.parent / "config.toml", overrides)
    run = augenc.pretrain(config, data.parent / "run", {"backbone.width": 8, "train.batch_size": 4})
    return config.read_text(), augenc.evaluate(run, ["linear"], baseline=False)["linear"]["top1"]


def test_muscles_at_200_hz_keep_their_rate_and_their_score(tmp_path):
    text, score = first_try(written(tmp_path / "data", [tone(45), tone(75)], 200, 10))
    assert (tomllib.loads(text)["data"]["rate"], score) == (200, 1)
    assert "A rate of 200 Hz keeps the whole spectrum." in text


@pytest.mark.slow
def test_vibration_at_12_khz_gets_windows_of_many_knocks(tmp_path):
    text, score = first_try(written(tmp_path / "data", [knocks(107), knocks(141), knocks(162)], 12_000, 1.5))
    data = tomllib.loads(text)["data"]
    assert data["rate"] == 12_000 and data["window"] / data["rate"] > 10 / 107
    assert score == 1


@pytest.mark.slow
@settings(max_examples=5)
@example(rate=10, share=0.1)
@example(rate=20_000, share=0.2)
@example(rate=20_000, share=2e-4)
@given(rate=st.floats(10, 20_000), share=st.sampled_from([0.001, 0.01, 0.05, 0.2]))
def test_a_planted_tone_keeps_its_score_at_any_rate(tmp_path_factory, rate, share):
    signals, samples = [tone(share * rate), tone(2 * share * rate)], max(2000, 16 / share)
    assert first_try(written(tmp_path_factory.mktemp("tones") / "data", signals, rate, samples / rate))[1] > 0.95


@given(rate=st.floats(10, 20_000), share=st.floats(-3, -0.7).map(lambda power: 10**power), noise=st.floats(0.01, 1))
def test_the_rate_keeps_a_tone_and_the_window_holds_it(rate, share, noise):
    hertz = share * rate
    found = timing([tone(hertz, noise), tone(2 * hertz, noise)], rate, max(4000, 30 / share) / rate)
    assert 2 * hertz <= 0.43 * found.rate <= 0.43 * rate
    assert found.window / found.rate > 1 / (2 * hertz) and 100 <= found.window <= LONGEST_WINDOW


def test_a_faint_fast_tone_is_kept_beside_a_strong_slow_one():
    def trembling(hertz):
        return lambda t, rng: tone(1.5, 0.05)(t, rng) + 0.1 * tone(hertz, 0)(t, rng)

    assert timing([trembling(70), trembling(120)], 400, 20).rate == 400
    assert timing([tone(1.5, 0.05), tone(2, 0.05)], 400, 20).rate == 50


def test_slow_bursts_of_a_fast_tone_get_a_window_that_holds_them():
    found = timing([bursts(0.3, 40), bursts(0.4, 40)], 200, 60)
    assert found.rate >= 100 and found.window / found.rate > 1 / 0.3
    assert found.rhythm == pytest.approx(0.4, rel=0.15)


def test_the_share_of_the_power_that_is_dropped():
    found = timing([tone(1, 0.5), tone(2, 0.5)], 2000, 20)
    assert found.rate <= 250
    assert found.lost == pytest.approx(0.25 * (1 - found.rate / 2000) / 0.75, abs=0.02)


@pytest.mark.parametrize(
    "signal", [lambda t, rng: rng.normal(size=len(t)), lambda t, rng: 0 * t], ids=["noise", "flat"]
)
def test_without_a_rhythm_the_rate_stays(signal):
    found = timing([signal, signal], 1000, 5)
    assert (found.rate, found.rhythm) == (1000, None)


def test_short_recordings_get_a_window_that_fits(tmp_path):
    text, _ = first_try(written(tmp_path / "data", [tone(5), tone(10)] * 3, 50, 1.2))
    assert tomllib.loads(text)["data"]["window"] == 60


def test_a_rate_that_the_user_gives_is_kept_and_its_loss_is_stated(tmp_path):
    text, _ = first_try(written(tmp_path / "data", [tone(45, 0), tone(75, 0)], 200, 10), {"data.rate": 100})
    assert "A rate of 100 Hz drops the 50.0% of the power that lies above 50 Hz." in text


def test_a_config_without_a_rate_is_refused_where_50_hz_would_lose_the_signal(tmp_path):
    def start(name, hertz, **keys):
        data = {"kind": "sensor_table", "path": written(tmp_path / name, [*map(tone, hertz)], 200, 10), **keys}
        config = {"data": data, "backbone": {"name": "resnet1d", "width": 8}, "augmentations": [{"name": "noise"}]}
        return augenc.load(augenc.pretrain(config, tmp_path / f"{name}.run", {"train.steps": 0})).spec.rate

    with pytest.raises(augenc.AugencError, match=r"recorded at 200 Hz.*data\.rate = 200"):
        start("fast", (45, 75))
    assert start("slow", (2, 4)) == start("chosen", (45, 75), rate=50) == 50


@pytest.mark.parametrize(("rate", "window", "seconds"), [(None, 50, 0.2), (12_000, 1200, 0.05), (1000, 10, 0.02)])
def test_a_gap_of_over_half_a_window_is_not_bridged_by_default(rate, window, seconds):
    assert TableOptions(path=".", rate=rate, window=window).longest_gap == pytest.approx(seconds)
