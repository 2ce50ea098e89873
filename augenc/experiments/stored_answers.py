"""Classifiers' answers, kept beside a run's scores so that a later sitting can still pair them with another's."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from augenc.evaluation.answers import Answers, Top1, answers_in
from augenc.evaluation.results import Result
from augenc.files import replacing

PARTS = [field.name for field in fields(Answers)]


def save_answers(results: Result, file: Path) -> None:
    arrays: dict[str, Any] = {
        f"{number} {part}": getattr(answers, part)
        for number, result in enumerate(_classifying(results))
        if (answers := answers_in(result))
        for part in PARTS
    }
    with replacing(file) as scratch, scratch.open("wb") as stream:
        np.savez_compressed(stream, **arrays)


def restore_answers(results: Result, file: Path) -> None:
    """Put them back into the results that they were saved from."""
    with np.load(file) as arrays:
        for number, result in enumerate(_classifying(results)):
            if f"{number} {PARTS[0]}" in arrays:
                result["top1"] = Top1(result["top1"], Answers(*(arrays[f"{number} {part}"] for part in PARTS)))


def _classifying(result: Result) -> Iterator[Result]:
    if "top1" in result:
        yield result
    for value in result.values():
        if isinstance(value, dict):
            yield from _classifying(value)
