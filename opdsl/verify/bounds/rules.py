"""The error rule of each primitive: from its operands' bounds, the bound of its result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import numpy as np

from opdsl.ir.nodes import Bindings, Node, Primitive
from opdsl.ir.primitives import (
    elementwise,
    indexing,
    iteration,
    loops,
    movement,
    reductions,
    scans,
    sources,
)
from opdsl.numerics.dtypes import BOOL, F32, Array
from opdsl.numerics.rounding import Rounding
from opdsl.numerics.summation import SPREAD
from opdsl.verify.bounds import sums, turns
from opdsl.verify.bounds.chains import Chain, any_grouping
from opdsl.verify.bounds.intervals import (
    Bound,
    Parts,
    Picks,
    Site,
    least_normal,
    numbers_of,
    past_ties,
    rounded_ends,
)
from opdsl.verify.bounds.marks import Either, Gelu, Rounded, Search

Rule: TypeAlias = Callable[[Site], Bound]


@dataclass(frozen=True)
class Accuracy:
    """How far a kernel's float operation may be from the true result, in working epsilons."""

    relative: float = 0
    absolute: float = 0  # where the usual formula cancels, as `1 - erf(x)` does
    turns: tuple[float, ...] = ()  # where the function turns round, or its domain ends
    magnified: float = 0  # of an exponent that is rounded first, as in exp(y * log(x))


_FUNCTION = Accuracy(4)
_CANCELLING = Accuracy(4, absolute=2)
_LOGARITHM = Accuracy(4, turns=(0,))
ACCURACIES = {
    **dict.fromkeys(("negative", "maximum", "minimum"), Accuracy()),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "%", "fmod"), Accuracy()),
    "abs": Accuracy(turns=(0,)),
    "+": Accuracy(0.5),
    "-": Accuracy(0.5),
    "*": Accuracy(1),  # twice its own rounding, so that a product may be regrouped
    "/": Accuracy(3),  # a reciprocal, and a product with it
    "sqrt": Accuracy(2, turns=(0,)),
    "**": Accuracy(4, turns=(0,), magnified=4),
    "exp": Accuracy(4, magnified=0.75),  # as 2 ** (x * log2(e))
    **dict.fromkeys(("tan", "arctan", "arctan2", "cosh"), _FUNCTION),
    **dict.fromkeys(("log", "log2", "log10"), _LOGARITHM),
    **dict.fromkeys(("expm1", "sin", "cos", "sinh", "tanh", "arcsinh", "erf"), _CANCELLING),
    **dict.fromkeys(("log1p", "arcsin", "arccos"), Accuracy(4, absolute=2, turns=(-1, 1))),
    **dict.fromkeys(("arccosh", "arctanh"), Accuracy(4, absolute=2, turns=(-1, 1))),
    "erfc": Accuracy(4, absolute=6),
    **dict.fromkeys(("lgamma", "digamma"), Accuracy(8, absolute=8)),
}
CORRECTLY_ROUNDED = ("+", "-", "*")


def _exact(site: Site) -> Bound:
    return site.exact


def _corners(site: Site) -> Bound:
    """For integers and bits: the primitive itself, at the ends of its operands."""
    if not site.inherits_error:
        return site.exact
    corners = itertools.product(*(operand.held_ends for operand in site.operands))
    return site.exact.spanning(numbers_of(site.evaluate(*at), site.node.dtype) for at in corners)


