"""Makes any function of a softmax fit for blocks of keys.

Where the blocks' results cannot be merged, one sweep over the keys finds each row's statistics. The
next computes the scores again, and from those the spec's own weights, which it just adds up.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.kernel.loops.keys import Keys, Settled, after
from opdsl.kernel.loops.online import exponential_in
from opdsl.kernel.loops.panels import Region, grown
from opdsl.kernel.loops.regrouping import has_exponential
from opdsl.kernel.loops.tensors import cast, compared, made, where
from opdsl.numerics.dtypes import F32


def in_sweeps(roots: Sequence[Node]) -> dict[Node, Node]:
    """What stands for each tensor, operands first."""
    images = {node: node for node in walk(roots)}
    if not has_exponential(images):
        return images
    while True:
        own = [images[root] for root in roots]
        found = [*_softmaxes(own)]
        unmerged = next(((region, keys) for region, keys in found if keys.unmerged), None)
        new = _swept_again(own, *unmerged) if unmerged else _rows_masked(own, [x for _, x in found])
        images = {node: new.get(image, image) for node, image in images.items()}
        if not unmerged:
            return images


def _softmaxes(roots: Sequence[Node]) -> Iterator[tuple[Region, Keys]]:
    for first in (x for x in walk(roots) if type(x.primitive) is Matmul):
        if (region := grown(first, roots, {})) and (keys := region.possible_keys):
            yield region, keys


def _changed(roots: Sequence[Node], change: Callable[[Node, Node], Node]) -> dict[Node, Node]:
    """`change` is given each step as it was, and with its operands up to date."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        operands = tuple(new[x] for x in node.operands)
        same = node if operands == node.operands else replace(node, operands=operands)
        new[node] = change(node, same)
    return new


def _swept_again(roots: Sequence[Node], region: Region, keys: Keys) -> dict[Node, Node]:
    """The totals from those on that cannot merge get copies of the steps that have the keys."""
    later = after(keys.unmerged, region.places)

    @functools.cache
    def again(node: Node) -> Node:
        if node not in region.places:
            return node
        is_cheap = node.primitive.is_pointwise and node not in keys.late
        if is_cheap or node in keys.axes or node in later:
            return replace(node, operands=tuple(map(again, node.operands)))
        return Node(Settled(node.dtype), (node,), node.type, node.name)

    return _changed(roots, lambda x, same: again(x) if x in later and x in keys.totals else same)


def _rows_masked(roots: Sequence[Node], softmaxes: Sequence[Keys]) -> dict[Node, Node]:
    """A mask of weights is followed by one of the rows of which it keeps nothing.

    That changes no value, but tells a merged total which rows are 0 though their softmax is NaN.
    """
    masks: dict[Node, int] = {}
    for keys in softmaxes:
        terms = (x.operands[0] for x in keys.totals if x.operands[0] in keys.late)
        for found in filter(None, (exponential_in(term, keys.late) for term in terms)):
            masks |= {x.step: x.at for x in found.of_elements if x.is_mask}
    return _changed(
        roots, lambda x, same: _with_row_mask(masks[x] == 1, same) if x in masks else same
    )


def _with_row_mask(keeps_true: bool, masked: Node) -> Node:
    condition = cast(masked.operands[0], F32)
    extreme = Reduce("max" if keeps_true else "min", (condition.type.rank - 1,), F32)
    return where(compared(made(extreme, condition), "==", int(keeps_true)), masked, 0)
