"""`scan`: the running results of an associative step."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from opdsl.ir.blocks import Block, spanning
from opdsl.ir.nodes import Along, Bindings, Need, Node, Primitive
from opdsl.ir.primitives.bodies import Medium, Run, Turn, V, part_of
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.primitives.quick_steps import is_native
from opdsl.numerics.dtypes import Array
from opdsl.numerics.extremes import has_negative_zero, running_extremes


@dataclass(frozen=True)
class Scan(Iteration):
    """The body takes the earlier values and then the later ones, for many pairs at once.

    Neighbours are combined in pairs, and the pairs are scanned, which gives every odd place. Each
    even place then follows from the one before it. That is under two steps an element.
    """

    name = "scan"
    axis: int

    @property
    def lane(self) -> int:
        return cast(int, self.body.lanes[self.body.results[0]][self.axis])

    def run(
        self, operands: Sequence[V], lanes: Block, bindings: Bindings, medium: Medium[V]
    ) -> list[V]:
        before = (slice(None),) * self.axis

        def places(values: Sequence[V], start: int, count: int, step: int) -> list[V]:
            block = (*before, slice(start, start + count * step, step))
            return [part_of(medium, value, block) for value in values]

        def combined(arguments: Sequence[V], count: int, turn: Turn) -> list[V]:
            part = (*lanes[: self.lane], slice(0, count), *lanes[self.lane + 1 :])
            return cast(list[V], Run(self.body, part, bindings, medium).turn(arguments, turn))

        def scanned(values: Sequence[V], length: int, span: int) -> list[V]:
            if length < 2:
                return list(values)
            pairs, rest = length // 2, (length - 1) // 2
            neighbours = places(values, 0, pairs, 2) + places(values, 1, pairs, 2)
            odd = scanned(combined(neighbours, pairs, Turn(2 * span, span)), pairs, 2 * span)
            following = places(odd, 0, rest, 1) + places(values, 2, rest, 2)
            even = combined(following, rest, Turn(2 * span + 1, span))
            weave = functools.partial(_woven, before)
            return [medium.moved(each, weave) for each in zip(values, odd, even, strict=True)]

        return scanned(operands, lanes[self.lane].stop, 1)

    def run_quickly(
        self, operands: Sequence[Array], lanes: Block, bindings: Bindings, medium: Medium[Array]
    ) -> list[Array]:
        """A running extreme is the same in any order, but for NumPy's choice between zeros."""
        if (name := running_extreme(self)) and not has_negative_zero(*operands):
            return [running_extremes(operands[0], getattr(np, name), self.axis)]
        return self.run(operands, lanes, bindings, medium)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        needs = list(super().needs(node, operand))
        needs[self.axis] = Along(self.lane, running=True)
        return needs

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        lines = spanning(block, [self.lane], bindings.sizes(node.shape))
        return super().cover(node, lines, bindings)


def running_extreme(primitive: Primitive) -> str | None:
    """`maximum` or `minimum`, if that is all the step of a scan does."""
    if not isinstance(primitive, Scan):
        return None
    step, *others = primitive.body.results
    is_plain = not others and step.operands == primitive.body.parameters and is_native(step.dtype)
    names = (name for name in ("maximum", "minimum") if step.primitive == Elementwise(name))
    return next(names, None) if is_plain else None


def _woven(before: Block, parts: Sequence[Array]) -> Array:
    given, odd, even = parts
    woven = np.empty(given.shape, given.dtype)
    woven[(*before, slice(1))] = given[(*before, slice(1))]
    woven[(*before, slice(1, None, 2))] = odd
    woven[(*before, slice(2, None, 2))] = even
    return woven
