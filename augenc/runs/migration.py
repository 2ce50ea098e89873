"""What older formats meant. A run is migrated as it is read; its files change only when it trains on.

Format 1 stored the optimiser's state and the head's embedders by position. `Head` renames the embedders itself,
because a user's own loop may hold such weights too.
"""

from typing import Any

from torch import nn

FORMAT_VERSION = 2


def migrated(table: dict[str, Any], version: int) -> dict[str, Any]:
    """The content of a `config.json`, as today's format has it."""
    if version == 1:
        start = "run" if table["started_from"] else "pretrained" if table["backbone"].get("pretrained") else "random"
        table = table | {"start": start, "plugin_code": {}, "accepted_changes": []}
    return table


def parameters_by_position(model: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters as format 1 numbered them: trained weights first, then trained biases and norms."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return {str(number): parameter for number, parameter in enumerate(sorted(trained, key=lambda p: p.dim() <= 1))}
