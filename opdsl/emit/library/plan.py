"""Finds the vendor's API that a program is a call of."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from opdsl.emit.fused.plan import plan_fused
from opdsl.emit.library.adjust import plan_adjust
from opdsl.emit.library.cumsum import plan_cumsum
from opdsl.emit.library.matmul import plan_matmul
from opdsl.emit.library.softmax import Softmax, plan_softmax
from opdsl.ir.program import Program
from opdsl.kernel.checks import sizes_in
from opdsl.kernel.kernel import Field, Kernel, NoMatch, Unsupported
from opdsl.kernel.target.chips import Target
from opdsl.kernel.target.saturation import is_saturated


def plan_library(program: Program, target: Target) -> Kernel:
    with suppress(NoMatch):
        return _with_fallback(plan_softmax(program, target), program, target)
    for planner in (plan_adjust, plan_cumsum, plan_matmul):
        with suppress(NoMatch):
            return planner(program, target)
    raise NoMatch


def _with_fallback(call: Softmax, program: Program, target: Target) -> Softmax:
    """The other APIs' kernels can cut their rows, but a softmax call needs each one whole."""
    try:
        fused = plan_fused(program, target)
    except Unsupported:
        return replace(call, reason=f"{call.reason}; a row must fit the unified buffer")
    if is_saturated(call.call.src.dtype, target.arch) and not call.options:
        raise Unsupported(f"{target.arch.number} would saturate the f16 results of {call.api}")
    return replace(
        call,
        reason=f"{call.reason}; shapes that it cannot take get fused code",
        fallback=fused,
        checks=(),
        call_checks=call.checks,
        sizes=(*fused.sizes, *sizes_in(fused.checks)),
        fields=(*call.fields, Field("uint32_t", "isFused", "instead of the call"), *fused.fields),
        files={**call.files, **fused.files},
        shared_includes=call.shared_includes + fused.shared_includes,
        host_includes=call.host_includes + fused.host_includes,
        in_place=call.in_place & fused.in_place,
    )
