"""The bound of a loop's result, which is measured.

An interval assumes the worst of every step, and so grows by a factor with each turn, even where the
loop damps its errors. Honest evaluations, from the inputs to the result, show what rounding does.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opdsl.ir.block_interpreter import BlockInterpreter
from opdsl.ir.blocks import Block, contains, relative
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.iteration import Result, with_bodies
from opdsl.verify import witnesses
from opdsl.verify.bounds import Bound, Precision
from opdsl.verify.habits import with_written_constants
from opdsl.verify.propagation import Plan, Propagation
from opdsl.verify.turns import Measured

# Standard deviations, beyond the outermost evaluation. So few can show one at half its true size.
_REACH = 8


def with_measured_loops(
    root: Node, rounds: Callable[[Node], bool], bindings: Bindings, precision: Precision
) -> Node:
    """`root` with a `Measured` for each result of a loop that a step which `rounds` goes into."""
    inexact: set[Node] = set()
    for node in walk([root]):
        if not inexact.isdisjoint(node.operands) or any(map(rounds, with_bodies([node]))):
            inexact.add(node)
    measured = {
        node: Node(Measured(node, _Measurement(node, bindings, precision)), (), node.type)
        for node in inexact
        if isinstance(node.primitive, Result)
    }
    return expand([root], measured)[0]


class _Measurement:
    def __init__(self, result: Node, bindings: Bindings, precision: Precision) -> None:
        self._result, self._bindings, self._precision = result, bindings, precision
        self._latest: tuple[Block, Bound] | None = None

    def __call__(self, block: Block) -> Bound:
        if not (self._latest and contains(self._latest[0], block)):
            self._latest = block, self._bound(block)
        return self._latest[1].at(relative(block, self._latest[0]))

    def _bound(self, block: Block) -> Bound:
        result, bindings = self._result, self._bindings
        golden = Bound(result.dtype, BlockInterpreter([result], bindings).evaluate([block])[0])
        plan = Plan(with_written_constants(result, bindings), bindings, self._precision)
        sure, noisy = (
            np.stack([Propagation(plan, witness).of_block(block).numbers for witness in kind])
            for kind in ([*witnesses.exact(), *witnesses.plain()], witnesses.noisy())
        )
        honest = golden.spanning([*sure, *noisy])
        low, high = honest.ends
        if not result.dtype.is_float:
            return honest if (low < high).any() else golden
        reach = _REACH * np.nan_to_num(noisy.std(0, ddof=1), posinf=0)
        return golden.rounded(low - reach, high + reach)
