"""The meaning of the IR: its evaluation in NumPy."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from opdsl.ir.composites import Call, sources_of
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.numerics.dtypes import Array


class Interpreter:
    """For many evaluations of one graph. Threads may share it."""

    def __init__(self, roots: Iterable[Node]) -> None:
        self._roots = list(roots)
        steps = [(node, sources_of(node)) for node in walk(self._roots, sources_of)]
        last_reader: dict[Node, Node | None] = {x: node for node, sources in steps for x in sources}
        last_reader |= dict.fromkeys(self._roots)
        self._steps = [
            (node, sources, {x for x in sources if last_reader[x] is node})
            for node, sources in steps
        ]

    def evaluate(self, bindings: Bindings) -> list[Array]:
        values: dict[Node, Array] = {}
        value_of = values.__getitem__
        with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
            for node, sources, spent in self._steps:
                operands = list(map(value_of, sources))
                if type(node.primitive) is Call:
                    values[node] = operands[0]
                else:
                    values[node] = np.asarray(node.primitive.evaluate(node, operands, bindings))
                for source in spent:
                    del values[source]
        return [values[root] for root in self._roots]


def interpret(roots: Iterable[Node], bindings: Bindings) -> list[Array]:
    return Interpreter(roots).evaluate(bindings)
