"""examples/augenc-audio, installed and used as its README says."""

import json
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import torch

import augenc
from helpers import cli, losses

PACKAGE = Path(__file__).parent.parent / "examples" / "augenc-audio"
RATE = 8000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", target, PACKAGE]
    subprocess.run(pip, check=True)
    return target


@pytest.fixture(autouse=True)
def audio(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    from augenc_audio.modality import Audio

    return Audio()


def tone(hertz, rate=RATE, seconds=1):
    return (0.25 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)).astype(np.float32)


def loudest_hertz(sound, rate):
    return np.abs(np.fft.rfft(np.ravel(sound))).argmax() * rate / len(sound)


def write_sound(file, codec, channels, rate):
    layout = "mono" if len(channels) == 1 else "stereo"
    with av.open(f"file:{file}", "w") as container:
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.stack(channels), "fltp", layout)
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode()])


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.wav", "pcm_u8", 8000),
        ("take:1.wav", "pcm_s24le", 96000),
        ("a.flac", "flac", 22050),
        ("a.mp3", "mp3", 44100),
        ("a.ogg", "libopus", 48000),
        ("a.m4a", "aac", 32000),
    ],
)
def test_each_format_is_read_as_the_mean_of_its_channels(audio, tmp_path, monkeypatch, name, codec, rate):
    monkeypatch.chdir(tmp_path)
    write_sound(name, codec, [tone(440, rate), 0 * tone(440, rate)], rate)
    sound, found = audio.read(Path(name))
    assert found == rate and sound.shape == (pytest.approx(rate, rel=0.1), 1)  # lossy formats add padding
    assert loudest_hertz(sound, rate) == pytest.approx(440, abs=2)
    assert sound.std() == pytest.approx(0.125 / 2**0.5, rel=0.1)


def test_a_file_without_sound_is_refused_with_the_reason(audio, videos, tmp_path):
    (tmp_path / "text.wav").write_text("not a sound")
    with pytest.raises(augenc.AugencError, match="cannot be decoded"):
        audio.read(tmp_path / "text.wav")
    with pytest.raises(augenc.AugencError, match="no sound track"):
        audio.read(next(videos.rglob("*.mp4")))


def one_view(name, sound):
    view = augenc.Views([{"name": name}], "audio", frames=4000, rate=RATE)(torch.tensor(sound).repeat(8, 1)[..., None])
    return view[0], view[0].params[name]


def test_pitch_is_in_semitones():
    view, params = one_view("pitch", tone(440))
    heard = [loudest_hertz(sound.numpy(), RATE) for sound in view.data]
    assert heard == pytest.approx((440 * 2 ** (params["semitones"] / 12)).tolist(), abs=2)


def test_gain_is_in_decibels():
    view, params = one_view("gain", tone(440))
    heard = 20 * (view.data.std(dim=(1, 2)) / tone(440).std()).log10()
    assert heard.tolist() == pytest.approx(params["decibels"].tolist(), abs=0.01)


def test_delay_is_in_seconds():
    view, params = one_view("delay", (np.arange(4000) == 2000).astype(np.float32))
    heard = (view.data[..., 0].argmax(dim=1) - 2000) / RATE
    assert heard.tolist() == pytest.approx(params["seconds"].tolist(), abs=1 / RATE)


@pytest.mark.parametrize("name", ["pitch", "delay", "gain", "equalizer", "hiss"])
def test_the_plugins_conform(name):
    assert [result for result in augenc.check_plugin(name) if result.status == "failed"] == []


def test_sounds_as_arrays(tmp_path):
    sounds = [tone(hertz + number, seconds=0.2 + number / 50)[:, None] for hertz in (300, 900) for number in range(10)]
    data = augenc.from_arrays(sounds, ["low"] * 10 + ["high"] * 10, modality="audio", rate=RATE)
    run = augenc.pretrain(PACKAGE / "example.toml", tmp_path, {"train.steps": 2, "train.batch_size": 4}, data=data)
    assert len(losses(run)) == 2
    assert augenc.embed(run, sounds)["features"].shape == (20, 256)
    write_sound(str(tmp_path / "a.wav"), "pcm_s16le", [np.r_[tone(305, 16000, 2), tone(905, 16000, 3)]] * 2, 16000)
    rows = augenc.predict(augenc.fit(run, tmp_path / "model", data=data, probe=True), tmp_path / "a.wav", timeline=True)
    assert [(row["label"], row["end"]) for row in rows] == [("low", pytest.approx(2, abs=0.5)), ("high", 5)]


@pytest.mark.slow
def test_the_commands(audio, tmp_path, monkeypatch):
    def run(command):
        result = cli(*command.split())
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    audio.write_samples(Path("tones"))
    write_sound("tones/rising/other_rate.flac", "flac", [tone(800, 16000, 0.5)], 16000)
    Path("tones/rising/broken.wav").write_text("not a sound")
    run("init tones --out a.toml --set data.rate=8000")
    assert augenc.load_config("a.toml").data.model_dump()["window"] == 4000
    assert "broken.wav" in run("inspect a.toml --json")
    run("preview a.toml --out views.png --count 1")
    run("ablate a.toml --out ablation --encode pitch --seeds 1 --set train.steps=2")
    run("train a.toml --out supervised --set train.steps=20")
    assert json.loads(run("evaluate supervised --protocol classifier --json"))["classifier"]["top1"] > 0.8
    run("report supervised --out report.html")
    run("embed supervised tones/falling --out features.npz")
    assert np.load("features.npz")["features"].shape == (20, 256)
    run("export supervised --out encoder.onnx")
