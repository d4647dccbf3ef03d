"""The built-in functions that make a tensor from nothing."""

from __future__ import annotations

from opdsl.check.builder import Builder
from opdsl.check.builtins.arithmetic import cast
from opdsl.check.builtins.movement import broadcast
from opdsl.check.builtins.registry import builtin
from opdsl.check.values import Value
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.sources import Iota, RandomBits
from opdsl.ir.sizes import Shape
from opdsl.numerics.dtypes import I64, U32, U64, DType
from opdsl.support.errors import Mistake


@builtin
def full(builder: Builder, shape: Shape, value: Value, dtype: DType) -> Node:
    return broadcast(builder, builder.tensor(value, dtype), shape)


@builtin
def arange(builder: Builder, count: Value, dtype: DType = I64) -> Value:
    (size,) = builder.shape((count,))
    return cast(builder, builder.apply(Iota(size)), dtype)


@builtin
def random_bits(builder: Builder, like: Node, word: DType | None = None) -> Node:
    if builder.drawing is None:
        raise Mistake(
            "random values can be drawn only for an input or a `draw`",
            "write `input x: f32[N] ~ uniform(-1, 1)`",
        )
    word = word or (U64 if like.dtype.bits == 64 else U32)
    if word.kind != "unsigned" or word.bits < 8:
        raise Mistake(f"a random word is u8, u16, u32 or u64, not {word}")
    builder.drawing.draws += 1
    draw = builder.drawing.draws - 1
    return builder.apply(RandomBits(builder.drawing.tensor, draw, like.type, word))


@builtin
def redraw(builder: Builder, like: Node) -> Node:
    if builder.drawing is None:
        raise Mistake("only an input has a distribution to draw from again")
    if builder.drawing.is_in_distribution:
        raise Mistake("a distribution cannot draw from itself", "`redraw` goes in an `as` clause")
    return builder.drawing.distribution(like.type)
