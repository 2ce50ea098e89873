"""What one would do without an encoder: MFCCs, averaged over parts of each sound, and a plain classifier.

python rivals.py index.csv    (a CSV with path, label and split; needs scikit-learn)
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from augenc_audio.modality import Audio
from augenc_audio.spectrogram import LogMel
from scipy.fft import dct
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

CLASSIFIERS = {
    "logistic regression": lambda seed: make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000)),
    "support vector machine": lambda seed: make_pipeline(StandardScaler(), SVC()),
    "random forest": lambda seed: RandomForestClassifier(300, random_state=seed),
}


def mfccs(file):
    """[13, frames], without the quiet before and after the sound."""
    sound, rate = Audio().read(file)
    levels = LogMel(rate)(torch.from_numpy(sound)[None])[0].numpy()
    loud = np.flatnonzero(levels.max(axis=0) > levels.max() - 30)
    return dct(levels[:, loud[0] : loud[-1] + 1] - levels.max(), axis=0, norm="ortho")[:13]


def statistics(frames, parts, centred):
    """The mean of each part and the deviation of the whole. Centring takes out the microphone's colour."""
    frames = frames - centred * frames.mean(axis=1, keepdims=True)
    means = frames.repeat(parts, axis=1).reshape(len(frames), parts, -1).mean(axis=2)
    return np.append(means, frames.std(axis=1))


def main(index):
    table = pd.read_csv(index)
    sounds = [mfccs(index.parent / path) for path in table.path]

    def top1(split, name, parts, centred, seed=0):
        x = np.stack([statistics(frames, parts, centred) for frames in sounds])
        train, scored = table.split == "train", table.split == split
        return CLASSIFIERS[name](seed).fit(x[train], table.label[train]).score(x[scored], table.label[scored])

    for name in CLASSIFIERS:
        tried = {choice: top1("val", name, *choice) for choice in itertools.product((3, 5, 8), (False, True))}
        best = max(tried, key=tried.get)
        tests = ", ".join(f"{top1('test', name, *best, seed):.1%}" for seed in range(3))
        print(f"{name} ({best[0]} parts, centred: {best[1]}): val {tried[best]:.1%}, test {tests}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
