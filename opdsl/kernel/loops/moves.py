"""Traces through the steps that only move elements, which become arithmetic on indices."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives import movement
from opdsl.ir.primitives.elementwise import Compare, Elementwise, Where
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.errors import Unfusable
from opdsl.kernel.loops import nest
from opdsl.kernel.loops.domains import Cut
from opdsl.kernel.loops.elements import ElementTracer, with_index
from opdsl.kernel.loops.indices import (
    axes_in,
    broadcast_index,
    dot,
    larger,
    quotients_in,
    row_major,
    switch,
    variables_in,
)
from opdsl.kernel.loops.spans import span_of
from opdsl.kernel.loops.tensors import Strided
from opdsl.numerics.dtypes import BOOL, I32


class MoveTracer(ElementTracer):
    scans_joins = has_scanned_joins = False  # whether elements pick, and whether any could
    _uncut: frozenset[str] = frozenset()

    @ElementTracer._through.register
    def _(self, move: movement.Transpose, node: Node, index: Shape) -> Node:
        inner = tuple(index[move.axes.index(axis)] for axis in range(len(index)))
        return self.element(node.operands[0], inner)

    @ElementTracer._through.register
    def _(self, move: movement.Broadcast, node: Node, index: Shape) -> Node:
        return self.element(node.operands[0], broadcast_index(index, node.operands[0].shape))

    @ElementTracer._through.register
    def _(self, move: movement.Expand, node: Node, index: Shape) -> Node:
        (x,) = node.operands
        own = zip(
            broadcast_index(index, x.shape), x.shape, node.shape[-x.type.rank :], strict=False
        )
        inner = (at if n == wide else at * switch(n) for at, n, wide in own)
        return self.element(x, tuple(inner))

    @ElementTracer._through.register
    def _(self, move: movement.Slice, node: Node, index: Shape) -> Node:
        at = self.facts.simplest(move.start) + index[move.axis] * move.step
        try:
            found = self.element(node.operands[0], with_index(index, move.axis, at))
        except Unfusable as unfusable:
            is_of_copies = len(copies := node.operands[0].operands) > len({*copies})
            if is_of_copies and (*unfusable.nodes,) == node.operands and node not in self.kept:
                raise Unfusable(node) from None  # a roll is cheaper to keep than both its copies
            raise
        if isinstance(found.primitive, nest.Sorted):  # it is cheaper to keep than the whole
            self.origins[found] = node
        return found

    @ElementTracer._through.register
    def _(self, move: Strided, node: Node, index: Shape) -> Node:
        return self.element(node.operands[0], (move.start + dot(index, move.strides),))

    @ElementTracer._through.register
    def _(self, move: movement.Windows, node: Node, index: Shape) -> Node:
        axis = move.axis
        self._require_cheap_taps(node.operands[0])
        (x,), at = node.operands, index[axis] * move.stride + index[axis + 1] * move.dilation
        if all(map(axes_in, index[axis : axis + 2])) and not quotients_in(at):
            at = self._symbol(self._position(at), x, axis)  # so that neighbours share a copy
        return self.element(x, (*index[:axis], at, *index[axis + 2 :]))

    @ElementTracer._through.register
    def _(self, move: movement.Reshape, node: Node, index: Shape) -> Node:
        (x,) = node.operands
        old, new = self.facts.shape(x.shape), self.facts.shape(node.shape)
        inner: list[Size] = []
        for sizes, part in self._groups(old, new):
            flat, digits = dot(index[part], row_major(new[part])), []
            for place in reversed(range(len(sizes))):
                is_first = all(size == ONE for size in sizes[:place])
                high = ZERO if is_first else self.domains.quotient(flat, sizes[place])
                self._reshaped |= dict.fromkeys({*quotients_in(high)} - {*quotients_in(flat)}, x)
                digits.append(ZERO if sizes[place] == ONE else flat - high * sizes[place])
                flat = high
            inner += reversed(digits)
        return self.element(x, tuple(inner))

    def _groups(self, old: Shape, new: Shape) -> list[tuple[Shape, slice]]:
        """The shortest runs of old sizes and of new axes that have equally many elements."""
        cuts = [(0, 0)]
        for a, b in itertools.product(range(1, len(old)), range(1, len(new))):
            (c, d) = cuts[-1]
            if a > c and b > d and self.facts.are_equal(product(old[c:a]), product(new[d:b])):
                cuts.append((a, b))
        ends = itertools.pairwise([*cuts, (len(old), len(new))])
        return [(old[a:c], slice(b, d)) for (a, b), (c, d) in ends]

    @ElementTracer._through.register
    def _(self, move: movement.Concat, node: Node, index: Shape) -> Node:
        at, (*earlier, last), axis = index[move.axis], node.operands, move.axis
        choices: list[tuple[Node, Node]] = []  # each if no earlier one's condition holds
        for part in earlier:
            length = self.facts.simplest(part.shape[axis])
            if (has_passed := self._has_passed(at, length, node)) is None:
                pair = self._position(at), self.constant(length, I32)
                value = self.element(
                    part, with_index(index, axis, self._nearest(at, part, axis)[0])
                )
                choices.append((self.add(Compare("<"), BOOL, *pair), value))
            elif not has_passed:
                last = part
                break
            at -= length
        at = self._nearest(at, last, axis)[0] if choices else at
        found = self.element(last, with_index(index, axis, at))
        for condition, value in reversed(choices):
            found = self.add(Where(), node.dtype, condition, value, found)
        return found

    @ElementTracer._through.register
    def _(self, move: movement.Pad, node: Node, index: Shape) -> Node:
        return self._framed(node, index, (ZERO,) * len(index), lambda: self.constant(0, node.dtype))

    @ElementTracer._through.register
    def _(self, move: movement.Insert, node: Node, index: Shape) -> Node:
        frame = functools.partial(self.element, node.operands[1], index)
        return self._framed(node, index, self.facts.shape(move.at), frame)

    def _framed(self, node: Node, index: Shape, corner: Shape, frame: Callable[[], Node]) -> Node:
        """The first operand lies at `corner`."""
        x, inner, gaps = node.operands[0], [], []
        sizes = zip(*(self.facts.shape(each.shape) for each in (x, node)), strict=True)
        for axis, (at, start, (size, room)) in enumerate(zip(index, corner, sizes, strict=True)):
            if (has_begun := start == ZERO or self._has_passed(at, start, node)) is False:
                return frame()
            reaches_end = self.facts.are_equal(start + size, room)
            if has_ended := not reaches_end and self._has_passed(at, start + size, node):
                return frame()
            place = at - start
            if None in (has_begun, has_ended):
                place, gap = self._nearest(place, x, axis)
                gaps.append(gap)
            inner.append(place)
        value = self.element(x, tuple(inner))
        if not gaps:
            return value
        gap = functools.reduce(lambda a, b: self.add(Elementwise("+"), I32, a, b), gaps)
        is_inside = self.add(Compare("=="), BOOL, gap, self.constant(0, I32))
        return self.add(Where(), node.dtype, is_inside, value, frame())

    def _require_cheap_taps(self, tensor: Node) -> None:
        """Windows of other windows' results may be nested instead, which repeats their work."""
        sums = [x for x in walk([tensor]) if isinstance(x.primitive, Reduce)]
        is_stacked = bool(sums) and all(map(_is_of_first_windows, sums))
        self.has_stacked_windows |= is_stacked
        if not (is_stacked and self.nests_windows):
            self._require_cheap(tensor)

    @contextmanager
    def _without_cuts(self, axis: str) -> Iterator[None]:
        """A scan's axis stays in one piece. So a join is stored, or each element picks its part."""
        before, self._uncut = self._uncut, self._uncut | {axis}
        try:
            yield
        finally:
            self._uncut = before

    def _has_passed(self, at: Size, boundary: Size, node: Node) -> bool | None:
        """None if that differs from element to element, as at the edges of windows."""
        try:
            answer = self.domains.has_passed(at, boundary)
        except Cut as cut:
            if cut.axis not in self._uncut or node.dtype.bits < 8:
                raise
            self.has_scanned_joins = True
            if not self.scans_joins:
                raise
            return None
        if answer is None:
            symbols = [self._indices[name][0] for name in variables_in(at) if name[0] == "@"]
            if not symbols or not all(map(span_of, symbols)) or node.dtype.bits < 8:
                raise Unfusable(node)
        return answer

    def _nearest(self, at: Size, tensor: Node, axis: int) -> tuple[Size, Node]:
        """The index on an axis that is nearest to one that may be outside, and how far that is."""
        self._require_cheap_taps(tensor)
        last = self.facts.simplest(tensor.shape[axis]) - 1
        place = nearest = self._position(at)
        for operation, bound in (("minimum", last), ("maximum", ZERO)):
            nearest = self.add(Elementwise(operation), I32, nearest, self.constant(bound, I32))
        gap = self.add(Elementwise("abs"), I32, self.add(Elementwise("-"), I32, place, nearest))
        if not last.is_at_least(0):  # in an empty axis, not even 0 is inside
            gap = self.add(Elementwise("+"), I32, gap, self.constant(larger(-last, 0), I32))
        return ZERO if last == ZERO else self._symbol(nearest, tensor, axis, may_drop=True), gap


def _is_of_first_windows(reduction: Node) -> bool:
    """Only those are nested, since they leave the most, and each further level multiplies taps."""
    steps = {type(each.primitive) for each in walk(reduction.operands)}
    return Reduce not in steps and movement.Windows in steps
