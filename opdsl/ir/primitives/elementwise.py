"""Primitives that work on each element by itself."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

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
)
from opdsl.ir.primitives.sources import RELATIONS
from opdsl.ir.sizes import ONE, ZERO, Shape, spell_shape
from opdsl.numerics.casts import blended, convert, narrow
from opdsl.numerics.dtypes import BOOL, F32, Array, DType
from opdsl.numerics.extremes import picked
from opdsl.numerics.halves import widened
from opdsl.numerics.logarithms import rounded_log10
from opdsl.numerics.rounding import Rounding
from opdsl.support.errors import Mistake

FLOATS = ("float",)
INTEGERS = ("signed", "unsigned")
NUMBERS = FLOATS + INTEGERS
BITS = (*INTEGERS, "bool")
_KIND_NAMES: dict[tuple[str, ...], str] = {
    FLOATS: "floats",
    INTEGERS: "integers",
    NUMBERS: "numbers",
    BITS: "integers or bools",
}
_FEWEST_TO_BLEND = 1024
_OTHER_KIND = {
    "/": "`a // b` rounds down, and `divide_trunc(a, b)` toward zero, as in C; "
    "for a fraction, cast both to a float",
    "//": "for floats, write `floor(a / b)`",
}
_ON_BITS = ("&", "|", "^", "<<", ">>", "invert")


def require_kind(what: str, dtype: DType, kinds: tuple[str, ...]) -> None:
    if dtype.kind not in kinds:
        hint = _OTHER_KIND.get(what, "cast it first")
        if what in _ON_BITS and dtype.is_float:
            hint = f"its bits are `bitcast(..., u{dtype.bits})`"
        raise Mistake(f"`{what}` takes {_KIND_NAMES[kinds]}, not {dtype}", hint)


def common_dtype(what: str, operands: Sequence[TensorType]) -> DType:
    first = operands[0].dtype
    for other in operands:
        if other.dtype is not first:
            both = (first, other.dtype)
            # A float that is cast to an integer would lose its fraction without a word.
            targets = [dtype for dtype in both if dtype.is_float] or both
            casts = " or ".join(f"`cast(..., {dtype})`" for dtype in targets)
            message = f"`{what}` cannot mix {first} and {other.dtype}"
            raise Mistake(message, f"nothing is promoted silently; write {casts}")
    return first


def broadcast_shape(what: str, shapes: Sequence[Shape], require: Obligations) -> Shape:
    """NumPy's rule, except that only a literal 1 stretches."""
    shown = " and ".join(spell_shape(shape) for shape in shapes if shape)
    result = []
    for back in range(max(map(len, shapes)), 0, -1):
        sizes = [shape[-back] for shape in shapes if len(shape) >= back and shape[-back] != ONE]
        for size in sizes[1:]:
            require.equal(sizes[0], size, f"`{what}` cannot pair {shown} on axis {-back}")
        result.append(sizes[0] if sizes else ONE)
    return tuple(result)


def broadcast_needs(operand: Shape, result: Shape) -> list[Need]:
    lead = len(result) - len(operand)
    return [At(ZERO) if size == ONE else Along(lead + axis) for axis, size in enumerate(operand)]


@dataclass(frozen=True)
class _Pointwise(Primitive):
    is_pointwise = True

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        return broadcast_needs(node.operands[operand].shape, node.shape)


@dataclass(frozen=True)
class Operation:
    compute: Callable[..., Array]
    arity: int
    kinds: tuple[str, ...]
    # True where NumPy's f32 result is the correctly rounded one on every processor.
    exact: bool = True


