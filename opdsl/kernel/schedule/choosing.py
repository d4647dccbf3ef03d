"""Chooses which axes of a stage a tile spans."""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.reductions import Order
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.indices import axes_in
from opdsl.kernel.loops.nest import (
    Access,
    Called,
    Read,
    Reduction,
    Running,
    Scattered,
    Sieved,
    Sorted,
    Stage,
    bound_axes,
    takes_a_loop,
    truth_of,
)
from opdsl.kernel.loops.spans import span_of, taps_of
from opdsl.kernel.loops.statistics import early_reductions, passes_of
from opdsl.kernel.schedule.passing import with_picks_in_passes
from opdsl.kernel.schedule.pricing import (
    LARGE,
    accesses_of,
    lies_across,
    picks_elements,
    price_of,
    scan_price,
)
from opdsl.kernel.schedule.schedule import LONGEST_SWAPPED, Schedule
from opdsl.kernel.target.chips import Arch
from opdsl.numerics.dtypes import BOOL

_MANY_NEIGHBOURS = 4


def schedules_of(stage: Stage, arch: Arch, has_rows: bool = True) -> list[Schedule]:
    """For the host to choose from. Empty if tensors below a byte run along different axes."""
    candidates = [each for each in _candidates(stage, arch) if _is_legal(each, stage)]
    candidates = [each for each in candidates if has_rows or not each.rows]
    if not candidates:
        return []
    price = functools.partial(price_of, stage=stage)
    bests = [best := _with_layers(min(candidates, key=price), stage)]
    if taps_of(stage):
        bests.append(min((replace(x, stages_tables=False) for x in candidates), key=price))
        if across := _across_windows(candidates, stage):
            bests.insert(1, replace(min(across, key=price), stages_tables=False))
    elif any(picks_elements(x, best, stage) for x in with_picks_in_passes(stage, best).elements):
        bests += [*_by_blocks(best, stage, arch), replace(best, stages_tables=False)]
    else:
        bests += _by_neighbours(best, stage)
    choices = [each for best in bests for each in _for_any_length(best, stage)]
    if short := _for_short_axis(best, candidates, stage):
        choices += _for_any_length(min(short, key=price), stage)[-1:]
    if best.shares_jobs and (lone := _for_one_line(best, candidates, stage)):
        choices.append(_for_any_length(min(lone, key=price), stage)[-1])
    choices[1:1] = sorted(_for_short_sorts(stage, arch), key=price)[:has_rows]
    return list(dict.fromkeys(choices))


def every_schedule(stage: Stage, arch: Arch) -> list[Schedule]:
    """Those that can be lowered. So can each with its jobs in another order, or not shared."""
    tiled = (x for x in _candidates(stage, arch) if _is_legal(x, stage))
    layered = (y for x in tiled for y in (_with_layers(x, stage), x))
    found: list[Schedule] = []
    for each in dict.fromkeys(layered):
        has_tables = taps_of(stage) or any(picks_elements(x, each, stage) for x in stage.elements)
        found += _for_any_length(each, stage)
        found += (y for x in _by_blocks(each, stage, arch) for y in _for_any_length(x, stage))
        found += _by_neighbours(each, stage) if not has_tables else []
        if has_tables and not each.layers:
            found += _for_any_length(replace(each, stages_tables=False), stage)
        may_join = any(lies_across(*access, each) for access in accesses_of(stage))
        for own in [each, replace(each, joins_lines=True)][: 1 + may_join]:
            found += (choices := _for_any_length(own, stage))
            found += [replace(choices[-1], keeps_rows=True)] * bool(reads_to_keep(stage, own))
        if not has_tables and any(neighbours_of(x, stage, each)[1:] for x in stage.loads):
            found += _for_any_length(replace(each, joins_neighbours=True), stage)
        if _reduces_down(stage, each):
            found.append(by_lane := replace(each, totals_by_lane=True))
            found += [replace(by_lane, keeps_rows=True)] * bool(reads_to_keep(stage, each))
        if _may_have_one_tile(stage, each):
            found.append(replace(each, shares_jobs=False, has_one_tile=True))
    return list(dict.fromkeys([*found, *_for_short_sorts(stage, arch)]))


