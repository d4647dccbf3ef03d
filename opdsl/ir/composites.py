"""Library calls stay in the IR, for the emitter to recognise. Other passes expand them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from opdsl.ir.nodes import Node, Obligations, Primitive, TensorType, walk


@dataclass(frozen=True, eq=False)
class Composite:
    """One call of a library function. Its body runs from the arguments to `results`."""

    function: str
    arguments: Mapping[str, object]  # by parameter; a tensor is its node
    results: tuple[Node, ...]


@dataclass(frozen=True)
class Call(Primitive):
    """One result of a composite, whose tensor arguments are this node's operands."""

    name = "call"
    composite: Composite
    index: int

    @property
    def body(self) -> Node:
        return self.composite.results[self.index]

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return self.body.type


def sources_of(node: Node) -> tuple[Node, ...]:
    """What a node's value is computed from. For `walk`, where `expand`'s copies are not needed."""
    return (node.primitive.body,) if isinstance(node.primitive, Call) else node.operands


def expand(roots: Iterable[Node], replacing: Mapping[Node, Node] | None = None) -> list[Node]:
    """`roots` in core primitives only, with each key of `replacing` swapped for its value."""

    def stand_in(node: Node) -> Node | None:
        if replacing and node in replacing:
            return replacing[node]
        return node.primitive.body if isinstance(node.primitive, Call) else None

    roots = list(roots)
    expanded: dict[Node, Node] = {}
    for node in walk(roots, lambda n: (other,) if (other := stand_in(n)) else n.operands):
        if other := stand_in(node):
            expanded[node] = expanded[other]
        else:
            operands = tuple(expanded[operand] for operand in node.operands)
            changed = Node(node.primitive, operands, node.type, node.name)
            expanded[node] = node if operands == node.operands else changed
    return [expanded[root] for root in roots]


def sources_in(images: Mapping[Node, Node]) -> dict[Node, Node]:
    """Given what each node became, operands first: the node that each new one was made for."""
    sources: dict[Node, Node] = {}
    for source, image in images.items():
        for node in walk([image], lambda x: () if x in sources else x.operands):
            sources.setdefault(node, source)
    return sources
