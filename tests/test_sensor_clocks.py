"""Clocks from one row an hour to 20 kHz: the right time, or a question."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import augenc
from augenc.data.opening import with_guesses
from augenc.modalities.sensor.table import SensorTable, TableOptions
from augenc.plugin.registry import Registry

ROWS = np.arange(600)


def dataset(folder, clock, name="time", values=None, **options):
    values = np.sin(np.arange(len(clock))) if values is None else values
    pd.DataFrame({name: clock, "x": values}).to_csv(folder / "a.csv", index=False)
    return SensorTable(TableOptions(path=folder / "a.csv", cache_gb=0, **options), Registry())


def unit_for_init(data):
    return data.suggested_keys()["time_unit"][0]


def opened(data):
    return with_guesses(data).open()


@pytest.mark.parametrize("clock", [ROWS * 15, ROWS * 30, ROWS * 60, ROWS * 3600, 45_000 + ROWS / 24, 1.7e9 + ROWS * 20])
def test_steps_that_may_be_a_slow_loggers_are_asked_about(tmp_path, clock):
    for read in (unit_for_init, opened):
        with pytest.raises(augenc.AugencError, match=r"data\.time_unit"):
            read(dataset(tmp_path, clock))


@pytest.mark.parametrize(
    ("clock", "unit"),
    [(ROWS * 20, "ms"), ((ROWS * 1000 / 30).round(), "ms"), (1.7e9 + ROWS * 60, "s"), (1.7e12 + ROWS * 3.6e6, "ms")],
)
def test_usual_rates_and_epoch_times_need_no_question(tmp_path, clock, unit):
    assert unit_for_init(dataset(tmp_path, clock)) == unit


@pytest.mark.parametrize(
    ("rate", "form"),
    [
        (50, "10:00:{s:02}:{ms}"),
        (50, "10:00:{s:02}:{ms:02}"),
        (50, "10:00:{s:02}:{ms:03}"),
        (50, "2025-03-05 10:00:{s:02}:{ms}"),
        (50, "10:00:{s:02}.{ms}"),
        (50, "10:00:{s:02}.{decimals}"),
        (50, "10:00:{s:02}:{hundredths:02}"),
        (25, "10:00:{s:02}:{frame:02}"),
    ],
)
def test_the_digits_after_the_seconds(tmp_path, rate, form):
    parts = [divmod(row * 1000 // rate, 1000) for row in ROWS]
    clock = [
        form.format(s=s, ms=ms, hundredths=ms // 10, frame=ms // 40, decimals=f"{ms:03}".rstrip("0") or 0)
        for s, ms in parts
    ]
    (recording,) = with_guesses(dataset(tmp_path, clock)).recordings()
    np.testing.assert_allclose(recording.streams[0].times, ROWS / rate, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "clock", "options", "message"),
    [
        ("time_s", ROWS / 100, {"source_rate": 50}, "recorded at 100 Hz"),
        ("time (min)", ROWS / 3000, {"time_unit": "s"}, "counts in min"),
        ("time", ROWS / 50, {"time_unit": "ms", "time_column": "time"}, "counts in s"),
        ("y", np.cos(ROWS), {}, r"data\.source_rate"),
        ("patient", np.repeat(np.arange(20) * 10, 100), {}, r"data\.source_rate"),
    ],
)
def test_a_config_does_not_silently_overrule_or_invent_a_clock(tmp_path, name, clock, options, message):
    with pytest.raises(augenc.AugencError, match=message):
        opened(dataset(tmp_path, clock, name, **options))


@pytest.mark.slow
@settings(max_examples=15)
@given(
    rate=st.sampled_from([1 / 3600, 1 / 60, 10, 128, 1000, 12_000, 20_000]),
    decimals=st.sampled_from([3, 4, 5, 6]),
    share=st.floats(0.02, 0.2),
)
def test_a_tone_survives_any_rate_and_rounded_stamps(tmp_path_factory, rate, decimals, share):
    rows = np.arange(4000)
    clock, tone = (rows / rate).round(decimals), np.sin(2 * np.pi * share * rows)
    (segment,) = with_guesses(dataset(tmp_path_factory.mktemp("t"), clock, values=tone, rate=rate)).resampled.segments
    spectrum = np.abs(np.fft.rfft(segment.signal[:, 0], 40_000))
    assert len(segment.signal) == pytest.approx(4000, abs=10)
    assert spectrum.argmax() / 40_000 == pytest.approx(share, rel=0.01)
    assert spectrum.max() / 2000 > 0.8