def _arithmetic(site: Site) -> Bound:
    if not site.node.dtype.is_float:
        return _corners(site)
    name = cast(elementwise.Elementwise, site.node.primitive).operation
    accuracy, operands = ACCURACIES[name], site.operands
    low, high = _range(name, accuracy, operands)
    unit, size = site.precision.epsilon, np.maximum(np.abs(low), np.abs(high))

    relative: Array | float = accuracy.relative * unit
    absolute: Array | float = accuracy.absolute * unit
    if accuracy.magnified:
        magnifying = np.nan_to_num(np.abs(np.log(size)), posinf=0)
        relative = relative + accuracy.magnified * unit * magnifying
    if name in CORRECTLY_ROUNDED and unit == np.finfo(np.float32).eps:
        relative = np.where((low == high) & (low == low.astype(np.float32)), 0, relative)
    if name in ("+", "-", "*", "/"):
        absolute = sums.merged_error(site, name)

    low, high = _lowered(site, low, relative), -_lowered(site, -high, relative)
    whole = (operand for operand in operands if operand.held.size == site.exact.held.size)
    golden = replace(site.exact, common=max(operand.common for operand in operands))
    if name in ("+", "-"):
        golden = replace(golden, terms=sum(operand.terms for operand in operands))
    elif name in ("*", "/"):
        grain = sum(operand.grain for operand in whole) if name == "*" else 0
        golden = replace(golden, grain=grain, common=site.common_error(operands))
    return golden.rounded(low - absolute, high + absolute)


def _range(name: str, accuracy: Accuracy, operands: Sequence[Bound]) -> tuple[Array, Array]:
    """The least and greatest true result over the operands' intervals."""
    ends = [list(operand.ends) for operand in operands]
    if interval := operands[0].interval:
        ends[0] += [np.clip(turn, *interval) for turn in accuracy.turns]
    if name == "rint" and operands[0].interval:
        ends[0] = past_ties(ends[0])
    compute = elementwise.OPERATIONS[name].compute
    results = (np.asarray(compute(*corner)) for corner in itertools.product(*ends))
    low = high = next(results)
    for result in results:
        low, high = np.fmin(low, result), np.fmax(high, result)
    if name == "/" and (divisor := operands[1].interval):
        has_pole = (divisor[0] < 0) & (divisor[1] > 0)
        low, high = np.where(has_pole, -np.inf, low), np.where(has_pole, np.inf, high)
    return np.asarray(low), np.asarray(high)


def _lowered(site: Site, end: Array, relative: Array | float) -> Array:
    """`end` less its share of error. A subnormal result may be flushed to zero."""
    tiny = least_normal(site.node.dtype if site.node.dtype.bits > 32 else F32)
    lowered = end - relative * np.maximum(np.abs(end), tiny)
    lowered = np.where((end > 0) & (lowered < tiny) & (relative > 0), 0, lowered)
    return np.where(np.isfinite(end) & (end != 0), lowered, end)


def _comparison(site: Site, ceiling: float | None = None) -> Bound:
    left, right = site.operands
    if not site.inherits_error or left is right:
        return site.exact
    a, b = (x.credible(ceiling or site.precision.ceiling).ends for x in (left, right))
    relation = sources.RELATIONS[cast(elementwise.Compare, site.node.primitive).relation]
    least, most = a[0] - b[-1], a[-1] - b[0]
    is_open = least < most
    outcomes = (relation(gap, 0) for gap in (least, most, np.clip(0, least, most)))
    return site.exact.spanning(np.where(is_open, each, site.exact.held) for each in outcomes)


def _conversion(site: Site) -> Bound:
    """Exact for a value that was only moved. A computed one may round either way at a tie."""
    primitive, (x,) = cast(elementwise.Cast, site.node.primitive), site.operands
    target, mode, saturate = primitive.dtype, primitive.round, primitive.saturate
    picks = tuple(
        each if each.labels is None else replace(each, labels=site.evaluate(each.labels))
        for each in x.picks
    )
    exact = replace(site.exact, picks=picks)
    if not x.interval:
        return exact
    if not primitive.loses_values(site.node):
        return replace(x, dtype=target, held=exact.held, picks=picks)
    if target is BOOL:
        return exact.spanning(each != 0 for each in (*x.interval, np.clip(0, *x.interval)))
    if not x.dtype.is_float:
        return _corners(site)
    if target.is_float and target.bits >= 16 and mode in (Rounding.RINT, Rounding.ROUND):
        ends = [np.clip(end, target.min, target.max) if saturate else end for end in x.interval]
        slack = site.precision.epsilon / 2 if target is F32 else 0
        low, high = _lowered(site, ends[0], slack), -_lowered(site, -ends[1], slack)
        is_kept = target is F32  # so that a sum can still start from what is added to it
        summed = replace(site.exact, terms=x.terms, mass=x.mass) if is_kept else site.exact
        return replace(summed, common=x.common).rounded(low, high)
    return exact.spanning(rounded_ends(x.interval, target, mode, saturate))


