"""The order of the calls, the pass that each belongs to, and the buffer that each result takes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from opdsl.emit.fused.elements import Access, Form
from opdsl.emit.fused.selection import Value
from opdsl.ir.nodes import walk

# The calls that one line of the spec makes. The last gives its result.
Statement = tuple[Value, ...]


@dataclass(frozen=True)
class Section:
    """What comes between two rounds of reductions."""

    shared: tuple[Statement, ...]  # which later passes run as well
    reducing: tuple[Statement, ...] = ()  # which only this section's own pass runs

    @property
    def calls(self) -> list[Value]:
        return [value for statement in self.shared + self.reducing for value in statement]


@dataclass(eq=False)
class Slot:
    """A part of the work buffer."""

    form: Form
    bits: int


def prepared_values(results: Sequence[Value], is_held: Callable[[Access], bool]) -> set[Value]:
    """Those that stay the same for as long as the held tensors do, and all that they need."""
    steady: dict[Value, bool] = {}  # whether it depends on a held tensor, and not just on numbers
    for value in walk(results, lambda value: value.sources):
        sources = value.sources
        if value.access:
            steady |= {value: True} if is_held(value.access) else {}
        elif value.reduces or value.counts:
            continue
        elif value.form and all(source in steady for source in sources):
            # A value that is repeated down the rows changes with the height of the tile.
            held = [source for source in sources if steady[source]]
            if not held or value.form in (Form.SINGLE, *(source.form for source in held)):
                steady[value] = bool(held)
    roots = (value for value, is_from_held in steady.items() if is_from_held and not value.access)
    return {value for value in walk(roots, lambda value: value.sources) if not value.access}


class Schedule:
    def __init__(self, results: Sequence[Value], prepared: set[Value]) -> None:
        self.results = results
        self.values = walk(results, lambda value: value.sources)
        self._readers = Counter(s for value in self.values for s in set(value.sources))
        self._depth: dict[Value, int] = {}
        rounds: dict[Value, int] = {}  # of reductions, before the value is known
        for value in self.values:
            self._depth[value] = 1 + max((self._depth[s] for s in value.sources), default=0)
            rounds[value] = value.reduces + max((rounds[s] for s in value.sources), default=0)
        self._kept = {value for value in self.values if value.reduces} | {
            source
            for v in self.values
            if v not in prepared
            for source in v.sources
            if source in prepared
        }

        self._done = {value for value in self.values if value.access}
        self.prepare = Section(
            self._statements(v for v in self.values if v in prepared and v in self._kept)
        )
        passes = [
            [value for value in self.values if value.reduces and rounds[value] == number + 1]
            for number in range(max(rounds.values()))
        ]
        self.sections = self._sections([*passes, list(results)])
        self.slots = self._allocate()

    def _sections(self, passes: Sequence[Sequence[Value]]) -> list[Section]:
        def cone(roots: Sequence[Value]) -> set[Value]:
            return set(walk(roots, lambda v: v.sources if v in roots or not v.reduces else ()))

        cones, sections = [cone(roots) for roots in passes], []
        for number, roots in enumerate(passes[:-1]):
            later = cones[number] & set().union(*cones[number + 1 :])
            shared = [
                v for v in self.values if v in later and v not in roots and self._ends_statement(v)
            ]
            sections.append(Section(self._statements(shared), self._statements(roots)))
        return [*sections, Section(self._statements(passes[-1]))]

    def _ends_statement(self, value: Value) -> bool:
        is_special = value in self._kept or value in self.results or value.form is None
        return is_special or bool(value.name or value.access) or self._readers[value] > 1

    def _statements(self, roots: Iterable[Value]) -> tuple[Statement, ...]:
        def deepest_first(value: Value) -> list[Value]:
            """So that the fewest buffers wait for the other operand."""
            return sorted(value.sources, key=lambda source: -self._depth[source])

        def calls(end: Value) -> list[Value]:
            return walk(
                [end], lambda v: (s for s in deepest_first(v) if not self._ends_statement(s))
            )

        def earlier(end: Value) -> list[Value]:
            sources = (source for value in calls(end) for source in deepest_first(value))
            return [s for s in sources if self._ends_statement(s) and s not in self._done]

        ends = walk((root for root in roots if root not in self._done), earlier)
        self._done.update(ends)
        return tuple(tuple(calls(end)) for end in ends)

    def _allocate(self) -> dict[Value, Slot]:
        calls = list(itertools.chain(self.prepare.calls, *(each.calls for each in self.sections)))
        last_reader = {source: value for value in calls for source in value.sources}
        slots: dict[Value, Slot] = {}
        free: list[Slot] = []
        for value in calls:
            ending = [s for s in dict.fromkeys(value.sources) if last_reader[s] is value]
            ending = [source for source in ending if source in slots and source not in self._kept]
            if value.form and value not in self.results:
                twins = (s for s in ending if (s.form, s.bits) == (value.form, value.bits))
                if value.reduces:  # it outlives the tile, so even earlier calls must leave it alone
                    slots[value] = Slot(value.form, value.bits)
                elif value.in_place and (twin := next(twins, None)):
                    slots[value] = slots[twin]
                    ending.remove(twin)
                else:
                    slots[value] = _take(free, value.form, value.bits)
            free += [slots[source] for source in ending]
        return slots


def _take(free: list[Slot], form: Form, bits: int) -> Slot:
    """The free slot that fits best, widened if need be. Masks share only with masks."""
    fitting = [slot for slot in free if slot.form is form and (slot.bits == 1) == (bits == 1)]
    if not fitting:
        return Slot(form, bits)
    slot = min(fitting, key=lambda slot: (slot.bits < bits, abs(slot.bits - bits)))
    free.remove(slot)
    slot.bits = max(slot.bits, bits)
    return slot
