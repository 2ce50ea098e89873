"""python onnx_predict.py MODEL.onnx FILE: the label of a video, an image or a sensor table."""

import json
import sys

import av
import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def layout(size, spec):
    """For an upright frame of `size`: the size to scale it to, and the box to cut from that."""
    size, (start, end) = np.array(size), np.reshape(spec.get("region", [0, 0, 1, 1]), (2, 2))
    region, source = np.round(end * size) - np.round(start * size), spec["source_size"]
    whole = np.round(size * np.ceil(source * size.min() / region.min()) / size.min())
    if spec.get("stretch"):
        return whole.astype(int).tolist(), (*np.round(start * whole), *np.round(end * whole))
    side = round(source * spec["center_crop"])
    corner = np.round(start * whole) + (np.round(region * source / region.min()) - side) // 2
    return whole.astype(int).tolist(), (*corner, *(corner + side))


def pixels(box, spec):
    """-> [3, size, size]. Any gamma and levels are inside the model."""
    if spec.get("stretch"):
        box = box.resize((spec["source_size"],) * 2, Image.Resampling.BILINEAR)
    return np.asarray(box.resize((spec["size"],) * 2, Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def read_image(path, spec):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode[0] in "IF":  # grey of more than 8 bits
        knots = spec.get("value_range", [0, 65535])
        greys = np.interp(np.asarray(image), knots, np.linspace(0.5, 255.5, len(knots)))
        image = Image.fromarray(np.nan_to_num(greys).astype(np.uint8))
    elif "value_range" in spec:
        sys.exit("This model takes values above 8 bits, which this script reads only from grey images.")
    whole, box = layout(image.size, spec)
    return pixels(image.convert("RGB").resize(whole, Image.Resampling.BILINEAR).crop(box), spec)[None] / 255


def read_video(path, spec):
    """-> [clips, frames, 3, size, size], spread from the start to the end."""
    frames, seconds = [], []
    with av.open(path) as video:
        for frame in video.decode(video=0):
            order = -1 if frame.rotation % 180 else 1  # a phone's video may lie on its side
            whole, box = layout((frame.width, frame.height)[::order], spec)
            image = frame.reformat(*whole[::order], "rgb24", interpolation="AREA").to_image()
            frames.append(pixels(image.rotate(frame.rotation, expand=True).crop(box), spec))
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
    if json.loads(metadata.get("augenc.target", "{}")).get("target", "classes") != "classes":
        sys.exit("This script is for a model of classes. For numbers and tags, see docs/features.md.")
    if spec.keys() & {"bands", "detail_gain", *["value_range"] * (spec["modality"] == "video")}:
        sys.exit("This script does not apply the model's bands, detail_gain or value_range. See docs/features.md.")
    read = {"video": read_video, "image": read_image, "sensor": read_window}[spec["modality"]]
    clips = read(path, spec).astype(np.float32)
    (each,) = session.run(["probabilities"], {"input": clips[None] if spec["pooling"] == "concat" else clips})
    scores = np.exp(np.log(each.clip(min=1e-38), dtype=float).mean(axis=0))  # the geometric mean over clips
    return classes[scores.argmax()], float(scores.max() / scores.sum())


if __name__ == "__main__":
    print(*predict(*sys.argv[1:]))
