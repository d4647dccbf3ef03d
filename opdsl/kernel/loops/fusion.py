"""Which reductions may stay inside a store, and which stores share a stage.

A stage computes nothing twice if each of its reductions varies along all the axes around it, or
along just the stage's outer axes. Any other gets a stage of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.reductions import Order
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.nest import (
    MOST_INTERLEAVED,
    FreeAxes,
    Memory,
    Position,
    Read,
    Reduction,
    Running,
    Scattered,
    Sorted,
    Stage,
    Step,
    Store,
    bound_axes,
    leaves_of,
    names_of,
    takes_a_loop,
)
from opdsl.kernel.loops.spans import span_of

_MOST_STEPS_OF_A_ROW = 48
_MOST_COPIES = 4  # of one reduction in a stage, as at several shifts


@dataclass(frozen=True)
class _Sweep:
    """An element that takes a loop, with the axes that are open where it is needed."""

    node: Node
    around: frozenset[str]
    free: frozenset[str]

    @property
    def outer(self) -> frozenset[str] | None:
        """The outer axes that it asks of its stage, unless any will do."""
        if isinstance(self.node.primitive, Running | Sorted):
            return self.free - {self.node.primitive.axis}
        return None if self.free == self.around else self.free


def _sweeps(store: Store, free: FreeAxes) -> list[_Sweep]:
    if store.is_pointwise:
        return []

    def children(item: tuple[Node, frozenset[str]]) -> Iterator[tuple[Node, frozenset[str]]]:
        node, around = item
        inside = free[node] | bound_axes(node) if bound_axes(node) else around
        for place, operand in enumerate(node.operands):
            if isinstance(node.primitive, Scattered):
                yield operand, inside - {node.primitive.axis} if place else free[node]
            elif isinstance(node.primitive, Sorted):
                yield operand, inside - {node.primitive.axis}
            else:
                yield operand, inside

    found = walk(((value, frozenset(store.axes)) for value in store.values), children)
    return [_Sweep(node, around, free[node]) for node, around in found if takes_a_loop(node)]


def _outer(store: Store, free: FreeAxes) -> frozenset[str] | None:
    """None if it has no reduction, and so can be walked in any order."""
    sweeps = _sweeps(store, free)
    wanted = [x.outer for x in sweeps if x.outer is not None and x.outer <= {*store.axes}]
    return max(reversed(wanted), key=len, default=frozenset(store.axes)) if sweeps else None


def _clashing(elements: Sequence[Node]) -> list[Node]:
    """Those along an axis that some need as a tile's columns, and others cannot have so."""
    along, down = dict[Node, set[str]](), dict[Node, set[str]]()
    for node in elements:
        match node.primitive:
            case Running(axis, order=Order.LINEBYLINE):
                down[node] = {axis}
            case Running(axis, order=Order.SKLANSKY):
                along[node] = {axis}
            case Sorted(axis, source):
                along[node] = {axis, source}
    return [x for a in along for b in down if along[a] & down[b] for x in (a, b)]


def misplaced(store: Store, free: FreeAxes) -> list[Node]:
    """The elements that would be computed again and again in the store's own stage."""
    outer, sweeps, found = _outer(store, free), _sweeps(store, free), []
    # Each tile of a scatter is a job, so nothing that it needs may ask for other jobs.
    scatters = (x.node for x in sweeps if isinstance(x.node.primitive, Scattered))
    needed = {*walk(operand for node in scatters for operand in node.operands)}
    if others := [x.node for x in sweeps if x.node in needed and x.outer is not None]:
        return others
    if clashing := _clashing([x.node for x in sweeps]):
        return clashing
    for sweep in sweeps:
        match sweep.node.primitive:
            case Reduction():
                fits = sweep.free == outer or (
                    sweep.outer is None and outer == frozenset(store.axes)
                )
                # What a scatter puts may be reduced over the very axis that the cores share out.
                fits &= bound_axes(sweep.node).isdisjoint(outer or ())
            case Running() | Sorted():
                fits = sweep.outer == outer and sweep.free == sweep.around
            case _:
                fits = sweep.free == sweep.around == outer
        found += [] if fits else [sweep.node]
    # The rows' statistics are smaller to keep than a sum for each element, as that of a window.
    nearest = {*walk(store.values, lambda x: () if takes_a_loop(x) else x.operands)}
    others = [x.node for x in sweeps if x.node not in found]
    if found and all(isinstance(x.node.primitive, Reduction) for x in sweeps):
        inside = {*walk(others)}
        if all(free[x] == {*store.axes} and x not in inside for x in found):
            return [x for x in others if x in nearest] or found
    # What is summed over the rows is small, and has the rows' own statistics in one stage.
    terms = [x.node.operands[0] for x in sweeps if isinstance(x.node.primitive, Reduction)]
    terms = [x for x in terms if x not in found]
    return [
        next((x for x in terms if free[x] == free[node] and node in walk([x])), node)
        for node in found
    ]


