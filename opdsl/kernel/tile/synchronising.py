"""Makes a pipe wait just where it would otherwise race another for a buffer.

The analysis carries the accesses that some pipe has not yet waited for, and goes round each loop
until they stop growing. A wait for the other half of a doubled buffer is placed a turn early, right
beside a copy. There it holds nothing up, so that copies and arithmetic overlap.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from opdsl.kernel.tile.cube import Feed, FeedBias, Fetch, Fixpipe, Mmad
from opdsl.kernel.tile.routines import Routine
from opdsl.kernel.tile.statements import (
    Body,
    Drain,
    Flip,
    For,
    If,
    Leave,
    Load,
    Pipe,
    Statement,
    Store,
    Sync,
    only_stores,
    statements_in,
)


class _Accesses:
    """Sets of accesses that some pipe has not waited for, as the bits of integers.

    Each waiter has a row of bits. In it, each pipe has four for each buffer: for a read and a write
    of the half in use, and then of the other half.
    """

    READ, WRITE, OTHER_HALF = 0b0001, 0b0010, 0b1100

    def __init__(self, buffers: Iterable[str], pipes: Collection[Pipe]) -> None:
        self._buffers = {name: 4 * at for at, name in enumerate(buffers)}
        width = 4 * len(self._buffers)
        self._pipes = {pipe: width * at for at, pipe in enumerate(pipes)}
        self._rows = {pipe: at * len(pipes) for pipe, at in self._pipes.items()}
        self._of_pipe, self._row = (1 << width) - 1, (1 << width * len(pipes)) - 1
        self._each_pipe = sum(1 << at for at in self._pipes.values())
        self._each_row = sum(1 << at for at in self._rows.values())
        pairs = sorted(product(pipes, pipes), key=lambda x: (x[0] is x[1], x[0].value, x[1].value))
        self.by_wait = [
            (Sync(pipe, waiter), self._of_pipe << self._rows[waiter] + self._pipes[pipe])
            for pipe, waiter in pairs
        ]

    def of(self, kinds: int, buffer: str, waiter: Pipe, pipe: Pipe | None = None) -> int:
        """By any pipe, if none is given."""
        if waiter not in self._rows:
            return 0
        own = kinds << self._pipes[pipe] if pipe else kinds * self._each_pipe
        return own << self._rows[waiter] + self._buffers[buffer]

    def for_all(self, kinds: int, buffer: str, pipe: Pipe | None = None) -> int:
        """The same, for every waiter."""
        own = kinds << self._pipes[pipe] if pipe else kinds * self._each_pipe
        return own * self._each_row << self._buffers[buffer]

    def row(self, waiter: Pipe) -> int:
        return self._row << self._rows[waiter]

    def flipped(self, pending: int, buffer: str) -> int:
        changes = (pending ^ pending >> 2) & self.for_all(self.READ | self.WRITE, buffer)
        return pending ^ changes ^ changes << 2

    def after(self, sync: Sync, pending: int) -> int:
        """`sync.after` has now waited for `sync.before`, and for all that it had waited for."""
        if sync.after not in self._rows:
            return pending
        awaited = (
            ~pending >> self._rows[sync.before] & self._row
            | self._of_pipe << self._pipes[sync.before]
        )
        return pending & ~(awaited << self._rows[sync.after])


class _Needs(NamedTuple):
    """Of one statement, as sets of `_Accesses`."""

    hazards: int
    loading: int  # of the other halves of what it loads
    storing: int  # and of what it stores
    made: int
    of_turns: int  # the hazards for which a loop around it waits, once and before its first turn


def synchronised(routine: Routine, orders_vectors: bool) -> Routine:
    """`orders_vectors` is whether the chip itself makes a vector instruction wait for the last."""
    body, _ = _Synchroniser(routine.body, orders_vectors).block(routine.body, 0)
    return replace(routine, body=body)


class _Synchroniser:
    def __init__(self, body: Body, orders_vectors: bool) -> None:
        inside = list(statements_in(body))
        self._pipes = {x.pipe for x in inside} | {x.before for x in inside if isinstance(x, Sync)}
        self._unordered = set() if orders_vectors else {Pipe.VECTOR}
        buffers = {name for x in body for name in x.buffers}
        buffers |= {x.buffer for x in body if isinstance(x, Flip)}
        self._accesses = _Accesses(buffers, self._pipes)
        self._needs: dict[int, _Needs] = {}
        for statement in reversed(inside):
            self._needs[id(statement)] = self._needs_of(statement)
        bodies = [body, *(x.body for x in inside if isinstance(x, For | If))]
        self._before_loads = {(id(own), at) for own in bodies for at in _before_loads(own)}
        self._left: list[int] = []  # for each open loop, what is pending where it ends early
        self._is_among_loads = False  # inside a statement whose loads need no wait of their own

    def block(self, body: Body, pending: int) -> tuple[Body, int]:
        done: list[Statement] = []
        loaded = 0  # by the loads just before

        def wait(hazards: int) -> None:
            nonlocal pending
            if not hazards & pending:
                return
            for sync, own in self._accesses.by_wait:
                if own & hazards & pending:
                    done.append(sync)
                    pending = self._accesses.after(sync, pending)

        for at, statement in enumerate(body):
            needs, outside = self._needs[id(statement)], self._is_among_loads
            if isinstance(statement, Mmad):  # first, so that it need not wait for the last one too
                wait(needs.hazards)
            if not (needs.loading or outside or isinstance(statement, Flip)):
                wait(loaded)
                loaded = 0
            loaded |= needs.loading
            wait(needs.storing)
            wait(needs.hazards)
            self._is_among_loads |= bool(needs.loading) or (id(body), at) in self._before_loads
            statement, pending = self._through(statement, pending | needs.made)
            self._is_among_loads = outside
            done.append(statement)
        if not self._is_among_loads:
            wait(loaded)
        return tuple(done), pending

    def _through(self, statement: Statement, pending: int) -> tuple[Statement, int]:
        match statement:
            case If(body=body):
                body, after = self.block(body, pending)
                return replace(statement, body=body), pending | after
            case Leave():
                self._left[-1] |= pending
                return statement, 0
            case For():
                self._left.append(0)
                while True:
                    body, after = self.block(statement.body, pending)
                    if not after & ~pending:
                        return replace(statement, body=body), pending | self._left.pop()
                    pending |= after
            case Flip(buffer):
                return statement, self._accesses.flipped(pending, buffer)
            case Drain():
                return statement, 0
            case Sync():
                return statement, self._accesses.after(statement, pending)
        return statement, pending

    def _needs_of(self, statement: Statement) -> _Needs:
        """Those of the statements inside it must be known."""
        of, for_all = self._accesses.of, self._accesses.for_all
        pipe, read, write = statement.pipe, _Accesses.READ, _Accesses.WRITE
        hazards = made = loading = storing = 0
        for view in statement.read:
            hazards |= of(write, view.buffer, pipe)
            made |= for_all(read, view.buffer, pipe)
        for view in statement.written:
            hazards |= of(read | write, view.buffer, pipe)
            made |= for_all(write, view.buffer, pipe)
        made &= -1 if pipe in self._unordered else ~self._accesses.row(pipe)
        # A bias is fed in one turn only, and a wait before the loop would hold up the others.
        of_turns = 0 if isinstance(statement, FeedBias) else hazards
        if isinstance(statement, For | If):
            inner = (self._needs[id(x)].of_turns for x in statement.body)
            made, of_turns = 0, functools.reduce(operator.or_, inner, hazards)
        if isinstance(statement, For):
            flipped = {x.buffer for x in statements_in(statement.body) if isinstance(x, Flip)}
            hazards = of_turns & ~sum(for_all(read | write, x) for x in flipped)
            hazards |= self._left_by_others(statement)
        if pipe is not Pipe.VECTOR:
            other = _Accesses.OTHER_HALF
            loading = sum(of(other, *each) for each in _loaded(statement))
            storing = sum(of(other, name, waiter, by) for name, by, waiter in _stored(statement))
        return _Needs(hazards, loading, storing, made, of_turns)

    def _left_by_others(self, statement: Statement) -> int:
        """In what a loop loads, so that each turn finds it as the turn before would leave it."""
        if not (isinstance(statement, For) and statement.is_tiled):
            return 0
        flipped = {each.buffer for each in statement.body if isinstance(each, Flip)}
        found, of = 0, self._accesses.of
        for name, pipe in (y for x in statement.body for y in _loaded(x) if y[0] in flipped):
            found |= of(_Accesses.WRITE | _Accesses.OTHER_HALF, name, pipe)
            found |= of(_Accesses.READ, name, pipe, Pipe.STORE) if Pipe.STORE in self._pipes else 0
        return found if Pipe.VECTOR in self._pipes else 0


def _loaded(statement: Statement) -> set[tuple[str, Pipe]]:
    """Each buffer that it fills ahead of its use, and the pipe that does."""
    copies = _copies(statement, (Load, Fetch, Feed, FeedBias))
    return {(view.buffer, each.pipe) for each in copies for view in each.written}


def _before_loads(body: Body) -> Iterator[int]:
    """Such branches as one that loads what stays. Its wait would hold up the loads after it."""
    has_loads = False
    for at, statement in reversed([*enumerate(body)] if If in map(type, body) else []):
        is_branch = has_loads and isinstance(statement, If)
        inside = statements_in([statement])
        if is_branch and not any(isinstance(x, For) and x.is_tiled for x in inside):
            yield at
        has_loads = has_loads or bool(_copies(statement, (Load,)))


def _stored(statement: Statement) -> set[tuple[str, Pipe, Pipe]]:
    """Each buffer that it empties, the pipe that does, and the one that will fill it again."""
    match statement:
        case Fixpipe(source=sums) | If(body=(Fixpipe(source=sums),)):
            return {(sums.buffer, Pipe.FIX, Pipe.CUBE)}
    return {(x.read[0].buffer, x.pipe, Pipe.VECTOR) for x in _copies(statement, (Store,))}


def _copies(statement: Statement, kinds: tuple[type[Statement], ...]) -> list[Statement]:
    """Itself if it is such a copy, or those of a plain loop or of a branch of fetches or stores."""
    if not isinstance(statement, For | If):
        return [statement] if isinstance(statement, kinds) else []
    inside = list(statements_in(statement.body))
    copies = [each for each in inside if isinstance(each, kinds)]
    pipes = {each.pipe for each in inside} - {Pipe.SCALAR}
    is_optional = isinstance(statement, If) and not all(isinstance(x, Fetch) for x in copies)
    is_optional &= not only_stores(statement)
    return [] if is_optional or len(pipes) > 1 else copies
