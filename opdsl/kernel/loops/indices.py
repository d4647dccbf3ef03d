"""Indices and addresses, which are `Size` polynomials with more symbols than dims.

`#K` is an axis, `@1` an index that depends on data, and `$row` a variable of the kernel.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opdsl.ir.sizes import (
    ONE,
    ZERO,
    Factor,
    Opaque,
    Shape,
    Size,
    apply,
    ceil_div,
    product,
    stretched,
)


@functools.lru_cache(maxsize=1 << 14)
def axes_in(size: Size) -> frozenset[str]:
    return frozenset(name for name in size.dims if name[0] == "#")


@functools.lru_cache(maxsize=1 << 14)
def variables_in(size: Size) -> frozenset[str]:
    return frozenset(name for name in size.dims if name[0] in "#@")


def is_known_to_host(size: Size) -> bool:
    """Whether it has none of the kernel's variables."""
    return all(name[0] != "$" for name in size.dims)


def total(sizes: Iterable[Size]) -> Size:
    return _total(*sizes)


@functools.lru_cache(maxsize=1 << 12)
def _total(*sizes: Size) -> Size:
    return Size(tuple(term for size in sizes for term in size.terms)) + 0


def row_major(shape: Sequence[Size]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def dot(index: Sequence[Size], strides: Sequence[Size]) -> Size:
    return total(at * stride for at, stride in zip(index, strides, strict=True))


def is_at_most(size: Size, limit: Size | int) -> Size:
    """1 if it is, and otherwise 0."""
    return ONE - smaller(larger(size - limit, 0), 1)


def rounded_up(size: Size, unit: int) -> Size:
    return ceil_div(size, unit) * unit


def smaller(a: Size | int, b: Size | int) -> Size:
    return apply("minimum", Size.of(a), Size.of(b))


def larger(a: Size | int, b: Size | int) -> Size:
    return apply("maximum", Size.of(a), Size.of(b))


@functools.lru_cache(maxsize=1 << 14)
def coefficient(size: Size, factor: Factor) -> Size:
    terms = ((list(factors), n) for factors, n in size.terms if factor in factors)
    return total(Size(((tuple(f for f in fs if f != factor), n),)) for fs, n in terms)


def quotients_in(size: Size) -> list[Opaque]:
    """The divisions that depend on an axis or on data, each after those inside it."""
    factors = dict.fromkeys(f for factors, _ in size.terms for f in factors)
    own = [f for f in factors if isinstance(f, Opaque) and variables_in(f.left)]
    return [each for outer in own for each in (*quotients_in(outer.left), outer)]


def substituted(size: Size, values: Mapping[Any, Size]) -> Size:
    own = [(x, new) for x, new in values.items() if not isinstance(x, str) or x in size.dims]
    return _substituted(size, *own) if own else size


@functools.lru_cache(maxsize=1 << 14)
def _substituted(size: Size, *changes: tuple[Factor, Size]) -> Size:
    values = dict(changes)

    def of(factor: Factor) -> Size:
        if factor in values:
            return values[factor]
        if isinstance(factor, str):
            return Size.of(factor)
        left, right = substituted(factor.left, values), substituted(factor.right, values)
        if (left, right) == (factor.left, factor.right):
            return Size.of(factor)
        if factor.function == "stretched":
            return stretched(left, right)
        return apply(factor.function, left, right)

    return total(product(map(of, factors)) * n for factors, n in size.terms)


@functools.lru_cache(maxsize=1 << 12)
def divided(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Long division of polynomials: the quotient, and the terms that are left over."""

    def rank(term: tuple[tuple[Factor, ...], int]) -> tuple[int, list[str]]:
        return len(term[0]), list(map(str, term[0]))

    if divisor == ZERO:
        return ZERO, dividend
    lead, scale = max(divisor.terms, key=rank)
    quotient = left_over = ZERO
    while dividend.terms:
        factors, n = term = max(dividend.terms, key=rank)
        is_number = not factors and divisor.constant is not None
        if Counter(lead) - Counter(factors) or (n % scale and not is_number) or not n // scale:
            left_over, dividend = left_over + Size((term,)), dividend - Size((term,))
        else:
            part = product(map(Size.of, (Counter(factors) - Counter(lead)).elements()))
            quotient += part * (n // scale)
            dividend -= part * (n // scale) * divisor
    return quotient, left_over


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    quotient, left_over = divided(dividend, divisor)
    return quotient if left_over == ZERO and divisor != ZERO else None


def by_variable(size: Size) -> tuple[dict[Factor, Size], Size]:
    """The coefficient of each axis, data-dependent index and quotient, and what remains."""
    factors = (f for factors, _ in size.terms for f in factors)
    varying = dict.fromkeys(f for f in factors if variables_in(Size.of(f)))
    fixed = tuple(term for term in size.terms if varying.keys().isdisjoint(term[0]))
    return {each: coefficient(size, each) for each in varying}, Size(fixed)


def broadcast_index(index: Shape, shape: Shape) -> Shape:
    kept = index[len(index) - len(shape) :]
    return tuple(ZERO if size == ONE else at for at, size in zip(kept, shape, strict=True))


def switch(length: Size) -> Size:
    """The stride of an axis that is stretched if its length is 1."""
    return smaller(length, 2) // 2


def is_switch(stride: Size) -> bool:
    match stride:
        case Size((((Opaque("//", Size((((Opaque("minimum", a, b),), 1),)), two),), 1),)):
            return two == Size.of(2) and two in (a, b)
    return False
