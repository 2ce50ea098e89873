"""Run the conformance checks on a plugin."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from augenc.authoring import augmentation_checks, backbone_checks, dataset_checks, modality_checks, objective_checks
from augenc.authoring.augmentation_checks import AugmentationCase
from augenc.authoring.checks import Case, Check, Checks, NotApplicable
from augenc.config.models import AugmentationChoice, validate
from augenc.config.resolve import options_of
from augenc.errors import AugencError, PluginError, suggest
from augenc.files import PathLike
from augenc.plugin.component import Component, InputSpec
from augenc.plugin.registry import Registry, blaming, declaration_fault, register
from augenc.seeds import seeded_globals

# A name is looked up in this order.
CHECKS: dict[str, Checks] = {
    "augmentations": augmentation_checks.CHECKS,
    "backbones": backbone_checks.CHECKS,
    "objectives": objective_checks.CHECKS,
    "datasets": dataset_checks.CHECKS,
    "modalities": modality_checks.CHECKS,
}


@dataclass(frozen=True)
class CheckResult:
    """One check over all of a plugin's modalities.

    Attributes:
        check: Its name.
        status: `passed`, `failed`, or `skipped` if it does not apply.
        message: The cause and the fix, or why it was skipped.
    """

    check: str
    status: Literal["passed", "failed", "skipped"]
    message: str = ""


def check_plugin(
    plugin: str | type[Component],
    options: Mapping[str, Any] | None = None,
    plugins: Iterable[PathLike] = (),
    kind: str | None = None,
) -> list[CheckResult]:
    """Test an augmentation, backbone, objective, data set or modality against its contract.

    Args:
        plugin: Its name or its class. A modality's class is registered, if it is not installed.
        options: The keys of its config table. A table `specimen` among them changes what it is tried on.
        plugins: Plugin files to load as well.
        kind: Such as `backbones`, for a name that two kinds share.
    """
    registry = Registry(plugins)
    registry.entries("modalities")
    kind = kind or (_kind_of(plugin, registry) if isinstance(plugin, str) else getattr(plugin, "kind", "augmentations"))
    if kind not in CHECKS:
        raise AugencError(f"There are no checks for {kind}, only for: {', '.join(CHECKS)}.")
    if isinstance(plugin, str):
        name, component = plugin, registry.entry(kind, plugin).component
        if component.family and "/" not in name and hasattr(component, "example"):
            name, options = f"{name}/{component.example[0]}", options or component.example[1]
        component = registry.find(kind, name)
    elif fault := declaration_fault(plugin, kind):
        raise PluginError(f"The plugin cannot be loaded: {fault}")
    else:
        name, component = plugin.name, plugin
    try:
        cases = _cases(name, component, dict(options or {}), registry)
    except NotApplicable as reason:
        return [CheckResult(check, "skipped", str(reason)) for check in CHECKS[kind]]
    first, *others = CHECKS[kind].values()
    basis = _run(first, name, cases)
    if basis.status == "passed":
        return [basis, *(_run(check, name, cases) for check in others)]
    why = f"fix `{basis.check}` first" if basis.status == "failed" else f"it needs `{basis.check}`"
    return [basis, *(CheckResult(check.__name__, "skipped", why) for check in others)]


def _kind_of(name: str, registry: Registry) -> str:
    wanted, entries = name.partition("/")[0], []
    for kind in (*CHECKS, "loggers", "protocols", "rivals"):
        entries += registry.entries(kind)
        # A source that fails to load is listed under every kind, so a working namesake comes first.
        if any(wanted in (e.name, e.qualified_name) and not e.error for e in registry.entries(kind)):
            return kind
    for kind in CHECKS:
        if any(wanted in (e.name, e.qualified_name) for e in registry.entries(kind)):
            return kind
    if name.endswith(".py"):
        raise AugencError(f"{name} is a file. Give the plugin's name, and the file as --plugin {name}.")
    broken = dict.fromkeys(f" {e.qualified_name} failed to load and may hold it: {e.error}" for e in entries if e.error)
    names = (entry.qualified_name if ":" in wanted else entry.name for entry in entries)
    raise AugencError(f"There is no plugin '{wanted}'. {suggest(wanted, names)}{''.join(broken)}")


def _cases(name: str, component: Any, table: dict[str, Any], registry: Registry) -> Sequence[Case | AugmentationCase]:
    fields = component.Options.model_fields
    if component.kind == "modalities":
        if component not in (entry.component for entry in registry.entries("modalities")):
            register(component)  # a spec finds its modality by name
            registry.forget_entries()
            registry.entries("modalities")
        return [Case(component, validate(component.Options, table, name), registry)]
    if component.kind == "datasets":
        if not table and (needed := [f"--set {key}=..." for key, field in fields.items() if field.is_required()]):
            raise NotApplicable(f"it needs data: give {' '.join(needed)}")
        return [dataset_checks.DataCase(component, validate(component.Options, table, name), registry)]
    changes = {} if "specimen" in fields else table.pop("specimen", {})
    if not isinstance(changes, Mapping):
        raise AugencError(f"specimen: expected a table, found {changes!r}. Write it as in --set specimen.size=32.")
    sizes = {key: value for key, value in changes.items() if key != "backbone"}
    specs = [
        validate(InputSpec, modality.specimen().model_dump() | sizes, "specimen")
        for modality in registry.modalities()
        if modality.name in component.modalities and sizes.get("modality", modality.name) == modality.name
        if modality.has_time or getattr(component, "stage", None) != "time"
    ]
    if not specs:
        raise AugencError(f"No installed modality suits '{name}'. Check its `modalities`, and specimen.modality.")
    if component.kind == "augmentations":
        choice = validate(AugmentationChoice, {**table, "name": name}, name)
        return [AugmentationCase(component, options_of(component, choice, name), choice, spec) for spec in specs]
    options = validate(component.Options, table, name)
    return [Case(component, options, registry, spec, changes.get("backbone")) for spec in specs]


def _run(check: Check, plugin: str, cases: Sequence[Case | AugmentationCase]) -> CheckResult:
    name, reasons = check.__name__, []
    for case in cases:
        try:
            with blaming(plugin, name, unless=NotApplicable), seeded_globals("check"):
                check(case)
        except NotApplicable as reason:
            reasons.append(str(reason))
        except PluginError as error:
            place = f"On {case.spec.modality} data: " if case.spec.modality else ""
            return CheckResult(name, "failed", f"{place}{error}")
    return CheckResult(name, "skipped", reasons[0]) if len(reasons) == len(cases) else CheckResult(name, "passed")


def assert_conforms(plugin: str | type[Component], **options: Any) -> None:
    """For a test suite: raise `AssertionError` with every check that the plugin fails, or if none can be run."""
    __tracebackhide__ = True
    results = check_plugin(plugin, options)
    if failures := [f"{r.check}: {r.message}" for r in results if r.status == "failed"]:
        raise AssertionError("\n".join(failures))
    if all(result.status == "skipped" for result in results):
        raise AssertionError(f"Nothing was checked: {results[0].message}.")
