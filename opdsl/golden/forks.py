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
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, TypeVar

from opdsl.errors import error

Item = TypeVar("Item")
Result = TypeVar("Result")


def forked_map(
    function: Callable[[Item], Result], items: Sequence[Item], processes: int
) -> Generator[Result, None, None]:
    """Items are dealt out in turn, to this process too. Results and errors come in their order."""
    yield from map(function, items[:1])  # what it imports and caches, the children inherit
    items = items[1:]
    children: dict[int, BinaryIO] = {}  # the pipe from each, by process id
    try:
        with contextlib.suppress(OSError):  # out of processes or files: this one does their shares
            for share in range(1, processes) if is_safe_to_fork() else ():
                _fork(function, items[share::processes], children)
        pipes = dict(enumerate(children.values(), 1))
        for number, item in enumerate(items):
            pipe = pipes.get(number % processes)
            yield _receive(pipe) if pipe else function(item)
    finally:
        for pipe in children.values():
            pipe.close()  # a child finishes the item in hand, and then finds nobody to tell
        for child in children:
            _reap(child)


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


def _quiet_fork() -> int:
    """Python's own check for threads comes after the fork, and can raise with the child running."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def _reap(child: int) -> None:
    with contextlib.suppress(ChildProcessError):  # the host program may reap its children
        os.waitpid(child, 0)


def _fork(
    function: Callable[[Item], object], items: Sequence[Item], children: dict[int, BinaryIO]
) -> None:
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as to_parent, contextlib.ExitStack() as on_failure:
        from_child = on_failure.enter_context(os.fdopen(reading, "rb"))
        if not (child := _quiet_fork()):
            _serve(function, items, to_parent, [from_child, *children.values()])
        children[child] = from_child
        on_failure.pop_all()


def _serve(
    function: Callable[[Item], object],
    items: Sequence[Item],
    to_parent: BinaryIO,
    inherited: Sequence[BinaryIO],
) -> NoReturn:
    try:
        for pipe in inherited:
            pipe.close()
        for item in items:
            to_parent.write(pickle.dumps((function(item), None)))
            to_parent.flush()
    except BaseException as failure:
        to_parent.write(pickle.dumps((None, failure)))
        to_parent.flush()
    finally:
        os._exit(0)  # never back into the parent's stack


def _receive(pipe: BinaryIO) -> Any:
    try:
        result, failure = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        hint = "if memory ran out, try a lower --jobs"
        raise error("a worker process ended before its cases were written", hint=hint) from None
    if failure:
        raise failure
    return result
