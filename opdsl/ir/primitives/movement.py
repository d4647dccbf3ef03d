"""Primitives that move elements and change no bit of them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opdsl.ir.blocks import (
    Block,
    Sizes,
    around,
    extents,
    flat_span,
    relative,
    spanning,
    unbroadcast,
    volume,
    whole,
)
from opdsl.ir.nodes import (
    Along,
    At,
    Bindings,
    Need,
    Node,
    Obligations,
    Primitive,
    Reversible,
    TensorType,
    Whole,
)
from opdsl.ir.primitives.elementwise import broadcast_needs, common_dtype
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, product, spell_shape
from opdsl.numerics.dtypes import BOOL, Array, DType
from opdsl.support.errors import Mistake


def _window(start: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for at, size in zip(start, shape, strict=True))


def _cropped(x: Node, at: Shape, shape: Shape) -> Node:
    for axis, (start, count) in enumerate(zip(at, shape, strict=True)):
        smaller = TensorType(x.dtype, (*shape[: axis + 1], *x.shape[axis + 1 :]))
        x = Node(Slice(axis, start, count, 1), (x,), smaller)
    return x


@functools.lru_cache(maxsize=1024)  # each block asks
def _groups(old: Sizes, new: Sizes) -> list[tuple[slice, slice]]:
    """Two shapes of one size, in the shortest runs of axes that have equally many elements."""
    old_ends, new_ends = (
        {total: axis for axis, total in enumerate(itertools.accumulate((1, *shape), operator.mul))}
        for shape in (old, new)
    )
    cuts = [
        (0, 0),
        *((old_ends[total], new_ends[total]) for total in old_ends if total in new_ends),
    ]
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in itertools.pairwise(cuts)]


def _require_inside(inner: Shape, at: Shape, outer: Shape, require: Obligations) -> None:
    if not len(inner) == len(at) == len(outer):
        raise Mistake(
            f"cannot place {spell_shape(inner)} in {spell_shape(outer)} at {spell_shape(at)}: "
            "the numbers of axes differ"
        )
    where = f" at {spell_shape(at)}" if set(at) - {ZERO} else ""
    message = f"{spell_shape(inner)}{where} does not fit in {spell_shape(outer)}"
    for size, start, room in zip(inner, at, outer, strict=True):
        require.ordered(ZERO, start, message)
        require.ordered(start + size, room, message)


@dataclass(frozen=True)
class Reshape(Reversible):
    name = "reshape"
    shape: Shape

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        (x,) = operands
        message = f"cannot reshape {spell_shape(x.shape)} to {spell_shape(self.shape)}"
        require.equal(product(x.shape), product(self.shape), message)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return operands[0].reshape(bindings.sizes(self.shape))

    def inverse(self, node: Node, result: Node) -> Node:
        return Node(Reshape(node.operands[0].shape), (result,), node.operands[0].type)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        old = node.operands[0].shape

        def need(axis: int) -> Need:
            for new_axis, size in enumerate(self.shape):
                if size == old[axis] and product(self.shape[:new_axis]) == product(old[:axis]):
                    return Along(new_axis)
            return Whole(axis)

        return [At(ZERO) if size == ONE else need(axis) for axis, size in enumerate(old)]

    def _spans(
        self, node: Node, block: Block, bindings: Bindings
    ) -> list[tuple[slice, Sizes, Sizes]]:
        """For each group of axes: the block's row-major places in it, its old sizes and its new."""
        old, new = bindings.sizes(node.operands[0].shape), bindings.sizes(self.shape)
        return [(flat_span(block[b], new[b]), old[a], new[b]) for a, b in _groups(old, new)]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        spans = self._spans(node, block, bindings)
        return tuple(part for span, _, new in spans for part in around(span, new))

    def operand_block(self, node: Node, operand: int, block: Block, bindings: Bindings) -> Block:
        """Finer than `needs`: with the sizes known, axes that are split or merged can be cut."""
        spans = self._spans(node, block, bindings)
        return tuple(part for span, old, _ in spans for part in around(span, old))

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        if operands[0].size == volume(block):  # it holds just the elements that are wanted
            return operands[0].reshape(extents(block))
        spans = self._spans(node, block, bindings)
        given = tuple(flat_span(around(span, old), old) for span, old, _ in spans)
        wanted = relative(tuple(span for span, _, _ in spans), given)
        return operands[0].reshape(extents(given))[wanted].reshape(extents(block))


