"""Operators and elementwise functions, on tensors, literals and sizes alike."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdsl.check.budget import check_bits, check_count
from opdsl.check.builder import Builder
from opdsl.check.values import (
    AxisSet,
    Ratio,
    Real,
    Value,
    describe,
    is_integer,
    is_number,
    is_scalar,
    literal_for,
    plain,
    same,
)
from opdsl.ir import sizes
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.elementwise import OPERATIONS, Compare, Elementwise, require_kind
from opdsl.ir.primitives.sources import RELATIONS, Relation
from opdsl.ir.sizes import ONE, Size
from opdsl.numerics.dtypes import F64
from opdsl.support.errors import Mistake
from opdsl.support.limits import MOST_INTEGER_BITS

_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_ON_BOOLS: dict[str, Callable[..., bool]] = {
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "invert": operator.not_,
}
_ON_INTEGERS: dict[str, Callable[..., int]] = {
    **_ON_BOOLS,
    **dict.fromkeys(_ROUNDINGS, int),
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "fmod": lambda a, b: a % abs(b) if a >= 0 else -(-a % abs(b)),
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "invert": operator.invert,
    "negative": operator.neg,
    "abs": abs,
    "minimum": min,
    "maximum": max,
}


def operate(builder: Builder, operation: str, operands: Sequence[Value]) -> Value:
    if any(isinstance(operand, Node) for operand in operands):
        return builder.apply(Elementwise(operation), *builder.tensors(operation, operands))
    if all(isinstance(operand, bool) for operand in operands) and operation in _ON_BOOLS:
        return _ON_BOOLS[operation](*operands)
    if all(map(is_number, operands)):
        return _on_numbers(operation, operands)
    if all(map(is_scalar, operands)):
        if (exact := _on_sizes(builder, operation, operands)) is not None:
            return exact
        reals = (builder.tensor(operand, F64) for operand in operands)
        return Real(builder.apply(Elementwise(operation), *reals))
    match operation, *operands:
        case "+", tuple(left), tuple(right):
            return left + right
        case "*", tuple(items), int(count):
            check_count(len(items) * count)
            return items * count if items and count > 0 else ()
    raise Mistake(f"`{operation}` cannot take {' and '.join(map(describe, operands))}")


def _on_numbers(operation: str, numbers: Sequence[Any]) -> Value:
    if operation in ("/", "//", "%", "fmod") and numbers[1] == 0:
        raise Mistake("division by zero")
    if all(map(is_integer, numbers)):
        if operation == "/" and numbers[0] % numbers[1] == 0:
            operation = "//"
        if operation in ("<<", ">>") and numbers[1] < 0:
            raise Mistake("cannot shift by a negative count")
        if operation in _ON_INTEGERS and not (operation == "**" and numbers[1] < 0):
            grows = operation in ("**", "<<") and abs(numbers[0]) > (operation == "**")
            explodes = grows and numbers[1] > MOST_INTEGER_BITS
            exact = 0 if explodes else _ON_INTEGERS[operation](*numbers)
            check_bits(numbers[1] if explodes else exact.bit_length())
            return exact
    require_kind(operation, F64, OPERATIONS[operation].kinds)
    with np.errstate(all="ignore"):
        reals = (np.array(literal_for(number, F64), np.float64) for number in numbers)
        result = float(OPERATIONS[operation].compute(*reals))
    return int(result) if operation in _ROUNDINGS and math.isfinite(result) else result


def _on_sizes(builder: Builder, operation: str, operands: Sequence[Value]) -> Value | None:
    """Exact arithmetic on sizes and their ratios; None where the result is only a real number."""
    if any(isinstance(operand, float | Real) for operand in operands):
        return None
    ratios = [o if isinstance(o, Ratio) else Ratio(builder.size(o), ONE) for o in operands]
    a, b = ratios[0].numerator, ratios[0].denominator
    c, d = ratios[-1].numerator, ratios[-1].denominator
    if operation in ("/", "//", "%"):
        if c.constant is None:
            builder.ordered(ONE, c, f"the divisor {c} is not positive")
        elif c.constant == 0:
            raise Mistake("division by zero")
        elif c.constant < 0 and operation != "/":
            raise Mistake(f"the divisor {c} is not positive")
        elif c.constant < 0:
            c, d = -c, -d
    times = builder.budget.times
    match operation:
        case "+":
            return _ratio(times(a, d) + times(c, b), times(b, d))
        case "-":
            return _ratio(times(a, d) - times(c, b), times(b, d))
        case "*":
            return _ratio(times(a, c), times(b, d))
        case "/":
            return _ratio(times(a, d), times(b, c))
        case "//":
            return plain(times(a, d) // times(b, c))
        case "negative":
            return _ratio(-a, b)
        case "floor":
            return plain(a // b)
        case "ceil":
            return plain((a + b - 1) // b)
        case "**" if d == ONE and (power := c.constant) is not None and 0 <= power <= 8:
            return _ratio(*(functools.reduce(times, [base] * power, ONE) for base in (a, b)))
        case "%" | "minimum" | "maximum" if b == d == ONE:
            return plain(sizes.apply(operation, a, c))
        case "&" | "|" | "^" | "<<" | ">>" | "invert":
            raise Mistake(f"`{operation}` does not take dims", "cast the dim: `cast(K, i64)`")
    return None


def _ratio(numerator: Size, denominator: Size) -> Value:
    whole = numerator // denominator
    return plain(whole) if whole * denominator == numerator else Ratio(numerator, denominator)


def compare(builder: Builder, relation: str, left: Value, right: Value) -> Value:
    """A bool where the answer is known at compile time, else a bool tensor."""
    builder.budget.spend(1)
    if isinstance(left, Node) or isinstance(right, Node):
        if relation in ("==", "!=") and (left is None or right is None):
            return relation == "!="
        return builder.apply(Compare(relation), *builder.tensors(relation, [left, right]))
    if AxisSet in (type(left), type(right)) and left is not None and right is not None:
        raise Mistake("a set of axes has no order to compare")
    if is_number(left) and is_number(right):
        return RELATIONS[relation](left, right)
    if is_scalar(left) and is_scalar(right):
        if isinstance(left, int | Size) and isinstance(right, int | Size):
            return _compare_sizes(builder, relation, Size.of(left), Size.of(right))
        return builder.apply(Compare(relation), *(builder.tensor(v, F64) for v in (left, right)))
    if relation not in ("==", "!="):
        raise Mistake(f"`{relation}` cannot order {describe(left)} and {describe(right)}")
    equal: Value = same(left, right)
    if isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right):
        pairs = [compare(builder, "==", *pair) for pair in zip(left, right, strict=True)]
        equal = combine(builder, "&", pairs)
    return equal if relation == "==" else operate(builder, "invert", [equal])


def combine(builder: Builder, operation: str, conditions: Sequence[Value]) -> Value:
    """All (`&`) or any (`|`) of some conditions, known at compile time if that can be."""
    decisive = operation == "|"
    if any(condition is decisive for condition in conditions):
        return decisive
    undecided: list[Value] = [c for c in conditions if isinstance(c, Node)] or [not decisive]
    return functools.reduce(lambda a, b: operate(builder, operation, [a, b]), undecided)


def _compare_sizes(builder: Builder, relation: str, left: Size, right: Size) -> Value:
    if (difference := (left - right).constant) is not None:
        return RELATIONS[relation](difference, 0)
    return builder.apply(Relation(left, relation, right))
