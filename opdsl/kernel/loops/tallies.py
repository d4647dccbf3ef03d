"""Results that are reductions which nothing else needs, as the gradient of a norm's weights is.

Each may be a *tally*: a store that combines its terms in whichever stage computes them for other
results, however that stage is walked.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.movement import Reshape
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.sizes import ZERO, Shape, product
from opdsl.kernel.loops.nest import Axes, Read, Store
from opdsl.kernel.loops.tracing import OPERATIONS, Tracer
from opdsl.numerics.dtypes import F32


def last_reductions(results: Sequence[Node]) -> list[Node]:
    """Those with as many terms as another has, or as another result has elements."""

    def of_its_size(node: Node) -> list[Node]:
        is_plain = node.primitive.is_pointwise or isinstance(node.primitive, Reshape)
        return [x for x in node.operands if is_plain and product(x.shape) == product(node.shape)]

    last = walk(results, of_its_size)
    needed = {*walk(x for node in last for x in node.operands if x not in of_its_size(node))}
    found = [x for x in last if isinstance(x.primitive, Reduce) and x.dtype is F32]
    terms = {x: product(x.operands[0].shape) for x in found if x not in needed}
    counts = Counter([*terms.values(), *(product(x.shape) for x in results)])
    found = [x for x, count in terms.items() if counts[count] > 1 and len(results) > 1]
    # Unless other statistics decide it, the cores can share out rows, whose sums need no slots.
    is_free = not any(isinstance(x.primitive, Reduce) for x in needed)
    return [x for x in found if not (is_free and _is_of_rows(x))] or found


def _is_of_rows(reduction: Node) -> bool:
    axes, rank = cast(Reduce, reduction.primitive).axes, reduction.type.rank
    return 0 < len(axes) < rank and min(axes) == rank - len(axes)


def unshaped(node: Node) -> Node:
    return unshaped(*node.operands) if isinstance(node.primitive, Reshape) else node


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
