"""The pluggy hooks. Each only hands over classes; the behaviour lives on them."""

import pluggy

hookspec = pluggy.HookspecMarker("augenc")
hookimpl = pluggy.HookimplMarker("augenc")

KINDS = {
    "augmentations": "Augmentation",
    "backbones": "Backbone",
    "datasets": "Dataset",
    "loggers": "Logger",
    "modalities": "Modality",
    "objectives": "Objective",
    "protocols": "Protocol",
    "rivals": "Rival",
}


@hookspec
def augenc_augmentations() -> None:
    """Return a list of `augenc.Augmentation` subclasses."""


@hookspec
def augenc_backbones() -> None:
    """Return a list of `augenc.Backbone` subclasses."""


@hookspec
def augenc_datasets() -> None:
    """Return a list of `augenc.Dataset` subclasses."""


@hookspec
def augenc_loggers() -> None:
    """Return a list of `augenc.Logger` subclasses."""


@hookspec
def augenc_modalities() -> None:
    """Return a list of `augenc.Modality` subclasses."""


@hookspec
def augenc_objectives() -> None:
    """Return a list of `augenc.Objective` subclasses."""


@hookspec
def augenc_protocols() -> None:
    """Return a list of `augenc.Protocol` subclasses."""


@hookspec
def augenc_rivals() -> None:
    """Return a list of `augenc.Rival` subclasses."""
