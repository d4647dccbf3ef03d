"""Finds the vendor's API that a program is a call of."""

from __future__ import annotations

from contextlib import suppress

from opdsl.emit.kernel import Kernel, NoMatch
from opdsl.emit.library.adjust import plan_adjust
from opdsl.emit.library.cumsum import plan_cumsum
from opdsl.emit.library.matmul import plan_matmul
from opdsl.emit.library.softmax import plan_softmax
from opdsl.emit.targets import Target
from opdsl.ir.program import Program


def plan_library(program: Program, target: Target) -> Kernel:
    for planner in (plan_softmax, plan_adjust, plan_cumsum, plan_matmul):
        with suppress(NoMatch):
            return planner(program, target)
    raise NoMatch
