"""How long phases take, once their cores share global memory and L2."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from opdsl.kernel.estimate.core import LINE_BYTES, Key
from opdsl.kernel.estimate.phases import Part, Phase
from opdsl.kernel.target.rates import Rates
from opdsl.kernel.tile.routines import CubeRoutine


@dataclass
class Totals:
    """In cycles."""

    whole: float = 0
    memory: float = 0
    l2: float = 0
    shares: list[tuple[Part, float]] = field(default_factory=list)  # of the whole


class Memories:
    """L2 starts empty, and keeps the tensors that were used last."""

    def __init__(self, rates: Rates, sizes: Mapping[str, int], roles: Mapping[str, str]) -> None:
        self._rates, self._sizes, self._roles = rates, sizes, roles
        self._stored = defaultdict[str, float](float)  # so far
        self._taken_in = self._dirty = 0.0  # bytes
        self._held: dict[str, tuple[float, float]] = {}  # how much of each, and since when
        self.totals = Totals()

    def add(self, period: Sequence[Phase]) -> None:
        parts = [part for phase in period for part in phase.parts]
        costs = self._costs(_traffic(parts))
        for phase in period:
            self._add_phase(phase, costs)

    def _costs(self, traffic: Mapping[Key, float]) -> dict[Key, float]:
        """For each byte of a kind of traffic, the bytes that global memory serves."""
        capacity, start, costs = self._rates.l2_bytes, self._taken_in, dict[Key, float]()
        written = 0.0
        for name in dict.fromkeys(name for _, name in traffic):
            size = -(-self._sizes.get(name, capacity // 64) // LINE_BYTES) * LINE_BYTES
            loaded, stored = traffic["loaded lines", name], traffic["stored lines", name]
            self._stored[name] += stored
            if self._roles.get(name) == "workspace":  # which may be larger than this case needs
                size = min(size, math.ceil(self._stored[name]))
            held, since = self._held.get(name, (0, 0))
            held *= start - since < capacity
            new = min(stored, size)
            missed = max(min(loaded, size) - max(held, new), 0)
            if missed:
                costs["loaded lines", name] = missed / loaded
                costs["excess", name] = min(size / traffic["loaded", name], 1)
            self._taken_in += missed + max(new - held, 0)
            self._held[name] = max(held, min(held + missed + new, size)), start
            written += new
        # A line is written back once as much as L2 holds has come in after it.
        self._dirty += written
        evicted = max(self._taken_in - max(start, capacity), 0)
        back = evicted * self._dirty / max(self._taken_in, 1)
        passing = [key for key in traffic if key[0] in ("loaded", "stored")]
        costs |= {key: 1 for key in traffic if key[0] == "bypassing"}
        return costs | dict.fromkeys(passing, back / max(sum(traffic[x] for x in passing), 1))

    def _add_phase(self, phase: Phase, costs: Mapping[Key, float]) -> None:
        rates, totals, parts = self._rates, self.totals, phase.parts
        totals.whole += phase.meetings * rates.signal
        if not parts:
            return
        traffic, last = _traffic(parts), parts[-1]
        memory = self._fetching(traffic, costs)
        l2 = sum(x for key, x in traffic.items() if key[0] in ("loaded", "stored")) / rates.l2_speed
        tail = last.times * last.busiest.tail
        passed = l2 + min(tail, rates.store_latency * last.times)
        cycles = max(self._in_turn(parts, costs), memory + tail, passed)
        totals.whole, totals.memory = totals.whole + cycles, totals.memory + memory
        totals.l2 += l2
        work = sum(part.times * part.busiest.cycles for part in parts) or 1
        totals.shares += ((x, cycles * x.times * x.busiest.cycles / work) for x in parts)

    def _fetching(self, traffic: Mapping[Key, float], costs: Mapping[Key, float]) -> float:
        return sum(costs.get(key, 0) * x for key, x in traffic.items()) / self._rates.memory_speed

    def _in_turn(self, parts: Sequence[Part], costs: Mapping[Key, float]) -> float:
        """Cores take their parts one by one, so one that waits for memory hides no other's work."""
        clocks = defaultdict[tuple[bool, int], float](float)
        served = {False: 0.0, True: 0.0}  # until when memory works for each kind of core
        for at, part in enumerate(parts):
            is_cube, effort = isinstance(part.task.routine, CubeRoutine), part.busiest
            numbers = range(part.first_core, part.first_core + max(part.task.cores, 1))
            cores = [(is_cube, number % self._rates.vector_cores) for number in numbers]
            own = part.times * (effort.cycles + (0 if at else self._queueing(part, costs)))
            earliest_end = 0.0
            if memory := part.times * self._fetching(part.traffic, costs):
                start = sum(clocks[core] for core in cores) / len(cores)
                late = start + self._late_fetching(part, costs)
                served[is_cube] = max(served[is_cube] + memory, late)
                rest = max(effort.tail, self._idling(part, costs))
                earliest_end = served[is_cube] + part.times * rest
            for core in cores:
                clocks[core] = max(clocks[core] + own, earliest_end)
        return max(clocks.values())

    def _idling(self, part: Part, costs: Mapping[Key, float]) -> float:
        """The cores keep in step, so memory rests during a pass that finds its tiles in L2."""
        traffic = part.traffic.items()
        return sum(
            max(cycles - self._fetching({x: n for x, n in traffic if x[1] in names}, costs), 0)
            for names, cycles in part.busiest.passes.items()
        )

    def _late_fetching(self, part: Part, costs: Mapping[Key, float]) -> float:
        """Memory cannot serve a tensor before the cores ask for it, as for rows that they pick."""
        ends, later = [0.0], 0.0
        for name, start in reversed(part.busiest.asked.items()):
            keys: tuple[Key, ...] = ("loaded lines", name), ("excess", name), ("bypassing", name)
            later += sum(part.traffic.get(key, 0) * costs.get(key, 0) for key in keys)
            ends.append(start + later / self._rates.memory_speed)
        return part.times * max(ends)

    def _queueing(self, part: Part, costs: Mapping[Key, float]) -> float:
        """All cores ask for their first tiles at once, and the last waits for all the others."""
        rates, cores, opening = self._rates, part.task.cores, part.busiest.opening
        is_cube, missed = isinstance(part.task.routine, CubeRoutine), 0.0
        for name, size in opening.items():
            lines, bypassing = (
                part.traffic.get((x, name), 0) for x in ("loaded lines", "bypassing")
            )
            # Short runs fetch whole lines. A vector core's later jobs find the rest of those in L2.
            breadth = max(lines / (part.traffic.get(("loaded", name)) or 1), 1)
            first = size * cores * breadth ** (1 if is_cube else 2)
            missed += min(first, lines) * costs.get(("loaded lines", name), 0)
            missed += min(size * cores, bypassing)
        own = sum(opening.values())
        port = rates.cube_port if is_cube else rates.vector_port
        return max(max(missed / rates.memory_speed, own * cores / rates.l2_speed) - own / port, 0)


def _traffic(parts: Iterable[Part]) -> dict[Key, float]:
    traffic = defaultdict[Key, float](float)
    for part in parts:
        for key, amount in part.traffic.items():
            traffic[key] += amount * part.times
    return traffic
