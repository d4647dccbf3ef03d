"""Scalars of dims and attrs as C++ for the host, which computes what `eval` does.

An f16 or bf16 is a float that has been rounded to it, by a function of `opdsl_rounding.h`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from opdsl.ir.composites import expand
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.elementwise import OPERATIONS, Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Attribute, Constant, Relation
from opdsl.ir.sizes import Size
from opdsl.kernel.target import cpp
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, F64, U64, DType
from opdsl.numerics.rounding import Rounding

_LONGEST_TEXT = 1 << 16  # a shared operand is spelt at each use, so the text can double each step
_ROUNDERS = {F16: "RoundedToF16", BF16: "RoundedToBf16"}
_LOGIC = {"&": "({} && {})", "|": "({} || {})", "^": "({} != {})", "invert": "!{}"}
_SAME_NAME = "abs floor ceil trunc rint sqrt exp expm1 log log1p log2 log10 sin cos tanh erf erfc"
_FLOAT_ARITHMETIC = {
    **{symbol: f"({{}} {symbol} {{}})" for symbol in "+-*/"},
    **{name: f"std::{name}({{}})" for name in _SAME_NAME.split()},
    "**": "std::pow({}, {})",
    "negative": "(- {})",
}
# In uint64_t, which wraps as the spec's integers do.
_INTEGER_ARITHMETIC = {
    **{s: f"(static_cast<uint64_t>({{}}) {s} static_cast<uint64_t>({{}}))" for s in "+-*&|^"},
    "//": "FloorDiv({}, {})",
    "%": "FloorMod({}, {})",
    "negative": "(-static_cast<uint64_t>({}))",
}
_U64_ARITHMETIC = {
    "//": "({1} == 0 ? 0 : {0} / {1})",
    "%": "({1} == 0 ? 0 : {0} % {1})",
}


def spell(scalar: Node, attr: Callable[[str], str]) -> str | None:
    """None where plain C++ would not compute what the spec does. `attr` spells an attr's field."""
    spelt: dict[Node, str] = {}
    for node in walk(expand([scalar])):
        if node.shape or (node.dtype.is_float and node.dtype not in (F64, F32, *_ROUNDERS)):
            return None
        text = _step(node, [spelt[operand] for operand in node.operands], attr)
        if text is None or len(text) > _LONGEST_TEXT:
            return None
        spelt[node] = text
    return text


def need_rounding(expressions: Iterable[str]) -> bool:
    return any("RoundedTo" in text or "BitsOf" in text for text in expressions)


def value_of(literal: Node) -> int | float:
    value: int | float = literal.dtype.decode(interpret([literal], Bindings({}))[0]).item()
    return value


def _step(node: Node, operands: list[str], attr: Callable[[str], str]) -> str | None:
    dtype = node.dtype
    match node.primitive:
        case Relation(left, relation, right):
            return f"({cpp.size(left)} {relation} {cpp.size(right)})"
        case Attribute(name):
            return _as(dtype, attr(name)) if dtype in _ROUNDERS else attr(name)
        case Constant((Size() as size,)):
            return _as(dtype, cpp.size(size))
        case Constant() if dtype.is_float:
            return cpp.float_literal(value_of(node), dtype, "INFINITY", "NAN")
        case Constant():
            number = cpp.literal(value_of(node))
            return _as(dtype, number) if dtype.bits == 64 else number
        case Compare(relation):
            return f"({operands[0]} {relation} {operands[1]})"
        case Where():
            return "({} ? {} : {})".format(*operands)
        case Cast() if dtype is BOOL:
            return f"({operands[0]} != 0)"
        case Cast(round=Rounding.ODD) if dtype is F32 and node.primitive.loses_values(node):
            return f"RoundedToOdd({operands[0]})"
        case Cast() if _converts_alike(node, node.primitive):
            return _as(dtype, operands[0])
        case Bitcast() if node.operands[0].dtype is F32:
            return _as(dtype, f"BitsOf({operands[0]})")
        case Elementwise("<<") if dtype is U64 and isinstance(node.operands[1].primitive, Constant):
            return (
                f"({operands[0]} << {operands[1]})"
                if value_of(node.operands[1]) < dtype.bits
                else None
            )
        case Elementwise(symbol):
            return _arithmetic(symbol, dtype, operands)
    return None


def _arithmetic(symbol: str, dtype: DType, operands: list[str]) -> str | None:
    if dtype is BOOL:
        return _LOGIC[symbol].format(*operands)
    if dtype.is_float and symbol in _FLOAT_ARITHMETIC:
        is_widened = dtype is not F64 and not OPERATIONS[symbol].exact
        text = _FLOAT_ARITHMETIC[symbol].format(
            *(_as(F64, x) if is_widened else x for x in operands)
        )
        return _as(dtype, text) if is_widened or dtype in _ROUNDERS else text
    if dtype is U64 and symbol in _U64_ARITHMETIC:
        return _U64_ARITHMETIC[symbol].format(*operands)
    if dtype.is_integer and dtype.bits >= 8 and symbol in _INTEGER_ARITHMETIC:
        return _as(dtype, _INTEGER_ARITHMETIC[symbol].format(*operands))
    return None


def _as(dtype: DType, text: str) -> str:
    function = _ROUNDERS.get(dtype, f"static_cast<{cpp.scalar(dtype)}>")
    return f"{function}({text})"


def _converts_alike(node: Node, cast: Cast) -> bool:
    """C++ rounds to nearest even, and never saturates."""
    is_plain = cast.dtype.is_float and cast.round is Rounding.RINT and not cast.saturate
    wraps = (
        node.operands[0].dtype.is_integer
        and cast.dtype.is_integer
        and cast.dtype.bits >= 8
        and not cast.saturate
    )
    return is_plain or wraps or not cast.loses_values(node)


def is_computed(setting: Node) -> bool:
    """Whether the host has to work it out. Any other is an attr that the kernel reads as it is."""
    dtype = setting.dtype
    is_plain = dtype is F32 or (not dtype.is_float and dtype.bits >= 8)
    return not (isinstance(setting.primitive, Attribute) and is_plain)
