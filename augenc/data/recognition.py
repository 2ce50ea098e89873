"""Which kind of data set a folder or file is."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from augenc.data.dataset import Dataset
from augenc.data.listing import find_files, listed_paths
from augenc.errors import AugencError
from augenc.plugin.registry import Registry
from augenc.setup.layouts import NotFound, locate
from augenc.setup.lists import is_manifest

MANIFEST_SUFFIXES = (".csv", ".tsv")


def recognise(path: Path, registry: Registry) -> dict[str, Any]:
    """Tell which data set a folder or file is: its `kind`, its `path`, and its `modality` if that kind needs one."""
    modalities = registry.modalities()
    names = ", ".join(modality.name for modality in modalities)
    if not path.exists():
        raise AugencError(f"{path} does not exist. Name a folder of data ({names}), or a CSV.")
    if path.is_file():
        return _recognise_file(path, registry)
    known = [entry.name for entry in registry.entries("datasets") if _has_signature(path, entry.component)]
    if len(known) > 1:
        raise AugencError(f"{path} holds {', '.join(known)}. Name one's folder, or choose with --set data.kind=...")
    if known:
        return {"kind": known[0], "path": str(path)}
    tables = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in MANIFEST_SUFFIXES]
    manifests = [file for file in tables if is_manifest(file)]
    if len(manifests) > 1:
        raise AugencError(f"{path} has several lists of files, such as {manifests[0].name}. Name the one to use.")
    if manifests:
        return _recognise_file(manifests[0], registry)
    found = find_files(path, {suffix for modality in modalities for suffix in modality.suffixes})
    if not found:
        raise AugencError(f"There are no files of any modality ({names}) in {path}. Name the folder that holds them.")
    modality = max(modalities, key=lambda m: (sum(map(m.claims, found)), not m.one_sample_per_file))
    return _data_table(modality.folder_kind, path, modality.name, registry)


def _recognise_file(file: Path, registry: Registry) -> dict[str, Any]:
    modalities = registry.modalities()
    for modality in modalities:
        if modality.one_sample_per_file and file.suffix.lower() in modality.suffixes:
            raise AugencError(f"{file} is one {modality.name} sample. Name the folder that holds them all.")
    if not is_manifest(file):
        modality = max(modalities, key=lambda m: (not m.one_sample_per_file, m.claims(file)))
        return _data_table(modality.folder_kind, file, modality.name, registry)
    listed = listed_paths(file)
    modality = max((m for m in modalities if m.manifest_kind), key=lambda m: sum(map(m.claims, listed)))
    return _data_table(str(modality.manifest_kind), file, modality.name, registry)


def _data_table(kind: str, path: Path, modality: str, registry: Registry) -> dict[str, Any]:
    key = registry.find("datasets", kind).Options.model_fields.get("modality")
    return {"kind": kind, "path": str(path)} | ({"modality": modality} if key and key.is_required() else {})


def _has_signature(path: Path, dataset: type[Dataset] | None) -> bool:
    with suppress(NotFound):
        return bool(dataset and dataset.signature and locate(path, dataset.signature, dataset.name, prefer="*"))
    return False
