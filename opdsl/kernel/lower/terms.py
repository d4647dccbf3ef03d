"""Formulas on one element, in Python's operators and with a spec's meaning.

Recipes are written in these. Each step of a recipe is legalised in its turn, so it may use any
operation on any dtype, as long as that leads to simpler ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.primitives.bodies import Parameter
from opdsl.ir.primitives.elementwise import Bitcast, Cast
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.iterating import USUAL, Usual, iterated
from opdsl.kernel.loops.nest import Exactly, element
from opdsl.kernel.lower.graph import number_in
from opdsl.numerics.dtypes import BY_SPELLING, F32, I32, I64, U32, DType
from opdsl.numerics.rounding import Rounding


@dataclass(frozen=True)
class Half(Primitive):
    """The low or the high 32 bits of 64."""

    is_pointwise = True
    index: int


@dataclass(frozen=True)
class Joined(Primitive):
    """64 bits, from the low and the high half."""

    is_pointwise = True


@dataclass(frozen=True)
class Whole(Primitive):
    """An f32 rounded to a whole number. A result of 0 may have lost its sign."""

    is_pointwise = True
    rounding: Rounding


def _operator(symbol: str, is_reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    return lambda a, b: call(symbol, b, a) if is_reflected else call(symbol, a, b)


def _relation(symbol: str) -> Callable[[Term, Term | float], Term]:
    return lambda a, b: Term(tensors.compared(a.node, symbol, _operand(b)))


@dataclass(frozen=True, eq=False)
class Term:
    node: Node

    __add__, __radd__ = _operator("+"), _operator("+", is_reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", is_reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", is_reflected=True)
    __floordiv__, __mod__ = _operator("//"), _operator("%")
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__ = _relation("<"), _relation("<=")
    __gt__, __ge__ = _relation(">"), _relation(">=")
    __eq__, __ne__ = _relation("=="), _relation("!=")  # type: ignore[assignment]

    def __neg__(self) -> Term:
        return call("negative", self)

    def __invert__(self) -> Term:
        return call("invert", self)

    def __abs__(self) -> Term:
        return call("abs", self)

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def number(self) -> int | float | None:
        return number_in(self.node)

    def _step(self, primitive: Primitive, dtype: DType) -> Term:
        return Term(element(primitive, dtype, self.node))

    def cast(self, dtype: DType, rounding: Rounding, saturate: bool) -> Term:
        is_idle = dtype is self.dtype and not (saturate and dtype.is_float)
        return self if is_idle else self._step(Cast(dtype, rounding, saturate), dtype)

    def to(self, dtype: DType, rounding: Rounding = Rounding.RINT) -> Term:
        """An integer saturates, and a float overflows."""
        return self.cast(dtype, rounding, saturate=dtype.is_integer)

    def wrapped(self, dtype: DType) -> Term:
        return self.cast(dtype, Rounding.RINT, saturate=False)

    def exactly(self, dtype: DType) -> Term:
        return self if dtype is self.dtype else self._step(Exactly(dtype), dtype)

    def bitcast(self, dtype: DType) -> Term:
        return self._step(Bitcast(dtype), dtype)

    def whole(self, rounding: Rounding) -> Term:
        return self._step(Whole(rounding), F32)

    @property
    def signed(self) -> Term:
        return self.bitcast(BY_SPELLING[f"i{self.dtype.bits}"])

    @property
    def unsigned(self) -> Term:
        return self.bitcast(BY_SPELLING[f"u{self.dtype.bits}"])

    @property
    def low(self) -> Term:
        return self._step(Half(0), U32)

    @property
    def high(self) -> Term:
        """It has the sign, if there is one."""
        return self._step(Half(1), I32 if self.dtype is I64 else U32)


def _operand(x: Term | float) -> Node | float:
    return x.node if isinstance(x, Term) else x


def constant(number: float, dtype: DType) -> Term:
    return Term(tensors.constant(number, dtype))


def call(operation: str, *operands: Term | float) -> Term:
    return Term(tensors.applied(operation, *map(_operand, operands)))


def where(mask: Term, if_true: Term | float, if_false: Term | float) -> Term:
    return Term(tensors.where(mask.node, _operand(if_true), _operand(if_false)))


def minimum(a: Term, b: Term | float) -> Term:
    return call("minimum", a, b)


def maximum(a: Term, b: Term | float) -> Term:
    return call("maximum", a, b)


def joined(low: Term, high: Term, dtype: DType) -> Term:
    return Term(element(Joined(), dtype, low.node, high.node))


def power_of_two(exponent: Term) -> Term:
    """A normal f32, from an i32."""
    return (exponent + 127 << 23).bitcast(F32)


def with_sign(magnitude: Term, x: Term) -> Term:
    """Of f32s. The first has a sign bit of 0."""
    return (magnitude.signed | x.signed & I32.min).bitcast(F32)


def repeated(
    most: Term | int,
    goes_on: Callable[..., Term] | None,
    turn: Callable[..., Sequence[Term]],
    *first: Term,
    usual: Usual = USUAL,
) -> list[Term]:
    """An element that is done takes more turns, for the sake of the others in its tile."""
    starts = [most if isinstance(most, Term) else constant(most, I64), *first]
    given = {element(Parameter(place), x.dtype): x.node for place, x in enumerate(starts)}
    _, *variables = map(Term, given)
    condition = goes_on(*variables).node if goes_on else None
    results = iterated(given, [x.node for x in turn(*variables)], condition, usual)
    assert results
    return list(map(Term, results))
