"""What a routine asks of its busiest core, as formulas by which the host sizes its tiles.

They add up the same `work` that an estimate follows, for tiles that are all whole.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from opdsl.ir.sizes import ONE, ZERO, Opaque, Size, ceil_div
from opdsl.kernel.loops.indices import coefficient, larger, smaller, substituted, total
from opdsl.kernel.schedule.work import Window, accesses_of, work_of
from opdsl.kernel.target.chips import Arch, per_block
from opdsl.kernel.target.rates import Rates
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import EXCHANGE, PARTS, TEAMS, Routine, TiledKernel, TiledStage
from opdsl.kernel.tile.statements import Body, For, If, Let, Pipe, Scalar, Statement, statements_in

CYCLE = 16  # units of time, so that the formulas have whole numbers
Turns = tuple[Size, ...]  # a product


class Copying(NamedTuple):
    """The arguments of the host's `Price::Copy`."""

    bytes: Size  # of a run
    runs: Size
    gap: Size  # 0 if the runs touch
    raggedness: Size  # 0 if each run starts a block
    way: Literal["Load", "Stream", "Store", "Share"]  # as the host's `Way` has them


@dataclass
class Demand:
    """Of one turn of a nest of loops."""

    computing: Size = ZERO  # the time of the vector unit, and of all that it waits for
    calls: Size = ZERO
    flips: int = 0
    meetings: int = 0
    copies: Counter[Copying] = field(default_factory=Counter)


@dataclass(frozen=True)
class Cost:
    demands: dict[Turns, Demand]
    tiles: list[Turns]  # of each loop whose turns overlap
    steps: Size = ZERO  # of a job, if the cores of a team share them out

    @property
    def sizes(self) -> list[Size]:
        found = [size for turns in (*self.tiles, *self.demands) for size in turns]
        for demand in self.demands.values():
            found += demand.computing, demand.calls, *(x for y in demand.copies for x in y[:-1])
        return found


class HostRates(NamedTuple):
    """The host's `Rates`."""

    start: float
    memory_speed: float
    l2_speed: float
    port_speed: float
    load_latency: float
    store_latency: float
    least_copy: float
    least_run: float
    between_runs: float
    ragged_bytes: float
    issue: float
    l2_bytes: float
    bypass_unit: float


def host_rates(kernel: TiledKernel, arch: Arch) -> HostRates:
    """The stages share the cost of starting the cores, and in a loop it does not count."""
    rates, is_long = arch.assumed_rates, any(isinstance(x, For) for x in statements_in(kernel.body))
    figures = (
        0 if is_long else rates.launch_of_a_block / len(kernel.stages),
        *(rates.memory_speed, rates.l2_speed, rates.vector_port),
        *(rates.miss_latency, rates.store_latency),
        *(rates.least_copy, rates.least_run, rates.between_runs, rates.unaligned_unit, rates.issue),
        *(rates.l2_bytes, rates.bypass_unit),
    )
    return HostRates(*(round(each, 1) for each in figures))


def bytes_read(stage: TiledStage) -> tuple[Size, Size, Size]:
    """Of all that it reads, of the inputs among them, and of those that may bypass L2."""
    sizes = {memory.name: memory.byte_count for memory in stage.reads}
    inputs = dict.fromkeys(memory.name for memory in stage.reads if memory.role == "input")
    return (
        total(sizes.values()),
        total(sizes[x] for x in inputs),
        total(sizes[x] for x in stage.streams),
    )


def workspace_bytes(stage: TiledStage) -> Size:
    memories = (x for x in (*stage.reads, *stage.writes) if x.role == "workspace")
    return total({memory.name: memory.byte_count for memory in memories}.values())


def cost_of(routine: Routine, stage: TiledStage, rates: Rates) -> Cost:
    cost = _Adder(routine, stage.streams, rates).cost
    return replace(cost, demands={turns: x for turns, x in cost.demands.items() if x != Demand()})


