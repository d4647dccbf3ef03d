"""Chooses how complete a kernel a program gets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from opdsl.emit.kernel import Kernel, Unsupported
from opdsl.emit.skeleton.plan import plan_skeleton
from opdsl.emit.targets import TIERS, Target
from opdsl.ir.program import Program

_PLANNERS: dict[str, Callable[[Program, Target], Kernel]] = {}


def plan_kernel(program: Program, target: Target) -> Kernel:
    """The first tier that takes the program. A skeleton says why the one before it did not."""
    refusal = ""
    for tier in TIERS[TIERS.index(target.tier) :]:
        if tier in _PLANNERS:
            try:
                return _PLANNERS[tier](program, target)
            except Unsupported as why:
                refusal = f"{why}; "
    skeleton = plan_skeleton(program, target)
    return replace(skeleton, reason=refusal + skeleton.reason)
