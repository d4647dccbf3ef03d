"""The tiles that the host's `Tiler` chooses. It makes the same trials, in the same order."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, permutations, product
from typing import NamedTuple, TypeAlias

from opdsl.ir.sizes import ZERO
from opdsl.kernel.ascendc.calls import favour_of, first_in
from opdsl.kernel.estimate.formulas import function_of
from opdsl.kernel.schedule.cost import (
    CYCLE,
    HostRates,
    bytes_read,
    cost_of,
    host_rates,
    workspace_bytes,
)
from opdsl.kernel.target.chips import BLOCK_BYTES, Target
from opdsl.kernel.target.library import ADJUST, FLASH, LOG_SOFTMAX, SOFTMAX, SUMS_ALONG
from opdsl.kernel.tile.routines import DEPTH, PARTS, TEAMS, Routine, TiledKernel, TiledStage
from opdsl.kernel.tile.statements import LibraryCall


class Tiles(NamedTuple):
    sizes: tuple[int, ...]
    teams: int
    parts: int
    depth: int
    routine: int

    def variables(self, routine: Routine) -> dict[str, int]:
        own = {size.name: value for size, value in zip(routine.sizes, self.sizes, strict=True)}
        return own | {_TEAMS: self.teams, _PARTS: self.parts, _DEPTH: self.depth}


class Price(NamedTuple):
    jobs: int
    bytes: int
    cycles: float
    is_possible: bool
    favour: float
    bypasses_l2: bool
    moved: float  # the bytes of all cores
    is_large: bool
    streams: bool
    steps: int  # of a job, if the cores of a team share them out

    def beats(self, others: Sequence[tuple[Price, int]], meeting: float) -> bool:
        """The stages whose work it would do, given how often each runs."""
        cycles = sum((price.cycles + meeting) * turns for price, turns in others)
        moved = sum(price.moved * turns for price, turns in others)
        if self.is_large and moved > MOST_TRAFFIC * self.moved:
            cycles *= WORTH_OF_STREAMING * (1 + _MOST_FOR_REREADING)
        return self.cycles <= cycles


WORTH_OF_STREAMING, MOST_TRAFFIC, _LEAST_BALANCE = 1.6, 1.1, 0.86
_MOST_FOR_REREADING = 0.2
_LONG_TILE, _LINE_ELEMENTS = 4096, 256
_MOST_REMEMBERED, _MOST_PRICES = 4096, 50_000
_TURN_OF_A_BUFFER = 40  # cycles
_LARGE_BYTES = 9e5
_TEAMS, _PARTS, _DEPTH = map(str, (TEAMS, PARTS, DEPTH))


@dataclass(frozen=True)
class Choice:
    tiles: Tiles
    price: Price

    @property
    def cores(self) -> int:
        return self.tiles.teams * self.tiles.parts


def _ceil(value: int, step: int) -> int:
    return -(-value // step)


def _shares(tiles: Tiles, steps: int, extents: Iterable[int]) -> tuple[float, float]:
    """Of what the formulas count, the work of the mean core, and what is really copied."""
    even = filled = steps / (_ceil(steps, tiles.parts) * tiles.parts) if steps > 0 else 1.0
    for size, extent in zip(tiles.sizes, extents, strict=True):
        share = (whole := max(extent, 1)) / (_ceil(whole, size) * size)
        filled, even = filled * share, even * (share if size < whole else 1)
    return even, filled


def _copy(rates: HostRates, size: int, runs: int, gap: int, raggedness: int) -> tuple[float, ...]:
    """Its cycles, and the bytes that it copies, asks for, wastes, and takes if it bypasses L2."""
    size, runs = (size, runs) if gap else (size * runs, 1)
    extra, unit = rates.ragged_bytes if raggedness else 0, rates.bypass_unit
    run = max(size + extra, BLOCK_BYTES)
    each = max(rates.least_run, rates.between_runs + run / rates.port_speed)
    sizes = run, size, min(extra, size), run + (unit if size % unit else 0)
    return max(rates.least_copy, runs * each), *(runs * x for x in sizes)


class Pricing:
    """A routine's formulas, as the host's `Plan` has them."""

    def __init__(
        self, routine: Routine, stage: TiledStage, target: Target, rates: HostRates
    ) -> None:
        self.routine, self.call, self._rates = routine, first_in(routine.body), rates
        self.most_bytes = target.arch.ub_kib * 1024
        self.favour = favour_of(self.call, target) if self.call else 0
        self.room = function_of(routine.jobs, routine.byte_count, ZERO, *routine.naturals)
        self._cost = cost_of(routine, stage, target.arch.assumed_rates)
        extents = (size.extent for size in routine.sizes)
        self._values = function_of(
            *bytes_read(stage),
            workspace_bytes(stage),
            self._cost.steps,
            *extents,
            *self._cost.sizes,
        )
        self._lengths = [len(x) for x in (*self._cost.tiles, *self._cost.demands)]
        self._copy = functools.cache(functools.partial(_copy, rates))
        self._kinds = tuple(
            (x.flips, x.meetings, tuple((copy.way, alike) for copy, alike in x.copies.items()))
            for x in self._cost.demands.values()
        )
        formulas = self.room, self._values, len(self._cost.tiles), *self._lengths, self._kinds
        others = rates, routine.sizes, routine.pins, self.call
        self.key = formulas, others  # routines that are alike in these have the same prices

    def price(
        self, variables: Mapping[str, int], tiles: Tiles, jobs: int, room: int, is_possible: bool
    ) -> Price:
        """As the host's `PriceOf` works it out."""
        rates, cost, values = self._rates, self._cost, iter(self._values(variables))
        read, inputs, streams, workspace, steps = islice(values, 5)
        even, filled = _shares(tiles, steps, islice(values, len(tiles.sizes)))
        counts = [math.prod(islice(values, length), start=1.0) for length in self._lengths]
        turns = max([1.0, *counts[: len(cost.tiles)]])
        computing = calls = flips = meetings = wasted = streamed = shared = 0.0
        copying, copied, asked = [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]
        demands = zip(counts[len(cost.tiles) :], self._kinds, strict=True)
        for count, (own_flips, own_meetings, copies) in demands:
            computing += count * next(values) / CYCLE
            calls, flips = calls + count * next(values), flips + count * own_flips
            meetings += count * own_meetings
            for way, alike in copies:
                cycles, whole, size, waste, bypassing = self._copy(*islice(values, 4))
                times, is_store = count * alike, way in ("Store", "Share")
                copying[is_store] += times * cycles
                copied[is_store] += times * whole
                asked[is_store] += times * size
                wasted += 0 if is_store else times * waste
                streamed += times * bypassing if way == "Stream" else 0
                shared += times * size if way == "Share" else 0
        sharers, pins = (
            1.0 * tiles.parts * jobs / max(_ceil(jobs, tiles.teams), 1),
            self.routine.pins,
        )
        fetched = min(sharers * copied[0], inputs + min(sharers * wasted, inputs))
        stored = sharers * asked[1]
        cached = self._written_back(stored, inputs)
        bypassed = self._written_back(stored, inputs - streams) + max(
            sharers * streamed - streams, 0
        )
        fetched += min(cached, bypassed)
        loading, storing = max(copying[0], fetched / rates.memory_speed), copying[1]
        working = max(computing, calls * rates.issue)
        passing = sharers * (copied[0] + copied[1]) / rates.l2_speed
        whole, latency = loading + working + storing, rates.load_latency + rates.store_latency
        if tiles.depth == 1:
            cycles = max(whole + flips * latency / 2, passing)
        else:
            waiting = (copying[0] + working + turns * rates.load_latency) / 2
            longest = max(loading, working, storing, passing, waiting)
            overlapping = max(turns / max(meetings, 1), 1)
            cycles = longest + max(whole - longest, 0) / overlapping + meetings * rates.load_latency
        repeated = max(sharers * asked[0] - read, 0)
        again, least = min(repeated, 2 * read), max(read + sharers * copied[1], 1)
        cycles *= (
            1
            + min(max(5 * (again / least - 0.06), 0), _MOST_FOR_REREADING)
            + 0.1 * (repeated - again) / least
        )
        cycles += again / min(rates.memory_speed, max(sharers, 1) * rates.port_speed)
        cycles = cycles + latency + flips * _TURN_OF_A_BUFFER
        idle = _ceil(jobs, tiles.teams) * tiles.teams / max(jobs, 1)
        is_large = pins.cores > 0 or inputs + sharers * copied[1] >= _LARGE_BYTES
        cycles *= idle if is_large and idle > 1.1 else 1
        cycles += rates.start * (tiles.teams if is_large else min(tiles.teams, jobs)) * tiles.parts
        loaded, written = (sharers * filled * each for each in asked)
        moved, least = loaded + written, read + written - sharers * filled * shared
        does_stream = moved <= MOST_TRAFFIC * least and even >= _LEAST_BALANCE * idle
        does_stream |= 2 * workspace > (MOST_TRAFFIC - 1) * least
        cycles *= (WORTH_OF_STREAMING if is_large and not does_stream else 1) * (
            1 if is_possible else 1e6
        )
        bypasses = pins.bypasses_l2 > 0 if pins.bypasses_l2 else bypassed < cached
        return Price(
            jobs,
            room,
            cycles,
            is_possible,
            self.favour,
            bypasses,
            moved,
            is_large,
            does_stream,
            steps,
        )

    def _written_back(self, stored: float, loaded: float) -> float:
        return stored * max(loaded + stored - self._rates.l2_bytes, 0) / max(loaded + stored, 1)


