"""The body of a loop or a scan: a closed graph, which is run many times on one block."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from opdsl.ir.blocks import Block, hull, relative, volume
from opdsl.ir.nodes import Along, Bindings, Need, Node, Primitive, walk
from opdsl.ir.primitives.elementwise import broadcast_needs
from opdsl.ir.primitives.movement import Broadcast
from opdsl.ir.sizes import ONE, Size
from opdsl.numerics.dtypes import Array, DType

V = TypeVar("V")
Lanes: TypeAlias = tuple[int | None, ...]  # for each axis of a tensor, its lane if it has one
_Axis: TypeAlias = tuple[Node, int]


@dataclass(frozen=True)
class Parameter(Primitive):
    """What a body is given."""

    place: int


@dataclass(frozen=True, eq=False)
class Body:
    """In core primitives.

    A lane is an axis that every result has, and along which no index depends on another.
    """

    parameters: tuple[Node, ...]
    results: tuple[Node, ...]
    feeds: tuple[tuple[int, int], ...]  # each result that comes back, and as which parameter
    condition: Node | None = None  # which holds if any of its elements does

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Those of the condition come before the others."""
        return walk(filter(None, [*self.parameters, self.condition, *self.results]))

    @functools.cached_property
    def lanes(self) -> dict[Node, Lanes]:
        """They are numbered in the order of the first result's axes."""
        group, mixed = self._groups()
        groups = {n: [group((n, axis)) for axis in range(n.type.rank)] for n in self.nodes}
        mixed |= {g for each in groups.values() for g, uses in Counter(each).items() if uses > 1}
        shared = [
            each
            for each in groups[self.results[0]]
            if each not in mixed and all(each in groups[result] for result in self.results)
        ]
        numbers = {each: number for number, each in enumerate(shared)}
        return {node: tuple(map(numbers.get, each)) for node, each in groups.items()}

    def _groups(self) -> tuple[Callable[[_Axis], _Axis], set[_Axis]]:
        """The group of axes whose indices go together, and the groups in which indices mix."""
        parents: dict[_Axis, _Axis] = {}

        def group(axis: _Axis) -> _Axis:
            while axis in parents:
                axis = parents[axis]
            return axis

        def join(first: _Axis, second: _Axis) -> None:
            if (first := group(first)) != (second := group(second)):
                parents[second] = first

        mixed: list[_Axis] = []
        for node in self.nodes:
            followed = set()
            for place, operand in enumerate(node.operands):
                for axis, need in enumerate(_needs(node, place)):
                    if operand.shape[axis] == ONE:
                        continue
                    if isinstance(need, Along) and _is_in_step(need, operand.shape[axis], node):
                        join((operand, axis), (node, need.axis))
                        followed.add(need.axis)
                    else:
                        mixed.append((operand, axis))
                        mixed += [(node, need.axis)] if isinstance(need, Along) else []
            is_free = isinstance(node.primitive, Parameter | Broadcast)
            mixed += [
                (node, axis)
                for axis, size in enumerate(node.shape)
                if size == ONE or not (is_free or axis in followed)
            ]
        for result, parameter in self.feeds:
            for axis in range(self.results[result].type.rank):
                join((self.parameters[parameter], axis), (self.results[result], axis))
        return group, set(map(group, mixed))

    def block_of(self, node: Node, lanes: Block, bindings: Bindings) -> Block:
        sizes = zip(self.lanes[node], bindings.sizes(node.shape), strict=True)
        return tuple([slice(0, size) if lane is None else lanes[lane] for lane, size in sizes])

    def cover(self, lanes: Block, bindings: Bindings) -> Block:
        """The smallest part of the lanes, around this one, that every step can take by itself."""
        wider = list(lanes)
        for node in self.nodes:
            if not node.primitive.is_pointwise and volume(
                block := self.block_of(node, lanes, bindings)
            ):
                covered = node.primitive.cover(node, block, bindings)
                for lane, part in zip(self.lanes[node], covered, strict=True):
                    if lane is not None:
                        (wider[lane],) = hull((wider[lane],), (part,))
        return lanes if tuple(wider) == lanes else self.cover(tuple(wider), bindings)


def _is_in_step(need: Along, size: Size, node: Node) -> bool:
    return need == Along(need.axis) and size == node.shape[need.axis]


