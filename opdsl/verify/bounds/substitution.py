"""A graph's result, had one of its nodes done something else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opdsl.ir.composites import expand
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node, Primitive
from opdsl.ir.primitives.sources import Tensor
from opdsl.numerics.dtypes import Array


class Substitution:
    """What does not depend on the node is evaluated once, however many faults are tried."""

    def __init__(self, nodes: Sequence[Node], node: Node, bindings: Bindings) -> None:
        """`nodes` are in core primitives, each after its operands."""
        after = {node}
        for each in nodes:
            if not after.isdisjoint(each.operands):
                after.add(each)
        beside = list({x for each in after - {node} for x in each.operands} - after)
        values = interpret([*node.operands, *beside], bindings)
        self.node, self.operands = node, values[: len(node.operands)]
        names = {each: str(number) for number, each in enumerate([node, *beside])}
        given = {each: Node(Tensor(name, each.type), (), each.type) for each, name in names.items()}
        (self._root,) = expand(nodes[-1:], given)
        tensors = zip(map(names.__getitem__, beside), values[len(node.operands) :], strict=True)
        self._bindings = replace(bindings, tensors=dict(tensors))

    def output(self, primitive: Primitive, operands: Sequence[Array] = ()) -> Array:
        value = np.asarray(primitive.evaluate(self.node, operands or self.operands, self._bindings))
        bindings = replace(self._bindings, tensors={**self._bindings.tensors, "0": value})
        return interpret([self._root], bindings)[0]