@dataclass(frozen=True)
class View(Reversible):
    """The bits of each row, lowest first, cut into elements of another width."""

    name = "view"
    dtype: DType

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        (x,) = operands
        if self.dtype is BOOL:
            raise Mistake(
                "not every byte is a bool", "view it as u8 or u1, and compare that with 0"
            )
        bits = x.shape[-1] * x.dtype.bits
        message = f"a row of {x} is no whole number of {self.dtype}"
        require.equal(bits % self.dtype.bits, ZERO, message)
        return TensorType(self.dtype, (*x.shape[:-1], bits // self.dtype.bits))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        data = node.operands[0].dtype.to_bytes(operands[0])
        return self.dtype.from_bytes(data, bindings.sizes(node.shape))

    def inverse(self, node: Node, result: Node) -> Node:
        return Node(View(node.operands[0].dtype), (result,), node.operands[0].type)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [*map(Along, range(node.type.rank - 1)), Whole(0)]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return spanning(block, [len(block) - 1], bindings.sizes(node.shape))

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        return self.dtype.from_bytes(node.operands[0].dtype.to_bytes(operands[0]), extents(block))


@dataclass(frozen=True)
class Transpose(Reversible):
    name = "transpose"
    axes: tuple[int, ...]

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        (x,) = operands
        if sorted(self.axes) != list(range(x.rank)):
            raise Mistake(f"{spell_shape(self.axes)} does not name each axis of {x} once")
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.axes))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return operands[0].transpose(self.axes)

    def inverse(self, node: Node, result: Node) -> Node:
        back = tuple(self.axes.index(axis) for axis in range(node.type.rank))
        return Node(Transpose(back), (result,), node.operands[0].type)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [Along(self.axes.index(axis)) for axis in range(node.type.rank)]


@dataclass(frozen=True)
class Broadcast(Reversible):
    """Read back, the first copy counts."""

    name = "broadcast"
    shape: Shape

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        (x,) = operands
        message = f"cannot broadcast {spell_shape(x.shape)} to {spell_shape(self.shape)}"
        if x.rank > len(self.shape):
            raise Mistake(message)
        for size, wanted in zip(reversed(x.shape), reversed(self.shape), strict=False):
            if size != ONE:
                require.equal(size, wanted, message)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return np.broadcast_to(operands[0], bindings.sizes(self.shape))

    def inverse(self, node: Node, result: Node) -> Node:
        (x,) = node.operands
        kept = (ONE,) * (node.type.rank - x.type.rank) + x.shape
        return Node(Reshape(x.shape), (_cropped(result, (ZERO,) * len(kept), kept),), x.type)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return broadcast_needs(node.operands[0].shape, self.shape)

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        return np.broadcast_to(operands[0], extents(block))


