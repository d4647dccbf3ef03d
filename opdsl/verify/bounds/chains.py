"""Sums and products of a few tensors, which a kernel may group in any way."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, cast

import numpy as np

from opdsl.ir.nodes import Bindings, Node, Primitive
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import F64, Array, DType
from opdsl.numerics.rounding import Rounding
from opdsl.numerics.summation import cannot_round, epsilon, lowest_bits, rounding_error
from opdsl.verify.bounds.intervals import Bound, Site, numbers_of, rounded_ends

Range: TypeAlias = tuple[Array, Array]

# Up to this many operands, every grouping is tried. The work triples with each.
_MOST_TRIED = 4
_RECIPROCAL_EPSILONS = 2


@dataclass(frozen=True)
class Chain(Primitive):
    """The sum or product of its operands, with each step rounded to `dtype` or kept in f32."""

    is_pointwise = True
    operation: Literal["+", "*"]
    inverted: tuple[bool, ...]  # the operands that are subtracted, or divided by
    dtype: DType

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        steps = (np.add, np.subtract) if self.operation == "+" else (np.multiply, np.divide)
        result = np.array(float(self.operation == "*"))
        for held, operand, is_inverted in zip(operands, node.operands, self.inverted, strict=True):
            result = steps[is_inverted](result, numbers_of(held, operand.dtype))
        return narrow(result, node.dtype)


def any_grouping(site: Site) -> Bound:
    """Steps are rounded as if the exponent had no limit: a grouping that overflows is a fault."""
    chain = cast(Chain, site.node.primitive)
    invert = _negated if chain.operation == "+" else functools.partial(_reciprocal, site)
    terms = [
        invert(x) if is_inverted else x
        for x, is_inverted in zip(site.operands, chain.inverted, strict=True)
    ]
    ranges = [(x.ends[0], x.ends[-1]) for x in terms]
    units = sorted({site.precision.epsilon, max(site.precision.epsilon, epsilon(chain.dtype))})
    if len(terms) <= _MOST_TRIED:
        low, high = _tried(chain, ranges, units)
    else:
        low, high = (_long_sum if chain.operation == "+" else _long_product)(ranges, units[-1])
    common = site.common_error(terms) if chain.operation == "*" else max(x.common for x in terms)
    slack = site.precision.epsilon / 2 * np.maximum(np.abs(low), np.abs(high))
    slack = np.where((low == high) & (low == low.astype(np.float32)), 0, slack)
    return replace(site.exact, common=common).rounded(low - slack, high + slack)


def _negated(x: Bound) -> Bound:
    return Bound(F64, -x.numbers, (-x.ends[-1], -x.ends[0]), common=x.common)


def _reciprocal(site: Site, x: Bound) -> Bound:
    dtype, (low, high) = cast(Chain, site.node.primitive).dtype, (x.ends[0], x.ends[-1])
    slack = _RECIPROCAL_EPSILONS * site.precision.epsilon * np.sign(low)
    low, high = (np.where(low * high > 0, end, np.nan) for end in (low, high))
    ends = [(1 - slack) / high, (1 + slack) / low]
    if dtype.bits == 16:
        rounded = rounded_ends(ends, dtype, Rounding.RINT, saturate=False)
        ends += [np.where(np.isfinite(end), end, np.nan) for end in rounded]
    return Bound(F64, np.asarray(1 / x.numbers), common=x.common).spanning(ends)


def _hull(values: Iterable[Array]) -> Range:
    first, *others = values
    return functools.reduce(np.fmin, others, first), functools.reduce(np.fmax, others, first)


def _sum(a: Range, b: Range) -> Range:
    return a[0] + b[0], a[1] + b[1]


def _product(a: Range, b: Range) -> Range:
    return _hull(x * y for x in a for y in b)


def _kept_or_rounded(ends: Range, units: Sequence[float]) -> Range:
    low, high = ends
    for unit in units:
        fraction, exponent = np.frexp(low)
        low = np.fmin(low, np.ldexp(np.ceil(fraction * (2 / unit) - 0.5) * (unit / 2), exponent))
        fraction, exponent = np.frexp(high)
        high = np.fmax(high, np.ldexp(np.floor(fraction * (2 / unit) + 0.5) * (unit / 2), exponent))
    return low, high


def _tried(chain: Chain, terms: Sequence[Range], units: Sequence[float]) -> Range:
    """The range before the last rounding, from those of all smaller groups."""
    combine = _sum if chain.operation == "+" else _product
    groups = {frozenset([place]): term for place, term in enumerate(terms)}
    for size in range(2, len(terms) + 1):
        for group in map(frozenset, itertools.combinations(range(len(terms)), size)):
            halves = [part for part in groups if part < group and min(group) in part]
            ends = _hull(end for a in halves for end in combine(groups[a], groups[group - a]))
            if size < len(terms):
                ends = _kept_or_rounded(ends, units)
                if chain.operation == "*" and all(chain.inverted[place] for place in group):
                    divisor = _kept_or_rounded((1 / ends[1], 1 / ends[0]), units)
                    ends = _hull([*ends, *_kept_or_rounded(_hull(1 / x for x in divisor), units)])
            groups[group] = ends
    return groups[frozenset(range(len(terms)))]


def _long_sum(terms: Sequence[Range], unit: float) -> Range:
    low, high = functools.reduce(_sum, terms)
    total, count = (low + high) / 2, len(terms)
    mass, squares, lowest_bit = np.zeros(()), np.zeros(()), np.full((), np.inf)
    for term in terms:
        size = np.maximum(np.abs(term[0]), np.abs(term[1]))
        mass, squares = mass + size, squares + size**2
        lowest_bit = np.minimum(lowest_bit, lowest_bits(size))
    worst = (count - 2) * unit / 2 * (mass + np.abs(total)) / 2
    error = np.minimum(worst, rounding_error(unit, count, total, squares))
    error = np.where((low == high) & cannot_round(unit, total, mass, lowest_bit), 0, error)
    return low - error, high + error


def _long_product(terms: Sequence[Range], unit: float) -> Range:
    low, high = functools.reduce(_product, terms)
    share = (len(terms) - 2) * unit / 2
    return low - share * np.abs(low), high + share * np.abs(high)
