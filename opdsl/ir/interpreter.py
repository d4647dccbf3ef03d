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
        self._steps = [(node, sources_of(node)) for node in walk(self._roots, sources_of)]
        self._last_reader: dict[Node, Node | None] = {
            source: node for node, sources in self._steps for source in sources
        }
        self._last_reader |= dict.fromkeys(self._roots)

    def evaluate(self, bindings: Bindings) -> list[Array]:
        values: dict[Node, Array] = {}
        with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
            for node, sources in self._steps:
                operands = [values[source] for source in sources]
                if isinstance(node.primitive, Call):
                    values[node] = operands[0]
                else:
                    values[node] = np.asarray(node.primitive.evaluate(node, operands, bindings))
                for source in sources:
                    if self._last_reader[source] is node:
                        values.pop(source, None)
        return [values[root] for root in self._roots]


def interpret(roots: Iterable[Node], bindings: Bindings) -> list[Array]:
    return Interpreter(roots).evaluate(bindings)
