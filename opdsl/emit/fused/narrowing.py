"""Arithmetic on positions, which a spec does in i64, in the i32 that the chip has."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdsl.emit.fused.elements import Position, RowReduce, Write, element
from opdsl.emit.fused.scalars import is_literal
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Attribute, Constant
from opdsl.ir.sizes import Size, apply
from opdsl.kernel.ascendc.host_scalars import value_of
from opdsl.kernel.checks import Check, bound
from opdsl.kernel.kernel import SKELETON_HINT
from opdsl.numerics.dtypes import I32, I64, DType
from opdsl.numerics.rounding import Rounding

_MOST = int(I32.max) - 1  # so that no exact value equals a saturated one
_larger = functools.partial(apply, "maximum")


@dataclass(frozen=True)
class _Word:
    """An i64 as an i32. Without a bound on its magnitude it may have been saturated."""

    value: Node
    bound: Size | None


class Narrower:
    """What it cannot bound stays in i64, for the legaliser to refuse."""

    def __init__(self) -> None:
        self._bounds: dict[Size, None] = {}
        self._new: dict[Node, Node] = {}  # of each node that depends on a position
        self._words: dict[Node, _Word | None] = {}

    @property
    def checks(self) -> list[Check]:
        rule = "fused code counts positions in 32 bits, and these may reach "
        return [
            bound([size], _MOST, (rule, size), SKELETON_HINT)
            for size in self._bounds
            if not Size.of(_MOST).is_at_least(size)
            and not any(x != size and x.is_at_least(size) for x in self._bounds)
        ]

    def run(self, writes: Sequence[Write]) -> list[Write]:
        for node in walk(write.value for write in writes):
            if isinstance(node.primitive, Position):
                self._new[node] = node
                self._bounds[node.primitive.count] = None
            elif any(operand in self._new for operand in node.operands):
                self._new[node] = self._rewrite(node)
                self._new[node].name = self._new[node].name or node.name
        return [replace(write, value=self._of(write.value)) for write in writes]

    def _of(self, node: Node) -> Node:
        return self._new.get(node, node)

    def _rewrite(self, node: Node) -> Node:
        if node.dtype is I64 and (word := self._word(node)) and word.bound is not None:
            return _cast(word.value, I64)
        operands = [self._of(operand) for operand in node.operands]
        if isinstance(node.primitive, Compare | Cast) and operands[0].dtype is I64:
            words = [word for word in map(self._word, node.operands) if word]
            # Saturation keeps a value's order with any that is exact.
            if len(words) == len(operands) and any(word.bound is not None for word in words):
                operands = [word.value for word in words]
        return element(node.primitive, node.dtype, *operands)

    def _word(self, node: Node) -> _Word | None:
        if node not in self._words:
            word = self._narrow(node)
            most = word.bound if word else None
            if most is not None and most.is_at_least(_MOST + 1):
                word = None
            elif most is not None:
                self._bounds[most] = None
            if word:
                word.value.name = word.value.name or node.name
            self._words[node] = word
        return self._words[node]

    def _narrow(self, node: Node) -> _Word | None:
        if is_literal(node):
            number = int(value_of(node))
            clipped = _constant(max(int(I32.min), min(number, int(I32.max))))
            return _Word(clipped, Size.of(abs(number)) if abs(number) <= _MOST else None)
        match node.primitive:
            case Constant((Size() as size,)):
                return _Word(_constant(size), _larger(size, -size))
            case Attribute():
                return None
            case Cast() if I32.holds((x := node.operands[0]).dtype):
                if isinstance(x.primitive, Position):
                    return _Word(x, x.primitive.count)
                if x.dtype is I32:
                    return _Word(self._of(x), None)
                return _Word(_cast(self._of(x), I32), Size.of(2**x.dtype.bits))
            case Where() | Elementwise() | RowReduce():
                return self._computed(node)
        if any(operand in self._new for operand in node.operands):
            return None
        return _Word(_cast(node, I32, saturate=True), None)

    def _computed(self, node: Node) -> _Word | None:
        masks = node.operands[: isinstance(node.primitive, Where)]
        numbers = node.operands[len(masks) :]
        words = [word for x in numbers if x.dtype is I64 and (word := self._word(x))]
        if len(words) < len(numbers):
            return None
        value = element(node.primitive, I32, *map(self._of, masks), *(x.value for x in words))
        bounds = [word.bound for word in words if word.bound is not None]
        is_exact = len(bounds) == len(words)
        match node.primitive:
            case RowReduce("min") if _always_finds(node):
                found = self._word(numbers[0].operands[1])
                return _Word(value, found.bound if found else None)
            case Where() | Elementwise("maximum" | "minimum") | RowReduce("max" | "min"):
                return _Word(value, functools.reduce(_larger, bounds) if is_exact else None)
            case Elementwise("+" | "-") if is_exact:
                return _Word(value, bounds[0] + bounds[1])
            case Elementwise("*") if is_exact:
                return _Word(value, bounds[0] * bounds[1])
            case Elementwise("abs" | "negative" | "//" | "%") if is_exact:
                return _Word(value, functools.reduce(_larger, bounds))
            case RowReduce("sum", width) if is_exact:
                return _Word(value, bounds[0] * width)
        return None


def _always_finds(first: Node) -> bool:
    """Whether it is the `min` in `argmax` or `argmin`, whose row always holds a hit."""
    (choice,) = first.operands
    if not isinstance(choice.primitive, Where):
        return False
    hits, _, miss = choice.operands
    if hits.primitive != Elementwise("|") or not is_literal(miss) or value_of(miss) <= _MOST:
        return False
    is_extreme, is_nan = hits.operands
    if (is_extreme.primitive, is_nan.primitive) != (Compare("=="), Compare("!=")):
        return False
    x, extreme = is_extreme.operands
    assert isinstance(first.primitive, RowReduce)
    extremes = (first.primitive, replace(first.primitive, combine="max"))
    return extreme.primitive in extremes and {*extreme.operands, *is_nan.operands} == {x}


def _constant(value: int | Size) -> Node:
    return element(Constant((value,), TensorType(I32, ())), I32)


def _cast(x: Node, dtype: DType, saturate: bool = False) -> Node:
    return element(Cast(dtype, Rounding.RINT, saturate), dtype, x)
