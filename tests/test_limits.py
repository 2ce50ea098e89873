"""Bad files, files past a limit, and files that name something else than a local file."""

import gc
import json
import logging
import os
import shutil
import socket
import struct
import subprocess
import sys
import wave
import zlib

import av
import numpy as np
import pytest
import torch
from PIL import Image

import augenc
from augenc.files import write_csv
from augenc.modalities.media import frames
from augenc.modalities.media.files import open_decoder
from helpers import cli, frame_numbers, numbered_frames, open_data, write_toml, write_video


def reasons(folder, **options):
    corpus = open_data(kind="folder", path=folder, size=16, **options)
    return {os.path.basename(skipped.path): skipped.reason for skipped in corpus.skipped}


def test_too_many_bad_files_stop_training_and_evaluation_but_not_inspect(config, videos, run, tmp_path):
    data = shutil.copytree(videos, tmp_path / "data")
    for file in data.glob("*/*/[0-2].mp4"):
        file.write_bytes(b"")
    changes = {"data.path": data, "data.max_skipped": 0.3}
    assert len(augenc.inspect(config, changes)["skipped"]) == 9
    with pytest.raises(augenc.AugencError, match=r"9 of the 18 files .* it is empty"):
        augenc.pretrain(config, tmp_path / "run", changes)
    with pytest.raises(augenc.AugencError, match="9 of the 24 files"):
        augenc.evaluate(run, ["knn"], changes)
    assert augenc.evaluate(run, ["knn"], {"data.path": data})["knn"]["skipped"] == 9


def test_a_test_split_of_bad_files_stops_evaluation(videos, run, tmp_path):
    data = shutil.copytree(videos, tmp_path / "data")
    for file in data.glob("test/*/*"):
        file.write_bytes(b"")
    with pytest.raises(augenc.AugencError, match="6 of the 6 test files"):
        augenc.evaluate(run, ["knn"], {"data.path": data})


