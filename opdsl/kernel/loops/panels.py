"""Cuts the work around matrix products into panels: some rows, of some matrices of a batch.

What lies between the products and the steps after them then needs room for a few panels only, and
the cube cores can work on one panel while the vector cores work on another. Weights that must first
be widened are cut by columns instead.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node, Primitive, TensorType, walk
from opdsl.ir.primitives import movement
from opdsl.ir.primitives.indexing import Argsort, Gather, Scatter
from opdsl.ir.primitives.reductions import Matmul, Reduce
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, ceil_div, product
from opdsl.kernel.loops import tensors
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import is_at_most, larger, rounded_up, smaller, substituted
from opdsl.kernel.loops.keys import Keys, Settled, kept_axes, keys_in
from opdsl.kernel.loops.masks import at_block
from opdsl.kernel.loops.matrices import VIEWS, is_view, joined_lengths, narrowest
from opdsl.kernel.loops.online import Overlap, by_reciprocal
from opdsl.kernel.loops.picking import Gathered
from opdsl.kernel.loops.tensors import InMemory, Ragged
from opdsl.numerics.dtypes import BOOL

_ELEMENTS = 1 << 21  # of a panel's largest tensor, unless that would give it too few rows
_GROWTH = 3  # times as many where there are many scores. L2 still holds the turns under way
_LEAST_ROWS = 1024  # enough for all the cube cores
_WEIGHT_BYTES = 1 << 25  # in a panel of columns, so that L2 keeps two
_LEAST_COLUMNS, _COLUMN_STEP = 512, 64  # so that the copies of a panel are long and aligned
_MASKED_SIDES = 512, 1024  # the least and most rows and keys of a block, if some may be hidden
_STEPS_IN_A_BLOCK = 32  # so that its rows are whole repeats, and its copies aligned
_COPIED = 4  # panels' worth of elements in the operands that a turn computes
MOVES = (movement.Reshape, movement.Transpose, movement.Slice, movement.Broadcast)
_CUT = (*MOVES, movement.Concat, movement.Expand, Reduce, Matmul, Gather, Scatter, Argsort)

Places = tuple[int | None, ...]  # where a tensor has each of the axes that are cut


@dataclass(frozen=True, eq=False)
class Region:
    places: Mapping[Node, Places]  # of each step, in order
    sinks: Sequence[Node]  # those that something else needs
    extents: Shape
    least: Size | int  # indices of the cut axes in a panel
    settled: Sequence[Node]  # the sinks that a later sweep over the keys needs
    keys: Keys | None = None  # a further axis that is cut
    step: int = 1  # of a panel's size on the last of the axes

    @property
    def operands(self) -> list[Node]:
        return [x for node in self.places for x in node.operands if x not in self.places]

    @property
    def shared_factors(self) -> list[tuple[Node, int]]:
        """The operands of products that several turns have in common, but for blocks of keys."""
        unkeyed = ((x, at) for x, at in self._factors if self.key_axis(x, at) is None)
        return [(x, at) for x, at in unkeyed if self.keys or None in self.places_of(x, at)]

    @property
    def _factors(self) -> list[tuple[Node, int]]:
        products = (node for node in self.places if isinstance(node.primitive, Matmul))
        return [(x, at) for x in products for at in (0, 1) if x.operands[at] not in self.places]

    @property
    def possible_keys(self) -> Keys | None:
        return next(keys_in(self.places, self.sinks, self.settled), None)

    def places_of(self, node: Node, at: int) -> Places:
        return _of_operand(node, at, self.places[node])

    def key_axis(self, node: Node, at: int) -> int | None:
        """Where an operand has it."""
        if self.keys and node in self.keys.totals:
            return node.operands[at].type.rank - 1 - at
        return _of_operand(node, at, (self.keys.axes.get(node),))[0] if self.keys else None

    def with_keys(self) -> Region:
        """What neither has the keys nor needs their totals is left to be computed before."""
        if not (keys := self.possible_keys) or keys.unmerged:
            return self
        places = {x: at for x, at in self.places.items() if x in keys.axes or x in keys.late}
        return replace(self, places=places, sinks=[x for x in self.sinks if x in places], keys=keys)

    def in_panels(self, facts: Facts, is_masked: bool, picked: Mapping[Node, Gathered]) -> Panels:
        """A panel takes as much of the last axis as it can, and then of those before."""
        elements = self._elements(facts)
        copied = self._copied_width(picked)
        block, most_rows, most_matrices = self._limits(facts, elements, copied, is_masked)
        keyed = self.keys.axes if self.keys else {}
        others = (
            product(
                block if axis == keyed.get(node) else size
                for axis, size in enumerate(node.shape)
                if axis not in places
            )
            for node, places in self.places.items()
        )
        sampled = (x.length * x.is_sampled // _GROWTH for x in picked.values())
        width = _largest(facts.shape([*others, *sampled, *self._operand_widths()]))
        room, sizes = larger(elements // width, self.least), list[Size]()
        for extent in reversed(self.extents):
            room = facts.named("room", room, Size.of(_GROWTH * _ELEMENTS))
            most = smaller(room, most_rows) if most_rows and not sizes else room
            size = larger(_even_part(extent, most), 1)
            if self.step > 1:
                size = smaller(rounded_up(size, self.step), larger(extent, 1))
            sizes.insert(0, facts.named(f"panel_{extent.dim or 'size'}", size, extent))
            room = larger(room // (larger(extent, 1) if most is room else sizes[0]), 1)
            room = smaller(room, most_matrices) if most_matrices and len(sizes) == 1 else room
        pairs = zip(self.extents, sizes, strict=True)
        counts = (facts.named(f"panels_{x.dim or 'size'}", ceil_div(x, n), x) for x, n in pairs)
        length = self.keys and self.keys.length
        blocks = (
            facts.named("blocks", _parts(length, larger(block, 1)), length + 1) if length else ONE
        )
        return Panels(self, tuple(sizes), tuple(counts), block, blocks)

    def _elements(self, facts: Facts) -> Size:
        """Of a turn's largest tensor. Many turns cost meetings, and few leave cores idle."""
        if not self.keys:
            return Size.of(_ELEMENTS)
        most = Size.of(_GROWTH * _ELEMENTS)
        scores = smaller(product(self.extents), most) * smaller(self.keys.length, most)
        return facts.named("scores", smaller(scores // 8 + _ELEMENTS, most), most)

    def _limits(
        self, facts: Facts, elements: Size, copied: Size | None, is_masked: bool
    ) -> tuple[Size, Size | None, Size | None]:
        """The keys in a block, and the most rows and matrices in a panel.

        Up to `lone` keys are one block. A block is longer where there are few rows. Where a mask
        may hide it, it is small and square, unless that would leave a turn too little work.
        """
        if not self.keys:
            return ONE, None, None
        length, rows, lone = self.keys.length, self.extents[-1], _ELEMENTS // _LEAST_ROWS
        tallest = Size.of(_GROWTH * _ELEMENTS // (lone // 2))  # so keys are read least often
        longest = elements // larger(smaller(product(self.extents), tallest), 1)
        most_rows = None
        if copied:
            all_keys = larger(copied * product(self.extents[:-1]), 1)
            longest = smaller(longest, Size.of(_COPIED * _ELEMENTS) // all_keys)
        longest = larger(longest, is_at_most(length, lone) * (lone // 2) + lone // 2)
        if is_masked:
            least, most = _MASKED_SIDES
            has_few = is_at_most(product(self.extents[:-1]) * least * least, _ELEMENTS // 2)
            side = smaller(larger(length // 8 + has_few * most, least), most)
            side = facts.named("side", side, Size.of(most))
            is_whole = larger(is_at_most(length, most), is_at_most(rows + 1, side))
            longest = larger(side, longest * is_whole)
        longest = facts.named("longest", longest, Size.of(_GROWTH * _ELEMENTS))
        aligned = rounded_up(_even_part(length, longest), max(lone // _STEPS_IN_A_BLOCK, 1))
        block = facts.named("block", smaller(aligned, length), length)
        if is_masked:
            most_rows = larger(side, rows * is_at_most(length, block))
        room = copied and larger(Size.of(_COPIED * _ELEMENTS) // larger(copied * block, 1), 1)
        return block, most_rows, room

    def _copied_width(self, picked: Mapping[Node, Gathered]) -> Size | None:
        """For each key, the elements of the widest operand that is not read where it lies."""
        widths = []
        for node, at in dict.fromkeys([*self._factors, *((x, 1) for x in picked)]):
            operand, axis = node.operands[at], self.key_axis(node, at)
            view = narrowest(operand)
            is_joined = any(isinstance(x.primitive, movement.Concat) for x in walk([view]))
            is_read = joined_lengths(view, -1 - at) if is_joined else is_view(view)
            if axis is not None and not is_read:
                cut = (*self.places_of(node, at), axis)
                width = product(n for to, n in enumerate(operand.shape) if to not in cut)
                is_direct = picked[node].is_direct if at and node in picked else ZERO
                widths.append(width * (ONE - is_direct))
        return _largest(widths) if widths else None

    def _operand_widths(self) -> Iterator[Size]:
        for node, places in self.places.items():
            if isinstance(node.primitive, Matmul) and (at := _windowed(node)) is not None:
                own = _of_operand(node, at, places)
                yield product(
                    n for axis, n in enumerate(node.operands[at].shape) if axis not in own
                )


def _largest(sizes: Iterable[Size]) -> Size:
    return functools.reduce(larger, dict.fromkeys(sizes), ONE)


def _parts(extent: Size, most: Size) -> Size:
    return larger(ceil_div(extent, most), 1)


def _even_part(extent: Size, most: Size) -> Size:
    return ceil_div(extent, _parts(extent, most))


@dataclass(frozen=True)
class Panels:
    """The last panel on an axis overlaps the one before, so that all have one shape."""

    region: Region
    sizes: Shape  # of one, on each axis that is cut
    counts: Shape  # of panels, on each of those
    block: Size  # the keys that a turn takes
    blocks: Size  # the turns that a panel takes: one even without keys, to write its results
    is_taken: Size = ONE  # or else 0, if the host leaves the region to other panels

    @property
    def merges(self) -> bool:
        return self.blocks != ONE

    @property
    def ways(self) -> list[Panels]:
        """Keys that fit in one block need no merging, so the spec's own steps are quicker."""
        if not self.merges:
            return [self]
        is_long = smaller(self.blocks - 1, 1)
        return [replace(self, blocks=ONE, is_taken=ONE - is_long), replace(self, is_taken=is_long)]

    @property
    def count(self) -> Size:
        return product(self.counts) * self.blocks * self.is_taken

    def corner(self, turn: Size) -> dict[str, Size]:
        """The variables that say where a turn's part starts, with their values."""
        values, rest = dict[str, Size](), turn // self.blocks
        cuts = zip(self.starts(turn), self.region.extents, self.sizes, self.counts, strict=True)
        for start, extent, size, count in reversed([*cuts]):
            values[str(start)] = smaller(rest % larger(count, 1) * size, extent - size)
            rest //= larger(count, 1)
        if self.merges and (keys := self.region.keys):
            first = smaller(turn % self.blocks * self.block, keys.length - self.block)
            values[str(self.first_key(turn))] = first
        return values

    def starts(self, turn: Size) -> list[Size]:
        return [Size.of(f"{turn}Start{at}") for at in range(len(self.sizes))]

    def first_key(self, turn: Size) -> Size:
        return Size.of(f"{turn}Key") if self.merges else ZERO

    def slack_in_turn(self, slack: Size, turn: Size) -> Size:
        """Of a mask, on one turn's rows and keys."""
        assert self.region.keys
        term = self.region.keys.totals[0].operands[0]
        cuts = zip(self.starts(turn), self.sizes, strict=True)
        rows = dict(zip(self.region.places[term], cuts, strict=True))
        row, count = rows.get(term.type.rank - 2, (ZERO, term.shape[-2]))
        own = at_block(slack, row, count, self.first_key(turn), self.block)
        return substituted(own, self.corner(turn))

    def part(self, tensor: Node, places: Places, turn: Size) -> Node:
        for axis, start, size in zip(places, self.starts(turn), self.sizes, strict=True):
            tensor = tensor if axis is None else tensors.sliced(tensor, axis, start, size)
        return tensor

    def overlap(self, turn: Size) -> Overlap:
        assert self.region.keys
        shared = self.region.keys.length - self.block, (self.blocks - 1) * self.block
        start, end = (smaller(larger(x - self.first_key(turn), 0), self.block) for x in shared)
        return Overlap(self.block, start, end)

    def tables(self, outside: Mapping[tuple[Node, int], Node]) -> dict[tuple[Node, int], Node]:
        """The masks of positions that many matrices share. With one block they take little room."""
        region, found = self.region, dict[tuple[Node, int], Node]()
        for (node, at), x in outside.items() if not self.merges else ():
            last, is_shared = x.type.rank - 1, None in region.places_of(node, at)
            is_mask = x.dtype is BOOL and last > 0 and x.shape[-2] != ONE
            is_given = any(isinstance(each.primitive, InMemory) for each in walk([x]))
            if is_shared and is_mask and region.key_axis(node, at) == last and not is_given:
                keys = movement.Slice(last, ZERO, self.block * self.is_taken, 1)
                found[node, at] = replace(tensors.made(keys, x), name=x.name or "mask")
        return found

    def steps(self, turn: Size, outside: Mapping[tuple[Node, int], Node]) -> dict[Node, Node]:
        """Each step on one turn's part. `outside` has what stands for their other operands."""
        region, new = self.region, dict[Node, Node]()

        def operand(node: Node, at: int) -> Node:
            part = self.part(outside[node, at], region.places_of(node, at), turn)
            if (axis := region.key_axis(node, at)) is None:
                return part
            return tensors.sliced(part, axis, self.first_key(turn), self.block)

        for node, places in region.places.items():
            operands = (new.get(x) or operand(node, at) for at, x in enumerate(node.operands))
            cut = dict(zip(places, self.sizes, strict=True))
            cut |= {region.keys.axes.get(node): self.block} if region.keys else {}
            shape = tuple(cut.get(axis, size) for axis, size in enumerate(node.shape))
            step = node.primitive
            step = replace(step, shape=shape) if hasattr(step, "shape") else step  # type: ignore[call-arg]
            if isinstance(step, Ragged):
                step = replace(step, first_row=self.starts(turn)[0])
            new[node] = Node(step, tuple(operands), TensorType(node.dtype, shape), name=node.name)
            new[node] = by_reciprocal(new[node]) if region.keys else new[node]
        return new


def _of_operand(node: Node, at: int, places: Places) -> Places:
    back: dict[int | None, int] = {to: axis for axis, to in kept_axes(node, at).items()}
    return tuple(map(back.get, places))


def sources_of(node: Node, regions: Mapping[Node, Region]) -> Sequence[Node]:
    """What must come before a step. A region is computed all at once."""
    return regions[node].operands if node in regions else node.operands


def regions_of(roots: Sequence[Node], products: Mapping[Node, Node]) -> dict[Node, Region]:
    """By each of their steps. `products` has the last step that the cube unit does for each."""
    by_rows, by_columns = _by_rows(roots, products, {}), dict[Node, Region]()
    for first in (x for x in walk(roots) if x in products and x not in by_columns):
        own = by_rows.get(first)
        is_free = not own or (first.operands[1].type.rank == 2 and not own.possible_keys)
        if is_free and (columns := _columns_of_weights(first)):
            region = _along(first, [first.type.rank - 1], columns, roots, by_columns)
            by_columns |= dict.fromkeys(region.places, replace(region, step=_COLUMN_STEP))
    return _by_rows(roots, products, by_columns) if by_columns else by_rows


def _by_rows(
    roots: Sequence[Node], products: Mapping[Node, Node], taken: Mapping[Node, Region]
) -> dict[Node, Region]:
    regions = {**taken}
    for first in (x for x in walk(roots) if x in products and _has_panels(x.primitive)):
        while first not in regions and (region := grown(first, roots, regions)):
            ends = {products[node] for node in region.places if node in products}
            is_plain = len(ends) == 1 and all(_unmoved(x, ends) in ends for x in region.sinks)
            if is_plain and _windowed(first) is None:
                break
            region = region.with_keys()
            regions |= dict.fromkeys(region.places, region)
    return regions


def _columns_of_weights(first: Node) -> Size | None:
    """How many a panel has, if the vector cores must widen the right operand."""
    if type(first.primitive) is not Matmul or _windowed(first) is not None:
        return None
    a, b = map(narrowest, first.operands)
    steps = (x.primitive for x in walk([b]) if x.operands)
    if not all(x.is_pointwise or isinstance(x, VIEWS) for x in steps):
        return None
    bits, stored = max(a.dtype.bits, b.dtype.bits), _stored_bits(b, b.type.rank - 1)
    if not stored or stored >= bits:
        return None
    column = larger(product(b.shape[:-1]), 1)
    return larger(Size.of(_WEIGHT_BYTES * 8 // bits) // column, _LEAST_COLUMNS)


def _stored_bits(node: Node, axis: int | None) -> int | None:
    """Of the matrix that an axis comes straight from, if a panel may start anywhere on it."""
    if axis is None:
        return None
    if isinstance(node.primitive, InMemory):
        return node.dtype.bits if node.dtype.bits >= 8 or axis < node.type.rank - 1 else None
    large = [at for at, x in enumerate(node.operands) if product(x.shape) == product(node.shape)]
    own = [_stored_bits(node.operands[at], _of_operand(node, at, (axis,))[0]) for at in large]
    return min(filter(None, own)) if own and all(own) else None


def _has_panels(step: Primitive) -> bool:
    return type(step) is Matmul or (isinstance(step, Ragged) and not step.of_terms)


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


def grown(first: Node, roots: Sequence[Node], taken: Mapping[Node, Region]) -> Region | None:
    lead = [axis for axis, size in enumerate(first.shape[:-1]) if size != ONE]
    least = _LEAST_ROWS if first.type.rank - 2 in lead else 1
    if (at := _windowed(first)) is not None:
        lead = [x for x in lead if x in kept_axes(first, at).values() and x < first.type.rank - 2]
        least = 1
    return _along(first, lead, least, roots, taken) if lead else None


def _along(
    first: Node,
    lead: Sequence[int],
    least: Size | int,
    roots: Sequence[Node],
    taken: Mapping[Node, Region],
) -> Region:
    nodes = walk(roots, lambda node: sources_of(node, taken))
    places: dict[Node, Places] = {first: tuple(lead)}
    later: set[Node] = set()  # outside the region, but after it
    for node in (x for x in nodes if x is not first):
        sources = sources_of(node, taken)
        inside = [(at, x) for at, x in enumerate(node.operands) if x in places]
        own = {tuple(map(kept_axes(node, at).get, places[x])) for at, x in inside}  # type: ignore[arg-type]
        may_join = node not in taken and _can_be_cut(node) and later.isdisjoint(sources)
        # Rows that became a product's columns would be keys, and a softmax needs all of those.
        may_join &= type(node.primitive) is not Matmul or all(
            node.type.rank - 1 not in x for x in own
        )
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
        if is_free and (node.primitive.is_pointwise or _follows_a_product(node)):
            own = {
                _of_operand(x, at, places[x]) if x in places else (None,) for x, at in users[node]
            }
            if len(own) == 1 and None not in (found := own.pop()):
                places[node] = found
    ordered = {node: places[node] for node in nodes if node in places}
    sinks = [x for x in ordered if x in roots or any(y not in places for y, _ in users[x])]
    settled = [
        x for x in sinks if any(isinstance(y.primitive, Settled) for y, _ in users.get(x, ()))
    ]
    return Region(ordered, sinks, tuple(first.shape[axis] for axis in lead), least, settled)


def _follows_a_product(node: Node) -> bool:
    """Whether it is one, or a statistic of the rows of one."""
    is_by_row = isinstance(node.primitive, Reduce) and node.primitive.axes == (node.type.rank - 1,)
    steps = walk(node.operands * is_by_row, lambda x: x.operands * x.primitive.is_pointwise)
    return any(type(x.primitive) is Matmul for x in (node, *steps))


def _can_be_cut(node: Node) -> bool:
    return node.primitive.is_pointwise or type(node.primitive) in _CUT
