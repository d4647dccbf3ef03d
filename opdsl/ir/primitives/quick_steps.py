"""The commonest steps as bare NumPy calls, which spare the overhead and the search for NaNs.

Each gives the bits that its primitive does, except that an f32 or f64 NaN may be another NaN.
The caller silences NumPy's warnings.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opdsl.ir.blocks import Block, extents
from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.primitives.elementwise import OPERATIONS, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.primitives.movement import Reshape, Slice, Transpose, Windows
from opdsl.ir.primitives.reductions import LONG_SUM, Matmul, Reduce, term_count
from opdsl.ir.primitives.sources import RELATIONS
from opdsl.ir.sizes import ONE
from opdsl.numerics.casts import to_nearest
from opdsl.numerics.copies import copied, is_transposed
from opdsl.numerics.dtypes import BF16, F16, F32, F64, Array, DType
from opdsl.numerics.extremes import extreme_of, picked
from opdsl.numerics.halves import widened
from opdsl.numerics.products import float_product
from opdsl.numerics.rounding import Rounding, largest_magnitude

Compute: TypeAlias = Callable[..., Array]

_FEW = 1024  # elements
_CHUNK = 1 << 16
_LEAST_EXPONENT = np.float32(-110)  # e to this power rounds to 0 in f32
_FOR_SCALARS = (
    *(Elementwise(name) for name in ("+", "-", "*", "/", "&", "|", "^", "invert", "negative")),
    *map(Compare, RELATIONS),
)


@functools.cache
def is_native(dtype: DType) -> bool:
    """Whether NumPy's own arithmetic on its carrier is the dtype's."""
    return dtype.bits >= (32 if dtype.is_float else 8) or dtype.kind == "bool"


def quick_step(
    node: Node,
    block: Block,
    bindings: Bindings,
    usual: Compute,
    constants: Sequence[Array | None] = (),
) -> Compute:
    """A function of the operands that computes a block that is not empty, as `usual` does.

    `constants` has the values of the operands, as far as they are known.
    """
    count = math.prod(shape := extents(block))
    if shape and node.primitive.is_pointwise:
        return bare_step(node, count, constants) or usual
    match node.primitive:
        case Reshape() if count >= _CHUNK and _joins_axes(node, bindings):
            return lambda x: usual(copied(x) if is_transposed(x) else x)
        case Reshape():
            return lambda x: x.reshape(shape) if x.size == count else usual(x)
        case Slice(axis=axis, step=step):
            return operator.itemgetter((slice(None),) * axis + (slice(None, None, step),))
        case Transpose(axes):
            return operator.methodcaller("transpose", axes)
        case Windows() as windows:
            return windows.views(shape, bindings)
        case Gather(axis=axis) if set(node.operands[1].shape) == {ONE}:
            return _one_place(axis, usual)
        case Matmul() if node.dtype in (F32, F64):
            return _product(node)
        case Reduce() as reduce if shape:
            return _reduction(reduce, node, bindings) or usual
    bare = bare_step(node, count, constants) if node.primitive in _FOR_SCALARS else None
    return (lambda *operands: np.asarray(bare(*operands))) if bare else usual


def bare_step(node: Node, size: int, constants: Sequence[Array | None] = ()) -> Compute | None:
    """For a pointwise node that has an axis, and blocks of about this size."""
    if isinstance(node.primitive, Cast):
        return _cast(node.primitive, node.operands[0].dtype)
    if not (is_native(node.dtype) and is_native(node.operands[-1].dtype)):
        return None
    match node.primitive:
        case Elementwise("fmod") if node.dtype.is_integer and size >= _FEW:
            return _integer_fmod
        case Elementwise("maximum" | "minimum" as name) if _never_meets_two_zeros(node, constants):
            pick = np.maximum if name == "maximum" else np.minimum
            return pick if size < _FEW else functools.partial(picked, pick)
        case Elementwise(name) if OPERATIONS[name].exact:
            return OPERATIONS[name].compute
        case Elementwise(name) if isinstance(compute := OPERATIONS[name].compute, np.ufunc):
            if node.dtype is not F32:
                # Never in place: NumPy may choose other code where operand and result overlap.
                return lambda *operands: compute(*operands)
            if name == "exp" and size >= _FEW:
                return _exp
            if name != "log10":
                return functools.partial(_through_f64, compute)
        case Compare(relation):
            return RELATIONS[relation]
        case Where() if size < _FEW:
            return np.where
    return None


def _joins_axes(reshape: Node, bindings: Bindings) -> bool:
    """If so, it mostly has to copy a transposed operand."""
    old, new = (bindings.sizes(each.shape) for each in (*reshape.operands, reshape))
    return len(new) - new.count(1) < len(old) - old.count(1)


def _cast(cast: Cast, source: DType) -> Compute | None:
    target, carrier = cast.dtype, np.dtype(cast.dtype.carrier)
    plain = operator.methodcaller("astype", carrier)
    if not target.is_float:
        if source.is_float or not (is_native(source) and is_native(target)):
            return None
        if target.holds(source) or (target.is_integer and not cast.saturate):
            return plain
        limits = max(source.min, target.min), min(source.max, target.max)
        low, high = np.array(limits, source.carrier)
        return (lambda x: x.clip(low, high).astype(carrier)) if target.is_integer else None
    if cast.round is not Rounding.RINT or cast.saturate:
        return None
    if target in (F16, BF16) and source in (F32, F64):
        return lambda x: to_nearest(x, target)
    if target in (F32, F64) and source in (F16, BF16):
        return lambda x: widened(x, source, carrier)
    is_rounded_once = is_native(source) and (source.is_float or source.bits <= 32)
    return plain if target in (F32, F64) and is_rounded_once else None


def _never_meets_two_zeros(node: Node, constants: Sequence[Array | None]) -> bool:
    return not node.dtype.is_float or any(x is not None and x.all() for x in constants)


def _reduction(reduce: Reduce, node: Node, bindings: Bindings) -> Compute | None:
    source, axes, carrier = node.operands[0].dtype, reduce.axes, np.dtype(node.dtype.carrier)
    if not (is_native(source) and is_native(node.dtype)):
        return None
    if reduce.combine == "sum" and term_count(node, bindings) <= LONG_SUM:
        wide, add = np.dtype(np.float64 if source.is_float else np.int64), np.add.reduce
        sizes = bindings.sizes(node.operands[0].shape)
        first, count = min(axes, default=0), reduce.term_count(sizes)
        if math.prod(sizes) > _CHUNK and count == math.prod(sizes[first:]):
            ones = (1,) * (len(sizes) - first)
            return lambda x: _line_sums(x, count, wide, carrier).reshape(x.shape[:first] + ones)
        return lambda x: add(np.asarray(x, wide, "C"), axes, keepdims=True).astype(carrier)
    if reduce.combine in ("max", "min") and all(bindings.sizes(node.operands[0].shape)):
        return functools.partial(extreme_of, pick=reduce.pick, axes=axes)
    return None


def _line_sums(x: Array, count: int, wide: DTypeLike, carrier: DTypeLike) -> Array:
    """Of each `count` neighbours. Few are widened at a time, so that they stay in the cache."""
    lines, step = x.reshape(-1, count), max(_CHUNK // count, 1)
    sums = np.empty(len(lines), carrier)
    for at in range(0, len(lines), step):
        sums[at : at + step] = np.add.reduce(np.asarray(lines[at : at + step], wide, "C"), 1)
    return sums


def _through_f64(compute: np.ufunc, *operands: Array) -> Array:
    if operands[0].size < _FEW:
        return np.asarray(compute(*operands, dtype=np.float64).astype(np.float32))
    result = np.empty(np.broadcast(*operands).shape, np.float32)
    return np.asarray(compute(*operands, out=result, dtype=np.float64))


def _exp(x: Array) -> Array:
    """NumPy takes ten times as long where the f64 would underflow, as it does under a mask."""
    if not np.minimum.reduce(x, None) >= _LEAST_EXPONENT:
        x = x.clip(_LEAST_EXPONENT, np.float32(np.inf))
    return _through_f64(np.exp, x)


def _integer_fmod(a: Array, b: Array) -> Array:
    """Floats divide in vector steps, and with a bit to spare their quotient truncates rightly."""
    if (bits := largest_magnitude(a).bit_length()) > F64.mantissa_bits:
        return np.asarray(np.fmod(a, b))
    wide = np.float32 if bits <= F32.mantissa_bits else np.float64
    dividend, divisor = a.astype(wide), b.astype(wide)
    if np.count_nonzero(is_zero := divisor == 0):
        np.add(divisor, is_zero.astype(wide), out=divisor)  # 0 and 1 both leave no remainder
    part = np.divide(dividend, divisor)
    np.trunc(part, out=part)
    part *= divisor
    return np.asarray(np.subtract(dividend, part, out=part), a.dtype)


def _one_place(axis: int, usual: Compute) -> Compute:
    before = (slice(None),) * axis

    def taken(x: Array, index: Array) -> Array:
        at = index.item()
        return x[(*before, slice(at, at + 1))] if 0 <= at < x.shape[axis] else usual(x, index)

    return taken


def _product(node: Node) -> Compute:
    source, carrier = node.operands[0].dtype, node.dtype.carrier

    def multiplied(a: Array, b: Array) -> Array:
        product = float_product(widened(a, source, np.float64), widened(b, source, np.float64))
        return product.astype(carrier, copy=False)

    return multiplied


def remembering_factors(node: Node) -> Compute:
    """A product's step for one run of a loop: a factor that every turn has is widened once."""
    latest: dict[int, tuple[Array, Array]] = {}

    def multiplied(*factors: Array) -> Array:
        for place, held in enumerate(factors):
            if place not in latest or latest[place][0] is not held:
                latest[place] = held, widened(held, node.operands[place].dtype, np.float64)
        return float_product(latest[0][1], latest[1][1]).astype(node.dtype.carrier, copy=False)

    return multiplied
