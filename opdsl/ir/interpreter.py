"""The meaning of the IR: its evaluation in NumPy."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from opdsl.ir.composites import Call, sources_of
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.numerics.dtypes import Array


def interpret(roots: Iterable[Node], bindings: Bindings) -> list[Array]:
    roots = list(roots)
    steps = [(node, sources_of(node)) for node in walk(roots, sources_of)]
    last_reader: dict[Node, Node | None] = {s: node for node, sources in steps for s in sources}
    last_reader |= dict.fromkeys(roots)
    values: dict[Node, Array] = {}
    with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
        for node, sources in steps:
            operands = [values[source] for source in sources]
            if isinstance(node.primitive, Call):
                values[node] = operands[0]
            else:
                values[node] = np.asarray(node.primitive.evaluate(node, operands, bindings))
            for source in sources:
                if last_reader[source] is node:
                    values.pop(source, None)
    return [values[root] for root in roots]
