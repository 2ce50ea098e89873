"""A pair of views, straight from the file, of a 30-minute video beside a 10-second one, in each container.

python benchmarks/long_video.py [--pairs 40]
"""

import argparse
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import av
from shared import config_for, write_videos

import augenc
from augenc.plugin.registry import Registry
from augenc.training.assembly import assemble
from augenc.training.batches import Feed

RATE, FRAMES = 25, 250


def repeated(source: Path, target: Path, times: int) -> None:
    """The same packets again and again, so that both videos cost as much per frame."""
    target.parent.mkdir(parents=True)
    with av.open(target, "w") as out:
        stream = None
        for turn in range(times):
            with av.open(source) as file:
                if stream is None:
                    stream = out.add_stream_from_template(file.streams.video[0])
                    stream.time_base = Fraction(1, RATE)  # AVI stores an entry for every tick
                for packet in (packet for packet in file.demux() if packet.size):
                    shift = round(turn * FRAMES / RATE / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    out.mux(packet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=40)
    pairs = parser.parse_args().pairs
    with tempfile.TemporaryDirectory() as scratch:
        (mp4,) = write_videos(Path(scratch, "source"), 1, FRAMES)
        repeated(mp4, ts := Path(scratch, "annex", "source.ts"), 1)  # AVI needs H.264 in the form that TS has
        for suffix, source in ((".mp4", mp4), (".ts", ts), (".avi", ts)):
            found = {}
            for times in (1, 180):
                repeated(source, file := Path(scratch, f"{times}{suffix}", "videos", f"video{suffix}"), times)
                config = augenc.load_config(config_for(file.parent, "tiny3d", 2), {"data.cache_gb": 0})
                parts, began = assemble(config, Registry(), to_train=True), time.perf_counter()
                batches = Feed(parts.samples, parts.views, 1, 2).batches(range(1 + pairs), workers=0)
                next(batches)
                indexed = time.perf_counter()
                found[times] = sum(1 for _ in batches) and (time.perf_counter() - indexed) / pairs, indexed - began
            (short, _), (long, first) = found.values()
            print(f"{suffix}: {1e3 * short:.1f} ms, {1e3 * long:.1f} ms: {long / short:.2f}x; first use {first:.1f} s")


if __name__ == "__main__":
    main()
