"""Run the conformance checks on a plugin."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from augenc.authoring.checks import CHECKS, NotApplicable
from augenc.authoring.specimen import Specimen
from augenc.config.models import AugmentationChoice
from augenc.config.resolve import options_of
from augenc.config.validation import validate
from augenc.errors import PluginError
from augenc.files import PathLike
from augenc.plugin.contract import Augmentation
from augenc.plugin.faults import blaming
from augenc.plugin.registry import Registry, declaration_fault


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
    plugin: str | type[Augmentation], options: Mapping[str, Any] | None = None, plugins: Iterable[PathLike] = ()
) -> list[CheckResult]:
    """Test an augmentation against the contract, on each modality that it declares.

    Args:
        plugin: Its name or its class.
        options: The keys of its config table.
        plugins: Plugin files to load as well.
    """
    if isinstance(plugin, str):
        registry = Registry(plugins)
        component = (
            registry.find("augmentations", plugin)
            if "/" in plugin
            else registry.entry("augmentations", plugin).component
        )
        if component.family and "/" not in plugin:
            member, example_options = component.example
            return check_plugin(f"{plugin}/{member}", options or example_options, plugins)
    elif fault := declaration_fault(plugin, "augmentations"):
        raise PluginError(f"The plugin cannot be loaded: {fault}")
    else:
        component, plugin = plugin, plugin.name
    choice = validate(AugmentationChoice, {**(options or {}), "name": plugin}, plugin)
    settings = options_of(component, choice, plugin)
    cases = [Specimen(component, settings, choice, modality) for modality in sorted(component.modalities)]
    results: list[CheckResult] = []
    for name in CHECKS:
        blocked = results and results[0].status == "failed"  # every other check builds on `shapes`
        results.append(CheckResult(name, "skipped", "fix `shapes` first") if blocked else _run(name, cases))
    return results


def _run(name: str, cases: list[Specimen]) -> CheckResult:
    reasons = []
    for case in cases:
        try:
            with blaming(case.step.id, name, unless=NotApplicable):
                CHECKS[name](case)
        except NotApplicable as reason:
            reasons.append(str(reason))
        except PluginError as error:
            return CheckResult(name, "failed", f"On {case.spec.modality} data: {error}")
    return CheckResult(name, "skipped", reasons[0]) if len(reasons) == len(cases) else CheckResult(name, "passed")


def assert_conforms(plugin: str | type[Augmentation], **options: Any) -> None:
    """For a test suite: raise `AssertionError` with every check that the plugin fails."""
    __tracebackhide__ = True
    if failures := [f"{r.check}: {r.message}" for r in check_plugin(plugin, options) if r.status == "failed"]:
        raise AssertionError("\n".join(failures))
