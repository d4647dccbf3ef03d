"""Reads the segments of a rule, and its tensors' shapes, off a program with long lists."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from opdsl.ir.primitives.sources import settings_in
from opdsl.ir.program import Program
from opdsl.ir.sizes import ONE, Shape, Size
from opdsl.kernel.loops.indices import substituted
from opdsl.project.folding.meanings import Meanings
from opdsl.project.folding.rules import AXIS, Column, Each, Merge, Piece, Segment, rank_of
from opdsl.support.names import distinct

_Part = tuple[str, Size, Size, range]  # a segment's name, start and stop, and its axes in the probe


class Probe:
    """Its lists have one length, and the names that the checker gives their items."""

    def __init__(self, program: Program, lists: Sequence[str], length: int) -> None:
        self._program, self._length = program, length
        self._items = {name: [f"{name}_{at}" for at in range(length)] for name in lists}
        self._meanings = Meanings()

    def groups(self) -> list[tuple[str, ...]]:
        """The lists that a requirement relates."""
        groups: list[tuple[str, ...]] = [(name,) for name in self._items]
        for each in (x for x in self._program.requirements if x.binds_kernel):
            dims = settings_in(each.condition)
            met = [x for x in groups if any(dims.intersection(self._items[name]) for name in x)]
            groups = [x for x in groups if x not in met] + [sum(met, ())] * bool(met)
        return sorted(tuple(name for name in self._items if name in group) for group in groups)

    def segments(self, lists: tuple[str, ...], axis: int | None) -> Iterator[Segment]:
        """They are cut at `axis` if the program treats that apart."""
        columns = list(zip(*(self._items[name] for name in lists), strict=True))
        breaks = [at for at in range(1, self._length) if not self._moves(*columns[at - 1 : at + 1])]
        cuts = [0, *breaks, self._length]
        for name, start, stop, axes in self._parts(rank_of(lists), cuts, axis):
            words = [f"{name}_{back}" if back else name for back in reversed(range(len(axes)))]
            wanted = ([f"{each}_{word}" for each in lists] for word in words)
            slots = tuple(tuple(distinct(dims, beside=self._program.dims)) for dims in wanted)
            pairs = list(itertools.pairwise(columns[at] for at in axes))
            merge = next(x for x in Merge if all(self._merges(x, *pair) for pair in pairs))
            yield Segment(f"{lists[0]}_{name}", lists, start, stop, slots, merge)

    def _parts(self, rank: Size, cuts: Sequence[int], axis: int | None) -> Iterator[_Part]:
        if axis is not None and {axis, axis + 1}.intersection(cuts):
            first = max(at for at in cuts if at < axis)
            last = min(at for at in cuts if at > axis + 1)
            here, end = Size.of(AXIS), rank - (self._length - last)
            middle = [
                ("outer", Size.of(first), here, range(first, axis)),
                ("axis", here, here + 1, range(axis, axis + 1)),
                ("inner", here + 1, end, range(axis + 1, last)),
            ]
        else:
            first, last = max(itertools.pairwise(cuts), key=lambda run: run[1] - run[0])
            middle = [("run", Size.of(first), rank - (self._length - last), range(first, last))]
        for at in range(first):
            yield f"axis{at}", Size.of(at), Size.of(at + 1), range(at, at + 1)
        yield from middle
        for at in range(last, self._length):
            back = self._length - at
            yield f"last{back}".removesuffix("1"), rank - back, rank - back + 1, range(at, at + 1)

    def _are_alike(self, one: dict[str, Size], other: dict[str, Size]) -> bool:
        return self._meanings.of(self._program, one) == self._meanings.of(self._program, other)

    def _moves(self, high: Column, low: Column) -> bool:
        """Whether an axis may change places with a neighbour of size 1."""
        moved = dict.fromkeys(high, ONE) | dict(zip(low, map(Size.of, high), strict=True))
        return self._are_alike(dict.fromkeys(low, ONE), moved)

    def _merges(self, merge: Merge, high: Column, low: Column) -> bool:
        def holds(highs: Sequence[Size], lows: Sequence[Size]) -> bool:
            apart = dict(zip((*high, *low), (*highs, *lows), strict=True))
            products = {dim: a * b for dim, a, b in zip(low, highs, lows, strict=True)}
            return self._are_alike(apart, dict.fromkeys(high, ONE) | products)

        if merge is Merge.ALWAYS:
            return holds([*map(Size.of, high)], [*map(Size.of, low)])
        fulls = list(itertools.product((True, False), repeat=len(high)))[:-1]
        cases = {Merge.IF_STRETCHED_ALIKE: fulls, Merge.IF_EQUAL: fulls[:1]}.get(merge, ())
        return all(
            holds(*([Size.of(x[0] if is_full else 1) for is_full in case] for x in (high, low)))
            for case in cases
        )


def pieces_of(shape: Shape, segments: Sequence[Segment]) -> tuple[Piece, ...]:
    """For a shape of the most general program. It is a guess, until it has been proved."""
    pieces: list[Piece] = []
    while shape:
        used = [each.segment for each in pieces if isinstance(each, Each)]
        found = (_each_in(shape, x) for x in sorted(segments, key=used.count))
        piece = next(filter(None, found), None) or _in_last_slots(shape[0], segments)
        pieces.append(piece)
        shape = shape[len(piece.segment.slots) if isinstance(piece, Each) else 1 :]
        for name in piece.lists if isinstance(piece, Each) else ():
            own = [x for x in segments if name in x.lists]
            whole = [Each(x, Size.of(x.slots[-1][x.lists.index(name)])) for x in own]
            if pieces[-len(whole) :] == whole:
                pieces[-len(whole) :] = [name]
    return tuple(pieces)


def _each_in(shape: Shape, segment: Segment) -> Each | None:
    """What the shape starts with, if that is one size for each of the segment's slots."""
    slots, last = segment.slots, segment.slots[-1]
    size = shape[: len(slots)][-1]
    if len(slots) == 1 and not size.dims.intersection(last):
        return None
    renamed = (dict(zip(last, map(Size.of, slot), strict=True)) for slot in slots)
    is_each = shape[: len(slots)] == tuple(substituted(size, each) for each in renamed)
    return Each(segment, size) if is_each else None


def _in_last_slots(size: Size, segments: Sequence[Segment]) -> Size:
    merged = (x.slots[:-1] for x in segments if x.merge is Merge.ALWAYS)
    return substituted(size, {dim: ONE for slots in merged for slot in slots for dim in slot})
