"""Honest evaluations of a spec. Where they lie apart shows how much its rounding really matters.

A witness is a set of rules for a `Propagation`. It carries each computed float as an f64 with an
interval of one point. Any other value has no interval, and keeps its dtype.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from opdsl.ir.nodes import Node, Primitive, TensorType
from opdsl.ir.primitives.bodies import Turn
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise
from opdsl.ir.primitives.indexing import Argsort, Combine, Scatter, SearchSorted
from opdsl.ir.primitives.iteration import Iteration, Result
from opdsl.ir.primitives.reductions import Cumsum, GroupedMatmul, Matmul, Order, Reduce, lines_of
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import F32, F64, Array, DType
from opdsl.numerics.rounding import Rounding
from opdsl.numerics.summation import epsilon
from opdsl.verify.bounds import sums, turns
from opdsl.verify.bounds.chains import Chain
from opdsl.verify.bounds.equivalent_forms import multiplied_power
from opdsl.verify.bounds.intervals import Bound, Parts, Site, least_normal, numbers_of
from opdsl.verify.bounds.marks import Either, Gelu, Search
from opdsl.verify.bounds.rules import CORRECTLY_ROUNDED, MOVING, RULES

_NOISY = 16
_BOLDNESS = 5  # times the usual error, which takes 16 evaluations as far as one in a million goes
_ODD = np.uint64(0x9E3779B97F4A7C15)
# A rule allows the worst error. Drawn evenly from these shares of it, an error is a usual one.
_SHARE_OF_A_SUM = 0.15
_SHARE_OF_A_FUNCTION = 0.5


def _is_wide(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits >= 16


def _computed(values: Array) -> Bound:
    values = np.asarray(values, np.float64)
    return Bound(F64, values, (values, values))


def _in_f64(site: Site) -> Site:
    """The same step with every float that a kernel could keep wider in f64, and taken as exact."""

    def widened(node: Node, primitive: Primitive, operands: tuple[Node, ...] = ()) -> Node:
        dtype = F64 if _is_wide(node.dtype) else node.dtype
        return Node(primitive, operands, TensorType(dtype, node.shape))

    primitive, node = site.node.primitive, site.node
    if isinstance(primitive, Reduce | Matmul | GroupedMatmul | Cumsum) and _is_wide(primitive.acc):
        primitive = replace(primitive, acc=F64)
    if isinstance(primitive, Cumsum):
        primitive = replace(primitive, order=Order.EXACT)
    operands = tuple(widened(operand, operand.primitive) for operand in node.operands)
    values = [_widened(operand) for operand in site.operands]
    return replace(site, node=widened(node, primitive, operands), operands=values)


def _widened(x: Bound) -> Bound:
    return Bound(F64, x.numbers) if _is_wide(x.dtype) else x


def _rounds(node: Node) -> bool:
    match node.primitive if _is_wide(node.dtype) else None:
        case Reduce(combine=combine):
            return combine in ("sum", "prod")
        case Scatter(combine=combine):
            return combine in (Combine.SUM, Combine.PROD)
        case Elementwise() | Chain() | Gelu() | Cumsum() | Matmul() | GroupedMatmul():
            return True
    return False


class Witness:
    """Works in f64, and rounds only where the spec states a rounding that a kernel cannot skip."""

    def of_block(self, site: Site) -> Bound:
        node = site.node
        if isinstance(node.primitive, Iteration | Result):
            return turns.carried_through(site, self.of_block)
        if _rounds(node):
            return _computed(self._rounded(self._step(_in_f64(site), site.node), site))
        if isinstance(node.primitive, Either):
            return self._either(site)
        if not site.inherits_error:
            return site.exact
        if isinstance(node.primitive, Cast):
            return self._converted(site, node.primitive)
        is_moved = type(node.primitive) in MOVING
        if is_moved or isinstance(
            node.primitive, Compare | Reduce | Scatter | Argsort | Search | SearchSorted
        ):
            result = _in_f64(site).exact
            return _computed(result.held) if _is_wide(node.dtype) else result
        operands = zip(site.operands, node.operands, strict=True)
        held = [narrow(x.held, each.dtype) if x.interval else x.held for x, each in operands]
        return Bound(node.dtype, site.evaluate(*held))

    def of_parts(self, site: Site, parts: Parts) -> Bound:
        if not _rounds(site.node):
            return sums.in_two_steps(self.of_block, site, parts)
        total = self._long_sum(_in_f64(site), (list(map(_widened, x)) for x in parts), site.node)
        return _computed(self._rounded(total, site))

    def _step(self, wide: Site, node: Node) -> Array:
        return wide.scans.of("sum", wide.operands[0].held) if wide.scans else wide.exact.held

    def _long_sum(self, wide: Site, parts: Parts, node: Node) -> Array:
        totals = (self._step(replace(wide, operands=x), node) for x in parts)
        return functools.reduce(np.add, totals)

    def _rounded(self, values: Array, site: Site) -> Array:
        return values

    def _either(self, site: Site) -> Bound:
        return site.operands[0]

    def _converted(self, site: Site, cast: Cast) -> Bound:
        result, (x,) = _in_f64(site).exact.held, site.operands
        if not _is_wide(cast.dtype):
            return Bound(cast.dtype, result)
        result = numbers_of(result, cast.dtype)
        if cast.round not in (Rounding.RINT, Rounding.ROUND):
            return _computed(result)
        is_in_range = np.abs(x.held) <= cast.dtype.max
        return _computed(np.where(is_in_range, self._rounded(x.held, site), result))


class WithExactConstants(Witness):
    """Takes 0.1 for a tenth, and not for the nearest value of a tensor's dtype."""

    def _either(self, site: Site) -> Bound:
        return _computed(site.operands[1].held)