class _Adder:
    def __init__(self, routine: Routine, streams: Collection[str], rates: Rates) -> None:
        self._routine, self._streams, self._rates = routine, streams, rates
        self._typicals: dict[Size, Size] = {}  # until more is known
        self._whole = {"$rows": Size.of("$tileRows"), "$cols": Size.of("$tileCols")}
        self._known = {size.name for size in routine.sizes} | {str(TEAMS), str(PARTS)}
        self._steps: dict[str, Size] = {}  # of the variables that count whole tiles
        self.cost = Cost(defaultdict(Demand), [])
        # How often each size counts. To add them up one by one would make a polynomial for each.
        self._computing = defaultdict[Turns, Counter[Size]](Counter)
        self._calls = defaultdict[Turns, Counter[Size]](Counter)
        self._add(routine.body, ())
        for turns, demand in self.cost.demands.items():
            demand.computing = total(x * n for x, n in self._computing[turns].items())
            demand.calls = total(x * n for x, n in self._calls[turns].items())

    def _is_known(self, size: Size) -> bool:
        return all(name[0] != "$" or name in self._known for name in size.dims)

    def _typical(self, size: Size) -> Size:
        if size not in self._typicals:
            own = substituted(size, self._whole)
            unknown = {x: ONE for x in own.dims - self._known if x[0] == "$"}
            self._typicals[size] = substituted(own, unknown)
        return self._typicals[size]

    def _add(self, body: Body, turns: Turns, has_copies: bool = True) -> None:
        """`has_copies` is of the innermost loop."""
        for statement in body:
            if isinstance(statement, Let):
                count = len(self._whole)
                self._note(statement.name, statement.expected or statement.value)
                self._typicals = self._typicals if len(self._whole) == count else {}
            self._price(statement, turns, has_copies)
            if isinstance(statement, For | If):
                expected = self._typical(statement.expected)
                inner = (*turns, expected) if expected != ONE else turns
                if isinstance(statement, If) and statement.once_in != ONE and inner:
                    inner = (*inner[:-1], ceil_div(inner[-1], statement.once_in))
                if expected != ZERO:
                    own = _has_copies(statement) if isinstance(statement, For) else has_copies
                    self._add(statement.body, inner, own)
                if isinstance(statement, If) and statement.besides != ZERO:
                    self._add(statement.body, (self._typical(statement.besides),))
                if isinstance(statement, For) and statement.is_tiled and _has_copies(statement):
                    if statement.step == PARTS and self.cost.steps == ZERO:
                        steps = substituted(expected, {str(PARTS): ONE})
                        self.cost = replace(self.cost, steps=steps)
                    self.cost.tiles[:] = [x for x in self.cost.tiles if x != inner[: len(x)]]
                    if not any(x[: len(inner)] == inner for x in self.cost.tiles):
                        self.cost.tiles.append(inner)

    def _note(self, name: str, value: Scalar) -> None:
        """A count that is cut off at a size which the host knows is taken to be that."""
        match value:
            case Size() if self._is_known(own := substituted(value, self._whole)):
                self._whole.setdefault(name, own)
            case Size((((Opaque("minimum", left, right),), 1),)):
                for side in (substituted(x, self._whole) for x in (left, right)):
                    if self._is_known(side):
                        self._whole.setdefault(name, side)
            case Size(((factors, _),)):
                self._steps.update((name, Size.of(x)) for x in factors if x in self._known)

    def _price(self, statement: Statement, turns: Turns, has_copies: bool) -> None:
        demand, computing = self.cost.demands[turns], self._computing[turns]
        rates, work = self._rates, work_of(statement, self._rates)
        cycles = accesses_of(statement) * rates.access + self._waiting(statement, has_copies)
        computing[ONE] += round(cycles * CYCLE)
        demand.flips += isinstance(statement, tile.Flip)
        demand.meetings += isinstance(statement, tile.Drain)  # no copy overlaps work beyond one
        if not work:
            return
        self._calls[turns][self._typical(work.calls)] += 1
        for term in work.terms:
            computing[self._typical(term.count)] += round(term.usual_cycles(rates) * CYCLE)
        if work.window:
            demand.copies[self._copying(work.window)] += 1

    def _waiting(self, statement: Statement, has_copies: bool) -> float:
        match statement:
            case tile.Meet():
                return self._rates.signal + self._rates.store_latency
            case tile.Drain():
                return self._rates.store_latency
            case tile.Compress() if not has_copies:
                return self._rates.issue
            case tile.Sync(Pipe.LOAD, Pipe.SCALAR) | tile.Compress():  # no copy can run ahead
                return self._rates.hit_latency
        return 0

    def _copying(self, window: Window) -> Copying:
        dtype, pitch = window.place.dtype, window.pitch or ZERO
        length, runs, stride = map(self._typical, (window.length, window.runs, window.stride))
        gap = ZERO
        if runs != ONE:
            gap = _distance(stride, length) + _distance(self._typical(pitch), length)
        residues = dict.fromkeys(self._residues(window.place.offset, per_block(dtype)))
        if runs != ONE:
            residues[stride % per_block(dtype) * smaller(gap, 1)] = None
        load = Copying(length * max(dtype.bits // 8, 1), runs, gap, total(residues), "Load")
        if window.is_written:
            return load._replace(way="Share" if window.place.memory == EXCHANGE else "Store")
        return load._replace(way="Stream") if window.place.memory in self._streams else load

    def _residues(self, offset: Size, block: int) -> Iterator[Size]:
        """What each variable's step leaves over, beyond whole blocks."""
        granules = {size.name: size.granule for size in self._routine.sizes}
        for name in sorted(x for x in offset.dims - self._known if x[0] == "$"):
            step, stride = self._steps.get(name, ONE), coefficient(offset, name)
            if self._is_known(stride) and granules.get(str(step), 1) % block:
                yield stride % block if step == ONE else stride % block * step % block


def _has_copies(loop: For) -> bool:
    return any(isinstance(each, tile.Copy) for each in statements_in(loop.body))


def _distance(one: Size, other: Size) -> Size:
    return larger(one - other, other - one)
