"""The IR of one element: what a fused kernel computes at a row and a column.

Its nodes are scalars. They use the IR's own pointwise primitives, and these in place of the rest.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from opdsl.ir.nodes import Node, Primitive, TensorType
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import DType


class Form(Enum):
    """What a value varies with inside a tile, and so how a buffer holds it."""

    TILE = "tile"
    COLUMNS = "columns"
    ROWS = "rows"
    LANES = "lanes"  # a value for each row, in blocks of its own, as strided copies have it
    SINGLE = "single"

    @staticmethod
    def covering(forms: Iterable[Form | None]) -> Form:
        varying = {form for form in forms if form} - {Form.SINGLE}
        return Form.TILE if len(varying) > 1 else next(iter(varying), Form.SINGLE)


@dataclass(frozen=True)
class Access:
    """Elements of a tensor in global memory: `start`, plus each loop's index times its stride."""

    tensor: str
    dtype: DType
    start: Size
    strides: tuple[Size, ...]
    width: Size | None  # None if it does not vary along a row
    copies: int = 1  # of each value, side by side
    step: int = 1  # each column is a group of this many elements


@dataclass(frozen=True)
class Write:
    access: Access
    value: Node


@dataclass(frozen=True)
class Read(Primitive):
    name = "read"
    access: Access


@dataclass(frozen=True)
class Position(Primitive):
    """An i32 below `count`: the address that `access` would read."""

    name = "position"
    access: Access
    count: Size


@dataclass(frozen=True)
class Ramp(Primitive):
    """The i32s from `first`, in C++, that rise by `step` along the one axis of `form`."""

    name = "ramp"
    first: str
    step: Size
    form: Form


@dataclass(frozen=True)
class Pick(Primitive):
    """One element from each group of a read that has a `step`."""

    name = "pick"
    place: int


@dataclass(frozen=True)
class RowReduce(Primitive):
    name = "row_reduce"
    combine: str
    width: Size


@dataclass(frozen=True)
class HostScalar(Primitive):
    """An f32 that the host works out from the dims and attrs."""

    name = "host_scalar"
    expression: str
    attrs: tuple[str, ...]

    @property
    def formula(self) -> str:
        """The expression for a comment, without what only C++ needs."""
        plain = re.sub(
            r"static_cast<\w+>|RoundedTo(?:F16|Bf16)|std::|\bt\.dim_|(?<=\w)Attr\b",
            "",
            self.expression,
        )
        plain = re.sub(r"(?<![\w.])([\d.]+?(?:e[+-]\d+)?)(?:\.0)?f\b", r"\1", plain)
        return re.sub(r"(?<!\w)\(([\w.]+)\)", r"\1", plain)


@dataclass(frozen=True)
class Convert(Primitive):
    """One `Cast` instruction. To an integer, it saturates."""

    name = "convert"
    mode: str


@dataclass(frozen=True)
class Reform(Primitive):
    """The same values in another form."""

    name = "reform"
    form: Form


def element(primitive: Primitive, dtype: DType, *operands: Node, name: str | None = None) -> Node:
    return Node(primitive, operands, TensorType(dtype, ()), name)
