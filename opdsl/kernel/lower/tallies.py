"""Stores that combine terms from all jobs. Each core adds up its own, in a *slot* of the workspace.

A core that can hold its part of the result in a buffer does so to the end. Any other updates its
slot after each tile. The cores then meet, and each combines a chunk of all the slots.

Where each index of the jobs' slowest axis has a *section* of the result, as each sample may, a team
writes only the sections of its own jobs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div, product
from opdsl.kernel.loops.indices import axes_in, larger, rounded_up, smaller, total
from opdsl.kernel.loops.nest import Access, Axes, Store
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower import copies
from opdsl.kernel.lower.reductions import Reductions
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import TILE_COLS, Box, Form, Level, count_of
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import CORE, EXCHANGE, PARTS, TEAMS
from opdsl.kernel.tile.statements import Number, Place, View, holds
from opdsl.numerics.dtypes import F32

_CHUNK = Size.of(32)  # elements


@dataclass(frozen=True)
class _Tally:
    store: Store
    total: Variable
    outer: Axes  # of its address, as is the next, but for that of the sections
    inner: Axes
    sections: Size
    is_of_team: bool  # its cores have different tiles of it, and so one slot serves them all
    held: Axes  # along which the buffer has all the core's tiles
    moves: Size  # 1 if a core may have tiles that the buffer has not, and else 0
    slots: Place  # the first of all teams'
    pitch: Size

    @property
    def operation(self) -> str:
        return str(self.store.operation)


class Tallies(Reductions):
    _tallies: dict[Store, _Tally]  # while the jobs are written

    @contextmanager
    def around_jobs(self) -> Iterator[None]:
        self._tallies = {x: self._planned(x) for x in self.stage.stores if x.operation}
        whole = [x for x in self._tallies.values() if x.sections == ONE]
        for tally in whole:
            self._begin(tally)
        yield
        for tally in whole:
            self._spill(tally, ONE - tally.moves)
        if self._tallies:
            self.code.naturals += [] if self.schedule.shares_jobs else [ONE - PARTS]
            # A lone core may be the only one to enter the stage.
            with self.code.only_if(holds(TEAMS * PARTS, ">", 1)):
                self.code.meet()
            self.code.emit(tile.Drain())
        for tally in self._tallies.values():
            self._finish(tally)

    @contextmanager
    def around_job(self) -> Iterator[None]:
        """A section begins with the first of its jobs that the team has, and ends with the last."""
        code, job = self.code, Size.of("$job")
        parted = [x for x in self._tallies.values() if x.sections != ONE]

        def at_edge(tally: _Tally, place: Size, of_team: Size) -> AbstractContextManager[None]:
            jobs = code.constant("sectionJobs", self._jobs_of_section)
            edges = holds(place, "==", of_team), holds(place % jobs, "==", 0)
            return code.seldom(tile.joined("|", [*edges]), ceil_div(tally.sections, TEAMS))

        for tally in parted:
            with at_edge(tally, job, code.own_jobs[0]):
                self._begin(tally)
        yield
        for tally in parted:
            with at_edge(tally, job + 1, code.own_jobs[1]):
                self._spill(tally, ONE - tally.moves)

    def add(self, store: Store, terms: Node) -> None:
        """Those of the tile that the open loops are at."""
        tally, code = self._tallies[store], self.code
        total, over = self._here(tally), [x for x in store.axes if x not in tally.total.axes]
        self._add(tally.operation, total, terms, over)
        if tally.moves == ZERO:
            return
        with code.only_if(holds(tally.moves, ">", 0), tally.moves):
            before = self._variable("tally", F32, total.form, total.axes, is_single=True)
            code.emit(tile.Drain())
            self._copy(tile.Load, before.view, tally)
            code.emit(tile.Drain())
            self._combine(tally.operation, before, self._get(total))
            self._copy(tile.Store, before.view, tally)
            self._clear(total, tally.operation)

    def _planned(self, store: Store) -> _Tally:
        code, axes, memory = self.code, axes_in(store.access.address), store.access.memory
        slowest = self._axis_of_sections(store.access)
        outer = tuple(x for x in self.stage.outer if x in axes and x != slowest)
        inner = tuple(x for x in store.axes if x in axes and x not in self.stage.outer)
        is_of_team = not self.schedule.shares_jobs or {*store.axes} <= {*self.stage.outer, *inner}
        is_shared, form = is_of_team and self.schedule.shares_jobs, self.graph.form_of(axes)
        held = inner if self.schedule.keeps_rows and form.pitch == TILE_COLS else ()
        counts = code.turns(outer, False), ONE if held else code.turns(inner, is_shared)
        moves = smaller(total(larger(count - 1, 0) for count in counts), 1)
        pitch = rounded_up(product(memory.shape), 8)
        room = pitch if is_of_team else pitch * PARTS
        slots = code.reserve(F32, room) + code.team * -room
        runs = form.runs * larger(code.turns(held, is_shared), 1) if held else form.runs
        view = self.selector.buffer(memory.name, F32, replace(form, runs=runs), is_held=True)
        sections = self.stage.extents[slowest] if slowest else ONE
        own = Variable(view, form, axes)
        return _Tally(store, own, outer, inner, sections, is_of_team, held, moves, slots, pitch)

    def _axis_of_sections(self, access: Access) -> str | None:
        axis, own = self.schedule.order[0], axes_in(access.address) & {*self.stage.outer}
        extent, is_walked = self.stage.extents[axis], self.code.tile_size(axis) == ONE
        leads = access.stride(axis) * extent == product(access.memory.shape)
        return axis if own == {axis} and is_walked and leads and extent != ONE else None

    @property
    def _jobs_of_section(self) -> Size:
        return self.code.turns({*self.stage.outer} - {self.schedule.order[0]}, False)

    def _is_shared(self, tally: _Tally) -> bool:
        return tally.is_of_team and self.schedule.shares_jobs

    def _here(self, tally: _Tally) -> Variable:
        """The part of its buffer for the tile that the open loops are at."""
        turn = self.code.turn(tally.held, self._is_shared(tally)) if tally.held else ZERO
        return replace(tally.total, view=tally.total.view + turn * tally.total.form.count)

    def _begin(self, tally: _Tally) -> None:
        view, nothing = tally.total.view, Number(neutral(tally.operation, F32), F32)
        self.code.emit(tile.Vector(view, "fill", (nothing,), self.code.buffers[view.buffer].count))
        self._spill(tally, tally.moves)

    def _clear(self, total: Variable, operation: str) -> None:
        self._set([total], [self.graph.constant(neutral(operation, F32), F32)])

    def _spill(self, tally: _Tally, is_due: Size) -> None:
        """The buffer, to each tile of the slot that this core may touch."""
        code = self.code
        if is_due != ZERO:
            with (
                code.only_if(holds(CORE, "<", TEAMS * PARTS * is_due), is_due),
                code.listing(tally.outer, is_shared=False),
                code.listing(tally.inner, self._is_shared(tally)),
            ):
                self._copy(tile.Store, self._here(tally).view, tally)

    def _copy(self, kind: type[tile.Copy], view: View, tally: _Tally) -> None:
        access, axes = tally.store.access, tally.total.axes
        start = tally.slots.offset + (self.code.team if tally.is_of_team else CORE) * tally.pitch
        own = Access(replace(access.memory, name=EXCHANGE), start + access.address)
        row, column = self.schedule.row_of(axes), self.schedule.column_of(axes)
        rows = (Level(count_of(row), access.stride(row), TILE_COLS),) if row and column else ()
        length = count_of(along) if (along := column or row) else ONE
        copies.copy(self.code, kind, view, Box(own, length, rows))

    def _finish(self, tally: _Tally) -> None:
        code, memory, cores = self.code, tally.store.access.memory, TEAMS * PARTS
        each, count = ONE if tally.is_of_team else PARTS, product(memory.shape)
        if tally.sections != ONE:
            count = tally.store.access.stride(self.schedule.order[0])
        chunks = ceil_div(count, _CHUNK)
        runs = self._variable("tallies", F32, Form(TEAMS * each, _CHUNK), frozenset())
        turns = ceil_div(chunks * tally.sections, cores)
        with (
            code.only_if(holds(CORE, "<", cores)),
            code.counting("chunk", chunks * tally.sections, CORE, cores, turns) as chunk,
        ):
            section, first, teams = ZERO, ZERO, TEAMS
            if tally.sections != ONE:
                section = code.let("section", chunk // chunks)
                first, teams = self._teams_of(section, tally)
            start = (chunk - section * chunks) * _CHUNK
            length = code.let("length", smaller(count - start, _CHUNK))
            start += section * count
            slots = tally.slots + first * each * tally.pitch + start
            with self._unless_none(teams, runs, tally) if teams != TEAMS else nullcontext():
                code.emit(tile.Load(runs.view, slots, length, teams * each, tally.pitch, _CHUNK))
            self._down(tally.operation, runs, teams * each, Form(ONE, _CHUNK))
            code.emit(tile.Store(runs.view, Place(memory.name, F32, start), length))

    def _unless_none(
        self, teams: Size, runs: Variable, tally: _Tally
    ) -> AbstractContextManager[None]:
        """Without any terms, there are no jobs."""
        with self.code.only_if(holds(teams, "==", 0), ZERO):
            self._clear(runs, tally.operation)
        return self.code.only_if(holds(teams, ">", 0))

    def _teams_of(self, section: Size, tally: _Tally) -> tuple[Size, Size]:
        """The first that has jobs of it, and how many have. The host starts none without jobs."""
        code, jobs = self.code, self._jobs_of_section

        def owner(job: Size) -> Size:
            return ((job + 1) * TEAMS - 1) // larger(code.jobs, 1)

        first = code.let("firstTeam", owner(section * jobs))
        count = owner((section + 1) * jobs - 1) - first + 1
        most = ceil_div(TEAMS, larger(tally.sections, 1)) + 1  # which the host can count with
        return first, code.let("owners", smaller(count, most))
