"""Error rules for the primitives that add or multiply many terms."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from opdsl.ir.blocks import extents, whole
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.indexing import Combine, Scatter
from opdsl.ir.primitives.reductions import Cumsum, GroupedMatmul, Matmul, Reduce, lines_of
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import Array
from opdsl.numerics.long_products import products_of
from opdsl.numerics.summation import (
    SPREAD,
    cannot_round,
    epsilon,
    lowest_bits,
    rounding_error,
    scaling_error,
)
from opdsl.verify.bounds.intervals import Bound, Parts, Site, numbers_of
from opdsl.verify.bounds.scans import Scans

# How many partial sums of a matmul are looked at, to find how large they get on the way.
_CHECKPOINTS = 8
# Most sums can round, and their first few terms show it.
_FIRST_TERMS = 8


def _unit(site: Site) -> float:
    return max(site.precision.epsilon, epsilon(site.node.dtype))


def _equal_terms_bias(site: Site, count: int | Array, total: Array, squares: Array) -> Array:
    """Equal terms round alike, so their errors add up in full."""
    are_equal = total**2 > 0.999 * count * squares
    return np.where(are_equal, count * site.precision.epsilon / 4 * np.abs(total), 0)


@dataclass(frozen=True)
class _Inherited:
    """The terms' own errors, summed.

    Errors may share a cause, as a row's do through its mean, and so add up in full. Only the
    rounding of each term to 16 bits is taken as independent. A common factor scales the total.
    """

    in_full: Array | float = 0
    noise: Array | float = 0
    noise_squares: Array | float = 0
    common: float = 0

    @staticmethod
    def of(terms: Bound, add: Callable[[Array, int], Array]) -> _Inherited:
        """`add` sums magnitudes, with any weights raised to a power."""
        if not terms.interval or not (radius := terms.radius).any():
            return _Inherited()
        if not (share := terms.grain + terms.common):
            return _Inherited(add(radius, 1))
        noise = np.where(radius > 0, share * np.abs(terms.numbers), 0)
        in_full = add(np.maximum(radius - noise, 0), 1)
        return _Inherited(in_full, add(noise, 1), add(noise**2, 2), terms.common)

    def __add__(self, more: _Inherited) -> _Inherited:
        return _Inherited(
            self.in_full + more.in_full,
            self.noise + more.noise,
            self.noise_squares + more.noise_squares,
            max(self.common, more.common),
        )

    def accumulated(self, running: Callable[[str, Array | float], Array]) -> _Inherited:
        return _Inherited(
            running("in full", self.in_full),
            running("noise", self.noise),
            running("noise squares", self.noise_squares),
            self.common,
        )

    def radius(self, total: Array) -> Array:
        scaled = self.common * np.nan_to_num(np.abs(total), posinf=0)
        independent = 2 * np.sqrt(self.noise_squares)
        return np.asarray(self.in_full + np.minimum(self.noise, independent + scaled))


def _around(golden: Bound, total: Array, radius: Array | float) -> Bound:
    if golden.dtype.is_float:
        return golden.rounded(total - radius, total + radius)
    return golden.spanning([golden.numbers - radius, golden.numbers + radius])


def _summed(golden: Bound, total: Array, inherited: Array, own: Array, exact_mass: Array) -> Bound:
    """`exact_mass` is NaN where adding the golden's terms can round."""
    if (is_exact := (inherited == 0) & (exact_mass >= 0)).any():
        own = np.where(is_exact, 0, own)
        golden = replace(golden, mass=np.where(is_exact, exact_mass, 0))
    return _around(golden, total, inherited + own)


def _exact_mass(site: Site, total: Array, mass: Array, lowest_bit: Array) -> Array:
    return np.where(cannot_round(_unit(site), total, mass, lowest_bit), mass, np.nan)


def _partial_sums(site: Site, scans: Scans, terms: Array) -> tuple[Array, Array]:
    """Along the last axis, and how far f32 strays from them.

    It is measured because terms far below the sum vanish from it, all in one direction.
    """
    sums = scans.of("exact", terms)
    if site.precision.epsilon < np.finfo(np.float32).eps:
        return sums, np.zeros_like(sums)
    strayed = np.abs(scans.of("rounded", terms.astype(np.float32)) - sums)
    return sums, np.where(np.isfinite(strayed), strayed, 0)