def _in_working_precision(wide: Site) -> list[Array]:
    working = np.float32 if wide.precision.epsilon >= epsilon(F32) else np.float64
    return [x.numbers.astype(working) for x in wide.operands]


def _added(lines: Array, lanes: int) -> Array:
    """Each lane adds its terms in turn, and then the lanes are added pairwise."""
    if (count := lines.shape[-1]) > lanes:
        lines = np.pad(lines, [(0, 0)] * (lines.ndim - 1) + [(0, -count % lanes)])
        lines = np.cumsum(lines.reshape(*lines.shape[:-1], -1, lanes), -2)[..., -1, :]
    return np.asarray(np.ascontiguousarray(lines).sum(-1))


@dataclass
class AsWritten(Witness):
    """Rounds every step, and adds in f32 in one of the usual orders."""

    lanes: int
    direction: int = 1
    keeps_f32: bool = False

    def _step(self, wide: Site, node: Node) -> Array:
        match node.primitive, _in_working_precision(wide):
            case Reduce("sum", axes), [terms]:
                return _added(lines_of(terms, axes)[..., :: self.direction], self.lanes)
            case Cumsum(axis=axis), [terms]:
                return wide.scans.of("sum", terms) if wide.scans else np.cumsum(terms, axis)
            case Matmul(), [left, right]:
                return np.asarray(left @ right)
        return wide.exact.held

    def _rounded(self, values: Array, site: Site) -> Array:
        dtype = F32 if self.keeps_f32 and site.node.dtype.bits == 16 else site.node.dtype
        return numbers_of(narrow(values, dtype), dtype)


