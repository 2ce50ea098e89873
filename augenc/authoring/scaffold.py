"""Write a new plugin as an installable package."""

import keyword
import re
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from augenc.errors import AugencError, suggest
from augenc.files import PathLike, new_folder
from augenc.plugin.augmentation import STAGES
from augenc.plugin.component import CONTRACT_VERSION, Modality
from augenc.plugin.registry import Registry


def new_plugin(name: str, out: PathLike, modalities: Sequence[str] = ("video",), stage: str = "input") -> Path:
    """Write a package with a working augmentation, a test, a config and a little generated data for it.

    Args:
        name: What configs will call it.
        out: A new or empty folder.
        modalities: Such as `video`, `image` and `sensor`. The config is for the first.
        stage: `time`, `input` or `feature`.
    """
    folder, modalities = Path(out), list(dict.fromkeys([modalities] if isinstance(modalities, str) else modalities))
    registry = Registry()
    chosen = _check_request(name, modalities, stage, registry)
    words = re.split("[-_]", name)
    module, class_name = "_".join(["augenc", *words]), "".join(word.capitalize() for word in words)
    values = {
        "name": name,
        "module": module,
        "package": module.replace("_", "-"),
        "class_name": class_name + "Augmentation" * keyword.iskeyword(class_name),
        "modalities": chosen,
        "stage": stage,
        "contract": CONTRACT_VERSION,
    }
    templates = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    files = {"module.py": f"{module}.py", "test.py": f"tests/test_{module}.py"}
    with new_folder(folder) as staging:
        for template in templates.list_templates(["jinja"]):
            plain = template.removesuffix(".jinja")
            target = staging / files.get(plain, plain)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(templates.get_template(template).render(values), encoding="utf-8")
        chosen[0].write_samples(staging / "sample_data")
    return folder


def _check_request(name: str, modalities: Sequence[str], stage: str, registry: Registry) -> list[Modality]:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 60:
        raise AugencError(f"{name!r:.70} cannot name a plugin. Use lower-case letters, digits and _, as in my_noise.")
    taken = [entry for entry in registry.entries("augmentations") if entry.name == name]
    if taken or name == "plugins":  # augenc_plugins is the package of the built-ins
        raise AugencError(f"The name '{name}' is taken by {taken[0].package if taken else 'augenc'}. Choose another.")
    if stage not in STAGES:
        raise AugencError(f"There is no stage '{stage}'. {suggest(stage, STAGES)}")
    known = {modality.name: modality for modality in registry.modalities()}
    if not modalities or not set(modalities) <= known.keys():
        raise AugencError(f"The modalities are {modalities}. Choose from: {', '.join(known)}.")
    if stage == "time" and (timeless := [name for name in modalities if not known[name].has_time]):
        raise AugencError(f"The modality {timeless[0]} has no time. Choose another --modality, or another --stage.")
    if not known[modalities[0]].starter:
        raise AugencError(f"The modality {modalities[0]} has no sample data for a config. Name another one first.")
    return [known[name] for name in modalities]
