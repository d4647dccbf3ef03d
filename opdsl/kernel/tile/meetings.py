"""Orders a kernel's stages. Its cores meet just where one could read or spoil another's work."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import total
from opdsl.kernel.loops.lining import Lined
from opdsl.kernel.loops.nest import (
    Check,
    Delegated,
    Memory,
    Pipeline,
    Repeat,
    Stage,
    Step,
    leaves_of,
    names_of,
)
from opdsl.kernel.loops.products import Product
from opdsl.kernel.loops.residents import Resident
from opdsl.kernel.loops.turns import legs_of
from opdsl.kernel.tile.beats import beats_of
from opdsl.kernel.tile.cube import EndRelay, HandOver
from opdsl.kernel.tile.routines import EXCHANGE, TiledStage, choice_of, cores_in
from opdsl.kernel.tile.statements import (
    Body,
    For,
    Forget,
    Formula,
    If,
    Leave,
    Let,
    Meet,
    MeetVectors,
    Number,
    Place,
    Run,
    Statement,
    holds,
    updated,
)
from opdsl.numerics.dtypes import BOOL, I64, U8

Replacing: TypeAlias = Resident | Lined  # one stage, which the host may run in place of its steps
Unit: TypeAlias = Stage | Delegated | Replacing
Stages: TypeAlias = Mapping[Unit, TiledStage]


def ordered(steps: Sequence[Step | Replacing], stages: Stages) -> Body:
    turns = [Let(turn, I64, ZERO) for repeat in _repeats(steps) for turn in repeat.turns]
    body = _Order(stages).block(steps)
    return (*turns, *(_sparing(body) if all(isinstance(x, Stage) for x in steps) else body))


def _sparing(body: Sequence[Statement]) -> Iterator[Statement]:
    """No meeting is needed while the first core works alone. The next one shows all its work."""
    phases: list[list[Run]] = [[]]
    for statement in body:
        if isinstance(statement, Run):
            phases[-1].append(statement)
        else:
            phases.append([])
    yield from phases[0]
    for before, after in itertools.pairwise(phases):
        counts = [cores_in(run.stage) for run in before + after]
        yield If(holds(total(counts), ">", len(counts)), (Meet(),), remark="else one core does all")
        yield from after


def _only_if(flag: Size, statement: Statement) -> list[Statement]:
    if flag.constant is not None:
        return [statement] * flag.constant
    return [If(holds(flag, "==", 1), (statement,))]


def _repeats(steps: Sequence[Step | Replacing]) -> list[Repeat]:
    plain = (x for step in steps for x in (step.steps if isinstance(step, Replacing) else [step]))
    own = (step for step in plain if isinstance(step, Repeat))
    return [each for repeat in own for each in (repeat, *_repeats(repeat.test + repeat.body))]


class _Order:
    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._read: set[str] = set()  # since the cores last met
        self._written: set[str] = set()

    def block(self, steps: Sequence[Step | Replacing]) -> list[Statement]:
        body: list[Statement] = []
        for step in steps:
            if isinstance(step, Pipeline):
                body += self._pipeline(step)
            elif isinstance(step, Replacing):
                body += self._either(step)
            elif isinstance(step, Check):
                body.append(self._check(step))
            elif isinstance(step, Repeat):
                body += self._repeat(step)
            else:
                body += [*self._access(*self._names(step)), Run(list(self._stages).index(step))]
        return body

    def _names(self, stage: Unit) -> tuple[set[str], set[str]]:
        tiled = self._stages[stage]
        own = {EXCHANGE for routine in tiled.routines if routine.exchanged != ZERO}
        return names_of(tiled.reads) | own, names_of(tiled.writes) | own

    def _access(self, reads: set[str], writes: set[str]) -> list[Statement]:
        """Stages that write one tensor write different parts of it."""
        must_meet = bool(reads & self._written or writes & self._read)
        if must_meet:
            self._read, self._written = set(), set()
        self._read, self._written = self._read | reads, self._written | writes
        return [Meet()] * must_meet

    def _either(self, replacing: Replacing) -> list[Statement]:
        """What follows must allow for either way."""
        number, before = list(self._stages).index(replacing), (self._read, self._written)
        together = (*self._access(*self._names(replacing)), Run(number))
        (read, written), (self._read, self._written) = (self._read, self._written), before
        apart = tuple(self.block(replacing.steps))
        self._read, self._written = self._read | read, self._written | written
        ways = ((">=", together), ("<", apart))
        return [If(Formula(sign, BOOL, (choice_of(number), ZERO)), body) for sign, body in ways]

    def _check(self, check: Check) -> Statement:
        assert isinstance(check.count, Size)
        name, (read, written) = check.writes[-1].name, (self._read, self._written)
        fetch = Forget(name), updated(check.turn, Place(name, I64))
        body = (*self.block(check.body), *self._access({name}, set()), *fetch)
        self._read, self._written = self._read | read, self._written | written
        return If(holds(check.count, ">", 0), body)

    def _pipeline(self, pipeline: Pipeline) -> list[Statement]:
        """Between two meetings each stage has another turn, and they share only the exchange."""
        beats, stages = beats_of(pipeline), list(leaves_of(pipeline.body))
        names = [*map(self._names, stages)]
        firsts = [x for x, lag in zip(names, pipeline.lags, strict=True) if not lag]
        must_wait = any(reads & self._written or writes & self._read for reads, writes in firsts)
        meeting = Meet() if must_wait else If(beats.is_later, (Meet(),))
        is_relay, legs = pipeline.is_relay, legs_of(pipeline)
        body = [*beats.start, *_only_if(ONE - is_relay, meeting)]
        exchanging = [at for at, (_, writes) in enumerate(names) if EXCHANGE in writes]
        for number, leg in enumerate(legs + [[]] * (len(legs) % 2)):
            to_cubes = isinstance(stages[0], Product) != bool(number % 2)
            body += _only_if(is_relay, HandOver(to_cubes, begins_beat=not number))
            for at in leg:
                run: list[Statement] = [Run(list(self._stages).index(stages[at]))]
                if at in exchanging and exchanging[1:]:  # only a meeting ends the last beat's use
                    run[:0] = _only_if(is_relay if at == exchanging[0] else ONE, MeetVectors())
                body += beats.when_due(at, (*run,))
        for reads, writes in names:
            self._read, self._written = self._read | reads, self._written | writes
        before = _only_if(is_relay, Meet()) * must_wait
        return [*before, *beats.loop(body), *_only_if(is_relay, EndRelay())]

    def _repeat(self, repeat: Repeat) -> list[Statement]:
        count, head = repeat.count, self._access(set(self._written), set())
        if isinstance(count, Memory):
            head += [Forget(count.name), Let(f"{repeat.turn}_count", I64, Place(count.name, I64))]
            count = Size.of(f"{repeat.turn}_count")
        inside = [self._names(stage) for stage in leaves_of([repeat])]
        read = names_of(repeat.reads).union(*(reads for reads, _ in inside))
        written = set[str]().union(*(writes for _, writes in inside))
        read |= self._read  # it may have no turn
        body = self._turn(repeat, self._read, self._written)
        self._read, self._written = read, written
        body += (updated(turn, Size.of(turn) + 1) for turn in repeat.turns)
        head += (updated(turn, ZERO) for turn in repeat.turns)
        return [*head, For(f"{repeat.turn}_begun", ZERO, count, tuple(body))]

    def _turn(self, repeat: Repeat, read: set[str], written: set[str]) -> list[Statement]:
        """It follows the turn before, so it allows for what it leaves open itself."""
        self._read, self._written = read, written
        body = self.block(repeat.test)
        if repeat.condition:
            name = repeat.condition.name
            is_over = Formula("==", BOOL, (Place(name, U8), Number(0, U8)))
            body += [*self._access({name}, set()), Forget(name), If(is_over, (Leave(),))]
        body += self.block(repeat.body)
        if self._read <= read and self._written <= written:
            return body
        return self._turn(repeat, read | self._read, written | self._written)
