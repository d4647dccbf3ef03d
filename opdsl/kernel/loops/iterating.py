"""Loops in which each element goes its own way, so that a tile can run them by itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, Obligations, Primitive, TensorType, walk
from opdsl.ir.primitives.bodies import Body, Parameter
from opdsl.ir.primitives.elementwise import broadcast_shape
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.primitives.movement import Broadcast
from opdsl.ir.primitives.sources import Constant
from opdsl.kernel.loops.nest import element
from opdsl.kernel.loops.tensors import made


@dataclass(frozen=True)
class Usual:
    """The turns that an estimate gives a loop which data may end, and what that assumes."""

    turns: int = 8
    premise: str = ""


USUAL = Usual()


@dataclass(frozen=True)
class Iterated(Primitive):
    """One result of such a loop. Its operands are the count, the first values, and what stays.

    `step` gives the next values. Its `Parameter`s stand for the operands, with the turn's number in
    place of the count. The turns may end early, once `condition` holds for no element of a tile.
    """

    name = "repeat"
    is_pointwise = True
    step: tuple[Node, ...]
    condition: Node | None
    index: int
    usual: Usual

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        shape = broadcast_shape(self.name, [operand.shape for operand in operands], require)
        return TensorType(self.step[self.index].dtype, shape)


def with_tile_loops(roots: Sequence[Node]) -> list[Node]:
    """With an `Iterated` for each result of a loop that can be one."""
    new: dict[Node, Node] = {}
    finals: dict[Node, list[Node]] = {}
    for node in walk(roots):
        new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        match node.primitive:
            case Loop(body, rows=None) as loop:
                finals[node] = _by_element(body, new[node].operands, 1 + loop.carried) or []
            case Result(index) if results := finals.get(node.operands[0]):
                if results[index].shape == node.shape:
                    new[node] = replace(results[index], name=node.name)
    return [new[root] for root in roots]


def _by_element(body: Body, operands: Sequence[Node], changing: int) -> list[Node] | None:
    """A condition that has a shape is a mask, outside which a turn changes nothing."""
    roots = with_tile_loops([*body.parameters, *body.results, *filter(None, [body.condition])])
    pairs = list(zip(roots, operands, strict=False))
    step = expand(roots[len(pairs) :], dict(pairs[changing:]))
    condition = step.pop() if body.condition else None
    return iterated(dict(pairs[:changing]), step, condition)


def iterated(
    given: dict[Node, Node], step: Sequence[Node], condition: Node | None, usual: Usual = USUAL
) -> list[Node] | None:
    """`given` has the count for the turn's number, and then the first value of each variable.

    None if the elements depend on each other.
    """
    inner = {x: element(Parameter(place), x.dtype) for place, x in enumerate(given)}
    changing, operands = set(given), list(given.values())

    def inside(node: Node) -> Node:
        if _is_integer_number(node):
            return node
        if node not in inner:
            inner[node] = element(Parameter(len(operands)), node.dtype)
            operands.append(node)
        return inner[node]

    for node in walk(filter(None, [condition, *step])):
        if changing.isdisjoint(node.operands):
            continue
        changing.add(node)
        if isinstance(node.primitive, Broadcast):
            inner[node] = inner[node.operands[0]]
        elif node.primitive.is_pointwise:
            inner[node] = element(node.primitive, node.dtype, *map(inside, node.operands))
            inner[node].name = node.name
        else:
            return None
    results, test = tuple(map(inside, step)), condition and inside(condition)
    return [made(Iterated(results, test, index, usual), *operands) for index in range(len(step))]


def _is_integer_number(node: Node) -> bool:
    """Such a one stays in the step, where the rules for loops of integers can see it."""
    match node.primitive:
        case Constant((int(),)):
            return node.dtype.is_integer and not node.shape
    return False
