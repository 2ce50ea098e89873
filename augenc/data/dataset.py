"""The contract of a data set, and the corpus that it opens."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field
from torch import Tensor

from augenc.config.models import DataChoice
from augenc.data.accounts import Account
from augenc.data.samples import Samples, Skipped
from augenc.data.segments import Segment
from augenc.data.source import Source
from augenc.data.splits import SplitOptions, SplitRows, assign_splits, split_options
from augenc.data.target import Classes, Target, kind_of
from augenc.errors import AugencError
from augenc.plugin.component import Component, InputSpec
from augenc.plugin.registry import Registry
from augenc.setup.names import Guesses, TargetKind


@dataclass(frozen=True)
class Corpus:
    """An opened data set: its samples by split, and what was left out."""

    spec: InputSpec
    target: Target
    splits: dict[str, Samples]  # train, val and test; each may be empty
    pretraining: Samples
    skipped: list[Skipped] = field(default_factory=list)
    items: list[dict[str, Any]] = field(default_factory=list)  # one description per file, for `inspect`
    normalization: tuple[Tensor, Tensor] | None = None  # mean and deviation per channel, fitted on the train split
    listed_test: int = 0  # labelled test files, usable or not
    # By unit: "rows", "seconds", "frames" and so on. Without an entry, "files" follows from `items` and `skipped`.
    accounts: dict[str, Account] = field(default_factory=dict)
    automatic_split: bool = False  # True if neither the data nor the config gave the split

    def __post_init__(self) -> None:
        if (target := self.target.scaled_to(self.splits["train"].labels)) is not self.target:
            splits = {name: replace(part, target=target) for name, part in self.splits.items()}
            vars(self).update(target=target, splits=splits)

    @property
    def classes(self) -> list[str]:
        """The names of the labels, if they are classes."""
        return list(self.target.names) if isinstance(self.target, Classes) else []

    @property
    def has_labels(self) -> bool:
        """Whether the train split has the two different labels that a probe needs."""
        return self.target.can_be_learned(self.splits["train"].labels)

    @property
    def measure(self) -> str:
        """The name of the metric that choices and verdicts go by."""
        return self.target.measure(self.spec.handler.measure)

    @property
    def is_all_train(self) -> bool:
        """Whether an automatic split has left no label to score, as when the labels came later."""
        return self.automatic_split and not any(len(self.splits[name].labelled()) for name in ("val", "test"))

    def file_account(self, sources: Iterable[Path] = ()) -> Account:
        """Count the files in `items` and `skipped`, and any further `sources` that were read with them."""
        usable = {item["path"] for item in self.items}
        lost = {skipped.path: skipped.reason for skipped in self.skipped if skipped.path not in usable}
        return Account(len({*usable, *lost, *map(str, sources)}), dict(Counter(lost.values())))


class DataOptions(SplitOptions):
    """The keys that every kind of data has."""

    max_skipped: float = Field(
        0.5, ge=0, le=1, description="The share of unusable files, rows or classes above which a command stops."
    )
    target: TargetKind = None


class Dataset(Component):
    """The base of every kind of data set. Subclass `MediaDataset` or `SensorDataset`, which do the reading.

    Attributes:
        signature: A glob pattern that only this data set's layout matches, by which `augenc init` knows it.
        guessed: The keys of `[data]` that were left open, and were filled in from `guessed_keys`.
    """

    kind = "datasets"
    signature: ClassVar[str | None] = None
    guessed: Mapping[str, Any] = {}

    def __init__(self, options: Any, registry: Registry) -> None:
        self.options, self.registry = options, registry
        self.path: Path = options.path

    def guessed_keys(self) -> Guesses:
        """A value and a comment for each key of `[data]` that the options leave open and the data suggests."""
        return {}

    def suggested_keys(self) -> Guesses:
        """The keys that `augenc init` writes. It may guess more boldly, since the user reviews them."""
        return self.guessed_keys()

    def with_keys(self, keys: Mapping[str, Any]) -> Self:
        """The same data set with other options. Override it to hand on what was already read."""
        return type(self)(self.options.model_validate({**dict(self.options), **keys}), self.registry)

    def spec(self) -> InputSpec:
        """What the encoder will be fed, as far as it is known before any file is decoded."""
        raise NotImplementedError

    def open(self, test: bool = True) -> Corpus:
        """Read the data. Without `test`, the test split stays empty, and its videos and images are not opened."""
        raise NotImplementedError

    def open_to_train(self) -> Corpus:
        """As `open` without the test split, but it may leave decoding until a sample is drawn."""
        return self.open(False)

    def require_enough(self, corpus: Corpus) -> None:
        """Stop if so many files are unusable that the cause is more likely a wrong path or option than bad luck."""
        usable = {item["path"] for item in corpus.items}
        lost = [skipped for skipped in corpus.skipped if skipped.path not in usable]
        limit = self.options.max_skipped if isinstance(self.options, DataOptions) else 1
        lost_test = corpus.listed_test - len(corpus.splits["test"].labelled())
        shares = {"files": (len(lost), len(lost) + len(corpus.items)), "test files": (lost_test, corpus.listed_test)}
        for what, (count, total) in shares.items():
            if count > limit * total:
                raise AugencError(
                    f"{count} of the {total} {what} cannot be used, more than data.max_skipped = {limit:g} allows. One "
                    f"bad file is {lost[0].path}: {lost[0].reason}. `augenc inspect` lists all; mend them, or raise it."
                )
        for unit in ("rows", "classes"):
            account = corpus.accounts.get(unit, Account()).wanted()
            if account.lost > limit * account.read:
                raise AugencError(
                    f"{account.lost:,} of the {account.read:,} {unit} cannot be used ({account.reasons()}), more than "
                    f"data.max_skipped = {limit:g} allows. `augenc inspect` says more; mend the data, or raise it."
                )

    def source(self) -> Source:
        """The table of its inputs, each with its label, subject and split."""
        raise AugencError(f"data.kind: '{self.name}' does not list its samples before it reads them.")

    def listing(self) -> tuple[list[str], list[str]] | None:
        """The names of the labels, and each listed file's split, if they are known without opening the files."""
        return None

    def split_rows(self) -> SplitRows:
        """The given splits, subjects, labels and names from which the split is made."""
        raise AugencError(f"data.kind: '{self.name}' does not tell its subjects, so it has no folds by subject.")

    def assigned_splits(self) -> list[str]:
        """The split of each of `split_rows`."""
        rows = self.split_rows()
        rows = replace(rows, labels=kind_of(self.options).stratum_names(rows.labels))
        return assign_splits(rows, split_options(self.options))

    def has_automatic_split(self) -> bool:
        """Whether it is split 70/10/20, since neither the data nor the config gives a split."""
        try:
            return not self.has_chosen_split() and not any(self.split_rows().given)
        except AugencError:  # it splits by itself
            return False

    def has_chosen_split(self) -> bool:
        """Whether `folds` or `test_subjects` decide the test split."""
        return split_options(self.options).replaces_split

    def in_spans(self, labelled: Mapping[str, Sequence[Segment]]) -> Self:
        """The same data with its long, unlabelled files cut into spans. `labelled` has spans to keep, by real path."""
        return self

    def parts(self) -> dict[str, tuple[DataChoice, "Dataset"]]:
        """If it joins several data sets: each by its id, with the `[data]` table that opens it alone."""
        return {}

    def editions(self) -> dict[str, "Dataset"]:
        """The data sets that an evaluation averages over, by name. Most are only themselves."""
        return {"": self}

    @property
    def modality(self) -> str:
        return self.spec().modality
