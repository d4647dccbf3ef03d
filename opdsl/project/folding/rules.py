"""How a host turns lists of sizes, and an axis, into the dims of a program.

Related lists are lined up at their ends, and their axes are cut into *segments*: a single axis that
the spec treats apart, or a *run* of any number that it treats alike. A program has *slots* for a
run. The host drops the run's axes of size 1, merges those that it may, and fills the last slots.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import ClassVar, TypeAlias, cast

from opdsl.ir.program import Program, Setting, spell_settings
from opdsl.ir.sizes import ONE, Shape, Size, product
from opdsl.kernel.loops.indices import larger, substituted, total

MOST_RANK = 8  # in the vendor's operators
GIVEN_AXIS, AXIS = "the axis as given", "the axis from 0"
Point: TypeAlias = Mapping[str, int]  # a value for those, and for the length of each list
Column: TypeAlias = tuple[str, ...]  # a dim for each of the lists
# For each segment its slots: `*` takes any column, and `=` one in which the lists agree.
Form: TypeAlias = tuple[str, ...]


def length_of(name: str) -> Size:
    return Size.of(f"len({name})")


def rank_of(lists: Iterable[str]) -> Size:
    return functools.reduce(larger, map(length_of, lists))


class Merge(Enum):
    """When two neighbouring axes may become one."""

    ALWAYS = "kAlways"
    IF_STRETCHED_ALIKE = "kIfStretchedAlike"  # each list has the full size on both, or 1 on both
    IF_EQUAL = "kIfEqual"  # the lists agree on both
    NEVER = "kNever"


@dataclass(frozen=True)
class Segment:
    name: str
    lists: tuple[str, ...]
    start: Size
    stop: Size
    slots: tuple[Column, ...]  # of the most general program
    merge: Merge = Merge.NEVER

    def filled(self, point: Point) -> list[dict[str, str]]:
        """For each of its axes, the dim of each list that is long enough to have it."""
        start, stop, rank = (x.evaluate(point) for x in (self.start, self.stop, self.rank))
        return [
            {
                name: dim
                for name, dim in zip(self.lists, self.slots[at - stop], strict=True)
                if at >= rank - length_of(name).evaluate(point)
            }
            for at in range(start, stop)
        ]

    @functools.cached_property
    def rank(self) -> Size:
        return rank_of(self.lists)


@dataclass(frozen=True)
class Each:
    """A size for each axis of a segment, written with the dims of its last slot."""

    segment: Segment
    size: Size

    @property
    def lists(self) -> list[str]:
        """It has as many axes as the longest of these."""
        dims = zip(self.segment.lists, self.segment.slots[-1], strict=True)
        return [name for name, dim in dims if dim in self.size.dims] or [*self.segment.lists]


Piece: TypeAlias = Size | Each | str  # of a shape: one size, several, or a whole list


def axes_in(pieces: Iterable[Piece]) -> Size:
    def count(piece: Piece) -> Size:
        if isinstance(piece, Each):
            return piece.segment.stop - piece.segment.start
        return length_of(piece) if isinstance(piece, str) else ONE

    return total(map(count, pieces))


@dataclass(frozen=True)
class Limit:
    least: int
    measure: Size
    most: int

    def holds(self, point: Point) -> bool:
        return self.least <= self.measure.evaluate(point) <= self.most


@dataclass(frozen=True)
class Switch:
    """A bool param that changes only the outputs' shapes. At `value`, they are those of `rule`."""

    param: str
    value: bool
    rule: Rule


