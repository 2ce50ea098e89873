"""The data set of a user's own sensor tables."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from augenc.data.cache import Cache, CacheError, cache_key, file_versions
from augenc.data.dataset import Corpus, Dataset
from augenc.data.listing import expand
from augenc.data.samples import Skipped
from augenc.errors import AugencError, noting_warnings
from augenc.modalities.sensor.dataset import AFTER_READING, SensorDataset, SensorOptions
from augenc.modalities.sensor.recipe import training_pieces
from augenc.modalities.sensor.recording import Recording
from augenc.plugin.hooks import hookimpl
from augenc.setup.names import Guesses
from augenc.setup.sensor_keys import MOTION_RATE, RATE_TOLERANCE, TABLE_SUFFIXES, TableKeys
from augenc.setup.timing import keeps_signal, timing_of
from augenc.table_files import UNREAD_SUFFIXES

# The modules that read and sample tables import pandas, which is slow and which video never needs.
if TYPE_CHECKING:
    from augenc.setup.sensor_samples import Sampler

log = logging.getLogger("augenc")


class TableOptions(TableKeys, SensorOptions):
    """What is left out is worked out from a sample of the rows. A column or pattern given as "" does not exist."""

    max_gap: float | None = Field(
        None, gt=0, description="Seconds. A longer gap cuts the recording. Default: 0.2, or less at a high rate."
    )


class SensorTable(SensorDataset):
    """A table or a folder of them, one row per sample: a clock, channels, and maybe a subject and a label."""

    name = "sensor_table"
    Options = TableOptions
    options: TableOptions

    @cached_property
    def files(self) -> list[Path]:
        return expand([self.path], TABLE_SUFFIXES | UNREAD_SUFFIXES, "CSV")

    @cached_property
    def _sampler(self) -> "Sampler":
        from augenc.setup.sensor_samples import Sampler

        return Sampler(self.options)

    @cached_property
    def _beside(self) -> dict[Path, str]:
        from augenc.setup.sensor_tables import files_beside

        return files_beside(self.files, self._sampler)

    def guessed_keys(self) -> Guesses:
        """Sampling the files takes seconds, so the guesses are cached beside the signal, with their warnings."""
        if self.guessed:  # earlier guesses are complete
            return {}
        options, cache = self.options, Cache(self.options.cache_dir)
        given = options.model_dump_json(exclude=AFTER_READING), options.find_groups, options.replaces_split
        key = cache_key(
            "guesses", version("augenc"), given, log.isEnabledFor(logging.WARNING), file_versions(self.files)
        )
        if stored := options.cache_gb and cache.read_index(key):
            for warning in stored["warnings"]:
                log.warning(warning)
            return {name: (value, comment) for name, (value, comment) in stored["guesses"].items()}
        with noting_warnings(this_thread_only=True) as warnings:
            guesses = self._guess(for_init=False)
        if options.cache_gb:
            with suppress(CacheError):  # reading the signal warns of that
                cache.write_index(key, {"guesses": guesses, "warnings": warnings})
        return guesses

    def suggested_keys(self) -> Guesses:
        return self._guess(for_init=True)

    def _guess(self, for_init: bool) -> Guesses:
        from augenc.setup.sensor_tables import guess_keys

        sampler = replace(self._sampler, for_init=for_init)
        return guess_keys(self.files, sampler, self.options.find_groups, self.options.replaces_split)

    def with_keys(self, keys: Mapping[str, Any]) -> Self:
        dataset = super().with_keys(keys)
        if "_sampler" in vars(self):  # sampling a large file takes seconds
            dataset.files, dataset._sampler = self.files, replace(self._sampler, keys=dataset.options)
        return dataset

    def source_files(self) -> Sequence[Path]:
        return self.files

    def channel_names(self) -> tuple[str, ...]:
        if not self.options.channels:
            # `files` raises for a missing path, which is why nothing could be guessed.
            raise AugencError(f"The channels of {self.files[0]} are not known. List them in data.channels.")
        return self.options.channel_names

    def recordings(self) -> Iterator[Recording | Skipped]:
        from augenc.modalities.sensor.table_reader import read_tables

        yield from (Skipped(str(file), reason) for file, reason in self._beside.items())
        files = [file for file in self.files if file not in self._beside]
        yield from read_tables(files, self.options, self._sampler.layout, may_skip=self.path.is_dir())

    def open_to_train(self) -> Corpus:
        """Refuse to filter a fast signal down to the rate of body motion, unless the config names that rate."""
        corpus = super().open_to_train()
        rows, seconds = corpus.accounts["rows"].used, corpus.accounts["seconds"].used
        is_fast = self.options.rate is None and rows > (1 + RATE_TOLERANCE) * MOTION_RATE * seconds
        if is_fast and not keeps_signal(pieces := training_pieces(self), MOTION_RATE):
            timing = timing_of(pieces)
            raise AugencError(
                f"{self.path} is recorded at {pieces.rate:.5g} Hz, and the default of {MOTION_RATE} Hz would "
                f"drop part of its signal. Set data.rate = {timing.rate:g} and data.window = {timing.window}, or "
                f"data.rate = {MOTION_RATE} if nothing above {MOTION_RATE // 2} Hz matters."
            )
        return corpus

    def require_enough(self, corpus: Corpus) -> None:
        """An export's notes and metadata are listed as skipped, but they are no lost recordings."""
        lost = [skipped for skipped in corpus.skipped if Path(skipped.path) not in self._beside]
        super().require_enough(replace(corpus, skipped=lost))


@hookimpl
def augenc_datasets() -> list[type[Dataset]]:
    return [SensorTable]
