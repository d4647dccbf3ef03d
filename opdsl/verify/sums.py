"""Error rules for the primitives that add or multiply many terms.

Each addition rounds the partial sum, by a standard deviation of 0.21 epsilon of it on average.
Those errors are as good as independent, so n of them grow with the root of n.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from opdsl.ir.nodes import Bindings, Node
from opdsl.ir.primitives.indexing import Combine, Scatter
from opdsl.ir.primitives.reductions import Cumsum, Matmul, Reduce
from opdsl.numerics.dtypes import Array
from opdsl.verify.bounds import Bound, Site, epsilon, numbers_of

# In epsilons: seven standard deviations, which no element in billions passes by chance.
SPREAD = 1.5
# How many partial sums of a matmul are looked at, to find how large they get on the way.
_CHECKPOINTS = 8


def term_count(node: Node, bindings: Bindings) -> int:
    """The length of the longest sum in a node's result; 1 if it is no sum."""
    match node.primitive:
        case Matmul():
            return bindings.sizes(node.operands[0].shape)[-1]
        case Cumsum(axis=axis):
            return bindings.sizes(node.shape)[axis]
        case Reduce("sum", axes):
            return math.prod(bindings.sizes(node.operands[0].shape[axis] for axis in axes))
    return 1


def _rounding(site: Site, count: int | Array, peak: Array, squares: Array) -> Array:
    """For partial sums up to `peak` in the written order. In others they wander by `squares`."""
    unit = max(site.precision.epsilon, epsilon(site.node.dtype))
    return np.asarray(SPREAD * unit * np.sqrt(count * (peak**2 + squares)))


def _drift(site: Site, count: int | Array, total: Array, squares: Array) -> Array:
    """Equal terms round alike, so their errors add up in full."""
    are_equal = total**2 > 0.999 * count * squares
    return np.where(are_equal, count * site.precision.epsilon / 4 * np.abs(total), 0)


def _inherited(terms: Bound, add: Callable[[Array, int], Array]) -> Array | float:
    """The terms' own errors. `add` sums magnitudes, with any weights raised to a power.

    Errors may share a cause, as a row's do through its mean, and so add up in full. Only the
    rounding of each term to 16 bits is taken as independent.
    """
    if not terms.interval or not (radius := terms.radius).any():
        return 0
    if not terms.grain:
        return add(radius, 1)
    noise = np.where(radius > 0, terms.grain * np.abs(terms.numbers), 0)
    independent = np.minimum(add(noise, 1), 2 * np.sqrt(add(noise**2, 2)))
    return np.asarray(add(np.maximum(radius - noise, 0), 1) + independent)


def _around(site: Site, total: Array, radius: Array | float, terms: int = 0) -> Bound:
    if site.node.dtype.is_float:
        return site.rounded(total - radius, total + radius, terms=terms)
    wrapped = site.exact.numbers
    return site.exact.spanning([wrapped - radius, wrapped + radius])


def _running(site: Site, terms: Array) -> tuple[Array, Array]:
    """The running sums along the last axis, and how far adding in turn strays from them.

    That is measured, because terms far below the sum vanish from it, all in one direction.
    """
    sums = np.cumsum(terms, -1)
    if site.precision.epsilon < np.finfo(np.float32).eps:
        return sums, np.zeros_like(sums)
    strayed = np.abs(np.cumsum(terms, -1, np.float32) - sums)
    return sums, np.where(np.isfinite(strayed), strayed, 0)


def reduction(site: Site) -> Bound:
    primitive, (x,) = cast(Reduce, site.node.primitive), site.operands
    axes, is_float = primitive.axes, site.node.dtype.is_float
    if not (is_float or x.interval) or not x.held.size:
        return site.exact
    if primitive.combine in ("max", "min"):
        extreme = getattr(np, primitive.combine)
        return site.exact.spanning(extreme(end, axes, keepdims=True) for end in x.ends)
    numbers, count = x.numbers, math.prod(x.held.shape[axis] for axis in axes)
    if primitive.combine == "prod":
        total = np.prod(numbers, axes, keepdims=True)
        radius = np.prod(np.abs(numbers) + x.radius, axes, keepdims=True) - np.abs(total)
        return _around(site, total, radius + is_float * _rounding(site, count, total, 0 * total))

    total = np.sum(numbers, axes, keepdims=True)
    radius = _inherited(x, lambda errors, _: np.sum(errors, axes, keepdims=True))
    if is_float:
        lines = np.moveaxis(numbers, axes, range(-len(axes), 0)).reshape(*total.shape, count)
        sums, strayed = _running(site, lines)
        squares = np.sum(lines**2, -1)
        radius = radius + _rounding(site, count, np.abs(sums).max(-1), squares)
        radius = radius + np.maximum(2 * strayed.max(-1), _drift(site, count, total, squares))
    return _around(site, total, radius, count)


