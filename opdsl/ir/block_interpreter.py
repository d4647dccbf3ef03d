"""Evaluates blocks of a graph's results, to the same bits as `interpret` gives for the whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opdsl.ir.blocks import Block, contains, extents, hull, relative, unbroadcast, volume
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.numerics.dtypes import Array


class Step(NamedTuple):
    node: Node
    block: Block
    operand_blocks: Sequence[Block]


class BlockInterpreter:
    """For many blocks of one graph of core primitives. Threads may share it."""

    def __init__(
        self, roots: Iterable[Node], bindings: Bindings, known: Mapping[Node, Array] | None = None
    ) -> None:
        """`known` has whole values, which take the place of all that they were computed from."""
        self._roots, self._bindings, self._known = list(roots), bindings, known or {}
        self._nodes = walk(self._roots, self._operands)
        self.shapes = {node: bindings.sizes(node.shape) for node in self._nodes}
        self._last_user = {each: node for node in self._nodes for each in self._operands(node)}
        for root in self._roots:
            self._last_user.pop(root, None)

    def _operands(self, node: Node) -> Sequence[Node]:
        return () if node in self._known else node.operands

    def trace(self, blocks: Sequence[Block]) -> list[Step]:
        """What a block of each root takes, in the order of evaluation."""
        wanted: dict[Node, list[Block]] = defaultdict(list)
        for root, block in zip(self._roots, blocks, strict=True):
            wanted[root] += [block] if volume(block) else []
        steps = []
        for node in reversed(self._nodes):
            for block in () if node in self._known else _joined(wanted[node]):
                block = node.primitive.cover(node, block, self._bindings)
                steps.append(step := Step(node, block, self._operand_blocks(node, block)))
                for operand, needed in zip(node.operands, step.operand_blocks, strict=True):
                    if needed not in wanted[operand] and (needed is block or volume(needed)):
                        wanted[operand].append(needed)
        return steps[::-1]

    def _operand_blocks(self, node: Node, block: Block) -> list[Block]:
        if not node.primitive.is_pointwise:
            rule, places = node.primitive.operand_block, range(len(node.operands))
            return [rule(node, place, block, self._bindings) for place in places]
        # The general rule gives the same, but its symbolic sizes are slow for an inner loop.
        shapes = [self.shapes[operand] for operand in node.operands]
        return [block if each == self.shapes[node] else unbroadcast(block, each) for each in shapes]

    def evaluate(self, blocks: Sequence[Block]) -> list[Array]:
        """A block of each root."""
        computed: dict[Node, list[tuple[Block, Array]]] = {}

        def value(node: Node, block: Block) -> Array:
            if node in self._known:
                return np.asarray(self._known[node][block])
            for outer, held in computed.get(node, ()):
                if outer == block:
                    return held
                if contains(outer, block):
                    return held[relative(block, outer)]
            return np.empty(extents(block), node.dtype.carrier)  # only an empty block gets here

        steps = self.trace(blocks)
        with np.errstate(all="ignore"):
            for at, (node, block, needed) in enumerate(steps, 1):
                operands = list(map(value, node.operands, needed))
                result = node.primitive.evaluate_block(node, operands, block, self._bindings)
                computed.setdefault(node, []).append((block, np.asarray(result)))
                if at < len(steps) and steps[at].node is not node:
                    for operand in node.operands:
                        if self._last_user.get(operand) is node:
                            computed.pop(operand, None)
        return list(map(value, self._roots, blocks))


def _joined(blocks: list[Block]) -> list[Block]:
    """With those blocks as one that cost no more together than apart."""
    joined = blocks[:1]
    for block in blocks[1:]:
        for at, other in enumerate(joined):
            if volume(both := hull(block, other)) <= volume(block) + volume(other):
                joined[at] = both
                break
        else:
            joined.append(block)
    return joined
