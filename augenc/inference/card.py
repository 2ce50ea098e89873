"""The page that goes with a model: its data, scores and limits."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from augenc.data.samples import Samples
from augenc.data.target import Target
from augenc.data.uncertainty import intervals_in
from augenc.evaluation.verdict import score_sentence
from augenc.fitting.calibration import Sureness
from augenc.fitting.model import Model
from augenc.plugin.registry import Registry

FEW_SAMPLES = 20  # of a class
ENOUGH_TO_CALIBRATE = 200  # held-out samples
LISTED_CLASSES = 100


def data_facts(model: Model, train: Samples, registry: Registry) -> dict[str, Any]:
    """What the card says of the data and the plugins. It holds counts, and no sample, subject or path."""
    choices = (each for member in model.members for each in (member.plan.backbone, *member.plan.encoder.frozen))
    needed = [("modalities", model.spec.modality), *(("backbones", choice.name) for choice in choices)]
    return {
        "plugins": sorted({Path(registry.entry(*each).package).name for each in needed} - {"augenc"}),
        "samples": len(train),
        "samples_per_class": model.target.counts(train.labels).tolist(),
        "subjects": len(set(train.subjects) - {""}),
    }


def model_card(model: Model) -> str:
    spec, facts = model.spec, model.facts
    counts = list(zip(map(str, model.classes), facts["samples_per_class"], strict=True))
    channels = f" Its channels are {', '.join(map(_as_text, spec.channel_names))}." if spec.channel_names else ""
    subjects = f" of {facts['subjects']} subjects" if facts["subjects"] else ""
    remarks = {name: f"; {remark}" for name, remark in model.target.remarks().items()}
    lines = [
        f"# A model of {spec.modality} data, for {model.target}",
        "",
        "```sh",
        "augenc predict THIS_FOLDER FILES",
        "```",
        "",
        f"It takes inputs of the shape {list(spec.sample_shape)}{f' at {spec.rate:g} Hz' if spec.rate else ''}."
        f"{channels} `model.json` says how files are prepared for it.",
        "",
        "## Members",
        "",
        *_members(facts, model.target.measure(spec.handler.measure)),
        "",
        "## Data",
        "",
        f"It learned from {facts.get('samples') or sum(facts['samples_per_class']):,} samples{subjects}.",
        "",
        *(f"- {_as_text(name)}: {count:,}{remarks.get(name, '')}" for name, count in counts[:LISTED_CLASSES]),
        *["- and more, listed in `model.json`"] * (len(counts) > LISTED_CLASSES),
        "",
        "## Scores",
        "",
        scores_in_words(facts),
        *(["", sureness_in_words(model.sure)] if model.sure else []),
        "",
        "## Limits",
        "",
        *(f"- {limit}" for limit in _limits(facts, counts, model.target)),
    ]
    return "\n".join(lines) + "\n"


def _members(facts: Mapping[str, Any], measure: str) -> Iterator[str]:
    if "pretraining" not in facts:
        yield from (f"{_as_text(member['name'])}." for member in facts["members"])
        return
    yield f"| Tried | Labels learned | {measure} alone, held out | Share of the answer |\n|---|---|---|---|"
    for member in facts["members"]:
        name, share = (
            _as_text(member["name"]).replace("|", "\\|"),
            f"{member['share']:.0%}" if member["share"] else "dropped",
        )
        yield f"| {name} | {member['labels']:,} | {member['alone']:.3f} | {share} |"
    yield ""
    if added := facts["pretraining"]:
        yield (
            f"Pre-training took {added['steps']:,} steps. The held-out {measure} is {added['with']:.3f} with "
            f"its encoder among the candidates, and {added['without']:.3f} without."
        )
    elif facts.get("updated"):
        yield "These are the encoders of an earlier model, with new heads."
    else:
        yield "Nothing was pre-trained, since the time was better spent on the other members."
    for key, harm in facts.get("harmful", {}).items():
        yield (
            f"\nThe augmentation {_as_text(key)} destroys the target, and was left out. A probe's {measure} is "
            f"{harm['with']:.3f} on its views, and {harm['without']:.3f} on plain ones."
        )
    if facts["trials"]:
        yield "\nShort trainings on one fold chose how the network learns:\n"
    for trial in facts["trials"]:
        outcome = "kept" if trial["kept"] else "not kept"
        yield f"- {_as_text(trial['change'])}: {trial['score']:.3f}, against {trial['without']:.3f}; {outcome}"


def scores_in_words(facts: Mapping[str, Any]) -> str:
    if not (scores := facts["scores"]):
        return "It is not scored: the data has no labelled samples that training has not seen."
    where = " in its own test split" * ("cross_validated" in scores and scores["split"] == "test")
    some = f" For time, these are a random part of all {scores['of']:,}." if "of" in scores else ""
    first, second = intervals_in(scores)
    sentences = [score_sentence(scores, first), f"{second} is {scores[second]:.3f}."]
    if "calibration_error" in scores:
        sentences.append(f"Confidence and accuracy differ by {scores['calibration_error']:.3f} on average{where}.")
    if "coverage" in scores:
        sentences.append(f"The 90% intervals hold {scores['coverage']:.0%} of the true values{where}.")
    return " ".join(sentences) + some


def sureness_in_words(sure: Sureness) -> str:
    if not sure.answered:
        return f"It marks all answers as `unsure`: none was shown to be right {100 * sure.precision:g}% of the time."
    return (
        f"To be right {100 * sure.precision:g}% of the time, it marks answers as `unsure` up to a confidence of "
        f"{sure.above:.3f}. It was sure of {sure.answered:.0%} of the held-out samples."
    )


def _limits(facts: Mapping[str, Any], counts: list[tuple[str, int]], target: Target) -> Iterator[str]:
    sureness = "confidences" if target.has_confidence else "intervals"
    yield "It gives an answer whatever it is given. It marks only some other input as `unfamiliar`."
    yield "Its scores hold for data like that above. Check it again on other people, devices, cameras or places."
    if (count := facts["calibrated_on"]) >= ENOUGH_TO_CALIBRATE:
        yield f"Its {sureness} were calibrated on {count:,} held-out samples."
    elif count:
        yield f"Its {sureness} were adjusted on only {count:,} held-out samples, so they are rough."
    else:
        yield f"Its {sureness} are not calibrated, for lack of held-out samples. It is probably too sure."
    if facts.get("calibrated_on_test"):
        yield (
            "The run had learned from all other labels, so these were the test samples. Its first score does not rest "
            f"on that, but its {sureness} may be less reliable than stated."
        )
    if facts["scores"] and facts["scores"]["split"] == "val":
        yield "There was no test split. The validation samples also chose its settings, so the scores may flatter it."
    if facts["scores"] and "cross_validated" in facts["scores"]:
        yield "Its scores are those of models made in the same way, since it has learned from the scored samples."
    if never := facts.get("never_predicted"):
        yield f"On held-out samples, it never answered {', '.join(map(_as_text, never[:LISTED_CLASSES]))}."
    if not facts["subjects"]:
        yield "The data named no subjects, so the scored samples may share people or scenes with those it learned from."
    if rare := [name for name, count in counts if count < FEW_SAMPLES]:
        yield f"{len(rare)} of its labels had fewer than {FEW_SAMPLES} samples to learn from."
    for need in facts["plugins"]:
        yield f"It needs the plugin {_as_text(need)} installed, or named with `--plugin`."


def _as_text(name: str) -> str:
    """In a code span, Markdown and HTML mean nothing."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    text = re.sub(r"\s", " ", name)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
