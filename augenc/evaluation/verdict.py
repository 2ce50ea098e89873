"""Scores in words. The terminal, the report, the experiments and a model's card all take their wording from here.

A `result` is one protocol's entry in what `evaluate` returns, and a `measure` is the name of a score in it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from augenc.data.uncertainty import ABOVE_CHANCE_KEYS, CHANCE_KEYS, INTERVAL_KEYS, MEANINGS, lead_over
from augenc.evaluation.results import Result, Results, comparison, main_measure
from augenc.runs.run import Run

BASELINES = {"start": "starting weights", "random_init": "random weights"}  # by their key in a result


# One score


def score_sentence(result: Result, measure: str) -> str:
    """State a score with its interval, how it stands to guessing, and what it was measured on."""
    chance = list(_chance_remarks(result, measure)) or [f"Guessing gets {result[CHANCE_KEYS[measure]]:.3f}."]
    return " ".join([f"{_score_with_interval(result, measure)}.", *chance, *notes_on(result)])


def scored_on(result: Result) -> str:
    """The words that follow a score, such as "on the test split, split by file"."""
    folds = result.get("cross_validated")
    where = f"cross-validated in {folds} folds" if folds else f"on the {result['split']} split"
    where = "on one held-out fold" if folds == 1 else where
    return f"{where}, {result['split_kind']}" if "split_kind" in result else where


def notes_on(result: Result) -> Iterator[str]:
    """Sentences on which samples were scored, and on what they share with training."""
    if result.get("cross_validated") and result.get("split") == "test":
        everyone = f"all {result['subjects']} subjects" if "subjects" in result else "all the data"
        yield (
            f"The automatic split leaves too few to test, so the score is cross-validated over {everyone}: each fold "
            "is scored by a model that was fitted and tuned on the others."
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
    if count := result.get("unknown_class"):
        yield f"{count:,} of the samples are of a class that the train split lacks, and count as wrong."


def interval_text(interval: Sequence[float] | None, sign: str = "") -> str | None:
    """Format an interval as "0.741 to 0.895". With `sign="+"`, both ends carry their sign."""
    return f"{interval[0]:{sign}.3f} to {interval[1]:{sign}.3f}" if interval else None


def _score_with_interval(result: Result, measure: str) -> str:
    interval = interval_text(result[INTERVAL_KEYS[measure]])
    return f"{measure} is {result[measure]:.3f} {scored_on(result)} (95% interval {interval}; {_count(result)})"


def _count(result: Result) -> str:
    return f"{result['samples']:,} sample{'s' * (result['samples'] != 1)}"


def _near_chance(result: Result, measure: str) -> str:
    """The words that follow a score which does not beat guessing, or "" if it does."""
    if result[ABOVE_CHANCE_KEYS[measure]]:
        return ""
    is_below = lead_over(result[measure], result[CHANCE_KEYS[measure]], measure) <= 1e-9
    return "is at or below chance" if is_below else "cannot be told from chance"


def _chance_remarks(result: Result, measure: str) -> Iterator[str]:
    chance = result[CHANCE_KEYS[measure]]
    if standing := _near_chance(result, measure):
        yield f"Guessing gets {chance:.3f}, so {result[measure]:.3f} {standing}."
    elif result[INTERVAL_KEYS[measure]][0] <= chance <= result[INTERVAL_KEYS[measure]][1]:
        yield (
            f"On the scored samples, it beats guessing, which gets {chance:.3f}. The interval is for new subjects, and "
            "too few were scored to say the same of those."
        )


# One score against another


def judged(gap: float, interval: Sequence[float] | None, opponent: str) -> str:
    """The words that follow a score's name: better or worse than `opponent` only where the interval excludes zero."""
    standing = "cannot be told from"
    if interval and (interval[0] > 0 or interval[1] < 0):
        standing = "is better than" if gap > 0 else "is worse than"
    return f"{standing} {opponent} ({_points(gap, interval)})"


def gap_in(compared: Result, measure: str) -> tuple[float, Sequence[float] | None]:
    """The difference and its interval in a result's `gain`, `lead` or `difference`."""
    return compared[measure], compared.get(INTERVAL_KEYS[measure])