def test_sound_alone_is_no_video(tmp_path):
    write_video(tmp_path / "good.mp4", numbered_frames(2))
    with wave.open(str(tmp_path / "sound.avi"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    assert "no video" in reasons(tmp_path)["sound.avi"]


def test_a_strangers_run_does_not_choose_where_to_write(run, tmp_path):
    file = shutil.copytree(run, tmp_path / "run") / "config.json"
    table = json.loads(file.read_text())
    table["data"]["cache_dir"] = str(tmp_path / "elsewhere")
    file.write_text(json.dumps(table))
    assert augenc.evaluate(file.parent, ["knn"]) and not (tmp_path / "elsewhere").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such file names")
def test_labels_and_file_names_stay_text(config, videos, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("augenc"), "propagate", False)  # xdist cannot pass on a name that is no text
    data = shutil.copytree(videos, tmp_path / "data")
    (data / "train" / "red").rename(data / "train" / "\x1b[31m[bold]red")
    (data / "train" / "blue" / os.fsdecode(b"caf\xe9.mp4")).touch()
    result = cli("inspect", write_toml(tmp_path / "config.toml", config), "--set", f"data.path={data}")
    assert "4: [bold]red" in result.stdout and "\x1b" not in result.output and "caf\\udce9.mp4" in result.stderr
    write_csv(tmp_path / "table.csv", [["=1+1", "@a", -1]])
    assert (tmp_path / "table.csv").read_text() == "'=1+1,'@a,-1\n"


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_a_broken_download_keeps_its_start_with_a_warning(share, tmp_path, caplog):
    whole = write_video(tmp_path / "whole.mp4", np.random.default_rng(0).integers(0, 255, (40, 32, 32, 3), np.uint8))
    with av.open(whole) as source, av.open(tmp_path / "cut.mp4", "w", options={"movflags": "faststart"}) as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.dts is not None):
            packet.stream = stream
            copy.mux(packet)
    with av.open(tmp_path / "cut.mp4") as copy:
        end = copy.streams.video[0].index_entries[int(40 * share)].pos  # between two frames, so that none is damaged
    os.truncate(tmp_path / "cut.mp4", end)
    assert not reasons(tmp_path) and f"cut.mp4: it is cut off after {int(40 * share)} frames" in caplog.text


def png_header(width, height):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


def test_huge_images_are_refused_by_their_header(tmp_path):
    Image.new("RGB", (20, 20)).save(tmp_path / "good.png")
    Image.new("RGB", (5000, 2)).save(tmp_path / "thin.png")
    for side in (9000, 100_000):
        (tmp_path / f"{side}.png").write_bytes(png_header(side, side))
    found = reasons(tmp_path)
    assert "80,000,000" in found["9000.png"] and "80,000,000" in found["100000.png"] and "50 to 1" in found["thin.png"]


@pytest.mark.parametrize("name", ["long.mp4", "long.mkv"])
def test_videos_past_the_limits_are_refused_with_or_without_a_count_in_the_header(name, tmp_path, monkeypatch):
    write_video(tmp_path / name, numbered_frames(31))
    write_video(tmp_path / "good.mp4", numbered_frames(30))
    write_video(tmp_path / "wide.mp4", np.zeros((2, 64, 66, 3), np.uint8))
    write_video(tmp_path / "slow.mkv", numbered_frames(2), milliseconds=[0, 10**9])
    monkeypatch.setattr(frames, "MAX_FRAMES", 30)
    monkeypatch.setattr(frames, "MAX_PIXELS", 64 * 64)
    found = reasons(tmp_path, fps=25)
    assert "30 frames" in found[name] and "66 × 64 pixels" in found["wide.mp4"] and "30 frames" in found["slow.mkv"]
    assert "good.mp4" not in found


@pytest.mark.parametrize(
    ("text", "message"),
    [("#" * 1_000_001, "limit for a config"), ("a = " + "[" * 9000 + "]" * 9000, "too deeply")],
    ids=["large", "deep"],
)
def test_a_config_past_the_limits_is_refused(text, message, tmp_path):
    (tmp_path / "config.toml").write_text(text)
    assert message in cli("inspect", tmp_path / "config.toml").stderr


CAPPED = """
import resource, sys
import augenc.experiments.ablation, augenc.report.inspection
from augenc.cli import main
resource.setrlimit(resource.RLIMIT_DATA, (int(open("/proc/self/statm").read().split()[5]) * 4096 + 2**30,) * 2)
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit:
        pass
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.slow
def test_refusals_fit_under_a_cap_on_memory_and_time(config, tmp_path):
    write_toml(tmp_path / "0.toml", config | {"augmentations": [{"name": "crop"}]})
    for depth in range(1, 18):
        (tmp_path / f"{depth}.toml").write_text(f'extends = "{depth - 1}.toml"')
    (tmp_path / "huge").mkdir()
    (tmp_path / "huge" / "a.png").write_bytes(png_header(60_000, 60_000))
    (tmp_path / "large.toml").touch()
    os.truncate(tmp_path / "large.toml", 2**33)
    grid = " ".join(
        f"--grid train.{key}={','.join(map(str, range(2, 1000)))}" for key in ("steps", "seed", "batch_size")
    )
    refusals = {
        "inspect 17.toml": "16",
        "inspect large.toml": "limit for a config",
        "inspect 0.toml --set data.path=huge --set backbone.name=timm/resnet10t": "80,000,000",
        f"ablate 0.toml --out out {grid}": "the limit is 1,000",
    }
    done = subprocess.run([sys.executable, "-c", CAPPED, *refusals], cwd=tmp_path, capture_output=True, timeout=120)
    errors = done.stderr.decode().split("Error: ")[1:]
    assert all(expected in error for expected, error in zip(refusals.values(), errors, strict=True)), errors


def test_a_manifest_and_a_playlist_reach_no_server(config, videos, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url, good = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts", next(videos.rglob("*.mp4"))
        (tmp_path / "list.m3u8").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n")
        (tmp_path / "index.csv").write_text(f"path\n{good}\n{url}\nconcat:{good}\nlist.m3u8\n")
        config["data"] |= {"kind": "manifest", "path": str(tmp_path / "index.csv")}
        found = json.loads(cli("inspect", write_toml(tmp_path / "config.toml", config), "--json").stdout)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert found["splits"] == {"train": 1} and len(found["skipped"]) == 3


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs Linux")
@pytest.mark.slow
def test_reading_a_clip_a_thousand_times_leaks_no_file_and_no_memory(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames(60), keyframes=5)
    decoder = open_decoder(path, augenc.InputSpec(modality="video", source_size=64))
    index, readings = decoder.scan()[0], []
    for _ in range(2):
        for _ in range(500):
            decoder.read(index, [21, 22])
        gc.collect()
        with open("/proc/self/statm") as status:
            readings.append((len(os.listdir("/proc/self/fd")), int(status.read().split()[1]) * 4096))
    assert readings[1][0] <= readings[0][0] and readings[1][1] - readings[0][1] < 10e6


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:This DataLoader")
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_forked_workers_read_what_the_parent_does(cache_gb, tmp_path):
    for number in range(4):
        write_video(tmp_path / "data" / f"{number}.mp4", numbered_frames(20))
    samples = open_data(
        kind="folder", path=tmp_path / "data", size=64, cache_gb=cache_gb, cache_dir=tmp_path
    ).pretraining

    def read(row):
        return frame_numbers(samples.read(torch.tensor([row]), torch.tensor([[[row, 19.0 - row]]]))).flatten().tolist()

    assert read(0) == [0, 19]
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    loader = torch.utils.data.DataLoader(range(4), batch_size=None, collate_fn=read, **options)
    assert [list(loader), list(loader)] == [[[row, 19 - row] for row in range(4)]] * 2
