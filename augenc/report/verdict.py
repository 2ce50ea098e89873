"""What a run's results come to, in words and as bars, for the terminal and for the page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from augenc.evaluation.results import Result, comparison, main_measure
from augenc.evaluation.uncertainty import ABOVE_CHANCE_KEYS, CHANCE_KEYS, INTERVAL_KEYS
from augenc.evaluation.wording import notes_on, scored_on
from augenc.runs.run import Run

WEIGHTS = {"start": "starting weights", "random_init": "random weights"}
MEANINGS = {"top1": "the share of right answers", "macro_f1": "the F1 score, averaged over the classes"}


@dataclass(frozen=True)
class Bar:
    label: str
    kind: str  # ours, start, rival, against or random_init
    score: float
    low: float
    high: float


@dataclass(frozen=True)
class Verdict:
    """The first line leads, the bars go under it, and the other lines follow."""

    lines: Sequence[str]
    bars: Sequence[Bar] = field(default_factory=list)
    chance: float | None = None
    caption: str = ""


def is_of_rivals(result: Result) -> bool:
    return "best" in result and isinstance(result.get("scores"), dict)


def rivals_in(results: Mapping[str, Result]) -> Result:
    return next(filter(is_of_rivals, results.values()), {})


def headline(results: Mapping[str, Result]) -> str | None:
    """The protocol that the verdict rests on: the first that classifies, if possible one that has the rivals' task."""
    classifying = [name for name, result in results.items() if isinstance(result.get("top1"), float)]
    return min(classifying, key=lambda name: "lead" not in results[name], default=None)


def measure_of(result: Result, run: Run) -> str:
    """The modality's own, unless the protocol counted only top1."""
    measure = main_measure(run.record.spec.modality)
    return measure if INTERVAL_KEYS[measure] in result else "top1"


def verdict_on(results: Mapping[str, Result], run: Run) -> Verdict:
    protocol, rivals = headline(results), rivals_in(results)
    left_out = {name: why for result in results.values() for name, why in _left_out(result).items()}
    remarks = [f"The rival {name} is left out. {why}" for name, why in left_out.items()]
    if protocol is None and not rivals.get("best"):
        idle = "This run has no training steps. " * (not run.saved_step())
        lead = "None of these protocols classifies with the run's encoder, so there is no verdict. `linear` gives one."
        return Verdict([idle + lead, *remarks])
    result = results[protocol] if protocol else rivals | rivals["scores"][rivals["best"]]
    measure = measure_of(result, run)
    entries = [(f"rival {name}", "rival", scores) for name, scores in rivals.get("scores", {}).items()]
    entries.sort(key=lambda entry: -entry[2].get(measure, 0))
    if protocol:
        lines = [_lead(protocol, result, measure, run), *_remarks(result, measure, run)]
        entries = [
            ("augenc", "ours", result),
            ("other run", "against", result.get("against", {})),
            (WEIGHTS["start"], "start", result.get("start", {})),
            *(entries if "lead" in result else ()),
            (WEIGHTS["random_init"], "random_init", result.get("random_init", {})),
        ]
    else:
        lines = [
            f"The best rival is {rivals['best']}: {_score(result, measure)} ({_count(result)}).",
            "The run itself was not scored. To compare it with the rivals, add --protocol linear.",
            *_chance_remark(result, measure),
        ]
    if not rivals:
        remarks.append(
            "This verdict has no rivals, and a simpler method may do as well. To find out, run `augenc evaluate` with "
            '--protocol linear --protocol rivals, or have "rivals" in evaluate.protocols in the config.'
        )
    if (unknown := result.get("unknown_class", 0)) >= result["samples"]:
        lead = f"No class of the {result['split']} split is in the train split, so there is no verdict."
        return Verdict([lead, f"None of the {_count(result)} can be classified right. Check the labels."])
    lines += notes_on(result)
    if unknown:
        lines.append(f"{unknown:,} of the samples are of a class that the train split lacks, and count as wrong.")
    key = INTERVAL_KEYS[measure]
    bars = [Bar(label, kind, scores[measure], *scores[key]) for label, kind, scores in entries if key in scores]
    return Verdict([*lines, *remarks], bars, result.get(CHANCE_KEYS[measure]), _caption(result, measure))


def verdict_between(results: Mapping[str, Result], protocol: str, measure: str) -> Verdict:
    """Of several runs' results for one question. They still hold their answers, so the differences are paired."""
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
        f"{claim}: {protocol} {measure} is "
        f"{result[measure]:.3f} for '{best}', against {results[gap['over']][measure]:.3f} for '{gap['over']}' "
        f"({_gap(gap, measure)}; {_count(result)} {scored_on(result)}){_beside_rival(result, measure)}."
    )
    lines = [lead, *_chance_remark(result, measure), "Each run is one seed; `augenc ablate` gives the spread."]
    bars = [Bar(name, "ours", results[name][measure], *results[name][INTERVAL_KEYS[measure]]) for name in ranked]
    return Verdict(lines, bars, result.get(CHANCE_KEYS[measure]), _caption(result, measure))


