"""Scalars of dims and attrs as C++ for the host, which computes what `eval` does.

An f16 or bf16 is a float that has been rounded to it. `opdsl_rounding.h` has the functions for
that, and for the other steps whose results differ from those of C++.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from opdsl.ir.composites import expand
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.elementwise import OPERATIONS, Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Attribute, Constant, Relation
from opdsl.ir.sizes import Size
from opdsl.kernel.target import cpp
from opdsl.numerics.dtypes import BF16, BOOL, F16, F32, F64, DType
from opdsl.numerics.rounding import Rounding

_LONGEST_TEXT = 1 << 16  # a shared operand is spelt at each use, so the text can double each step
_ROUNDERS = {F16: "RoundedToF16", BF16: "RoundedToBf16"}
_LOGIC = {"&": "({} && {})", "|": "({} || {})", "^": "({} != {})", "invert": "!{}"}
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_SAME_NAME = "abs floor ceil trunc rint sqrt exp expm1 log log1p log2 log10 erf erfc lgamma"
_EXTREMES = {"maximum": "Greater<{T}>({0}, {1})", "minimum": "Lesser<{T}>({0}, {1})"}
_OF_THE_HEADER = re.compile(r"RoundedTo|BitsOf|Greater<|Lesser<|Clamped<|FloatMod|WrappedPower")
_FLOAT_ARITHMETIC = {
    **{symbol: f"({{}} {symbol} {{}})" for symbol in "+-*/"},
    **{name: f"std::{name}({{}})" for name in (*_SAME_NAME.split(), *_CIRCULAR)},
    **{f"arc{name}": f"std::a{name}({{}})" for name in _CIRCULAR},
    **_EXTREMES,
    "**": "std::pow({}, {})",
    "%": "FloatMod({}, {})",
    "fmod": "std::fmod({}, {})",
    "arctan2": "std::atan2({}, {})",
    "negative": "(- {})",
}
# In uint64_t, which wraps as the spec's integers do.
_INTEGER_ARITHMETIC = {
    **{s: f"(static_cast<uint64_t>({{}}) {s} static_cast<uint64_t>({{}}))" for s in "+-*&|^"},
    **_EXTREMES,
    "//": "FloorDiv({}, {})",
    "%": "FloorMod({}, {})",
    "fmod": "({1} == 0 || {1} == -1 ? 0 : {0} % {1})",
    "**": "WrappedPower<{T}>({0}, {1})",
    "<<": "(static_cast<uint64_t>({1}) < 64 ? static_cast<uint64_t>({0}) << ({1} & 63) : 0)",
    ">>": "(static_cast<int64_t>({0}) >> Lesser<uint64_t>({1}, 63))",
    "abs": "(static_cast<uint64_t>({0}) * ({0} < 0 ? -1 : 1))",
    "negative": "(-static_cast<uint64_t>({}))",
    "invert": "(~static_cast<uint64_t>({}))",
}
_UNSIGNED_ARITHMETIC = _INTEGER_ARITHMETIC | {
    "//": "({1} == 0 ? 0 : {0} / {1})",
    **dict.fromkeys(("%", "fmod"), "({1} == 0 ? 0 : {0} % {1})"),
    ">>": "({1} < 64 ? static_cast<uint64_t>({0}) >> ({1} & 63) : 0)",
    "abs": "{}",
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
    return any(map(_OF_THE_HEADER.search, expressions))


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
        case Cast(round=mode, saturate=True) if _is_whole_bytes(dtype) and mode is not Rounding.ODD:
            is_float = node.operands[0].dtype.is_float
            whole = f"std::{mode.value}({operands[0]})" if is_float else operands[0]
            return f"Clamped<{cpp.scalar(dtype)}>({whole})"
        case Bitcast() if node.operands[0].dtype is F32:
            return _as(dtype, f"BitsOf({operands[0]})")
        case Elementwise(symbol):
            return _arithmetic(symbol, dtype, operands)
    return None


def _arithmetic(symbol: str, dtype: DType, operands: list[str]) -> str | None:
    if dtype is BOOL:
        return _LOGIC[symbol].format(*operands)
    if dtype.is_float and symbol in _FLOAT_ARITHMETIC:
        is_widened = dtype is not F64 and not OPERATIONS[symbol].exact
        text = _FLOAT_ARITHMETIC[symbol].format(
            *(_as(F64, x) if is_widened else x for x in operands),
            T=cpp.scalar(F64 if dtype is F64 else F32),
        )
        return _as(dtype, text) if is_widened or dtype in _ROUNDERS else text
    if _is_whole_bytes(dtype):
        texts = _INTEGER_ARITHMETIC if dtype.min < 0 else _UNSIGNED_ARITHMETIC
        return _as(dtype, texts[symbol].format(*operands, T=cpp.scalar(dtype)))
    return None


def _is_whole_bytes(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits >= 8


def _as(dtype: DType, text: str) -> str:
    function = _ROUNDERS.get(dtype, f"static_cast<{cpp.scalar(dtype)}>")
    return f"{function}({text})"


def _converts_alike(node: Node, cast: Cast) -> bool:
    """C++ rounds to nearest even, and never saturates."""
    is_plain = cast.dtype.is_float and cast.round is Rounding.RINT and not cast.saturate
    wraps = node.operands[0].dtype.is_integer and _is_whole_bytes(cast.dtype) and not cast.saturate
    return is_plain or wraps or not cast.loses_values(node)


def is_computed(setting: Node) -> bool:
    """Whether the host has to work it out. Any other is an attr that the kernel reads as it is."""
    dtype = setting.dtype
    is_plain = dtype is F32 or (not dtype.is_float and dtype.bits >= 8)
    return not (isinstance(setting.primitive, Attribute) and is_plain)
