"""The report on a model: first what someone needs who must decide whether to use it, and then the details."""

from pathlib import Path

import torch

from augenc.data.relabelling import spans_of
from augenc.data.segments import WHOLE
from augenc.data.uncertainty import CHANCE_KEYS, INTERVAL_KEYS, MEANINGS, intervals_in
from augenc.evaluation.figures import as_text, new_figure
from augenc.evaluation.protocols.per_class import draw_confusion, side_for
from augenc.evaluation.results import Result
from augenc.evaluation.verdict import Bar, Verdict, interval_text
from augenc.inference.card import model_card
from augenc.inference.checking import Check, in_plain_words
from augenc.report.chapters import Chapter, Section
from augenc.report.charts import data_url
from augenc.report.pictures import sample_pictures
from augenc.report.tables import ResultTable, model_tables

SHOWN_MISTAKES, MOST_OF_ONE_KIND, SHOWN_NUMBERS = 12, 3, 8
LARGEST_MATRIX, SHOWN_PAIRS = 60, 10  # classes, and pairs of them


def model_chapter(check: Check, title: str, warnings: list[str]) -> Chapter:
    result = check.result()
    target, measure = check.samples.target, check.samples.target.main_metric
    bar = Bar(measure.replace("top1", "Right answers"), "ours", result[measure], *result[INTERVAL_KEYS[measure]])
    caption = f"{measure} is {MEANINGS[measure]}. " * (measure != "top1") + "The black line is the 95% interval."
    verdict = Verdict(list(in_plain_words(result)), [bar], result[CHANCE_KEYS[measure]], caption)
    named, *subjects = model_tables(result)
    what = named.columns[0]
    meaning = f"Recall: the share of a {what} that the model finds. Precision: how often it is right when it names it."
    sections = [
        Section(f"Each {what}", [meaning] * ("recall" in named.columns), [named]),
        *([_confusions(result)] if "matrix" in result else []),
        *([] if target.has_confidence else [_against_the_truth(check)]),
        *([Section("Each subject", tables=subjects)] if subjects else []),
        _mistakes(check),
        *([_answering(check)] if target.has_confidence else []),
        _details(check, result),
    ]
    return Chapter(title, verdict, sections, warnings)


def _against_the_truth(check: Check) -> Section:
    note = "A right answer lies on the line. The band holds the answers whose 90% interval has the true value."
    section, target = Section("Its answers against the true values", [note]), check.samples.target
    ends = torch.stack([check.estimates.amin(dim=0), check.estimates.amax(dim=0)])
    line = torch.lerp(ends[0], ends[1], torch.linspace(0, 1, 100)[:, None])
    low, high = target.intervals(line)
    for place, name in enumerate(target.names[:SHOWN_NUMBERS]):
        axes = (figure := new_figure(4.6, 4.2)).subplots()
        axes.fill_betweenx(line[:, place], low[:, place], high[:, place], alpha=0.15, linewidth=0)
        axes.plot(line[:, place], line[:, place], color="0.4", linewidth=1)
        axes.scatter(check.samples.labels[:, place], check.estimates[:, place], s=8, alpha=0.4, linewidth=0)
        axes.set(xlabel="true", ylabel="predicted", title=as_text(name) if target.width > 1 else "")
        section.figures[f"Predicted against true: {name}"] = data_url(figure)
    return section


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
    """The farthest off, but only a few of each kind, since neighbouring windows are much alike."""
    samples, target, estimates = check.samples, check.samples.target, check.estimates
    strata = zip(target.strata(samples.labels), target.strata(target.likeliest(estimates)), strict=True)
    kinds, is_wrong, shown = list(strata), ~target.is_right(estimates, samples.labels), list[int]()
    for row in target.suspicion(estimates, samples.labels).argsort(descending=True).tolist():
        if (
            is_wrong[row]
            and len(shown) < SHOWN_MISTAKES
            and [kinds[n] for n in shown].count(kinds[row]) < MOST_OF_ONE_KIND
        ):
            shown.append(row)
    if not shown:
        return Section("Its worst mistakes", ["It made none on these samples."])
    some, spec = samples.subset(torch.tensor(shown)), check.model.spec
    section = Section("Its worst mistakes", ["Here it was farthest off. Sometimes it is the label that is wrong."])
    texts = zip(target.texts(some.labels), target.guesses(estimates[shown]), strict=True)
    places = zip(shown, texts, some.paths, spans_of(some, spec).tolist(), sample_pictures(some, spec), strict=True)
    for row, (true, said), path, (start, end), url in places:
        where = str(Path(*Path(path).parts[-2:])) + f", {start:g} to {end:g} s" * ((start, end) != WHOLE)
        sureness = f" ({target.confidence(estimates[row]):.0%})" if target.has_confidence else ""
        section.samples.append((url, f"{true}, taken for {said}{sureness}", where))
    return section


def _answering(check: Check) -> Section:
    confidence = check.samples.target.confidence(check.estimates)
    order, count = confidence.argsort(descending=True), torch.arange(1, len(confidence) + 1)
    right = check.samples.target.is_right(check.estimates, check.samples.labels)[order].cumsum(dim=0) / count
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
    rows = [(name, result[name], interval_text(result[key])) for name, key in intervals_in(result).items()]
    others = ("top5", "calibration_error", "coverage")
    rows += [(name.replace("_", " "), result[name], None) for name in others if name in result]
    card = model_card(check.model) if "samples_per_class" in check.model.facts else ""
    table = ResultTable("", ["measure", "score", "95% interval"], rows)
    return Section("Details", tables=[table], code=card, code_title="The model's card")