@dataclass
class _Tally:
    """All that the bound of a float sum needs to know of its terms."""

    count: int
    total: Array
    mass: Array
    squares: Array
    peak: Array
    strayed: Array
    lowest_bit: Array  # or a higher one, if even that lets the sum round

    @staticmethod
    def of(site: Site, lines: Array, scans: Scans) -> _Tally:
        sums, strayed = _partial_sums(site, scans, lines)
        total, mass = lines.sum(-1), np.abs(lines).sum(-1)
        lowest_bit = lowest_bits(lines[..., :_FIRST_TERMS]).min(-1)
        if cannot_round(_unit(site), total, mass, lowest_bit).any():
            lowest_bit = lowest_bits(lines).min(-1)
        squares, peak = np.square(lines).sum(-1), np.abs(sums).max(-1)
        return _Tally(lines.shape[-1], total, mass, squares, peak, strayed.max(-1), lowest_bit)

    def __add__(self, more: _Tally) -> _Tally:
        return _Tally(
            self.count + more.count,
            self.total + more.total,
            self.mass + more.mass,
            self.squares + more.squares,
            np.maximum(self.peak, more.peak),
            np.maximum(self.strayed, more.strayed),
            np.minimum(self.lowest_bit, more.lowest_bit),
        )


def _short_of_stalling(site: Site, bias: Array, mass: Array) -> Array:
    """A sum that has lost more than the cap's share of its terms is no honest one."""
    return np.asarray(np.minimum(bias, site.precision.ceiling * mass))


def _float_sum(site: Site, axes: tuple[int, ...], parts: Iterable[Bound]) -> Bound:
    scans, tallies, inherited = Scans(), list[_Tally](), _Inherited()
    for x in parts:
        tally = _Tally.of(site, lines_of(x.numbers, axes), scans)
        tallies = [tallies[0] + tally if tallies else tally]
        inherited += _Inherited.of(x, lambda errors, _: np.sum(errors, axes, keepdims=True))
    (t,) = tallies
    # Terms that differ by more than the sum's last digit do not round alike, however near they are.
    variance = t.squares / t.count - (t.total / t.count) ** 2
    are_apart = variance > (max(site.precision.epsilon, 2**-22 / t.count) * t.total) ** 2
    bias = np.where(are_apart, 0, _equal_terms_bias(site, t.count, t.total, t.squares))
    bias = np.maximum(2 * t.strayed, bias)
    own = rounding_error(_unit(site), t.count, t.peak, t.squares)
    own = own + _short_of_stalling(site, bias, t.mass)
    golden = Bound(site.node.dtype, narrow(t.total, site.node.dtype), terms=t.count)
    exact_mass = _exact_mass(site, t.total, t.mass, t.lowest_bit)
    return _summed(golden, t.total, inherited.radius(t.total), own, exact_mass)


def reduction(site: Site) -> Bound:
    primitive, (x,) = cast(Reduce, site.node.primitive), site.operands
    axes, is_float = primitive.axes, site.node.dtype.is_float
    if not (is_float or x.interval) or not x.held.size:
        return site.exact
    if primitive.combine in ("max", "min"):
        extreme = getattr(np, primitive.combine)
        return site.exact.spanning(extreme(end, axes, keepdims=True) for end in x.ends)
    if primitive.combine == "prod":
        total = products_of(lines_of(x.numbers, axes))
        radius = products_of(lines_of(np.abs(x.numbers) + x.radius, axes)) - np.abs(total)
        own = rounding_error(_unit(site), primitive.term_count(x.held.shape), total, 0 * total)
        return _around(site.exact, total, radius + is_float * own)
    if not is_float:
        return _around(site.exact, site.exact.numbers, np.sum(x.radius, axes, keepdims=True))
    return _float_sum(site, axes, [x])


def in_parts(site: Site, parts: Parts) -> Bound:
    """A reduction or matmul of terms that are too many to hold at once. `site` has no operands."""
    match site.node.primitive:
        case Matmul():
            return _product(site, parts)
        case Reduce("sum", axes) if site.node.dtype.is_float:
            return _float_sum(site, axes, (x for (x,) in parts))
    return in_two_steps(reduction, site, parts)


def in_two_steps(rule: Callable[[Site], Bound], site: Site, parts: Parts) -> Bound:
    """A reduction of each part, and then of their results."""
    node, axis = site.node, cast(Reduce, site.node.primitive).axes[0]
    results = [rule(replace(site, operands=part)) for part in parts]
    joined = Bound.combining(results, functools.partial(np.concatenate, axis=axis))
    again = Node(node.primitive, (node,), node.type)
    return rule(replace(site, node=again, operands=[joined]))


