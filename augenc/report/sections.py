"""What a report says about a run."""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from augenc.data.corpus import reading_once
from augenc.errors import AugencError, noting_warnings
from augenc.evaluation.results import Result
from augenc.evaluation.runner import Results, default_protocols, score_with_answers
from augenc.evaluation.target import evaluation_config
from augenc.report.charts import curves, data_url
from augenc.report.preview import views_figure
from augenc.report.score_tables import beside_baselines, score_tables
from augenc.report.tables import Table
from augenc.report.verdict import WEIGHTS, Verdict, verdict_on
from augenc.runs.run import Run
from augenc.training.watch import alarms, idle_encodings

DIAGNOSTICS = {
    "effective_rank": "How many directions the features spread over. Near 1, they have collapsed.",
    "readability": "How well the change of each augmentation's parameters can be read from two views' features.",
    "equivariance": "The share of rival views that the head ranks below the true one. Chance is 0.5.",
    "token_reliance": "How much the loss rises when a token is shuffled, and each token's shortcut score, from 0 to 1.",
}
OF_TOKENS = ("equivariance", "token_reliance")


@dataclass
class Section:
    title: str
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    charts: dict[str, str] = field(default_factory=dict)  # data URLs by description; side by side
    pictures: dict[str, str] = field(default_factory=dict)  # the same, each at full width
    gains: list[tuple[str, float, float]] = field(default_factory=list)  # class, trained, before
    before: str = ""  # which weights the gains are over
    code: str = ""


@dataclass
class Chapter:
    title: str
    verdict: Verdict
    sections: list[Section]
    warnings: list[str] = field(default_factory=list)


class RunChapter:
    """Scores a run. A part that cannot be made, because the data or a plugin is not here, says why."""

    def __init__(self, run: Run, name: str, split: str, device: str, baseline: bool) -> None:
        self.run, self.name = run, name
        self.record, self.metrics = run.record, run.metrics()
        self.split, self.device, self.baseline = split, device, baseline
        self.scores: Results = {}  # of the run's own protocols
        self._results: Results = {}  # of those and of the page's
        self._pictures: dict[str, str] = {}

    def chapter(self) -> Chapter:
        parts: dict[str, Callable[[Section], None]] = {
            "Scores": self._scores,
            "Gain per class": self._per_class,
            "Training": self._training,
            "Sample views": self._views,
            "Diagnostics": self._diagnostics,
            **({"t-SNE": self._tsne} if self.baseline else {}),
            "Config": self._config,
        }
        sections = [Section(title) for title in parts]
        with noting_warnings() as warnings, reading_once():
            # One pass shares the features. If it fails, each part tries by itself, and says why it cannot be made.
            with suppress(AugencError):
                pictured = ["tsne"] if self.baseline else []
                self._evaluate([*self._own_protocols(), "average_precision", *self._diagnostic_names(), *pictured])
            for section in sections:
                try:
                    parts[section.title](section)
                except AugencError as error:
                    section.notes.append(f"Not shown. {error}")
        verdict = self._verdict()
        unsaid = [warning for warning in dict.fromkeys(warnings) if warning not in verdict.lines]
        signs = [*alarms(self.metrics).values(), *idle_encodings(self.metrics, self.record.config)]
        return Chapter(self.name, verdict, sections, [*unsaid, *signs])

    def _verdict(self) -> Verdict:
        verdict = Verdict(["There is no score; the section Scores says why."])
        if self.scores:
            verdict = verdict_on(self.scores, self.run)
        if (step := self.run.saved_step()) < (total := self.record.total_steps):
            return replace(verdict, lines=[*verdict.lines, f"The run is unfinished: it is at step {step} of {total}."])
        return verdict

    def _own_protocols(self) -> Sequence[str]:
        return default_protocols(self.run, self.record.config, self.baseline)

    def _evaluate(self, protocols: Sequence[str]) -> Results:
        if missing := [name for name in dict.fromkeys(protocols) if name not in self._results]:
            config = evaluation_config(self.run, None, (), self.device)
            with tempfile.TemporaryDirectory() as figures:
                results = score_with_answers(self.run, config, missing, self.split, self.baseline, figures)
                self._pictures |= {name: data_url(Path(r["figure"])) for name, r in results.items() if "figure" in r}
            self._results |= results
        return {name: self._results[name] for name in protocols}

    def _result(self, protocol: str) -> Result:
        return self._evaluate([protocol])[protocol]

    def _training(self, section: Section) -> None:
        section.charts = curves({self.name: self.metrics})
        if not self.metrics:
            section.notes.append("No training step is on record.")

    def _views(self, section: Section) -> None:
        config, registry = self.record.config, self.run.registry
        for choice in config.augmentations:
            self.run.require_trusted("augmentations", choice.name)
        section.pictures["pairs of views"] = data_url(views_figure(config, registry, count=3))

    def _scores(self, section: Section) -> None:
        self.scores = self._evaluate(self._own_protocols())
        section.tables = score_tables(self.scores, self.run)
        section.pictures = {name: url for name, url in self._pictures.items() if name in self.scores and name != "tsne"}

    def _per_class(self, section: Section) -> None:
        result = self._result("average_precision")
        section.notes.append("The linear probe's average precision.")
        if "gain" not in result:
            section.tables.append(Table("", ["class", "trained"], list(result["per_class"].items())))
            return
        over = result["gain"]["over"]
        gains = [(name, score, result[over]["per_class"][name]) for name, score in result["per_class"].items()]
        section.gains, section.before = sorted(gains, key=lambda row: row[2] - row[1]), WEIGHTS[over]

    def _diagnostics(self, section: Section) -> None:
        for name in self._diagnostic_names():
            table = beside_baselines(DIAGNOSTICS[name], name, {"": self._result(name)})
            if rows := [(k.removeprefix("encodings ").removeprefix("augmentations "), *r) for k, *r in table.rows]:
                section.tables.append(replace(table, rows=rows))

    def _diagnostic_names(self) -> Iterator[str]:
        return (name for name in DIAGNOSTICS if name not in OF_TOKENS or self._has_tokens())

    def _has_tokens(self) -> bool:
        config = self.record.config
        self.run.require_trusted("objectives", config.objective.name)
        takes_encodings = self.run.registry.find("objectives", config.objective.name).takes_encodings
        return takes_encodings is not False and any(choice.encode for choice in config.augmentations)

    def _tsne(self, section: Section) -> None:
        self._result("tsne")
        section.pictures = {name: url for name, url in self._pictures.items() if name == "tsne"}

    def _config(self, section: Section) -> None:
        section.code = json.dumps(self.record.config.model_dump(mode="json"), indent=2, ensure_ascii=False)