def repeated(steps: Sequence[Step], origins: Mapping[Node, Node]) -> list[Node]:
    """The tensors whose reductions several stages compute, or one stage many times."""
    stages: Counter[Node] = Counter()
    found = []
    for stage in (each for each in leaves_of(steps) if isinstance(each, Stage)):
        sweeps = [node for node in stage.elements if takes_a_loop(node)]
        stages.update(sweeps)
        copies = Counter((origins[node], bound_axes(node)) for node in sweeps)
        found += [origin for (origin, _), count in copies.items() if count > _MOST_COPIES]
    return found + [origins[node] for node, count in stages.items() if count > 1]


def sorted_again(steps: Sequence[Step], orders: Mapping[Node, Node]) -> list[Node]:
    """The argsorts that a stage computes, although an earlier one has sorted the same keys."""
    done, found = set[Node](), []
    for stage in (each for each in leaves_of(steps) if isinstance(each, Stage)):
        own = [x for x in stage.elements if x in orders]
        carrying = {orders[x] for x in own if not isinstance(x.operands[1].primitive, Position)}
        whole = (x for x in own if _is_whole(x, stage))  # the first few are cheaper to sort again
        found += [orders[x] for x in whole if orders[x] in done - carrying]
        done |= {orders[x] for x in own}
    return found


def _is_whole(node: Node, stage: Stage) -> bool:
    sort = cast(Sorted, node.primitive)
    return stage.extents[sort.axis] == stage.extents[sort.source]


def crowding(steps: Sequence[Step], origins: Mapping[Node, Node]) -> list[Node]:
    """The indices and weights of gathered rows, where those take many steps.

    A tile has few rows, so its instructions would do little for one value of each. The scalar unit
    would also have to wait for them, before it could start the rows' copies.
    """
    found = []
    for stage in (each for each in leaves_of(steps) if isinstance(each, Stage)):
        free, gathers = stage.free, (x for x in stage.elements if isinstance(x.primitive, Read))
        of_data = [(x, y) for x in gathers for y in x.operands if not span_of(y)]
        for axes in dict.fromkeys(free[index] for x, index in of_data if free[index] < free[x]):
            wide = [x for x in stage.elements if free[x] > axes]
            used = dict.fromkeys(y for x in wide for y in x.operands if axes and free[y] == axes)
            own = [x for x in walk(used) if free[x] and x.operands]
            if len(own) > _MOST_STEPS_OF_A_ROW and not any(map(takes_a_loop, own)):
                found += [origins[x] for x in used if x.operands and x in origins]
    return found


def stage_of(stores: Sequence[Store], free: FreeAxes, extents: Mapping[str, Size]) -> Stage:
    wanted = (outer for store in stores if (outer := _outer(store, free)) is not None)
    axes = next(wanted, stores[0].axes)
    return Stage(tuple(stores), tuple(axis for axis in stores[0].axes if axis in axes), extents)


def fused(steps: Sequence[Step], free: FreeAxes, carried: Sequence[Memory] = ()) -> list[Step]:
    """Each stage joins the earliest that it shares work with and that it can run beside.

    What the steps read of `carried` is not what they write there, which is for the next turn.
    """
    done: list[Step] = []
    for step in steps:
        reads = names_of(step.reads) - names_of(carried)
        first = max((at + 1 for at, x in enumerate(done) if reads & names_of(x.writes)), default=0)
        for at, earlier in list(enumerate(done))[first:]:
            if (
                isinstance(step, Stage)
                and isinstance(earlier, Stage)
                and _joins(earlier, step, free)
            ):
                done[at] = stage_of(earlier.stores + step.stores, free, step.extents)
                break
        else:
            done.append(step)
    return done


def _only_scans(stage: Stage) -> bool:
    steps = [x.primitive for x in stage.elements if takes_a_loop(x)]
    return bool(steps) and all(isinstance(x, Running) and x.order is Order.EXACT for x in steps)


def _joins(a: Stage, b: Stage, free: FreeAxes) -> bool:
    stores = a.stores + b.stores
    wanted = {outer for store in stores if (outer := _outer(store, free)) is not None}
    domains = {frozenset(store.axes) for store in stores}
    if len(wanted or domains) > 1 or not all(outer <= axes for outer in wanted for axes in domains):
        return False
    if _clashing([*a.elements, *b.elements]):
        return False
    shared = {*a.elements} & {*b.elements}
    # A small operand is cheaper to read twice than loops of different shapes are to share.
    least = (
        1
        if len(domains) == 1 and not wanted
        else max(len(free[x]) for x in (*a.elements, *b.elements))
    )
    if any(
        takes_a_loop(x) or (isinstance(x.primitive, Read) and len(free[x]) >= least) for x in shared
    ):
        return True
    if wanted == {frozenset()} and len(domains) == 1 and all(map(_only_scans, (a, b))):
        return True  # each would keep one core waiting for its copies
    are_computed = all(stage.loads for stage in (a, b))
    is_one_tensor = len(domains) == 1 and bool(names_of(a.writes) & names_of(b.writes))
    return is_one_tensor and (are_computed or all(map(_has_short_gaps, stores)))


def _has_short_gaps(store: Store) -> bool:
    """Whether it takes turns with a few others, which a tile then puts side by side."""
    strides = [store.access.stride(axis).constant or 0 for axis in store.axes]
    return 1 not in strides and any(1 < stride <= MOST_INTERLEAVED for stride in strides)
