"""Cuts the work around matrix products into panels: some rows, of some matrices of a batch.

What lies between the products and the steps after them then needs room for a few panels only, and
the cube cores can work on one panel while the vector cores work on another.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Along, Node, TensorType, walk
from opdsl.ir.primitives import movement
from opdsl.ir.primitives.indexing import Argsort, Gather, Scatter
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.sizes import ONE, Shape, Size, ceil_div, product
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import broadcast_index, larger, smaller

_ELEMENTS = 1 << 21  # of a panel's largest tensor, unless that would give it too few rows
_LEAST_ROWS = 1024  # enough for all the cube cores
MOVES = (movement.Reshape, movement.Transpose, movement.Slice, movement.Broadcast)
_CUT = (*MOVES, movement.Concat, movement.Expand, Reduce, Matmul, Gather, Scatter, Argsort)

Places = tuple[int | None, ...]  # where a tensor has each of the axes that are cut


@dataclass(frozen=True, eq=False)
class Region:
    places: Mapping[Node, Places]  # of each step, in order
    sinks: Sequence[Node]  # those that something else needs
    extents: Shape
    least: int  # indices of the cut axes in a panel

    @property
    def operands(self) -> list[Node]:
        return [x for node in self.places for x in node.operands if x not in self.places]

    @property
    def shared_factors(self) -> list[tuple[Node, int]]:
        """The operands of products that several panels have in common, by their places."""
        products = (node for node in self.places if isinstance(node.primitive, Matmul))
        factors = [(node, at) for node in products for at in (0, 1)]
        return [(x, at) for x, at in factors if None in _of_operand(x, at, self.places[x])]

    def in_panels(self, facts: Facts) -> Panels:
        """A panel takes as much of the last axis as it can, and then of those before."""
        others = (
            product(n for axis, n in enumerate(node.shape) if axis not in places)
            for node, places in self.places.items()
        )
        widths = facts.shape([*others, *self._operand_widths()])
        width = functools.reduce(larger, dict.fromkeys(widths), ONE)
        room, sizes = larger(Size.of(_ELEMENTS) // width, self.least), list[Size]()
        for extent in reversed(self.extents):
            room = facts.named("room", room, Size.of(_ELEMENTS))
            even = ceil_div(extent, larger(ceil_div(extent, room), 1))
            sizes.insert(0, facts.named(f"panel_{extent.dim or 'size'}", larger(even, 1), extent))
            room = larger(room // larger(extent, 1), 1)
        return Panels(self, tuple(sizes))

    def _operand_widths(self) -> Iterator[Size]:
        for node, places in self.places.items():
            if isinstance(node.primitive, Matmul) and (at := _windowed(node)) is not None:
                own = _of_operand(node, at, places)
                yield product(
                    n for axis, n in enumerate(node.operands[at].shape) if axis not in own
                )


@dataclass(frozen=True)
class Panels:
    region: Region
    sizes: Shape  # of one, on each axis that is cut

    @property
    def count(self) -> Size:
        return product(map(ceil_div, self.region.extents, self.sizes))

    def part(self, tensor: Node, places: Places, turn: Size) -> Node:
        """The last panel on an axis overlaps the one before, so that all have one shape."""
        for axis, extent, size in reversed(
            [*zip(places, self.region.extents, self.sizes, strict=True)]
        ):
            count = ceil_div(extent, size)
            if axis is not None:
                start = smaller(turn % count * size, extent - size)
                tensor = tensors.sliced(tensor, axis, start, size)
            turn //= count
        return tensor

    def steps(self, turn: Size, outside: Mapping[tuple[Node, int], Node]) -> dict[Node, Node]:
        """Each step on one panel. `outside` has what stands for their other operands."""
        new: dict[Node, Node] = {}
        for node, places in self.region.places.items():
            operands = (
                new.get(x) or self.part(outside[node, at], _of_operand(node, at, places), turn)
                for at, x in enumerate(node.operands)
            )
            cut = dict(zip(places, self.sizes, strict=True))
            shape = tuple(cut.get(axis, size) for axis, size in enumerate(node.shape))
            step = node.primitive
            step = replace(step, shape=shape) if hasattr(step, "shape") else step  # type: ignore[call-arg]
            new[node] = Node(step, tuple(operands), TensorType(node.dtype, shape), name=node.name)
        return new


def _kept_axes(node: Node, at: int) -> dict[int, int]:
    """For each axis of an operand that passes straight to the result, its place there."""
    shape = node.operands[at].shape
    if node.primitive.is_pointwise:
        places = broadcast_index(tuple(map(Size.of, range(node.type.rank))), shape)
        needs = [Along(place.constant or 0) for place in places]
    else:
        needs = [x if isinstance(x, Along) else Along(-1) for x in node.primitive.needs(node, at)]
    if isinstance(step := node.primitive, Scatter):  # its indices count along the whole axis
        needs[step.axis] = Along(-1)
    straight = (
        (axis, x.axis) for axis, x in enumerate(needs) if x == Along(x.axis) and x.axis >= 0
    )
    return {axis: to for axis, to in straight if shape[axis] == node.shape[to] != ONE}


def _of_operand(node: Node, at: int, places: Places) -> Places:
    back: dict[int | None, int] = {to: axis for axis, to in _kept_axes(node, at).items()}
    return tuple(map(back.get, places))


def sources_of(node: Node, regions: Mapping[Node, Region]) -> Sequence[Node]:
    """What must come before a step. A region is computed all at once."""
    return regions[node].operands if node in regions else node.operands


def regions_of(roots: Sequence[Node], products: Mapping[Node, Node]) -> dict[Node, Region]:
    """By each of their steps. `products` has the last step that the cube unit does for each."""
    regions: dict[Node, Region] = {}
    for first in (x for x in walk(roots) if x in products and type(x.primitive) is Matmul):
        if first not in regions and (region := _grown(first, roots, regions)):
            ends = {products[node] for node in region.places if node in products}
            is_plain = len(ends) == 1 and all(_unmoved(x, ends) in ends for x in region.sinks)
            if not is_plain or _windowed(first) is not None:
                regions |= dict.fromkeys(region.places, region)
    return regions


def _unmoved(node: Node, ends: Collection[Node]) -> Node:
    is_moved = isinstance(node.primitive, MOVES) and node not in ends
    return _unmoved(node.operands[0], ends) if is_moved else node


def _windowed(first: Node) -> int | None:
    """The operand that repeats its elements in windows, and so must never be whole."""
    for at, operand in enumerate(first.operands):
        steps = walk([operand], lambda x: () if isinstance(x.primitive, Matmul) else x.operands)
        if any(isinstance(x.primitive, movement.Windows) for x in steps):
            return at
    return None


def _grown(first: Node, roots: Sequence[Node], taken: Mapping[Node, Region]) -> Region | None:
    lead = [axis for axis, size in enumerate(first.shape[:-1]) if size != ONE]
    least = _LEAST_ROWS if first.type.rank - 2 in lead else 1
    if (at := _windowed(first)) is not None:
        lead = [x for x in lead if x in _kept_axes(first, at).values() and x < first.type.rank - 2]
        least = 1
    if not lead:
        return None
    nodes = walk(roots, lambda node: sources_of(node, taken))
    places: dict[Node, Places] = {first: tuple(lead)}
    later: set[Node] = set()  # outside the region, but after it
    for node in (x for x in nodes if x is not first):
        sources = sources_of(node, taken)
        inside = [(at, x) for at, x in enumerate(node.operands) if x in places]
        own = {tuple(map(_kept_axes(node, at).get, places[x])) for at, x in inside}  # type: ignore[arg-type]
        may_join = node not in taken and _can_be_cut(node) and later.isdisjoint(sources)
        if may_join and len(own) == 1 and None not in (found := own.pop()):
            places[node] = found
        elif any(x in places or x in later for x in sources):
            later.add(node)
    users: dict[Node, list[tuple[Node, int]]] = {}
    for node in walk(roots):
        for at, operand in enumerate(node.operands):
            users.setdefault(operand, []).append((node, at))
    for node in reversed(nodes):  # a product beside the first joins it
        is_free = node not in places and node not in taken and node not in roots
        if is_free and (node.primitive.is_pointwise or type(node.primitive) is Matmul):
            own = {
                _of_operand(x, at, places[x]) if x in places else (None,) for x, at in users[node]
            }
            if len(own) == 1 and None not in (found := own.pop()):
                places[node] = found
    ordered = {node: places[node] for node in nodes if node in places}
    sinks = [x for x in ordered if x in roots or any(y not in places for y, _ in users[x])]
    return Region(ordered, sinks, tuple(first.shape[axis] for axis in lead), least)


def _can_be_cut(node: Node) -> bool:
    return node.primitive.is_pointwise or type(node.primitive) in _CUT
