"""A nest of loops around a formula, whose values are stored, reduced or scanned.

The innermost loop takes a vector at a time. Its last vector overlaps the one before it, so no loop
has a tail. Extents and strides are arguments, and one function serves all sizes.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias, cast

from opdsl.golden.native import elements
from opdsl.golden.native.elements import Recipe
from opdsl.golden.native.text import Function, Value, constant, element_of, integer
from opdsl.numerics.dtypes import BOOL, DType

Access: TypeAlias = Literal["dense", "repeated", "strided", "table"]  # along the innermost axis

_PAIRWISE_LANES, _PAIRWISE_LEAF = 8, 128  # NumPy's


class Term(NamedTuple):
    """It reads the arrays of the formula and then its earlier terms, by their places."""

    recipe: Recipe
    reads: tuple[int, ...]


class Fold(NamedTuple):
    operation: str  # "+", "maximum" or "minimum"
    axes: tuple[int, ...]
    is_running: bool = False


class Formula(NamedTuple):
    arrays: tuple[DType, ...]
    terms: tuple[Term, ...]  # the last value, of these or of the arrays, is the formula's
    dtype: DType  # of that value
    result: DType
    fold: Fold | None


class Nest(NamedTuple):
    formula: Formula
    is_folded: tuple[bool, ...]  # for each loop
    accesses: tuple[Access, ...]
    lanes: int

    def text(self) -> str:
        """Its arguments are the geometry, the formula's arrays, the result, and a line's terms.

        The geometry has a row for each loop: its extent, and each other argument's stride.
        """
        return _Writer(self).text()


class _Writer:
    def __init__(self, nest: Nest) -> None:
        self._nest, self._formula, self._code = nest, nest.formula, Function()
        count = len(nest.accesses) + 2
        self._arguments = [Value("ptr", 0, f"%array{at}") for at in range(count)]
        geometry, code = Value("ptr", 0, "%geometry"), self._code
        self._rows = [
            [
                code.load(code.moved(geometry, integer(loop * (count + 1) + at), 8), "i64")
                for at in range(count + 1)
            ]
            for loop in range(len(nest.is_folded))
        ]
        self._position = integer(0)  # in the last loop to be entered

    def text(self) -> str:
        fold, is_inner, helpers = self._formula.fold, self._nest.is_folded[-1], ""
        with self._loops(self._arguments, folded=False) as addresses:
            if not fold:
                self._store(addresses[-2], self._value(addresses))
            elif is_inner and fold.operation == "+":
                helpers = _pairwise_sum(self._sum_line(addresses))
            elif is_inner and fold.is_running:
                self._scan_line(fold, addresses)
            else:
                self._accumulate(fold, addresses)
        arguments = ", ".join(f"ptr noalias {each.name}" for each in self._arguments)
        return helpers + self._code.text(f"void @loop(ptr noalias %geometry, {arguments})")

    @contextlib.contextmanager
    def _loops(self, addresses: Sequence[Value], folded: bool) -> Iterator[Sequence[Value]]:
        code = self._code
        with contextlib.ExitStack() as stack:
            for row, is_folded in zip(self._rows, self._nest.is_folded, strict=True):
                if is_folded != folded:
                    continue
                (extent, *strides), step = row, self._nest.lanes if row is self._rows[-1] else 1
                at = stack.enter_context(code.counting(integer(0), extent, step))
                steps: Sequence[Value | int] = strides
                if row is self._rows[-1]:
                    last = code.binary("sub", extent, step)
                    at = code.intrinsic("smin", at, last)
                    steps = [*map(_step, self._nest.accesses, self._formula.arrays, strides)]
                    steps += strides[-2:]
                self._position = at
                addresses = [code.moved(x, at, by) for x, by in zip(addresses, steps, strict=True)]
            yield addresses

    def _value(self, addresses: Sequence[Value]) -> Value:
        arrays = zip(
            addresses, self._formula.arrays, self._nest.accesses, self._rows[-1][1:-2], strict=False
        )
        values = [self._loaded(*each) for each in arrays]
        for recipe, reads in self._formula.terms:
            values.append(recipe(self._code, *(values[read] for read in reads)))
        return values[-1]

    def _loaded(self, address: Value, dtype: DType, access: Access, stride: Value) -> Value:
        code, lanes = self._code, self._nest.lanes
        element = "i8" if dtype is BOOL else element_of(dtype)
        if access == "table":
            return address
        if access == "dense":
            loaded = code.load(address, element, lanes)
        elif access == "repeated":
            loaded = code.shuffled(code.load(address, element, 1), [0] * lanes)
        else:
            addresses = (code.moved(address, integer(lane), stride) for lane in range(lanes))
            loaded = code.vector([code.load(each, element) for each in addresses])
        return code.binary("icmp ne", loaded, 0) if dtype is BOOL else loaded

    def _store(self, address: Value, x: Value) -> None:
        self._code.store(address, self._code.converted("zext", x, "i8") if x.element == "i1" else x)

    def _combined(self, a: Value, b: Value) -> Value:
        operation = cast(Fold, self._formula.fold).operation
        return cast(Recipe, elements.operation(operation, self._formula.dtype))(self._code, a, b)

    def _finished(self, x: Value) -> Value:
        if not x.is_float:
            return x
        rounded = elements.resized(self._code, x, element_of(self._formula.result))
        return elements.with_one_nan(self._code, rounded)

    def _accumulate(self, fold: Fold, outer: Sequence[Value]) -> None:
        """A sum adds its terms in turn, as NumPy does where the last axis is kept."""
        code, dtype, lanes = self._code, self._formula.dtype, self._nest.lanes
        combine = self._combined
        element = "double" if fold.operation == "+" else element_of(dtype)
        start = constant(element, lanes, _identity(fold.operation, dtype))
        total = code.variable(start)
        with self._loops(outer, folded=True) as addresses:
            term = self._value(addresses)
            term = elements.resized(code, term, element) if fold.operation == "+" else term
            code.store(total, running := combine(code.load(total, element, lanes), term))
            if fold.is_running:  # a scan passes its first term on, whichever NaN that is
                is_first = code.binary("icmp eq", self._position, 0)
                self._store(addresses[-2], code.select(is_first, term, self._finished(running)))
        if not fold.is_running:
            folded = code.load(total, element, lanes)
            while self._nest.is_folded[-1] and (half := folded.lanes // 2):
                folded = combine(*(code.shuffled(folded, range(at, at + half)) for at in (0, half)))
            self._store(outer[-2], self._finished(folded))

    def _scan_line(self, fold: Fold, outer: Sequence[Value]) -> None:
        """The result before a vector is read back, since vectors may overlap."""
        code, dtype, lanes = self._code, self._formula.dtype, self._nest.lanes
        with self._loops(outer, folded=True) as addresses:
            running = term = self._value(addresses)
            for shift in (1 << level for level in range(lanes.bit_length() - 1)):
                earlier = code.shuffled(running, [max(lane - shift, 0) for lane in range(lanes)])
                running = self._combined(earlier, running)
            is_first = code.binary("icmp eq", self._position, 0)
            back = code.select(is_first, 0, integer(-1))
            before = self._loaded(
                code.moved(addresses[-2], back, _width(dtype)), dtype, "repeated", back
            )
            running = self._finished(
                self._combined(code.select(is_first, running, before), running)
            )
            opening = code.with_lane(running, 0, code.lane(term, 0))
            self._store(addresses[-2], code.select(is_first, opening, running))

    def _sum_line(self, outer: Sequence[Value]) -> str:
        """Gives the type of the terms."""
        code, count = self._code, integer(1)
        with self._loops(outer, folded=True) as addresses:
            code.store(addresses[-1], term := self._value(addresses))
        for (extent, *_), is_folded in zip(self._rows, self._nest.is_folded, strict=True):
            count = code.binary("mul", count, extent) if is_folded else count
        total = code.value("double", 0, f"call double @sum({outer[-1]}, {count})")
        self._store(outer[-2], self._finished(code.binary("fadd", total, 0)))
        return term.element


def _step(access: Access, dtype: DType, stride: Value) -> Value | int:
    return stride if access == "strided" else _width(dtype) if access == "dense" else 0


def _width(dtype: DType) -> int:
    return max(dtype.bits // 8, 1)


def _identity(operation: str, dtype: DType) -> float:
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)
    return {"+": 0, "maximum": lowest, "minimum": highest}[operation]


def _pairwise_sum(element: str) -> str:
    """`@sum` adds in f64, in NumPy's order: by halves, and a short line in eight lanes."""
    code, width = Function(), 8 if element == "double" else 4
    terms, count = Value("ptr", 0, "%terms"), Value("i64", 0, "%count")

    def loaded(at: Value, lanes: int) -> Value:
        return elements.resized(
            code, code.load(code.moved(terms, at, width), element, lanes), "double"
        )

    total = code.variable(constant("double", 0, 0))
    with code.repeating() as after:
        code.leave_unless(code.binary("icmp sgt", count, _PAIRWISE_LEAF), after)
        half = code.binary("and", code.binary("lshr", count, 1), -_PAIRWISE_LANES)
        parts = (terms, half), (code.moved(terms, half, width), code.binary("sub", count, half))
        first, second = (code.value("double", 0, f"call double @sum({x}, {n})") for x, n in parts)
        code.give(code.binary("fadd", first, second))
    sums = code.variable(constant("double", _PAIRWISE_LANES, 0))
    whole = code.binary("and", count, -_PAIRWISE_LANES)
    with code.counting(integer(0), whole, _PAIRWISE_LANES) as at:
        earlier = code.load(sums, "double", _PAIRWISE_LANES)
        code.store(sums, code.binary("fadd", earlier, loaded(at, _PAIRWISE_LANES)))
    pairs = code.load(sums, "double", _PAIRWISE_LANES)
    while pairs.lanes > 1:
        even, odd = (code.shuffled(pairs, range(first, pairs.lanes, 2)) for first in (0, 1))
        pairs = code.binary("fadd", even, odd)
    code.store(total, code.lane(pairs, 0))
    with code.counting(whole, count) as at:
        code.store(total, code.binary("fadd", code.load(total, "double"), loaded(at, 0)))
    return code.text(f"internal double @sum({terms}, {count})", code.load(total, "double"))
