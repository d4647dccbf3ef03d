"""Chooses how complete a kernel a program gets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from opdsl.emit.fused.plan import plan_fused
from opdsl.emit.library.plan import plan_library
from opdsl.emit.skeleton.plan import plan_skeleton
from opdsl.ir.composites import sources_of
from opdsl.ir.nodes import walk
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.program import Program, Role
from opdsl.kernel.checks import spec_checks
from opdsl.kernel.kernel import Kernel, NoMatch, Unsupported, with_headers_for
from opdsl.kernel.target.chips import TIERS, Target
from opdsl.support.errors import OpdslError

_PLANNERS: dict[str, Callable[[Program, Target], Kernel]] = {
    "library": plan_library,
    "fused": plan_fused,
}


def plan_kernel(program: Program, target: Target) -> Kernel:
    """The first tier that takes the program, with the reasons why those before it did not."""
    _refuse_loops(program)
    refusals: list[str] = []
    for tier in TIERS[TIERS.index(target.tier) :]:
        if tier in _PLANNERS:
            try:
                kernel = _PLANNERS[tier](program, target)
                break
            except NoMatch:
                pass
            except Unsupported as why:
                refusals.append(str(why))
    else:
        kernel = plan_skeleton(program, target)
    checks = spec_checks(program, {name: name for name in program.attrs})
    kernel = with_headers_for((check.condition or "" for check in checks), kernel)
    return replace(kernel, reason="; ".join([*refusals, kernel.reason]))


def _refuse_loops(program: Program) -> None:
    for node in walk((port.value for port in program.ports_of(Role.OUTPUT)), sources_of):
        if isinstance(step := node.primitive, Iteration):
            message = f"the kernel compiler cannot take a {step.name} yet"
            hint = "`eval` and `verify` can, so a kernel of your own can still be tested"
            raise OpdslError(replace(step.site, message=message, hint=hint))
