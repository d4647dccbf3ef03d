"""Takes an honest evaluation through the turns of a loop or a scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from opdsl.ir.blocks import Block, extents, volume, whole
from opdsl.ir.nodes import Bindings, Node, Primitive
from opdsl.ir.primitives.bodies import Turn
from opdsl.ir.primitives.iteration import Iteration, Result
from opdsl.numerics.dtypes import F64, Array, DType
from opdsl.support.limits import MOST_TURNS
from opdsl.verify.bounds.intervals import Bound, Site


@dataclass(frozen=True)
class Measured(Primitive):
    """Stands for a result of a loop, whose bound does not follow from those of its operands."""

    result: Node
    measure: Callable[[Block], Bound]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        """All that one run gives."""
        (loop,), result = self.result.operands, cast(Result, self.result.primitive)
        records = result.operand_block(self.result, 0, block, bindings)
        lanes = loop.primitive.cover(loop, records, bindings)
        parts = zip(result.lanes, whole(bindings.sizes(node.shape)), strict=True)
        return tuple(part if lane is None else lanes[lane] for lane, part in parts)


def as_measured(site: Site) -> Bound:
    return cast(Measured, site.node.primitive).measure(site.block)


def unrounded(site: Site) -> Bound:
    """For a loop in which and before which nothing rounds. Any other is `Measured`."""
    return site.exact


@dataclass(frozen=True, eq=False)
class _Results(Bound):
    """The value of a loop's own node. `held` has only the shape of its records."""

    parts: Sequence[tuple[Result, Bound]] = ()

    def at(self, index: Block | tuple[Array, ...]) -> Bound:
        def part(result: Result, value: Bound) -> Bound:
            lanes = cast(Block, index)
            return value.at(tuple(slice(None) if x is None else lanes[x] for x in result.lanes))

        parts = [(result, part(result, value)) for result, value in self.parts]
        return replace(self, held=self.held[index], parts=parts)


def carried_through(site: Site, witness: Callable[[Site], Bound]) -> Bound:
    """A witness's value of a loop, or of one of its results."""
    if isinstance(step := site.node.primitive, Result):
        return cast(_Results, site.operands[0]).parts[step.index][1]
    loop = cast(Iteration, step)
    values = loop.run(site.operands, site.block[:-1], site.bindings, _Witnessed(site, witness))
    parts = list(zip(loop.results, values, strict=True))
    return _Results(site.node.dtype, np.broadcast_to(0, extents(site.block)), parts=parts)


class _Witnessed:
    minds_limits = False  # rounding may keep it from converging as the golden has

    def __init__(self, loop: Site, witness: Callable[[Site], Bound]) -> None:
        self._loop, self._witness, self._turn = loop, witness, loop.turn

    def begin(self, turn: Turn) -> None:
        outer = self._loop.turn
        self._turn = Turn((outer.number * MOST_TURNS + turn.number) % 2**63, outer.span * turn.span)

    def step(self, node: Node, block: Block) -> Callable[..., Bound]:
        def compute(*operands: Bound) -> Bound:
            if not volume(block):
                return Bound(node.dtype, np.empty(extents(block), node.dtype.carrier))
            bindings, precision = self._loop.bindings, self._loop.precision
            return self._witness(Site(node, block, operands, bindings, precision, self._turn))

        return compute

    def moved(self, values: Sequence[Bound], move: Callable[[Sequence[Array]], Array]) -> Bound:
        if not any(each.interval for each in values):
            return Bound(values[0].dtype, move([each.held for each in values]))
        numbers = move([each.numbers for each in values])
        return Bound(F64, numbers, (numbers, numbers))

    def given(self, held: Array, dtype: DType) -> Bound:
        return Bound(dtype, held)

    def held(self, value: Bound) -> Array:
        return value.held
