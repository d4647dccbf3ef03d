"""Finds the dims that give sizes their values."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from opdsl.ir.primitives.sources import RELATIONS, Relation
from opdsl.ir.sizes import Factor, Size
from opdsl.support.limits import MOST_ELEMENTS

Equation: TypeAlias = tuple[Size, int]

_MOST_TRIED = 1 << 16  # of the values that a rounded size leaves for a dim


def solve(
    equations: Sequence[Equation], known: Mapping[str, int], relations: Sequence[Relation] = ()
) -> dict[str, int]:
    """`known`, and each dim that has only one possible value. No conflict is looked for.

    Where a size is rounded, `relations` choose among the values: `K // 2` needs `K % 2 == 0`.
    """
    dims = dict(known)
    for size, value in equations:
        if size.dim:
            dims.setdefault(size.dim, value)
    while found := next(filter(None, (_solved(each, dims, relations) for each in equations)), None):
        dims |= found
    return dims


def _solved(
    equation: Equation, dims: Mapping[str, int], relations: Iterable[Relation]
) -> dict[str, int] | None:
    if len(unknown := equation[0].dims - dims.keys()) != 1:
        return None
    (dim,) = unknown
    roots: Sequence[int] = _roots(equation, dim, dims)
    if 1 < len(roots) <= _MOST_TRIED:
        about = [r for r in relations if (r.left.dims | r.right.dims) - dims.keys() == unknown]
        allowed = (root for root in roots if _all_hold(about, {**dims, dim: root}))
        roots = list(itertools.islice(allowed, 2))
    return {dim: roots[0]} if len(roots) == 1 else None


def _roots(equation: Equation, dim: str, dims: Mapping[str, int]) -> range:
    """By bisection, so there are none for a size that may both rise and fall."""
    size, value = equation
    if len(trends := _trends(size, dim)) > 1:
        return range(0)
    (sign,) = trends

    def rising(root: int) -> float:
        try:
            return sign * size.evaluate({**dims, dim: root})
        except ZeroDivisionError:
            return float("-inf")

    every = range(MOST_ELEMENTS)
    wanted: float = sign * value
    first = bisect.bisect_left(every, wanted, key=rising)
    return every[first : bisect.bisect_right(every, wanted, first, key=rising)]


def _trends(size: Size, dim: str) -> set[int]:
    """1 if it may rise with the dim, and -1 if it may fall, given that no factor is negative."""
    return {
        trend if n > 0 else -trend
        for factors, n in size.terms
        for factor in factors
        for trend in _factor_trends(factor, dim)
    }


def _factor_trends(factor: Factor, dim: str) -> set[int]:
    if isinstance(factor, str):
        return {1} if factor == dim else set()
    left, right = _trends(factor.left, dim), _trends(factor.right, dim)
    if factor.function == "%":
        return {1, -1} if left or right else set()
    return left | ({-trend for trend in right} if factor.function == "//" else right)


def _all_hold(relations: Iterable[Relation], dims: Mapping[str, int]) -> bool:
    try:
        return all(
            RELATIONS[r.relation](r.left.evaluate(dims), r.right.evaluate(dims)) for r in relations
        )
    except ZeroDivisionError:
        return False
