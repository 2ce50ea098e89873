"""`augenc report`: one self-contained HTML page about runs, models and experiments."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, with_current_defaults
from augenc.config.states import State, augmentation_states
from augenc.config.tables import Overrides
from augenc.data.arrays import Arrays
from augenc.data.relabelling import Labels, read_labels
from augenc.data.target import kind_of
from augenc.devices import choose_device
from augenc.errors import AugencError, noting_warnings
from augenc.evaluation.results import Results
from augenc.evaluation.run_data import evaluation_config
from augenc.evaluation.runner import default_protocols, require_split, score_run
from augenc.evaluation.verdict import BASELINES, Bar, Verdict, headline, measure_of, verdict_between, verdict_on
from augenc.files import PathLike, as_paths, read_text
from augenc.inference.checking import check_model
from augenc.inference.model_folder import is_model
from augenc.migrations import migrated_results
from augenc.outputs import Output, claim_output
from augenc.plugin.preparation import PREPARATION_KEYS
from augenc.plugin.registry import Registry
from augenc.report.chapters import Chapter, Section
from augenc.report.charts import curves, data_url, seeds_chart, study_figures
from augenc.report.model_page import model_chapter
from augenc.report.preview import views_figure
from augenc.report.summaries import summary
from augenc.report.tables import ResultTable, beside_baselines, score_tables
from augenc.runs.run import Run
from augenc.training.diagnostics import alarms, idle_encodings

DIAGNOSTICS = {
    "effective_rank": "How many directions the features spread over. Near 1, they have collapsed.",
    "readability": "How well the change of each augmentation's parameters can be read from two views' features.",
    "equivariance": "The share of other views that the head ranks below the true one. Chance is 0.5.",
    "token_reliance": "How much the loss rises when a token is shuffled, and each token's shortcut score, from 0 to 1.",
}
OF_TOKENS = ("equivariance", "token_reliance")
# Keys of [data] that change how a sample is shown to the encoder, or stored, but not which samples are scored.
NOT_ABOUT_SAMPLES = {
    *("size", "frames", "stride", "center_crop", "source_size", "resample", "fps", "context", *PREPARATION_KEYS),
    *("cache_dir", "cache_gb", "max_skipped"),
}


def write_report(
    folders: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    data: ConfigLike | Arrays | None = None,
    labels: PathLike | Iterable[PathLike] = (),
    overrides: Overrides = (),
    force: bool = False,
    split: str = "test",
    baseline: bool = True,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
) -> Path:
    """Write a page about runs or models, or about the folders of `ablate`, `select` and `study`, and return its path.

    Args:
        folders: One or several. Runs and models are scored now; experiments show the results that they hold.
        out: The .html file.
        data: The files or arrays to score on, as for `evaluate`. A model needs it.
        labels: Lists with a `path` and a `label`, which replace the data's own.
        overrides: As with `--set`, for the keys under `data`.
        force: Replace `out` even if augenc did not write it, or it has changed since.
        split: `test` or `val`, for the runs.
        baseline: False leaves out the runs' starting weights, random weights and rivals, and what is drawn from them.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute. Those that the runs list are not.
    """
    paths, lists, plugins = list(dict.fromkeys(as_paths(folders))), as_paths(labels), list(plugins)
    require_split(split)
    choose_device(device)
    require_page_name(out)
    if not paths:
        raise AugencError("There is nothing to report on. Name a run, a model or the folder of an experiment.")
    names = [path.resolve().name for path in paths]
    titles = dict(zip(paths, names if len(set(names)) == len(names) else map(str, paths), strict=True))
    registry, models, runs, listed = Registry(plugins), list(filter(is_model, paths)), {}, read_labels(lists)
    for path in (path for path in paths if Run(path, registry).config_file.exists()):
        config = evaluation_config(run := Run.open(path, registry), data, overrides, device)
        runs[path] = _RunChapter(run, titles[path], config, listed, split, baseline)
    others = [path for path in paths if path not in runs and path not in models]
    made = {path: _experiment_chapter(path, titles[path], registry) for path in others}
    inputs = [*lists, *models, *(path / "results.json" for path in others)]
    inputs += [Path(data)] if isinstance(data, str | os.PathLike) else []
    output = claim_output(out, force, inputs, [each for own in runs.values() for each in (own.run, own.scored)])
    for path in models:
        with noting_warnings() as warnings:
            check = check_model(path, data, lists, overrides, device, plugins)
        made[path] = model_chapter(check, titles[path], list(dict.fromkeys(warnings)))
    chapters = [runs[path].chapter() if path in runs else made[path] for path in paths]
    if len(runs) > 1:
        chapters.insert(0, _comparison_chapter(list(runs.values())))
    write_page(output, __package__, chapters=chapters)
    return Path(out)


def require_page_name(out: PathLike) -> None:
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise AugencError(f"{out} is not the name of a page. End it in .html.")


def write_page(output: Output, package: str, **fields: Any) -> None:
    """Fill in the `page.html.jinja` of a package. Whatever the fields hold stays text."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = resources.files(package).joinpath("page.html.jinja").read_text(encoding="utf-8")
    with output.writing() as scratch:
        page = environment.from_string(template).render(**fields)
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


