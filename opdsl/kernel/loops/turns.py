"""What belongs to each turn of a loop over stages, and what all turns share."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Primitive
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.folding import rewritten
from opdsl.kernel.loops.indices import is_at_most, larger, smaller, total
from opdsl.kernel.loops.nest import (
    Access,
    Check,
    Memory,
    Pipeline,
    Position,
    Read,
    Stage,
    Step,
    names_of,
)
from opdsl.kernel.loops.products import Product
from opdsl.kernel.loops.tracing import Tracer

_LEAST_LEGS = 3  # with two, each kind of core would wait for its own last leg, as at a meeting
_LEAST_TURNS = 3  # with fewer, it only shows that a handover takes two signals and a meeting one
_SIDES = 128, 512  # the longest that counts as short, and the shortest that counts as long


def apart(steps: Sequence[Step], turn: str, test: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    """Those that can run once before the loop, and the others. `test` begins each turn."""
    of_turns = [*test, *(step for step in steps if _mentions(step, turn))]
    varying = {memory.name for step in of_turns for memory in step.writes}
    for step in steps:
        varying |= names_of(step.writes) if varying & names_of(step.reads) else set()
    inside = [step for step in steps if varying & names_of(step.writes)]
    return [step for step in steps if step not in inside], inside


def _mentions(step: Step, turn: str) -> bool:
    if isinstance(step, Check):
        return any(_mentions(each, turn) for each in step.body)
    if not isinstance(step, Stage):
        return not isinstance(step, Product) or _has(step.turns, turn)
    sizes = [access.address for access in step.accesses]
    for node in step.elements:
        match node.primitive:
            case Position(index) | Constant((Size() as index,)):
                sizes.append(index)
    return any(_has(size.dims, turn) for size in sizes)


def _has(names: Iterable[str], turn: str) -> bool:
    """The turn, or a variable that follows from it, as `$turnKey` does from `$turn`."""
    return any(
        name == turn or name.removeprefix(turn)[0].isupper() for name in names if name[0] == "$"
    )


def in_rings(
    pipeline: Pipeline,
    results: Collection[str],
    carried: Mapping[str, Memory],
    is_taken: Size,
    tracer: Tracer,
    l2_bytes: int,
) -> Pipeline:
    """Each memory that lives for one turn gets a place for each turn that is under way.

    A name in `carried` stands for what the turn before has written to that memory. Where
    `is_taken` is 0 the pipeline has no turns, and needs no room. A relay needs one place more,
    since a step may begin while the later ones of the beat before still read.
    """
    own = {x.name: x for x in pipeline.writes if x.role == "workspace" and x.name not in results}
    pipeline = replace(pipeline, lags=_lags(pipeline))
    uses: dict[str, list[int]] = {}
    for step, lag in zip(pipeline.body, pipeline.lags, strict=True):
        for name in names_of([*step.reads, *step.writes]):
            is_old = name in carried
            uses.setdefault(carried[name].name if is_old else name, []).append(lag + is_old)
    places = {name: max(uses[name]) - min(uses[name]) + 1 for name in own}
    is_relay = _is_relay(pipeline, {own[name]: n for name, n in places.items()}, l2_bytes)
    is_relay = tracer.facts.named("isRelay", is_relay, ONE) if is_relay.dims else is_relay

    def moved(access: Access) -> Access:
        is_old = access.memory.name in carried
        if (memory := carried.get(access.memory.name, access.memory)).name not in own:
            return access
        ring = replace(memory, shape=(is_taken * places[memory.name] + is_relay, *memory.shape))
        count = is_relay + places[memory.name]
        slot = (Size.of(pipeline.taken) + (count - 1) * int(is_old)) % count
        return Access(ring, access.address + slot * ring.strides[0])

    def read(step: Primitive) -> Primitive:
        return replace(step, access=moved(step.access)) if isinstance(step, Read) else step

    def changed(step: Step) -> Step:
        if isinstance(step, Product):
            return step.with_accesses(moved)
        assert isinstance(step, Stage)
        stores = tuple(replace(store, access=moved(store.access)) for store in step.stores)
        return rewritten(replace(step, stores=stores), read, tracer)

    return replace(pipeline, body=tuple(map(changed, pipeline.body)), is_relay=is_relay)


def legs_of(pipeline: Pipeline) -> list[list[int]]:
    """The runs of its steps that one kind of core takes."""
    kinds = [isinstance(step, Product) for step in pipeline.body]
    return [[*run] for _, run in itertools.groupby(range(len(kinds)), kinds.__getitem__)]


def _is_relay(pipeline: Pipeline, rings: Mapping[Memory, int], l2_bytes: int) -> Size:
    """It keeps L2 busy, which pays where the products mostly write and read the rings.

    Only a ring has a place to spare, so the steps must share nothing else that they change.
    """
    products = [step for step in pipeline.body if isinstance(step, Product)]
    shared = {x for step in pipeline.body for x in names_of(step.reads)} & names_of(pipeline.writes)
    is_possible = shared <= names_of([*rings]) and not any(x.is_called for x in products)
    if not is_possible or len(legs_of(pipeline)) < _LEAST_LEGS:
        return ZERO
    assert isinstance(pipeline.count, Size)
    room = total(memory.byte_count * (places + 1) for memory, places in rings.items())
    tests = [is_at_most(Size.of(_LEAST_TURNS), pipeline.count), is_at_most(room, l2_bytes // 8 * 7)]
    return functools.reduce(smaller, [*tests, *(_moves_a_ring(x, rings) for x in products)])


def _moves_a_ring(step: Product, rings: Collection[Memory]) -> Size:
    """1 if one of its matrices is a ring with long sides, and its third side is short."""
    rows, columns, (short, long) = step.extents[step.row], step.extents[step.column], _SIDES
    sides = [(step.a, rows, step.depth, columns), (step.c, rows, columns, step.depth)]
    tests = (
        smaller(is_at_most(Size.of(long), smaller(height, width)), is_at_most(third, short))
        for matrix, height, width, third in sides
        if matrix.access.memory in rings
    )
    return functools.reduce(larger, tests, ZERO)


def _lags(pipeline: Pipeline) -> tuple[int, ...]:
    """A step runs as late as its users allow, so that its result needs few places.

    The steps that carry totals lag alike, and no step after those comes sooner.
    """
    body, lags = pipeline.body, list[int]()
    carrying = pipeline.blocks.carrying if pipeline.blocks else range(0)
    for step in body:
        earlier = zip(body, lags, strict=False)
        sources = (lag for x, lag in earlier if _feeds(x, step))
        lag = max(sources, default=-1) + 1
        is_finishing = carrying and len(lags) >= carrying.stop
        lags.append(max(lag, lags[carrying.start]) if is_finishing else lag)
        if len(lags) == carrying.stop:
            lags[carrying.start :] = [max(lags[carrying.start :])] * len(carrying)
    for at, step in reversed([*enumerate(body)]):
        users = (lag for x, lag in zip(body, lags, strict=True) if _feeds(step, x))
        if at < carrying.start or not carrying:
            lags[at] = min(users, default=lags[at] + 1) - 1
    return tuple(lags)


def _feeds(step: Step, other: Step) -> bool:
    return step is not other and bool(names_of(step.writes) & names_of(other.reads))
