"""The modality `video`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from augenc.data.listing import Item, find_files
from augenc.data.sweep import Sweep, WindowBatch
from augenc.modalities import generated
from augenc.modalities.media.frames import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from augenc.modalities.media.modality import COMMENTS, Media, MediaFacts, MediaOpener
from augenc.modalities.video.streaming import sweep_video
from augenc.plugin.component import InputSpec, Modality, Recipe
from augenc.plugin.hooks import hookimpl
from augenc.setup.frame_folders import frame_folders

WHOLE_UP_TO = 400  # frames; a shorter video is taken to show one thing, and is resampled as a whole
RESAMPLED = 24  # frames
FEWEST_FRAMES = 4
LONG_RATE, LONG_SHIFT = 8, 4  # for longer videos: frames a second, and the seconds that a view may move


class VideoOpener(MediaOpener):
    def files(self, path: Path) -> list[Path]:
        """In a folder without video files, each folder of numbered pictures is a video."""
        may_hold_frames = path.is_dir() and not find_files(path, VIDEO_SUFFIXES)
        return frame_folders(find_files(path, IMAGE_SUFFIXES) if may_hold_frames else []) or super().files(path)

    def windows(self, item: Item, sweep: Sweep) -> Iterator[WindowBatch]:
        return sweep_video(item.path, self.spec, sweep)


class Video(Media):
    """Clips of RGB frames, from any file that FFmpeg decodes or from a folder of frames."""

    name = "video"
    axes = "TCHW"
    suffixes = VIDEO_SUFFIXES
    opener = VideoOpener
    size_keys = "data.size or data.frames"
    starter = {"data": {"kind": "folder", "size": 32}, "augmentation": "crop", "backbone": "tiny3d"}

    def claims(self, file: Path) -> float:
        return super().claims(file) or 0.01  # FFmpeg goes by the content, and a folder of frames has no suffix

    def specimen(self) -> InputSpec:
        return super().specimen().model_copy(update={"stride": 2})

    def max_shift(self, facts: MediaFacts, given: Mapping[str, Any]) -> int | None:
        if facts.length <= WHOLE_UP_TO or given.get("resample"):
            return None
        return max(1, round(LONG_SHIFT * (given.get("fps") or LONG_RATE)))

    def recipe_for(self, facts: MediaFacts, size: int, tables: str, given: Mapping[str, Any], device: str) -> Recipe:
        data: dict[str, Any] = {"size": size, "frames": 6 if device == "cpu" else 8, "stride": 2}
        is_brief = facts.has_segments and facts.length < RESAMPLED  # more frames would only be repeats
        if is_brief:
            data["stride"] = 2 if facts.length >= 3 * data["frames"] else 1
            data["frames"] = min(data["frames"], max(FEWEST_FRAMES, facts.length * 2 // 3))
        if not given.keys() & {"resample", "fps"}:
            span = given.get("frames", data["frames"]) * given.get("stride", data["stride"])
            resample = max(facts.length if is_brief else RESAMPLED, span * 3 // 2)
            data |= {"resample": resample} if facts.length <= WHOLE_UP_TO else {"fps": LONG_RATE}
        what = "segments" if facts.has_segments else "videos"
        found = f"{facts.files} {what} to train on, typically of {facts.length} frames"
        lr = 3e-3 if device == "cpu" else 2e-3
        return Recipe(found, facts.files, facts.classes, data, tables, COMMENTS, 48, lr)

    def write_samples(self, folder: Path) -> None:
        generated.write_sample_data(folder, self.name)


@hookimpl
def augenc_modalities() -> list[type[Modality]]:
    return [Video]
