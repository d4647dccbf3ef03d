"""Refuses, before any work, what the memory or the disk cannot hold."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from pathlib import Path

from opdsl.errors import error, reporting_os_errors

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@functools.cache
def memory_bytes() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(physical, int(_CONTAINER_LIMIT.read_text()))
    except (OSError, ValueError):  # no container, or no limit
        return physical


def check_memory(what: object, needed: int) -> None:
    """The system would rather kill the process than refuse it memory."""
    if needed > (available := memory_bytes()):
        raise error(
            f"{what} needs {needed >> 20} MiB at once, "
            f"and this machine has {available >> 20} MiB of memory"
        )


def check_disk(folder: Path, sizes: Mapping[Path, int], replaces: bool) -> None:
    """`sizes` are of files under `folder`. If they replace others, those give back their room."""
    with reporting_os_errors(f"write to {folder}"):
        disk = os.statvfs(next(path for path in (folder, *folder.parents) if path.exists()))
        needed, free = sum(sizes.values()), disk.f_bavail * disk.f_frsize
        if needed > free and replaces:
            needed -= sum(path.stat().st_size for path in sizes if path.is_file())
    if needed > free and disk.f_blocks:  # some file systems report no size at all
        raise error(
            f"writing to {folder} takes {needed >> 20} MiB, and its disk has {free >> 20} MiB free"
        )
