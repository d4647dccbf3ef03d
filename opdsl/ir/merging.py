"""Common subexpressions: nodes that apply one primitive to the same operands become one node."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, Primitive, walk
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.program import Port, Program, Storage


class NodeTable:
    """Keeps one node for each computation."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}

    def add(self, node: Node) -> Node:
        """The first node that computes the same. The operands must come from this table."""
        return self._nodes.setdefault((_identity(node.primitive), node.operands, node.type), node)


def _identity(primitive: Primitive) -> Hashable:
    if not isinstance(primitive, Constant):
        return primitive
    # As text, -0.0 differs from 0.0 and NaN equals NaN.
    return tuple(repr(each) if isinstance(each, float) else each for each in primitive.values)


def merge_duplicates(roots: Iterable[Node]) -> list[Node]:
    """`roots` in a new graph that computes nothing twice. A merged node keeps its first name."""
    roots, table = list(roots), NodeTable()
    merged: dict[Node, Node] = {}
    for node in walk(roots):
        operands = tuple(merged[operand] for operand in node.operands)
        merged[node] = table.add(Node(node.primitive, operands, node.type))
        merged[node].name = merged[node].name or node.name
    return [merged[root] for root in roots]


def on_one_graph(programs: Sequence[Program]) -> dict[Program, Program]:
    """For each program, one with just what makes its files. Variants then share most nodes."""
    ports = (port for program in programs for port in program.ports)
    nodes = [n for port in ports for n in (*port.roots, port.storage.logical, *port.storage.steps)]
    merged = dict(zip(nodes, merge_duplicates(expand(nodes)), strict=True))

    def moved(port: Port) -> Port:
        steps = tuple(merged[step] for step in port.storage.steps)
        storage = Storage(merged[port.storage.logical], steps, port.storage.description)
        length = port.length and merged[port.length]
        return replace(port, value=merged[port.value], storage=storage, length=length)

    return {p: replace(p, ports=tuple(map(moved, p.ports)), requirements=()) for p in programs}
