"""The bound of a loop's result, which is measured.

An interval assumes the worst of every step, and so grows by a factor with each turn, even where the
loop damps its errors. Honest evaluations, from the inputs to the result, show what rounding does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable

import numpy as np

from opdsl.ir.block_interpreter import BlockInterpreter
from opdsl.ir.blocks import Block, contains, relative
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.iteration import Result, with_bodies
from opdsl.verify.bounds import witnesses
from opdsl.verify.bounds.equivalent_forms import with_written_constants
from opdsl.verify.bounds.intervals import Bound, Precision
from opdsl.verify.bounds.propagation import Plan, Propagation
from opdsl.verify.bounds.turns import Measured

# Standard deviations, beyond the outermost evaluation. So few can show one at half its true size.
_REACH = 8
_MOST_KEPT = 1 << 18  # elements


def with_measured_loops(
    root: Node,
    rounds: Callable[[Node], bool],
    bindings: Bindings,
    precision: Precision,
    output: Hashable,
) -> Node:
    """`root` with a `Measured` for each result of a loop that a step which `rounds` goes into.

    `output` tells this one from any other, of any case.
    """
    inexact: set[Node] = set()
    measured: dict[Node, Node] = {}
    for node in walk([root]):
        if not inexact.isdisjoint(node.operands) or any(map(rounds, with_bodies([node]))):
            inexact.add(node)
            if isinstance(node.primitive, Result):
                measure = _Measurement(node, bindings, precision, (output, len(measured)))
                measured[node] = Node(Measured(node, measure), (), node.type)
    return expand([root], measured)[0]


@functools.lru_cache(maxsize=16)
def _kept_between_verdicts(result: Hashable) -> list[tuple[Block, Bound]]:
    """The latest block of a result. Several kernels are often judged on one case."""
    return []


class _Measurement:
    def __init__(
        self, result: Node, bindings: Bindings, precision: Precision, key: Hashable
    ) -> None:
        self._result, self._bindings, self._precision = result, bindings, precision
        is_small = math.prod(bindings.sizes(result.shape)) <= _MOST_KEPT
        self._latest = _kept_between_verdicts(key) if is_small else []

    def __call__(self, block: Block) -> Bound:
        for outer, bound in self._latest[:]:
            if contains(outer, block):
                return bound.at(relative(block, outer))
        self._latest[:] = [(block, bound := self._bound(block))]
        return bound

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
