"""Which turn each step of a pipeline has in a beat, the time between two meetings of the cores."""

from __future__ import annotations

from collections.abc import Sequence

from opdsl.ir.sizes import ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, smaller, substituted
from opdsl.kernel.loops.nest import Blocks, Pipeline, earlier_in_run
from opdsl.kernel.tile.statements import (
    Body,
    For,
    Formula,
    If,
    Leave,
    Let,
    Statement,
    holds,
    joined,
    updated,
)
from opdsl.numerics.dtypes import I64


def beats_of(pipeline: Pipeline) -> Beats:
    return _InRuns(pipeline, pipeline.blocks) if pipeline.blocks else Beats(pipeline)


class Beats:
    """Every turn is taken, one in each beat."""

    def __init__(self, pipeline: Pipeline) -> None:
        assert isinstance(pipeline.count, Size)
        self._pipeline, self._count = pipeline, pipeline.count
        self._beat = Size.of(f"{pipeline.turn}_beat")

    @property
    def start(self) -> list[Statement]:
        return []

    @property
    def is_later(self) -> Formula:
        return holds(self._beat, ">", 0)

    def when_due(self, at: int, run: Body) -> list[Statement]:
        """A step, after the variables of its turn unless the step before has had that turn too."""
        lag, pipeline = self._pipeline.lags[at], self._pipeline
        values = {**self._variables(lag), **pipeline.corner}
        is_new = pipeline.lags[at - 1 : at] != (lag,)
        settings = [updated(name, value) for name, value in values.items()] * is_new
        return [*settings, If(joined("&", self._conditions(at)), run)]

    def _variables(self, lag: int) -> dict[str, Size]:
        return {self._pipeline.turn: self._beat - lag}

    def _conditions(self, at: int) -> list[Formula]:
        turn = Size.of(self._pipeline.turn)
        return [holds(turn, ">=", 0), holds(turn, "<", self._count)]

    def loop(self, body: Sequence[Statement]) -> list[Statement]:
        count = self._count + smaller(self._count, 1) * max(self._pipeline.lags)
        beats = For(str(self._beat), ZERO, count, tuple(body))
        return [*(Let(name, I64, ZERO) for name in self._pipeline.corner), beats]


class _InRuns(Beats):
    """A hidden turn takes no beat, unless its run would have no other.

    For each lag a variable says how many turns have been reached, so that it is 0 before the first.
    """

    def __init__(self, pipeline: Pipeline, blocks: Blocks) -> None:
        super().__init__(pipeline)
        self._blocks = blocks
        lags = range(max(pipeline.lags) + 2)
        self._reached = [Size.of(f"{pipeline.turn}Reached{lag}") for lag in lags]

    @property
    def start(self) -> list[Statement]:
        reached, count, name = self._reached, self._blocks.count, f"{self._pipeline.turn}Next"
        shifts = [updated(reached[lag], reached[lag - 1]) for lag in range(len(reached) - 1, 0, -1)]
        steps: list[Statement] = [*shifts, updated(reached[0], reached[0] + 1)]
        if hidden := self._blocks.hidden:
            turn = Size.of(name)
            is_seen = holds(substituted(hidden, {self._pipeline.turn: turn}), "<", 0)
            is_last = holds((turn + 1) % count, "==", 0)
            is_only = joined("&", [is_last, holds(reached[1], "<=", turn + 1 - count)])
            stop = If(joined("|", [is_seen, is_only]), (Leave(),))
            steps.append(For(name, reached[1], self._count, (stop, updated(reached[0], turn + 2))))
        return [*steps, If(holds(reached[-2], ">", self._count), (Leave(),))]

    def _variables(self, lag: int) -> dict[str, Size]:
        turn, count = self._pipeline.turn, self._blocks.count
        earlier = larger(self._reached[lag + 1] - Size.of(turn) // count * count, 0)
        taken = self._pipeline.taken
        return {
            turn: self._reached[lag] - 1,
            taken: self._beat - lag,
            earlier_in_run(turn): earlier,
        }

    def _conditions(self, at: int) -> list[Formula]:
        lag, carrying = self._pipeline.lags[at], self._blocks.carrying
        if at < carrying.start:
            return super()._conditions(at)
        next_run, own_run = (
            ceil_div(x, self._blocks.count) for x in self._reached[lag - 1 : lag + 1]
        )
        return [
            *super()._conditions(at),
            holds(next_run, "==" if at in carrying else "!=", own_run),
        ]

    def loop(self, body: Sequence[Statement]) -> list[Statement]:
        names = self._pipeline.taken, earlier_in_run(self._pipeline.turn), *map(str, self._reached)
        return [*(Let(name, I64, ZERO) for name in names), *super().loop(body)]
