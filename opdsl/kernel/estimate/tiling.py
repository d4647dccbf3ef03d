"""The tiles that the host's `Tiler` chooses. It makes the same trials, in the same order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opdsl.ir.sizes import ZERO
from opdsl.kernel.ascendc.calls import first_in
from opdsl.kernel.estimate.formulas import function_of
from opdsl.kernel.schedule.cost import CYCLE, time_of
from opdsl.kernel.target.chips import BLOCK_BYTES, Arch
from opdsl.kernel.target.library import ADJUST, FLASH, LOG_SOFTMAX, SOFTMAX, SUMS_ALONG
from opdsl.kernel.tile.routines import DEPTH, PARTS, TEAMS, Routine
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
    is_preferred: bool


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


class Pricing:
    """A routine's formulas, as the host's `Plan` has them."""

    def __init__(self, routine: Routine, arch: Arch) -> None:
        self.routine, self.arch, self.call = routine, arch, first_in(routine.body)
        self.room = function_of(routine.jobs, routine.byte_count, ZERO, *routine.naturals)
        self.terms = [function_of(*turns, each, ZERO) for turns, each in time_of(routine).items()]


def chosen_tiles(pricings: Sequence[Pricing], dims: Mapping[str, int], cores: int) -> Choice | None:
    best = None
    for number, pricing in enumerate(pricings):
        best = _Search(pricing, number, dims, best).among(cores)
    if not best:
        return None
    return Choice(
        best.tiles._replace(teams=max(min(best.tiles.teams, best.price.jobs), 1)), best.price
    )


class _Search:
    def __init__(
        self, pricing: Pricing, number: int, dims: Mapping[str, int], best: Choice | None
    ) -> None:
        self._pricing, self._number, self._best = pricing, number, best
        self._variables, self._room = dict(dims), pricing.arch.ub_kib * 1024
        self._sizes = pricing.routine.sizes
        self._granules = [max(_ceil(x.extent.evaluate(dims), x.granule), 1) for x in self._sizes]
        self._prices: dict[Tiles, Price] = {}

    def among(self, cores: int) -> Choice | None:
        axes, may_share = range(len(self._sizes)), self._pricing.routine.exchanged != ZERO
        for parts in range(1, cores + 1 if may_share else 2):
            for depth in () if cores % parts else (2, 1):
                self._search(Tiles((0,) * len(axes), cores // parts, parts, depth, self._number))
        before = -1.0
        while self._best and self._best.tiles.routine == self._number:
            if before == (before := self._best.price.cycles):
                break
            for longer, shorter in itertools.permutations(axes, 2):
                tiles = self._best.tiles
                self._refine(
                    self._halved(self._cut(tiles, longer, 2 * tiles.sizes[longer]), shorter)
                )
        return self._best

    def _price_of(self, tiles: Tiles) -> Price:
        if price := self._prices.get(tiles):
            return price
        pricing, variables = self._pricing, self._variables
        variables |= tiles.variables(pricing.routine)
        jobs, size, *naturals = pricing.room(variables)
        if pricing.call and size <= self._room:
            spare = _library_space(pricing.call, variables, pricing.arch)
            size += _ceil(spare, BLOCK_BYTES) * BLOCK_BYTES
        cycles = sum(math.prod(term(variables)[:-1], start=1 / CYCLE) for term in pricing.terms)
        start, is_possible = 30.0 * min(tiles.teams, jobs) * tiles.parts, min(naturals) >= 0
        idle = _ceil(jobs, tiles.teams) * tiles.teams / max(jobs, 1)
        cycles *= idle * idle if cycles > 4000 * idle else 1
        cycles = (cycles * (1.25 if tiles.depth == 1 else 1) + start) * (1 if is_possible else 1e6)
        price = self._prices[tiles] = Price(jobs, size, cycles, bool(pricing.call))
        best = self._best and self._best.price
        is_better = not best or (price.is_preferred, -cycles) > (best.is_preferred, -best.cycles)
        if is_possible and size <= self._room and is_better:
            self._best = Choice(tiles, price)
        return price

    def _cut(self, tiles: Tiles, axis: int, most: int) -> Tiles:
        size, granules = self._sizes[axis], self._granules[axis]
        count = _ceil(granules, max(min(most, size.most) // size.granule, 1))
        sizes = (
            *tiles.sizes[:axis],
            _ceil(granules, count) * size.granule,
            *tiles.sizes[axis + 1 :],
        )
        return Tiles(sizes, *tiles[1:])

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
        self._refine(tiles)

    def _refine(self, tiles: Tiles) -> None:
        price = self._price_of(tiles)
        for axis in [*range(len(self._sizes))] * 2 if price.bytes <= self._room else ():
            trial, size, tried = self._cut(tiles, axis, 2 * tiles.sizes[axis]), 0, 0
            while trial.sizes[axis] != size:
                own = self._price_of(trial)
                if own.bytes <= self._room and own.cycles < price.cycles:
                    tiles, price = trial, own
                size = trial.sizes[axis]
                trial = self._cut(trial, axis, size - 1 - size // (32 if tried < 24 else 3))
                tried += 1


def _library_space(call: LibraryCall, variables: Mapping[str, int], arch: Arch) -> int:
    """In bytes. The host asks the library, and these are the formulas of its manual."""
    rows, columns = variables["$tileRows"] if call.rows.dims else 1, variables["$tileCols"]
    if call.api in (SOFTMAX, LOG_SOFTMAX):
        return 4 * rows * (columns + 72)
    if call.api == FLASH:
        return 4 * rows * 72
    if SUMS_ALONG in call.api:
        return _ceil(rows, 16) * 16 * columns * 8
    return int(call.api != ADJUST)
