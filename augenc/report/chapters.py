"""What the template of a report is filled with."""

from dataclasses import dataclass, field

from augenc.evaluation.verdict import Verdict
from augenc.report.tables import ResultTable


@dataclass
class Section:
    title: str
    notes: list[str] = field(default_factory=list)
    tables: list[ResultTable] = field(default_factory=list)
    charts: dict[str, str] = field(default_factory=dict)  # data URLs by description; side by side
    pictures: dict[str, str] = field(default_factory=dict)  # the same, each at full width
    gains: list[tuple[str, float, float]] = field(default_factory=list)  # class, trained, before
    before: str = ""  # which weights the gains are over
    figures: dict[str, str] = field(default_factory=dict)  # as `charts`, each at its own size
    samples: list[tuple[str, str, str]] = field(default_factory=list)  # a data URL, what it shows, and where it is
    code: str = ""
    code_title: str = "With all defaults"


@dataclass
class Chapter:
    """The part of the page about one run, model or experiment."""

    title: str
    verdict: Verdict
    sections: list[Section]
    warnings: list[str] = field(default_factory=list)