@dataclass(frozen=True)
class Expand(Primitive):
    """A broadcast in which any size that is 1 at run time stretches. Others are the result's."""

    name = "expand"
    shape: Shape

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(operands[0].dtype, self.shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return np.broadcast_to(operands[0], bindings.sizes(self.shape))

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        shape = node.operands[0].shape
        pairs = zip(shape, broadcast_needs(shape, self.shape), strict=True)
        return [
            Whole(need.axis) if isinstance(need, Along) and size != self.shape[need.axis] else need
            for size, need in pairs
        ]

    def operand_block(self, node: Node, operand: int, block: Block, bindings: Bindings) -> Block:
        """Finer than `needs`, which cannot tell whether an axis stretches."""
        return unbroadcast(block, bindings.sizes(node.operands[0].shape))

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        return np.broadcast_to(operands[0], extents(block))


@dataclass(frozen=True)
class Pad(Reversible):
    """Zeros after the end of each axis. In a file they are filler, and mean nothing."""

    name = "pad"
    shape: Shape

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        (x,) = operands
        _require_inside(x.shape, (ZERO,) * x.rank, self.shape, require)
        return TensorType(x.dtype, self.shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.evaluate_block(node, operands, whole(bindings.sizes(self.shape)), bindings)

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        padded = np.zeros(extents(block), operands[0].dtype)
        padded[tuple(map(slice, operands[0].shape))] = operands[0]
        return padded

    def inverse(self, node: Node, result: Node) -> Node:
        return _cropped(result, (ZERO,) * node.type.rank, node.operands[0].shape)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [Along(axis) for axis in range(node.type.rank)]


@dataclass(frozen=True)
class Insert(Reversible):
    """The second operand, with the first written over it. In a file the surround counts."""

    name = "insert"
    at: Shape

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        tile, surround = operands
        common_dtype(self.name, operands)
        _require_inside(tile.shape, self.at, surround.shape, require)
        return surround

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.evaluate_block(node, operands, whole(operands[1].shape), bindings)

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        tile, surround = operands
        starts = zip(bindings.sizes(self.at), block, strict=True)
        result = np.empty_like(tile, shape=surround.shape)  # with its axes in the tile's order
        result[...] = surround
        if tile.size:
            result[_window([max(at - part.start, 0) for at, part in starts], tile.shape)] = tile
        return result

    def inverse(self, node: Node, result: Node) -> Node:
        return _cropped(result, self.at, node.operands[0].shape)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return [Along(axis, ZERO if operand else -start) for axis, start in enumerate(self.at)]


@dataclass(frozen=True)
class Slice(Primitive):
    """`count` indices of one axis, `step` apart from `start`."""

    name = "slice"
    axis: int
    start: Size
    count: Size
    step: int

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        (x,) = operands
        last = self.start + (self.count - 1) * self.step
        low, high = (self.start, last) if self.step > 0 else (last, self.start)
        message = f"this index leaves axis {self.axis} of {x}"
        require.ordered(ZERO, low, message)
        require.ordered(high + 1, x.shape[self.axis], message)
        require.ordered(ZERO, self.count, "this slice ends before it starts")
        return TensorType(x.dtype, (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :]))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        start, count = bindings.sizes((self.start, self.count))
        before = (slice(None),) * self.axis
        return operands[0][(*before, slice(start, None, self.step))][(*before, slice(count))]

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        needs: list[Need] = [Along(axis) for axis in range(node.type.rank)]
        if self.count == ONE:
            needs[self.axis] = At(self.start)
        else:
            needs[self.axis] = Along(self.axis, self.start) if self.step == 1 else Whole(self.axis)
        return needs

    def operand_block(self, node: Node, operand: int, block: Block, bindings: Bindings) -> Block:
        """Finer than `needs`, which has no word for a step."""
        start, part = self.start.evaluate(bindings.dims), block[self.axis]
        low, high = sorted(start + index * self.step for index in (part.start, part.stop - 1))
        return (*block[: self.axis], slice(low, high + 1), *block[self.axis + 1 :])

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        return operands[0][(slice(None),) * self.axis + (slice(None, None, self.step),)]


@dataclass(frozen=True)
class Windows(Primitive):
    """One axis as two: the windows along it, and the `size` places in each. It copies nothing."""

    name = "windows"
    axis: int
    size: Size
    stride: Size
    dilation: Size

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        (x,) = operands
        count = (x.shape[self.axis] - self.reach) // self.stride + 1
        shape = (*x.shape[: self.axis], count, self.size, *x.shape[self.axis + 1 :])
        return TensorType(x.dtype, shape)

    @property
    def reach(self) -> Size:
        return self.dilation * (self.size - 1) + 1

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.evaluate_block(node, operands, whole(bindings.sizes(node.shape)), bindings)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        after = range(self.axis + 2, node.type.rank)
        return [*map(Along, range(self.axis)), Whole(0), *map(Along, after)]

    def operand_block(self, node: Node, operand: int, block: Block, bindings: Bindings) -> Block:
        """Finer than `needs`, which has no word for a step."""
        stride, dilation = bindings.sizes((self.stride, self.dilation))
        windows, places = block[self.axis : self.axis + 2]
        first = windows.start * stride + places.start * dilation
        last = (windows.stop - 1) * stride + (places.stop - 1) * dilation
        return (*block[: self.axis], slice(first, last + 1), *block[self.axis + 2 :])

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        return self.views(extents(block), bindings)(operands[0])

    def views(self, shape: Sizes, bindings: Bindings) -> Callable[[Array], Array]:
        """From the operand's block to a block of these extents."""
        axis = self.axis
        pairs = zip(bindings.sizes((self.stride, self.dilation)), shape[axis:], strict=False)
        stride, dilation = (step if count > 1 else 0 for step, count in pairs)

        def view(x: Array) -> Array:
            old = x.strides
            strides = (*old[:axis], old[axis] * stride, old[axis] * dilation, *old[axis + 1 :])
            if x.size and x.flags.c_contiguous:  # which can lend its buffer, and that is quicker
                return np.ndarray(shape, x.dtype, x, 0, strides)
            return as_strided(x, shape, strides, writeable=False)

        return view


@dataclass(frozen=True)
class Concat(Primitive):
    name = "concat"
    axis: int

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        first = operands[0]
        for other in operands[1:]:
            message = f"cannot join {first} and {other} along axis {self.axis}"
            if other.rank != first.rank:
                raise Mistake(message)
            for axis in sorted(set(range(first.rank)) - {self.axis}):
                require.equal(first.shape[axis], other.shape[axis], message)
        total = sum((operand.shape[self.axis] for operand in operands), ZERO)
        shape = (*first.shape[: self.axis], total, *first.shape[self.axis + 1 :])
        return TensorType(common_dtype(self.name, operands), shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return np.concatenate(operands, self.axis)

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        start = _starts(node, self.axis)[operand]
        return [Along(a, -start if a == self.axis else ZERO) for a in range(node.type.rank)]


@functools.lru_cache(maxsize=64)  # each part asks, for each block
def _starts(joined: Node, axis: int) -> list[Size]:
    return list(itertools.accumulate((part.shape[axis] for part in joined.operands), initial=ZERO))
