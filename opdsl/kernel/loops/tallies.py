"""Reductions that nothing as large as their terms needs, as the gradient of a norm's weights.

Each may be a *tally*: a store that combines its terms in whichever stage computes them for other
results or statistics, however that stage is walked.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.sizes import ZERO, Shape, product
from opdsl.kernel.loops.nest import Axes, Read, Store
from opdsl.kernel.loops.tracing import OPERATIONS, Tracer
from opdsl.numerics.dtypes import F32


def last_reductions(results: Sequence[Node]) -> list[Node]:
    """Those with as many terms as another has, or as another result has elements."""
    nodes = walk(results)
    terms = {x: product(x.operands[0].shape) for x in nodes if isinstance(x.primitive, Reduce)}
    counts = Counter([*terms.values(), *(product(x.shape) for x in results)])
    needed = {
        count: {*walk(x for x in nodes if product(x.shape) == count)}
        for count in {*terms.values()}
        if counts[count] > 1
    }
    statistics = {x for x, count in terms.items() if x in needed.get(count, ())}
    last = [x for x in terms if terms[x] in needed and x not in statistics and x.dtype is F32]
    # The cores share out the rows of any statistics, or else any rows. Their sums need no slots.
    rows = {x.shape for x in statistics} or {x.shape for x in last if _is_of_rows(x)}
    found = [x for x in last if x.shape not in rows]
    return found or (last if len(results) > 1 else [])


def _is_of_rows(reduction: Node) -> bool:
    axes, rank = cast(Reduce, reduction.primitive).axes, reduction.type.rank
    return 0 < len(axes) < rank and min(axes) == rank - len(axes)


def tally_of(tracer: Tracer, node: Node, destination: Node) -> Store | None:
    """None unless one walk takes all its terms. `destination` is a whole memory, in its order."""
    (terms,), reduce = node.operands, cast(Reduce, node.primitive)

    def store(index: Shape, axes: Axes) -> Store:
        place = tuple(ZERO if axis in reduce.axes else at for axis, at in enumerate(index))
        value, target = tracer.element(terms, index), tracer.element(destination, place)
        tracer.require_affine([value, target], axes)
        access = cast(Read, target.primitive).access
        return Store(access, axes, (value,), OPERATIONS[reduce.combine])

    pieces = tracer.domains.pieces(terms.shape, (), store)
    return pieces[0][1] if len(pieces) == 1 else None