def _moved(
    site: Site, steering: int | None = None, ways: Sequence[Array | None] = (None,)
) -> Bound:
    """Bounds move with their elements. The operand `steering` says how, in any of `ways`."""
    moving = [x for place, x in enumerate(site.operands) if place != steering]

    def move(arrays: list[Array], way: Array | None) -> Array:
        if steering is not None:
            arrays.insert(steering, site.operands[steering].held if way is None else way)
        return site.evaluate(*arrays)

    picks = []
    for owner in moving:
        for each in owner.picks:
            slots = [each.slots if x is owner else np.zeros(x.held.shape, int) for x in moving]
            picks.append(replace(each, slots=move(slots, None)))
    repeats = site.exact.held.size > sum(x.held.size for x in moving)
    result = replace(
        site.exact,
        grain=0 if repeats else max(x.grain for x in moving),
        common=max(x.common for x in moving),
        terms=max(x.terms for x in moving),
        picks=tuple(picks),
    )
    if any(x.mass is not None for x in moving):
        masses = [np.zeros(x.held.shape) if x.mass is None else x.mass for x in moving]
        result = replace(result, mass=move(masses, None))
    if not site.inherits_error:
        return result
    return result.spanning(
        move([x.ends[end] for x in moving], way) for end in (0, -1) for way in ways
    )


def _selection(site: Site) -> Bound:
    return _moved(site, 0, site.operands[0].held_ends)


def _gathering(site: Site) -> Bound:
    gather, (table, index) = cast(indexing.Gather, site.node.primitive), site.operands
    axis = gather.axis
    result = _moved(site, 1, [gather.nearest(end, table.held.shape[axis]) for end in index.ends])
    for each in index.picks:
        keys = each.keys.held.shape
        is_aligned = each.axis == axis and table.held.shape == keys and each.labels is None
        if is_aligned and not table.interval and each.slots.shape == result.held.shape:
            result = replace(result, picks=(*result.picks, replace(each, labels=table.held)))
    return result


def _ranked(site: Site, keys: Bound, axis: int) -> Bound:
    """A result of indices along `axis`. Bools are sorted for the sake of a stable order."""
    if keys.dtype is BOOL:
        return site.exact
    shape, index = keys.held.shape, site.exact.held
    grid: list[Array] = list(np.indices(shape, sparse=True))
    grid[axis] = index if index.ndim == len(shape) else np.expand_dims(index, axis)
    slots = np.ravel_multi_index(grid, shape).reshape(index.shape) + 1
    return replace(site.exact, picks=(Picks(keys.credible(site.precision.ceiling), axis, slots),))


def _ordering(site: Site) -> Bound:
    return _ranked(site, site.operands[0], cast(indexing.Argsort, site.node.primitive).axis)


def _search(site: Site) -> Bound:
    axis, keys = cast(Search, site.node.primitive).axis, site.operands[1]
    return _ranked(site, keys, axis % keys.held.ndim)


def _gelu(site: Site) -> Bound:
    """Kernels write `1 + erf` or `1 + tanh`, which cancel where the library's forms do not."""
    body, x = site.operands
    slack = 2 * site.precision.epsilon * np.nan_to_num(np.abs(x.numbers), posinf=0)
    return site.exact.rounded(body.ends[0] - slack, body.ends[-1] + slack)


def _either(site: Site) -> Bound:
    written, other = site.operands
    ends = (np.where(np.isfinite(end), end, np.nan) for end in other.ends)
    common = max(written.common, other.common)
    return replace(written, common=common).spanning([*written.ends, *ends])


def _surely_rounded(site: Site) -> Bound:
    return site.exact.spanning(
        site.evaluate(end.astype(np.float32)) for end in site.operands[0].ends
    )


