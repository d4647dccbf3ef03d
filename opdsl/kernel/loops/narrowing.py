"""Arithmetic on positions, which a spec does in i64, in the i32 that the vector unit has.

Each i64 gets a *word*: the same value, saturated to i32. Where the dims bound its magnitude, the
word is exact, and stands in for it. The host checks those bounds.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.merging import merge_duplicates
from opdsl.ir.nodes import Node, TensorType, walk
from opdsl.ir.primitives import movement
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.indexing import Argsort, Gather
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Constant, Iota
from opdsl.ir.sizes import ZERO, Size, product
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.indices import larger
from opdsl.kernel.loops.nest import Position, Stage
from opdsl.kernel.loops.spans import Span, span_of
from opdsl.kernel.loops.tensors import Accumulate, cast, made
from opdsl.numerics.dtypes import I32, I64

MOST_POSITION = int(I32.max) - 1  # so that no exact word equals a saturated one
_LARGEST_FACTOR = 256  # of a bound's dims; beyond it, the host would refuse ordinary shapes
_MOVES = (
    *(movement.Reshape, movement.Transpose, movement.Broadcast, movement.Expand, movement.Slice),
    *(movement.Windows, movement.Pad, movement.Insert, movement.Concat),
)


@dataclass(frozen=True)
class _Word:
    value: Node
    bound: Size | None = None  # of its magnitude
    is_natural: bool = False
    may_be_largest: bool = False  # it is within the bound, or else the largest i64

    @property
    def is_exact(self) -> bool:
        return self.bound is not None and not self.may_be_largest


def narrowed(roots: Sequence[Node]) -> tuple[list[Node], list[Size]]:
    """The new roots, and the sizes that must not exceed `MOST_POSITION`."""
    narrower = _Narrower(nodes := walk(roots))
    for node in nodes:
        narrower.add(node)
    new = [narrower.new[root] for root in roots]
    reached = walk(new)
    bounds = [narrower.bounds[node] for node in reached if node in narrower.bounds]
    bounds += [x.operands[0].shape[x.primitive.axis] for x in reached if _is_indexed(x)]  # type: ignore[attr-defined]
    return merge_duplicates(new), list(dict.fromkeys(bounds))


def narrowed_places(stage: Stage) -> tuple[dict[Node, Node], list[Size]]:
    """The same for what a stage still works out from positions alone, whatever the bounds.

    It gives a new element for each cast from such an i64.
    """
    narrower = _PlaceNarrower(stage)
    for node in stage.elements:
        is_plain = node.primitive.is_pointwise or isinstance(node.primitive, Position | Constant)
        if is_plain and all(x in narrower.new for x in node.operands):
            narrower.add(node)
    casts = (x for x in narrower.new if isinstance(x.primitive, Cast) and x.dtype is not I64)
    new = {x: narrower.new[x] for x in casts if x.operands[0].dtype is I64}
    return new, [narrower.bounds[x] for x in walk(new.values()) if x in narrower.bounds]


def _is_indexed(node: Node) -> bool:
    return hasattr(node.primitive, "outside")


def _dims_in(sizes: Iterable[Size]) -> Counter[str]:
    """How many of them have each, so that a square is usual only beside a square tensor."""
    return Counter(dim for size in sizes for dim in size.dims)


def _is_scaled_up(factor: Size) -> bool:
    """Whether it is large even for small dims, as a ratio in fixed point is."""
    try:
        return abs(factor.evaluate(dict.fromkeys(factor.dims, 2))) > _LARGEST_FACTOR**2
    except ZeroDivisionError:
        return False


class _Narrower:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._shapes = [_dims_in(shape) for shape in {x.shape for x in nodes}]
        self.new: dict[Node, Node] = {}
        self.bounds: dict[Node, Size] = {}
        self._words: dict[Node, _Word] = {}

    def add(self, node: Node) -> None:
        same = replace(node, operands=tuple(self.new[x] for x in node.operands))
        self.new[node] = self._on_words(node) or same
        if node.dtype is not I64:
            return
        word = self._word(node)
        if word is None or (word.bound is not None and not self._is_usual(word.bound)):
            word = _Word(cast(self.new[node], I32, saturate=True))
        self._words[node] = word
        word.value.name = word.value.name or node.name
        if word.bound is not None:
            self.bounds[word.value] = word.bound
            self.new[node] = cast(word.value, I64)
        if word.may_be_largest:
            is_largest = tensors.compared(word.value, "==", I32.max)
            self.new[node] = tensors.where(is_largest, I64.max, self.new[node])

    def _is_usual(self, bound: Size) -> bool:
        """Whether it is seldom more than some tensor's count of elements."""
        for factors, n in bound.terms:
            dims = _dims_in(map(Size.of, factors))
            is_of_a_tensor = len(factors) < 2 or any(dims <= shape for shape in self._shapes)
            if not is_of_a_tensor or abs(n) > (_LARGEST_FACTOR if factors else MOST_POSITION):
                return False
        return not any(_is_scaled_up(Size.of(x)) for factors, _ in bound.terms for x in factors)

    def _on_words(self, node: Node) -> Node | None:
        """A comparison or a cast of i64, where saturation cannot change its result."""
        if not node.operands or node.operands[0].dtype is not I64:
            return None
        words = [self._words[x] for x in node.operands if x.dtype is I64]
        match node.primitive:
            case Cast(dtype, saturate=True) if dtype.is_integer and I32.holds(dtype):
                pass
            case Compare() | Cast() if any(word.is_exact for word in words):
                pass
            case _:
                return None
        same = made(node.primitive, *(word.value for word in words))
        is_idle = isinstance(node.primitive, Cast) and node.dtype is I32
        return words[0].value if is_idle else replace(same, name=node.name)

    def _word(self, node: Node) -> _Word | None:
        kind, operands = TensorType(I32, node.shape), node.operands
        match node.primitive:
            case Iota(count):
                return _Word(Node(node.primitive, (), kind), count, True)
            case Argsort(axis):
                word = self._words.get(operands[0])
                keys = word.value if word and word.is_exact else self.new[operands[0]]
                order = Node(node.primitive, (keys,), kind)
                return _Word(order, node.shape[axis], True)
            case Constant((number,)):
                return _of_constant(number, kind)
            case Cast() if I32.holds((x := operands[0]).dtype):
                most = Size.of(int(max(x.dtype.max, -x.dtype.min))) if x.dtype.bits < 32 else None
                return _Word(cast(self.new[x], I32), most, x.dtype.min == 0)
            case Cast(saturate=True) if operands[0].dtype.is_float:
                value = made(replace(node.primitive, dtype=I32), self.new[operands[0]])
                most = _clipped_to(operands[0])
                return _Word(value, most and most + 1, most is not None)
            case Where() | Gather() | Elementwise() | Reduce() | Accumulate():
                return self._computed(node)
        return self._computed(node) if isinstance(node.primitive, _MOVES) else None

    def _computed(self, node: Node) -> _Word | None:
        primitive = node.primitive
        is_data = [x.dtype is I64 for x in node.operands]
        words = [self._words[x] for x in node.operands if x.dtype is I64]
        operands = [
            self._words[x].value if is_word else self.new[x]
            for x, is_word in zip(node.operands, is_data, strict=True)
        ]
        primitive = replace(primitive, acc=I32) if isinstance(primitive, Reduce) else primitive
        value = Node(primitive, tuple(operands), TensorType(I32, node.shape))
        bounds = [word.bound for word in words if word.bound is not None]
        most = functools.reduce(larger, bounds) if len(bounds) == len(words) else None
        naturals = [word.is_natural for word in words]
        may_be_largest = most is not None and any(word.may_be_largest for word in words)
        chosen = _Word(value, most, all(naturals), may_be_largest)
        match primitive:
            case Elementwise("minimum") if all(naturals) and any(x.is_exact for x in words):
                return _Word(value, next(x.bound for x in words if x.is_exact), True)
            case Elementwise("maximum"):
                return replace(chosen, is_natural=any(naturals))
            case Reduce("min"):  # of nothing, that is the largest
                return replace(chosen, may_be_largest=most is not None)
            case Reduce("max", axes) if all(node.operands[0].shape[a].constant for a in axes):
                return chosen
            case Reduce("max"):
                return _Word(value)
            case Elementwise("minimum") | Accumulate("maximum" | "minimum") | Where() | Gather():
                return chosen
            case Elementwise() | Reduce() | Accumulate():
                is_exact = all(word.is_exact for word in words)
                return _of_arithmetic(node, value, bounds, all(naturals)) if is_exact else None
        return chosen


