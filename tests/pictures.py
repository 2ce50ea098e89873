"""Pictures with a planted signal, in the formats of scientific cameras, and how much of it is read."""

import av
import numpy as np
from PIL import Image
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import augenc
from augenc.fitting.features import center_views
from augenc.modalities.media.files import open_decoder
from helpers import open_data, small_config

COUNT, TESTED = 32, 12
LABELS = np.arange(COUNT) % 2


def stripes():
    """[COUNT, 16, 16] within 0 and 1: noisy stripes, which run across in class 0 and down in class 1."""
    rng, places = np.random.default_rng(0), np.indices((16, 16))[LABELS]
    waves = np.cos(2 * places + rng.uniform(0, 2 * np.pi, (COUNT, 1, 1)))
    return 0.5 + 0.4 * waves + rng.uniform(-0.1, 0.1, waves.shape)


def by_pillow(path, values):
    Image.fromarray(values).save(path)


def by_ffmpeg(path, frames, layout, codec="ffv1"):
    """uint16 [T, H, W] or [T, H, W, 3], without loss. The codec `png` writes one picture."""
    with av.open(str(path), "w", format="image2pipe" if codec == "png" else None) as file:
        stream = file.add_stream(codec, rate=10, height=frames.shape[1], width=frames.shape[2], pix_fmt=layout)
        for values in frames:
            given = "rgb48le" if values.ndim == 3 else layout
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(values), format=given)))
        file.mux(stream.encode())


def write_set(root, pictures, write=by_pillow, suffix=".tif"):
    for number, picture in enumerate(pictures):
        folder = root / ("test" if number >= COUNT - TESTED else "train") / "ab"[LABELS[number]]
        folder.mkdir(parents=True, exist_ok=True)
        write(folder / f"{number:02}{suffix}", picture)
    return root


def decoder_at(path, side):
    return open_decoder(path, augenc.InputSpec(modality="video", source_size=side))


def opened(root, **data):
    return open_data(**{"kind": "folder", "path": root, "size": 16, "modality": "image"} | data)


def accuracy(train, train_labels, test, test_labels):
    """Of ridge regression on each channel's mean and edges, for views [N, C, H, W] or [N, T, C, H, W]."""

    def features(views):
        views = np.asarray(views, float)
        edges = (np.abs(np.diff(views, axis=axis)) for axis in (-1, -2))
        return np.hstack([each.mean(axis=(-1, -2)).reshape(len(views), -1) for each in (views, *edges)])

    classifier = make_pipeline(StandardScaler(), RidgeClassifier()).fit(features(train), train_labels)
    return classifier.score(features(test), test_labels)


def score(corpus):
    assert not corpus.skipped
    train, test = corpus.splits["train"], corpus.splits["test"]
    return accuracy(center_views(train, corpus.spec), train.labels, center_views(test, corpus.spec), test.labels)


def trained(root, out, **data):
    """A run of one step, from a config that says nothing about the pictures."""
    config = small_config(root, **{"modality": "image", "frames": 2} | data)
    config |= {"augmentations": [{"name": "flip"}], "backbone": {"name": "tiny2d", "width": 24}}
    return augenc.pretrain(config, out, {"train.steps": 1})


def share_right(model, folder):
    rows = augenc.predict(model, folder)
    assert len(rows) == TESTED
    return np.mean([row["label"] == row["path"].split("/")[-2] for row in rows])
