"""python onnx_predict.py MODEL.onnx FILE: the label of a video, an image or a sensor table."""

import json
import sys

import av
import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def picture(image, spec):
    """A whole frame -> [3, size, size]. Any gamma and levels are inside the model."""
    image = image.crop(np.round(np.multiply(spec.get("region", [0, 0, 1, 1]), image.size * 2)))
    width, height = (round(side * spec["source_size"] / min(image.size)) for side in image.size)
    side = round(spec["source_size"] * spec["center_crop"])
    left, top = (width - side) // 2, (height - side) // 2
    square = image.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + side, top + side))
    return np.asarray(square.resize((spec["size"],) * 2, Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def read_image(path, spec):
    return picture(ImageOps.exif_transpose(Image.open(path)).convert("RGB"), spec)[None] / 255


def read_video(path, spec):
    """-> [clips, frames, 3, size, size], spread from the start to the end."""
    frames, seconds = [], []
    with av.open(path) as video:
        for frame in video.decode(video=0):
            frames.append(picture(frame.to_image().rotate(frame.rotation, expand=True), spec))
            seconds.append(frame.time)
    moments = seconds = np.sort(seconds) - min(seconds)
    if "resample" in spec:
        moments = np.linspace(0, seconds[-1], spec["resample"])
    elif "rate" in spec:
        moments = np.arange(int(seconds[-1] * spec["rate"] + 1e-3) + 1) / spec["rate"]
    nearest = np.searchsorted((seconds[:-1] + seconds[1:]) / 2, moments)
    clip = np.arange(spec["frames"]) * spec["stride"]
    shares = np.linspace(0, 1, spec["clips"]) if spec["clips"] > 1 else np.array([0.5])
    starts = np.round(shares * max(0, len(nearest) - 1 - clip[-1])).astype(int)
    return np.array(frames)[nearest.take(starts[:, None] + clip, mode="clip")] / 255


def read_window(path, spec):
    """The first window of a CSV with a header and evenly spaced rows at spec["rate"] -> [1, frames, channels]."""
    table = np.genfromtxt(path, delimiter=",", names=True, deletechars="", max_rows=spec["frames"])
    return np.stack([table[name] for name in spec["channel_names"]], axis=1)[None]


def predict(model, path):
    session = onnxruntime.InferenceSession(model)
    metadata = session.get_modelmeta().custom_metadata_map
    spec, classes = json.loads(metadata["augenc.input"]), json.loads(metadata["augenc.classes"])
    read = {"video": read_video, "image": read_image, "sensor": read_window}[spec["modality"]]
    clips = read(path, spec).astype(np.float32)
    (each,) = session.run(["probabilities"], {"input": clips[None] if spec["pooling"] == "concat" else clips})
    scores = np.exp(np.log(each.clip(min=1e-38), dtype=float).mean(axis=0))  # the geometric mean over clips
    return classes[scores.argmax()], float(scores.max() / scores.sum())


if __name__ == "__main__":
    print(*predict(*sys.argv[1:]))
