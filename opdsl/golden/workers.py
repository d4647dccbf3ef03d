"""`map` on several cores, for work that holds the GIL.

The workers are forks, which start with the checked specs in memory. A spawned process would have
to check them again, and would run the calling script a second time.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from ctypes import c_bool
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar, cast

from opdsl.support.errors import error

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_ITEMS_A_MESSAGE = 16
_FORK = multiprocessing.get_context("fork")
_worker: _Worker  # only in a worker's process


def forked_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    processes: int,
    on_reaching: Callable[[int], None] = lambda _: None,
    most_a_message: int = _MOST_ITEMS_A_MESSAGE,
) -> list[Result]:
    """The first error is raised. `on_reaching` is told how many items are done, from the first."""
    results = [function(item) for item in items[:1]]  # the workers inherit what it imports
    with contextlib.ExitStack() as cleanup:
        rest: Iterator[Result] = map(function, items[1:])
        with contextlib.suppress(OSError):  # out of processes or files: this one does the work
            if is_safe_to_fork():
                rest = _on_workers(function, items[1:], processes, most_a_message, cleanup)
        try:
            for result in rest:
                results.append(result)
                on_reaching(len(results))
        except BrokenProcessPool:
            hint = "if memory ran out, try a lower --jobs"
            raise error("a worker process ended before its work was done", hint=hint) from None
    return results


def is_safe_to_fork() -> bool:
    """Not if another thread may hold a lock, which the child would then wait for.

    OpenBLAS stops its threads for a fork and OpenMP does not, so only a trial shows what is left.
    """
    is_pooled = multiprocessing.current_process().daemon  # and so may have no children
    if sys.platform != "linux" or is_pooled or len(sys._current_frames()) > 1:
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of the threads that this looks for
        (trial := _FORK.Process()).start()
    trial.join()
    return len(list(Path("/proc/self/task").iterdir())) == 1


def _on_workers(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    processes: int,
    most_a_message: int,
    cleanup: contextlib.ExitStack,
) -> Iterator[Result]:
    others = set(multiprocessing.active_children())
    stopped = _FORK.RawValue(c_bool)  # an Event has a lock, which a killed worker may hold
    pool = ProcessPoolExecutor(processes, _FORK, _Worker, (function, items, stopped))

    @cleanup.callback
    def stop() -> None:
        stopped.value = True  # for the items that the pool has already handed out
        pool.shutdown(cancel_futures=True)
        for idle in set(multiprocessing.active_children()) - others:  # of a half-started pool
            idle.kill()
            idle.join()

    chunk = min(most_a_message, 1 + len(items) // (4 * processes))
    return pool.map(_do, range(len(items)), chunksize=chunk)


class _Worker:
    """The state of one worker's process. It inherits the items, so none need be pickled."""

    def __init__(
        self, function: Callable[[Any], Any], items: Sequence[Any], stopped: c_bool
    ) -> None:
        global _worker
        _worker, self._function, self._items, self._stopped = self, function, items, stopped
        # Ctrl-C stops an item. Between items it would print a traceback and break the pool.
        self._on_ctrl_c = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._parent = cast(BaseProcess, multiprocessing.parent_process())
        self._busy = threading.Lock()
        threading.Thread(target=self._end_with_parent, daemon=True).start()

    def do(self, place: int) -> Any:
        with self._busy:
            if self._stopped.value or os.getppid() != self._parent.pid:
                return None
            try:
                signal.signal(signal.SIGINT, self._on_ctrl_c)
                return self._function(self._items[place])
            except KeyboardInterrupt:
                self._stopped.value = True  # the parent may not say so before the next item starts
                raise
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _end_with_parent(self) -> None:
        """The workers of a pool whose parent is killed would wait for ever."""
        self._parent.join()
        with self._busy:
            os.kill(os.getpid(), signal.SIGKILL)


def _do(place: int) -> Any:
    return _worker.do(place)
