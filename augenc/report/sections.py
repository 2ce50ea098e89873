"""What a report says about a run."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from augenc.errors import AugencError
from augenc.evaluation.results import CHOSEN, main_measure, measures
from augenc.evaluation.runner import Results, score_run
from augenc.evaluation.target import evaluation_config
from augenc.report.charts import curves, data_url
from augenc.report.preview import views_figure
from augenc.report.tables import Table, left_out
from augenc.runs.run import Run
from augenc.training.watch import alarms

SMALL_GAIN = 0.02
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
    gains: list[tuple[str, float, float]] = field(default_factory=list)  # class, trained, random
    code: str = ""


@dataclass
class Chapter:
    title: str
    verdict: list[str]
    sections: list[Section]


class RunChapter:
    """Scores a run. A part that cannot be made, because the data or a plugin is not here, says why."""

    def __init__(self, run: Run, name: str, split: str, device: str) -> None:
        self.run, self.name = run, name
        self.record, self.metrics = run.record, run.metrics()
        self.split, self.device = split, device
        self.measure = main_measure(self.record.spec.modality)
        self.scores: Results = {}

    def chapter(self) -> Chapter:
        parts: dict[str, Callable[[Section], None]] = {
            "Training": lambda section: section.charts.update(curves({self.name: self.metrics})),
            "Sample views": self._views,
            "Scores": self._scores,
            "Gain per class": self._per_class,
            "Diagnostics": self._diagnostics,
            "t-SNE": self._tsne,
            "Config": self._config,
        }
        sections = [Section(title) for title in parts]
        for section in sections:
            try:
                parts[section.title](section)
            except AugencError as error:
                section.notes.append(f"Not shown. {error}")
        return Chapter(self.name, self._verdict(), sections)

    @property
    def headline(self) -> tuple[str, dict[str, Any]] | None:
        return next(((name, result) for name, result in self.scores.items() if self.measure in result), None)

    def _verdict(self) -> list[str]:
        lines = ["There is no score; the section Scores says why."]
        if self.scores:
            lines = ["No protocol of this run uses labels, so whether training helped is open. See Diagnostics."]
        if self.headline:
            protocol, result = self.headline
            score, random = result[self.measure], result["random_init"][self.measure]
            change = (
                "helped" if score - random > SMALL_GAIN else "hurt" if random - score > SMALL_GAIN else "did little"
            )
            lines = [
                f"Training {change}: {protocol} {self.measure} is {score:.3f} on the {result['split']} split, against "
                f"{random:.3f} for random weights ({100 * (score - random):+.1f} points, one seed)."
            ]
        if (step := self.run.saved_step()) < (total := self.record.total_steps):
            lines.append(f"The run is unfinished: it is at step {step} of {total}.")
        return [*lines, *alarms(self.metrics).values()]

    def _evaluate(self, *protocols: str) -> tuple[Results, dict[str, str]]:
        with tempfile.TemporaryDirectory() as figures:
            config = evaluation_config(self.run, None, (), self.device)
            results = score_run(self.run, config, protocols, self.split, figures=figures)
            return results, {name: data_url(Path(r["figure"])) for name, r in results.items() if "figure" in r}

    def _views(self, section: Section) -> None:
        config, registry = self.record.config, self.run.registry
        for choice in config.augmentations:
            self.run.require_trusted("augmentations", choice.name)
        section.pictures["pairs of views"] = data_url(views_figure(config, registry, count=3))

    def _scores(self, section: Section) -> None:
        self.scores, section.pictures = self._evaluate()
        rows = [(name, *row) for name, result in self.scores.items() for row in _beside_random(result)]
        first = next(iter(self.scores.values()))
        title = f"On the {first['split']} split{left_out(first)}"
        section.tables.append(Table(title, ["protocol", "measure", "trained", "random weights"], rows))

    def _per_class(self, section: Section) -> None:
        result = self._evaluate("average_precision")[0]["average_precision"]
        gains = [(name, score, result["random_init"]["per_class"][name]) for name, score in result["per_class"].items()]
        section.gains = sorted(gains, key=lambda row: row[2] - row[1])
        section.notes.append("The linear probe's average precision.")

    def _diagnostics(self, section: Section) -> None:
        for name, meaning in DIAGNOSTICS.items():
            if name in OF_TOKENS and not self._has_tokens():
                continue
            if rows := _beside_random(self._evaluate(name)[0][name]):
                rows = [(key.removeprefix("encodings ").removeprefix("augmentations "), *rest) for key, *rest in rows]
                section.tables.append(Table(meaning, [name, "trained", "random weights"], rows))

    def _has_tokens(self) -> bool:
        config = self.record.config
        self.run.require_trusted("objectives", config.objective.name)
        takes_encodings = self.run.registry.find("objectives", config.objective.name).takes_encodings
        return takes_encodings is not False and any(choice.encode for choice in config.augmentations)

    def _tsne(self, section: Section) -> None:
        section.pictures = self._evaluate("tsne")[1]

    def _config(self, section: Section) -> None:
        section.code = json.dumps(self.record.config.model_dump(mode="json"), indent=2, ensure_ascii=False)


def _beside_random(result: dict[str, Any]) -> list[tuple[Any, ...]]:
    random = dict(measures(result["random_init"]))
    return [(key, value, random.get(key)) for key, value in measures(result) if key not in CHOSEN]