RULES: dict[type[Primitive], Rule] = {
    sources.Tensor: _exact,
    sources.Attribute: _exact,
    sources.Constant: _exact,
    sources.Relation: _exact,
    sources.Iota: _exact,
    sources.RandomBits: _exact,
    elementwise.Elementwise: _arithmetic,
    elementwise.Compare: _comparison,
    elementwise.Where: _selection,
    elementwise.Cast: _conversion,
    elementwise.Bitcast: _corners,
    movement.View: _corners,
    movement.Reshape: _moved,
    movement.Transpose: _moved,
    movement.Broadcast: _moved,
    movement.Expand: _moved,
    movement.Windows: _moved,
    movement.Pad: _moved,
    movement.Insert: _moved,
    movement.Slice: _moved,
    movement.Concat: _moved,
    reductions.Reduce: sums.reduction,
    reductions.Cumsum: sums.running_sum,
    reductions.Matmul: sums.matrix_product,
    reductions.GroupedMatmul: sums.grouped_product,
    reductions.SplitMatmul: sums.split_product,
    indexing.SearchSorted: _corners,
    indexing.GroupOfRows: _corners,
    indexing.Gather: _gathering,
    indexing.Scatter: sums.scattered,
    indexing.Argsort: _ordering,
    loops.Loop: turns.unrounded,
    scans.Scan: turns.unrounded,
    iteration.Result: turns.unrounded,
    turns.Measured: turns.as_measured,
    Search: _search,
    Gelu: _gelu,
    Rounded: _surely_rounded,
    Either: _either,
    Chain: any_grouping,
}
# The primitives that change no bit of an element.
MOVING = {kind for kind, rule in RULES.items() if rule in (_exact, _moved, _selection, _gathering)}


def data_operands(node: Node) -> Sequence[Node]:
    """Without conditions and indices, unless they have the dtype of the data."""
    if type(node.primitive) in MOVING or isinstance(node.primitive, indexing.Scatter):
        return [operand for operand in node.operands if operand.dtype is node.dtype]
    return node.operands


def sure_ulps(nodes: Sequence[Node], bindings: Bindings) -> int:
    """An error that the last few of these operations allow in every element, whatever the data."""
    sure: dict[Node, float] = {}
    for node in nodes:
        inherited = [sure[operand] for operand in data_operands(node)]
        sure[node] = _sure_epsilons(node, inherited, bindings) if node.dtype.bits >= 32 else 0
    return int(sure[nodes[-1]])


def _sure_epsilons(node: Node, inherited: Sequence[float], bindings: Bindings) -> float:
    match node.primitive:
        case elementwise.Elementwise("*" | "/" as name):  # a product may be exact
            return sum(inherited) + (ACCURACIES[name].relative if name == "/" else 0)
        case elementwise.Elementwise(name) if node.dtype.is_float:
            return ACCURACIES[name].relative // 1
        case reductions.Matmul() | reductions.GroupedMatmul() | reductions.Reduce("sum") if (
            node.dtype.is_float
        ):
            # A sum of exact terms may be exact too.
            return SPREAD * math.sqrt(reductions.term_count(node, bindings)) * any(inherited)
    return min(inherited, default=0) if type(node.primitive) in MOVING else 0


class ErrorRules:
    """What a `Propagation` carries bounds by."""

    def of_block(self, site: Site) -> Bound:
        return RULES[type(site.node.primitive)](site)

    def of_parts(self, site: Site, parts: Parts) -> Bound:
        return sums.in_parts(site, parts)


class Guarded(ErrorRules):
    """Notes whether a comparison was held to its golden, for its operands' bounds say nothing."""

    has_held_a_comparison = False

    def of_block(self, site: Site) -> Bound:
        bound = super().of_block(site)
        if isinstance(site.node.primitive, elementwise.Compare):
            is_same = np.array_equal(bound.ends, _comparison(site, np.inf).ends)
            self.has_held_a_comparison |= not is_same
        return bound


class Unguarded(ErrorRules):
    """Lets any bound decide a comparison, however wide it is."""

    def of_block(self, site: Site) -> Bound:
        is_comparison = isinstance(site.node.primitive, elementwise.Compare)
        return _comparison(site, np.inf) if is_comparison else super().of_block(site)
