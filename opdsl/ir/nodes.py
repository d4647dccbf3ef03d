"""The IR: a graph of typed nodes, each applying one primitive."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

import numpy as np

from opdsl.ir.blocks import Block, clipped
from opdsl.ir.sizes import ZERO, Shape, Size, spell_shape
from opdsl.numerics.dtypes import Array, DType

# A message whose sizes are filled in for the case at hand.
Phrase: TypeAlias = tuple[str | Size, ...]
_Vertex = TypeVar("_Vertex")


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{spell_shape(self.shape)}"


@dataclass(eq=False, repr=False)
class Node:
    primitive: Primitive
    operands: tuple[Node, ...]
    type: TensorType
    name: str | None = None  # what the spec calls it; for people only

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape


@dataclass(eq=False, repr=False)
class Bindings:
    """What one case gives a graph."""

    dims: Mapping[str, int]
    attrs: Mapping[str, int | float] = field(default_factory=dict)
    tensors: Mapping[str, Array] = field(default_factory=dict)
    seed: int = 0
    _numbers: dict[Size, int] = field(default_factory=dict, init=False)

    def sizes(self, shape: Iterable[Size]) -> tuple[int, ...]:
        numbers = []
        for size in shape:
            if (known := self._numbers.get(size)) is None:
                known = self._numbers[size] = size.evaluate(self.dims)
            numbers.append(known)
        return tuple(numbers)

    def with_tensors(self, tensors: Mapping[str, Array]) -> Bindings:
        """It shares the sizes that have been worked out."""
        other = Bindings(self.dims, self.attrs, tensors, self.seed)
        other._numbers = self._numbers
        return other


class Obligations(Protocol):
    """How a type rule asks for a relation between sizes: proved, refuted, or left to each case."""

    def equal(self, left: Size, right: Size, message: str) -> None: ...

    def ordered(self, low: Size, high: Size, message: str) -> None: ...


@dataclass(frozen=True)
class Along:
    """Index i of the result's `axis` needs index i + `offset`; if `running`, all up to it."""

    axis: int
    offset: Size = ZERO
    running: bool = False


@dataclass(frozen=True)
class At:
    """Every part of the result needs this one index."""

    position: Size


@dataclass(frozen=True)
class Whole:
    """Every part of the result needs the whole axis. Axes with one `group` are walked together."""

    group: int


Need: TypeAlias = Along | At | Whole


@dataclass(frozen=True)
class Primitive:
    """An operation, with its compile-time attributes as fields."""

    name: ClassVar[str]
    is_pointwise: ClassVar[bool] = False

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        """The type rule. Raises `Mistake` where the operands do not fit."""
        raise NotImplementedError

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        raise NotImplementedError

    def needs(self, node: Node, operand: int) -> Sequence[Need]:
        """The block rule: for each axis of an operand, what a block of the result needs of it."""
        return [Whole(axis) for axis in range(node.operands[operand].type.rank)]

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        """The smallest block around `block` that can be evaluated by itself."""
        return block

    def operand_block(self, node: Node, operand: int, block: Block, bindings: Bindings) -> Block:
        """The block rule, applied to a block that `cover` gave."""

        def part(need: Need, size: int) -> slice:
            if isinstance(need, Along):
                offset, along = need.offset.evaluate(bindings.dims), block[need.axis]
                return clipped(
                    0 if need.running else along.start + offset, along.stop + offset, size
                )
            if isinstance(need, At):
                position = need.position.evaluate(bindings.dims)
                return slice(position, position + 1)
            return slice(0, size)

        sizes = bindings.sizes(node.operands[operand].shape)
        return tuple(map(part, self.needs(node, operand), sizes))

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        """A block that `cover` gave, from the `operand_block` of each operand.

        This default suits a primitive that does not care where in the tensor the block lies.
        """
        result = self.evaluate(node, operands, bindings)
        return result if operands else np.asarray(result[block])


@dataclass(frozen=True)
class Reversible(Primitive):
    """A primitive that can keep every element of its first operand. Layouts are chains of these."""

    def loses_values(self, node: Node) -> bool:
        return False

    def inverse(self, node: Node, result: Node) -> Node:
        """A node for the first operand, given one for the result."""
        raise NotImplementedError


def _operands(node: Any) -> Any:
    return node.operands


def walk(
    roots: Iterable[_Vertex],
    children: Callable[[_Vertex], Iterable[_Vertex]] = _operands,
) -> list[_Vertex]:
    """Every node that `roots` reach, each after its children. It serves any graph."""
    ordered: dict[_Vertex, None] = {}
    path: list[_Vertex] = []
    unvisited = [iter(roots)]  # the roots, and then the children of each node on the path
    while unvisited:
        for node in unvisited[-1]:
            if node not in ordered:
                path.append(node)
                unvisited.append(iter(children(node)))
                break
        else:
            unvisited.pop()
            if path:
                ordered[path.pop()] = None
    return list(ordered)
