from pathlib import Path

import numpy as np
import pandas as pd

import augenc
from continuous import join_videos, labels_at, uci_recordings
from helpers import open_data

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_timelines_of_unseen_uci_hapt_subjects(real_data, tmp_path):
    data = real_data / "uci_hapt"
    run = augenc.pretrain(EXAMPLES / "uci_hapt.toml", tmp_path / "run", {"data.path": data, "train.steps": 300})
    unseen = set(open_data(kind="uci_hapt", path=data, classes=6).splits["test"].subjects)
    truth = uci_recordings(data, unseen, tmp_path / "recordings")
    rows = augenc.predict(augenc.fit(run, tmp_path / "model"), tmp_path / "recordings", timeline=True)
    right = [
        (labels_at(rows, file, (np.arange(len(labels)) + 0.5) / 50) == labels)[labels != ""]
        for file, labels in truth.items()
    ]
    print(f"right for {np.concatenate(right).mean():.3f} of the time")
    assert len(unseen) == 6 and np.concatenate(right).mean() >= 0.9


def test_the_timeline_of_unseen_utd_mhad_clips(real_data, tmp_path):
    index = real_data / "utd_mhad_depth" / "index.csv"
    run = augenc.pretrain(EXAMPLES / "utd_mhad_best.toml", tmp_path / "run", {"data.path": index, "train.steps": 550})
    model, clips = augenc.fit(run, tmp_path / "model"), pd.read_csv(index).query("split == 'test'")
    clips = clips.sample(frac=1, random_state=0)
    files = [index.parent / path for path in clips.path]
    middles = join_videos(files, joined := tmp_path / "joined.mp4")
    single = (augenc.load_model(model).predict(files) == clips.label).mean()
    named = (labels_at(augenc.predict(model, joined, timeline=True), joined, middles) == clips.label).mean()
    print(f"single clips {single:.3f}, timeline {named:.3f}")
    assert single > 0.3 and named >= 0.7 * single
