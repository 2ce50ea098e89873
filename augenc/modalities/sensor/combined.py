"""Several sensor data sets as one."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import cast

from pydantic import Field

from augenc.config.models import DataChoice, OpenTable
from augenc.config.resolve import choose
from augenc.data.accounts import added
from augenc.data.dataset import Dataset
from augenc.data.opening import with_guesses
from augenc.data.splits import EACH_SUBJECT, SPLIT_KEYS
from augenc.data.target import kind_of
from augenc.errors import AugencError
from augenc.modalities.sensor.dataset import SensorDataset, SensorOptions, rows_of, with_splits
from augenc.modalities.sensor.resampling import Resampled
from augenc.plugin.hooks import hookimpl

TIMING = ("rate", "window", "hop", "context")


class DataSetTable(OpenTable):
    kind: str
    id: str | None = Field(None, pattern=r"^[A-Za-z]\w*$")

    @property
    def key(self) -> str:
        return self.id or self.kind.rpartition(":")[2]


class CombinedOptions(SensorOptions):
    path: Path | None = Field(None, description="A folder of data sets, for the sets that have no `path`.")  # type: ignore[assignment]
    sets: tuple[DataSetTable, ...] = Field(
        min_length=1, description="A table per data set: its `kind`, its own keys, and an `id` if a kind repeats."
    )


class Combined(SensorDataset):
    """Several sensor data sets as one. Each keeps the split that it has alone, and its own classes."""

    name = "combined"
    Options = CombinedOptions

    @property
    def _splits_as_one(self) -> bool:
        """Whether single subjects are tested. Most sets then have no test split, which none of them can say alone."""
        return self.options.folds == EACH_SUBJECT or bool(self.options.test_subjects)

    def tables(self) -> dict[str, DataChoice]:
        """Each set by its id, as the `[data]` table that opens it alone."""
        own_keys = {"sets", *(SPLIT_KEYS if self._splits_as_one else ["test_subjects"])}
        shared = self.options.model_dump(mode="json", exclude=own_keys, exclude_none=True)
        tables = {}
        for member in self.options.sets:
            if member.key in tables:
                raise AugencError(f"data.sets: '{member.key}' is listed twice. Give each its own id.")
            if own := [key for key in TIMING if key in member.options]:
                raise AugencError(f"data.sets: '{member.key}' sets {own[0]}, which all sets share. Move it to [data].")
            tables[member.key] = DataChoice(kind=member.kind, **shared | member.options)
        return tables

    @cached_property
    def members(self) -> dict[str, SensorDataset]:
        members = {}
        for number, (key, table) in enumerate(self.tables().items()):
            if not issubclass(self.registry.find("datasets", table.kind), SensorDataset):
                raise AugencError(f"data.sets: '{table.kind}' is not sensor data, and only sensor data sets combine.")
            component, options = choose(self.registry, "datasets", table, f"data.sets.{number}")
            members[key] = cast(SensorDataset, with_guesses(component(options, self.registry)))
        return members

    def parts(self) -> dict[str, tuple[DataChoice, Dataset]]:
        if self._splits_as_one:
            raise AugencError(
                "data: each set is scored alone here, so each needs a test split of its own. Give data.folds as a "
                "number, or `test_subjects` in the [[data.sets]] tables."
            )
        return {key: (table, self.members[key]) for key, table in self.tables().items()}

    def channel_names(self) -> tuple[str, ...]:
        (first, names), *others = ((key, member.channel_names()) for key, member in self.members.items())
        for key, other in others:
            if other != names:
                raise AugencError(
                    f"data.sets: '{key}' has the channels {', '.join(other)}, but '{first}' has {', '.join(names)}. "
                    "Name and order the columns alike; `channels` chooses them."
                )
        return names

    def source_files(self) -> list[Path]:
        return [file for member in self.members.values() for file in member.source_files() or ()]

    @cached_property
    def resampled(self) -> Resampled:
        """The members' segments, with each member's id before its classes and subjects."""
        parts, segments = {key: member.resampled for key, member in self.members.items()}, []
        for key, part in parts.items():
            if kind_of(self.members[key].options) is not (kind := kind_of(self.options)):
                raise AugencError(f"data.sets: '{key}' has another kind of target. Set one data.target for all sets.")
            for segment in part.segments:
                stretches = [(start, stop, kind.within(label, key)) for start, stop, label in segment.stretches]
                subject = segment.subject and f"{key}/{segment.subject}"
                segments.append(replace(segment, subject=subject, stretches=stretches))
        if self._splits_as_one:
            segments = with_splits(segments, rows_of(segments, self.options, by_file=False), self.options)
        skipped = [each for part in parts.values() for each in part.skipped]
        automatic = not self._splits_as_one and all(part.automatic_split for part in parts.values())
        return Resampled(segments, skipped, added(part.accounts for part in parts.values()), automatic)


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [Combined]
