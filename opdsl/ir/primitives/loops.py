"""`repeat` and `while`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opdsl.errors import OpdslError
from opdsl.ir.blocks import Block, extents
from opdsl.ir.bodies import Body, Lanes, Medium, Run, Turn, V
from opdsl.ir.nodes import Bindings, Node, TensorType, walk
from opdsl.ir.primitives.elementwise import Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.primitives.movement import Reshape
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import Size
from opdsl.limits import MOST_TURNS
from opdsl.numerics.dtypes import BOOL, I64
from opdsl.records import record


@record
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

    def _error(self, message: str) -> OpdslError:
        return OpdslError(replace(self.site, message=message))


def steering_mask(body: Body) -> Node | None:
    """The mask of a `while any(mask)` whose turns change nothing where the mask is false.

    A part of such a loop's lanes can end as soon as its own part of the mask is false.
    """
    if not (mask := body.condition and _is_any_of(body.condition)):
        return None
    keeps_the_rest = len(body.feeds) == len(body.results) and all(
        isinstance(result.primitive, Where) and result.operands[::2] == (mask, parameter)
        for result, parameter in zip(body.results, body.parameters[1:], strict=False)
    )
    return mask if keeps_the_rest and body.parameters[0] not in walk([mask]) else None


def _is_any_of(node: Node) -> Node | None:
    """The bools of which this scalar tells whether one is true."""
    while not (node.shape and node.dtype is BOOL):
        match node.primitive, *(operand.primitive for operand in node.operands):
            case (Reshape() | Reduce("max"), _):
                pass
            case (Compare("!=" | ">") | Elementwise("maximum"), _, Constant((0,))):
                pass
            case (Cast(), _) if node.operands[0].dtype is BOOL:
                pass
            case _:
                return None
        node = node.operands[0]
    return node
