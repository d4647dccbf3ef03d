"""How things are spelt in a package's Python. Whatever a user wrote stays text."""

from __future__ import annotations

import math

from opdsl.ir.sizes import Factor, Size
from opdsl.numerics.dtypes import BOOL, HIF8, DType
from opdsl.project.folding.rules import AXIS, GIVEN_AXIS

_FUNCTIONS = {"//": "floor_div", "%": "floor_mod", "minimum": "sym_min", "maximum": "sym_max"}


def is_native(dtype: DType) -> bool:
    """Whether PyTorch has it. The others travel as bytes."""
    return dtype.bits >= 8 and dtype is not HIF8


def torch_name(dtype: DType) -> str:
    return "uint8" if not is_native(dtype) else "bool" if dtype is BOOL else dtype.aliases[0]


def literal(value: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return "-" * (value < 0) + f"_math.{abs(value)}"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(k)}: {literal(x)}' for k, x in value.items())}}}"
    return ascii(value)


def size(value: Size) -> str:
    """Over variables such as `dim_M`, which may be symbolic. A name after `$` is code."""

    def factor(part: Factor) -> str:
        if not isinstance(part, str):
            function = _FUNCTIONS.get(part.function, part.function)
            return f"{function}({size(part.left)}, {size(part.right)})"
        if part.startswith("len("):
            return f"len(dim_{part.removeprefix('len(')}"
        named = {GIVEN_AXIS: "given_axis", AXIS: "axis"}
        return part[1:] if part[0] == "$" else named.get(part, f"dim_{part}")

    return value.spell(factor)
