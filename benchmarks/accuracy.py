"""Checks of accuracy that take minutes: timelines, the demo and the audio example. Each has a floor to stay above.

python benchmarks/accuracy.py DATA_FOLDER [NAME ...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import pandas as pd

import augenc
from augenc.modalities.sensor.dataset import INERTIAL
from augenc.modalities.sensor.public import UciHapt

EXAMPLES = Path(__file__).parents[1] / "examples"


def uci_recordings(data, subjects, folder):
    """Write the subjects' whole recordings as CSV. -> {file: the basic activity of each row at 50 Hz, or ""}"""
    folder.mkdir()
    raw, truth = next(data.rglob("labels.txt")).parent, {}
    spans = np.loadtxt(raw / "labels.txt", dtype=int)
    for experiment, subject in np.unique(spans[:, :2], axis=0):
        if str(subject) in subjects:
            acc, gyro = (np.loadtxt(raw / f"{s}_exp{experiment:02}_user{subject:02}.txt") for s in ("acc", "gyro"))
            table = pd.DataFrame(np.hstack([9.80665 * acc, gyro]), columns=INERTIAL)
            table.assign(time=table.index / 50).to_csv(file := folder / f"{experiment}.csv", index=False)
            truth[str(file)] = labels = np.full(len(table), "", dtype=object)
            for *_, activity, first, last in spans[(spans[:, 0] == experiment) & (spans[:, 2] <= 6)]:
                labels[first - 1 : last] = UciHapt.activities[activity - 1]
    return truth


def join_videos(files, path):
    """One after the other, without loss. -> the time of the middle of each"""
    middles, count = [], 0
    with av.open(path, "w") as joined:
        for file in files:
            with av.open(file) as clip:
                frames = list(clip.decode(video=0))
                if not count:
                    rate = clip.streams.video[0].guessed_rate
                    stream = joined.add_stream("libx264", rate=rate, options={"qp": "0", "preset": "ultrafast"})
                    stream.width, stream.height = frames[0].width, frames[0].height
            middles.append(float((count + len(frames) / 2) / rate))
            for frame in frames:
                frame.pts, frame.time_base, count = count, 1 / rate, count + 1
                joined.mux(stream.encode(frame))
        joined.mux(stream.encode())
    return np.array(middles)


def labels_at(rows, path, seconds):
    labels = np.full(len(seconds), None)
    for row in (row for row in rows if row["path"] == str(path)):
        labels[(row["start"] <= seconds) & (seconds < row["end"])] = row["label"]
    return labels


def sensor_timeline(data: Path, work: Path) -> tuple[float, float]:
    """The share of the time that is named right, on unseen subjects of UCI HAPT."""
    run = augenc.pretrain(
        EXAMPLES / "uci_hapt.toml", work / "run", {"data.path": data / "uci_hapt", "train.steps": 300}
    )
    truth = uci_recordings(data / "uci_hapt", set(augenc.load_split(run, "test").subjects), work / "recordings")
    rows = augenc.predict(augenc.fit(run, work / "model", probe=True), work / "recordings", timeline=True)
    right = [
        (labels_at(rows, file, (np.arange(len(labels)) + 0.5) / 50) == labels)[labels != ""]
        for file, labels in truth.items()
    ]
    return np.concatenate(right).mean(), 0.9


def video_timeline(data: Path, work: Path) -> tuple[float, float]:
    """The share of the single clips' accuracy that is kept once UTD-MHAD's test clips are joined."""
    index = data / "utd_mhad_depth" / "index.csv"
    run = augenc.pretrain(EXAMPLES / "utd_mhad_best.toml", work / "run", {"data.path": index, "train.steps": 550})
    model, clips = augenc.fit(run, work / "model", probe=True), pd.read_csv(index).query("split == 'test'")
    clips = clips.sample(frac=1, random_state=0)
    files = [index.parent / path for path in clips.path]
    middles = join_videos(files, joined := work / "joined.mp4")
    single = (augenc.load_model(model).predict(files) == clips.label).mean()
    return (
        labels_at(augenc.predict(model, joined, timeline=True), joined, middles) == clips.label
    ).mean() / single, 0.7


def demo(data: Path, work: Path) -> tuple[float, float]:
    """What encoding time adds to the linear top-1."""
    top1 = augenc.demo(work, {"train.seed": 1})["top1"]
    return top1["time encoded"]["linear"] - top1["nothing encoded"]["linear"], 0.1


def audio(data: Path, work: Path) -> tuple[float, float]:
    """What pre-training adds to random weights on unseen speakers. It needs `pip install examples/augenc-audio`."""
    settings = {"data.path": data / "fsdd" / "index.csv", "train.steps": 400}
    run = augenc.pretrain(EXAMPLES / "augenc-audio" / "example.toml", work, settings)
    scores = augenc.evaluate(run, ["linear"], split="val")["linear"]
    return scores["top1"] - scores["random_init"]["top1"], 0.1


def main() -> None:
    checks = {check.__name__: check for check in (sensor_timeline, video_timeline, demo, audio)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(checks), help=", ".join(checks))
    args, missed = parser.parse_args(), False
    for name in args.names:
        with tempfile.TemporaryDirectory() as work:
            found, floor = checks[name](args.data, Path(work))
        print(f"{name}: {found:.3f}, at least {floor:g}", flush=True)
        missed |= found < floor
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