def _for_short_sorts(stage: Stage, arch: Arch) -> Iterator[Schedule]:
    """Their lines run down the rows, and the columns are many lines."""
    sweeps = [x for x in stage.elements if takes_a_loop(x) or bound_axes(x)]
    sorts = {x: step for x in sweeps if isinstance(step := x.primitive, Sorted)}
    others = [x for x in sweeps if x not in sorts]
    lengths = [stage.extents[x.source].constant or 0 for x in sorts.values()]
    if not sorts or max(lengths) > LONGEST_SWAPPED or any(map(truth_of, sorts)):
        return
    if not all(isinstance(x.primitive, Reduction) for x in others):
        return
    for each in _candidates(stage, arch):
        are_down = all({x.axis, x.source} <= {*each.rows} for x in sorts.values())
        picks = any(picks_elements(x, each, stage) for x in stage.elements)
        if are_down and each.column_of(stage.outer) and not picks and _suits_copies(each, stage):
            joins = any(lies_across(*access, each) for access in accesses_of(stage))
            yield replace(each, shares_jobs=False, joins_lines=joins)


def _reduces_down(stage: Stage, schedule: Schedule) -> bool:
    """Whether its only loops are reductions down the tile's rows, to a result for each column."""
    sweeps = [x for x in stage.elements if takes_a_loop(x) or bound_axes(x)]
    return bool(sweeps and not taps_of(stage)) and all(
        isinstance(x.primitive, Reduction)
        and schedule.row_of(bound_axes(x))
        and schedule.column_of(stage.free[x])
        for x in sweeps
    )


def _may_have_one_tile(stage: Stage, schedule: Schedule) -> bool:
    """If its only loops are reductions along the tile's columns, or down its rows."""
    inner = {*stage.axes} - {*stage.outer}
    sweeps = [x for x in stage.elements if takes_a_loop(x) or bound_axes(x)]
    tiled = schedule.rows if _reduces_down(stage, schedule) else schedule.columns
    is_by_rows = len(inner) == 1 and inner == {*tiled} and not schedule.layers
    are_of_rows = (
        isinstance(x.primitive, Reduction) and stage.free[x] == {*stage.outer} for x in sweeps
    )
    return is_by_rows and bool(sweeps) and all(are_of_rows)


def unlined(stage: Stage, axis: str, arch: Arch) -> list[Schedule]:
    """For a scatter or gather along `axis`, whose lines lie across memory and are not turned."""
    legal = (x for x in _candidates(stage, arch) if _is_legal(x, stage) and x.rows == (axis,))
    best = replace(min(legal, key=functools.partial(price_of, stage=stage)), shares_jobs=False)
    picks = any(picks_elements(node, best, stage) for node in stage.elements)
    return [best, *[replace(best, stages_tables=False)] * picks]


def _for_short_axis(best: Schedule, candidates: Sequence[Schedule], stage: Stage) -> list[Schedule]:
    """Where a scatter would sort its elements, it can instead compare each with every row."""
    scatters = [x.primitive for x in stage.elements if isinstance(x.primitive, Scattered)]
    sources = {axis for each in scatters for axis in each.sources}
    rows, columns = {*best.rows} - sources, {*best.columns}
    if sources & columns:
        rows, columns = {each.axis for each in scatters}, sources
    return [x for x in candidates if sources and ({*x.rows}, {*x.columns}) == (rows, columns)]


def _by_neighbours(schedule: Schedule, stage: Stage) -> list[Schedule]:
    """Where many rows are gathered at one index. Short ones cost their copies' starts."""
    gathers = (x for x in stage.elements if isinstance(x.primitive, Read) and x.operands)
    rows = Counter(x.operands for x in gathers if schedule.row_of(stage.free[x.operands[0]]))
    pays = max(rows.values(), default=0) >= _MANY_NEIGHBOURS
    return [replace(schedule, joins_neighbours=True)] * pays


