"""Symbolic sizes: integer polynomials over dims, in a normal form that makes `==` a proof."""

from __future__ import annotations

import functools
import math
import operator
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Function: TypeAlias = Literal["//", "%", "minimum", "maximum", "stretched"]
LONGEST_EXPANSION = 200  # terms or symbols, beyond which a product keeps its brackets
FUNCTIONS: dict[Function, Callable[[int, int], int]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "minimum": min,
    "maximum": max,
    "stretched": lambda left, right: right if left == 1 else left,  # what two sizes broadcast to
}
_ALIVE, _MAKING = weakref.WeakValueDictionary[tuple[object, ...], Any](), threading.RLock()


class _Interned(type):
    """Equal fields give one object, so that to compare or hash a size takes no time."""

    def __call__(cls, *fields: object) -> Any:
        if (known := _ALIVE.get(fields)) is not None:
            return known
        with _MAKING:
            return _ALIVE.setdefault(fields, super().__call__(*fields))


@dataclass(frozen=True, eq=False)
class Opaque(metaclass=_Interned):
    """A function of two sizes that no polynomial expresses."""

    function: Function
    left: Size
    right: Size

    def evaluate(self, dims: Mapping[str, int]) -> int:
        return FUNCTIONS[self.function](self.left.evaluate(dims), self.right.evaluate(dims))

    def __reduce__(self) -> tuple[object, ...]:
        return Opaque, (self.function, self.left, self.right)

    def __str__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        """Kept, since every sum and product sorts by it."""
        if (self.function, self.right) == ("//", ONE):
            return f"({self.left})"
        if self.function.isalpha():
            return f"{self.function}({self.left}, {self.right})"
        return f"({self.left.grouped()} {self.function} {self.right.grouped()})"


Factor: TypeAlias = str | Opaque  # a dim's name, or the above
Product: TypeAlias = tuple[Factor, ...]


@dataclass(frozen=True, eq=False)
class Size(metaclass=_Interned):
    terms: tuple[tuple[Product, int], ...]

    @staticmethod
    def of(value: Size | Factor | int) -> Size:
        return value if isinstance(value, Size) else _of(value)

    @functools.cached_property
    def constant(self) -> int | None:
        if not self.terms:
            return 0
        factors, n = self.terms[-1]  # the constant term sorts first
        return None if factors else n

    @property
    def dim(self) -> str | None:
        """The dim's name, if this size is one dim and nothing more."""
        match self.terms:
            case (((str(name),), 1),):
                return name
        return None

    def __reduce__(self) -> tuple[object, ...]:
        return Size, (self.terms,)

    @functools.cached_property
    def dims(self) -> frozenset[str]:
        factors = [factor for factors, _ in self.terms for factor in factors]
        found = [{f} if isinstance(f, str) else f.left.dims | f.right.dims for f in factors]
        return frozenset().union(*found)

    @functools.cached_property
    def symbols(self) -> int:
        """How many dims and numbers it is written with. A number counts once for each 63 bits."""
        return sum(
            (0 if factors and abs(n) == 1 else -(-n.bit_length() // 63))
            + sum(1 if isinstance(f, str) else f.left.symbols + f.right.symbols for f in factors)
            for factors, n in self.terms
        )

    @functools.cached_property
    def degree(self) -> int:
        """The most dims and numbers that it multiplies together, counted as in `symbols`."""
        degrees = (
            (abs(n) - 1).bit_length() // 63
            + sum(1 if isinstance(f, str) else max(f.left.degree, f.right.degree) for f in factors)
            for factors, n in self.terms
        )
        return max(degrees, default=0)

    @functools.cached_property
    def depth(self) -> int:
        """How deeply its opaque functions nest."""
        inner = (f for factors, _ in self.terms for f in factors if isinstance(f, Opaque))
        return max((1 + max(f.left.depth, f.right.depth) for f in inner), default=0)

    def __add__(self, other: Size | int) -> Size:
        return _added(self, other)

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size | int) -> Size:
        return self + -other

    def __mul__(self, other: Size | int) -> Size:
        return _multiplied(self, other)

    def __floordiv__(self, other: Size | int) -> Size:
        return apply("//", self, Size.of(other))

    def __mod__(self, other: Size | int) -> Size:
        return apply("%", self, Size.of(other))

    def evaluate(self, dims: Mapping[str, int]) -> int:
        total = 0
        for factors, term in self.terms:
            for factor in factors:
                term *= dims[factor] if isinstance(factor, str) else factor.evaluate(dims)
            total += term
        return total

    def is_at_least(self, other: Size | int) -> bool:
        """Whether `self >= other` follows from no dim being negative. False means unproved."""
        return _is_at_least(self, other)

    def spell(self, factor: Callable[[Factor], str]) -> str:
        text = ""
        for factors, n in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            words = [] if abs(n) == 1 and factors else [str(abs(n))]
            sign = (" - " if n < 0 else " + ") if text else "-" * (n < 0)
            text += sign + " * ".join([*words, *map(factor, factors)])
        return text or "0"

    def grouped(self) -> str:
        text = str(self)
        return text if self.dim or self.constant is not None else f"({text})"

    def __repr__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        match self.terms:
            case (((Opaque() as only,), 1),) if not only.function.isalpha():
                return str(only)[1:-1]
        return self.spell(str)


# A compilation asks for the same few sizes, sums and products again and again.
@functools.lru_cache(maxsize=1 << 14)
def _of(value: Factor | int) -> Size:
    if isinstance(value, int):
        return Size((((), int(value)),) if value else ())
    return Size((((value,), 1),))


@functools.lru_cache(maxsize=1 << 14)
def _added(left: Size, right: Size | int) -> Size:
    return _sum(left.terms + Size.of(right).terms)


@functools.lru_cache(maxsize=1 << 14)
def _multiplied(left: Size, right: Size | int) -> Size:
    return _sum((a + b, m * n) for a, m in left.terms for b, n in Size.of(right).terms)


def _sum(terms: Iterable[tuple[Product, int]]) -> Size:
    totals: dict[Product, int] = {}
    for factors, n in terms:
        factors = tuple(sorted(factors, key=str)) if len(factors) > 1 else factors
        totals[factors] = totals.get(factors, 0) + n
    return Size(tuple([(x, totals[x]) for x in sorted(totals, key=_texts) if totals[x]]))


@functools.lru_cache(maxsize=1 << 14)
def _texts(factors: Product) -> list[str]:
    return list(map(str, factors))


ZERO, ONE = Size.of(0), Size.of(1)
Shape: TypeAlias = tuple[Size, ...]


def bracketed(size: Size) -> Size:
    """As one factor, which no product multiplies out. Less can be proved about it then."""
    return Size.of(Opaque("//", size, ONE)) if len(size.terms) > 1 else size


def compact(shape: Shape) -> Shape:
    """The same sizes, in a form whose product has few terms."""
    terms = math.prod(len(size.terms) or 1 for size in shape)
    return tuple(map(bracketed, shape)) if terms > LONGEST_EXPANSION else shape


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, compact(tuple(sizes)), ONE)


