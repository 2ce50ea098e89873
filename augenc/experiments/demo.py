"""`augenc demo`: the whole job on generated video.

In each video a figure goes once round a circle. Every class shows the same places, in another order.
"""

import tomllib
from datetime import datetime
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from augenc import progress
from augenc.config.resolve import resolve
from augenc.config.tables import Overrides
from augenc.evaluation.figures import save_figure
from augenc.evaluation.runner import score_run
from augenc.experiments.fit import fit
from augenc.experiments.runs import advance
from augenc.files import PathLike, require_empty_folder, write_json
from augenc.inference.prediction import predict
from augenc.modalities.generated import SIDE, follow, write_video
from augenc.report.preview import views_figure
from augenc.runs.run import Run
from augenc.seeds import derive_seed

VIDEOS_PER_CLASS = {"unlabelled": 20, "train": 10, "test": 30}
NEW_CLIPS = "new_clips"
FRAMES = 16
TILES = 6  # along a side of the floor
STARTS = ("right", "bottom_right", "bottom", "bottom_left", "left", "top_left", "top", "top_right")
LAPS = {f"from_{start}": 2 * np.pi * number / len(STARTS) for number, start in enumerate(STARTS)}


def demo(out: PathLike | None = None, overrides: Overrides = ()) -> dict[str, Any]:
    """Generate videos, pre-train with and without the time encoding, score both, and label new clips.

    Args:
        out: A new or empty folder. Default: a new one under `runs/`.
        overrides: As with `--set`, for the demo's config.
    """
    folder = Path(out or f"runs/demo-{datetime.now():%Y%m%d-%H%M%S}")
    require_empty_folder(folder)
    template = resources.files(__package__).joinpath("demo.toml").read_text(encoding="utf-8")
    _, registry = resolve(tomllib.loads(template), overrides)  # a mistake should not leave a used folder behind
    write_laps(folder / "videos" / "train", VIDEOS_PER_CLASS["unlabelled"], labelled=False)
    for split in ("train", "test"):
        write_laps(folder / "videos" / split, VIDEOS_PER_CLASS[split])
    config_file = folder / "demo.toml"
    config_file.write_text(template, encoding="utf-8")
    config, _ = resolve(config_file, overrides, registry)
    picture = save_figure(views_figure(config, registry), folder / "preview.png")
    top1 = {}
    for name, encode in (("nothing encoded", False), ("time encoded", True)):
        variant, _ = resolve(config, {"augmentations.time_shift.encode": encode}, registry)
        advance(run := Run(folder / name.replace(" ", "_"), registry), variant, "Pre-training", resume=False)
        scores = score_run(run, variant, ["linear", "knn"], "test")
        top1["random weights"] = {protocol: result["random_init"]["top1"] for protocol, result in scores.items()}
        top1[name] = {protocol: result["top1"] for protocol, result in scores.items()}
    result = {"top1": top1, "classes": len(LAPS), "preview": str(picture), "config": str(config_file)}
    model = fit(run.path, folder / "model", probe=True, device=config.train.device)
    write_laps(folder / NEW_CLIPS, 1)
    result |= {"model": str(model), "predictions": predict(model, folder / NEW_CLIPS, device=config.train.device)}
    write_json(folder / "results.json", result)
    return result


def write_laps(folder: Path, per_class: int, labelled: bool = True) -> None:
    """Write `folder/LAP/N.mp4`, or without labels `folder/N.mp4`. Every second figure of a class is dark on light."""
    videos = list(product(range(per_class), LAPS))
    with progress.task("Generating videos", len(videos)) as update:
        for number, (turn, lap) in enumerate(videos):
            rng = np.random.default_rng(derive_seed(folder.name, labelled, number))
            frames = _paint_lap(lap, turn % 2 == 1, rng)
            write_video((folder / lap if labelled else folder) / f"{number:03}.mp4", frames)
            update(number + 1, "")


def _paint_lap(lap: str, is_dark: bool, rng: np.random.Generator) -> np.ndarray:
    """Paint one video, uint8 [T, H, W, 3]. The floor and the figure's looks, place and pace are random."""
    halfway = (FRAMES - 1) / 2
    laps = (halfway + (np.arange(FRAMES) - halfway) * rng.uniform(0.9, 1.1)) / FRAMES
    angle = LAPS[lap] + 2 * np.pi * laps + rng.uniform(-0.1, 0.1)
    figure = follow(np.stack([np.cos(angle), np.sin(angle)], axis=1), rng)
    tiles = rng.uniform(0, 75, (TILES, TILES, 1)).repeat(SIDE // TILES, axis=0).repeat(SIDE // TILES, axis=1)
    frames = (0.7 * figure + tiles).astype(np.uint8)
    return 255 - frames if is_dark else frames
