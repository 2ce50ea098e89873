"""The keys that decide the split, for every kind of data."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from augenc.plugin.component import Options

EACH_SUBJECT = "subjects"


def _with_one_group(pattern: str | None) -> str | None:
    try:
        if pattern and re.compile(pattern).groups != 1:
            raise ValueError("put one pair of brackets around the part to take, as in '([^/]+)/'")
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


PathPattern = Annotated[str | None, AfterValidator(_with_one_group)]  # finds a subject or label in a file's path


class SplitOptions(Options):
    split_seed: int = Field(0, description="Decides the folds, and the split where none is given.")
    folds: int | Literal["subjects"] | None = Field(
        None, description='Cross-validation by subject, in place of any given split. `"subjects"`: one fold for each.'
    )
    fold: int | None = Field(None, ge=0, description="Which of the `folds` is the test split. Default: 0, the first.")
    test_subjects: tuple[str, ...] = Field((), description="The test split's subjects, in place of any given split.")
    val_share: float | None = Field(
        None, gt=0, lt=1, description="Where the data has no validation split, hold this share of train out as one."
    )
    find_groups: bool = Field(
        True,
        description="Keep copies in one split, and look for the column or the part of the names that groups files.",
    )

    @model_validator(mode="before")
    @classmethod
    def _first_fold(cls, keys: Any) -> Any:
        return {**keys, "fold": keys.get("fold") or 0} if isinstance(keys, Mapping) and keys.get("folds") else keys

    @field_validator("folds", mode="before")
    @classmethod
    def _two_or_more(cls, folds: Any) -> Any:
        if folds not in (None, EACH_SUBJECT) and not (isinstance(folds, int) and folds >= 2):
            raise ValueError(f'give a whole number from 2, or "{EACH_SUBJECT}" to leave one subject out at a time')
        return folds

    @field_validator("test_subjects", mode="before")
    @classmethod
    def _as_names(cls, subjects: Any) -> Any:
        listed = [subjects] if isinstance(subjects, str | int | float) else subjects
        return [str(subject) for subject in listed] if isinstance(listed, list | tuple) else listed

    @model_validator(mode="after")
    def _one_test_split(self) -> Self:
        if self.folds and self.test_subjects:
            raise ValueError("give `folds` or `test_subjects`, not both")
        if self.fold is not None and not self.folds:
            raise ValueError("`fold` needs `folds`, the number of folds. Add it, or remove `fold`")
        if isinstance(self.folds, int) and (self.fold or 0) >= self.folds:
            raise ValueError(f"`fold` is {self.fold}, but there are {self.folds} folds. Give 0 to {self.folds - 1}")
        return self

    @property
    def replaces_split(self) -> bool:
        return bool(self.folds or self.test_subjects)


SPLIT_KEYS = frozenset(SplitOptions.model_fields)


def split_options(options: Any) -> SplitOptions:
    """Those of a data set's options. A plugin's own model may lack some."""
    return SplitOptions(**{key: getattr(options, key) for key in SPLIT_KEYS if hasattr(options, key)})