@dataclass(frozen=True)
class Rule:
    template: ClassVar[str] = "host/segments.j2"  # of the host's `Fold`
    headers: ClassVar[tuple[str, ...]] = ("axes",)  # which that needs, each after its own
    segments: tuple[Segment, ...] = ()
    axis: str | None = None  # the param
    axis_of: tuple[str, ...] = ()  # the lists whose axes it counts
    shapes: Mapping[str, tuple[Piece, ...]] = field(default_factory=dict)  # of each stored tensor
    limits: tuple[Limit, ...] = ()  # beside MOST_RANK, of the settings for which it is proved
    forms: tuple[Form, ...] = ((),)  # the last takes every shape
    optional: tuple[str, ...] = ()  # the params whose empty list stands for `none`
    switch: Switch | None = None

    @functools.cached_property
    def lists(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.segments for name in each.lists))

    @functools.cached_property
    def _lengths(self) -> list[str]:
        return [str(length_of(name)) for name in self.lists]

    @property
    def params(self) -> dict[str, str]:
        """Those that the host takes, with their C++ types."""
        switches = {self.switch.param: "bool"} if self.switch else {}
        return ({self.axis: "int64_t"} if self.axis else {}) | switches

    @property
    def settings(self) -> tuple[str, ...]:
        return (*self.lists, *self.params)

    @property
    def slots(self) -> list[str]:
        """The dims that the host works out."""
        return [dim for segment in self.segments for slot in segment.slots for dim in slot]

    @property
    def captions(self) -> Sequence[str]:
        """What each form is for."""
        return [spell_settings(self.setting_of(form)) for form in self.forms]

    @functools.cached_property
    def axis_rank(self) -> Size:
        return rank_of(self.axis_of)

    @property
    def most_general(self) -> Form:
        return tuple("*" * len(segment.slots) for segment in self.segments)

    def point(self, lengths: Iterable[int], axis: int) -> Point | None:
        """None if a list is too long, or they have no such axis."""
        point = dict(zip(self._lengths, lengths, strict=True))
        if max(point.values(), default=0) > MOST_RANK:
            return None
        if not self.axis:
            return point
        rank = self.axis_rank.evaluate(point)
        return point | {GIVEN_AXIS: axis, AXIS: axis % rank} if -rank <= axis < rank else None

    def point_of(self, variant: Mapping[str, Setting]) -> Point | None:
        lists, axis = [variant[name] for name in self.lists], variant.get(self.axis or "", 0)
        if type(axis) is not int or None in (*lists, *(variant[name] for name in self.params)):
            return None
        return self.point(map(len, cast(list[Shape], lists)), axis)

    def takes(self, program: Program, variant: Mapping[str, Setting]) -> bool:
        if (point := self.point_of(variant)) is None or not all(variant[x] for x in self.optional):
            return False
        return all(limit.holds(point) for limit in self.limits)

    def setting_at(self, point: Point) -> dict[str, Setting]:
        """Each list has the dims of the slots that it fills."""
        axes = [axis for segment in self.segments for axis in segment.filled(point)]
        lists = {name: tuple(x[name] for x in axes if name in x) for name in self.lists}
        return {**lists, **({self.axis: point[GIVEN_AXIS]} if self.axis else {})}

    def setting_of(self, form: Form) -> dict[str, Setting]:
        lists: dict[str, list[str]] = {name: [] for name in self.lists}
        axis = {}
        for segment, slots in zip(self.segments, form, strict=True):
            if segment.start.dim == AXIS:
                axis = {str(self.axis): len(lists[segment.lists[0]])}
            for kind, column in zip(slots, segment.slots[-len(slots) :], strict=False):
                for name, dim in zip(segment.lists, column, strict=True):
                    lists[name].append(column[0] if kind == "=" else dim)
        return {**{name: tuple(dims) for name, dims in lists.items()}, **axis}

    def demands(self, form: Form) -> dict[str, str]:
        """The slots of each segment for which it has less room than the last form."""
        triples = zip(self.segments, form, self.forms[-1], strict=True)
        return {segment.name: slots for segment, slots, most in triples if slots != most}

    def shape_at(self, tensor: str, point: Point) -> Iterator[Size]:
        """In the dims of `setting_at`."""
        for piece in self.shapes[tensor]:
            if isinstance(piece, str):
                yield from map(Size.of, cast(Column, self.setting_at(point)[piece]))
            elif isinstance(piece, Each):
                axes = piece.segment.filled(point)
                own = (axis for axis in axes if axis.keys() & piece.lists)
                yield from (substituted(piece.size, _merged(piece.segment, [x])) for x in own)
            else:
                merged = (_merged(segment, segment.filled(point)) for segment in self.segments)
                yield substituted(piece, {dim: x for each in merged for dim, x in each.items()})

    def has_room(self, point: Point) -> bool:
        return all(Limit(0, x.stop - x.start, len(x.slots)).holds(point) for x in self.segments)


def _merged(segment: Segment, axes: list[dict[str, str]]) -> dict[str, Size]:
    """The last slot, with the product of these axes in it."""
    return {
        dim: product(Size.of(axis.get(name, 1)) for axis in axes)
        for name, dim in zip(segment.lists, segment.slots[-1], strict=True)
    }
