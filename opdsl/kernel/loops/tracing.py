"""Follows one element of a tensor back to the elements of memory that it is computed from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.primitives import movement
from opdsl.ir.primitives.bodies import Parameter
from opdsl.ir.primitives.elementwise import Cast, Elementwise
from opdsl.ir.primitives.indexing import Argsort, Gather, Outside, Scatter
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.reductions import Matmul, Order, Reduce
from opdsl.ir.primitives.scans import Scan
from opdsl.ir.sizes import ONE, ZERO, Shape, Size
from opdsl.kernel.errors import Unfusable
from opdsl.kernel.loops import nest
from opdsl.kernel.loops.domains import Refinement
from opdsl.kernel.loops.elements import ElementTracer, with_index
from opdsl.kernel.loops.indices import (
    broadcast_index,
    variables_in,
)
from opdsl.kernel.loops.moves import MoveTracer
from opdsl.kernel.loops.nest import Axes, Position
from opdsl.kernel.loops.tensors import Accumulate, Recurred, Sieve
from opdsl.numerics.dtypes import I32, DType

OPERATIONS = {"sum": "+", "prod": "*", "max": "maximum", "min": "minimum", "last": None}


def neutral(operation: str, dtype: DType) -> int | float:
    """What a reduction of nothing gives."""
    low, high = (-float("inf"), float("inf")) if dtype.is_float else (dtype.min, dtype.max)
    return {"+": 0, "*": 1, "maximum": low, "minimum": high}[operation]


class Tracer(MoveTracer):
    """With the steps that bring in an axis or an index of their own."""

    @ElementTracer._through.register
    def _(self, gather: Gather, node: Node, index: Shape) -> Node:
        table, places = node.operands
        place = self.element(places, broadcast_index(index, places.shape))
        if carried := self._carried(self._from_sort(place), table, index, gather.axis):
            return carried
        self._require_cheap(table)
        at = self._symbol(place, table, gather.axis, may_drop=gather.outside is Outside.SKIP)
        inner = with_index(index, gather.axis, at)
        return self.element(table, broadcast_index(inner, table.shape))

    def _from_sort(self, place: Node) -> Node:
        """As the sort gives it, if its order is kept only to spare other stages that sort."""
        with suppress(Unfusable):
            if place in self._order_reads:
                return self.computed(*self._order_reads[place])
        return place

    def _carried(self, place: Node, table: Node, index: Shape, axis: int) -> Node | None:
        """A tensor that is taken in sorted order moves with the keys."""
        if not isinstance(sort := place.primitive, nest.Sorted) or table.dtype.bits < 8:
            return None
        (key, payload), source = place.operands, Size.of(sort.source)
        inner = broadcast_index(with_index(index, axis, source), table.shape)
        others = self._axes_of(with_index(inner, axis, ZERO))
        is_alike = self.facts.are_equal(table.shape[axis], self.domains.extents[sort.source])
        if payload.primitive != Position(source) or not is_alike:
            return None
        if not others <= self.free[place] - {sort.axis}:
            return None
        found = self.add(sort, table.dtype, key, self._unrefined(table, inner, (sort.source,)))
        self.orders[found] = self.orders[place]
        return found

    @ElementTracer._through.register
    def _(self, sort: Argsort, node: Node, index: Shape) -> Node:
        if node.shape[sort.axis] == ONE:
            return self.constant(0, node.dtype)
        axis = self._own_axis(node, index, sort.axis)
        source = self.domains.axis(node.shape[sort.axis], self._axes_of(index))
        inner = with_index(index, sort.axis, Size.of(source))
        key = self._unrefined(node.operands[0], inner, (source,))
        place = self.add(Position(Size.of(source)), I32)
        found = self.add(nest.Sorted(axis, source, sort.descending), I32, key, place)
        self.orders[found] = node
        return found

    @ElementTracer._through.register
    def _(self, sieve: Sieve, node: Node, index: Shape) -> Node:
        (mask, table), (*line, at) = node.operands, index
        axis = self._own_axis(node, index, len(line))
        source = self.domains.axis(table.shape[-2], self._axes_of(index))
        row = self.element(table, (*line, Size.of(source), at))
        sieved = nest.Sieved(axis, source, sieve.spares_earlier)
        return self.add(sieved, node.dtype, self.element(mask, index), row)

    @ElementTracer._through.register
    def _(self, reduce: Reduce, node: Node, index: Shape) -> Node:
        (x,) = node.operands

        def term(inner: Shape) -> Node:
            places = dict(zip(reduce.axes, inner, strict=True))
            return self.element(x, tuple(places.get(axis, at) for axis, at in enumerate(index)))

        shape = tuple(x.shape[axis] for axis in reduce.axes)
        return self._reduced(node, OPERATIONS[reduce.combine], shape, index, term)

    @ElementTracer._through.register
    def _(self, matmul: Matmul, node: Node, index: Shape) -> Node:
        (a, b), (*batch, row, column) = node.operands, index
        self._require_cheap(a, is_often=True)
        self._require_cheap(b, is_often=True)

        def term(inner: Shape) -> Node:
            left = self.element(a, broadcast_index((*batch, row, *inner), a.shape))
            right = self.element(b, broadcast_index((*batch, *inner, column), b.shape))
            return self.add(Elementwise("*"), node.dtype, left, right)

        return self._reduced(node, "+", a.shape[-1:], index, term)

    def _reduced(
        self,
        node: Node,
        operation: str | None,
        shape: Shape,
        index: Shape,
        term: Callable[[Shape], Node],
    ) -> Node:
        assert operation

        def affine(inner: Shape, axes: Axes) -> Node:
            self.require_affine([value := term(inner)], axes)
            return value

        parts = []
        for axes, value in self.domains.pieces(shape, self._axes_of(index), affine):
            if axes:
                value = self.add(nest.Reduction(operation, axes), node.dtype, value)
                self.origins.setdefault(value, node)
            parts.append(value)
        if not parts:
            return self.constant(neutral(operation, node.dtype), node.dtype)
        combine = functools.partial(self.add, Elementwise(operation), node.dtype)
        return functools.reduce(combine, parts)

    def _axes_of(self, index: Shape) -> set[str]:
        names = {name for at in index for name in variables_in(at)}
        inner = (self.free[self._indices[name][0]] for name in names if name[0] == "@")
        return {name for name in names if name[0] == "#"}.union(*inner)

    def _own_axis(self, node: Node, index: Shape, axis: int) -> str:
        """A scan and a scatter need an axis that walks theirs from its start, and nothing else."""
        name = index[axis].dim
        if not name or name[0] != "#" or name in self._axes_of(with_index(index, axis, ZERO)):
            raise Unfusable(node)
        return name

    def _unrefined(self, node: Node, index: Shape, axes: Axes) -> Node:
        """An element of a tensor, without a cut or a split of `axes`."""
        try:
            self.require_affine([value := self.element(node, index)], axes)
        except Refinement as refinement:
            if refinement.axis in axes:
                # A cast that widens is cheaper to redo, and shows a sort that its keys are bools.
                is_widened = isinstance(node.primitive, Cast) and (
                    8 <= (source := node.operands[0]).dtype.bits < node.dtype.bits
                )
                raise Unfusable(source if is_widened else node) from None
            raise
        return value

    @ElementTracer._through.register
    def _(self, scan: Accumulate, node: Node, index: Shape) -> Node:
        pair = (self.add(Parameter(place), node.dtype) for place in range(2))
        step = self.add(Elementwise(scan.operation), node.dtype, *pair)
        return self._scanned(node, node.operands, index, nest.Running("", (step,), scan.order, 0))

    @ElementTracer._through.register
    def _(self, scan: Recurred, node: Node, index: Shape) -> Node:
        running = nest.Running("", scan.step, Order.LINEBYLINE, scan.index)
        return self._scanned(node, node.operands, index, running)

    @ElementTracer._through.register
    def _(self, result: Result, node: Node, index: Shape) -> Node:
        (iteration,) = node.operands
        if not isinstance(scan := iteration.primitive, Scan):
            raise Unfusable(node)
        steps: dict[Node, Node] = {}
        for each in scan.body.nodes:
            source = each.primitive
            if each in scan.body.parameters:
                steps[each] = self.add(Parameter(scan.body.parameters.index(each)), each.dtype)
            elif isinstance(source, movement.Broadcast):
                steps[each] = steps[each.operands[0]]
            else:
                steps[each] = self.add(source, each.dtype, *(steps[x] for x in each.operands))
        step = tuple(steps[each] for each in scan.body.results)
        running = nest.Running("", step, Order.EXACT, result.index)
        return self._scanned(node, iteration.operands, index, running)

    def _scanned(
        self, node: Node, operands: Sequence[Node], index: Shape, running: nest.Running
    ) -> Node:
        scan = node.operands[0].primitive if isinstance(node.primitive, Result) else node.primitive
        assert isinstance(scan, Scan | Accumulate | Recurred)
        if node.shape[scan.axis] == ONE:
            return self.element(operands[running.index], index)
        axis = self._own_axis(node, index, scan.axis)
        with self._without_cuts(axis):
            values = [
                self._unrefined(x, broadcast_index(index, x.shape), (axis,)) for x in operands
            ]
        varying = frozenset[str]().union(*(self.free[x] for x in values))
        values[0] = self.repeated(values[0], self._axes_of(index) - varying - {axis})
        return self.add(replace(running, axis=axis), node.dtype, *values)

    @ElementTracer._through.register
    def _(self, scatter: Scatter, node: Node, index: Shape) -> Node:
        into, places, values = node.operands
        axis, length = self._own_axis(node, index, scatter.axis), places.shape[scatter.axis]
        sources = (self.domains.axis(length, self._axes_of(index)),) if length != ONE else ()
        inner = with_index(index, scatter.axis, Size.of(sources[0]) if sources else ZERO)
        put = (
            self._unrefined(x, broadcast_index(inner, x.shape), sources) for x in (places, values)
        )
        primitive = nest.Scattered(OPERATIONS[scatter.combine.value], axis, sources)
        return self.add(primitive, node.dtype, self._unrefined(into, index, (axis,)), *put)
