"""Specs as a package of PyTorch operators. Each function imports what it runs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdsl.api.commands import _listed, _Path, _whole
from opdsl.support.errors import error, suggestion_or_list
from opdsl.support.results import EmittedOperator, EmittedPackage, EmittedVariant

if TYPE_CHECKING:
    from opdsl.check.inference import InferringSpec

PACKAGE_STYLES = ("torch", "cann-bench")
_SUBMISSION, _USUAL_NAME = "cann_bench", "opdsl_ops"


def emit_package(
    specs: _Path | Iterable[_Path],
    out: _Path,
    *,
    settings: Mapping[str, object] | None = None,
    cases: str | Iterable[str] = (),
    arch: str | int = "2201",
    style: str = "torch",
    cann: int = 9,
    tier: str = "library",
    namespace: str | None = None,
    most_variants: int = 64,
    force: bool = False,
) -> EmittedPackage:
    """Writes a package that registers each spec as `torch.ops.NAMESPACE.OP`.

    A folder stands for the specs in it. The style "cann-bench" makes the package a submission.
    """
    from opdsl.check.inference import InferringSpec
    from opdsl.check.locating import with_folders_listed
    from opdsl.kernel.target.chips import Target
    from opdsl.project.pytorch import coverage, package

    if style not in PACKAGE_STYLES:
        hint = suggestion_or_list(style, PACKAGE_STYLES)
        raise error(f"--style {style}: no such style of package", hint=hint)
    is_submission = style == "cann-bench"
    if is_submission and namespace is not None:
        raise error(
            f"a submission is always the package {_SUBMISSION}", hint="leave out --namespace"
        )
    name = _SUBMISSION if is_submission else _USUAL_NAME if namespace is None else namespace
    package.check_name(name)
    if _whole("--most-variants", most_variants) < 0:
        raise error(f"--most-variants takes 0 or more, not {most_variants}")
    target = Target.named(str(arch), "direct", _whole("--cann", cann), tier)
    loaded = [InferringSpec(each) for each in with_folders_listed(_listed(specs))]
    if not loaded:
        raise error("a package needs at least one spec")
    package.check_distinct(loaded, target)
    operators = coverage.operators_of(loaded, settings or {}, _listed(cases), target, most_variants)
    whole = package.Package(name, operators, is_submission)
    update = package.write(whole, Path(out), force)
    emitted = tuple(
        EmittedOperator(
            each.schema.name,
            str(each.schema),
            tuple(
                EmittedVariant(v.name, v.params, v.kernel.tier, v.kernel.reason)
                for v in each.plan.variants
            ),
            each.open_settings,
            each.plan.left_out,
        )
        for each in operators
    )
    return EmittedPackage(name, whole.namespace, Path(out), emitted, update.written, update.kept)


def emit_for_call(
    text: str,
    imports: Mapping[str, str],
    tensors: Mapping[str, Sequence[tuple[str, int]]],
    settings: Mapping[str, object],
    options: Mapping[str, Any],
) -> Path:
    """For a package that lacks a variant: one in the cache that has just that.

    `tensors` has the dtype and the rank of each.
    """
    from opdsl.api.calling.arguments import Binder
    from opdsl.check.inference import InferringSpec
    from opdsl.check.spec_text import SpecText
    from opdsl.kernel.target.chips import Target
    from opdsl.project.pytorch import coverage, package
    from opdsl.sim.toolchain import cache_folder
    from opdsl.support import cache

    with Binder.checking:
        spec = InferringSpec(SpecText(text), imports)
        target = Target.named(options["arch"], "direct", options["cann"], options["tier"])
        operator = coverage.operator_for(spec, tensors, _given(spec, settings), target)
        further = package.Package(_USUAL_NAME, (operator,))
        toolkit = os.path.realpath(os.environ.get("ASCEND_HOME_PATH", "/"))
        folder = cache_folder("torch") / cache.digest(package.files_of(further), toolkit)[:32]
        package.write(further, folder, force=True)
    return folder


def _given(spec: InferringSpec, settings: Mapping[str, object]) -> dict[str, Any]:
    from opdsl.api.calling.settings import setting_from

    declared = spec.settings.declared
    return {
        name: setting_from(value, declared[name])
        for name, value in settings.items()
        if name in spec.settings.selecting_code
        if value is not None or (declared[name].values.takes_none and name not in spec.inferable)
    }