def running_sum(site: Site) -> Bound:
    """A named order gives the golden its bits, but a kernel may add in any."""
    axis, (x,) = cast(Cumsum, site.node.primitive).axis, site.operands
    if not (site.node.dtype.is_float or x.interval) or not x.held.size:
        return site.exact
    lines, scans = np.moveaxis(x.numbers, axis, -1), site.scans or Scans()
    sums, strayed = _partial_sums(site, scans, lines)
    total = np.moveaxis(sums, -1, axis)
    golden = Bound(site.node.dtype, narrow(total, site.node.dtype)) if site.scans else site.exact

    def running(name: str, errors: Array | float) -> Array:
        errors = np.moveaxis(errors + np.zeros(total.shape), axis, -1)
        return np.moveaxis(scans.of(name, errors), -1, axis)

    errors = _Inherited.of(x, lambda errors, _: errors)
    inherited = (errors.accumulated(running) if x.interval else errors).radius(total)
    if not site.node.dtype.is_float:
        return _around(golden, total, inherited)
    count, mass = scans.of("count", np.ones(lines.shape[-1])), scans.of("mass", np.abs(lines))
    peak = scans.of("peak", np.abs(sums), np.maximum)
    own = rounding_error(_unit(site), count, peak, scans.of("squares", lines**2))
    own += _short_of_stalling(site, 2 * scans.of("strayed", strayed, np.maximum), mass)
    exact_mass = _exact_mass(site, sums, mass, scans.of("bit", lowest_bits(lines), np.minimum))
    own, exact_mass = (np.moveaxis(each, -1, axis) for each in (own, exact_mass))
    return _summed(golden, total, inherited, own, exact_mass)


def matrix_product(site: Site) -> Bound:
    if not (site.node.dtype.is_float or site.inherits_error) or not site.operands[0].held.size:
        return site.exact
    return _product(site, [site.operands])


