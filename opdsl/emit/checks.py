"""What host code tests before it tiles: the spec's requirements, as C++ conditions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from opdsl.emit import cpp
from opdsl.errors import Span
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, Phrase, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Attribute, Constant, Relation
from opdsl.ir.program import Program
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import BOOL, F32, F64, U64, DType

MOST_ITEMS = 2**46  # of a dim or a tensor; `kMostItems` on the host
MOST_PRODUCT = 2**54  # of any other product of dims

_LOGIC = {"&": "({} && {})", "|": "({} || {})", "^": "({} != {})", "invert": "!{}"}
_FLOAT_ARITHMETIC = {
    **{symbol: f"({{}} {symbol} {{}})" for symbol in "+-*/"},
    **{name: f"std::{name}({{}})" for name in ("abs", "floor", "ceil", "trunc", "rint", "sqrt")},
    "negative": "(-{})",
}
# In uint64_t, which wraps as the spec's integers do.
_INTEGER_ARITHMETIC = {
    **{symbol: f"(uint64_t({{}}) {symbol} uint64_t({{}}))" for symbol in "+-*&|^"},
    "//": "FloorDiv({}, {})",
    "%": "FloorMod({}, {})",
    "negative": "(-uint64_t({}))",
}
_U64_ARITHMETIC = {
    "//": "({1} == 0 ? 0 : {0} / {1})",
    "%": "({1} == 0 ? 0 : {0} % {1})",
}


@dataclass(frozen=True)
class Check:
    condition: str | None  # None where plain C++ would not compute what the spec does
    message: Phrase


@dataclass(frozen=True)
class Bound(Check):
    """A limit on a product of sizes, which `emit` can test on its cases too."""

    factors: tuple[Size, ...]
    most: int
    hint: str | None = None
    span: Span | None = None

    def holds(self, dims: Mapping[str, int]) -> bool:
        total = 1
        for factor in self.factors:
            with suppress(ZeroDivisionError):  # which gives 0 on the host
                total *= max(1, abs(factor.evaluate(dims)))
        return total <= self.most


def bound(factors: Sequence[Size], most: int, message: Phrase, hint: str | None = None) -> Bound:
    limit = f"1LL << {most.bit_length() - 1}" if most.bit_count() == 1 else most
    condition = f"IsProductAtMost({limit}, {{{', '.join(map(cpp.size, factors))}}})"
    return Bound(condition, message, tuple(factors), most, hint)


def sizes_in(checks: Iterable[Check]) -> Iterator[Size]:
    for check in checks:
        yield from (part for part in check.message if isinstance(part, Size))
        yield from check.factors if isinstance(check, Bound) else ()


def spec_checks(program: Program, attr_fields: Mapping[str, str]) -> list[Check]:
    return [
        Check(_expression(requirement.condition, attr_fields), requirement.message)
        for requirement in program.requirements
        if requirement.binds_kernel
    ]


def _expression(condition: Node, attr_fields: Mapping[str, str]) -> str | None:
    spelt: dict[Node, str] = {}
    for node in walk(expand([condition])):
        text = _operation(node, [spelt[operand] for operand in node.operands], attr_fields)
        if text is None or node.shape:
            return None
        spelt[node] = text
    return text


def _operation(node: Node, operands: list[str], attr_fields: Mapping[str, str]) -> str | None:
    dtype, kind = node.dtype, cpp.scalar(node.dtype)
    match node.primitive:
        case Relation(left, relation, right):
            return f"({cpp.size(left)} {relation} {cpp.size(right)})"
        case Attribute(name):
            return f"t.{attr_fields[name]}"
        case Constant((value,)):
            return f"{kind}({literal(value)})"
        case Compare(relation):
            return f"({operands[0]} {relation} {operands[1]})"
        case Where():
            return "({} ? {} : {})".format(*operands)
        case Cast(saturate=saturate) if _converts_alike(node.operands[0].dtype, dtype, saturate):
            return f"{kind}({operands[0]})"
        case Elementwise(symbol) if dtype is BOOL:
            return _LOGIC[symbol].format(*operands)
        case Elementwise(symbol) if dtype in (F32, F64) and symbol in _FLOAT_ARITHMETIC:
            return _FLOAT_ARITHMETIC[symbol].format(*operands)
        case Elementwise(symbol) if dtype is U64 and symbol in _U64_ARITHMETIC:
            return _U64_ARITHMETIC[symbol].format(*operands)
        case Elementwise(symbol) if (
            dtype.is_integer and dtype.bits >= 8 and symbol in _INTEGER_ARITHMETIC
        ):
            return f"{kind}({_INTEGER_ARITHMETIC[symbol].format(*operands)})"
    return None


def _converts_alike(source: DType, target: DType, saturate: bool) -> bool:
    if target.is_float:
        return target is F64 and not saturate
    return not source.is_float and target.min <= source.min and source.max <= target.max


def literal(value: int | float | Size) -> str:
    if isinstance(value, Size):
        return cpp.size(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}[str(value)]
    if isinstance(value, int) and abs(value) >= 2**63:
        return f"{value % 2**64}ULL" if abs(value) < 2**64 else repr(float(value))
    return repr(value).lower()
