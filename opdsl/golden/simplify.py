"""Makes the graph of one large case cheaper to evaluate, and changes no bit of its results."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdsl.golden.partial_sort import PartialArgsort
from opdsl.ir.blocks import Block
from opdsl.ir.merging import NodeTable
from opdsl.ir.nodes import Along, Bindings, Need, Node, Primitive, TensorType, walk
from opdsl.ir.primitives.elementwise import OPERATIONS, Cast, Compare, Elementwise
from opdsl.ir.primitives.indexing import Argsort
from opdsl.ir.primitives.movement import (
    Broadcast,
    Expand,
    Insert,
    Pad,
    Reshape,
    Slice,
    Transpose,
    Windows,
)
from opdsl.ir.primitives.reductions import LONG_SUM, PIECE, Matmul, Reduce
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.sizes import ZERO
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, F64, Array, DType
from opdsl.numerics.halves import looked_up
from opdsl.numerics.rounding import Rounding

# In steps of plain arithmetic that take the same time.
_STEPS_A_LOOK_UP = 6
_STEPS_TO_WIDEN = {BF16: 1, F16: 3}


@dataclass(frozen=True, eq=False)
class Values:
    """An array that is compared by identity, so that a primitive can have it as a field."""

    held: Array


@dataclass(frozen=True)
class Known(Primitive):
    name = "known"
    values: Values

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.values.held

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        return np.asarray(self.values.held[block])


@dataclass(frozen=True)
class Lookup(Primitive):
    """A function of a narrow dtype, as its result for each bit pattern."""

    name = "lookup"
    is_pointwise = True
    results: Values

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return looked_up(self.results.held, operands[0])

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [Along(axis) for axis in range(node.type.rank)]


def simplify(roots: Iterable[Node], bindings: Bindings, small: int) -> list[Node]:
    """Roots in core primitives. What needs no node of over `small` elements is computed now.

    A tensor that `bindings` lacks is left for later, so the result then serves any data.
    """
    roots, simplifier = list(roots), _Simplifier(bindings, small)
    simpler: dict[Node, Node] = {}
    with np.errstate(all="ignore"):
        for node in walk(roots):
            operands = tuple(simpler[operand] for operand in node.operands)
            simpler[node] = simplifier.add(Node(node.primitive, operands, node.type))
    return simplifier.finished([simpler[root] for root in roots])


class _Simplifier:
    def __init__(self, bindings: Bindings, small: int) -> None:
        self._bindings, self._small = bindings, small
        self._distinct = NodeTable()
        self._rewritten: dict[Node, Node] = {}
        self._quick: dict[Node, tuple[Node, int]] = {}  # by look-up: its last step, and how many

    def add(self, node: Node) -> Node:
        """The node to use in place of one whose operands came from here."""
        node = self._distinct.add(node)
        if node not in self._rewritten:
            rules = (
                self._skipped,
                self._folded,
                self._cast_first,
                self._unstretched,
                self._in_f32,
                self._tabulated,
                self._unwidened,
                self._widened_first,
                self._in_pieces,
                self._sorted_in_part,
            )
            self._rewritten[node] = next(filter(None, (rule(node) for rule in rules)), node)
        return self._rewritten[node]

    def finished(self, roots: Sequence[Node]) -> list[Node]:
        """Without the look-ups whose chains have stayed too short to repay them."""

        def plain(node: Node) -> Node:
            return self._quick[node][0] if node in self._quick else node

        made: dict[Node, Node] = {}
        for node in walk(roots, lambda node: plain(node).operands):
            operands = tuple(made[operand] for operand in plain(node).operands)
            made[node] = Node(plain(node).primitive, operands, node.type)
        return [made[root] for root in roots]

    def _shape(self, node: Node) -> tuple[int, ...]:
        return self._bindings.sizes(node.shape)

    def _size(self, node: Node) -> int:
        return math.prod(self._shape(node))

    def _skipped(self, node: Node) -> Node | None:
        """A move that, at this case's sizes, leaves everything where it is."""
        match node.primitive:
            case Reshape() | Broadcast() | Expand() | Pad() | Insert() | Slice(step=1):
                x = node.operands[0]
                return x if self._shape(x) == self._shape(node) else None
        return None

    def _folded(self, node: Node) -> Node | None:
        if (
            isinstance(node.primitive, Tensor)
            and node.primitive.tensor not in self._bindings.tensors
        ):
            return None
        operands = [_known(operand) for operand in node.operands]
        held = [operand for operand in operands if operand is not None]
        if len(held) < len(operands) or max(map(self._size, (node, *node.operands))) > self._small:
            return None
        value = np.asarray(node.primitive.evaluate(node, held, self._bindings))
        return Node(Known(Values(value)), (), node.type)

    def _cast_first(self, node: Node) -> Node | None:
        """Before moves that repeat elements, as overlapping windows do."""
        if not isinstance(node.primitive, Cast):
            return None
        moves, (x,) = [], node.operands
        while isinstance(x.primitive, Broadcast | Expand | Reshape | Transpose | Windows):
            moves.append(x)
            (x,) = x.operands
        if self._size(x) >= self._size(node):
            return None
        for step in (node, *reversed(moves)):
            shape = x.shape if step is node else step.shape
            x = self.add(Node(step.primitive, (x,), TensorType(node.dtype, shape)))
        return x

    def _unstretched(self, node: Node) -> Node | None:
        """A pointwise step broadcasts by itself, as long as its other operands give the shape."""
        if not node.primitive.is_pointwise:
            return None
        for place, x in enumerate(node.operands):
            if isinstance(x.primitive, Broadcast | Expand):
                operands = (*node.operands[:place], *x.operands, *node.operands[place + 1 :])
                if np.broadcast_shapes(*map(self._shape, operands)) == self._shape(node):
                    return self.add(Node(node.primitive, operands, node.type))
        return None

    def _in_f32(self, node: Node) -> Node | None:
        """Work on 16-bit floats, with the widening as a node that other work can share."""
        primitive: Primitive
        match node.primitive:
            case Elementwise(name) if OPERATIONS[name].exact and node.dtype in _STEPS_TO_WIDEN:
                primitive, dtype = node.primitive, F32
            case Reduce("max" | "min") if node.dtype in _STEPS_TO_WIDEN:
                primitive, dtype = replace(node.primitive, acc=F32), F32
            case Compare() if node.operands[0].dtype in _STEPS_TO_WIDEN:
                primitive, dtype = node.primitive, BOOL
            case _:
                return None
        operands = tuple(self._cast(x, F32) for x in node.operands)
        wide = self.add(Node(primitive, operands, TensorType(dtype, node.shape)))
        return self._cast(wide, node.dtype)

    def _tabulated(self, node: Node) -> Node | None:
        """Slow work on one narrow tensor and scalars, however long its chain, as one look-up."""
        if not node.primitive.is_pointwise:
            return None
        tensors = [operand for operand in node.operands if not _is_scalar(operand)]
        sources = {x.operands[0] if isinstance(x.primitive, Lookup) else x for x in tensors}
        if len(sources) != 1 or not (_is_slow(node) or set(tensors) != sources):
            return None
        (source,) = sources
        if (
            source.dtype.bits > 16
            or source.dtype is BOOL
            or self._shape(source) != self._shape(node)
        ):
            return None
        if self._size(source) < 4 << source.dtype.bits:
            return None

        def column(operand: Node) -> Array:
            if operand is source:
                return _every_value(source.dtype)
            if isinstance(operand.primitive, Lookup):
                return operand.primitive.results.held
            return operand.primitive.evaluate(operand, [], self._bindings).reshape(())

        results = node.primitive.evaluate(node, list(map(column, node.operands)), self._bindings)
        lookup = Node(Lookup(Values(results)), (source,), node.type)
        is_widening = isinstance(node.primitive, Cast) and node.dtype in (F32, F64)
        if is_widening and tensors == [source] and source.dtype in _STEPS_TO_WIDEN:
            self._quick[lookup] = node, _STEPS_TO_WIDEN[source.dtype]
        elif not _is_slow(node) and all(x in self._quick for x in tensors):
            steps = 1 + sum(self._quick[x][1] for x in set(tensors))
            self._quick |= {lookup: (node, steps)} if steps <= _STEPS_A_LOOK_UP else {}
        return lookup

    def _unwidened(self, node: Node) -> Node | None:
        """Integers need no widening to be compared with a scalar that their own dtype holds."""
        if not isinstance(node.primitive, Compare):
            return None
        wide, limit = node.operands
        if not (isinstance(wide.primitive, Cast) and wide.dtype.is_integer and _is_scalar(limit)):
            return None
        (x,), value = wide.operands, limit.primitive.evaluate(limit, [], self._bindings)
        if not (wide.dtype.holds(x.dtype) and x.dtype.min <= value.item() <= x.dtype.max):
            return None
        narrow = Known(Values(value.astype(x.dtype.carrier)))
        return Node(
            node.primitive, (x, Node(narrow, (), TensorType(x.dtype, limit.shape))), node.type
        )

    def _widened_first(self, node: Node) -> Node | None:
        """As a node of its own, a factor that every block needs is widened just once.

        Products that differ only in their accumulators then share their work too.
        """
        if not isinstance(node.primitive, Matmul) or not node.dtype.is_float:
            return None
        if node.dtype is node.operands[0].dtype is F64:
            return None
        factors = tuple(self._cast(x, F64) for x in node.operands)
        return self._cast(
            self.add(Node(Matmul(F64), factors, TensorType(F64, node.shape))), node.dtype
        )

    def _cast(self, x: Node, dtype: DType) -> Node:
        cast = Cast(dtype, Rounding.RINT, saturate=False)
        return x if x.dtype is dtype else self.add(Node(cast, (x,), TensorType(dtype, x.shape)))

    def _in_pieces(self, node: Node) -> Node | None:
        """So that no block needs all terms. An extreme, unlike a sum, is the same in any order."""
        reduce = node.primitive
        if not isinstance(reduce, Reduce) or reduce.combine == "prod":
            return None
        shape = self._shape(node.operands[0])
        if reduce.term_count(shape) <= (LONG_SUM if reduce.combine == "sum" else PIECE):
            return None
        pieces = map(self.add, reduce.in_pieces(node, shape).operands)
        return self.add(Node(reduce, tuple(pieces), node.type))

    def _sorted_in_part(self, node: Node) -> Node | None:
        """A sort of which only the front is kept. One transpose may lie between the two."""
        front = node.primitive
        if not (isinstance(front, Slice) and front.start == ZERO and front.step == 1):
            return None
        (order,), axes = node.operands, tuple(range(node.type.rank))
        if isinstance(order.primitive, Transpose):
            axes, (order,) = order.primitive.axes, order.operands
        sort = order.primitive
        if type(sort) is not Argsort or sort.axis != axes[front.axis]:
            return None
        if not 0 < 2 * self._shape(node)[front.axis] <= self._shape(order)[sort.axis]:
            return None
        (keys,) = order.operands
        if keys.dtype is F16:  # which NumPy compares slowly
            widen = Cast(F32, Rounding.RINT, saturate=False)
            keys = self.add(Node(widen, (keys,), TensorType(F32, keys.shape)))
        if axes != tuple(sorted(axes)):
            moved = TensorType(keys.dtype, node.operands[0].shape)
            keys = self.add(Node(Transpose(axes), (keys,), moved))
        return Node(PartialArgsort(front.axis, sort.descending), (keys,), node.type)


def _known(node: Node) -> Array | None:
    return node.primitive.values.held if isinstance(node.primitive, Known) else None


def _is_scalar(node: Node) -> bool:
    return (held := _known(node)) is not None and held.size == 1


def _is_slow(node: Node) -> bool:
    """Whether NumPy takes longer over an element than a look-up does."""
    if isinstance(node.primitive, Elementwise) and not OPERATIONS[node.primitive.operation].exact:
        return True
    return any(each.dtype.is_float and each.dtype.bits < 32 for each in (node, *node.operands))


def _every_value(dtype: DType) -> Array:
    width = np.dtype(dtype.carrier).itemsize
    return dtype.low_bits(np.arange(1 << 8 * width, dtype=f"<u{width}").view(dtype.carrier))
