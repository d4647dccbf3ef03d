"""`map` on several cores, for work that holds the GIL.

A fork starts with the checked specs in memory, which a spawned process would have to rebuild, and
`multiprocessing` takes longer to import than ten small cases take to write.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Generic, NoReturn, TypeVar

from opdsl.support.errors import error

Item = TypeVar("Item")
Result = TypeVar("Result")


def forked_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    processes: int,
    on_reaching: Callable[[int], None] = lambda _: None,
) -> list[Result]:
    """Each process, this one too, takes the next item when it is free. The first error is raised.

    `on_reaching` is told how many items there are up to each that this process has finished.
    """
    with Path(__file__).open("rb", buffering=0) as counter:
        work = _Work(function, items, counter)
        children: dict[int, BinaryIO] = {}  # the pipe from each, by process id
        try:
            for count in work.done_here():
                on_reaching(count)
                if count == 1:  # the children inherit what the first item imports and caches
                    _fork_helpers(work, processes - 1, children)
            for pipe in children.values():
                work.outcomes |= _receive(pipe)
        finally:
            work.stop()  # a child finishes the item in hand
            for child, pipe in children.items():
                pipe.close()
                _reap(child)
    return work.results()


class _Work(Generic[Item, Result]):
    """Forks share the position of an open file, and move it atomically, so that is the counter."""

    def __init__(
        self, function: Callable[[Item], Result], items: Sequence[Item], counter: BinaryIO
    ) -> None:
        self._function, self._items, self._counter = function, items, counter
        self.outcomes: dict[int, Result | Exception] = {}

    def done_here(self) -> Iterator[int]:
        while (count := self._counter.seek(1, os.SEEK_CUR)) <= len(self._items):
            try:
                self.outcomes[count] = self._function(self._items[count - 1])
            except Exception as failure:
                self.outcomes[count] = failure
                return self.stop()
            yield count

    def stop(self) -> None:
        self._counter.seek(len(self._items))

    def results(self) -> list[Result]:
        results = []
        for _, outcome in sorted(self.outcomes.items()):
            if isinstance(outcome, Exception):
                raise outcome
            results.append(outcome)
        return results


def is_safe_to_fork() -> bool:
    """Not if another thread may hold a lock, which the child would then wait for.

    OpenBLAS stops its threads for a fork and OpenMP does not, so only a trial shows what is left.
    """
    if sys.platform != "linux" or len(sys._current_frames()) > 1:
        return False
    if not (child := _quiet_fork()):
        os._exit(0)
    _reap(child)
    return len(list(Path("/proc/self/task").iterdir())) == 1


def _fork_helpers(work: _Work[Any, Any], count: int, children: dict[int, BinaryIO]) -> None:
    parent = os.getpid()
    with contextlib.suppress(OSError):  # out of processes or files: the others do more
        for _ in range(count if is_safe_to_fork() else 0):
            reading, writing = os.pipe()
            with os.fdopen(writing, "wb") as to_parent, contextlib.ExitStack() as on_failure:
                from_child = on_failure.enter_context(os.fdopen(reading, "rb"))
                if not (child := _quiet_fork()):
                    _serve(work, parent, to_parent, [from_child, *children.values()])
                children[child] = from_child
                on_failure.pop_all()


def _quiet_fork() -> int:
    """Python's own check for threads comes after the fork, and can raise with the child running."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def _serve(
    work: _Work[Any, Any], parent: int, to_parent: BinaryIO, inherited: Iterable[BinaryIO]
) -> NoReturn:
    try:
        for pipe in inherited:
            pipe.close()
        for _ in work.done_here():
            if os.getppid() != parent:
                break
        to_parent.write(pickle.dumps(work.outcomes))
        to_parent.flush()
    finally:
        work.stop()
        os._exit(0)  # never back into the parent's stack


def _receive(pipe: BinaryIO) -> Any:
    try:
        return pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        hint = "if memory ran out, try a lower --jobs"
        raise error("a worker process ended before its cases were written", hint=hint) from None


def _reap(child: int) -> None:
    with contextlib.suppress(ChildProcessError):  # the host program may reap its children
        os.waitpid(child, 0)