class _PlaceNarrower(_Narrower):
    def __init__(self, stage: Stage) -> None:
        super().__init__(())
        self._extents = stage.extents

    def _is_usual(self, bound: Size) -> bool:
        """Whether the host's own arithmetic can hold it."""
        limits = (MOST_POSITION, _LARGEST_FACTOR, 2)  # of a term with so many factors
        return all(len(x) < len(limits) and abs(n) <= limits[len(x)] for x, n in bound.terms)

    def _word(self, node: Node) -> _Word | None:
        match node.primitive, node.operands:
            case Cast(), (x,) if x.dtype is I32 and (span := span_of(x, self._whole)):
                return _Word(self.new[x], larger(span.high, -span.low))
        return super()._word(node)

    def _whole(self, axis: str) -> Span:
        return Span(ZERO, self._extents[axis], self._extents[axis] + 1)


def _of_arithmetic(node: Node, value: Node, bounds: list[Size], is_natural: bool) -> _Word | None:
    match node.primitive:
        case Elementwise("+" | "&" | "|" | "^"):
            return _Word(value, bounds[0] + bounds[1], is_natural)
        case Elementwise("-"):
            return _Word(value, bounds[0] + bounds[1])
        case Elementwise("*"):
            return _Word(value, bounds[0] * bounds[1], is_natural)
        case Elementwise("abs" | "//" | ">>"):
            return _Word(value, bounds[0], is_natural)
        case Elementwise("negative"):
            return _Word(value, bounds[0])
        case Elementwise("%" | "fmod"):
            return _Word(value, bounds[1], is_natural)
        case Reduce("sum", axes):
            count = product(node.operands[0].shape[axis] for axis in axes)
            return _Word(value, bounds[0] * count, is_natural)
        case Accumulate("+", axis):
            return _Word(value, bounds[0] * node.shape[axis], is_natural)
    return None


def _of_constant(value: int | float | Size, kind: TensorType) -> _Word:
    if isinstance(value, Size):
        return _Word(made(Constant((value,), kind)), larger(value, -value), value.is_at_least(0))
    word = made(Constant((max(I32.min, min(value, I32.max)),), kind))
    if value == I64.max:
        return _Word(word, ZERO, True, may_be_largest=True)
    return _Word(
        word, Size.of(abs(int(value))) if abs(value) <= MOST_POSITION else None, value >= 0
    )


def _clipped_to(x: Node) -> Size | None:
    """The size n, if a float is clipped from 0 to n."""
    if x.primitive == Elementwise("minimum") and x.operands[0].primitive == Elementwise("maximum"):
        match x.operands[0].operands[1].primitive, x.operands[1].primitive:
            case Constant((0,)), Constant((Size() as size,)) if size.is_at_least(0):
                return size * 2  # a size may round up as a float
    return None