def opponent_of(kind: str, compared: Result) -> str:
    """Name what a `gain` or a `lead` is over."""
    return BASELINES[compared["over"]] if kind == "gain" else f"the best rival, {compared['over']}"


def _points(gap: float, interval: Sequence[float] | None) -> str:
    points = f"{100 * gap:+.1f} points"
    return f"{points}, 95% interval {100 * interval[0]:+.1f} to {100 * interval[1]:+.1f}" if interval else points


# The verdict on a run, or on several


@dataclass(frozen=True)
class Bar:
    """One score with its interval, in the chart of a verdict."""

    label: str
    kind: str  # ours, start, rival, against or random_init
    score: float
    low: float
    high: float


@dataclass(frozen=True)
class Verdict:
    """What results come to. The first line leads, the bars go under it, and the other lines follow."""

    lines: Sequence[str]
    bars: Sequence[Bar] = ()
    chance: float | None = None
    caption: str = ""


def measure_of(run: Run, results: Results) -> str:
    """The measure by which a run is judged."""
    return main_measure(run.record.spec.modality, results)


def is_of_rivals(result: Result) -> bool:
    return "best" in result and isinstance(result.get("scores"), dict)


def rivals_in(results: Results) -> Result:
    """The result of the protocol that scored the rivals, or an empty one."""
    return next(filter(is_of_rivals, results.values()), {})


def headline(results: Results, measure: str) -> str | None:
    """The protocol that a verdict rests on: the first with an interval, if possible one that has the rivals' task."""
    candidates = [name for name, result in results.items() if ABOVE_CHANCE_KEYS[measure] in result]
    return min(candidates, key=lambda name: "lead" not in results[name], default=None)


def verdict_on(results: Results, run: Run) -> Verdict:
    """Judge a run against the weights that it began with, against guessing and against the best rival."""
    measure, rivals = measure_of(run, results), rivals_in(results)
    protocol, remarks = headline(results, measure), list(_rivals_left_out(results))
    ranked = sorted(rivals.get("scores", {}).items(), key=lambda rival: -rival[1][measure])
    shown = [(f"rival {name}", "rival", scores) for name, scores in ranked]
    if protocol:
        result = results[protocol]
        lines = [_lead_sentence(protocol, result, measure, run), *_mean_error(result), *_remarks(result, measure, run)]
        shown = [
            ("augenc", "ours", result),
            ("other run", "against", result.get("against", {})),
            (BASELINES["start"], "start", result.get("start", {})),
            *(shown if "lead" in result else ()),
            (BASELINES["random_init"], "random_init", result.get("random_init", {})),
        ]
    elif best := rivals.get("best"):
        result = rivals | rivals["scores"][best]
        lines = [
            f"The best rival is {best}: {_score_with_interval(result, measure)}.",
            "The run itself was not scored. To compare it with the rivals, add --protocol linear.",
            *_chance_remarks(result, measure),
        ]
    else:
        idle = "This run has no training steps. " * (not run.saved_step())
        lead = "None of these protocols classifies with the run's encoder, so there is no verdict. `linear` gives one."
        return Verdict([idle + lead, *remarks])
    if result.get("unknown_class", 0) >= result["samples"]:
        lead = f"No class of the {result['split']} split is in the train split, so there is no verdict."
        return Verdict([lead, f"None of the {_count(result)} can be classified right. Check the labels."])
    if not rivals:
        remarks.append(
            "This verdict has no rivals, and a simpler method may do as well. To find out, run `augenc evaluate` with "
            '--protocol linear --protocol rivals, or have "rivals" in evaluate.protocols in the config.'
        )
    return _with_chart([*lines, *notes_on(result), *remarks], shown, result, measure)