class _RunChapter:
    """Scores a run and fills its sections. One that cannot be made, for lack of the data or a plugin, says why."""

    def __init__(self, run: Run, title: str, scored: Config, labels: Labels, split: str, baseline: bool) -> None:
        self.run, self.title, self.config, self.metrics = run, title, run.record.config, run.metrics()
        self.scored, self.labels, self.split, self.baseline = scored, labels, split, baseline
        self.scores: Results = {}  # of the run's own protocols
        self._results: Results = {}  # of all protocols that the page has asked for
        self._pictures: dict[str, str] = {}  # by protocol

    def chapter(self) -> Chapter:
        fillers = {
            "Scores": self._scores,
            **({"Gain per class": self._per_class} if self._suits("average_precision") else {}),
            "Training": self._training,
            "Sample views": self._views,
            "Diagnostics": self._diagnostics,
            **({"t-SNE": self._tsne} if self.baseline and self._suits("tsne") else {}),
        }
        sections = [Section(title) for title in fillers]
        with noting_warnings() as warnings:
            # One pass shares the features. If it fails, each section tries by itself.
            with suppress(AugencError):
                own, pictured = default_protocols(self.run, self.config, self.baseline), ["tsne"] * self.baseline
                self._evaluate(
                    [*own, *filter(self._suits, ["average_precision", *self._diagnostic_names(), *pictured])]
                )
            for section in sections:
                try:
                    fillers[section.title](section)
                except AugencError as error:
                    section.notes.append(f"Not shown. {error}")
        verdict = self._verdict()
        unsaid = [warning for warning in dict.fromkeys(warnings) if warning not in verdict.lines]
        signs = [*alarms(self.metrics).values(), *idle_encodings(self.metrics, self.config)]
        return Chapter(self.title, verdict, [*sections, _config_section(self.run)], [*unsaid, *signs])

    def _suits(self, protocol: str) -> bool:
        kind = kind_of(
            self.run.record.guessed_for(self.scored.data) | {k: v for k, v in self.scored.data.options.items() if v}
        )
        return bool(self.run.registry.find("protocols", protocol).suits(kind.kind))

    def _verdict(self) -> Verdict:
        verdict = Verdict(["There is no score; the section Scores says why."])
        if self.scores:
            verdict = verdict_on(self.scores, self.run)
        if (step := self.run.saved_step()) < (total := self.run.record.total_steps):
            return replace(verdict, lines=[*verdict.lines, f"The run is unfinished: it is at step {step} of {total}."])
        return verdict

    def _evaluate(self, protocols: Sequence[str]) -> Results:
        """The results of `protocols`. Each is computed once."""
        if missing := [name for name in dict.fromkeys(protocols) if name not in self._results]:
            with tempfile.TemporaryDirectory() as figures:
                results = score_run(
                    self.run, self.scored, missing, self.split, self.baseline, figures, labels=self.labels
                )
                self._pictures |= {name: data_url(Path(r["figure"])) for name, r in results.items() if "figure" in r}
            self._results |= results
        return {name: self._results[name] for name in protocols}

    def _scores(self, section: Section) -> None:
        self.scores = self._evaluate(default_protocols(self.run, self.config, self.baseline))
        section.tables = score_tables(self.scores, self.run)
        section.pictures = {name: url for name, url in self._pictures.items() if name in self.scores and name != "tsne"}

    def _per_class(self, section: Section) -> None:
        (result,) = self._evaluate(["average_precision"]).values()
        section.notes.append("The linear probe's average precision.")
        if "gain" not in result:
            section.tables.append(ResultTable("", ["class", "trained"], list(result["per_class"].items())))
            return
        over = result["gain"]["over"]
        gains = [(name, score, result[over]["per_class"][name]) for name, score in result["per_class"].items()]
        section.gains, section.before = sorted(gains, key=lambda row: row[2] - row[1]), BASELINES[over]

    def _training(self, section: Section) -> None:
        section.charts = curves({self.title: self.metrics})
        if not self.metrics:
            section.notes.append("No training step is on record.")

    def _views(self, section: Section) -> None:
        for choice in self.config.augmentations:
            self.run.require_trusted("augmentations", choice.name)
        section.pictures["pairs of views"] = data_url(views_figure(self.config, self.run.registry, count=3))

    def _diagnostics(self, section: Section) -> None:
        for name in self._diagnostic_names():
            table = beside_baselines(DIAGNOSTICS[name], name, {"": self._evaluate([name])[name]})
            if rows := [(k.removeprefix("encodings ").removeprefix("augmentations "), *r) for k, *r in table.rows]:
                section.tables.append(replace(table, rows=rows))

    def _diagnostic_names(self) -> Iterator[str]:
        """Lazily, so that the diagnostics of the encoder are shown even if the objective's plugin is missing."""
        yield from (name for name in DIAGNOSTICS if name not in OF_TOKENS)
        self.run.require_trusted("objectives", self.config.objective.name)
        if State.ENCODED in augmentation_states(self.config, self.run.registry).values():
            yield from OF_TOKENS

    def _tsne(self, section: Section) -> None:
        self._evaluate(["tsne"])
        section.pictures = {name: url for name, url in self._pictures.items() if name == "tsne"}


