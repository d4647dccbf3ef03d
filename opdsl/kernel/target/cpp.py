"""How things are spelt in C++. Whatever a user wrote stays text.

No name from a spec stands alone in emitted code. It gets a prefix or suffix for its role, as in
`dim_M` and `xLocal`, and so cannot be a keyword or a macro. Other text goes through `string`,
`comment` or `identifier`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

import numpy as np

from opdsl.ir.nodes import Phrase
from opdsl.ir.sizes import Factor, Opaque, Size
from opdsl.kernel.target.chips import Arch
from opdsl.numerics.dtypes import BF16, BOOL, F64, DType

_SIZE_FUNCTIONS = {"//": "FloorDiv", "%": "FloorMod", "minimum": "Min", "maximum": "Max"}
_MOST_SYMBOLS, _MOST_LETTERS = 24, 60  # of a part that stays in its place


class Parts:
    """Names for the long parts of some sizes, so that each is spelt and worked out once."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._texts: dict[Opaque, str] = {}

    def spelt(self, part: Opaque) -> str:
        if part not in self._texts:
            self._texts[part] = text = _function(part, self)
            if Size.of(part).symbols > _MOST_SYMBOLS and len(text) > _MOST_LETTERS:
                self._texts[part] = name = f"formula{len(self.definitions) + 1}"
                self.definitions.append(f"const int64_t {name} = {text};")
        return self._texts[part]


def _function(part: Opaque, parts: Parts | None) -> str:
    left, right = part.left, part.right
    if part.function == "stretched":
        return f"({size(left, parts)} == 1 ? {size(right, parts)} : {size(left, parts)})"
    # A variable that divides is a count of something that exists.
    is_positive = right.is_at_least(1) or all(name[0] == "$" for name in right.dims)
    if part.function in ("//", "%") and is_positive and right.is_at_least(0):
        rounded = left - right + 1
        if part.function == "//" and _is_natural(rounded) and rounded.symbols < left.symbols:
            return f"CeilDiv({size(rounded, parts)}, {size(right, parts)})"
        if _is_natural(left):
            return f"({_product(left, parts)} {part.function[0]} {grouped(right, parts)})"
    return f"{_SIZE_FUNCTIONS[part.function]}({size(left, parts)}, {size(right, parts)})"


def size(value: Size | int, parts: Parts | None = None) -> str:
    """An int64_t expression over the tiling data `t` and the kernel's variables."""

    def factor(part: Factor) -> str:
        if isinstance(part, str):
            return part[1:] if part[0] == "$" else f"t.dim_{part}"
        return parts.spelt(part) if parts else _function(part, None)

    text = Size.of(value).spell(factor)
    match Size.of(value).terms:
        case (((Opaque("//" | "%"),), 1),) if text.startswith("("):
            return text[1:-1]
    return text


def _is_natural(value: Size) -> bool:
    """A count of tiles is, although its dividend shows no such thing."""

    def is_count(part: Factor) -> bool:
        if isinstance(part, Opaque) and part.function == "//" and part.right.is_at_least(0):
            return _is_natural(part.left - part.right + 1) or _is_natural(part.left)
        if isinstance(part, Opaque) and part.function == "maximum":
            return _is_natural(part.left) or _is_natural(part.right)
        return Size.of(part).is_at_least(0)

    return value.is_at_least(0) or all(
        n > 0 and all(map(is_count, factors)) for factors, n in value.terms
    )


def _product(value: Size, parts: Parts | None) -> str:
    text = size(value, parts)
    return text if len(value.terms) == 1 else f"({text})"


def grouped(value: Size, parts: Parts | None = None) -> str:
    """The same, safe to multiply or divide by."""
    text = size(value, parts)
    is_one_call = (
        len(value.terms) == 1 and re.fullmatch(r"\w+\(.*\)", text) and len(value.terms[0][0]) == 1
    )
    return text if value.dim or value.constant is not None or is_one_call else f"({text})"


def literal(value: int | float | Size) -> str:
    if isinstance(value, Size):
        return size(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}[str(value)]
    if isinstance(value, int) and abs(value) >= 2**63:
        return f"{value % 2**64}ULL" if abs(value) < 2**64 else repr(float(value))
    return repr(value).lower()


def float_literal(value: float, dtype: DType, infinity: str, nan: str) -> str:
    if math.isfinite(value):
        return repr(float(value)) if dtype is F64 else f"{np.float32(value)!s}f"
    return nan if math.isnan(value) else "-" * (value < 0) + infinity


def string(text: str) -> str:
    data = text.encode(errors="backslashreplace")  # an argument need not be UTF-8
    plain = re.sub(rb'[^ -~]|[\\"?]', lambda match: b"\\%03o" % match[0][0], data)
    return f'"{plain.decode()}"'


def phrase(parts: Phrase) -> str:
    """A std::string expression."""
    items = [string(p) if isinstance(p, str) else f"std::to_string({size(p)})" for p in parts if p]
    if len(items) > 1 and items[0].startswith('"') and items[1].startswith('"'):
        items[0] = f"std::string({items[0]})"
    return " + ".join(items) or string("a requirement of the spec does not hold")


def comment(text: object) -> str:
    """Text for the rest of a `//` line, which a backslash or its trigraph would extend."""
    plain = "".join(c if c.isprintable() and c != "\\" else "?" for c in str(text))
    return re.sub(r"\?(?=\?)", "? ", plain)


def element(dtype: DType, arch: Arch) -> str:
    """A tile's element type. What the chip cannot name is held as its bits."""
    is_lacking = (dtype is BF16 and not arch.has_bf16) or (dtype.table and not arch.has_fp8)
    is_opaque = is_lacking or dtype in (F64, BOOL) or dtype.bits < 8
    return f"uint{max(dtype.bits, 8)}_t" if is_opaque else dtype.cpp


def scalar(dtype: DType) -> str:
    """The type of an attr in the tiling data, which the host must be able to name too."""
    if dtype.is_float:
        return "double" if dtype is F64 else "float"
    return dtype.cpp if dtype.bits >= 8 else "int8_t"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))});"


def device_function(head: str, body: Iterable[str]) -> list[str]:
    return [f"__aicore__ inline void {head}", "{", *indented(body), "}"]


def identifier(text: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", text).strip("_")
