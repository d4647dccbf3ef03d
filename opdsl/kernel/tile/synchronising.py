"""Makes a pipe wait just where it would otherwise race another for a buffer.

The analysis carries the accesses that some pipe has not yet waited for, and goes round each loop
until they stop growing. A wait for the other half of a doubled buffer is placed a turn early, right
beside a copy. There it holds nothing up, so that copies and arithmetic overlap.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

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
    statements_in,
)


class _Access(NamedTuple):
    """One that `waiter` has not waited for."""

    buffer: str
    is_write: bool
    pipe: Pipe
    waiter: Pipe
    is_of_other_half: bool = False


_Pending: TypeAlias = frozenset[_Access]


def synchronised(routine: Routine, orders_vectors: bool) -> Routine:
    """`orders_vectors` is whether the chip itself makes a vector instruction wait for the last."""
    inside = list(statements_in(routine.body))
    pipes = {x.pipe for x in inside} | {x.before for x in inside if isinstance(x, Sync)}
    body, _ = _Synchroniser(pipes, orders_vectors).block(routine.body, frozenset())
    return replace(routine, body=body)


class _Synchroniser:
    def __init__(self, pipes: set[Pipe], orders_vectors: bool) -> None:
        self._pipes = pipes
        self._unordered = set() if orders_vectors else {Pipe.VECTOR}
        self._left: list[_Pending] = []  # for each open loop, what is pending where it ends early
        self._is_among_loads = False  # inside a statement whose loads need no wait of their own

    def block(self, body: Body, pending: _Pending) -> tuple[Body, _Pending]:
        done: list[Statement] = []
        loaded: set[tuple[str, Pipe]] = set()  # by the loads just before

        def wait(hazards: Iterable[_Access]) -> None:
            nonlocal pending
            for hazard in sorted(
                hazards, key=lambda x: (x.pipe is x.waiter, x.pipe.value, x.waiter.value)
            ):
                if hazard in pending:
                    done.append(sync := Sync(hazard.pipe, hazard.waiter))
                    pending = _after(sync, pending)

        for at, statement in enumerate((*body, None)):
            copied = _loaded(statement)
            if isinstance(statement, Mmad):  # first, so that it need not wait for the last one too
                wait(_hazards(statement, pending))
            if not (copied or self._is_among_loads or isinstance(statement, Flip)):
                wait(x for x in pending if (x.buffer, x.waiter) in loaded and x.is_of_other_half)
                loaded = set()
            if statement is None:
                break
            loaded |= copied
            stored = _stored(statement)
            wait(
                x for x in pending if (x.buffer, x.pipe, x.waiter) in stored and x.is_of_other_half
            )
            wait(_hazards(statement, pending))
            outside = self._is_among_loads
            self._is_among_loads |= bool(copied) or _comes_before_loads(statement, body[at + 1 :])
            statement, pending = self._through(statement, pending)
            self._is_among_loads = outside
            done.append(statement)
        return tuple(done), pending

    def _through(self, statement: Statement, pending: _Pending) -> tuple[Statement, _Pending]:
        match statement:
            case If(body=body):
                body, after = self.block(body, pending)
                return replace(statement, body=body), pending | after
            case Leave():
                self._left[-1] |= pending
                return statement, frozenset()
            case For():
                self._left.append(frozenset())
                while True:
                    body, after = self.block(statement.body, pending)
                    if after <= pending:
                        return replace(statement, body=body), pending | self._left.pop()
                    pending |= after
            case Flip(buffer):
                return statement, frozenset(
                    x._replace(is_of_other_half=not x.is_of_other_half) if x.buffer == buffer else x
                    for x in pending
                )
            case Drain():
                return statement, frozenset()
            case Sync():
                return statement, _after(statement, pending)
        pipe = statement.pipe
        waiters = [each for each in self._pipes if each is not pipe or pipe in self._unordered]
        own = [(x, False) for x in statement.read] + [(x, True) for x in statement.written]
        made = (
            _Access(x.buffer, is_write, pipe, waiter) for x, is_write in own for waiter in waiters
        )
        return statement, pending.union(made)


def _loaded(statement: Statement | None) -> set[tuple[str, Pipe]]:
    """Each buffer that it fills ahead of its use, and the pipe that does."""
    copies = _copies(statement, (Load, Fetch, Feed, FeedBias))
    return {(view.buffer, each.pipe) for each in copies for view in each.written}


def _comes_before_loads(statement: Statement, later: Body) -> bool:
    """Of a branch, such as one that loads what stays. Its wait would hold up the loads after it."""
    if not isinstance(statement, If) or not any(_copies(each, (Load,)) for each in later):
        return False
    return not any(isinstance(x, For) and x.is_tiled for x in statements_in(statement.body))


def _stored(statement: Statement | None) -> set[tuple[str, Pipe, Pipe]]:
    """Each buffer that it empties, the pipe that does, and the one that will fill it again."""
    match statement:
        case Fixpipe(source=sums) | If(body=(Fixpipe(source=sums),)):
            return {(sums.buffer, Pipe.FIX, Pipe.CUBE)}
    return {(x.read[0].buffer, x.pipe, Pipe.VECTOR) for x in _copies(statement, (Store,))}


def _copies(statement: Statement | None, kinds: tuple[type[Statement], ...]) -> list[Statement]:
    """Itself if it is such a copy, or those of a plain loop of them, or of a branch of fetches."""
    inside = list(statements_in([statement] if statement else []))
    copies = [each for each in inside if isinstance(each, kinds)]
    pipes = {each.pipe for each in inside} - {Pipe.SCALAR}
    is_optional = isinstance(statement, If) and not all(isinstance(x, Fetch) for x in copies)
    return [] if is_optional or len(pipes) > 1 else copies


def _hazards(statement: Statement, pending: _Pending) -> Iterator[_Access]:
    """Of a loop, those of all its statements, so that the wait is before it, not in each turn."""
    inside = list(statements_in([statement])) if isinstance(statement, For) else [statement]
    flipped = {each.buffer for each in inside if isinstance(each, Flip)}
    # A bias is fed in one turn only, and a wait before the loop would hold up the others.
    for each in (x for x in inside if x is statement or not isinstance(x, FeedBias)):
        written, read = ({view.buffer for view in x} - flipped for x in (each.written, each.read))
        for access in pending:
            is_shared = access.buffer in written or (access.is_write and access.buffer in read)
            if is_shared and access.waiter is each.pipe and not access.is_of_other_half:
                yield access


def _after(sync: Sync, pending: _Pending) -> _Pending:
    """`sync.after` has now waited for `sync.before`, and for all that it had waited for."""

    own = [access for access in pending if access.waiter is sync.after]
    return pending.difference(
        x for x in own if x.pipe is sync.before or x._replace(waiter=sync.before) not in pending
    )
