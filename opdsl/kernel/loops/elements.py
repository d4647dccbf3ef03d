"""The elements that tracing makes: pointwise steps, reads of memory, constants and positions."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.merging import NodeTable
from opdsl.ir.nodes import Node, Primitive, TensorType, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.indexing import Argsort, Scatter
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.primitives.sources import Attribute, Constant, Iota, Relation
from opdsl.ir.sizes import ONE, Opaque, Shape, Size, product
from opdsl.kernel.errors import Unfusable
from opdsl.kernel.loops import nest
from opdsl.kernel.loops.domains import Domains
from opdsl.kernel.loops.indices import (
    axes_in,
    broadcast_index,
    by_variable,
    dot,
    quotients_in,
    total,
    variables_in,
)
from opdsl.kernel.loops.iterating import Iterated
from opdsl.kernel.loops.nest import Access, Axes, Exactly, FreeAxes, Memory, Position, Read, Stage
from opdsl.kernel.loops.tensors import Accumulate, InMemory, Recurred
from opdsl.kernel.target.chips import BLOCK_BYTES
from opdsl.numerics.dtypes import I32, DType

_COSTLY = (Reduce, Matmul, Accumulate, Recurred, Result, Scatter, Argsort, Iterated)
_FEW_STEPS = 6


class ElementTracer:
    """A tensor in `kept` is read from that memory, and every other one is computed in place."""

    def __init__(self, domains: Domains, kept: Mapping[Node, Memory]) -> None:
        self.domains, self.facts, self.kept = domains, domains.facts, kept
        self.free = FreeAxes()
        self.origins: dict[Node, Node] = {}  # the tensor that each element was made for
        self.orders: dict[Node, Node] = {}  # the argsort that each sorted element follows
        self.shared_orders: set[Node] = set()  # kept ones, beside which payloads still move
        self._order_reads: dict[Node, tuple[Node, Shape]] = {}  # the element of each such order
        self.nests_windows = False
        self.has_stacked_windows = False  # whether any read the results of others
        self._table = NodeTable()
        self._traced: dict[tuple[Node, Shape], Node] = {}
        self._indices: dict[
            str, tuple[Node, Node, int]
        ] = {}  # each symbol's element, table and axis
        self._droppable: set[str] = set()  # the symbols that may stand for an index outside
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
                if node in self.shared_orders:
                    self._order_reads[found] = node, index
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
        # Two tensors may have the same elements, and to keep one does not keep the other.
        is_read = isinstance(found.primitive, Read)
        if self.origins.setdefault(found, node) in self.kept and not is_read:
            self.origins[found] = node
        return found

    def repeated(self, value: Node, axes: Iterable[str]) -> Node:
        """So that a loop over it has those axes too, and keeps its place in a stage."""
        if not (missing := {*axes} - self.free[value]):
            return value
        place = self.add(nest.Position(total(map(Size.of, missing))), I32)
        return self.add(nest.Repeated(), value.dtype, value, place)

    def rewritten(self, stage: Stage, replacements: Mapping[Node, Node]) -> Stage:
        """With other elements in place of some of its own."""
        new = dict(replacements)
        for node in stage.elements:
            if node not in new:
                new[node] = self.add(node.primitive, node.dtype, *(new[x] for x in node.operands))
                new[node].name = new[node].name or node.name
            if node in self.origins:
                self.origins.setdefault(new[node], self.origins[node])
        stores = (replace(x, values=tuple(new[value] for value in x.values)) for x in stage.stores)
        return replace(stage, stores=tuple(stores))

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
        dropped = (self.domains.extents[name] for name in symbols if name in self._droppable)
        unsure = tuple(limit for limit in dropped if not self.facts.is_natural(limit - 1))
        read = Read(Access(memory, address), tuple(symbols), limits, unsure)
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

    def _symbol(self, place: Node, table: Node, axis: int, may_drop: bool = False) -> Size:
        """It stands for an element in an index."""
        known = (name for name, each in self._indices.items() if each == (place, table, axis))
        symbol = next(known, f"@{len(self._indices) + 1}")
        self._indices[symbol] = place, table, axis
        self._droppable |= {symbol} if may_drop else set()
        self.domains.extents[symbol] = self.facts.simplest(table.shape[axis])
        return Size.of(symbol)

    def _require_cheap(self, tensor: Node, is_often: bool = False) -> None:
        """Its elements are about to be computed again and again."""
        costly: set[Node] = set()
        for node in walk([tensor], lambda x: () if x in self.kept else x.operands):
            is_costly = isinstance(node.primitive, _COSTLY) or costly.intersection(node.operands)
            costly |= {node} if is_costly and node not in self.kept else set()
        if costly:
            statistics = [] if is_often else _statistics_in(tensor, costly)
            raise Unfusable(*statistics or [tensor])


def _statistics_in(tensor: Node, costly: Collection[Node]) -> list[Node]:
    """The smaller tensors that all its cost lies in, if a few steps make it of those."""
    statistics, steps = list[Node](), list[Node]()

    def sources(node: Node) -> list[Node]:
        steps.append(node)
        own = [x for x in node.operands if x in costly]
        count = product(node.shape)
        smaller = [x for x in own if node.primitive.is_pointwise and product(x.shape) != count]
        statistics.extend(smaller)
        return [x for x in own if x not in smaller and not isinstance(node.primitive, _COSTLY)]

    walk([tensor], sources)
    is_short = sum(x.primitive.is_pointwise for x in steps) <= _FEW_STEPS
    return (
        statistics if is_short and not any(isinstance(x.primitive, _COSTLY) for x in steps) else []
    )


def with_index(index: Shape, axis: int, at: Size) -> Shape:
    return (*index[:axis], at, *index[axis + 1 :])


def _is_strip(quotient: Opaque, access: Access) -> bool:
    axis, width = quotient.left.dim, quotient.right.constant
    is_whole_blocks = width and width * access.memory.dtype.bits % (BLOCK_BYTES * 8) == 0
    return bool(axis and is_whole_blocks and access.stride(axis) == ONE)
