"""Public activity data sets, in the layouts that they download in."""

import io
import logging
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from augenc.data.dataset import Dataset
from augenc.data.samples import Skipped
from augenc.data.source import failure
from augenc.errors import AugencError
from augenc.modalities.sensor.dataset import INERTIAL, SensorDataset, SensorOptions
from augenc.modalities.sensor.recording import Recording, Stream
from augenc.plugin.hooks import hookimpl
from augenc.setup.layouts import NotFound, locate

log = logging.getLogger("augenc")

G = 9.80665
Found = Iterator[Recording | Skipped]


def _numbers(file: Path, width: int, content: IO[bytes] | None = None, **options: Any) -> np.ndarray:
    import pandas as pd  # slow to import, and video never needs it

    try:
        table = pd.read_csv(content or file, dtype=float, **options)
        if table.shape[1] != width:
            raise ValueError(f"it has {table.shape[1]} columns, not {width}")
    except (ValueError, OSError) as error:
        raise AugencError(f"{file} is not as the data set ships it: {error}. Unpack the download again.") from None
    return (table[options["usecols"]] if "usecols" in options else table).to_numpy()


def _axes(*sensors: str) -> list[str]:
    return [sensor + axis for sensor in sensors for axis in "xyz"]


class PublicSet(SensorDataset):
    """A public data set. A trained encoder reads its raw files too, converted as they were for training."""

    @classmethod
    def files_of_recording(cls, file: Path, first_line: str) -> list[Path]:
        """The files of the recording that `file` belongs to, the accelerometer's first; [] for another format."""
        raise NotImplementedError

    @classmethod
    def read(cls, files: Sequence[Path], position: str) -> list[list[Stream]]:
        """The streams of each recording in `files_of_recording`. Only RealWorld's hold several `position`s."""
        raise NotImplementedError