def running_sum(site: Site) -> Bound:
    """A named order gives the golden its bits, but a kernel may add in any."""
    axis, (x,) = cast(Cumsum, site.node.primitive).axis, site.operands
    if not (site.node.dtype.is_float or x.interval):
        return site.exact
    lines = np.moveaxis(x.numbers, axis, -1)
    sums, strayed = _running(site, lines)
    radius = _inherited(x, lambda errors, _: np.cumsum(errors, axis))
    if site.node.dtype.is_float:
        count = np.arange(1, lines.shape[-1] + 1)
        peak = np.maximum.accumulate(np.abs(sums), -1)
        own = _rounding(site, count, peak, np.cumsum(lines**2, -1))
        radius = radius + np.moveaxis(own + 2 * np.maximum.accumulate(strayed, -1), -1, axis)
    return _around(site, np.moveaxis(sums, -1, axis), radius)


def matrix_product(site: Site) -> Bound:
    left, right = site.operands
    if not (site.node.dtype.is_float or site.inherits_error):
        return site.exact
    a, b = left.numbers, right.numbers
    radius = _inherited(left, lambda errors, power: errors @ (np.abs(b) + right.radius) ** power)
    radius = radius + _inherited(right, lambda errors, power: np.abs(a) ** power @ errors)
    count = a.shape[-1]
    total, peak = np.zeros((2, *site.exact.held.shape))
    for start in range(0, count, stride := count // _CHECKPOINTS + 1):
        total += a[..., start : start + stride] @ b[..., start : start + stride, :]
        np.maximum(peak, np.abs(total), out=peak)
    if site.node.dtype.is_float:
        squares = a**2 @ b**2
        radius = radius + _rounding(site, count, peak, squares)
        radius = radius + _drift(site, count, total, squares)
    return _around(site, total, radius, count)


def scattered(site: Site) -> Bound:
    """Values that meet at one place may do so in any order."""
    primitive, (into, index, values) = cast(Scatter, site.node.primitive), site.operands
    rounds = site.node.dtype.is_float and primitive.combine in (Combine.SUM, Combine.PROD)
    if not (rounds or site.inherits_error):
        return site.exact
    size = into.held.shape[primitive.axis]
    positions = [np.clip(end, -size, size - 1).astype(np.intp) for end in index.ends]

    def gathered(start: Array, amounts: Array, at: Array = index.held) -> Array:
        grid: list[Array] = list(np.indices(start.shape, sparse=True))
        grid[primitive.axis] = at
        *grid, amounts = np.broadcast_arrays(*grid, amounts)
        total = np.array(start, np.float64)
        np.add.at(total, tuple(grid), amounts)
        return total

    nothing = np.zeros(into.held.shape)
    total = site.exact.numbers
    count = gathered(nothing, np.ones(values.held.shape))
    if primitive.combine is Combine.SUM:
        sizes = np.abs(values.numbers)
        radius = gathered(into.radius, values.radius)
        for at in positions if index.interval else ():
            radius += gathered(nothing, np.where(positions[0] != positions[-1], sizes, 0), at)
        if rounds:
            radius += _rounding(site, count, total, gathered(into.numbers**2, sizes**2))
        return _around(site, total, radius)
    outcomes = [
        numbers_of(site.evaluate(into.held_ends[end], at, values.held_ends[end]), into.dtype)
        for end in (0, -1)
        for at in positions
    ]
    low, high = site.exact.spanning(outcomes).ends
    slack = _rounding(site, count, total, nothing) if rounds else 0
    return site.rounded(low - slack, high + slack) if rounds else site.exact.spanning([low, high])