def verdict_between(results: Results, protocol: str, measure: str) -> Verdict:
    """Say which of several runs is best. `results` has each run's result for one protocol, with its predictions."""
    if len({result.get("cross_validated") for result in results.values()}) > 1:
        why = "Some of these runs are cross-validated, and one that trained on labels cannot be"
        return Verdict([f"{why}. To compare two on the same samples, run `augenc evaluate RUN --against OTHER`."])
    best, *others = ranked = sorted(results, key=lambda name: -results[name][measure])
    result = results[best]
    gaps = [comparison(result, results[name], name, measure) for name in others]
    close = next((gap for gap in gaps if gap["verdict"] != "better"), None)
    gap = close or gaps[0]
    claim = "No run is clearly best" if close else f"'{best}' scores best"
    lead = (
        f"{claim}: {protocol} {measure} is {result[measure]:.3f} for '{best}', against "
        f"{results[gap['over']][measure]:.3f} for '{gap['over']}' ({_points(*gap_in(gap, measure))}; "
        f"{_count(result)} {scored_on(result)}){_beside_rival(result, measure)}."
    )
    lines = [lead, *_chance_remarks(result, measure), "Each run is one seed; `augenc ablate` gives the spread."]
    return _with_chart(lines, [(name, "ours", results[name]) for name in ranked], result, measure)


def _lead_sentence(protocol: str, result: Result, measure: str, run: Run) -> str:
    gain, is_trained = result.get("gain", {}), run.saved_step() > 0
    if not is_trained:
        claim = "This run has no training steps"
    elif gain.get("verdict") == "worse":
        claim = "Training made things worse"
    elif standing := _near_chance(result, measure):
        claim = f"The score {standing}"
    elif gain:
        claim = "Training helped" if gain["verdict"] == "better" else "The effect of training is unclear"
    else:
        claim = "Scored without its baseline"
    score = _score_with_interval(result, measure)
    if gain and is_trained:
        score = (
            f"{measure} is {result[measure]:.3f} {scored_on(result)}, against {result[gain['over']][measure]:.3f} for "
            f"{opponent_of('gain', gain)} ({_points(*gap_in(gain, measure))}; {_count(result)})"
        )
    return f"{claim}: {protocol} {score}{_beside_rival(result, measure)}."


def _mean_error(result: Result) -> Iterator[str]:
    if "mae_chance" in result:
        yield f"The mean error is {result['mae']:.3g}, where guessing the mean gives {result['mae_chance']:.3g}."


def _beside_rival(result: Result, measure: str) -> str:
    if not (lead := result.get("lead")):
        return ""
    is_setback = result.get("gain", {}).get("verdict") == "better" and lead["verdict"] == "worse"
    return f"{', but' if is_setback else ';'} it {judged(*gap_in(lead, measure), opponent_of('lead', lead))}"


def _remarks(result: Result, measure: str, run: Run) -> Iterator[str]:
    began_with = "random weights" if run.record.start == "random" else "the weights that it started from"
    if not run.saved_step():
        yield f"Its scores are those of {began_with}."
    elif "gain" not in result:
        why = "could not be loaded" if "random_init" in result else "were skipped"
        yield f"What training changed is not known: that takes the scores of {began_with}, which {why}."
    elif result["gain"]["verdict"] == "unclear":
        yield "The interval of the gain includes zero, so the gap may be luck. More test data would narrow it."
    yield from _chance_remarks(result, measure)
    if INTERVAL_KEYS[measure] in result.get("difference", {}):
        yield f"This run {judged(*gap_in(result['difference'], measure), 'the other run')}."


def _rivals_left_out(results: Results) -> Iterator[str]:
    with_rivals = (result for result in results.values() if is_of_rivals(result) or "fractions" in result)
    reasons = {name: why for result in with_rivals for name, why in result.get("left_out", {}).items()}
    return (f"The rival {name} is left out. {why}" for name, why in reasons.items())


def _with_chart(lines: list[str], shown: Sequence[tuple[str, str, Result]], result: Result, measure: str) -> Verdict:
    """A verdict on `result`, with a bar for each label, kind and result in `shown` that has an interval."""
    key = INTERVAL_KEYS[measure]
    bars = [Bar(label, kind, scores[measure], *scores[key]) for label, kind, scores in shown if key in scores]
    caption = f"{measure} is {MEANINGS[measure]}; a point is 0.01. Each score has its 95% interval"
    if result.get("subjects") == 1:
        caption += ", which holds only for the one subject that was scored"
    elif result["groups"] < result["samples"]:
        caption += f", which allows for the samples coming in {result['groups']} groups, such as subjects"
    return Verdict(lines, bars, result[CHANCE_KEYS[measure]], f"{caption}.")