@functools.lru_cache(maxsize=1 << 12)
def ceil_div(size: Size, divisor: Size | int) -> Size:
    """Exact where it provably can be, which keeps a size that is padded twice simple."""
    return size // divisor if size % divisor == ZERO else (size + divisor - 1) // divisor


def stretched(left: Size, right: Size) -> Size:
    """What two sizes broadcast to, given that they are equal or that one is 1."""
    first, second = sorted((left, right), key=lambda size: (size.constant is None, str(size)))
    if first.constant is not None or first == second:
        return second if first == ONE else first
    return Size.of(Opaque("stretched", first, second))


@functools.lru_cache(maxsize=1 << 14)
def apply(function: Function, left: Size, right: Size) -> Size:
    if left.constant is not None and right.constant is not None:
        return Size.of(FUNCTIONS[function](left.constant, right.constant))
    if function in ("//", "%"):
        if (quotient := _exact_quotient(left, right)) is not None:
            return quotient if function == "//" else ZERO
    elif left.is_at_least(right):
        return left if function == "maximum" else right
    elif right.is_at_least(left):
        return right if function == "maximum" else left
    return Size.of(Opaque(function, left, right))


def _exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    if dividend == divisor:
        return ONE
    if len(divisor.terms) != 1:
        return None
    needed, scale = Counter(divisor.terms[0][0]), divisor.terms[0][1]
    if any(n % scale or needed - Counter(factors) for factors, n in dividend.terms):
        return None
    return _sum((tuple((Counter(f) - needed).elements()), n // scale) for f, n in dividend.terms)


@functools.lru_cache(maxsize=4096)  # every variant of a spec asks for the same few proofs
def _is_at_least(high: Size, low: Size | int) -> bool:
    return _never_negative(high - low)


def _never_negative(size: Size) -> bool:
    if all(n > 0 and all(map(_factor_never_negative, factors)) for factors, n in size.terms):
        return True
    for factors, n in size.terms:
        match factors:
            case (Opaque("//", dividend, divisor),) if (step := divisor.constant or 0) > 0:
                # step * (dividend // step) lies between dividend - step + 1 and dividend.
                bound = dividend - step + 1 if n > 0 else dividend
                rest = size - Size.of(factors[0]) * n
                # A whole number above -1 is not negative, hence the slack of step - 1.
                return _never_negative(rest * step + bound * n + step - 1)
    return False


@functools.lru_cache(maxsize=4096)  # or a proof would take twice as long for each level of `//`
def _factor_never_negative(factor: Factor) -> bool:
    if isinstance(factor, str):
        return True
    sides = (_never_negative(side) for side in (factor.left, factor.right))
    return any(sides) if factor.function == "maximum" else all(sides)


def spell_shape(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"
