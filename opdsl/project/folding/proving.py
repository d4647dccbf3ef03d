"""Finds a rule, and proves it for each setting that the host will take.

A spec may do anything with a rank or an axis. So it is checked at every one of them, and each
program is compared with the most general one, in which the slots that stay empty are 1.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

from opdsl.ir.outlines import outline_of
from opdsl.ir.program import Program, Setting
from opdsl.ir.sizes import ONE, Size
from opdsl.project.folding.meanings import Meanings
from opdsl.project.folding.rules import (
    AXIS,
    GIVEN_AXIS,
    MOST_RANK,
    Column,
    Each,
    Form,
    Limit,
    Merge,
    Point,
    Rule,
    Segment,
    axes_in,
    length_of,
)
from opdsl.project.folding.segmenting import Probe, pieces_of

Checker: TypeAlias = Callable[[Mapping[str, Setting]], Program | None]  # None for a mistake
_MOST_SETTINGS = 800  # three lists that broadcast have 729


def drafted_rule(check: Checker, lists: Sequence[str], axis: str | None, reach: int) -> Rule | None:
    """For shapes with up to `reach` axes, or with fewer than that on each side of the axis.

    Its forms are proved, but as yet none of its settings.
    """
    length, middle = (2 * reach - 1, reach - 1) if axis else (reach, None)
    long = {name: outline_of(name, (1,) * length) for name in lists}
    if not (program := check(long | ({axis: middle} if axis else {}))):
        return None
    probe = Probe(program, lists, length)
    segments = tuple(x for group in probe.groups() for x in probe.segments(group, middle))
    axis_of = next((x.lists for x in segments if x.start.dim == AXIS), ())
    if bool(axis) != bool(axis_of) or any(len(x.slots) < 2 for x in segments if _is_run(x)):
        return None
    rule = Rule(segments, axis, axis_of)
    general = check(rule.setting_of(rule.most_general))
    return _Proof(check, with_shapes(rule, general), general).draft() if general else None


def proved_rule(check: Checker, draft: Rule) -> Rule | None:
    """With the limits of the settings for which it is right."""
    return _proof_of(check, draft).with_limits()


def prover_of(check: Checker, draft: Rule) -> Callable[[Mapping[str, Setting]], bool]:
    """For one setting at a time, which is much quicker where only a few are wanted."""
    return _proof_of(check, draft).holds_at


def _proof_of(check: Checker, draft: Rule) -> _Proof:
    return _Proof(check, draft, cast(Program, check(draft.setting_of(draft.most_general))))


def with_shapes(rule: Rule, general: Program) -> Rule:
    shapes = {x.name: pieces_of(x.storage.stored.shape, rule.segments) for x in general.arguments}
    return replace(rule, shapes=shapes)


def _is_run(segment: Segment) -> bool:
    return (segment.stop - segment.start).constant is None


class _Proof:
    def __init__(self, check: Checker, rule: Rule, general: Program) -> None:
        self._check, self._rule, self._general = check, rule, general
        self._slots = {*rule.slots}
        self._meanings = Meanings()
        self._meaning = functools.cache(self._general_meaning)
        self._verdicts: dict[tuple[int, ...], bool] = {}

    def draft(self) -> Rule | None:
        if not self._are_shapes_known():
            return None
        forms = list(dict.fromkeys(self._forms()))
        right = tuple(filter(self._is_right_form, forms))
        right += () if forms[-1] in right else (self._rule.most_general,)
        return replace(self._rule, forms=right)

    def with_limits(self) -> Rule | None:
        proved = list(filter(self._is_right, self._worth_trying))
        limits = _limits(self._measures(), proved, list(self._points())) if proved else None
        return None if limits is None else replace(self._rule, limits=limits)

    def holds_at(self, settings: Mapping[str, Setting]) -> bool:
        if (point := self._rule.point_of(settings)) is None:
            return False
        if (key := (*point.values(),)) not in self._verdicts:
            self._verdicts[key] = point in self._worth_trying and self._is_right(point)
        return self._verdicts[key]

    def _general_meaning(self, values: frozenset[tuple[str, Size]]) -> Hashable:
        return self._meanings.of(self._general, dict.fromkeys(self._slots, ONE) | dict(values))

    def _checked(self, setting: Mapping[str, Setting], slots: Iterable[str]) -> Program | None:
        """Its program, if that is the general one with the setting's dims in these slots."""
        dims = map(Size.of, self._dims(setting))
        expected = self._meaning(frozenset(zip(slots, dims, strict=True)))
        program = self._check(setting)
        return program if program and self._meanings.of(program) == expected else None

    def _dims(self, setting: Mapping[str, Setting]) -> list[str]:
        return [dim for name in self._rule.lists for dim in cast(Column, setting[name])]

    def _is_right(self, point: Point) -> bool:
        setting = self._rule.setting_at(point)
        if not (program := self._checked(setting, self._dims(setting))):
            return False
        shapes = {port.name: port.storage.stored.shape for port in program.arguments}
        return shapes == {name: (*self._rule.shape_at(name, point),) for name in self._rule.shapes}

    def _is_right_form(self, form: Form) -> bool:
        untied = self._rule.setting_of(tuple("*" * len(slots) for slots in form))
        return bool(self._checked(self._rule.setting_of(form), self._dims(untied)))

    def _are_shapes_known(self) -> bool:
        """The host has no size of a run but its axes' own, and their product if it merges all."""
        whole = {x for pieces in self._rule.shapes.values() for x in pieces if isinstance(x, str)}
        fixed = {dim for x in self._rule.segments if x.merge is Merge.ALWAYS for dim in x.slots[-1]}
        for piece in (x for pieces in self._rule.shapes.values() for x in pieces):
            if isinstance(piece, Size) and piece.dims & self._slots - fixed:
                return False
            if isinstance(piece, Each) and piece.size.dims & self._slots - {
                *piece.segment.slots[-1]
            }:
                return False
        return whole == {*self._rule.lists}

    def _forms(self) -> Iterator[Form]:
        """The quickest first. A tile's columns lie along the last axis, so that is no padding."""

        def fewest(x: Segment) -> str:
            return "=" if x.merge in (Merge.IF_EQUAL, Merge.IF_STRETCHED_ALIKE) else "*"

        def most(x: Segment) -> str:
            return "*" if x.merge is Merge.ALWAYS else "*" * len(x.slots)

        def in_step(x: Segment) -> str:
            return most(x)[1:] + "=" if x.merge is Merge.IF_STRETCHED_ALIKE else most(x)

        for slots in (fewest, in_step, most):
            yield tuple("" if self._is_last(x) else slots(x) for x in self._rule.segments)
            yield tuple(map(slots, self._rule.segments))

    def _is_last(self, run: Segment) -> bool:
        """Whether some tensor ends with it, after a single axis."""
        in_runs = {dim for x in self._rule.segments if _is_run(x) for dim in x.slots[-1]}
        shapes = (port.storage.stored.shape for port in self._general.arguments)
        ends = ((x[-len(run.slots) - 1], x[-1]) for x in shapes if len(x) > len(run.slots) > 1)
        return any(last.dim in run.slots[-1] and not before.dims & in_runs for before, last in ends)

    def _points(self) -> Iterator[Point]:
        axes = range(-MOST_RANK, MOST_RANK) if self._rule.axis else [0]
        for lengths in itertools.product(range(MOST_RANK + 1), repeat=len(self._rule.lists)):
            yield from filter(None, (self._rule.point(lengths, axis) for axis in axes))

    @functools.cached_property
    def _worth_trying(self) -> list[Point]:
        """Where the points are too many, the highest ranks are left out."""
        points = list(self._points())
        for lists in dict.fromkeys(x.lists for x in self._rule.segments):
            if not self._may_differ(lists):
                lengths = list(map(length_of, lists))
                points = [x for x in points if len({n.evaluate(x) for n in lengths}) == 1]
        ranks = set(map(axes_in, self._rule.shapes.values()))
        tried = [(x, max(n.evaluate(x) for n in ranks)) for x in points if self._rule.has_room(x)]
        lower = ([x for x, rank in tried if rank <= most] for most in range(MOST_RANK, -1, -1))
        return next(each for each in lower if len(each) <= _MOST_SETTINGS)

    def _may_differ(self, lists: Sequence[str]) -> bool:
        full = self._rule.setting_of(self._rule.most_general)
        shorter = (full | {name: cast(Column, full[name])[1:]} for name in lists)
        return len(lists) > 1 and any(map(self._check, shorter))

    def _measures(self) -> Iterator[Size]:
        if self._rule.axis:
            yield from (self._rule.axis_rank - Size.of(AXIS), Size.of(AXIS), Size.of(GIVEN_AXIS))
        lengths = list(map(length_of, self._rule.lists))
        yield from (x for x in dict.fromkeys(x.rank for x in self._rule.segments) if not x.dim)
        yield from (a - b for a, b in itertools.combinations(reversed(lengths), 2))
        yield from (x for x in map(axes_in, self._rule.shapes.values()) if len(x.dims) > 1)
        yield from lengths


def _limits(
    measures: Iterable[Size], proved: Sequence[Point], points: Sequence[Point]
) -> tuple[Limit, ...] | None:
    """Few that leave just what is proved, if any do. The last measures are preferred."""
    excluded = {}
    for measure in measures:
        values = [measure.evaluate(point) for point in proved]
        limit = Limit(min(values), measure, max(values))
        excluded[limit] = {at for at, point in enumerate(points) if not limit.holds(point)}

    def suffice(limits: Iterable[Limit]) -> bool:
        return len(set().union(*(excluded[x] for x in limits))) == len(points) - len(proved)

    for limit in list(excluded):
        if suffice(excluded.keys() - {limit}):
            del excluded[limit]
    return tuple(excluded) if suffice(excluded) else None
