"""Primitives without operands."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opdsl.ir.blocks import Block, bridged, extents, runs, whole
from opdsl.ir.nodes import Bindings, Node, Obligations, Primitive, TensorType, walk
from opdsl.ir.sizes import Size
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import BOOL, F64, I64, Array, DType
from opdsl.numerics.random import random_runs

RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _as_f64(number: int | float, dtype: DType) -> float:
    """A long integer is rounded to odd, so that a second rounding to `dtype` is right."""
    if abs(number) > sys.float_info.max:  # a product of many dims
        return math.inf if number > 0 else -math.inf
    if isinstance(number, float) or dtype is F64:
        return float(number)
    excess = max(0, number.bit_length() - 53)
    kept, dropped = divmod(number, 1 << excess)
    return math.ldexp(kept | bool(dropped), excess)


def _literal(numbers: Sequence[int | float], dtype: DType) -> Array:
    if dtype.is_float:
        return narrow(np.array([_as_f64(number, dtype) for number in numbers]), dtype)
    return np.array(numbers, dtype.carrier)


@functools.lru_cache(maxsize=1024)  # the cases of a spec have most of their constants in common
def _scalar(number: int | float, dtype: DType) -> Array:
    held = _literal([number], dtype).reshape(())
    held.flags.writeable = False
    return held


@dataclass(frozen=True)
class Tensor(Primitive):
    """The logical value of a declared tensor."""

    name = "tensor"
    tensor: str
    type: TensorType

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return self.type

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return bindings.tensors[self.tensor]


@dataclass(frozen=True)
class Attribute(Primitive):
    name = "attribute"
    attr: str
    dtype: DType

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(self.dtype, ())

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return _literal([bindings.attrs[self.attr]], self.dtype).reshape(())


@dataclass(frozen=True)
class Constant(Primitive):
    """Numbers and sizes in row-major order."""

    name = "constant"
    values: tuple[int | float | Size, ...]
    type: TensorType

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        dtype = self.type.dtype
        for value in self.values:
            if isinstance(value, Size) and not (dtype.is_float and dtype.max > I64.max):
                message = f"{value} does not fit {dtype}"
                if not (value.dim and dtype.bits == 64):  # a dim is itself an i64
                    require.ordered(Size.of(int(max(dtype.min, -I64.max))), value, message)
                    require.ordered(value, Size.of(int(min(dtype.max, I64.max))), message)
        return self.type

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        numbers = [v.evaluate(bindings.dims) if isinstance(v, Size) else v for v in self.values]
        if not node.shape and numbers[0]:  # as a key, -0.0 would be taken for 0
            return _scalar(numbers[0], node.dtype)
        return _literal(numbers, node.dtype).reshape(bindings.sizes(node.shape))


@dataclass(frozen=True)
class Relation(Primitive):
    """A comparison of two sizes, in unbounded integers."""

    name = "relation"
    left: Size
    relation: str
    right: Size

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(BOOL, ())

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return np.asarray(RELATIONS[self.relation](*bindings.sizes((self.left, self.right))))


@dataclass(frozen=True)
class Iota(Primitive):
    name = "iota"
    count: Size

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(I64, (self.count,))

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return np.arange(self.count.evaluate(bindings.dims), dtype=I64.carrier)

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        return np.arange(block[0].start, block[0].stop, dtype=I64.carrier)


@dataclass(frozen=True)
class RandomBits(Primitive):
    """One word for each element of `like`: the `draw`th stream that `tensor` asks for."""

    name = "random_bits"
    tensor: str
    draw: int
    like: TensorType
    word: DType

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(self.word, self.like.shape)

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.evaluate_block(node, operands, whole(bindings.sizes(node.shape)), bindings)

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        return bridged(block, bindings.sizes(node.shape))

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        shape = bindings.sizes(node.shape)
        key = [bindings.seed, self.tensor, shape, self.like.dtype.name, self.draw]
        return random_runs(key, *runs(block, shape), node.dtype).reshape(extents(block))


def settings_in(condition: Node) -> set[str]:
    """The dims and attrs that a scalar in core primitives is computed from."""
    names: set[str] = set()
    for node in walk([condition]):
        match node.primitive:
            case Attribute(name):
                names.add(name)
            case Relation(left, _, right):
                names |= left.dims | right.dims
            case Constant(values):
                names = names.union(*(value.dims for value in values if isinstance(value, Size)))
    return names