def _needs(node: Node, place: int) -> Sequence[Need]:
    if node.primitive.is_pointwise:
        return broadcast_needs(node.operands[place].shape, node.shape)
    return node.primitive.needs(node, place)


class Turn(NamedTuple):
    number: int
    span: int = 1  # how many steps it stands for, of a run that takes one element at a time


class Medium(Protocol[V]):
    """What is carried through a body: arrays, or what `verify` makes of them."""

    @property
    def minds_limits(self) -> bool:
        """Whether a `while` that reaches its limit is an error, or just ends."""

    def step(self, node: Node, block: Block) -> Callable[..., V]:
        """Computes a block of a node from its operands."""

    def begin(self, turn: Turn) -> None: ...

    def moved(self, values: Sequence[V], move: Callable[[Sequence[Array]], Array]) -> V: ...

    def given(self, held: Array, dtype: DType) -> V: ...

    def held(self, value: V) -> Array:
        """The array of an integer or a bool."""


class _Step(NamedTuple):
    node: Node
    block: Block
    crops: Sequence[tuple[int, Block]]  # the operands of which it takes a part
    spent: Sequence[Node]  # those that no later step reads


@functools.lru_cache(maxsize=256)  # blocks and calls ask again
def _steps(
    body: Body, ends: tuple[tuple[int, int], ...], dims: tuple[tuple[str, int], ...]
) -> list[_Step]:
    lanes, bindings = tuple(slice(*each) for each in ends), Bindings(dict(dims))
    blocks = {node: body.block_of(node, lanes, bindings) for node in body.nodes}
    last_reader = {operand: node for node in body.nodes for operand in node.operands}
    kept, steps = {*body.results, body.condition}, []
    for node in body.nodes[len(body.parameters) :]:
        block, crops = blocks[node], []
        if volume(block) and not node.primitive.is_pointwise:
            for place, operand in enumerate(node.operands):
                needed = node.primitive.operand_block(node, place, block, bindings)
                if needed != blocks[operand]:
                    crops.append((place, relative(needed, blocks[operand])))
        spent = {x for x in node.operands if last_reader[x] is node and x not in kept}
        steps.append(_Step(node, block, crops, list(spent)))
    return steps


class Run(Generic[V]):
    """A body, made ready for one part of its lanes."""

    def __init__(self, body: Body, lanes: Block, bindings: Bindings, medium: Medium[V]) -> None:
        self._body, self._medium = body, medium
        ends = tuple((part.start, part.stop) for part in lanes)
        self._fixed: dict[Node, V] = {}
        self._deciding: list[tuple[_Step, Callable[..., V]]] = []
        self._others: list[tuple[_Step, Callable[..., V]]] = []
        deciding = set(walk(filter(None, [body.condition])))
        for step in _steps(body, ends, tuple(bindings.dims.items())):
            compute = medium.step(step.node, step.block)
            if step.node.operands:
                (self._deciding if step.node in deciding else self._others).append((step, compute))
            else:
                self._fixed[step.node] = compute()

    def turn(self, arguments: Iterable[V], turn: Turn) -> list[V] | None:
        """The results, or None if the condition is false."""
        if (values := self._decided(arguments, turn)) is None:
            return None
        self._take(self._others, values)
        return [values[result] for result in self._body.results]

    def goes_on(self, arguments: Iterable[V], turn: Turn) -> bool:
        return self._decided(arguments, turn) is not None

    def _decided(self, arguments: Iterable[V], turn: Turn) -> dict[Node, V] | None:
        self._medium.begin(turn)
        values = dict(zip(self._body.parameters, arguments, strict=True))
        values.update(self._fixed)
        if (condition := self._body.condition) is None:
            return values
        self._take(self._deciding, values)
        return values if self._medium.held(values[condition]).any() else None

    def _take(self, steps: Iterable[tuple[_Step, Callable[..., V]]], values: dict[Node, V]) -> None:
        value_of = values.__getitem__
        for (node, _, crops, spent), compute in steps:
            operands = list(map(value_of, node.operands))
            for place, block in crops:
                operands[place] = part_of(self._medium, operands[place], block)
            values[node] = compute(*operands)
            for operand in spent:
                del values[operand]


def part_of(medium: Medium[V], value: V, block: Block) -> V:
    return medium.moved([value], lambda arrays: arrays[0][block])
