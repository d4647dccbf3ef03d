"""Runs of stages that a tile of *lanes* can go through by itself, and so in the unified buffer.

The lanes are a slowest axis along which no element depends on another, as the matrices of a batch.
Each tensor that the stages write then has a *slab* for each lane.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import (
    axes_in,
    divided,
    exact_quotient,
    is_known_to_host,
    quotients_in,
    variables_in,
)
from opdsl.kernel.loops.nest import (
    Access,
    Axes,
    Memory,
    Reduction,
    Repeat,
    Stage,
    Step,
    Store,
    bound_axes,
    leaves_of,
    names_of,
    takes_a_loop,
)

_MOST_STEPS = 16
_USUAL_TURNS = Size.of(8)


@dataclass(frozen=True, eq=False)
class Resident:
    """The host chooses whether its steps run this way, or one by one."""

    steps: tuple[Step, ...]
    lanes: Size
    lane_axes: Mapping[Stage, str]  # each is a multiple of the lanes. A stage may have none
    slabs: Mapping[str, Size]  # any other memory is held whole
    carried: frozenset[str]  # the memories of a loop's variables, which have two places
    reads: tuple[Memory, ...]  # from before it
    writes: tuple[Memory, ...]  # for after it

    @property
    def stages(self) -> list[Stage]:
        return _stages(self.steps)

    def placed(self, access: Access) -> tuple[Size, Size]:
        """Which of its memory's places it has, and its address there."""
        return _placed(access, self.carried)


def with_residents(steps: Sequence[Step], facts: Facts) -> list[Step | Resident]:
    """Each run is as long as it can be."""
    done, start = list[Step | Resident](), 0
    while start < len(steps):
        ends = range(min(len(steps), start + _MOST_STEPS), start + 1, -1)
        runs = (_resident(steps[start:end], [*steps[:start], *steps[end:]], facts) for end in ends)
        done.append(run := next(filter(None, runs), steps[start]))
        start += len(run.steps) if isinstance(run, Resident) else 1
    return done


def usual_turns(repeat: Repeat) -> Size:
    count = repeat.count
    return count if isinstance(count, Size) and is_known_to_host(count) else _USUAL_TURNS


