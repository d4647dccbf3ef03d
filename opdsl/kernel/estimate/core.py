"""One core's way through a routine, as if it had the memories to itself."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from opdsl.ir.sizes import Size
from opdsl.kernel.estimate.banks import fetching_cycles
from opdsl.kernel.estimate.control import Action, Control
from opdsl.kernel.estimate.formulas import function_of
from opdsl.kernel.estimate.passes import passes_of
from opdsl.kernel.schedule.work import Term, Window, Work, accesses_of, work_of
from opdsl.kernel.target.chips import BLOCK_BYTES, per_block
from opdsl.kernel.target.rates import Rates
from opdsl.kernel.tile import cube
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import DEPTH, EXCHANGE, CubeBuffer, CubeRoutine, Routine
from opdsl.kernel.tile.statements import Pipe, Statement

LINE_BYTES = 512  # of L2
# Bytes of one tensor: those that are loaded or stored, the lines of L2 that those touch, and what a
# miss fetches beyond its lines. A load that bypasses L2 touches no line.
Measure: TypeAlias = Literal[
    "loaded", "stored", "loaded lines", "stored lines", "excess", "bypassing", "cycles"
]
Key: TypeAlias = tuple[Measure, str]
PRODUCTS: Key = "cycles", ""  # that the products would take without any padding
_PIPES = {pipe: at for at, pipe in enumerate(Pipe)}
_COUNTS = {"$tileRows": "$rows", "$tileCols": "$cols"}
_SCALAR, _ALIKE = _PIPES[Pipe.SCALAR], 0.01


@dataclass
class Effort:
    """Times are in cycles. A statement is known by its `id`."""

    cycles: float = 0
    tail: float = 0  # the work that waits for the last load
    busy: dict[tuple[Pipe, int], float] = field(default_factory=lambda: defaultdict(float))
    traffic: dict[Key, float] = field(default_factory=lambda: defaultdict(float))
    opening: dict[str, float] = field(default_factory=dict)  # the bytes that its first step awaits
    asked: dict[str, float] = field(default_factory=dict)  # when it first loads each tensor
    # For how long it wants nothing of memory but each set of tensors.
    passes: dict[frozenset[str], float] = field(default_factory=lambda: defaultdict(float))

    def add(self, other: Effort, times: float) -> None:
        """Just what adds up over turns."""
        for name in ("busy", "traffic", "passes"):
            own = getattr(self, name)
            for key, amount in getattr(other, name).items():
                own[key] += amount * times


class Core(Control):
    def __init__(self, routine: Routine, rates: Rates, is_called: bool = False) -> None:
        """`is_called` has a product's loops stand for those of the vendor's Matmul."""
        super().__init__()
        self._routine, self._rates, self._is_called = routine, rates, is_called
        self._is_cube = isinstance(routine, CubeRoutine)
        # For each pipe: when it may start its next statement, and when its last is complete.
        self._free, self._done = [0.0] * len(Pipe), [0.0] * len(Pipe)
        self._served = [0.0]
        self._after_load = 0.0  # the cycles of all that has followed the latest load
        self._effort, self._is_opening = Effort(), True
        self._cold: Collection[str] = ()
        self._bypassing: Collection[str] = ()
        self._addresses: dict[str, int] = {}
        self._repeat_cycles: dict[int, float] = {}
        self._passes = passes_of(routine.body)
        self._body = self.block(routine.body)

    def effort(
        self, variables: Mapping[str, Any], cold: Collection[str], bypassing: Collection[str]
    ) -> Effort:
        """`cold` names the tensors that are not in L2."""
        self.variables.clear()
        self.variables.update(variables)
        self.guesses.clear()
        self.turns_taken = 0
        self._free[:] = self._done[:] = [0.0] * len(Pipe)
        self._served[0] = self._after_load = 0
        self._cold, self._bypassing = cold, bypassing
        self._effort, self._is_opening = Effort(), True
        if not self._is_cube:
            self._place_buffers()
        self._body()
        self._effort.cycles = max(*self._free, *self._done)
        # Earlier tiles may still be in the queues, but not if memory has held up the loads.
        own = self._after_load + self._rates.store_latency
        self._effort.tail = min(self._effort.cycles - self._served[0], own)
        return self._effort

    def _place_buffers(self) -> None:
        buffers = self._routine.buffers
        sizes = (function_of(each.byte_count)(self.variables) for each in buffers.values())
        addresses = dict(zip(buffers, itertools.accumulate(sizes, initial=0), strict=False))
        if addresses != self._addresses:
            self._addresses, self._repeat_cycles = addresses, {}

    def stand_for(self, count: float, samples: Iterator[object]) -> None:
        clocks = (self._free, self._done, self._served)
        before, whole = [[*each] for each in clocks], self._effort
        self._effort = sampled = Effort(opening=whole.opening, asked=whole.asked)
        taken, first, after_load = 0, 0.0, self._after_load
        for taken, _ in enumerate(samples, 1):
            work = sum(sampled.busy.values())
            if taken == 2 and abs(work - 2 * first) <= _ALIKE * first:
                break
            first = work
        if self._served == before[2]:
            self._after_load += (self._after_load - after_load) * (count / taken - 1)
        # A pipe's other clocks gain on its `free` one only while they catch up.
        gains = [new - old for new, old in zip(self._free, before[0], strict=True)]
        limits = gains, gains, [gains[_PIPES[Pipe.LOAD]]]
        for now, then, most in zip(clocks, before, limits, strict=True):
            steps = zip(now, then, most, strict=True)
            now[:] = [new + min(new - old, gain) * (count / taken - 1) for new, old, gain in steps]
        whole.add(sampled, count / taken)
        self._effort = whole

    def around(self, loop: tile.For, run: Action) -> Action:
        if (fresh := self._passes.get(id(loop))) is None:
            return run
        bounds = self.sizes(loop.start, loop.stop, loop.step)

        def timed() -> None:
            (first, stop, step), start = bounds(), max(self._free)
            run()
            # One turn overlaps the next pass, whose first tile is loaded ahead.
            share = max(1 - step / max(stop - first, 1), 0)
            self._effort.passes[fresh.union(self._bypassing)] += share * (max(self._free) - start)

        return timed

    def action_of(self, statement: Statement) -> Action | None:
        free, done = self._free, self._done
        match statement:
            case tile.Sync(before, after):
                first, second = _PIPES[before], _PIPES[after]

                def wait() -> None:
                    # The flag is set only once the first pipe's own waits are over.
                    free[second] = max(free[second], done[first], free[first])

                return None if before is after is Pipe.VECTOR else wait
            case tile.Meet():
                return lambda: self._drain(self._rates.signal)
            case tile.Drain():
                return self._drain
            case tile.Flip() if not self._is_cube:
                return lambda: self._drain() if self.variables[str(DEPTH)] == 1 else None
        result = self._routine.buffers[statement.written[0].buffer] if statement.written else None
        level = result.level if isinstance(result, CubeBuffer) else None
        work = work_of(statement, self._rates, level)
        if work and isinstance(statement, cube.Mmad):
            return self._product(statement, work)
        if work:
            return self._call(statement, work)
        return self._accesses(statement)

    def _drain(self, delay: float = 0) -> None:
        self._free[_SCALAR] = max(*self._free, *self._done) + delay
        self._after_load += delay
        if delay:
            self._effort.passes[frozenset()] += delay + self._rates.hit_latency

    def _accesses(self, statement: Statement) -> Action | None:
        cycles = accesses_of(statement) * self._rates.access
        free, done, key = self._free, self._done, (Pipe.SCALAR, id(statement))

        def access() -> None:
            done[_SCALAR] = free[_SCALAR] = free[_SCALAR] + cycles
            self._effort.busy[key] += cycles
            self._after_load += cycles

        return access if cycles else None

    def _call(self, statement: Statement, work: Work) -> Action:
        rates, free, done, pipe = self._rates, self._free, self._done, _PIPES[statement.pipe]
        terms, issue = work.terms, rates.issue
        if self._is_called:  # whose own loads are single calls, as part of its scalar work
            issue = rates.matmul_step * isinstance(statement, cube.Mmad)
        sizes = self.sizes(work.reads, work.calls, *(term.count for term in terms))
        is_one_load = self._is_called and isinstance(statement, cube.Feed)
        transfer = work.window and self._transfer(work.window)
        key, issuing = (statement.pipe, id(statement)), (Pipe.SCALAR, id(statement))
        is_counted = isinstance(statement, tile.Compress)
        drains, is_load = isinstance(statement, tile.Ramp), statement.pipe is Pipe.LOAD
        loaded = work.window.place.memory if work.window else ""
        is_load &= loaded not in ("", EXCHANGE, cube.PARTIAL_SUMS)  # those never wait for memory

        def call() -> None:
            reads, calls, *counts = sizes()
            if is_one_load:
                counts[0] = 1
            cycles, latency = 0.0, 0.0
            for term, count in zip(terms, counts, strict=True):
                cycles += count * (self._cycles_of(term) if term.operands else term.cycles)
            if transfer:
                sending, latency = transfer()
                if not sending:
                    return
                cycles = max(cycles, sending)
            if drains:
                self._drain()
            start = max(free[pipe], free[_SCALAR] + issue)
            free[_SCALAR] += (issued := issue * calls + rates.access * reads)
            free[pipe] = max(start + cycles, free[_SCALAR])
            done[pipe] = max(done[pipe], free[pipe] + latency)
            self._effort.busy[key] += cycles
            self._effort.busy[issuing] += issued
            self._after_load += max(cycles, issued)
            if is_load:
                self._served[0], self._after_load = free[pipe], latency
                self._effort.asked.setdefault(loaded, start)
            elif self._effort.opening:
                self._is_opening = False
            if is_counted:
                free[_SCALAR] = max(free[_SCALAR], done[pipe])

        return call

    def _product(self, step: cube.Mmad, work: Work) -> Action:
        call, volume = self._call(step, work), self.sizes(step.m * step.n * step.k)
        each = work.terms[-1].cycles / (16 * 16 * per_block(step.operands[0].dtype))

        def multiply() -> None:
            call()
            self._effort.traffic[PRODUCTS] += volume() * each

        return multiply

    def _cycles_of(self, term: Term) -> float:
        if (cycles := self._repeat_cycles.get(id(term))) is None:
            pitch = term.grid and term.pitch_down(*map(self.guess, term.grid))
            operands = [(self._block_of(x.view), x.blocks, x.step(pitch)) for x in term.operands]
            fetching = fetching_cycles(operands, self._rates.bank_groups)
            cycles = self._repeat_cycles[id(term)] = term.slowed(fetching, self._rates)
        return cycles

    def _block_of(self, view: tile.View) -> int:
        offset = self.guess(view.offset) * view.dtype.bits // 8
        return (self._addresses[view.buffer] + offset) // BLOCK_BYTES

    def _part_of_run(self, window: Window) -> Callable[[], float]:
        """Tiles side by side copy parts of one long run, and share the lines at their edges."""
        for size in self._routine.sizes:
            if _COUNTS.get(size.name) in window.length.dims:
                sizes = self.sizes(Size.of(size.name), size.extent)
                return lambda: min((both := sizes())[0] / max(both[1], 1), 1)
        return lambda: 1

    def _transfer(self, window: Window) -> Callable[[], tuple[float, float]]:
        """It gives the cycles for which the core's port is busy, and the latency after those."""
        rates, place, is_written = self._rates, window.place, window.is_written
        name, bits = place.memory, place.dtype.bits
        port = rates.cube_port if self._is_cube else rates.vector_port
        sizes = self.sizes(window.length, window.runs, window.stride)
        offset, variables = function_of(place.offset), self.variables
        steps = self.sizes(*[place.offset] * 2)
        keys: tuple[Key, Key] = (("loaded", name), ("loaded lines", name))
        keys = (("stored", name), ("stored lines", name)) if is_written else keys
        part_of_run = self._part_of_run(window)

        def transfer() -> tuple[float, float]:
            length, runs, stride = sizes()
            if length <= 0 or runs <= 0:
                return 0, 0
            if length == stride:  # memory sees one run, wherever the rows are put
                length, runs = length * runs, 1
            try:
                start = offset(variables)
            except (KeyError, ZeroDivisionError):
                start = steps()[0]
                if name != EXCHANGE:
                    self.assumptions[f"the indices into `{name}` are spread evenly"] = None
            size, apart = -(-length * bits // 8), abs(stride) * bits // 8 if runs > 1 else 0
            moved, lines, excess = _bytes_of_run(start * bits // 8, size, apart, rates)
            counts = self._effort.traffic
            counts[keys[0]] += moved * runs
            if name in self._bypassing:
                unit, excess = rates.bypass_unit, 0
                touched = _touched(start * bits // 8, size, math.gcd(apart, unit), unit)
                counts["bypassing", name] += max(moved, touched) * runs
            else:
                lines = size + (lines - size) * part_of_run()
                counts[keys[1]] += lines + min(lines, apart) * (runs - 1)
            if is_written:
                latency = rates.store_latency
            else:
                counts["excess", name] += excess * runs
                latency = rates.miss_latency if name in self._cold else rates.hit_latency
                if self._is_opening:
                    opening = self._effort.opening
                    opening[name] = opening.get(name, 0) + moved * runs
            each = max(rates.least_run, rates.between_runs + moved / port)
            return max(rates.least_copy, each * runs), latency

        return transfer


def _bytes_of_run(start: int, size: int, apart: int, rates: Rates) -> tuple[float, float, float]:
    """On average over runs that lie `apart`: those that pass L2, its lines, and a miss's excess."""
    step = math.gcd(apart, LINE_BYTES)
    lines = _touched(start, size, step, LINE_BYTES)
    whole = -(-size // BLOCK_BYTES) * BLOCK_BYTES
    if not (start % BLOCK_BYTES or step % BLOCK_BYTES):
        return whole, lines, 0
    unit, within = rates.unaligned_unit, math.gcd(step, BLOCK_BYTES)
    unaligned = 1 if start % within else 1 - within / BLOCK_BYTES
    ragged = _touched(start, size, math.gcd(step, unit), unit)
    excess = unaligned * min(ragged - size, size)
    return unaligned * ragged + (1 - unaligned) * whole, lines, excess


def _touched(start: int, size: int, step: int, unit: int) -> float:
    """The mean bytes of the units that a run touches, if it starts at each `step` of a unit."""
    return -(-(start % step + size) // step) * step + unit - step
