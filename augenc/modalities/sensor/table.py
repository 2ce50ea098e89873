"""A user's own tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from augenc.data.corpus import Corpus, Dataset, Skipped, remembered
from augenc.data.listing import expand
from augenc.data.tables import TEXT_SUFFIXES, TYPED_SUFFIXES, UNREAD_SUFFIXES
from augenc.errors import AugencError
from augenc.modalities.sensor.dataset import MOTION_RATE, SensorDataset
from augenc.modalities.sensor.pieces import pieces_of
from augenc.modalities.sensor.recording import Recording
from augenc.modalities.sensor.table_options import RATE_TOLERANCE, TableOptions, WrongOption
from augenc.plugin.hooks import hookimpl
from augenc.setup.timing import keeps_signal, timing_of

if TYPE_CHECKING:
    from augenc.modalities.sensor.guessing.survey import Survey

SUFFIXES = TEXT_SUFFIXES | TYPED_SUFFIXES
BESIDE = "it lies beside the recordings: "


class SensorTable(SensorDataset):
    """A table or a folder of them, one row per sample: a clock, channels, and maybe a subject and a label."""

    name = "sensor_table"
    Options = TableOptions

    @cached_property
    def files(self) -> list[Path]:
        return expand([self.path], SUFFIXES | UNREAD_SUFFIXES, "CSV")

    @cached_property
    def survey(self) -> "Survey":
        from augenc.modalities.sensor.guessing.survey import Survey  # pandas is slow to import; video never needs it

        return remembered(self, lambda: Survey(self.files, self.options), for_any_split=True)

    def source_files(self) -> Sequence[Path]:
        return self.files

    def channel_names(self) -> tuple[str, ...]:
        return self.survey.channels

    def recordings(self) -> Iterator[Recording | Skipped]:
        return read_tables(self.survey, may_skip=self.path.is_dir())

    def open_to_train(self) -> Corpus:
        """Refuses to filter a fast signal down to the rate of body motion, unless the config names that rate."""
        corpus = super().open_to_train()
        rows, seconds = corpus.accounts["rows"].used, corpus.accounts["seconds"].used
        if self.options.rate is None and rows > (1 + RATE_TOLERANCE) * MOTION_RATE * seconds:
            pieces = pieces_of(self)
            if not keeps_signal(pieces.classes, pieces.rate, MOTION_RATE):
                timing = timing_of(pieces.classes, pieces.rate, pieces.longest)
                raise AugencError(
                    f"{self.path} is recorded at {pieces.rate:.5g} Hz, and the default of {MOTION_RATE} Hz would "
                    f"drop part of its signal. Set data.rate = {timing.rate:g} and data.window = {timing.window}, or "
                    f"data.rate = {MOTION_RATE} if nothing above {MOTION_RATE // 2} Hz matters."
                )
        return corpus

    def require_enough(self, corpus: Corpus) -> None:
        """An export's notes and metadata are listed as skipped, but they are no lost recordings."""
        lost = [skipped for skipped in corpus.skipped if Path(skipped.path) not in self.survey.beside]
        super().require_enough(replace(corpus, skipped=lost))


def read_tables(survey: "Survey", may_skip: bool) -> Iterator[Recording | Skipped]:
    from augenc.modalities.sensor.table_recordings import TableReader, sittings_of

    reader = TableReader(survey.options, survey.channels)
    yield from (Skipped(str(file), BESIDE + reason) for file, reason in survey.beside.items())
    for files in sittings_of([file for file in survey.files if file not in survey.beside], survey.options):
        try:
            if all(file.stat().st_size for file in files):
                yield from reader.recordings([survey.layout(file) for file in files])
            else:
                yield Skipped(str(files[0]), "it is empty")
        except (AugencError, OSError) as error:
            if isinstance(error, WrongOption) or not may_skip:
                raise
            yield Skipped(str(files[0]), str(error).removeprefix(str(files[0])).strip(",: ").rstrip("."))


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [SensorTable]