def _extreme(pick: np.ufunc, zeros: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    """IEEE 754's minimum or maximum. NumPy leaves the choice between +0 and -0 to the processor."""

    def compute(a: Array, b: Array) -> Array:
        smaller, larger = (a, b) if a.size < b.size else (b, a)
        has_zero = a.dtype.kind == "f" and np.count_nonzero(smaller == 0)
        if has_zero and (are_zeros := (smaller == 0) & (larger == 0)).any():
            return np.where(are_zeros, zeros(a, b), picked(pick, a, b))
        return picked(pick, a, b)

    return compute


def _root(x: Array) -> Array:
    """The power 0.5. Unlike a square root, that of -0 or -inf is positive."""
    return np.where(x == -np.inf, np.inf, np.sqrt(x + 0))


# NumPy takes such short cuts or not by its version and by the exponent's shape, and bits differ.
_PLAIN_POWERS: dict[float, Callable[[Array], Array]] = {
    2: np.square,
    -1: np.reciprocal,
    0.5: _root,
    -0.5: lambda x: 1 / _root(x),
}


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        if exponent.size == 1 and (plain := _PLAIN_POWERS.get(exponent.item())):
            return np.asarray(plain(np.broadcast_arrays(base, exponent)[0]))
        result = np.power(base, exponent)
        for value, compute in _PLAIN_POWERS.items():
            if (is_plain := exponent == value).any():
                result = np.where(is_plain, compute(base), result)
        return np.asarray(result)
    # Unsigned powers wrap. A negative exponent keeps its parity, which is all that 1 and -1 need.
    wrapped = np.power(base.astype(np.uint64), exponent.astype(np.uint64))
    return np.where((exponent < 0) & (np.abs(base) != 1), np.zeros_like(wrapped), wrapped)


def _special(name: str) -> Callable[[Array], Array]:
    """A function of SciPy, which is too slow to import before it is needed."""
    return lambda x: np.asarray(getattr(importlib.import_module("scipy.special"), name)(x))


def _lgamma(x: Array) -> Array:
    """As in C. SciPy differs at -inf."""
    return np.where(np.isinf(x), np.inf, _special("gammaln")(x))


_TRANSCENDENTALS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "log10")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "arcsin", "arccos", "arctan")},
    **{name: getattr(np, name) for name in ("sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("arcsinh", "arccosh", "arctanh")},
    **{name: _special(name) for name in ("erf", "erfc", "digamma")},
    "lgamma": _lgamma,
}
OPERATIONS = {
    "+": Operation(np.add, 2, NUMBERS),
    "-": Operation(np.subtract, 2, NUMBERS),
    "*": Operation(np.multiply, 2, NUMBERS),
    "/": Operation(np.divide, 2, FLOATS),
    "//": Operation(np.floor_divide, 2, INTEGERS),
    "%": Operation(np.remainder, 2, NUMBERS, exact=False),
    "fmod": Operation(np.fmod, 2, NUMBERS, exact=False),
    "**": Operation(_power, 2, NUMBERS, exact=False),
    "&": Operation(np.bitwise_and, 2, BITS),
    "|": Operation(np.bitwise_or, 2, BITS),
    "^": Operation(np.bitwise_xor, 2, BITS),
    "<<": Operation(np.left_shift, 2, INTEGERS),
    ">>": Operation(np.right_shift, 2, INTEGERS),
    "invert": Operation(np.invert, 1, BITS),
    "negative": Operation(np.negative, 1, NUMBERS),
    "abs": Operation(np.abs, 1, NUMBERS),
    "maximum": Operation(_extreme(np.maximum, np.add), 2, NUMBERS),
    "minimum": Operation(_extreme(np.minimum, lambda a, b: -(-a - b)), 2, NUMBERS),
    "floor": Operation(np.floor, 1, FLOATS),
    "ceil": Operation(np.ceil, 1, FLOATS),
    "trunc": Operation(np.trunc, 1, FLOATS),
    "rint": Operation(np.rint, 1, FLOATS),
    "sqrt": Operation(np.sqrt, 1, FLOATS),
    "arctan2": Operation(np.arctan2, 2, FLOATS, exact=False),
    **{name: Operation(f, 1, FLOATS, exact=False) for name, f in _TRANSCENDENTALS.items()},
}


@dataclass(frozen=True)
class Elementwise(_Pointwise):
    """One of `OPERATIONS`. Floats are rounded once; integers wrap."""

    name = "elementwise"
    operation: str

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        dtype = common_dtype(self.operation, operands)
        require_kind(self.operation, dtype, OPERATIONS[self.operation].kinds)
        shape = broadcast_shape(self.operation, [operand.shape for operand in operands], require)
        return TensorType(dtype, shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        dtype, operation = node.dtype, OPERATIONS[self.operation]
        if dtype is F32 and self.operation == "log10":
            return narrow(rounded_log10(*operands), dtype)
        if dtype is F32 and not operation.exact and isinstance(operation.compute, np.ufunc):
            # NumPy widens and narrows a buffer at a time, so no f64 array leaves the cache.
            result = np.empty(np.broadcast(*operands).shape, dtype.carrier)
            return narrow(operation.compute(*operands, out=result, dtype=np.float64), dtype)
        if dtype.is_float and (dtype.bits < 32 or not operation.exact):
            # With over twice the precision and no less range, a basic operation still rounds right.
            wide = np.float32 if operation.exact and dtype.bits == 16 else np.float64
            operands = [widened(operand, dtype, wide) for operand in operands]
        return narrow(operation.compute(*operands), dtype)


@dataclass(frozen=True)
class Compare(_Pointwise):
    name = "compare"
    relation: str

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        common_dtype(self.relation, operands)
        shapes = [operand.shape for operand in operands]
        return TensorType(BOOL, broadcast_shape(self.relation, shapes, require))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return np.asarray(RELATIONS[self.relation](*map(node.operands[0].dtype.decode, operands)))


@dataclass(frozen=True)
class Where(_Pointwise):
    name = "where"

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        condition, *choices = operands
        if condition.dtype is not BOOL:
            raise Mistake(f"the condition of `where` is {condition.dtype}, not bool", "compare it")
        shape = broadcast_shape(self.name, [operand.shape for operand in operands], require)
        return TensorType(common_dtype(self.name, choices), shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        condition, if_true, if_false = operands
        if condition.size < _FEWEST_TO_BLEND:
            return np.where(condition, if_true, if_false)
        if (count := np.count_nonzero(condition)) in (0, condition.size):  # as a guard's mostly is
            shape = np.broadcast(*operands).shape
            return np.broadcast_to(if_true if count else if_false, shape)
        return blended(condition, if_true, if_false)


@dataclass(frozen=True)
class Cast(_Pointwise, Reversible):
    name = "cast"
    dtype: DType
    round: Rounding
    saturate: bool

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(self.dtype, operands[0].shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return convert(operands[0], node.operands[0].dtype, self.dtype, self.round, self.saturate)

    def loses_values(self, node: Node) -> bool:
        source = node.operands[0].dtype
        return not self.dtype.holds(source) or (self.saturate and source.is_float)

    def inverse(self, node: Node, result: Node) -> Node:
        (x,) = node.operands
        as_in_c = Rounding.TRUNC if x.dtype.is_integer else Rounding.RINT
        return Node(Cast(x.dtype, as_in_c, saturate=False), (result,), x.type)


@dataclass(frozen=True)
class Bitcast(_Pointwise):
    name = "bitcast"
    dtype: DType

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        source = operands[0].dtype
        if source.bits != self.dtype.bits or self.dtype is BOOL:
            raise Mistake(
                f"cannot read the {source.bits} bits of {source} as {self.dtype}",
                "`bitcast` keeps the width; `cast` converts values",
            )
        return TensorType(self.dtype, operands[0].shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        if self.dtype.bits < 8:
            return self.dtype.low_bits(operands[0])
        return operands[0].view(self.dtype.carrier)
