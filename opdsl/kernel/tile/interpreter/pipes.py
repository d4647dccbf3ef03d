"""Finds races between the pipes of a core, by keeping count of what each has waited for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from opdsl.kernel.tile.interpreter.memory import Cells
from opdsl.kernel.tile.interpreter.values import Fault
from opdsl.kernel.tile.statements import Pipe


class Pipes:
    def __init__(self, orders_vectors: bool) -> None:
        self._in_order = set(Pipe) if orders_vectors else set(Pipe) - {Pipe.VECTOR}
        self._given = Counter[Pipe]()  # statements
        self._finished = {pipe: Counter[Pipe]() for pipe in Pipe}  # as far as each pipe knows
        # For each pipe, the number of its last statement to do so.
        self._wrote: dict[Cells, dict[Pipe, int]] = defaultdict(dict)
        self._read: dict[Cells, dict[Pipe, int]] = defaultdict(dict)

    def issue(self, pipe: Pipe, read: Iterable[Cells], written: Iterable[Cells]) -> None:
        uses = [(x, "read", self._read) for x in read]
        uses += [(x, "write", self._wrote) for x in written]
        for cells, verb, _ in uses:
            self._require_finished(pipe, verb, cells, "writing", self._wrote[cells])
            if verb == "write":
                self._require_finished(pipe, verb, cells, "reading", self._read[cells])
        self._given[pipe] += 1
        for cells, _, record in uses:
            record[cells][pipe] = self._given[pipe]
        if pipe in self._in_order:
            self._finished[pipe][pipe] = self._given[pipe]

    def sync(self, before: Pipe, after: Pipe) -> None:
        self._finished[after] |= self._finished[before]
        self._finished[after][before] = self._given[before]

    def drain(self) -> None:
        self._finished = {pipe: self._given.copy() for pipe in Pipe}

    def _require_finished(
        self, pipe: Pipe, verb: str, cells: Cells, doing: str, earlier: dict[Pipe, int]
    ) -> None:
        for other, number in earlier.items():
            if self._finished[pipe][other] < number:
                raise Fault(
                    f"{pipe.value} may {verb} {cells.name} while {other.value} is still {doing} it"
                )