def neighbours_of(read: Read, stage: Stage, schedule: Schedule) -> list[Access]:
    """The reads whose rows lie end to end with its own, in order, as the halves of a line do."""
    access, axes = read.access, axes_in(read.access.address)
    column = schedule.column_of(axes)
    is_plain = not (read.symbols or access.strip) and access.memory.dtype.bits in (16, 32)
    if not (is_plain and column and schedule.row_of(axes) and access.stride(column) == ONE):
        return [access]
    loaded, extent = {x.access for x in stage.loads}, stage.extents[column]

    def beyond(step: Size) -> list[Access]:
        others = (replace(access, address=access.address + step * n) for n in range(1, len(loaded)))
        return list(itertools.takewhile(loaded.__contains__, others))

    return [*beyond(-extent)[::-1], access, *beyond(extent)]


def _by_blocks(schedule: Schedule, stage: Stage, arch: Arch) -> list[Schedule]:
    """Where one index picks a tile's rows and another its columns, as in a resizing."""
    has_crossings = any(crossing_of(node, stage, schedule) for node in stage.elements)
    ways = [replace(schedule, picks_blocks=True, copies_rows=x) for x in (False, True)]
    return ways * (has_crossings and arch.gathers_blocks)


def crossing_of(node: Node, stage: Stage, schedule: Schedule) -> tuple[str, str] | None:
    """The symbols of a read for those two indices. They must follow from positions."""
    if not isinstance(read := node.primitive, Read) or node.dtype.bits not in (16, 32):
        return None
    tiled = {*schedule.rows, *schedule.columns}
    if tiled & axes_in(read.access.address) or not all(map(span_of, node.operands)):
        return None
    own = {x: stage.free[y] & tiled for x, y in zip(read.symbols, node.operands, strict=True)}
    match sorted((x for x in own if own[x]), key=lambda x: not schedule.row_of(own[x])):
        case [down, along] if own[down] <= {*schedule.rows} and own[along] <= {*schedule.columns}:
            return (down, along) if read.access.stride(along) == ONE else None
    return None


def reads_to_keep(stage: Stage, schedule: Schedule) -> dict[Node, int]:
    """Those that several jobs need, or several loops over the same tiles, and how many loops do."""
    outer, free = frozenset(stage.outer), stage.free
    sweeps = [x for x in stage.elements if takes_a_loop(x) or bound_axes(x)]
    are_of_rows = all(isinstance(x.primitive, Reduction) and free[x] == outer for x in sweeps)
    if not are_of_rows or schedule.layers:
        return {}
    loops = [(bound_axes(own[0]), [x.operands[0] for x in own]) for own in passes_of(stage)]
    for axes in dict.fromkeys(frozenset(store.axes) for store in stage.stores):
        loops.append(
            (axes - outer, [y for x in stage.stores if {*x.axes} == axes for y in x.values])
        )
    users = defaultdict[Node, list[frozenset[str]]](list)
    for inner, values in loops:
        for node in walk(values, lambda x: x.operands * (x not in sweeps)):
            users[node].append(inner)

    def is_kept(node: Node) -> bool:
        axes, inner = free[node], free[node] - outer
        is_plain = isinstance(node.primitive, Read) and not node.operands
        is_again = (axes >= outer and len(users[node]) > 1) or (bool(outer) and axes == inner)
        is_walked = bool(inner) and {*users[node]} == {inner} and bool(schedule.column_of(axes))
        fits = 8 <= node.dtype.bits <= 32 and node.dtype is not BOOL
        return is_plain and is_again and is_walked and fits

    return {x: len(users[x]) for x in stage.elements if is_kept(x)}


