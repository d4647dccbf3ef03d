"""Arithmetic on elements that may be undefined. It is the tensor IR's, and rounds as that does."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from opdsl.ir.nodes import Bindings, Primitive
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise
from opdsl.kernel.loops.nest import element
from opdsl.kernel.target.operations import RELATIONS
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import Array, DType
from opdsl.numerics.rounding import Rounding


class Fault(Exception):
    """The kernel has done something whose outcome no chip promises."""


@dataclass(frozen=True)
class Values:
    """`held` has at least one axis. Where `is_defined` is false, it holds anything."""

    dtype: DType
    held: Array
    is_defined: Array

    @staticmethod
    def of(numbers: Array | int | float, dtype: DType) -> Values:
        held = narrow(np.atleast_1d(numbers), dtype)
        return Values(dtype, held, np.ones(held.shape, bool))

    def __getitem__(self, index: object) -> Values:
        return Values(self.dtype, self.held[index], self.is_defined[index])  # type: ignore[call-overload]

    def defined(self, use: str) -> Array:
        if not self.is_defined.all():
            raise Fault(f"{use} is undefined")
        return self.held

    def only_where(self, is_defined: Array) -> Values:
        return Values(self.dtype, self.held, self.is_defined & is_defined)


def applied(operation: str, dtype: DType, *operands: Values) -> Values:
    """As a `Formula` means it."""
    match operation:
        case "where":
            mask, a, b = operands
            is_defined = mask.is_defined & np.where(mask.held, a.is_defined, b.is_defined)
            return Values(dtype, np.where(mask.held, a.held, b.held), is_defined)
        case "cast" | "saturate":
            return evaluated(Cast(dtype, Rounding.RINT, operation == "saturate"), dtype, *operands)
        case "bitcast":
            return evaluated(Bitcast(dtype), dtype, *operands)
    kind = Compare if operation in RELATIONS else Elementwise
    result = evaluated(kind(operation), dtype, *operands)
    if operation in ("&", "|"):  # one operand may settle it, whatever the other is
        settled = narrow(np.array(0 if operation == "&" else -1), dtype)
        a_settles, b_settles = (x.is_defined & (x.held == settled) for x in operands)
        return Values(dtype, result.held, result.is_defined | a_settles | b_settles)
    return result


def evaluated(primitive: Primitive, dtype: DType, *operands: Values) -> Values:
    node = element(primitive, dtype, *(element(primitive, x.dtype) for x in operands))
    held = primitive.evaluate(node, [x.held for x in operands], Bindings({}))
    return Values(dtype, held, functools.reduce(np.logical_and, (x.is_defined for x in operands)))


def reduced(operation: str, rows: Values) -> Values:
    """Along the last axis, in pairs."""
    while (length := rows.held.shape[-1]) > 1:
        half = length // 2
        pairs = applied(operation, rows.dtype, rows[:, :half], rows[:, length - half :])
        middle = rows[:, half : length - half]
        rows = Values(
            rows.dtype,
            np.hstack([pairs.held, middle.held]),
            np.hstack([pairs.is_defined, middle.is_defined]),
        )
    return rows[:, 0]