_Prices: TypeAlias = dict[Hashable, Price]  # by all of `Tiles` but the routine


class Tilings:
    """It remembers what it has worked out, for the kernels that have routines in common."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._pricings: dict[tuple[int, HostRates], Pricing] = {}  # each keeps its routine alive
        self._bests: dict[Hashable, Choice | None] = {}
        self._prices: dict[Hashable, _Prices] = {}

    def choice(
        self, kernel: TiledKernel, stage: TiledStage, dims: Mapping[str, int], cores: int
    ) -> Choice | None:
        rates, best = host_rates(kernel, self.target.arch), None
        key: Hashable = (case := (*dims.items(), cores))
        if len(self._bests) > _MOST_REMEMBERED:
            self._bests.clear()
        if sum(map(len, self._prices.values())) > _MOST_PRICES:
            self._prices.clear()
        for number, routine in enumerate(stage.routines):
            if not (pricing := self._pricings.get(own := (id(routine), rates))):
                pricing = self._pricings[own] = Pricing(routine, stage, self.target, rates)
            if (key := (key, own)) not in self._bests:
                prices = self._prices.setdefault((pricing.key, case), {})
                self._bests[key] = _Search(pricing, number, dims, best, prices).among(cores)
            best = self._bests[key]
        if not best:
            return None
        teams = max(min(best.tiles.teams, best.price.jobs), 1)
        return Choice(best.tiles._replace(teams=teams), best.price)


class _Search:
    def __init__(
        self,
        pricing: Pricing,
        number: int,
        dims: Mapping[str, int],
        best: Choice | None,
        prices: _Prices,
    ) -> None:
        self._pricing, self._number, self._best = pricing, number, best
        self._variables, self._room = dict(dims), pricing.most_bytes
        self._sizes = pricing.routine.sizes
        self._extents = [size.extent.evaluate(dims) for size in self._sizes]
        self._prices = prices

    def among(self, cores: int) -> Choice | None:
        axes, may_share = range(len(self._sizes)), self._pricing.routine.exchanged != ZERO
        pins = self._pricing.routine.pins
        cores = min(pins.cores or cores, cores)
        for parts in range(1, cores + 1 if may_share else 2):
            if parts == pins.parts if pins.parts else not cores % parts:
                for depth in (pins.depth,) if pins.depth else (2, 1):
                    self._search(
                        Tiles((0,) * len(axes), cores // parts, parts, depth, self._number)
                    )
        before = -1.0
        while self._best and self._best.tiles.routine == self._number:
            if before == (before := self._best.price.cycles):
                break
            for trade in permutations(axes, 2):
                self._refine(self._traded(self._best.tiles, *trade))
            for first, second in product(permutations(axes, 2), repeat=2):
                if self._best.price.is_large and not self._best.price.streams:
                    self._price_of(self._traded(self._traded(self._best.tiles, *first), *second))
        return self._best

    def _traded(self, tiles: Tiles, longer: int, shorter: int) -> Tiles:
        return self._halved(self._cut(tiles, longer, 2 * tiles.sizes[longer]), shorter)

    def _room_of(self, tiles: Tiles) -> tuple[int, int, bool]:
        """Its jobs and bytes, and whether it is possible. It leaves its variables set."""
        pricing, variables = self._pricing, self._variables
        variables |= tiles.variables(pricing.routine)
        jobs, size, *naturals = pricing.room(variables)
        if pricing.call and size <= self._room:
            spare = _library_space(pricing.call, variables)
            size += _ceil(spare, BLOCK_BYTES) * BLOCK_BYTES
        return jobs, size, min(naturals) >= 0

    def _price_of(self, tiles: Tiles) -> Price:
        if not (price := self._prices.get(tiles[:-1])):
            price = self._pricing.price(self._variables, tiles, *self._room_of(tiles))
            self._prices[tiles[:-1]] = price
        best = self._best and self._best.price
        is_better = not best or price.cycles - best.cycles < price.favour - best.favour
        if is_better and price.is_possible and price.bytes <= self._room:
            self._best = Choice(tiles, price)
        return price

    def _cut(self, tiles: Tiles, axis: int, most: int) -> Tiles:
        size, whole = self._sizes[axis], self._extents[axis]
        most = min(most, size.most)
        is_long = _LONG_TILE <= most < whole and _LINE_ELEMENTS % size.granule == 0
        unit = _LINE_ELEMENTS if is_long else size.granule
        units = max(_ceil(whole, unit), 1)
        own = _ceil(units, _ceil(units, max(most // unit, 1))) * unit
        if size.pinned:
            own = min(size.pinned, _ceil(max(whole, 1), size.granule) * size.granule)
        return Tiles((*tiles.sizes[:axis], own, *tiles.sizes[axis + 1 :]), *tiles[1:])

    def _halved(self, tiles: Tiles, axis: int) -> Tiles:
        granule = self._sizes[axis].granule
        return self._cut(tiles, axis, _ceil(_ceil(tiles.sizes[axis], 2), granule) * granule)

    def _search(self, tiles: Tiles) -> None:
        for axis, size in enumerate(self._sizes):
            tiles = self._cut(tiles, axis, size.most)
        price, is_smaller = self._price_of(tiles), True
        while is_smaller and price.bytes > self._room:
            before, room, is_smaller = tiles, price.bytes, False
            for axis in range(len(self._sizes)):
                trial = self._price_of(half := self._halved(before, axis))
                is_quicker = trial.cycles < 0.98 * price.cycles
                helps = trial.bytes < room and (is_quicker or price.bytes == room)
                if half.sizes[axis] < before.sizes[axis] and (not is_smaller or helps):
                    tiles, price, is_smaller = half, trial, True
        is_slow = self._best and price.cycles - price.favour > 2 * self._best.price.cycles
        if not (is_slow and price.jobs >= 4 * tiles.teams):
            self._refine(tiles)

    def _refine(self, tiles: Tiles) -> None:
        price = self._price_of(tiles)
        for axis in [*range(len(self._sizes))] * 2 if price.bytes <= self._room else ():
            trial, size, tried = self._cut(tiles, axis, 2 * tiles.sizes[axis]), 0, 0
            while trial.sizes[axis] != size:
                is_smaller = trial.sizes[axis] < tiles.sizes[axis]
                if (
                    is_smaller
                    or trial[:-1] in self._prices
                    or self._room_of(trial)[1] <= self._room
                ):
                    own = self._price_of(trial)
                    if own.bytes <= self._room and own.cycles < price.cycles:
                        tiles, price = trial, own
                    elif is_smaller and own.is_possible and own.cycles > 2 * price.cycles:
                        break
                size = trial.sizes[axis]
                trial = self._cut(trial, axis, size - 1 - size // (32 if tried < 24 else 3))
                tried += 1


def _library_space(call: LibraryCall, variables: Mapping[str, int]) -> int:
    """In bytes. The host asks the library, and these are the formulas of its manual."""
    rows, columns = variables["$tileRows"] if call.rows.dims else 1, variables["$tileCols"]
    if call.api in (SOFTMAX, LOG_SOFTMAX):
        return 4 * rows * (columns + 72)
    if call.api == FLASH:
        return 4 * rows * 72
    if SUMS_ALONG in call.api:
        return _ceil(rows, 16) * 16 * columns * 8
    return int(call.api != ADJUST)
