"""Time and peak memory of the timeline of a long video, beside decoding it and beside a tenth of it.

The model is the one that `augenc init` configures for a CPU, with training clips of two seconds.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import av
import numpy as np
from long_recording import alone, measured

WIDTH, HEIGHT, RATE, CLIP_FRAMES, LOOP_FRAMES = 640, 360, 30, 60, 300
BIT_RATE = 1_000_000


def write_video(path: Path, frames: int, seed: int) -> None:
    """H.264 with x264's usual settings: a texture that drifts left or right, with a camera's noise."""
    from PIL import Image

    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 230, (60, 120, 3), dtype=np.uint8))
    texture = np.asarray(coarse.resize((WIDTH + frames, HEIGHT), Image.Resampling.BILINEAR))
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=RATE, width=WIDTH, height=HEIGHT, bit_rate=BIT_RATE)
        for left in range(frames)[:: 1 if seed % 2 else -1]:
            pixels = texture[:, left : left + WIDTH] + rng.integers(0, 8, (HEIGHT, WIDTH, 1), dtype=np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


def repeat_video(source: Path, path: Path, minutes: float) -> None:
    """Its packets over and over, without encoding them again."""
    with av.open(path, "w") as target:
        for loop in range(max(1, round(minutes * 60 * RATE / LOOP_FRAMES))):
            with av.open(source) as container:
                video = container.streams.video[0]
                stream = target.streams.video[0] if loop else target.add_stream_from_template(video)
                shift = round(loop * LOOP_FRAMES / RATE / video.time_base)
                for packet in (packet for packet in container.demux() if packet.size):
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    target.mux(packet)


def prepare(folder: Path, minutes: float) -> None:
    import augenc

    for number in range(8):
        write_video(folder / "clips" / ("left", "right")[number % 2] / f"{number}.mp4", CLIP_FRAMES, number)
    write_video(folder / "loop.mp4", LOOP_FRAMES, 9)
    repeat_video(folder / "loop.mp4", folder / "long.mp4", minutes)
    repeat_video(folder / "loop.mp4", folder / "short.mp4", minutes / 10)
    augenc.init(folder / "clips", folder / "config.toml", offline=True)
    run = augenc.pretrain(
        folder / "config.toml", folder / "run", {"train.steps": 0, "data.cache_dir": folder / "cache"}
    )
    augenc.fit(run, folder / "model", probe=True)


def decode(path: Path, threads: str) -> None:
    with av.open(path) as container:
        container.streams.video[0].thread_type = threads
        for _ in container.decode(video=0):
            pass


def timeline(path: Path) -> None:
    import augenc

    augenc.predict(path.parent / "model", path, timeline=True, device="cpu")


def clocked(job: Callable[[Path], None], path: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak GB. Libraries are loaded beforehand, on ten seconds of video."""
    job(path.with_name("loop.mp4"))
    began = time.process_time()
    seconds, peak = measured(partial(job, path))
    return seconds, time.process_time() - began, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        alone(prepare, folder := Path(name), options.minutes)
        jobs = {
            "decoding, frame threads": (partial(decode, threads="AUTO"), folder / "long.mp4"),
            "decoding, slice threads": (partial(decode, threads="SLICE"), folder / "long.mp4"),
            "timeline": (timeline, folder / "long.mp4"),
            "timeline of a tenth": (timeline, folder / "short.mp4"),
        }
        rounds = [[alone(clocked, *job) for job in jobs.values()] for _ in range(options.rounds)]
    print(f"{options.minutes:g} minutes of H.264, {WIDTH} x {HEIGHT} at {RATE} fps; medians of {options.rounds}")
    medians = np.median(rounds, axis=0)
    for title, (seconds, cpu, peak) in zip(jobs, medians, strict=True):
        print(f"{title:26}{seconds:7.2f} s{cpu:7.2f} s of CPU{peak:7.3f} GB at peak")
    print(f"time: {medians[2, 0] / medians[:2, 0].min():.2f}x the faster decoding (the aim is at most 1.5)")
    print(f"memory: {medians[2, 2] / medians[3, 2]:.2f}x that of a tenth (the aim is at most 1.2)")


if __name__ == "__main__":
    main()
