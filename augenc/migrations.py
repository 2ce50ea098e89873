"""What older formats of runs and models meant. Both are migrated as they are read; a run's files change only when it
trains on, and a model's never.

Run format 1 stored the optimiser's state and the head's embedders by position. `Head` renames the embedders itself,
because a user's own loop may hold such weights too.
"""

from typing import Any

from torch import nn

from augenc.config.defaults import with_earlier_defaults

RUN_FORMAT = 3


def migrated_run(table: dict[str, Any], version: int) -> dict[str, Any]:
    """The content of a `config.json`, as today's format has it."""
    if version == 1:
        start = "run" if table["started_from"] else "pretrained" if table["backbone"].get("pretrained") else "random"
        table = table | {"start": start, "plugin_code": {}, "accepted_changes": []}
    return with_earlier_defaults(table)


def migrated_model(table: dict[str, Any], version: int) -> dict[str, Any]:
    """The content of a `model.json`, as today's format has it."""
    return with_earlier_defaults(table)


def parameters_by_position(model: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters as run format 1 numbered them: trained weights first, then trained biases and norms."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return {str(number): parameter for number, parameter in enumerate(sorted(trained, key=lambda p: p.dim() <= 1))}