def turns_of(steps: Sequence[Step]) -> Iterator[tuple[Stage, Size]]:
    """About how often each stage runs."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from ((x, turns * usual_turns(step)) for x, turns in turns_of(step.body))
        elif isinstance(step, Stage):
            yield step, ONE


def in_memory_order(store: Store, extents: Mapping[str, Size], facts: Facts) -> Axes:
    """Its axes from the slowest, as far as they leave no gaps."""
    order: Axes = ()
    for _ in store.axes:
        stride, left = product(extents[x] for x in order), (x for x in store.axes if x not in order)
        order = (*[x for x in left if facts.are_equal(store.access.stride(x), stride)][:1], *order)
    return order


def _stages(steps: Sequence[Step]) -> list[Stage]:
    return [step for step in leaves_of(steps) if isinstance(step, Stage)]


def _is_plain(step: Step) -> bool:
    if isinstance(step, Repeat):
        is_counted = type(step) is Repeat and not step.condition
        return is_counted and all(map(_is_plain, step.body))
    return (
        isinstance(step, Stage)
        and all(isinstance(x.primitive, Reduction) for x in step.elements if takes_a_loop(x))
        and all(x.memory.dtype.bits >= 8 and not quotients_in(x.address) for x in step.accesses)
        and all(is_known_to_host(step.extents[axis]) for axis in step.axes)
    )


def _count(memory: Memory, carried: frozenset[str]) -> Size:
    return product(memory.shape[memory.name in carried :])


def _placed(access: Access, carried: frozenset[str]) -> tuple[Size, Size]:
    if access.memory.name not in carried:
        return ZERO, access.address
    return divided(access.address, _count(access.memory, carried))


def _has_a_place(access: Access, carried: frozenset[str]) -> bool:
    """Whether the turn decides just which of two places it has."""
    (place, address), memory = _placed(access, carried), access.memory
    has_two = memory.name not in carried or memory.shape[:1] == (Size.of(2),)
    return has_two and not variables_in(place) and is_known_to_host(address)


def _common_factor(a: Size, b: Size) -> Size:
    match a.terms, b.terms:
        case ((left, m),), ((right, n),):
            return product(map(Size.of, (Counter(left) & Counter(right)).elements())) * math.gcd(
                m, n
            )
    return a if a == b else ONE


def _resident(steps: Sequence[Step], others: Sequence[Step], facts: Facts) -> Resident | None:
    if not all(map(_is_plain, steps)):
        return None
    stages = _stages(steps)
    written = {x.name: x for stage in stages for x in stage.writes}
    read = {x.name: x for step in steps for x in step.reads}
    outside = names_of([x for step in others for x in (*step.reads, *step.writes)])
    private = {name for name, x in written.items() if x.role == "workspace"} - outside
    accesses = [x for stage in stages for x in stage.accesses]
    carried = frozenset(x.memory.name for x in accesses if not is_known_to_host(x.address))
    kinds = {(x.memory.name, x.memory.dtype, x.memory.byte_count) for x in accesses}
    has_views = len(kinds) > len({x.memory.name for x in accesses})
    if has_views or not carried <= private or not all(_has_a_place(x, carried) for x in accesses):
        return None
    if not (found := _lanes(stages, carried, facts)):
        return None
    lanes, lane_axes = found
    slabs = _slabs(stages, lanes, lane_axes, carried, facts)
    for stage in stages:
        allowed = slabs.keys() if stage in lane_axes else private
        if not names_of(stage.writes) <= allowed:
            return None
    if all(slabs.get(name, ONE) == ONE for name in private):  # too little would be saved
        return None
    reads = (x for name, x in read.items() if name not in written)
    writes = (x for name, x in written.items() if name not in private)
    return Resident((*steps,), lanes, lane_axes, slabs, carried, (*reads,), (*writes,))


def _lanes(
    stages: Sequence[Stage], carried: frozenset[str], facts: Facts
) -> tuple[Size, dict[Stage, str]] | None:
    """None unless each store fills its memory, in some order of its axes."""
    slowest: dict[Stage, str] = {}
    for stage in stages:
        orders = [in_memory_order(store, stage.extents, facts) for store in stage.stores]
        for store, order in zip(stage.stores, orders, strict=True):
            count = product(stage.extents[axis] for axis in order)
            is_whole = facts.are_equal(count, _count(store.access.memory, carried))
            if not is_whole or len(order) < len(store.axes) or order[:1] != orders[0][:1]:
                return None
        if orders[0]:
            slowest[stage] = orders[0][0]
    extents = [stage.extents[axis] for stage, axis in reversed(slowest.items())] or [ONE]
    lanes = functools.reduce(lambda a, b: a if (c := _common_factor(a, b)) == ONE else c, extents)
    axes = {x: axis for x, axis in slowest.items() if exact_quotient(x.extents[axis], lanes)}
    is_reduced = any(axis in bound_axes(x) for stage, axis in axes.items() for x in stage.elements)
    return None if is_reduced or lanes == ONE else (lanes, axes)


def _slabs(
    stages: Sequence[Stage],
    lanes: Size,
    lane_axes: Mapping[Stage, str],
    carried: frozenset[str],
    facts: Facts,
) -> dict[str, Size]:
    """Of each memory whose every access spans it by the lanes, and so stays within its slab."""
    slabs: dict[str, Size | None] = {}
    for stage in stages:
        axis = lane_axes.get(stage)
        for access in stage.accesses:
            name, slab = access.memory.name, None
            if axis in axes_in(access.address):
                reach = access.stride(str(axis)) * stage.extents[str(axis)]
                is_whole = facts.are_equal(reach, _count(access.memory, carried))
                slab = exact_quotient(reach, lanes) if is_whole else None
            slabs[name] = slab and slabs.get(name, slab)
    return {name: slab for name, slab in slabs.items() if slab}
