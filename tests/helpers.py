import json
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from click.testing import CliRunner

import augenc
from augenc.cli import main
from augenc.data.opening import open_dataset
from augenc.models.encoder import make_encoder
from augenc.plugin.registry import Registry
from augenc.training.assembly import assemble
from augenc.training.loop import Trainer

BITS = 8
BUILT_INS = [row for row in augenc.list_plugins() if row["package"] == "augenc" and row["name"] != "kornia"]


def built_ins(modality, stage=None):
    return [row["name"] for row in BUILT_INS if modality in row["modalities"] and stage in (None, row["stage"])]


def small_config(path, **data):
    return {
        "data": {"kind": "folder", "path": str(path), "frames": 4, "stride": 1, "size": 16, **data},
        "augmentations": [{"name": "time_shift", "encode": True}, {"name": "crop", "encode": True}, {"name": "flip"}],
        "backbone": {"name": "tiny3d", "width": 4},
        "objective": {"name": "cate", "head": {"width": 16, "output": 16}},
        "train": {"steps": 4, "batch_size": 6, "log_every": 1, "precision": "fp32", "device": "cpu"},
    }


def open_data(**table):
    config = augenc.load_config({"data": table, "backbone": {"name": "tiny3d"}})
    return open_dataset(Registry(), config.data).open()


def encoder_of(backbone, spec, **encoder):
    config = augenc.load_config({"data": {"kind": "folder", "path": "."}, "backbone": backbone, "encoder": encoder})
    return make_encoder(Registry(), config, spec, seed=0)


def trainer_for(config, overrides=()):
    config = augenc.load_config(config, overrides)
    parts = assemble(config, Registry(config.plugins))
    return Trainer(parts.encoder, parts.objective, parts.views, config.train), parts.samples


def write_video(path, frames, codec="libx264", keyframes=50, milliseconds=None, rotation=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream(codec, rate=25, options={"crf": "10", "sc_threshold": "0", "b": "2M"})
        stream.height, stream.width = frames.shape[1:3]
        stream.codec_context.gop_size = keyframes
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = milliseconds[number] if milliseconds else 40 * number, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def numbered_frames(count):
    """[T, 64, 64, 3]: each frame shows its index as black and white columns."""
    bits = (np.arange(count)[:, None] >> np.arange(BITS)) & 1
    return np.broadcast_to(np.repeat(bits, 8, axis=1)[:, None, :, None] * 255, (count, 64, 64, 3)).astype(
        np.uint8, order="C"
    )


def frame_numbers(frames):
    """The inverse of `numbered_frames`, for uint8 [..., C, H, W]."""
    columns = frames.float().mean(dim=(-3, -2)).unflatten(-1, (BITS, -1)).mean(dim=-1)
    return ((columns > 128) * 2 ** torch.arange(BITS)).sum(dim=-1)


def random_clips(*shape, seed=0):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))


def write_toml(path, table):
    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + "}"
        return "[" + ", ".join(map(inline, value)) + "]" if isinstance(value, list) else json.dumps(value)

    path.write_text("".join(f"{key} = {inline(value)}\n" for key, value in table.items()))
    return path


def cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def losses(run):
    return [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]


def windows_of(samples):
    """Sensor windows [N, T, C]."""
    return samples.read(
        torch.arange(len(samples)), torch.arange(float(samples.lengths[0])).expand(1, len(samples), -1)
    )[0]


def small_sensor_config(path):
    config = small_config(path) | {"augmentations": [{"name": "noise"}], "backbone": {"name": "resnet1d", "width": 8}}
    return config | {
        "data": {"kind": "sensor_table", "path": str(path), "hop": 50},
        "train": config["train"] | {"batch_size": 16},
    }


QUICK_PROTOCOLS = {
    "evaluate.mlp": {"epochs": 10, "batch_size": 32, "lr": 0.01},
    "evaluate.finetune": {"steps": 2, "batch_size": 8, "lr": [0.001, 0.01]},
    "evaluate.label_fractions": {"steps": 2, "batch_size": 8, "fractions": [0.1, 1]},
    "evaluate.rivals": {"names": []},
    "evaluate.few_shot": {"shots": [2], "draws": 2},
    "evaluate.frequency_sensitivity": {"factors": [0, 1], "position": "output"},
}


def protocols_for(modality):
    """All that score the encoder of a pre-trained run."""
    rows, others = augenc.list_plugins(kind="protocols"), ("classifier", "rivals")
    return [row["name"] for row in rows if modality in row["modalities"] and row["name"] not in others]


@contextmanager
def briefly(steps=40):
    """Cut the trainings of `fit` to so many steps, so that with ample minutes no result depends on the clock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("augenc.fitting.networks.most_steps", lambda *_: steps)
        patch.setattr("augenc.fitting.networks.FEWEST_STEPS", 0)
        patch.setattr("augenc.experiments.fit.SHORTEST_PRETRAINING", 0)
        patch.setattr("augenc.experiments.first_config.MOST_EPOCHS", 2)
        patch.setattr("augenc.experiments.first_config.seconds_per_step", lambda *_: 1e-3)
        yield
