"""Frozen DINOv2 at 224 pixels, from files to features, as `fit` runs it and in plain transformers in fp32.

python benchmarks/frozen.py FOLDER_WITH_TRAIN_AND_TEST [--count N]
"""

import argparse
import random
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from shared import timed
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from transformers import AutoImageProcessor, AutoModel

import augenc
from augenc.cli.allocator import keep_freed_memory
from augenc.config.models import BackboneChoice
from augenc.fitting.frozen import DINO, OWN_SIZE
from augenc.fitting.model import Member, MemberPlan
from augenc.models.encoder import make_encoder
from augenc.plugin.registry import Registry

Encode = Callable[[Sequence[Path]], Tensor]  # the class token and the mean of the patches, [N, 768]
TURN = 32  # files


def in_augenc(side: int) -> Encode:
    """For files of this side. As in `fit`, it is the member that enlarges small ones."""
    spec = augenc.InputSpec(modality="image", size=min(side, OWN_SIZE), center_crop=1.0, stretch=True)
    plan = MemberPlan(backbone=BackboneChoice(name=DINO.name), size=OWN_SIZE, int8=True)
    encoder = make_encoder(Registry(), plan, plan.spec_in(spec), 0)
    encoder.backbone.load_pretrained()
    model = augenc.Model(spec, {}, None, 1, TURN, (Member(encoder, plan),))
    return lambda files: torch.cat([model.readouts(samples)[0] for samples in model.source(files).batches(spec, True)])


def in_transformers(batch_size: int) -> Encode:
    name, size = DINO.name.removeprefix("hf/"), {"height": OWN_SIZE, "width": OWN_SIZE}
    processor, model = AutoImageProcessor.from_pretrained(name), AutoModel.from_pretrained(name).eval()

    @torch.inference_mode()
    def encode(files: Sequence[Path]) -> Tensor:
        pictures = [Image.open(file).convert("RGB") for file in files]
        pixels = processor(pictures, size=size, do_center_crop=False, return_tensors="pt").pixel_values
        tokens = torch.cat([model(part).last_hidden_state for part in pixels.split(batch_size)])
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    return encode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=2000, help="files, on which a ridge is cross-validated")
    args = parser.parse_args()
    keep_freed_memory()  # for both
    files = random.Random(0).sample(sorted(args.folder.glob("*/*/*")), args.count)
    labels = [file.parent.name for file in files]
    peer = min(map(in_transformers, (1, 4, 16)), key=lambda each: timed(partial(each, files[:16]))[1])
    sides, turns = (
        (peer, in_augenc(min(Image.open(files[0]).size))),
        [files[first : first + TURN] for first in range(0, len(files), TURN)],
    )
    sides[1](files[:1])
    found = list(zip(*([timed(partial(side, some)) for side in sides] for some in turns), strict=True))
    for name, each in zip(("transformers", "augenc"), found, strict=True):
        features, seconds = torch.cat([part for part, _ in each]).numpy(), sum(seconds for _, seconds in each)
        probe = make_pipeline(StandardScaler(), RidgeClassifierCV([10, 100, 1000]))
        score = cross_val_score(probe, features, labels, cv=10).mean()
        ratio = sum(seconds for _, seconds in found[0]) / seconds
        print(f"{name}: {1000 * seconds / len(files):.1f} ms a picture, {ratio:.2f}×; top-1 {score:.3f}")


if __name__ == "__main__":
    main()
