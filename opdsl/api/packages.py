"""Specs as a package of PyTorch operators. Each function imports what it runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdsl.api.commands import _cores, _listed, _Path, _whole
from opdsl.support.errors import error, suggestion_or_list
from opdsl.support.results import EmittedPackage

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
    calls: Mapping[str, Iterable[Mapping[str, object]]] | None = None,
    jobs: int | None = None,
    force: bool = False,
    progress: Callable[[float], None] = lambda _: None,
) -> EmittedPackage:
    """Writes a package that registers each spec as `torch.ops.NAMESPACE.OP`.

    A folder stands for the specs in it. The style "cann-bench" makes the package a submission.
    `calls` has, by op, the arguments of typical calls, which count as further cases.
    """
    from opdsl.api.calling.arguments import Binder
    from opdsl.check.locating import with_folders_listed
    from opdsl.golden.workers import forked_map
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
    processes, calls = _cores(jobs), calls or {}
    binders = [Binder(each) for each in with_folders_listed(_listed(specs))]
    if not (loaded := [each.spec for each in binders]):
        raise error("a package needs at least one spec")
    package.check_distinct(loaded, target)
    if unknown := sorted(calls.keys() - (ops := [each.name for each in loaded])):
        hint = suggestion_or_list(unknown[0], ops)
        raise error(f"there are calls of `{unknown[0]}`, which is not in the package", hint=hint)
    wanted = list(coverage.wanted_of(loaded, settings or {}, _listed(cases), most_variants))

    def part(at: int) -> package.Part:
        called = [binders[at].case_of((), each) for each in calls.get(ops[at], ())]
        own = replace(wanted[at], cases=[*wanted[at].cases, *called])
        return package.Part.of(coverage.operator_of(own, target))

    places = range(len(wanted))
    if processes > 1 and len(places) > 2:
        parts = forked_map(
            part, places, processes, lambda done: progress(done / len(places)), most_a_message=1
        )
    else:
        parts = []
        for at in places:
            parts.append(part(at))
            progress(len(parts) / len(places))
    whole = package.Package(name, target, tuple(parts), is_submission)
    update = package.write(whole, Path(out), force)
    emitted = tuple(each.summary for each in parts)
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
        further = package.Package(_USUAL_NAME, target, (package.Part.of(operator),))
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
