"""The axes that walk a shape, and how they are cut or split until every access is affine."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TypeVar

from opdsl.ir.sizes import ONE, ZERO, Opaque, Shape, Size, ceil_div
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import (
    by_variable,
    divided,
    exact_quotient,
    is_known_to_host,
    substituted,
    variables_in,
)
from opdsl.kernel.loops.nest import Axes

_Traced = TypeVar("_Traced")


@dataclass
class Refinement(Exception):
    """Raised while an element is traced, and caught by whatever binds the axis."""

    axis: str


@dataclass
class Cut(Refinement):
    """Into the indices below `at` and the others. Each part keeps one of `naturals` from 0 up."""

    at: Size
    naturals: tuple[Size, Size]


@dataclass
class Split(Refinement):
    """Into groups of `inner` indices, and any short last group."""

    inner: Size


@dataclass(frozen=True)
class _Domain:
    axes: Axes
    index: Shape
    naturals: tuple[Size, ...] = ()


class Domains:
    """An axis is named by its extent, so that equal walks of a tensor are the same element."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.extents: dict[str, Size] = {}  # of data-dependent indices too
        self._axes: dict[Size, list[str]] = {}
        self._tails: set[Size] = set()  # the lengths of short last groups, which are split no more
        self._naturals: set[Size] = set()

    def axis(self, extent: Size, taken: Collection[str]) -> str:
        extent = self.facts.simplest(extent)
        known = self._axes.setdefault(extent, [])
        if free := next((name for name in known if name not in taken), None):
            return free
        stem = extent.dim or "i"
        numbered = (f"#{stem}{number}" for number in itertools.count(1 + bool(extent.dim)))
        names = itertools.chain([f"#{stem}"] if extent.dim else [], numbered)
        known.append(name := next(each for each in names if each not in self.extents))
        self.extents[name] = extent
        return name

    def pieces(
        self, shape: Shape, taken: Collection[str], trace: Callable[[Shape, Axes], _Traced]
    ) -> list[tuple[Axes, _Traced]]:
        """Traces each part of a shape, in order. New axes avoid the names that are `taken`."""
        axes, index = self._fresh(shape, taken)
        pending, done = [_Domain(axes, index)] if ZERO not in shape else [], []
        while pending:
            domain = pending.pop(0)
            self._naturals.update(domain.naturals)
            try:
                done.append((domain.axes, trace(domain.index, domain.axes)))
            except Refinement as refinement:
                if refinement.axis not in domain.axes:
                    raise
                pending[:0] = self._refined(domain, refinement, taken)
        return done

    def _fresh(self, shape: Shape, taken: Collection[str]) -> tuple[Axes, Shape]:
        axes: list[str] = []
        index = []
        for size in self.facts.shape(shape):
            axes += [self.axis(size, [*taken, *axes])] if size != ONE else []
            index.append(Size.of(axes[-1]) if size != ONE else ZERO)
        return tuple(axes), tuple(index)

    def _refined(
        self, domain: _Domain, refinement: Refinement, taken: Collection[str]
    ) -> Iterator[_Domain]:
        axis, facts = refinement.axis, self.facts
        extent, place = self.extents[axis], domain.axes.index(axis)
        before, after = domain.axes[:place], domain.axes[place + 1 :]
        parts: list[tuple[Size, Shape, tuple[Size, ...]]]  # each start, shape and what it proves
        if isinstance(refinement, Cut):
            at = facts.smaller(facts.larger(refinement.at, ZERO), extent)
            first, second = refinement.naturals
            parts = [(ZERO, (at,), (first,)), (at, (extent - at,), (second,))]
        else:
            assert isinstance(refinement, Split)
            inner = refinement.inner
            count = exact_quotient(extent, inner) or extent // inner
            parts = [(ZERO, (count, inner), ())]
            if not facts.divides(inner, extent):
                self._tails.add(rest := facts.simplest(extent % inner))
                parts.append((count * inner, (rest,), (inner - 1 - Size.of(axis) + count * inner,)))
        for start, shape, proved in parts:
            if ZERO not in facts.shape(shape):
                axes, (*high, low) = self._fresh(shape, [*taken, *before, *after])
                value = {axis: start + low + (high[0] * shape[1] if high else 0)}
                yield _Domain(
                    (*before, *axes, *after),
                    tuple(substituted(at, value) for at in domain.index),
                    tuple(substituted(each, value) for each in (*domain.naturals, *proved)),
                )

    def is_natural(self, index: Size) -> bool:
        """Whether it is proved never to be negative."""
        lowest = self._lowest(index)
        return index in self._naturals or (lowest is not None and self.facts.is_natural(lowest))

    def _lowest(self, index: Size) -> Size | None:
        strides, lowest = by_variable(index)
        for variable, stride in strides.items():
            direction = self.facts.direction(stride)
            if direction is None or (direction < 0 and isinstance(variable, Opaque)):
                return None
            if direction < 0:
                lowest += stride * (self.extents[str(variable)] - 1)
        return lowest

    def has_passed(self, index: Size, boundary: Size) -> bool | None:
        """Whether `index >= boundary` everywhere, or nowhere. None if no cut would decide it."""
        gap = self.facts.simplest(index - boundary)
        if self.is_natural(gap):
            return True
        if self.is_natural(-gap - 1):
            return False
        strides, start = by_variable(gap)
        for variable in strides:
            if isinstance(variable, Opaque):
                self.require_no_quotient(variable)
        match list(strides.items()):
            case [(str(axis), stride)] if (
                axis[0] == "#" and stride.constant and is_known_to_host(start)
            ):
                step = abs(stride.constant)
                if stride.constant > 0:
                    raise Cut(axis, ceil_div(-start, step), (-gap - 1, gap))
                raise Cut(axis, start // step + 1, (gap, -gap - 1))
        return None

    def quotient(self, index: Size, divisor: Size) -> Size:
        """`index // divisor`, of an index that is not negative."""
        strides, start = by_variable(index)
        whole = rest = ZERO
        for variable, stride in strides.items():
            if (times := exact_quotient(stride, divisor)) is not None:
                whole += times * Size.of(variable)
            else:
                rest += stride * Size.of(variable)
        highest = -(self._lowest(-rest - start) or ZERO)
        for times in (divided(start, divisor)[0], ZERO, divided(highest, divisor)[0]):
            low = rest + start - times * divisor
            if self.is_natural(low) and self.is_natural(divisor - 1 - low):
                return whole + times
        if not variables_in(rest):
            return whole + start // divisor
        times, left_over = divided(start, divisor)
        if self.is_natural(rest + left_over):
            return whole + times + Size.of(Opaque("//", rest + left_over, divisor))
        return Size.of(Opaque("//", index, divisor))

    def require_no_quotient(self, quotient: Opaque) -> None:
        """Raises the split that would do away with it, if there is one."""
        strides, _ = by_variable(quotient.left)
        groups = {axis: exact_quotient(quotient.right, stride) for axis, stride in strides.items()}
        if not all(groups.values()) or not all(str(axis)[0] == "#" for axis in groups):
            return
        # The axis with the longest stride is the one that runs over the divisor.
        axis, inner = min(groups.items(), key=lambda each: _weight(each[1]))
        assert isinstance(axis, str)
        assert inner
        below = Size.of(axis) * strides[axis]
        within = quotient.left - below
        is_lower_digit = self.is_natural(within) and self.is_natural(strides[axis] - 1 - within)
        is_new = is_lower_digit and self.extents[axis] not in self._tails
        if is_new and inner not in (ONE, self.extents[axis]) and (inner.constant or 1) > 0:
            raise Split(axis, inner)


def _weight(size: Size | None) -> tuple[int, int]:
    assert size
    return max((len(factors), abs(n)) for factors, n in size.terms)
