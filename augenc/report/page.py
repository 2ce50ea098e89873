"""One self-contained HTML page about runs and experiments."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from augenc.config.changes import as_of_today
from augenc.errors import AugencError
from augenc.evaluation.runner import require_split
from augenc.files import PathLike, read_text
from augenc.outputs import claim_output
from augenc.plugin.preparation import PREPARATION_KEYS
from augenc.plugin.registry import Registry
from augenc.report.charts import curves, data_url, seeds_chart
from augenc.report.score_tables import without_empty_columns
from augenc.report.sections import Chapter, RunChapter, Section
from augenc.report.study_figures import study_figures
from augenc.report.tables import SUMMARIES, Table
from augenc.report.verdict import WEIGHTS, Bar, Verdict, headline, measure_of, rivals_in, verdict_between, verdict_on
from augenc.runs.run import Run
from augenc.training.hardware import choose_device


def write_report(
    folders: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    force: bool = False,
    split: str = "test",
    baseline: bool = True,
    device: str = "auto",
    plugins: Iterable[PathLike] = (),
) -> Path:
    """Write a page about runs, or about the folders of `ablate`, `select` and `study`, and return its path.

    Args:
        folders: One or several. Runs are scored now; experiments show the results that they hold.
        out: The .html file.
        force: Replace `out` even if augenc did not write it, or it has changed since.
        split: `test` or `val`, for the runs.
        baseline: False leaves out the runs' starting weights, random weights and rivals, and what is drawn from them.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        plugins: Plugin files to execute. Those that the runs list are not.
    """
    paths = list(dict.fromkeys(map(Path, [folders] if isinstance(folders, str | os.PathLike) else folders)))
    require_split(split)
    choose_device(device)
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise AugencError(f"{out} is not the name of a page. End it in .html.")
    if not paths:
        raise AugencError("There is nothing to report on. Name a run or the folder of an experiment.")
    names = [path.resolve().name for path in paths]
    titles = dict(zip(paths, names if len(set(names)) == len(names) else map(str, paths), strict=True))
    registry = Registry(plugins)
    runs = {
        p: RunChapter(Run.open(p, registry), titles[p], split, device, baseline)
        for p in paths
        if Run(p, registry).config_file.exists()
    }
    experiments = {path: _experiment(path, titles[path], registry) for path in paths if path not in runs}
    results = [path / "results.json" for path in experiments]
    output = claim_output(out, force, results, [chapter.run for chapter in runs.values()])
    chapters = [runs[path].chapter() if path in runs else experiments[path] for path in paths]
    if len(runs) > 1:
        chapters.insert(0, _comparison(list(runs.values())))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = resources.files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    with output.writing() as scratch:
        page = environment.from_string(template).render(chapters=chapters)
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")
    return Path(out)


def _comparison(runs: Sequence[RunChapter]) -> Chapter:
    rows: list[tuple[Any, ...]] = []
    results, questions = {}, set()
    rivals: list[Bar] = []
    for run in runs:
        encoded = ", ".join(choice.key for choice in run.record.config.augmentations if choice.encode) or "nothing"
        protocol = headline(run.scores) or ""
        result = run.scores.get(protocol, {})
        measure, rival = measure_of(result, run.run), result.get("lead", {}).get("over")
        scores = [each.get(measure) for each in (result, *(result.get(key, {}) for key in WEIGHTS))]
        best = rival and f"{rival} {rivals_in(run.scores)['scores'][rival][measure]:.3f}"
        rows.append((run.name, encoded, protocol and f"{protocol} {measure}, {result['split']}", *scores, best))
        questions.add((protocol, measure, result.get("split"), _scored_on(run)))
        if result:
            results[run.name] = result
            rivals += [bar for bar in verdict_on(run.scores, run.run).bars if bar.kind == "rival"]
    verdict = Verdict(["These runs differ in their data or protocol, or lack labels, so their scores do not compare."])
    if len(results) > 1 and len(questions) == 1:
        verdict = verdict_between(results, protocol, measure)
        verdict = replace(verdict, bars=[*verdict.bars, *sorted(rivals, key=lambda bar: -bar.score)[:1]])
    table = Table("", ["run", "encoded", "measure", "trained", *WEIGHTS.values(), "best rival"], rows)
    sections = [Section("Scores", tables=[without_empty_columns(table)])]
    if charts := curves({run.name: run.metrics for run in runs}):
        sections.append(Section("Training", charts=charts))
    return Chapter(f"{len(runs)} runs", verdict, sections)


def _scored_on(run: RunChapter) -> str:
    """The data's keys, less those that change only how a sample is shown to the encoder."""
    shown = {"size", "frames", "stride", "center_crop", "source_size", "resample", "fps", "context", *PREPARATION_KEYS}
    data = as_of_today(run.record.config, run.run.registry, ["data"]).data
    return json.dumps(
        data.model_dump(mode="json", exclude={*shown, "cache_dir", "cache_gb", "max_skipped"}), sort_keys=True
    )


def _experiment(folder: Path, title: str, registry: Registry) -> Chapter:
    file = folder / "results.json"
    if not file.exists():
        raise AugencError(
            f"{folder} has neither a config.json nor a results.json. Name a run, or the --out of a finished "
            "ablate, select or study."
        )
    try:
        results = json.loads(read_text(file))
        tables, verdict = SUMMARIES[results["kind"]]
        lines, sections = verdict(results), [Section("Scores", tables=tables(results))]
        if results["kind"] == "study":
            sections[0].pictures = {name: data_url(figure) for name, figure in study_figures(results).items()}
            runs = {path.name: path for path in sorted(folder.glob("runs/*"))}
        elif results["kind"] == "ablation":
            sections[0].charts = {measure: seeds_chart(results, measure) for measure in results["measures"]}
            runs = {row["name"]: folder / row["runs"][0] for row in results["rows"]}
        else:
            runs = {row["name"]: folder / row["run"] for row in results["rounds"][0]["candidates"]}
            runs |= {"warm-up": folder / results["warm_up"]["run"]} if "warm_up" in results else {}
    except (json.JSONDecodeError, KeyError, TypeError, IndexError) as error:
        raise AugencError(f"{file} is not from ablate, select or study ({error!r}). Name a run within it.") from None
    present = {name: run for name, path in runs.items() if (run := Run(path, registry)).config_file.exists()}
    if present:
        name, first = next(iter(present.items()))
        config = json.dumps(first.record.config.model_dump(mode="json"), indent=2, ensure_ascii=False)
        sections.append(Section("Training", charts=curves({name: run.metrics() for name, run in present.items()})))
        sections.append(Section("Config", notes=[f"That of '{name}'."], code=config))
    return Chapter(title, Verdict(lines), sections)
