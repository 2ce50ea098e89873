"""Long recordings with known labels, made from the real data sets, and how well a timeline names them."""

import av
import numpy as np
import pandas as pd

from augenc.modalities.sensor.dataset import INERTIAL
from augenc.modalities.sensor.public import UciHapt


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