def _config_section(run: Run, *notes: str) -> Section:
    config = json.dumps(run.record.config.model_dump(mode="json"), indent=2, ensure_ascii=False)
    return Section("Config", list(notes), code=config)


def _comparison_chapter(chapters: Sequence[_RunChapter]) -> Chapter:
    """Several runs side by side. They are ranked only if one protocol scored them all on the same data."""
    records, results, questions = [], {}, set()
    rivals: list[Bar] = []
    for each in chapters:
        protocol = headline(each.scores, measure := measure_of(each.run, each.scores)) or ""
        result = each.scores.get(protocol, {})
        data = with_current_defaults(each.scored, each.run.registry, ["data"]).data
        samples = json.dumps(data.model_dump(mode="json", exclude=NOT_ABOUT_SAMPLES), sort_keys=True)
        questions.add((protocol, measure, result.get("split"), samples))
        best_rival = None
        if result:
            results[each.title] = result
            best_rival = next((bar for bar in verdict_on(each.scores, each.run).bars if bar.kind == "rival"), None)
            rivals += [best_rival] if best_rival else []
        records.append(
            {
                "run": each.title,
                "encoded": ", ".join(choice.key for choice in each.config.augmentations if choice.encode) or "nothing",
                "measure": f"{protocol} {measure}, {result['split']}" if result else None,
                "trained": result.get(measure),
                **{label: result.get(key, {}).get(measure) for key, label in BASELINES.items()},
                "best rival": best_rival and f"{result['lead']['over']} {best_rival.score:.3f}",
            }
        )
    verdict = Verdict(["These runs differ in their data or protocol, or lack labels, so their scores do not compare."])
    if len(results) > 1 and len(questions) == 1:
        verdict = verdict_between(results, protocol, measure)
        verdict = replace(verdict, bars=[*verdict.bars, *sorted(rivals, key=lambda bar: -bar.score)[:1]])
    sections = [Section("Scores", tables=[ResultTable.of("", records)])]
    if charts := curves({each.title: each.metrics for each in chapters}):
        sections.append(Section("Training", charts=charts))
    return Chapter(f"{len(chapters)} runs", verdict, sections)


def _experiment_chapter(folder: Path, title: str, registry: Registry) -> Chapter:
    file = folder / "results.json"
    if not file.exists():
        raise AugencError(
            f"{folder} has neither a config.json nor a results.json. Name a run, or the --out of a finished "
            "ablate, select or study."
        )
    try:
        report = migrated_results(json.loads(read_text(file)))
        tables, lines = summary(report)
        sections = [scores := Section("Scores", tables=tables)]
        if report["kind"] == "study":
            scores.pictures = {name: data_url(figure) for name, figure in study_figures(report).items()}
            paths = {path.name: path for path in sorted(folder.glob("runs/*"))}
        elif report["kind"] == "ablation":
            scores.charts = {measure: seeds_chart(report, measure) for measure in report["measures"]}
            paths = {row["name"]: folder / row["runs"][0] for row in report["rows"]}
        else:
            paths = {row["name"]: folder / row["run"] for row in report["rounds"][0]["candidates"]}
            paths |= {"warm-up": folder / report["warm_up"]["run"]} if "warm_up" in report else {}
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise AugencError(f"{file} is not from ablate, select or study ({error!r}). Name a run within it.") from None
    if runs := {name: run for name, path in paths.items() if (run := Run(path, registry)).config_file.exists()}:
        sections.append(Section("Training", charts=curves({name: run.metrics() for name, run in runs.items()})))
        first = next(iter(runs))
        sections.append(_config_section(runs[first], f"This is the config of '{first}'."))
    return Chapter(title, Verdict(lines), sections)
