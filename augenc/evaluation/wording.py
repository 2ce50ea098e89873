"""What a score was measured on, in the same words for the terminal, the report and a model's card."""

from collections.abc import Iterator, Mapping
from typing import Any


def scored_on(result: Mapping[str, Any]) -> str:
    """The words that follow a score, such as "on the test split, split by file"."""
    where = f"on the {result['split']} split"
    if folds := result.get("cross_validated"):
        where = f"cross-validated in {folds} folds"
    return f"{where}, {result['split_kind']}" if "split_kind" in result else where


def notes_on(result: Mapping[str, Any]) -> Iterator[str]:
    """Sentences on which samples were scored, and on what they share with training."""
    if result.get("cross_validated"):
        everyone = f"all {result['subjects']} subjects" if "subjects" in result else "all the data"
        yield (
            f"The automatic split leaves too few to test, so the score is cross-validated over {everyone}: each fold "
            "is scored by a classifier that was fitted and tuned on the others."
        )
    if count := result.get("pretrained_on"):
        yield f"Pre-training saw {count:,} of the scored samples, without their labels."
    if count := result.get("shared_subjects"):
        yield (
            f"{count:,} of the scored subjects {'is' if count == 1 else 'are'} also in the train split, so this is a "
            "score for known subjects. For new ones, set data.folds or data.test_subjects."
        )
    if count := result.get("copies"):
        samples = "sample has a copy in train, and is" if count == 1 else "samples have a copy in train, and are"
        yield f"{count:,} {samples} left out of the score."
