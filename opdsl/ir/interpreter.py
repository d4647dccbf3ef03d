"""The meaning of the IR: its evaluation in NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.numerics.dtypes import Array


def interpret(roots: Iterable[Node], bindings: Bindings) -> list[Array]:
    roots = expand(roots)
    nodes = walk(roots)
    uses_left = Counter(roots) + Counter(operand for node in nodes for operand in node.operands)
    values: dict[Node, Array] = {}
    with np.errstate(all="ignore"):  # infinities and NaNs are results like any other
        for node in nodes:
            operands = [values[operand] for operand in node.operands]
            values[node] = np.asarray(node.primitive.evaluate(node, operands, bindings))
            for operand in node.operands:
                uses_left[operand] -= 1
                if not uses_left[operand]:
                    del values[operand]
    return [values[root] for root in roots]
