"""A user's own data and module in place of a config's `[data]` and `[backbone]`."""

from torch import nn

from augenc.config.models import Config
from augenc.config.resolve import ConfigLike, resolve, table_of
from augenc.config.tables import Overrides, apply_overrides
from augenc.data.memory import Data
from augenc.errors import AugencError
from augenc.models.own_module import backbone_from_module
from augenc.plugin.component import Component
from augenc.plugin.registry import Registry


def resolve_with(
    source: ConfigLike, overrides: Overrides, data: Data | None, backbone: nn.Module | None = None
) -> tuple[Config, Registry]:
    """As `resolve`. The config then records the objects, and the registry holds them."""
    table = apply_overrides(table_of(source), overrides)
    provided: list[type[Component]] = []
    if data is not None:
        if not isinstance(data, Data):
            raise AugencError(
                f"`data` is a {type(data).__name__}. Wrap it with augenc.from_arrays or augenc.from_dataset, or name "
                "files in the config's [data]."
            )
        table["data"] = data.table(table.get("data", {}))
        provided.append(data.dataset_class())
    if backbone is not None:
        component, own = backbone_from_module(backbone)
        written = table.get("backbone", {})  # the keys of another backbone go with it
        table["backbone"] = (written if written.get("name") in (None, own["name"]) else {}) | own
        provided.append(component)
    config, registry = resolve(table)
    for each in provided:
        registry.provide(each)
    return config, registry