def _for_one_line(best: Schedule, candidates: Sequence[Schedule], stage: Stage) -> list[Schedule]:
    """A scan that is turned to run down the rows would waste its columns on too few lines."""
    scanned = {x.primitive.axis for x in stage.elements if isinstance(x.primitive, Running)}
    turned = {x for x in scanned & {*best.rows} if stage.stores[0].access.stride(x) == ONE}
    return [x for x in candidates if turned and turned <= {*x.columns} and not x.rows]


def _across_windows(candidates: Sequence[Schedule], stage: Stage) -> list[Schedule]:
    """An axis may have too few windows to fill a tile. One window for all of it needs no table."""
    indices = (y for x in stage.elements if isinstance(x.primitive, Read) for y in x.operands)
    moving = frozenset[str]().union(*(stage.free[x] for x in indices))
    fixed = (x for x in candidates if x.rows and moving.isdisjoint([*x.rows, *x.columns]))
    return [x for x in fixed if ONE in map(stage.stores[0].access.stride, x.columns)]


def _with_layers(schedule: Schedule, stage: Stage) -> Schedule:
    """If windows move along an axis that the tile lacks, one table serves several tiles."""
    taps, tiled = taps_of(stage), {*schedule.rows, *schedule.columns}
    indices = (y for x in stage.elements if isinstance(x.primitive, Read) for y in x.operands)
    moving = (stage.free[x] - taps for x in indices if stage.free[x] & taps and span_of(x))
    untiled = frozenset[str]().union(*(axes for axes in moving if not axes & tiled))
    layers = next((x for x in reversed(schedule.order) if x in untiled and x in stage.outer), None)
    is_plain = all(isinstance(x.primitive, Reduction) for x in stage.elements if takes_a_loop(x))
    is_plain &= not any(store.operation for store in stage.stores)
    return replace(schedule, layers=layers, shares_jobs=False) if layers and is_plain else schedule


def _for_any_length(best: Schedule, stage: Stage) -> list[Schedule]:
    steps = {type(node.primitive) for node in stage.elements}
    choices = [best]
    if steps & {Running, Sorted}:  # whose code for a long line is other than for a short one
        orders = (x.primitive.order for x in stage.elements if isinstance(x.primitive, Running))
        merges = Sorted in steps or Order.SKLANSKY in orders
        choices = [replace(best, shares_jobs=False), replace(best, merges_runs=merges)]
    if any(map(truth_of, stage.elements)) and _is_legal(replace(best, rows=()), stage):
        choices[-1] = replace(choices[-1], rows=())  # each line is parted at a place of its own
    if any(isinstance(x.primitive, Scattered) and x.dtype.bits == 64 for x in stage.elements):
        choices.insert(0, replace(best, shares_jobs=False))  # to add pairs of halves takes room
    if early_reductions(stage):
        choices = [choices[0], replace(choices[-1], merges_passes=True)]
    return choices


def _needs_one_core(node: Node) -> bool:
    match node.primitive:
        case Running(order=order):
            return order is Order.LINEBYLINE
        case Scattered(operation, sources=sources):
            return not (operation and sources)
    return isinstance(node.primitive, Sieved)


