"""Holds the checker's work, and the values that it makes, to `limits`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from opdsl.check.values import Ratio, Value
from opdsl.ir.sizes import LONGEST_EXPANSION, Shape, Size, bracketed, compact, product
from opdsl.numerics.dtypes import F64
from opdsl.support import limits
from opdsl.support.errors import Diagnostic, Mistake, OpdslError

_ITEMS_A_STEP = 8
_MOST_MISTAKES = 20
MEASURED = frozenset({int, tuple, dict, Size, Ratio})  # the kinds of value that can grow


class Spent(Mistake):
    """The budget has run out."""


class GaveUp(OpdslError):
    """Nothing carries on after these mistakes, since each further one would take as long."""


@contextmanager
def gathering(found: list[Diagnostic]) -> Iterator[None]:
    """Adds the mistakes inside to `found`, so that the caller can look for more."""
    try:
        yield
    except OpdslError as failure:
        if isinstance(failure, GaveUp) or len(found) + 1 >= _MOST_MISTAKES:
            raise GaveUp(*dict.fromkeys([*found, *failure.diagnostics])) from None
        found += failure.diagnostics


class Budget:
    """For the top level of a spec, for the settings of one case, or for one program."""

    def __init__(self) -> None:
        self.nesting = 0
        self._steps = 0
        self._operations = 0
        self._members = 0
        self._most_steps, self._most_operations = limits.MOST_STEPS, limits.MOST_OPERATIONS

    def allow_member(self) -> None:
        """Each tensor of a declared list brings work of its own."""
        self._members += 1
        if self._members > limits.MOST_FILES:
            raise Spent(f"the lists of an op have {limits.MOST_FILES:,} tensors at most")
        self._most_steps += limits.STEPS_A_MEMBER
        self._most_operations += limits.OPERATIONS_A_MEMBER

    def enter(self) -> None:
        """A step into a statement or an expression. The caller lowers `nesting` on its way out."""
        self.nesting += 1
        if self.nesting > limits.MOST_NESTING:
            message = f"this nests more than {limits.MOST_NESTING} levels deep"
            raise Mistake(message, "the levels of the functions that are being called add up")
        self.spend(1)

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > self._most_steps:
            raise Spent(
                f"checking this takes more than {self._most_steps:,} steps",
                "each call checks its function anew; name a result that is needed twice",
            )

    def operate(self, operands: int) -> None:
        self._operations += max(1, operands - 2)  # a join counts its parts
        if self._operations > self._most_operations:
            raise Spent(f"an op has {self._most_operations:,} operations at most")

    def measure(self, value: Value) -> None:
        """Refuses a value that is too large, and charges for the work that it will cause."""
        if isinstance(value, int):
            check_bits(value.bit_length())
        elif isinstance(value, tuple | dict):
            self._measure_items(value)
        elif isinstance(value, Size):
            self._measure_size(value)
        elif isinstance(value, Ratio):
            self._measure_size(value.numerator)
            self._measure_size(value.denominator)

    def _measure_items(self, value: Value) -> None:
        level, count = [value], 0
        for _ in range(limits.MOST_AXES + 1):
            opened = [item for item in level if isinstance(item, (tuple, dict))]
            if not opened:
                return self.spend(count // _ITEMS_A_STEP)
            count += sum(map(len, opened))
            check_count(count)
            level = [i for each in opened for i in (each.values() if type(each) is dict else each)]
            self.spend(sum(size.symbols for size in level if type(size) is Size))
        raise Mistake(f"lists and maps nest {limits.MOST_AXES} deep at most")

    def _measure_size(self, size: Size) -> None:
        if size.symbols > limits.MOST_SIZE_SYMBOLS:
            raise Mistake(
                f"this size has more than {limits.MOST_SIZE_SYMBOLS:,} dims and numbers",
                "make a part of it a dim of its own, as in `dim P = M + 2 * pad`",
            )
        if size.degree > limits.MOST_SIZE_FACTORS:
            raise Mistake(f"a size has {limits.MOST_SIZE_FACTORS} factors at most")
        if size.depth > limits.MOST_SIZE_DEPTH:
            functions = "`//`, `%`, `minimum` and `maximum`"
            raise Mistake(f"in a size, {functions} nest {limits.MOST_SIZE_DEPTH} deep at most")
        self.spend(size.symbols)

    def times(self, *factors: Size) -> Size:
        self.spend(sum(size.symbols * len(size.terms) for size in factors))
        as_written = sum(size.symbols for size in factors)
        if (result := product(factors)).symbols > max(LONGEST_EXPANSION, 2 * as_written):
            result = product(map(bracketed, factors))
        self._measure_size(result)
        return result

    def measure_shape(self, shape: Shape) -> None:
        """Every later stage multiplies shapes out."""
        if len(shape) > limits.MOST_AXES:
            raise Mistake(f"a tensor has {limits.MOST_AXES} axes at most, not {len(shape)}")
        for size in shape:
            self._measure_size(size)
        self.spend(math.prod(len(size.terms) or 1 for size in compact(shape)))
        check_elements([size.constant for size in shape if size.constant is not None])


def check_bits(bits: int) -> None:
    if bits > limits.MOST_INTEGER_BITS:
        raise Mistake(f"this number has over {limits.MOST_INTEGER_BITS} bits")


def check_count(items: int) -> None:
    if items > limits.MOST_LIST_ITEMS:
        raise Mistake(f"a list has {limits.MOST_LIST_ITEMS:,} items at most, with those inside it")


def check_length(parts: Iterable[str | Size]) -> None:
    length = 0
    for part in parts:
        length += len(str(part))
        if length > limits.MOST_STRING_LENGTH:
            raise Mistake(f"a string has {limits.MOST_STRING_LENGTH:,} characters at most")


def check_elements(sizes: Sequence[int]) -> None:
    # NumPy refuses even an empty array if it cannot count the bytes of its other axes.
    count = math.prod(filter(None, sizes)) * (F64.bits // 8 if 0 in sizes else 1)
    if count > limits.MOST_ELEMENTS:
        raise Mistake(f"a tensor has 2^{limits.MOST_ELEMENTS.bit_length()} - 1 elements at most")
