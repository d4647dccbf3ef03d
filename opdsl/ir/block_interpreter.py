"""Evaluates blocks of a graph's results, to the same bits as `interpret` gives for the whole."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opdsl.ir.blocks import Block, contains, extents, hull, relative, volume
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.numerics.dtypes import Array


class Step(NamedTuple):
    node: Node
    block: Block
    operand_blocks: Sequence[Block]


def interpret_blocks(wanted: Sequence[tuple[Node, Block]], bindings: Bindings) -> list[Array]:
    """A block of each node, computed from no more than the block rules ask for."""
    interpreter = BlockInterpreter(expand(node for node, _ in wanted), bindings)
    return interpreter.evaluate([block for _, block in wanted])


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
        wanted: dict[Node, list[Block]] = {}
        for root, block in zip(self._roots, blocks, strict=True):
            wanted.setdefault(root, []).append(block)
        steps = []
        for node in reversed(self._nodes):
            if node in self._known or node not in wanted:
                continue
            for block in _joined(wanted[node]):
                block = node.primitive.cover(node, block, self._bindings)
                steps.append(step := Step(node, block, self._operand_blocks(node, block)))
                for operand, needed in zip(node.operands, step.operand_blocks, strict=True):
                    if needed not in (others := wanted.setdefault(operand, [])):
                        others.append(needed)
        return steps[::-1]

    def _operand_blocks(self, node: Node, block: Block) -> list[Block]:
        primitive, shapes = node.primitive, self.shapes
        needed: list[Block] = []
        for at, operand in enumerate(node.operands):
            # The general rule gives the same in these two cases, but is slow for an inner loop.
            if not shapes[operand]:
                needed.append(())
            elif primitive.is_pointwise and shapes[operand] == shapes[node]:
                needed.append(block)
            else:
                needed.append(primitive.operand_block(node, at, block, self._bindings))
        return needed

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


def _joined(blocks: Iterable[Block]) -> list[Block]:
    """Without the empty blocks, and with those as one that cost no more together than apart."""
    joined: list[Block] = []
    for block in filter(volume, blocks):
        for at, other in enumerate(joined):
            if volume(both := hull(block, other)) <= volume(block) + volume(other):
                joined[at] = both
                break
        else:
            joined.append(block)
    return joined
