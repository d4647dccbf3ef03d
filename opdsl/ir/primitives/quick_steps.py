"""A body's commonest steps as bare NumPy calls, since a turn on small tensors is mostly overhead.

Each gives the bits that its primitive does, except that a NaN may be another NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from opdsl.ir.blocks import Block, extents, volume
from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.primitives.elementwise import OPERATIONS, Compare, Elementwise, Where
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.primitives.movement import Reshape, Slice
from opdsl.ir.primitives.reductions import LONG_SUM, Matmul, Reduce, term_count
from opdsl.ir.primitives.sources import RELATIONS
from opdsl.ir.sizes import ONE
from opdsl.numerics.dtypes import F32, F64, Array, DType
from opdsl.numerics.products import float_product

Step: TypeAlias = Callable[..., Array]

_FEW = 1024  # elements


def is_native(dtype: DType) -> bool:
    """Whether NumPy's own arithmetic on its carrier is the dtype's."""
    return dtype.bits >= (32 if dtype.is_float else 8) or dtype.kind == "bool"


def quick_step(node: Node, block: Block, bindings: Bindings, usual: Step) -> Step:
    """A function of the operands that computes a block, as `usual` does."""
    shape, carrier = extents(block), node.dtype.carrier
    match node.primitive:
        case Reshape():
            count = volume(block)
            return lambda x: x.reshape(shape) if x.size == count else usual(x)
        case Slice(step=1):
            return lambda x: x
        case Gather(axis=axis) if set(node.operands[1].shape) == {ONE}:
            return _one_place(axis, usual)
        case Matmul() if node.dtype in (F32, F64):
            return _product(node)
    if not shape or not all(is_native(each.dtype) for each in (node, *node.operands)):
        return usual
    match node.primitive:
        case Elementwise("fmod") if node.dtype.is_integer and node.dtype.bits <= 32:
            return _integer_fmod
        case Elementwise(name) if isinstance(compute := OPERATIONS[name].compute, np.ufunc):
            if OPERATIONS[name].exact or node.dtype is not F32:
                return compute
            if name != "log10":
                return lambda *operands: compute(*operands, dtype=np.float64).astype(carrier)
        case Compare(relation):
            return RELATIONS[relation]
        case Where() if volume(block) < _FEW:
            return np.where
        case Reduce("sum", axes) if node.dtype.is_float and term_count(node, bindings) <= LONG_SUM:
            add = np.add.reduce
            return lambda x: add(x.astype(np.float64, "C"), axes, keepdims=True).astype(carrier)
    return usual


def _integer_fmod(a: Array, b: Array) -> Array:
    """Floats divide in vector steps, and with twice the bits their quotient truncates rightly."""
    if not b.all():
        return np.asarray(np.fmod(a, b))
    quotient = np.divide(a, b, dtype=np.float32 if a.itemsize <= 2 else np.float64)
    whole = quotient.astype(np.int32 if a.itemsize <= 2 else np.int64).astype(a.dtype)
    return np.asarray(a - whole * b)


def _one_place(axis: int, usual: Step) -> Step:
    before = (slice(None),) * axis

    def taken(x: Array, index: Array) -> Array:
        at = index.item()
        return x[(*before, slice(at, at + 1))] if 0 <= at < x.shape[axis] else usual(x, index)

    return taken


def _product(node: Node) -> Step:
    """A factor that is the same array on every turn is widened once."""
    latest: dict[int, tuple[Array, Array]] = {}

    def multiplied(*factors: Array) -> Array:
        for place, held in enumerate(factors):
            if place not in latest or latest[place][0] is not held:
                numbers = node.operands[place].dtype.decode(held)
                latest[place] = held, np.asarray(numbers, np.float64, order="C")
        return float_product(latest[0][1], latest[1][1]).astype(node.dtype.carrier, copy=False)

    return multiplied