def _left_out(result: Result) -> Mapping[str, str]:
    of_rivals = is_of_rivals(result) or "fractions" in result
    return result.get("left_out", {}) if of_rivals else {}


def _lead(protocol: str, result: Result, measure: str, run: Run) -> str:
    gain, trained = result.get("gain", {}), run.saved_step() > 0
    if not trained:
        claim = "This run has no training steps"
    elif gain.get("verdict") == "worse":
        claim = "Training made things worse"
    elif standing := _near_chance(result, measure):
        claim = f"The score {standing}"
    elif gain:
        claim = "Training helped" if gain["verdict"] == "better" else "The effect of training is unclear"
    else:
        claim = "Scored without its baseline"
    if gain and trained:
        opponent = ("the " if gain["over"] == "start" else "") + WEIGHTS[gain["over"]]
        detail = f", against {result[gain['over']][measure]:.3f} for {opponent} ({_gap(gain, measure)}"
    else:
        low, high = result[INTERVAL_KEYS[measure]]
        detail = f" (95% interval {low:.3f} to {high:.3f}"
    return f"{claim}: {protocol} {_score(result, measure)}{detail}; {_count(result)}){_beside_rival(result, measure)}."


def _remarks(result: Result, measure: str, run: Run) -> Iterator[str]:
    began_with = "random weights" if run.record.start == "random" else "the weights that it started from"
    if not run.saved_step():
        yield f"Its scores are those of {began_with}."
    elif "gain" not in result:
        why = "could not be loaded" if "random_init" in result else "were skipped"
        yield f"What training changed is not known: that takes the scores of {began_with}, which {why}."
    elif result["gain"]["verdict"] == "unclear":
        yield "The interval of the gain includes zero, so the gap may be luck. More test data would narrow it."
    yield from _chance_remark(result, measure)
    if INTERVAL_KEYS[measure] in result.get("difference", {}):
        low, high = result["difference"][INTERVAL_KEYS[measure]]
        standing = "is better than" if low > 0 else "is worse than" if high < 0 else "cannot be told from"
        yield f"This run {standing} the other run ({_gap(result['difference'], measure)})."


def _beside_rival(result: Result, measure: str) -> str:
    if not (lead := result.get("lead")):
        return ""
    name, points = lead["over"], 100 * abs(lead[measure])
    low, high = (100 * end for end in lead[INTERVAL_KEYS[measure]])
    if lead["verdict"] == "worse":
        word = "but" if result.get("gain", {}).get("verdict") == "better" else "and"
        return f", {word} the rival {name} is {points:.1f} points better (95% interval {-high:.1f} to {-low:.1f})"
    if lead["verdict"] == "better":
        return f"; the best rival, {name}, is {points:.1f} points worse (95% interval {low:.1f} to {high:.1f})"
    return f"; the score cannot be told from that of the best rival, {name} ({_gap(lead, measure)})"


def _near_chance(result: Result, measure: str) -> str:
    chance = result.get(CHANCE_KEYS[measure])
    if chance is None or result.get(ABOVE_CHANCE_KEYS[measure]) or result[INTERVAL_KEYS[measure]][0] > chance:
        return ""
    return "is at or below chance" if result[measure] <= chance + 1e-9 else "cannot be told from chance"


def _chance_remark(result: Result, measure: str) -> Iterator[str]:
    if standing := _near_chance(result, measure):
        yield f"Guessing gets {result[CHANCE_KEYS[measure]]:.3f}, so {result[measure]:.3f} {standing}."
    elif (chance := result.get(CHANCE_KEYS[measure])) is not None and result[INTERVAL_KEYS[measure]][0] <= chance:
        yield (
            f"On the scored samples, it beats guessing, which gets {chance:.3f}. The interval is for new subjects, and "
            "too few were scored to say the same of those."
        )


def _score(result: Result, measure: str) -> str:
    return f"{measure} is {result[measure]:.3f} {scored_on(result)}"


def _gap(gap: Result, measure: str) -> str:
    low, high = gap[INTERVAL_KEYS[measure]]
    return f"{100 * gap[measure]:+.1f} points, 95% interval {100 * low:+.1f} to {100 * high:+.1f}"


def _count(result: Result) -> str:
    return f"{result['samples']:,} sample{'s' * (result['samples'] != 1)}"


def _caption(result: Result, measure: str) -> str:
    caption = f"{measure} is {MEANINGS[measure]}, from 0 to 1; a point is 0.01. Each score has its 95% interval"
    if result.get("subjects") == 1:
        return f"{caption}, which holds only for the one subject that was scored."
    if result.get("groups", result["samples"]) < result["samples"]:
        return f"{caption}, which allows for the samples coming in {result['groups']} groups, such as subjects."
    return f"{caption}."
