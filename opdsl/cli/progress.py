"""A progress bar that appears only on a terminal, and only once a run has proved long."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE_SECONDS = 0.7
_REDRAW_SECONDS = 0.1


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share of the work that is done."""
    bar: Progress | None = None
    due = time.monotonic() + PATIENCE_SECONDS
    is_watched = sys.stderr.isatty()

    def show(share: float) -> None:
        nonlocal bar, due
        if not is_watched or time.monotonic() < due or (share >= 1 and bar is None):
            return
        bar = bar or _new_bar(label)
        bar.update(bar.task_ids[0], completed=share)
        bar.start()
        bar.refresh()
        due = time.monotonic() + _REDRAW_SECONDS

    try:
        yield show
    finally:
        if bar:
            bar.stop()


def _new_bar(label: str) -> Progress:
    from rich.console import Console
    from rich.progress import Progress

    # Refreshing itself would take a thread, and a process with threads is not forked.
    bar = Progress(console=Console(stderr=True), transient=True, auto_refresh=False)
    bar.add_task(label, total=1)
    return bar
