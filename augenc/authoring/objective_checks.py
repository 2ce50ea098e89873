"""The conformance checks of an objective."""

import copy

import torch
from torch import Tensor

from augenc.authoring.checks import Case, Checks, NotApplicable, options_survive_json, require, some, without_gradient
from augenc.authoring.rehearsal import BATCH, Rehearsal
from augenc.data.corpus import UNLABELLED
from augenc.errors import AugencError

STEPS = 4

CHECKS = Checks()
check = CHECKS.add


@check
def loss(case: Case) -> None:
    """It returns finite scalars, with `loss` among them."""
    scalars = Rehearsal(case).scalars()
    require(isinstance(scalars, dict) and "loss" in scalars, 'It returned no dict with a loss. Return {"loss": loss}.')
    for name, value in scalars.items():
        require(
            isinstance(value, Tensor) and value.numel() == 1,
            f"'{name}' is not a tensor of one number. Take its mean(), and do not call item().",
        )
        require(value.isfinite(), f"'{name}' is {value.item()}. Guard its divisions, logs and roots.")


@check
def gradients(case: Case) -> None:
    """A finite gradient reaches the encoder and each of the objective's trainable weights."""
    rehearsal = Rehearsal(case)
    value = rehearsal.scalars()["loss"]
    if value.requires_grad:
        value.backward()
    reached = [weight.grad for weight in rehearsal.encoder.parameters() if weight.grad is not None]
    require(
        any(gradient.any() for gradient in reached),
        "No gradient reaches the encoder, so it learns nothing. Do not detach the features of every view.",
    )
    require(
        all(gradient.isfinite().all() for gradient in reached),
        "The encoder's gradient is NaN or infinite. Add a small number under roots and logs that can get 0.",
    )
    idle = without_gradient(rehearsal.objective)
    require(
        not idle,
        f"No finite gradient reaches {some(idle)}, which stops training on several ranks. Use these weights in the "
        "loss, or freeze them with requires_grad_(False), as augenc.Teacher does.",
    )


@check
def labels(case: Case) -> None:
    """Without `needs_labels`, it works on samples that have no label."""
    if case.component.needs_labels:
        raise NotApplicable("it needs labels")
    rehearsal = Rehearsal(case)
    try:
        works = bool(rehearsal.scalars(torch.full((BATCH,), UNLABELLED))["loss"].isfinite())
    except (IndexError, RuntimeError):
        works = False
    require(works, f"It fails on unlabelled samples, whose label is {UNLABELLED}. Set needs_labels = True.")


@check
def takes_encodings(case: Case) -> None:
    """`takes_encodings` says whether `encode = true` changes the loss."""
    declared = case.component.takes_encodings
    if declared is None:
        raise NotApplicable("set `takes_encodings`, so that users learn whether `encode = true` has an effect")
    encoded = Rehearsal(case, encode=True)
    try:
        plain = Rehearsal(case, encode=False)
    except AugencError:
        matters = True  # it insists on an encoding
    else:
        # Several steps, since a layer that reads the tokens may start at zero.
        matters = any(encoded.step(step, STEPS) != plain.step(step, STEPS) for step in range(1, STEPS + 1))
    require(
        matters == declared,
        "`encode = true` changes nothing. Pass views.encoded to augenc.Head, or set takes_encodings = False."
        if declared
        else "`encode = true` changes the loss. Set takes_encodings = True.",
    )


@check
def resumes_exactly(case: Case) -> None:
    """Training goes on from its `state_dict` with the same losses."""
    whole, resumed = Rehearsal(case), Rehearsal(case)
    for step in range(1, STEPS - 1):
        whole.step(step, STEPS)
    resumed.trainer.model.load_state_dict(whole.trainer.model.state_dict())
    resumed.trainer.optimizer.load_state_dict(copy.deepcopy(whole.trainer.optimizer.state_dict()))
    for step in (STEPS - 1, STEPS):
        expected, found = whole.step(step, STEPS), resumed.step(step, STEPS)
        require(
            abs(found - expected) <= 1e-6 * abs(expected),
            f"After resuming, the loss is {found:.7g} in place of {expected:.7g}. Keep queues, centres, counters and "
            "what `after_step` sets with register_buffer, and draw from torch's global generator.",
        )


check(options_survive_json)