def _candidates(stage: Stage, arch: Arch) -> Iterator[Schedule]:
    together = {frozenset(store.axes) for store in stage.stores}
    for node in stage.elements:
        own = {node.primitive.axis} if isinstance(node.primitive, Scattered | Sorted) else set()
        together |= {stage.free[node], stage.free[node] - own | bound_axes(node)}
    contiguous = [x for x in stage.axes if any(a.stride(x) == ONE for a, _ in accesses_of(stage))]
    sources = {
        x
        for node in stage.elements
        if isinstance(node.primitive, Scattered)
        for x in bound_axes(node)
    }

    def extended(first: str | None, others: Iterable[str]) -> tuple[str, ...]:
        chosen = [first] if first else []
        for axis in others if first else ():
            if not any(axis in axes and axes & {*chosen} for axes in together):
                chosen.append(axis)
        return tuple(dict.fromkeys(chosen))

    has_inner_loops = {*stage.axes} != {*stage.outer}
    may_share = has_inner_loops and arch.meets and not any(map(_needs_one_core, stage.elements))
    from_last = stage.axes[::-1]
    for column, row in itertools.product([*from_last, None], [*from_last, None]):
        columns = extended(column, dict.fromkeys([*contiguous, *from_last]))
        if row in columns or (row and not column):
            continue
        rest = [axis for axis in from_last if axis not in columns]
        for others in dict.fromkeys([tuple(rest), tuple(x for x in rest if x not in sources)]):
            rows = extended(row, others)
            yield Schedule(_order(stage, rows, columns), rows, columns, may_share)
    for node in stage.elements:
        if isinstance(scatter := node.primitive, Scattered) and scatter.sources:
            rows, columns = (scatter.axis,), scatter.sources
            yield Schedule(_order(stage, rows, columns), rows, columns, may_share)


def _order(stage: Stage, rows: Sequence[str], columns: Sequence[str]) -> tuple[str, ...]:
    """An axis that an operand ignores runs fastest, so that the operand is loaded once for it."""
    indices = [y for x in stage.elements if isinstance(x.primitive, Read) for y in x.operands]
    places = [x for x in indices if not stage.free[x] & taps_of(stage) and span_of(x)]
    # A gather of single elements loads all that its indices could reach.
    tables = [
        axes_in(x.primitive.access.address)
        for x in stage.elements
        if isinstance(x.primitive, Read)
        and any(stage.free[y] & {*columns} and not span_of(y) for y in x.operands)
    ]

    def held(axis: str) -> int:
        # So it is with the places that a resizing reads, which take long to work out.
        kept = [*(axes for _, axes in accesses_of(stage)), *{stage.free[x] for x in places}]
        kept += tables
        shared = (axes for axes in kept if axis not in axes and axes & {*stage.outer})
        return sum(LARGE ** len(axes & {*rows, *columns}) for axes in shared)

    # Taps that lie below each other share their shift along the rows.
    down = {x for y in indices if stage.free[y] & {*rows} for x in stage.free[y] & taps_of(stage)}
    outer = sorted(stage.outer, key=held)
    inner = sorted(
        {*stage.axes} - {*outer},
        key=lambda x: (x in columns, x in rows, x in down, stage.axes.index(x)),
    )
    return (*outer, *inner)


def _suits_copies(schedule: Schedule, stage: Stage) -> bool:
    for access, _ in accesses_of(stage):
        last = [x for x in axes_in(access.address) if access.stride(x) == ONE]
        if access.memory.dtype.bits < 8 and not schedule.column_of(last):
            return False
    for access in (store.access for store in stage.stores if store.operation):
        axes = axes_in(access.address)
        along = schedule.column_of(axes) or schedule.row_of(axes)
        if along and access.stride(along) != ONE:
            return False
    return True


def _is_legal(schedule: Schedule, stage: Stage) -> bool:
    tiled = {*schedule.rows, *schedule.columns}
    for node in stage.elements:
        match node.primitive:
            case Called(axis=axis) if axis not in schedule.columns:
                return False
            case Running() as scan if not scan_price(scan, stage.free[node], schedule):
                return False
            case Sorted(axis, source) if not {axis, source} <= {*schedule.columns}:
                return False
            case Sieved(axis, source) if (schedule.rows, schedule.columns) != ((source,), (axis,)):
                return False
            case Scattered(operation, axis, sources):
                if operation and axis in schedule.rows and schedule.column_of(sources):
                    if schedule.column_of(stage.free[node]):
                        return False
                    continue  # each row reduces the elements that fall in it
                role = schedule.rows if axis in schedule.rows else schedule.columns
                if axis not in role or any(x in tiled and x not in role for x in sources):
                    return False
    return _suits_copies(schedule, stage)