def _is_row_of(width: int, line: str, separator: str | None) -> bool:
    cells = line.split(separator)
    return len(cells) == width and all(re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", cell.strip()) for cell in cells)


class UciOptions(SensorOptions):
    classes: Literal[6, 12] = Field(12, description="12 with the transitions, or the 6 basic activities.")


class UciHapt(PublicSet):
    """UCI HAPT (Reyes-Ortiz et al., 2016), from its raw files. Pre-training uses unlabelled stretches too."""

    name = "uci_hapt"
    signature: ClassVar[str] = "acc_exp*_user*.txt"
    Options = UciOptions
    activities = (
        *("walking", "walking_upstairs", "walking_downstairs", "sitting", "standing", "laying"),
        *("stand_to_sit", "sit_to_stand", "sit_to_lie", "lie_to_sit", "stand_to_lie", "lie_to_stand"),
    )

    def source_files(self) -> list[Path]:
        folder = locate(self.path, self.signature, "UCI HAPT")
        return [folder / "labels.txt", *sorted(folder.glob("*_exp*_user*.txt"))]

    def recordings(self) -> Found:
        folder = locate(self.path, self.signature, "UCI HAPT")
        spans = _numbers(folder / "labels.txt", 5, sep=r"\s+", header=None).astype(int)
        for file in sorted(folder.glob("acc_exp*_user*.txt")):
            experiment, subject = map(int, re.findall(r"\d+", file.name))
            (streams,) = self.read([file, folder / f"gyro{file.name[3:]}"])
            labels = np.full(len(streams[0].values), "", dtype=object)
            for _, _, activity, first, last in spans[
                (spans[:, 0] == experiment) & (spans[:, 2] <= self.options.classes)
            ]:
                labels[first - 1 : last] = self.activities[activity - 1]  # counted from 1, both ends included
            yield Recording(file, str(subject), streams, labels)

    @classmethod
    def files_of_recording(cls, file: Path, first_line: str) -> list[Path]:
        sensor = re.compile("acc(?!.*acc)|gyro")
        is_own = sensor.search(file.name) and _is_row_of(3, first_line, None)
        return [file.with_name(sensor.sub(name, file.name, 1)) for name in ("acc", "gyro")] if is_own else []

    @classmethod
    def read(cls, files: Sequence[Path], position: str = "") -> list[list[Stream]]:
        acc, gyro = (_numbers(file, 3, sep=r"\s+", header=None) for file in files)
        return [[Stream.at_rate(acc * G, 50), Stream.at_rate(gyro, 50)]]


class MotionSense(PublicSet):
    """MotionSense (Malekzadeh et al., 2018), from `A_DeviceMotion_data`."""

    name = "motionsense"
    signature: ClassVar[str] = "???_*/sub_*.csv"
    columns = _axes("gravity.", "userAcceleration.", "rotationRate.")
    activities = {
        "dws": "downstairs",
        "ups": "upstairs",
        "wlk": "walking",
        "jog": "jogging",
        "sit": "sitting",
        "std": "standing",
    }

    def source_files(self) -> list[Path]:
        folder = locate(self.path, self.signature, "MotionSense", prefer="A_DeviceMotion_data")
        return sorted(folder.glob(self.signature))

    def recordings(self) -> Found:
        for file in self.source_files():
            yield Recording(file, file.stem[4:], self.read([file])[0], self.activities.get(file.parent.name[:3], ""))

    @classmethod
    def files_of_recording(cls, file: Path, first_line: str) -> list[Path]:
        # With a further column, such as a clock, it is a table of the user's own, and perhaps not at 50 Hz.
        names = {name.strip('"') for name in first_line.split(",")} - {"", "Unnamed: 0"}
        return [file] * ({name for name in names if not name.startswith("attitude.")} == set(cls.columns))

    @classmethod
    def read(cls, files: Sequence[Path], position: str = "") -> list[list[Stream]]:
        values = _numbers(files[0], 9, usecols=cls.columns)
        return [[Stream.at_rate(np.hstack([(values[:, :3] + values[:, 3:6]) * G, values[:, 6:]]), 50)]]


class KuHar(PublicSet):
    """KU-HAR (Sikder and Nahid, 2021), from its raw files. Its acceleration has no gravity."""

    name = "kuhar"
    signature: ClassVar[str] = "[0-9]*.*/[0-9]*_[A-Z]_*.csv"

    def source_files(self) -> list[Path]:
        return sorted(locate(self.path, self.signature, "KU-HAR", prefer="1.Raw*").glob(self.signature))

    def recordings(self) -> Found:
        for file in self.source_files():
            (streams,) = self.read([file])
            yield Recording(file, file.name.partition("_")[0], streams, file.parent.name.partition(".")[2].lower())

    @classmethod
    def files_of_recording(cls, file: Path, first_line: str) -> list[Path]:
        return [file] * _is_row_of(8, first_line, ",")

    @classmethod
    def read(cls, files: Sequence[Path], position: str = "") -> list[list[Stream]]:
        # Where one sensor stopped early, its columns are filled with zeros.
        halves = [half[half.any(axis=1)] for half in np.hsplit(_numbers(files[0], 8, header=None), 2)]
        return [[Stream(rows[:, 1:], rows[:, 0]) for rows in halves]]


class UscHad(PublicSet):
    """USC-HAD (Zhang and Sawchuk, 2012)."""

    name = "usc_had"
    signature: ClassVar[str] = "Subject*/a[0-9]*t[0-9]*.mat"
    activities = (
        *("walking_forward", "walking_left", "walking_right", "walking_upstairs", "walking_downstairs", "running"),
        *("jumping", "sitting", "standing", "sleeping", "elevator_up", "elevator_down"),
    )

    def source_files(self) -> list[Path]:
        return sorted(locate(self.path, self.signature, "USC-HAD").glob(self.signature))

    def recordings(self) -> Found:
        for file in self.source_files():
            try:
                (streams,) = self.read([file])
            except AugencError as error:
                yield failure(file, error)
                continue
            yield Recording(file, file.parent.name, streams, self.activities[int(file.name[1:].partition("t")[0]) - 1])

    @classmethod
    def files_of_recording(cls, file: Path, first_line: str) -> list[Path]:
        return [file] * (file.suffix.lower() == ".mat")

    @classmethod
    def read(cls, files: Sequence[Path], position: str = "") -> list[list[Stream]]:
        from scipy.io import loadmat
        from scipy.io.matlab import MatReadError

        try:
            readings = loadmat(files[0], variable_names=["sensor_readings"])["sensor_readings"]
        except (MatReadError, ValueError, KeyError, OSError, NotImplementedError) as error:
            raise AugencError(f"{files[0]} is damaged, or no file of USC-HAD ({error})") from None
        return [[Stream.at_rate(np.hstack([readings[:, :3] * G, np.deg2rad(readings[:, 3:])]), 100)]]


class RealWorldOptions(SensorOptions):
    position: Literal["chest", "forearm", "head", "shin", "thigh", "upperarm", "waist"] = Field(
        "waist",
        description="Where the device was worn: `waist`, `chest`, `forearm`, `head`, `shin`, `thigh` or `upperarm`.",
    )


class RealWorld(PublicSet):
    """RealWorld (Sztyler and Stuckenschmidt, 2016), with its inner ZIP files unpacked or not."""

    name = "realworld"
    signature: ClassVar[str] = "proband*"
    Options = RealWorldOptions

    @cached_property
    def streams(self) -> dict[tuple[str, str, str], dict[str, tuple[Path, Stream]]]:
        """By subject, activity and part of the activity: the stream of each sensor."""
        try:
            root = locate(self.path, self.signature, "RealWorld")
        except NotFound:
            root = locate(self.path, "acc_*_*.[cz][si][vp]", "RealWorld")  # one subject's files
        wanted = _realworld_names(self.options.position)
        found: dict[tuple[str, str, str], dict[str, tuple[Path, Stream]]] = {}
        for file in sorted([*root.rglob("*.csv"), *root.rglob("acc_*_csv.zip"), *root.rglob("gyr_*_csv.zip")]):
            subject = next((part for part in reversed(file.parts) if part.startswith("proband")), root.name)
            for name, content in _members(file, wanted):
                sensor, activity, part = wanted.findall(name)[0]
                found.setdefault((subject, activity, part), {})[sensor.lower()] = file, _realworld_stream(file, content)
        return found

    def channel_names(self) -> tuple[str, ...]:
        return INERTIAL if any("gyr" in sensors for sensors in self.streams.values()) else INERTIAL[:3]

    def recordings(self) -> Found:
        needed = ("acc", "gyr")[: len(self.channel_names()) // 3]
        if "gyr" not in needed:
            log.warning(f"{self.path} has no gyroscope files, so only the accelerometer is used.")
        for (subject, activity, _), sensors in self.streams.items():
            file = next(iter(sensors.values()))[0]
            if all(sensor in sensors for sensor in needed):
                yield Recording(file, subject, [sensors[sensor][1] for sensor in needed], activity)
            else:
                yield Skipped(str(file), "the other sensor's file is missing")

    @classmethod
    def files_of_recording(cls, file: Path, first_line: str) -> list[Path]:
        if not (first_line.startswith("id,attr_time,") or file.name.endswith("_csv.zip")):
            return []
        if not (match := re.fullmatch("(?i)(acc|gyr)[a-z]*(_.*)", file.name)):
            return [] if re.match("(?i)gps|lig|mag|mic", file.name) else [file]
        folders = [
            file.parent.with_name(sensor + file.parent.name[3:])
            for sensor in ("acc", "gyr")
            if re.match("acc_|gyr_", file.parent.name)
        ]
        names = ("acc", "gyr" if file.suffix == ".zip" else "Gyroscope")
        pair = [folder / (name + match[2]) for folder, name in zip(folders or [file.parent] * 2, names, strict=True)]
        pair[match[1].lower() == "gyr"] = file
        return pair

    @classmethod
    def read(cls, files: Sequence[Path], position: str) -> list[list[Stream]]:
        if files[0].suffix != ".zip":
            return [[_realworld_stream(file, None) for file in files]]
        wanted, parts = _realworld_names(position), defaultdict(list)
        for file in files:
            for name, content in _members(file, wanted):
                parts[wanted.findall(name)[0][1:]].append(_realworld_stream(file, content))
        return [streams for streams in parts.values() if len(streams) == len(files)]


def _realworld_names(position: str) -> re.Pattern[str]:
    """Finds the sensor, the activity and its part."""
    return re.compile(rf"(acc|gyr)[a-z]*_([a-z]+)(_\d+)?_{position}\.csv", re.IGNORECASE)


def _realworld_stream(file: Path, content: IO[bytes] | None) -> Stream:
    values = _numbers(file, 4, content, usecols=["attr_time", *_axes("attr_")])
    return Stream(values[:, 1:], values[:, 0] / 1000)


def _members(
    file: Path, wanted: re.Pattern[str], content: IO[bytes] | None = None
) -> Iterator[tuple[str, IO[bytes] | None]]:
    """The wanted files that `file` is or holds. Some subjects' archives hold one further level of archives."""
    if file.suffix != ".zip":
        yield from [(file.name, None)] if wanted.fullmatch(file.name) else []
        return
    try:
        with zipfile.ZipFile(content or file) as archive:
            for name in archive.namelist():
                if name.endswith(".zip") and content is None:
                    yield from _members(file, wanted, io.BytesIO(archive.read(name)))
                elif wanted.fullmatch(Path(name).name):
                    yield Path(name).name, io.BytesIO(archive.read(name))
    except zipfile.BadZipFile as error:
        raise AugencError(f"{file} is damaged ({error}). Unpack the download again.") from None


PUBLIC_SETS = (UciHapt, MotionSense, KuHar, UscHad, RealWorld)


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return list(PUBLIC_SETS)
