"""The commonest steps as bare NumPy calls, which spare the overhead and the search for NaNs.

Each gives the bits that its primitive does, except that a NaN may be another NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from opdsl.ir.blocks import Block, extents, volume
from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.primitives.elementwise import OPERATIONS, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.primitives.movement import Reshape, Slice, Transpose
from opdsl.ir.primitives.reductions import LONG_SUM, Matmul, Reduce, term_count
from opdsl.ir.primitives.sources import RELATIONS
from opdsl.ir.sizes import ONE
from opdsl.numerics.dtypes import BF16, F16, F32, F64, Array, DType
from opdsl.numerics.halves import widened
from opdsl.numerics.products import float_product
from opdsl.numerics.rounding import Rounding

Step: TypeAlias = Callable[..., Array]

_FEW = 1024  # elements


@functools.cache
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
        case Transpose(axes):
            return lambda x: x.transpose(axes)
        case Gather(axis=axis) if set(node.operands[1].shape) == {ONE}:
            return _one_place(axis, usual)
        case Matmul() if node.dtype in (F32, F64):
            return _product(node)
        case Reduce("sum", axes) if _is_plain_sum(node, bindings):
            add = np.add.reduce
            return lambda x: add(x.astype(np.float64, "C"), axes, keepdims=True).astype(carrier)
    return (bare_step(node, volume(block)) if shape else None) or usual


def bare_step(node: Node, size: int) -> Step | None:
    """For a pointwise node that has an axis, and blocks of about this size."""
    carrier = node.dtype.carrier
    match node.primitive:
        case Cast(dtype, Rounding.RINT, saturate=False) if dtype in (F32, F64):
            if (source := node.operands[0].dtype) in (F16, BF16):
                return lambda x: widened(x, source, carrier)
            if is_native(source) and (source.is_float or source.bits <= 32):
                return lambda x: x.astype(carrier)
    if not all(is_native(each.dtype) for each in (node, *node.operands)):
        return None
    match node.primitive:
        case Cast(dtype) if not dtype.is_float and dtype.holds(node.operands[0].dtype):
            return lambda x: x.astype(carrier)
        case Elementwise("fmod") if node.dtype.is_integer and node.dtype.bits <= 32:
            return _integer_fmod
        case Elementwise(name) if OPERATIONS[name].exact:
            return OPERATIONS[name].compute
        case Elementwise(name) if isinstance(compute := OPERATIONS[name].compute, np.ufunc):
            if node.dtype is not F32:
                return lambda *operands: compute(*operands)  # never in place, as its primitive
            if name != "log10":
                return functools.partial(_through_f64, compute)
        case Compare(relation):
            return RELATIONS[relation]
        case Where() if size < _FEW:
            return np.where
    return None


def _is_plain_sum(node: Node, bindings: Bindings) -> bool:
    is_wide = {node.dtype, node.operands[0].dtype} <= {F32, F64}
    return is_wide and bool(node.shape) and term_count(node, bindings) <= LONG_SUM


def _through_f64(compute: np.ufunc, *operands: Array) -> Array:
    if operands[0].size < _FEW:
        return np.asarray(compute(*operands, dtype=np.float64).astype(np.float32))
    result = np.empty(np.broadcast(*operands).shape, np.float32)
    return np.asarray(compute(*operands, out=result, dtype=np.float64))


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
