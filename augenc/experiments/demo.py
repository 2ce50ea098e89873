"""The whole job on generated video."""

import tomllib
from datetime import datetime
from importlib import resources
from pathlib import Path
from typing import Any

from augenc.config.resolve import resolve
from augenc.config.tables import Overrides
from augenc.evaluation.figures import save_figure
from augenc.evaluation.runner import score_run
from augenc.experiments.demo_videos import LAPS, write_laps
from augenc.experiments.runs import advance
from augenc.files import PathLike, require_empty_folder, write_json
from augenc.inference.fitting import fit
from augenc.inference.prediction import predict
from augenc.report.preview import views_figure
from augenc.runs.run import Run

VIDEOS_PER_CLASS = {"unlabelled": 20, "train": 10, "test": 30}
NEW_CLIPS = "new_clips"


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
    model = fit(run.path, folder / "model", device=config.train.device)
    write_laps(folder / NEW_CLIPS, 1)
    result |= {"model": str(model), "predictions": predict(model, folder / NEW_CLIPS, device=config.train.device)}
    write_json(folder / "results.json", result)
    return result
