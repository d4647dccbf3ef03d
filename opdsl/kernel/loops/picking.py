"""A product's second operand whose rows are gathered, as the keys of a sparse attention are.

The cube cores can pick such rows straight into L1. That spares a copy through the workspace, but
takes a call for each row or two, for every block that needs them. The host chooses between the two.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Bitcast, Elementwise, Where
from opdsl.ir.primitives.indexing import Argsort, Gather
from opdsl.ir.primitives.movement import Broadcast, Expand
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product
from opdsl.kernel.errors import Unfusable
from opdsl.kernel.loops.domains import Refinement
from opdsl.kernel.loops.indices import (
    broadcast_index,
    is_at_most,
    larger,
    quotients_in,
    substituted,
)
from opdsl.kernel.loops.matrices import VIEWS, Picks, is_view, swapped
from opdsl.kernel.loops.nest import Memory, Read
from opdsl.kernel.loops.tensors import InMemory, made, reshaped, sliced, where
from opdsl.kernel.loops.tracing import Tracer
from opdsl.kernel.target.cube import LONGEST_FETCH_STRIDE

_MOST_ROWS = 256  # of the product, which are then one block high
_TALL = 128  # rows that share a table, so that a product with all of it reads it seldom
_PICK_COST = 24576  # multiply-adds, in which the cube unit is done sooner than with picking a row
_LEAST_TERMS = 256  # a product of fewer takes as long, to write its result
_MONOTONE = tuple(map(Elementwise, ("minimum", "maximum", "+")))

Stored = Callable[[Node], Node]  # has a tensor computed into the workspace, and gives its view


@dataclass(frozen=True)
class Gathered:
    tracer: Tracer
    operand: Node
    result: Shape  # of the product
    gather: Node  # the step of the operand that picks
    is_transposed: bool  # whether its columns are the rows that are picked
    length: Size  # of the table
    is_shared: bool  # whether the table stays the same along the last axis of the product's batch

    @property
    def count(self) -> Size:
        return self.operand.shape[-1 if self.is_transposed else -2]

    @property
    def row_length(self) -> Size:
        return self.operand.shape[-2 if self.is_transposed else -1]

    @property
    def is_direct(self) -> Size:
        """1 if the cube cores pick, and 0 if the vector cores do."""
        own = (*[ONE] * len(self.result), *self.operand.shape)[-len(self.result) : -2]
        matrices = product(size for size, n in zip(self.result, own, strict=False) if n == ONE)
        has_rows = ONE - is_at_most(self.length, 0)
        return is_at_most(matrices * self.result[-2], _MOST_ROWS) * has_rows

    @property
    def is_sampled(self) -> Size:
        """1 if, instead, the cube cores had better multiply by all of the table."""
        if not (self.is_transposed and self.is_shared):
            return ZERO
        tall = product(self.result[-3:-1])
        work = self.result[-2] * self.length * larger(self.row_length, _LEAST_TERMS)
        is_cheap = is_at_most(work, self.count * _PICK_COST)
        return self.is_direct * is_cheap * (ONE - is_at_most(tall, _TALL - 1))

    @property
    def has_zeros(self) -> bool:
        steps = walk([self.operand], lambda x: () if x is self.gather else x.operands)
        return any(isinstance(x.primitive, Where) for x in steps)

    @property
    def indices(self) -> Node:
        """For each row that is picked, its index, or -1 for one of zeros."""
        rows = self._as_rows(_indices(self.operand))
        return reshaped(sliced(rows, rows.type.rank - 1, ZERO, ONE), rows.shape[:-1])

    def copy(self, stored: Stored) -> Node:
        """The operand as the vector cores leave it, which is empty unless they pick."""
        copy = stored(self._if(self._as_rows(self.operand), -2, ONE - self.is_direct, "copiedRows"))
        return swapped(copy) if self.is_transposed else copy

    def picks(self, stored: Stored, index: Shape) -> Picks:
        """The other way to read it. Its indices are likewise empty unless that is taken."""
        listed = stored(self._if(self.indices, -1, self.is_direct, "pickedRows"))
        along = (*index[:-2], index[-1 if self.is_transposed else -2])
        indices = _element(self.tracer, listed, along).primitive
        read = _element(self.tracer, _unmasked(self.operand), index).primitive
        assert isinstance(indices, Read) and isinstance(read, Read)
        (symbol,), table = read.symbols, read.access
        pitch, first = table.stride(symbol), substituted(table.address, {symbol: ZERO})
        # Sorted indices that are spread evenly are mostly within thrice their mean distance.
        is_near = is_at_most(pitch * self.length // larger(self.count, 1) * 3, LONGEST_FETCH_STRIDE)
        together = ONE + is_near * int(_is_sorted(self.gather.operands[1]))
        return Picks(replace(table, address=first), pitch, indices.access, self.is_direct, together)

    def _as_rows(self, tensor: Node) -> Node:
        return swapped(tensor) if self.is_transposed else tensor

    def _if(self, tensor: Node, axis: int, is_taken: Size, name: str) -> Node:
        count = self.tracer.facts.named(name, self.count * is_taken, self.count)
        return sliced(tensor, tensor.type.rank + axis, ZERO, count)


def gathered(tracer: Tracer, operand: Node, result: Shape) -> Gathered | None:
    """If it is no more than a view of the rows that indices pick from a memory."""
    if not (gather := _gather_in(operand)) or operand.dtype.bits < 8 or ONE in operand.shape[-2:]:
        return None
    axes: list[str] = []
    for size in operand.shape:
        axes.append(tracer.domains.axis(size, axes))
    index = tuple(map(Size.of, axes))
    try:
        read = _element(tracer, _unmasked(operand), index).primitive
        varying = tracer.free[_element(tracer, _indices(operand, _stand_in), index)]
    except (Unfusable, Refinement):
        return None
    if not isinstance(read, Read) or len(read.symbols) != 1 or quotients_in(read.access.address):
        return None
    is_transposed = axes[-1] in varying
    down, across = axes[:-3:-1] if is_transposed else axes[-2:]
    if across in varying or down in read.access.address.dims or read.access.stride(across) != ONE:
        return None
    pitch = read.access.stride(read.symbols[0])
    if pitch == ZERO or tracer.facts.direction(pitch) != 1:
        return None
    is_shared = len(result) > 2 and read.access.address.dims.isdisjoint(axes[-3:-2])
    return Gathered(tracer, operand, result, gather, is_transposed, read.limits[0], is_shared)


def _gather_in(node: Node) -> Node | None:
    match node.primitive, node.operands:
        case Gather(), (table, _):
            is_stretched = any(isinstance(x.primitive, Expand) for x in walk([table]))
            return node if is_view(table) and not is_stretched else None
        case Where(), (_, taken, other) if _is_zero(other) and taken.shape == node.shape:
            return _gather_in(taken)
    return _gather_in(*node.operands) if isinstance(node.primitive, VIEWS) else None


def _is_zero(node: Node) -> bool:
    step = node.operands[0].primitive if isinstance(node.primitive, Bitcast) else node.primitive
    return isinstance(step, Constant) and repr(step.values) in ("(0,)", "(0.0,)")


def _indices(node: Node, of: Callable[[Node], Node] = lambda x: x) -> Node:
    """For each element, the index of its row, or -1. `of` is applied to the indices and masks."""
    match node.primitive, node.operands:
        case Gather(), (_, index):
            return made(Broadcast(node.shape), of(index))
        case Where(), (mask, taken, _):
            return where(of(mask), _indices(taken, of), -1)
    return made(node.primitive, _indices(node.operands[0], of))


def _stand_in(node: Node) -> Node:
    """It has the same axes, and can be traced though its tensor is yet to be computed."""
    return made(InMemory(Memory("", node.dtype, node.shape, "workspace")))


def _unmasked(node: Node) -> Node:
    match node.primitive, node.operands:
        case Gather(), (table, index):
            return replace(node, operands=(table, _stand_in(index)))
        case Where(), (_, taken, _):
            return _unmasked(taken)
    return made(node.primitive, _unmasked(*node.operands))


def _element(tracer: Tracer, tensor: Node, index: Shape) -> Node:
    return tracer.element(tensor, broadcast_index(index, tensor.shape))


def _is_sorted(index: Node) -> bool:
    """Whether it seems to rise. Only the expected time depends on that."""

    def sources(node: Node) -> Sequence[Node]:
        if isinstance(step := node.primitive, Elementwise):
            return node.operands if step in _MONOTONE else ()
        return node.operands if step.is_pointwise or isinstance(step, VIEWS) else ()

    for x in (x for x in walk([index], sources) if isinstance(x.primitive, Gather)):
        for sort in walk(x.operands[1:], sources):
            if isinstance(step := sort.primitive, Argsort) and not step.descending:
                return x.operands[0] in walk(sort.operands, sources)
    return False
