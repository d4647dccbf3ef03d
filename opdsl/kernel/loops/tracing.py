"""Follows one element of a tensor back to the elements of memory that it is computed from."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.merging import NodeTable
from opdsl.ir.nodes import Node, Primitive, TensorType, walk
from opdsl.ir.primitives import movement
from opdsl.ir.primitives.bodies import Parameter
from opdsl.ir.primitives.elementwise import Compare, Elementwise, Where
from opdsl.ir.primitives.indexing import Argsort, Gather, Scatter
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.reductions import Matmul, Order, Reduce
from opdsl.ir.primitives.scans import Scan
from opdsl.ir.primitives.sources import Attribute, Constant, Iota, Relation
from opdsl.ir.sizes import ONE, ZERO, Opaque, Shape, Size, product
from opdsl.kernel.errors import Unfusable
from opdsl.kernel.loops import nest
from opdsl.kernel.loops.domains import Domains, Refinement
from opdsl.kernel.loops.indices import (
    axes_in,
    broadcast_index,
    by_variable,
    dot,
    larger,
    quotients_in,
    row_major,
    smaller,
    variables_in,
)
from opdsl.kernel.loops.iterating import Iterated
from opdsl.kernel.loops.nest import Access, Axes, Exactly, FreeAxes, Memory, Position, Read
from opdsl.kernel.loops.spans import span_of
from opdsl.kernel.loops.tensors import Accumulate, InMemory
from opdsl.kernel.target.chips import BLOCK_BYTES
from opdsl.numerics.dtypes import BOOL, I32, DType

_MOST_PARTS = 4
OPERATIONS = {"sum": "+", "prod": "*", "max": "maximum", "min": "minimum", "last": None}


def neutral(operation: str, dtype: DType) -> int | float:
    """What a reduction of nothing gives."""
    low, high = (-float("inf"), float("inf")) if dtype.is_float else (dtype.min, dtype.max)
    return {"+": 0, "*": 1, "maximum": low, "minimum": high}[operation]


class Tracer:
    """A tensor in `kept` is read from that memory, and every other one is computed in place."""

    def __init__(self, domains: Domains, kept: Mapping[Node, Memory]) -> None:
        self.domains, self.facts, self.kept = domains, domains.facts, kept
        self.free = FreeAxes()
        self.origins: dict[Node, Node] = {}  # the tensor that each element was made for
        self._table = NodeTable()
        self._traced: dict[tuple[Node, Shape], Node] = {}
        self._indices: dict[
            str, tuple[Node, Node, int]
        ] = {}  # each symbol's element, table and axis
        self._parts: dict[
            Size, tuple[int, Size]
        ] = {}  # into which slices cut an axis of each length
        self._reshaped: dict[Opaque, Node] = {}  # whose index each quotient was last made for
        self._causes: dict[tuple[Access, Opaque], Node] = {}  # the same, as each read found it

    def forget(self) -> None:
        """After `kept` has changed."""
        self._traced.clear()

    def add(self, primitive: Primitive, dtype: DType, *operands: Node) -> Node:
        return self._table.add(nest.element(primitive, dtype, *operands))

    def constant(self, value: int | float | Size, dtype: DType) -> Node:
        return self.add(Constant((value,), TensorType(dtype, ())), dtype)

    def element(self, node: Node, index: Shape) -> Node:
        if (found := self._traced.get((node, index))) is None:
            if node in self.kept:
                found = self._read(self.kept[node], index, node)
            else:
                found = self.computed(node, index)
            self._traced[node, index] = found
        return found

    def computed(self, node: Node, index: Shape) -> Node:
        """As `element`, although the tensor itself may be kept."""
        if node.primitive.is_pointwise:
            operands = [self.element(x, broadcast_index(index, x.shape)) for x in node.operands]
            found = self.add(node.primitive, node.dtype, *operands)
        else:
            found = self._through(node.primitive, node, index)
        found.name = found.name or node.name
        self.origins.setdefault(found, node)
        return found

    def require_affine(self, roots: Sequence[Node], axes: Axes) -> None:
        """Only a fractal's strips may be left of the quotients that reshapes have brought in."""
        for node in walk(roots, lambda x: x.operands if self.free[x] & {*axes} else ()):
            if isinstance(read := node.primitive, Read):
                for quotient in quotients_in(read.access.address):
                    if axes_in(quotient.left) & {*axes} and not _is_strip(quotient, read.access):
                        self.domains.require_no_quotient(quotient)
                        raise Unfusable(self._causes[read.access, quotient])

    def _read(self, memory: Memory, index: Shape, node: Node) -> Node:
        address = self.facts.simplest(dot(index, self.facts.shape(memory.strides)))
        symbols = sorted(name for name in variables_in(address) if name[0] == "@")
        for quotient in quotients_in(address):
            if variables_in(quotient.left) - axes_in(quotient.left):
                raise Unfusable(self._reshaped[quotient])
        if memory.dtype.bits < 8 and not self._starts_bytes(address, 8 // memory.dtype.bits):
            raise Unfusable(node)
        limits = tuple(self.domains.extents[name] for name in symbols)
        read = Read(Access(memory, address), tuple(symbols), limits)
        for quotient in self._reshaped.keys() & quotients_in(address):
            self._causes[read.access, quotient] = self._reshaped[quotient]
        value = self.add(read, memory.dtype, *(self._indices[name][0] for name in symbols))
        self.origins.setdefault(value, node)
        return (
            value if value.dtype is node.dtype else self.add(Exactly(node.dtype), node.dtype, value)
        )

    def _starts_bytes(self, address: Size, per_byte: int) -> bool:
        strides, start = by_variable(address)
        steps = [size for name, size in strides.items() if size != ONE or str(name)[0] != "#"]
        is_whole = all(self.facts.divides(Size.of(per_byte), size) for size in (start, *steps))
        return is_whole and len(steps) + 1 == len(strides)

    @functools.singledispatchmethod
    def _through(self, primitive: Primitive, node: Node, index: Shape) -> Node:
        """What has no rule is a step of its own."""
        raise Unfusable(node)

    @_through.register
    def _(self, source: InMemory, node: Node, index: Shape) -> Node:
        return self._read(source.memory, index, node)

    @_through.register
    def _(self, source: Constant, node: Node, index: Shape) -> Node:
        return self.constant(source.values[0], node.dtype)

    @_through.register(Attribute)
    @_through.register(Relation)
    def _(self, source: Primitive, node: Node, index: Shape) -> Node:
        return self.add(source, node.dtype)

    @_through.register
    def _(self, source: Iota, node: Node, index: Shape) -> Node:
        position = self._position(index[0])
        if node.dtype is I32:
            return position
        return self.add(Exactly(node.dtype), node.dtype, position)

    def _position(self, index: Size) -> Node:
        strides, _ = by_variable(index)
        terms = []
        for variable, stride in strides.items():
            if isinstance(variable, Opaque):
                pair = self._position(variable.left), self.constant(variable.right, I32)
                value = self.add(Elementwise("//"), I32, *pair)
            elif variable[0] == "@":
                value = self._indices[variable][0]
            else:
                continue
            if isinstance(value.primitive, Position):
                index += stride * (value.primitive.index - Size.of(variable))
                continue
            index -= stride * Size.of(variable)
            terms.append(self.add(Elementwise("*"), I32, value, self.constant(stride, I32)))
        linear = self.add(Position(index), I32)
        return functools.reduce(lambda a, b: self.add(Elementwise("+"), I32, a, b), terms, linear)

    @_through.register
    def _(self, move: movement.Transpose, node: Node, index: Shape) -> Node:
        inner = tuple(index[move.axes.index(axis)] for axis in range(len(index)))
        return self.element(node.operands[0], inner)

    @_through.register
    def _(self, move: movement.Broadcast, node: Node, index: Shape) -> Node:
        return self.element(node.operands[0], broadcast_index(index, node.operands[0].shape))

    @_through.register
    def _(self, move: movement.Expand, node: Node, index: Shape) -> Node:
        (x,) = node.operands
        own = zip(
            broadcast_index(index, x.shape), x.shape, node.shape[-x.type.rank :], strict=False
        )
        inner = (at if n == wide else at * (smaller(n, 2) // 2) for at, n, wide in own)
        return self.element(x, tuple(inner))

    @_through.register
    def _(self, move: movement.Slice, node: Node, index: Shape) -> Node:
        whole, part = self.facts.shape([node.operands[0].shape[move.axis], move.count])
        for count in range(2, _MOST_PARTS + 1) if move.step == 1 and part != ONE else ():
            if self.facts.are_equal(part * count, whole):
                self._parts[whole] = count, part
        at = self.facts.simplest(move.start) + index[move.axis] * move.step
        found = self.element(node.operands[0], _with(index, move.axis, at))
        if isinstance(found.primitive, nest.Sorted):  # it is cheaper to keep than the whole
            self.origins[found] = node
        return found

    @_through.register
    def _(self, move: movement.Windows, node: Node, index: Shape) -> Node:
        axis = move.axis
        self._require_cheap(node.operands[0])
        (x,), at = node.operands, index[axis] * move.stride + index[axis + 1] * move.dilation
        if all(map(axes_in, index[axis : axis + 2])) and not quotients_in(at):
            at = self._symbol(self._position(at), x, axis)  # so that neighbours share a copy
        return self.element(x, (*index[:axis], at, *index[axis + 2 :]))

    @_through.register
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

    @_through.register
    def _(self, move: movement.Concat, node: Node, index: Shape) -> Node:
        at, (*earlier, last), axis = index[move.axis], node.operands, move.axis
        choices: list[tuple[Node, Node]] = []  # each if no earlier one's condition holds
        for part in earlier:
            length = self.facts.simplest(part.shape[axis])
            if (has_passed := self._has_passed(at, length, node)) is None:
                pair = self._position(at), self.constant(length, I32)
                value = self.element(part, _with(index, axis, self._nearest(at, part, axis)[0]))
                choices.append((self.add(Compare("<"), BOOL, *pair), value))
            elif not has_passed:
                last = part
                break
            at -= length
        at = self._nearest(at, last, axis)[0] if choices else at
        found = self.element(last, _with(index, axis, at))
        for condition, value in reversed(choices):
            found = self.add(Where(), node.dtype, condition, value, found)
        return found

    @_through.register
    def _(self, move: movement.Pad, node: Node, index: Shape) -> Node:
        return self._framed(node, index, (ZERO,) * len(index), lambda: self.constant(0, node.dtype))

    @_through.register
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

    def _has_passed(self, at: Size, boundary: Size, node: Node) -> bool | None:
        """None if that differs from element to element, as at the edges of windows."""
        if (answer := self.domains.has_passed(at, boundary)) is None:
            symbols = [self._indices[name][0] for name in variables_in(at) if name[0] == "@"]
            if not symbols or not all(map(span_of, symbols)) or node.dtype.bits < 8:
                raise Unfusable(node)
        return answer

    def _nearest(self, at: Size, tensor: Node, axis: int) -> tuple[Size, Node]:
        """The index on an axis that is nearest to one that may be outside, and how far that is."""
        self._require_cheap(tensor)
        last = self.facts.simplest(tensor.shape[axis]) - 1
        place = nearest = self._position(at)
        for operation, bound in (("minimum", last), ("maximum", ZERO)):
            nearest = self.add(Elementwise(operation), I32, nearest, self.constant(bound, I32))
        gap = self.add(Elementwise("abs"), I32, self.add(Elementwise("-"), I32, place, nearest))
        if not last.is_at_least(0):  # in an empty axis, not even 0 is inside
            gap = self.add(Elementwise("+"), I32, gap, self.constant(larger(-last, 0), I32))
        return ZERO if last == ZERO else self._symbol(nearest, tensor, axis), gap

    @_through.register
    def _(self, gather: Gather, node: Node, index: Shape) -> Node:
        table, places = node.operands
        place = self.element(places, broadcast_index(index, places.shape))
        if carried := self._carried(place, table, index, gather.axis):
            return carried
        self._require_cheap(table)
        inner = _with(index, gather.axis, self._symbol(place, table, gather.axis))
        return self.element(table, broadcast_index(inner, table.shape))

    def _symbol(self, place: Node, table: Node, axis: int) -> Size:
        """It stands for an element in an index."""
        known = (name for name, each in self._indices.items() if each == (place, table, axis))
        symbol = next(known, f"@{len(self._indices) + 1}")
        self._indices[symbol] = place, table, axis
        self.domains.extents[symbol] = self.facts.simplest(table.shape[axis])
        return Size.of(symbol)

    def _carried(self, place: Node, table: Node, index: Shape, axis: int) -> Node | None:
        """A tensor that is taken in sorted order moves with the keys."""
        if not isinstance(sort := place.primitive, nest.Sorted) or table.dtype.bits < 8:
            return None
        (key, payload), source = place.operands, Size.of(sort.source)
        inner = broadcast_index(_with(index, axis, source), table.shape)
        others = self._axes_of(_with(inner, axis, ZERO))
        is_alike = self.facts.are_equal(table.shape[axis], self.domains.extents[sort.source])
        if payload.primitive != Position(source) or not is_alike:
            return None
        if not others <= self.free[place] - {sort.axis}:
            return None
        return self.add(sort, table.dtype, key, self._unrefined(table, inner, (sort.source,)))

    @_through.register
    def _(self, sort: Argsort, node: Node, index: Shape) -> Node:
        if node.shape[sort.axis] == ONE:
            return self.constant(0, node.dtype)
        axis = self._own_axis(node, index, sort.axis)
        source = self.domains.axis(node.shape[sort.axis], self._axes_of(index))
        inner = _with(index, sort.axis, Size.of(source))
        key = self._unrefined(node.operands[0], inner, (source,))
        place = self.add(Position(Size.of(source)), I32)
        return self.add(nest.Sorted(axis, source, sort.descending), I32, key, place)

    def _require_cheap(self, tensor: Node) -> None:
        """Its elements are about to be computed many times each."""
        nodes = walk([tensor], lambda x: () if x in self.kept else x.operands)
        costly = (Reduce, Matmul, Accumulate, Result, Scatter, Argsort, Iterated)
        if any(isinstance(x.primitive, costly) and x not in self.kept for x in nodes):
            raise Unfusable(tensor)

    @_through.register
    def _(self, reduce: Reduce, node: Node, index: Shape) -> Node:
        (x,) = node.operands

        def term(inner: Shape) -> Node:
            places = dict(zip(reduce.axes, inner, strict=True))
            return self.element(x, tuple(places.get(axis, at) for axis, at in enumerate(index)))

        shape = tuple(x.shape[axis] for axis in reduce.axes)
        return self._reduced(node, OPERATIONS[reduce.combine], shape, index, term)

    @_through.register
    def _(self, matmul: Matmul, node: Node, index: Shape) -> Node:
        (a, b), (*batch, row, column) = node.operands, index
        self._require_cheap(a)
        self._require_cheap(b)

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

        def combined(values: Iterable[Node]) -> Node:
            return functools.reduce(
                lambda *x: self.add(Elementwise(operation), node.dtype, *x), values
            )

        # A row that is also used in equal parts is reduced in those, so that both share the loads.
        count, length = (
            self._parts.get(self.facts.simplest(shape[-1]), (1, shape[-1])) if shape else (1, ONE)
        )
        shape = (*shape[:-1], length)[: len(shape)]

        def affine(inner: Shape, axes: Axes) -> Node:
            places = (
                (*inner[:-1], *(at + length * part for at in inner[-1:])) for part in range(count)
            )
            self.require_affine([value := combined(map(term, places))], axes)
            return value

        parts = []
        for axes, value in self.domains.pieces(shape, self._axes_of(index), affine):
            if axes:
                value = self.add(nest.Reduction(operation, axes), node.dtype, value)
                self.origins.setdefault(value, node)
            parts.append(value)
        if not parts:
            return self.constant(neutral(operation, node.dtype), node.dtype)
        return combined(parts)

    def _axes_of(self, index: Shape) -> set[str]:
        names = {name for at in index for name in variables_in(at)}
        inner = (self.free[self._indices[name][0]] for name in names if name[0] == "@")
        return {name for name in names if name[0] == "#"}.union(*inner)

    def _own_axis(self, node: Node, index: Shape, axis: int) -> str:
        """A scan and a scatter need an axis that walks theirs from its start, and nothing else."""
        name = index[axis].dim
        if not name or name[0] != "#" or name in self._axes_of(_with(index, axis, ZERO)):
            raise Unfusable(node)
        return name

    def _unrefined(self, node: Node, index: Shape, axes: Axes) -> Node:
        """An element of a tensor, without a cut or a split of `axes`."""
        try:
            self.require_affine([value := self.element(node, index)], axes)
        except Refinement as refinement:
            if refinement.axis in axes:
                raise Unfusable(node) from None
            raise
        return value

    @_through.register
    def _(self, scan: Accumulate, node: Node, index: Shape) -> Node:
        pair = (self.add(Parameter(place), node.dtype) for place in range(2))
        step = self.add(Elementwise(scan.operation), node.dtype, *pair)
        return self._scanned(node, node.operands, index, nest.Running("", (step,), scan.order, 0))

    @_through.register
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
        assert isinstance(scan, Scan | Accumulate)
        if node.shape[scan.axis] == ONE:
            return self.element(operands[running.index], index)
        axis = self._own_axis(node, index, scan.axis)
        values = [self._unrefined(x, broadcast_index(index, x.shape), (axis,)) for x in operands]
        return self.add(replace(running, axis=axis), node.dtype, *values)

    @_through.register
    def _(self, scatter: Scatter, node: Node, index: Shape) -> Node:
        into, places, values = node.operands
        axis, length = self._own_axis(node, index, scatter.axis), places.shape[scatter.axis]
        sources = (self.domains.axis(length, self._axes_of(index)),) if length != ONE else ()
        inner = _with(index, scatter.axis, Size.of(sources[0]) if sources else ZERO)
        put = (
            self._unrefined(x, broadcast_index(inner, x.shape), sources) for x in (places, values)
        )
        primitive = nest.Scattered(OPERATIONS[scatter.combine.value], axis, sources)
        return self.add(primitive, node.dtype, self._unrefined(into, index, (axis,)), *put)


def _with(index: Shape, axis: int, at: Size) -> Shape:
    return (*index[:axis], at, *index[axis + 1 :])


def _is_strip(quotient: Opaque, access: Access) -> bool:
    axis, width = quotient.left.dim, quotient.right.constant
    is_whole_blocks = width and width * access.memory.dtype.bits % (BLOCK_BYTES * 8) == 0
    return bool(axis and is_whole_blocks and access.stride(axis) == ONE)
