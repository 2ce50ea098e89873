"""A user's own `nn.Module` as the backbone. A run records which one it was, and never its code."""

import copy
import hashlib
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from augenc.config.models import OWN_MODULE
from augenc.errors import AugencError
from augenc.models.backbone import Backbone, main_sequence
from augenc.plugin.component import ANY, InputSpec, Options
from augenc.plugin.hooks import hookimpl

GEOMETRY = ("kernel_size", "stride", "padding", "dilation")  # they change a layer's result, but not its weights' shape

_given: dict[tuple[str, str], nn.Module] = {}  # by class name and fingerprint


class ModuleOptions(Options):
    class_name: str = Field("", description="The module's class. augenc writes it.")
    fingerprint: str = Field("", description="A hash of its layers and its weights' shapes. augenc writes it.")


class OwnModule(Backbone):
    """Your own `nn.Module`, passed in Python as `backbone=`."""

    name = OWN_MODULE
    modalities = ANY
    Options = ModuleOptions
    bound: ClassVar[nn.Module | None] = None

    def __init__(self, options: Any, spec: InputSpec) -> None:
        super().__init__(options, spec)
        self.module = copy.deepcopy(self._original())
        _randomize(self.module)
        self.features = _width(self.module, spec.sample_shape)
        self.train()

    def __reduce__(self) -> tuple[Any, ...]:
        # A bound class is made on the fly, so pickle cannot find it by name.
        return object.__new__, (OwnModule,), vars(self)

    def _original(self) -> nn.Module:
        module = _given.get((self.options.class_name, self.options.fingerprint)) if self.bound is None else self.bound
        if module is None:
            raise AugencError(
                f"The backbone is your own {self.options.class_name or 'nn.Module'}, and a run holds its weights but "
                "not its code. In Python, build that module again and pass it as `backbone=`."
            )
        return module

    def load_pretrained(self) -> None:
        self.module.load_state_dict(self._original().state_dict())

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)

    def ordered_blocks(self) -> list[nn.Module]:
        return main_sequence(self.module)


def backbone_from_module(module: nn.Module) -> tuple[type[Backbone], dict[str, Any]]:
    """A backbone class that holds a copy of `module`, and the `[backbone]` table that records it."""
    if not isinstance(module, nn.Module):
        raise AugencError(f"`backbone` must be an instance of torch.nn.Module, found {module!r:.80}.")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise AugencError("The backbone has lazy layers without weights yet. Call it on one batch first.")
    try:
        original = copy.deepcopy(module).cpu().float()
    except (RuntimeError, TypeError) as error:
        raise AugencError(
            f"augenc trains a copy of the backbone, but copy.deepcopy fails on it: {error}. "
            "Remove what cannot be copied, such as a kept activation or an open file."
        ) from None
    class_name, fingerprint = type(module).__name__, _fingerprint(original)
    _given[class_name, fingerprint] = original
    bound = type(OwnModule.__name__, (OwnModule,), {"bound": original, "__doc__": OwnModule.__doc__})
    return bound, {"name": OwnModule.name, "class_name": class_name, "fingerprint": fingerprint}


def _fingerprint(module: nn.Module) -> str:
    """Hash a module's layers and the shapes of its weights, but not their values."""
    layers = [
        (
            name,
            type(layer).__name__,
            [value for key in GEOMETRY if isinstance(value := vars(layer).get(key), int | tuple)],
        )
        for name, layer in module.named_modules()
    ]
    shapes = [(name, tuple(parameter.shape)) for name, parameter in module.named_parameters()]
    return hashlib.blake2b(repr((layers, shapes)).encode(), digest_size=8).hexdigest()


@torch.no_grad()
def _randomize(module: nn.Module) -> None:
    """Draw new weights, children first. A weight that no layer can reset is drawn with its own mean and spread."""
    for child in module.children():
        _randomize(child)
    if reset := getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None)):
        reset()
        return
    for weight in module.parameters(recurse=False):
        if weight.is_floating_point() and weight.numel() > 1:
            weight.normal_(float(weight.mean()), float(weight.std()))


@torch.no_grad()
def _width(module: nn.Module, sample_shape: tuple[int, ...]) -> int:
    """Try the module on a batch, and return the width of its features."""
    name, batch = type(module).__name__, [2, *sample_shape]
    try:
        output = module.eval()(torch.zeros(batch))
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
        raise AugencError(
            f"The backbone {name} fails on a batch of shape {batch}: {error}. It gets a series as [B, T, C], images "
            "as [B, C, H, W] and video as [B, T, C, H, W]. Move the axes in its `forward`: Conv1d and Conv3d need "
            "x.transpose(1, 2)."
        ) from error
    if not isinstance(output, Tensor) or output.dim() != 2 or len(output) != batch[0]:
        found = f"the shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise AugencError(
            f"The backbone {name} returns {found} for a batch of shape {batch}. Return one tensor of features [B, D]: "
            "pool or flatten the other axes at the end of its `forward`."
        )
    return output.shape[1]


@hookimpl
def augenc_backbones() -> list[type[Backbone]]:
    return [OwnModule]
