"""For `augenc init`: whether a frozen, pretrained model should join the backbone, and which."""

import logging
from dataclasses import dataclass

from augenc.config.models import Config, EncoderOptions, EvaluateOptions
from augenc.config.resolve import with_defaults
from augenc.devices import choose_device
from augenc.errors import AugencError, HubError
from augenc.evaluation.rivals.pictures import Dino, Pretrained
from augenc.fitting.frozen import RESNET, best_offer
from augenc.fitting.tuning import cross_validated_merit
from augenc.models.encoder import make_encoder
from augenc.plugin.component import BesidePretrained, InputSpec
from augenc.plugin.registry import Registry

log = logging.getLogger("augenc")

SIDE = 112  # pixels; at half their own size, these models lose a little and take a quarter of the time
MARGIN = 0.05  # about what training adds to the small backbone
SETTINGS = EvaluateOptions(windows=4, pooling="auto", stages="auto")


@dataclass(frozen=True)
class Decision:
    """What `init` writes about a pretrained model."""

    reasons: tuple[str, ...] = ()  # lines for the config
    table: str | None = None  # the entry of `encoder.frozen`, as TOML
    idle_rivals: tuple[str, ...] = ()  # those that are unlikely to be the best, by the trial


def decide_on_pretrained(
    beside: BesidePretrained, alone: Config, registry: Registry, spec: InputSpec, side: int, offline: bool
) -> Decision:
    """Try a pretrained model on a few labelled samples, and keep it if it beats the untrained backbone.

    `alone` is the config without it, and `spec` that config's input. The model would see pictures of `side` pixels.
    """
    model = best_offer()
    keys = model.choice(spec).options
    table = f'{{ name = "{model.name}"{"".join(f", {key} = {value}" for key, value in keys.items())} }}'
    if offline:
        return Decision(("No pretrained model is used, because of --offline. On photos, one usually helps a lot.",))
    large = spec.model_copy(update={"size": side})
    samples = beside.trial_samples(large)
    if samples is None and not beside.is_likely:
        return Decision(("No pretrained model is used: with a fixed camera, motion usually matters more than looks.",))
    model.announce("init")
    options = EncoderOptions(frozen=(model.choice(spec),), backbone_size=min(side, spec.sample_shape[-1]))
    try:
        plan = alone.model_copy(update={"encoder": with_defaults(registry, "encoder", options)})
        own, *_, frozen = make_encoder(registry, plan, large, seed=0).to(choose_device("auto")).parts()
        frozen.backbone.load_pretrained()
    except AugencError as error:
        reason = f"{error.reason}." if isinstance(error, HubError) else error
        log.warning(f"The config does without a pretrained model. {reason}")
        return Decision((f"No pretrained model is used, since {model.name} could not be loaded.",))
    what = f"The encoder includes a frozen model, pretrained on photos ({model.megabytes} MB from Hugging Face, once)."
    better = ("With `pip install transformers`, init offers DINOv2, which is better and slower.",) * (model is RESNET)
    if samples is None:
        return Decision((what, "There are too few labels to try it on.", *better), table)
    with_it, without = (cross_validated_merit(each, SETTINGS, samples, samples.target) for each in (frozen, own))
    trial = f"On {len(samples)} training samples it scored {with_it:.2f}, and the untrained backbone {without:.2f}."
    if with_it < without + MARGIN:
        idle = (Pretrained.name,) if model is RESNET else (Pretrained.name, Dino.name)
        return Decision((f"A frozen {model.name} is left out, since it would add little.", trial), None, idle)
    return Decision((what, trial, *better), table)
