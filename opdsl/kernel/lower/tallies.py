"""Stores that combine terms from all jobs. Each core adds up its own, in a *slot* of the workspace.

A core whose tiles all fall on one part of the result holds that in a buffer to the end. Any other
updates its slot after each tile. The cores then meet, and each combines a chunk of all the slots.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div, product
from opdsl.kernel.loops.indices import axes_in, larger, rounded_up, smaller
from opdsl.kernel.loops.nest import Access, Axes, Store
from opdsl.kernel.loops.tracing import neutral
from opdsl.kernel.lower import copies
from opdsl.kernel.lower.reductions import Reductions
from opdsl.kernel.lower.sweeps import Variable
from opdsl.kernel.lower.values import TILE_COLS, Box, Form, Level, count_of
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import CORE, EXCHANGE, PARTS, TEAMS
from opdsl.kernel.tile.statements import Place, View, holds
from opdsl.numerics.dtypes import F32

_CHUNK = Size.of(32)  # elements


@dataclass(frozen=True)
class _Tally:
    store: Store
    total: Variable
    outer: Axes  # of its address, as is the next
    inner: Axes
    is_of_team: bool  # its cores have different tiles of it, and so one slot serves them all
    moves: Size  # 1 if a core may have several tiles of it, and else 0
    slots: Place  # the first of all teams'
    pitch: Size

    @property
    def operation(self) -> str:
        return str(self.store.operation)


class Tallies(Reductions):
    _tallies: dict[Store, _Tally]  # while the jobs are written

    @contextmanager
    def around_jobs(self) -> Iterator[None]:
        self._tallies = {x: self._begun(x) for x in self.stage.stores if x.operation}
        yield
        for tally in self._tallies.values():
            self._spill(tally, ONE - tally.moves)
        if self._tallies:
            self.code.naturals += [] if self.schedule.shares_jobs else [ONE - PARTS]
            # A lone core may be the only one to enter the stage.
            with self.code.only_if(holds(TEAMS * PARTS, ">", 1)):
                self.code.meet()
            self.code.emit(tile.Drain())
        for tally in self._tallies.values():
            self._finish(tally)

    def add(self, store: Store, terms: Node) -> None:
        """Those of the tile that the open loops are at."""
        tally, code = self._tallies[store], self.code
        total, over = tally.total, [x for x in store.axes if x not in tally.total.axes]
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

    def _begun(self, store: Store) -> _Tally:
        code, axes, memory = self.code, axes_in(store.access.address), store.access.memory
        outer = tuple(x for x in self.stage.outer if x in axes)
        inner = tuple(x for x in store.axes if x in axes and x not in outer)
        is_of_team = not self.schedule.shares_jobs or {*store.axes} <= {*self.stage.outer, *inner}
        counts = [product(map(code.tiles, each)) for each in (outer, inner)]
        further = larger(counts[0] - 1, 0) + larger(counts[1] - (PARTS if is_of_team else ONE), 0)
        pitch = rounded_up(product(memory.shape), 8)
        room = pitch if is_of_team else pitch * PARTS
        slots = code.reserve(F32, room) + code.team * -room
        total = self._variable(memory.name, F32, self.graph.form_of(axes), axes, is_held=True)
        tally = _Tally(store, total, outer, inner, is_of_team, smaller(further, 1), slots, pitch)
        self._clear(total, tally.operation)
        self._spill(tally, tally.moves)
        return tally

    def _clear(self, total: Variable, operation: str) -> None:
        self._set([total], [self.graph.constant(neutral(operation, F32), F32)])

    def _spill(self, tally: _Tally, is_due: Size) -> None:
        """The buffer, to each tile of the slot that this core may touch."""
        code, is_shared = self.code, tally.is_of_team and self.schedule.shares_jobs
        if is_due != ZERO:
            with (
                code.only_if(holds(CORE, "<", TEAMS * PARTS * is_due), is_due),
                code.listing(tally.outer, is_shared=False),
                code.listing(tally.inner, is_shared),
            ):
                self._copy(tile.Store, tally.total.view, tally)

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
        count, slots = product(memory.shape), TEAMS if tally.is_of_team else cores
        runs = self._variable("tallies", F32, Form(slots, _CHUNK), frozenset())
        turns = ceil_div(count, cores * _CHUNK)
        with (
            code.only_if(holds(CORE, "<", cores)),
            code.counting("chunk", count, CORE * _CHUNK, cores * _CHUNK, turns) as first,
        ):
            length = code.let("length", smaller(count - first, _CHUNK))
            code.emit(tile.Load(runs.view, tally.slots + first, length, slots, tally.pitch, _CHUNK))
            self._down(tally.operation, runs, slots, Form(ONE, _CHUNK))
            code.emit(tile.Store(runs.view, Place(memory.name, F32, first), length))
