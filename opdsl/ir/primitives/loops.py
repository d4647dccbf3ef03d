"""`repeat` and `while`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdsl.ir.blocks import Block, extents
from opdsl.ir.nodes import Bindings, Node, TensorType
from opdsl.ir.primitives.bodies import Lanes, Medium, Run, Turn, V
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.primitives.masked_loops import is_by_element, run_by_element
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import I64, Array
from opdsl.support.errors import OpdslError
from opdsl.support.limits import MOST_TURNS


@dataclass(frozen=True)
class Loop(Iteration):
    """Its operands are the count, the carried values, and what else the body reads.

    In place of the count the body gets the turn's number. Its results are the carried values, and
    then the collected ones.
    """

    name = "loop"
    rows: Size | None  # the count, if anything is collected

    @property
    def carried(self) -> int:
        return len(self.body.feeds)

    def outcomes(self) -> list[tuple[TensorType, Lanes]]:
        outcomes = super().outcomes()
        if self.rows is not None:
            outcomes[self.carried :] = [
                (TensorType(each.dtype, (self.rows, *each.shape)), (None, *lanes))
                for each, lanes in outcomes[self.carried :]
            ]
        return outcomes

    def run(
        self, operands: Sequence[V], lanes: Block, bindings: Bindings, medium: Medium[V]
    ) -> list[V]:
        count, carried = int(medium.held(operands[0])), self.carried
        state, fixed = operands[1 : 1 + carried], operands[1 + carried :]
        run = Run(self.body, lanes, bindings, medium)
        collected: list[list[V]] = [[] for _ in self.body.results[carried:]]

        def arguments(number: int) -> list[V]:
            return [medium.given(np.array(number, I64.carrier), I64), *state, *fixed]

        if count > MOST_TURNS:
            raise self._error(f"a loop has {MOST_TURNS:,} turns at most, not {count:,}")
        for number in range(count):
            if (results := run.turn(arguments(number), Turn(number))) is None:
                break
            state = results[:carried]
            for rows, row in zip(collected, results[carried:], strict=True):
                rows.append(row)
        else:
            is_checked = self.body.condition and medium.minds_limits
            if is_checked and run.goes_on(arguments(count), Turn(count)):
                turns = f"{count:,} turn{'s' * (count != 1)}"
                raise self._error(f"the condition is still true at the limit of {turns}")

        def stacked(node: Node, rows: list[V]) -> V:
            shape = extents(self.body.block_of(node, lanes, bindings))
            untaken = medium.given(
                np.zeros((count - len(rows), *shape), node.dtype.carrier), node.dtype
            )
            return medium.moved(
                [*rows, untaken],
                lambda parts: np.concatenate([*(row[None] for row in parts[:-1]), parts[-1]]),
            )

        return [*state, *map(stacked, self.body.results[carried:], collected)]

    def run_quickly(
        self, operands: Sequence[Array], lanes: Block, bindings: Bindings, medium: Medium[Array]
    ) -> list[Array]:
        may_skip = is_by_element(self.body) and operands[0] <= MOST_TURNS
        results = run_by_element(self.body, operands, medium) if may_skip else None
        return results or self.run(operands, lanes, bindings, medium)

    def _error(self, message: str) -> OpdslError:
        return OpdslError(replace(self.site, message=message))