def _product(site: Site, parts: Parts) -> Bound:
    total, peak, squares, mass = np.zeros((4, *extents(site.block)))
    count, lowest_bit, of_left, of_right = 0, np.array(np.inf), _Inherited(), _Inherited()
    for left, right in parts:
        a, b = left.numbers, right.numbers
        count += a.shape[-1]
        for start in range(0, a.shape[-1], stride := a.shape[-1] // _CHECKPOINTS + 1):
            total += a[..., start : start + stride] @ b[..., start : start + stride, :]
            np.maximum(peak, np.abs(total), out=peak)
        errors = _errors_of_factors(left, right)
        of_left, of_right = of_left + errors[0], of_right + errors[1]
        squares += a**2 @ b**2
        first_bit = _lowest_bit(a[..., :_FIRST_TERMS], b[..., :_FIRST_TERMS, :])
        if cannot_round(_unit(site), total, np.sqrt(squares), first_bit).any():
            mass += np.abs(a) @ np.abs(b)
            lowest_bit = np.minimum(lowest_bit, _lowest_bit(a, b))
        else:
            mass += np.nan
    golden = site.exact if site.operands else Bound(site.node.dtype, narrow(total, site.node.dtype))
    inherited = of_left.radius(total) + of_right.radius(total)
    if not site.node.dtype.is_float:
        return _around(golden, total, inherited)
    own = rounding_error(_unit(site), count, peak, squares)
    own += _short_of_stalling(site, _equal_terms_bias(site, count, total, squares), np.abs(total))
    exact_mass = _exact_mass(site, total, mass, lowest_bit)
    return _summed(replace(golden, terms=count), total, inherited, own, exact_mass)


def _errors_of_factors(left: Bound, right: Bound) -> tuple[_Inherited, _Inherited]:
    return (
        _Inherited.of(left, lambda errors, n: errors @ (np.abs(right.numbers) + right.radius) ** n),
        _Inherited.of(right, lambda errors, n: np.abs(left.numbers) ** n @ errors),
    )


def _lowest_bit(a: Array, b: Array) -> Array:
    """No product of a row of `a` and a column of `b` has a lower one."""
    rows, columns = lowest_bits(a).min(-1, keepdims=True), lowest_bits(b).min(-2, keepdims=True)
    return np.asarray(rows * columns)


def grouped_product(site: Site) -> Bound:
    """Each group's rows are a matrix product, and those after the last group are exactly 0."""
    node, (a, b, ends) = site.node, site.operands
    primitive = cast(GroupedMatmul, node.primitive)
    parts, done = [], 0
    for group, rows in primitive.runs(ends.held, site.block[0], site.bindings.sizes(node.shape)[0]):
        parts.append(_of_one_group(site, a.at((rows,)), b.at((slice(group, group + 1),))))
        done = rows.stop
    rest = np.zeros((1, len(a.held) - done, b.held.shape[-1]), node.dtype.carrier)
    return Bound.combining([*parts, Bound(node.dtype, rest)], lambda x: np.concatenate(x, 1)[0])


def split_product(site: Site) -> Bound:
    node, (a, b, ends) = site.node, site.operands
    primitive = cast(GroupedMatmul, node.primitive)
    spans = itertools.starmap(slice, primitive.spans(ends.held, len(b.held))[site.block[0]])
    parts = [_of_one_group(site, a.at((slice(None), terms)), b.at((terms,))) for terms in spans]
    return replace(Bound.combining(parts, np.stack), terms=max(part.terms for part in parts))


def _of_one_group(site: Site, a: Bound, b: Bound) -> Bound:
    one = Node(Matmul(site.node.dtype), site.node.operands[:2], site.node.type)
    block = whole((*b.held.shape[:-2], len(a.held), b.held.shape[-1]))
    return matrix_product(replace(site, node=one, block=block, operands=[a, b]))


def merged_error(site: Site, operation: str) -> Array | float:
    """What a kernel may add by merging this step into the sum before it.

    It may start the accumulator from an addend, as it does from a matmul's bias, or scale the terms
    in place of the sum. A sum that could not round by itself then can.
    """
    unit, error = site.precision.epsilon, np.zeros(())
    for x, other in (site.operands, site.operands[::-1])[: 1 if operation == "/" else 2]:
        if not x.terms or (x.mass is None and (other.terms or operation in ("*", "/"))):
            continue
        size = np.nan_to_num(np.abs(other.numbers), posinf=0)
        mass, lowest_bit = 0 if x.mass is None else x.mass, lowest_bits(size)
        if operation in ("*", "/"):
            pairwise = scaling_error(unit, x.terms, mass)
            scaled = pairwise * size if operation == "*" else pairwise / size
            error = error + np.where((size == 0) | (lowest_bit == size), 0, scaled)
            continue
        lowest_bit = np.minimum(lowest_bit, lowest_bits(x.numbers))
        stays_exact = (mass > 0) & cannot_round(unit, mass + size, mass + size, lowest_bit)
        started = unit * (SPREAD * math.sqrt(x.terms) * size + mass)
        error = error + np.where(stays_exact, 0, started)
    return error


def scattered(site: Site) -> Bound:
    """Values that meet at one place may do so in any order."""
    primitive, (into, index, values) = cast(Scatter, site.node.primitive), site.operands
    rounds = site.node.dtype.is_float and primitive.combine in (Combine.SUM, Combine.PROD)
    if not (rounds or site.inherits_error):
        return site.exact
    size = into.held.shape[primitive.axis]
    positions = [primitive.nearest(end, size) for end in index.ends]

    def gathered(
        start: Array, amounts: Array, at: Array = index.held, combine: np.ufunc = np.add
    ) -> Array:
        total = np.array(start, np.float64).ravel()
        combine.at(total, *primitive.spread(start, at, amounts))
        return total.reshape(start.shape)

    nothing = np.zeros(into.held.shape)
    total = site.exact.numbers
    count = gathered(nothing, np.ones(values.held.shape))
    if primitive.combine is Combine.SUM:
        sizes = np.abs(values.numbers)
        radius = gathered(into.radius, values.radius)
        for at in positions if index.interval else ():
            radius += gathered(nothing, np.where(positions[0] != positions[-1], sizes, 0), at)
        if not rounds:
            return _around(site.exact, total, radius)
        own = rounding_error(_unit(site), count, total, gathered(into.numbers**2, sizes**2))
        lowest_bit = gathered(lowest_bits(into.numbers), lowest_bits(sizes), combine=np.minimum)
        exact_mass = _exact_mass(site, total, gathered(np.abs(into.numbers), sizes), lowest_bit)
        return _summed(site.exact, total, radius, own, exact_mass)
    outcomes = [
        numbers_of(site.evaluate(into.held_ends[end], at, values.held_ends[end]), into.dtype)
        for end in (0, -1)
        for at in positions
    ]
    low, high = site.exact.spanning(outcomes).ends
    if not rounds:
        return site.exact.spanning([low, high])
    slack = rounding_error(_unit(site), count, total, nothing)
    return site.exact.rounded(low - slack, high + slack)
