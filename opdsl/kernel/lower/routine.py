"""Writes the routine of one stage under one schedule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from opdsl.ir.nodes import Node, walk
from opdsl.ir.sizes import Size
from opdsl.kernel.errors import Unsupported
from opdsl.kernel.loops import nest
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import axes_in, coefficient, larger, smaller
from opdsl.kernel.loops.leeway import by_reciprocal, fused_sums
from opdsl.kernel.loops.narrowing import MOST_POSITION, narrowed_places
from opdsl.kernel.loops.nest import Stage, Store
from opdsl.kernel.loops.residents import Resident
from opdsl.kernel.loops.statistics import passes_of
from opdsl.kernel.lower.accesses import Accesses
from opdsl.kernel.lower.amending import shortcut_of, unless_idle, unless_settled
from opdsl.kernel.lower.calls import Calls
from opdsl.kernel.lower.gates import cheaper_gates
from opdsl.kernel.lower.graph import Graph
from opdsl.kernel.lower.interleaving import Interleaved
from opdsl.kernel.lower.keeping import Keeper
from opdsl.kernel.lower.legalising import applied, legal, legal_formulas
from opdsl.kernel.lower.pivots import MergedReductions
from opdsl.kernel.lower.reductions import Reductions
from opdsl.kernel.lower.residents import LANES, Residents
from opdsl.kernel.lower.scans import Scans
from opdsl.kernel.lower.scatters import Scatters, has_plain_start
from opdsl.kernel.lower.scopes import Code
from opdsl.kernel.lower.selection import Selector
from opdsl.kernel.lower.settings import Settings
from opdsl.kernel.lower.sieves import Sieves
from opdsl.kernel.lower.sliding import Slides
from opdsl.kernel.lower.sorts import Sorts
from opdsl.kernel.lower.stretches import Stretches
from opdsl.kernel.lower.tallies import Tallies
from opdsl.kernel.lower.values import (
    COLUMNS,
    ROWS,
    TILE,
    TILE_COLS,
    TILE_LAYERS,
    TILE_ROWS,
    Box,
    ScaledSum,
    count_of,
)
from opdsl.kernel.schedule.passing import with_picks_in_passes
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.kernel.target.chips import Target, per_block
from opdsl.kernel.tile.routines import TEAMS, Routine, TileSize
from opdsl.kernel.tile.statements import (
    Forget,
    Gather,
    fetched_in,
    holds,
    renamed,
    statements_in,
)
from opdsl.numerics.dtypes import F32, I32

# Buffers for constants. A stage that loops along its rows needs all whole tiles for those.
_SPARE_TILES, _SPARE_COLUMNS = 2, 4


def routine_of(
    stage: Stage, schedule: Schedule, target: Target, facts: Facts, settings: Settings
) -> Routine:
    """Raises `Unsupported` with the element that the chip cannot compute."""
    if (quicker := with_picks_in_passes(stage, schedule)) is not stage:
        with suppress(Unsupported):  # the element to blame must be one of the stage's own
            return routine_of(quicker, schedule, target, facts, settings)
    writer = _Writer(stage, schedule, target, facts, settings)
    writer.write()
    return writer.routine(str(schedule))


def resident_routine_of(
    resident: Resident, target: Target, facts: Facts, settings: Settings, interleaves: bool
) -> Routine:
    stores = tuple(store for stage in resident.stages for store in stage.stores)
    stage = Stage(stores, (LANES,), {**resident.stages[0].extents, LANES: resident.lanes})
    writer = _Writer(stage, Schedule((LANES,), (LANES,), (), False), target, facts, settings)
    kind, layout = (Interleaved, "columns") if interleaves else (Residents, "rows")
    kind(writer.selector, stage, writer.legal, resident, facts).write()
    summary = f"{len(resident.stages)} stages in the unified buffer"
    return writer.routine(f"{summary}; {layout} for {resident.lanes} lanes")


@contextmanager
def _blaming(element: Node) -> Iterator[None]:
    try:
        yield
    except Unsupported as unsupported:
        unsupported.step = unsupported.step or element
        raise


class _Writer:
    def __init__(
        self, stage: Stage, schedule: Schedule, target: Target, facts: Facts, settings: Settings
    ) -> None:
        arch = target.arch
        self.stage, self.schedule, self.arch, self.settings = stage, schedule, arch, settings
        self._shortcut = shortcut_of(stage, schedule)
        self.graph = Graph(arch, schedule)
        self.code = Code(schedule, stage.extents, stage.outer, is_mirrored=bool(self._shortcut))
        self.selector = Selector(self.graph, self.code)
        if all(store.is_pointwise for store in stage.stores):
            self.selector.spare_buffers[TILE if schedule.rows else COLUMNS] = _SPARE_TILES
        else:
            self.selector.spare_buffers[ROWS] = _SPARE_COLUMNS
        self.accesses = Accesses(self.graph, stage, facts)
        self.calls = Calls(self.selector, stage, target.options)
        self.reductions = Reductions(self.selector, stage, self.legal)
        if schedule.merges_passes:
            self.reductions = MergedReductions(self.selector, stage, self.legal, facts.updated)
        self.scans = Scans(self.calls, stage, self.legal)
        self.scatters = Scatters(self.selector, stage, self.legal)
        self.stretches = Stretches(self.selector, stage, self.legal)
        self.tallies = Tallies(self.selector, stage, self.legal)
        self.slides = Slides(self.selector, stage, self.legal)
        self.keeper = Keeper(self.selector, stage)
        self.sorts = Sorts(self.selector, stage, self.legal)
        self._sorted: dict[Node, Callable[[], Node]] = {}
        self._values: dict[tuple[str, object], Node] = {}  # by the scope that each is at home in
        self._results: dict[str, dict[object, list[Node]]] = {}  # of steps that have several
        self._passes, self._by_reciprocal = passes_of(stage), by_reciprocal(stage)
        self._fused_sums = fused_sums(stage)
        self._gates = cheaper_gates(stage, facts.read_back)
        # The host has other routines beside such a one, to which it leaves the longest axes.
        self._places, bounds = narrowed_places(stage) if schedule.picks_blocks else ({}, [])
        self.code.naturals += (-bound + MOST_POSITION for bound in bounds)
        self._are_settings: dict[Node, bool] = {}  # whether each is of dims and attrs alone

    def write(self) -> None:
        stage, schedule, code = self.stage, self.schedule, self.code
        loops: dict[frozenset[str], list[Store]] = {}
        # A job's own values go first, so that they do not queue behind the last tile of its rows.
        is_inner = {x: not (stage.outer and {*x.axes} <= {*stage.outer}) for x in stage.stores}
        for store in sorted(stage.stores, key=is_inner.__getitem__):
            loops.setdefault(frozenset(store.axes) - {*stage.outer}, []).append(store)
        with (
            self.tallies.around_jobs(),
            self.scatters.around_jobs(),
            code.at_each_tile(),
            self.tallies.around_job(),
        ):
            if stage.outer and (schedule.shares_jobs or len(loops) > 1):
                self._load_what_may_be_updated(loops.get(frozenset(), ()))
            for nodes in self._passes:  # in order, so that each finds what the last has left
                if isinstance(nodes[0].primitive, nest.Sorted):
                    with _blaming(nodes[0]):
                        self._sorted |= self.sorts.prepared(nodes)
                else:
                    self.legal(nodes[0])
            for inner, stores in loops.items():
                self._store(tuple(inner), stores)

    def routine(self, summary: str) -> Routine:
        stage, code = self.stage, self.code
        fetched = fetched_in(code.root.main.statements)
        stale = [Forget(x.name) for x in stage.reads if x.role != "input" and x.name in fetched]
        body = (*stale[:1], *code.root.main.statements)
        while code.aliases.keys() & code.aliases.values():
            code.aliases = {name: code.aliases.get(to, to) for name, to in code.aliases.items()}
        return Routine(
            summary,
            tuple(self._sizes()),
            code.jobs,
            {name: each for name, each in code.buffers.items() if name not in code.aliases},
            renamed(body, code.aliases),
            tuple(dict.fromkeys([*code.naturals, *self.accesses.naturals, *self._gather_limits()])),
            code.exchanged,
            tuple(dict.fromkeys(self.selector.slow_steps)),
        )

    def _load_what_may_be_updated(self, stores: Sequence[Store]) -> None:
        """It is read before the loops, in which a team meets, since it is then overwritten."""
        types = {(x.access.memory.dtype, x.access.memory.shape) for x in stores}
        values = (x for store in self.stage.stores for x in store.values)
        for node in walk(values, lambda x: x.operands[has_plain_start(x) :]):
            match node.primitive:
                case nest.Read(nest.Access(memory), ()) if (memory.dtype, memory.shape) in types:
                    if self.stage.free[node] == {*self.stage.outer}:
                        self.selector.vector(self.legal(node))

    def _sizes(self) -> Iterator[TileSize]:
        schedule = self.schedule
        roles = {TILE_ROWS: schedule.rows, TILE_COLS: schedule.columns}
        roles[TILE_LAYERS] = (schedule.layers,) if schedule.layers else ()
        for size, axes in roles.items():
            if extents := [self.stage.extents[x] for x in axes if x not in self.code.untiled]:
                extent = functools.reduce(larger, extents)
                granule = self.selector.granules.get(size, 1)
                yield TileSize(str(size), extent, granule, self.code.most[size])
        yield from self.code.other_sizes.values()

    def _gather_limits(self) -> Iterator[Size]:
        most, buffers = self.arch.most_gathered_halves, self.code.buffers
        for each in statements_in(self.code.root.main.statements):
            if (
                most
                and isinstance(each, Gather)
                and each.result.dtype.bits == 16
                and not each.is_of_blocks
            ):
                yield Size.of(most) - buffers[each.source.buffer].count

    def _store(self, inner: Sequence[str], stores: Sequence[Store]) -> None:
        code, is_shared = self.code, self.schedule.shares_jobs
        with ExitStack() as stack:
            if inner:
                stack.enter_context(code.walking(inner, is_shared))
            values = {store: [self.legal(value) for value in store.values] for store in stores}
            plain = (store for store in stores if not store.operation)
            writes = [x for store in plain for x in self.accesses.writes(store, values[store])]
            if is_shared and not inner:
                for value, _ in writes:
                    self.selector.vector(value)
                stack.enter_context(
                    code.only_if(holds(code.part, "==", self.scatters.storing_part))
                )
            for store in (x for x in stores if x.operation):
                self.tallies.add(store, *values[store])
            for value, box in writes:
                value.name = value.name or box.access.memory.name
                self.selector.store(value, box)
                if not self.arch.copies_bytes:
                    self._require_whole_block(box)

    def _require_whole_block(self, box: Box) -> None:
        """Even the last tile's runs must fill one, unless a single core does all the work."""
        stage, length = self.stage, box.length
        for axis in (name.rstrip("'") for name in axes_in(length)):
            last = (stage.extents[axis] - 1) % self.code.tile_size(axis) + 1
            length = coefficient(length, str(count_of(axis))) * last
        lengths = [length]
        if strip := box.access.strip:
            lengths.append((stage.extents[str(strip.left)] - 1) % strip.right + 1)
        matters = smaller(self.code.jobs * (TEAMS - 1), 1)
        gaps = (each - per_block(box.access.memory.dtype) for each in lengths)
        self.code.naturals += [gap * matters for gap in gaps if not gap.is_at_least(0)]

    def legal(self, node: Node) -> Node:
        """The value of an element of the loop IR, in the loops that are now open."""
        axes = self.stage.free[node]
        axes |= nest.bound_axes(node) if isinstance(node.primitive, nest.Called) else set()
        is_of_job = axes == {*self.stage.outer} and isinstance(node.primitive, nest.Reduction)
        scope = self.code.tile_scope if is_of_job else self.code.home(axes)
        if (scope.token, node) not in self._values:
            block = scope.main if nest.takes_a_loop(node) else self.code.block
            with _blaming(node), self.code.at(block):
                value = self._values[scope.token, node] = self._lowered(node, scope.token)
            value.name = value.name or node.name
        return self._values[scope.token, node]

    def _is_of_settings(self, node: Node) -> bool:
        if node not in self._are_settings:
            is_source = isinstance(node.primitive, nest.Read | nest.Position | nest.Reduction)
            is_plain = not (is_source or self.stage.free[node])
            self._are_settings[node] = is_plain and all(map(self._is_of_settings, node.operands))
        return self._are_settings[node]

    def _lowered(self, node: Node, token: str) -> Node:
        if self._is_of_settings(node) and (setting := self.settings.legal(self.graph, node)):
            return setting
        if stretched := self.stretches.value(node):
            return stretched
        if tap := self.accesses.windows.tap(node, self.legal) or self.slides.tap(node):
            return tap
        match primitive := node.primitive:
            case nest.Read() if node in self.keeper.reads:
                return self.keeper.value(node, lambda: self.accesses.read(node, primitive, []))
            case nest.Read():
                return self.accesses.read(node, primitive, list(map(self.legal, node.operands)))
            case nest.Position(index):
                return self._position(index)
            case nest.Reduction():
                nodes = next((each for each in self._passes if node in each), [node])
                results = zip(nodes, self.reductions.results(nodes), strict=True)
                self._values |= {(token, each): result for each, result in results}
                return self._values[token, node]
            case nest.Scattered():
                return self.scatters.result(node, primitive)
            case nest.Sieved():
                return Sieves(self.selector, self.stage, self.legal).result(node, primitive)
            case nest.Sorted():
                return self._sorted[node]()
            case nest.Running(index=index) | nest.Called(index=index):
                key = (replace(primitive, index=0), node.operands)
                if key not in self._results.setdefault(token, {}):
                    self._results[token][key] = self._all_results(node, primitive)
                return self._results[token][key][index]
        if not node.operands:
            raise self.graph.lacks(f"scalar of {node.dtype}")
        if cheaper := self._gates.get(node) or self._places.get(node):
            return self.legal(cheaper)
        operands = list(map(self.legal, node.operands))
        if on_table := self.accesses.crossings.step(node, operands):
            return on_table
        if terms := [*map(self.legal, self._fused_sums.get(node, ()))]:
            base, x, factor = (self.graph.forms[each] for each in terms)
            if base and base == x and not factor:
                return self.graph.add(ScaledSum(), F32, *terms)
        if node in self._by_reciprocal:
            reciprocal = applied(self.graph, "/", self.graph.constant(1, F32), operands[1])
            return applied(self.graph, "*", operands[0], reciprocal)
        value = legal(self.graph, primitive, node.dtype, operands)
        value = unless_idle(self.graph, node, value, self.legal)
        if self._shortcut and node is self._shortcut.element:
            return unless_settled(self.graph, self._shortcut, value, self.legal)
        return value

    def _all_results(self, node: Node, step: nest.Running | nest.Called) -> list[Node]:
        if isinstance(step, nest.Called):
            return self.calls.results(node, step, list(map(self.legal, node.operands)))
        return self.scans.results(
            node, step, lambda x: legal_formulas(self.graph, step.step, x, self.legal)
        )

    def _position(self, index: Size) -> Node:
        graph, axes = self.graph, axes_in(index)
        value = graph.constant(index, I32)
        if column := self.schedule.column_of(axes):
            value = graph.apply("+", graph.lanes(COLUMNS, step=coefficient(index, column)), value)
        if row := self.schedule.row_of(axes):
            value = graph.apply("+", graph.lanes(ROWS, coefficient(index, row)), value)
        return value
