"""The page that goes with a model: its data, scores and limits."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from augenc.evaluation.verdict import score_sentence
from augenc.fitting.model import Model

FEW_SAMPLES = 20  # of a class
ENOUGH_TO_CALIBRATE = 200  # held-out samples
LISTED_CLASSES = 100
STARTS = {
    "random": "random weights",
    "measured": "random weights",
    "pretrained": "pretrained weights",
    "run": "another run's encoder",
}


def model_card(model: Model) -> str:
    spec, facts, plan = model.spec, model.facts, model.members[0].plan
    counts = list(zip(map(str, model.classes), facts["samples_per_class"], strict=True))
    classifier = "was then tuned with the labels" if facts["finetuned"] else "is frozen under a linear classifier"
    channels = f" Its channels are {', '.join(map(_as_text, spec.channel_names))}." if spec.channel_names else ""
    subjects = f" of {facts['subjects']} subjects" if facts["subjects"] else ""
    frozen = ", ".join(_as_text(choice.name) for choice in plan.encoder.frozen)
    beside = f" Beside it, and never trained: {frozen}." if frozen else ""
    lines = [
        f"# A classifier of {spec.modality} data, with {len(counts)} classes",
        "",
        "```sh",
        "augenc predict THIS_FOLDER FILES",
        "```",
        "",
        f"The encoder, {_as_text(plan.backbone.name)}, trained for {facts['steps']:,} steps from "
        f"{STARTS[facts['start']]}, and {classifier}.{beside} It takes inputs of the shape "
        f"{list(spec.sample_shape)}"
        f"{f' at {spec.rate:g} Hz' if spec.rate else ''}.{channels} `model.json` says how files are prepared for it.",
        "",
        "## Data",
        "",
        f"The classifier learned from {sum(facts['samples_per_class']):,} samples{subjects}.",
        "",
        *(f"- {_as_text(name)}: {count:,}" for name, count in counts[:LISTED_CLASSES]),
        *["- and more, listed in `model.json`"] * (len(counts) > LISTED_CLASSES),
        "",
        "## Scores",
        "",
        scores_in_words(facts),
        "",
        "## Limits",
        "",
        *(f"- {limit}" for limit in _limits(facts, counts)),
    ]
    return "\n".join(lines) + "\n"


def scores_in_words(facts: Mapping[str, Any]) -> str:
    if not (scores := facts["scores"]):
        return "It is not scored: the data has no labelled samples that training has not seen."
    where = " in its own test split" * ("cross_validated" in scores)
    return (
        f"{score_sentence(scores, 'top1')} macro_f1 is {scores['macro_f1']:.3f}. Confidence and accuracy differ by "
        f"{scores['calibration_error']:.3f} on average{where}."
    )


def _limits(facts: Mapping[str, Any], counts: list[tuple[str, int]]) -> Iterator[str]:
    yield "It answers with one of its classes whatever it is given, and may be confident on input of another kind."
    yield "Its scores hold for data like that above. Check it again on other people, devices, cameras or places."
    if (count := facts["calibrated_on"]) >= ENOUGH_TO_CALIBRATE:
        yield f"Its confidences were calibrated on {count:,} held-out samples."
    elif count:
        yield f"Its confidences were adjusted on only {count:,} held-out samples, so they are rough."
    else:
        yield "Its confidences are not calibrated, for lack of held-out samples. They are probably too high."
    if facts.get("calibrated_on_test"):
        yield (
            "The run had learned from all other labels, so these were the test samples. Its top-1 does not depend on "
            "that, but the gap between confidence and accuracy may be larger than stated."
        )
    if facts["scores"] and facts["scores"]["split"] == "val":
        yield "There was no test split. The validation samples also chose its settings, so the scores may flatter it."
    if facts["scores"] and "cross_validated" in facts["scores"]:
        yield "Its scores are those of classifiers made in the same way, since it learned from most of the subjects."
    if not facts["subjects"]:
        yield "The data named no subjects, so the scored samples may share people or scenes with those it learned from."
    if rare := [name for name, count in counts if count < FEW_SAMPLES]:
        yield f"{len(rare)} of its classes had fewer than {FEW_SAMPLES} samples to learn from."
    for need in facts["plugins"]:
        yield f"It needs the plugin {_as_text(need)} installed, or named with `--plugin`."


def _as_text(name: str) -> str:
    """In a code span, Markdown and HTML mean nothing."""
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    text = re.sub(r"\s", " ", name)
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
