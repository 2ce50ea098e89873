"""All recordings of a data set as segments, with an account of what was left out."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from augenc.data.accounts import Account, added
from augenc.data.corpus import Skipped, class_names
from augenc.errors import AugencError
from augenc.modalities.sensor.recording import Recording, Segment, label_codes
from augenc.modalities.sensor.resampling import segments_of
from augenc.plugin.component import InputSpec

log = logging.getLogger("augenc")

NOTABLE_LOSS = 0.1  # of the rows


class NoWindow(AugencError):
    """No recording has a stretch as long as a window."""


@dataclass(frozen=True)
class Reading:
    segments: list[Segment] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    accounts: dict[str, Account] = field(default_factory=dict)
    automatic_split: bool = False


def read_segments(recordings: Iterable[Recording | Skipped], spec: InputSpec, max_gap: float) -> Reading:
    assert spec.rate
    segments, skipped, accounts, classes = [], [], [], set()
    for recording in recordings:
        if isinstance(recording, Skipped):
            skipped.append(recording)
            continue
        found, account = segments_of(recording, spec.rate, max_gap, spec.span)
        segments += found
        accounts.append((recording.path, account))
        classes |= _classes_in(recording)
        if not found:
            reason = f"a recording has no unbroken {spec.span / spec.rate:g} s in which the time increases"
            skipped.append(Skipped(str(recording.path), reason))
    if not segments:
        first = f" {skipped[0].path}: {skipped[0].reason}." if skipped else ""
        raise NoWindow(
            f"No recording holds a window of {spec.span} samples.{first} Check data.window, data.rate and "
            "data.max_gap, and that the rows run from old to new."
        )
    if skipped:
        log.warning(f"Skipping {len(skipped)} recordings, such as {skipped[0].path}: {skipped[0].reason}.")
    total = added(account for _, account in accounts)
    if (rows := total["rows"].wanted()).lost > NOTABLE_LOSS * rows.read:
        worst, _ = max(accounts, key=lambda entry: entry[1]["rows"].wanted().lost)
        log.warning(
            f"{rows.lost:,} of the {rows.read:,} rows are left out ({rows.reasons()}), the most in {worst}. "
            "A larger data.max_gap bridges longer gaps, and a smaller data.window fits shorter stretches."
        )
    if classes:
        total["classes"] = _class_account(classes, segments, spec.span)
    return Reading(segments, skipped, total)


def _classes_in(recording: Recording) -> set[str]:
    labels = recording.labels
    if isinstance(labels, str):
        return {labels} - {""}
    codes = label_codes(labels)
    changes = np.flatnonzero(codes[1:] != codes[:-1])
    return {name for name in [*labels[changes].tolist(), *labels[-1:].tolist()] if name and name == name}


def _class_account(classes: set[str], segments: Iterable[Segment], span: int) -> Account:
    kept = {label for segment in segments for start, stop, label in segment.stretches if stop - start >= span}
    if lost := class_names(map(str, classes - kept)):
        log.warning(
            f"No window is left of {len(lost)} of the {len(classes)} classes: {', '.join(lost)}. Their stretches are "
            f"shorter than {span} samples. Lower data.window, or bridge gaps with a larger data.max_gap."
        )
    return Account(len(classes), {f"no window of {', '.join(lost)}": len(lost)} if lost else {})