@dataclass
class Noisy(Witness):
    """Errs at each step by a random share of what its rule allows. A function may lean one way."""

    seed: int
    gain: float = 1
    _keys: dict[tuple[Hashable, str], int] = field(default_factory=dict)

    def _step(self, wide: Site, node: Node) -> Array:
        return self._inside(RULES[type(wide.node.primitive)](wide), wide, node)

    def _long_sum(self, wide: Site, parts: Parts, node: Node) -> Array:
        return self._inside(sums.in_parts(wide, parts), wide, node)

    def _inside(self, bound: Bound, wide: Site, node: Node) -> Array:
        share, radius = self._noise(wide, node, "step"), bound.radius
        if isinstance(step := node.primitive, Reduce | Cumsum | Matmul | GroupedMatmul | Scatter):
            share = share * _SHARE_OF_A_SUM
        elif power := multiplied_power(node):  # its rule allows for a logarithm
            radius = max(abs(power - 1), 1) * wide.precision.epsilon / 2 * np.abs(bound.held)
        elif isinstance(step, Elementwise) and step.operation not in CORRECTLY_ROUNDED:
            share = (share + self._lean(step, wide.operands[0].held)) / 2 * _SHARE_OF_A_FUNCTION
        return _moved_by(bound.held, self.gain * share * radius)

    def _lean(self, function: Elementwise, argument: Array) -> Array:
        """One routine serves every call. It may err one way below 0, and the other way above."""
        lean = _from_minus_one_to_one(self._key(function, "lean"))
        return lean * np.sign(argument) if self.seed % 2 else lean

    def _rounded(self, values: Array, site: Site) -> Array:
        dtype = site.node.dtype
        # The rule of a wide step has allowed for its rounding.
        is_allowed_for = dtype.bits > 16 and not isinstance(site.node.primitive, Cast)
        # Outside a loop, the bounds allow for the coarser digits of a subnormal.
        is_coarse = site.turn != Turn(0) and (values != 0) & (np.abs(values) < least_normal(dtype))
        if is_allowed_for and not np.any(is_coarse):
            return values
        usual = 0 if is_allowed_for else epsilon(dtype) / 2 * values
        coarse = np.minimum(np.abs(values), epsilon(dtype) / 2 * least_normal(dtype))
        error = self._noise(site, site.node, "rounding") * np.where(is_coarse, coarse, usual)
        is_held = numbers_of(narrow(values, dtype), dtype) == values
        return _moved_by(values, np.where(is_held, 0, self.gain * error))

    def _either(self, site: Site) -> Bound:
        written, other = (x.numbers for x in site.operands)
        share = (self._noise(site, site.node, "way") + 1) / 2
        return _computed(_moved_by(written, share * (other - written)))

    def _key(self, source: Hashable, use: str) -> Array:
        number = self._keys.setdefault((source, use), len(self._keys))
        return _scrambled(np.array(number << 8 | self.seed, np.uint64))

    def _noise(self, site: Site, node: Node, use: str) -> Array:
        """By each element's place in its tensor, so that it is the same in any block."""
        places = np.zeros((), np.uint64)
        for part, size in zip(site.block, site.bindings.sizes(node.shape), strict=True):
            index = np.arange(part.start, part.stop, dtype=np.uint64)
            places = places[..., None] * np.uint64(size) + index
        key = self._key(node, use) + np.uint64(site.turn.number) * _ODD
        return _from_minus_one_to_one(places + key) * math.sqrt(site.turn.span)


class Ordered(Noisy):
    """Really adds up each sum, in an order of its own. That can show less error than the rule."""

    def _step(self, wide: Site, node: Node) -> Array:
        match node.primitive, _in_working_precision(wide):
            case Reduce("sum", axes), [terms]:
                lines = lines_of(terms, axes)
                lines = np.roll(lines, lines.shape[-1] * self.seed // _NOISY, -1)
                total = _added(lines, 8 ** (self.seed % 3)).astype(np.float64)
                last_digit = wide.precision.epsilon * total
                return _moved_by(total, self._noise(wide, node, "step") * last_digit)
        return super()._step(wide, node)


class Steady(Ordered):
    """Rounds as written each step that has one right result, so equal operands stay equal."""

    def _step(self, wide: Site, node: Node) -> Array:
        if isinstance(step := node.primitive, Elementwise) and step.operation in CORRECTLY_ROUNDED:
            return numbers_of(narrow(wide.exact.held, node.dtype), node.dtype)
        return super()._step(wide, node)


def _scrambled(words: Array) -> Array:
    for _ in range(2):
        words = (words + _ODD) * _ODD
        words = words ^ words >> np.uint64(32)
    return np.asarray(words * _ODD)


def _from_minus_one_to_one(words: Array) -> Array:
    return np.asarray(_scrambled(words).view(np.int64) * 2.0**-63)


def _moved_by(values: Array, error: Array) -> Array:
    return np.asarray(values + np.where(np.isfinite(error), error, 0))


def exact() -> list[Witness]:
    return [Witness(), WithExactConstants()]


def plain() -> list[Witness]:
    return [AsWritten(1), AsWritten(1, -1), AsWritten(64, keeps_f32=True), AsWritten(sys.maxsize)]


def noisy() -> list[Witness]:
    return list(map(Noisy, range(_NOISY)))


def bold() -> list[Witness]:
    """In pairs that err in opposite ways."""
    return [Noisy(seed, gain) for seed in range(_NOISY // 2) for gain in (_BOLDNESS, -_BOLDNESS)]


def ordered() -> list[Witness]:
    return list(map(Ordered, range(_NOISY)))


def steady() -> list[Witness]:
    return list(map(Steady, range(_NOISY)))
