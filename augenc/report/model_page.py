"""The report on a model: first what someone needs who must decide whether to use it, and then the details."""

from pathlib import Path

import torch

from augenc.data.relabelling import spans_of
from augenc.data.segments import WHOLE
from augenc.evaluation.figures import new_figure
from augenc.evaluation.protocols.per_class import draw_confusion, side_for
from augenc.evaluation.results import Result
from augenc.evaluation.verdict import Bar, Verdict, interval_text
from augenc.inference.card import model_card
from augenc.inference.checking import Check, in_plain_words
from augenc.report.chapters import Chapter, Section
from augenc.report.charts import data_url
from augenc.report.pictures import sample_pictures
from augenc.report.tables import ResultTable, model_tables

SHOWN_MISTAKES, MOST_OF_ONE_KIND = 12, 3
LARGEST_MATRIX, SHOWN_PAIRS = 60, 10  # classes, and pairs of them


def model_chapter(check: Check, title: str, warnings: list[str]) -> Chapter:
    result = check.result()
    bar = Bar("Right answers", "ours", result["top1"], *result["interval"])
    verdict = Verdict(list(in_plain_words(result)), [bar], result["chance"], "The black line is the 95% interval.")
    classes, *subjects = model_tables(result)
    meaning = "Recall: the share of a class that the model finds. Precision: how often it is right when it names it."
    sections = [
        Section("Each class", [meaning], [classes]),
        _confusions(result),
        *([Section("Each subject", tables=subjects)] if subjects else []),
        _mistakes(check),
        _answering(check),
        _details(check, result),
    ]
    return Chapter(title, verdict, sections, warnings)


def _confusions(result: Result) -> Section:
    names, matrix = result["classes"], torch.tensor(result["matrix"])
    wrong = matrix.clone().fill_diagonal_(0).flatten()
    pairs = [
        divmod(place, len(names)) for place in wrong.argsort(descending=True)[:SHOWN_PAIRS].tolist() if wrong[place]
    ]
    rows = [(names[true], names[said], int(matrix[true, said])) for true, said in pairs]
    section = Section("What it confuses", tables=[ResultTable("", ["is", "taken for", "samples"], rows)] * bool(rows))
    if len(names) <= LARGEST_MATRIX:
        figure = new_figure(side_for(names) + 1, side_for(names) + 1)
        draw_confusion(axes := figure.subplots(), matrix, names)
        axes.set_ylabel("true")
        section.figures["The confusion matrix"] = data_url(figure)
    return section


def _mistakes(check: Check) -> Section:
    """The most confident ones, but only a few of each kind, since neighbouring windows are much alike."""
    samples, names, (confidence, guesses) = check.samples, Check.names_of(check.samples), check.answers
    shown, kinds = list[int](), list[tuple[int, int]]()
    for row in confidence.argsort(descending=True).tolist():
        kind = int(samples.labels[row]), int(guesses[row])
        if kind[0] != kind[1] and kinds.count(kind) < MOST_OF_ONE_KIND and len(shown) < SHOWN_MISTAKES:
            shown.append(row)
            kinds.append(kind)
    if not shown:
        return Section("Its worst mistakes", ["It made none on these samples."])
    some, spec = samples.subset(torch.tensor(shown)), check.model.spec
    section = Section("Its worst mistakes", ["Here it was surest, and wrong. Sometimes it is the label that is wrong."])
    places = zip(shown, kinds, some.paths, spans_of(some, spec).tolist(), sample_pictures(some, spec), strict=True)
    for row, (true, said), path, (start, end), url in places:
        where = str(Path(*Path(path).parts[-2:])) + f", {start:g} to {end:g} s" * ((start, end) != WHOLE)
        section.samples.append((url, f"{names[true]}, taken for {names[said]} ({confidence[row]:.0%})", where))
    return section


def _answering(check: Check) -> Section:
    confidence, guesses = check.answers
    order, count = confidence.argsort(descending=True), torch.arange(1, len(confidence) + 1)
    right = (guesses == check.samples.labels)[order].cumsum(dim=0) / count
    axes = (figure := new_figure(5.6, 3.2)).subplots()
    axes.plot(100 * count / len(count), 100 * right)
    if (sure := check.model.sure) and (answered := int((confidence > sure.above).sum())):
        axes.plot(100 * answered / len(count), 100 * right[answered - 1], "o", label="where it stops being sure")
        axes.legend()
    axes.set(xlabel="% of the samples answered, the surest first", ylabel="% right", xlim=(0, 101))
    axes.grid(alpha=0.3)
    note = "Its surest answers are right more often. The option --precision of fit sets where it stops."
    return Section("If it may leave some unanswered", [note], figures={"Right against answered": data_url(figure)})


def _details(check: Check, result: Result) -> Section:
    rows = [
        ("top1", result["top1"], interval_text(result["interval"])),
        ("macro_f1", result["macro_f1"], interval_text(result["macro_f1_interval"])),
        ("top5", result["top5"], None),
        ("calibration error", result["calibration_error"], None),
    ]
    card = model_card(check.model) if "samples_per_class" in check.model.facts else ""
    table = ResultTable("", ["measure", "score", "95% interval"], rows)
    return Section("Details", tables=[table], code=card, code_title="The model's card")
