"""Refuses, before any work, what the memory or the disk cannot hold."""

from __future__ import annotations

import contextlib
import functools
import os
import resource
from collections.abc import Mapping
from pathlib import Path

from opdsl.support.errors import error, reporting_os_errors

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def memory_bytes() -> int:
    """The least of what the machine, its container and `ulimit -v` allow."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (own := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(own)
    for path in map(Path, _CONTAINER_LIMITS):
        with contextlib.suppress(OSError, ValueError):  # no container, or no limit
            limits.append(int(path.read_text()))
    return min(limits)


def check_memory(what: object, needed: int) -> None:
    """The system would rather kill the process than refuse it memory."""
    if needed > (available := memory_bytes()):
        raise error(
            f"{what} needs {needed >> 20} MiB at once, "
            f"and this process can have {available >> 20} MiB of memory"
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
            f"writing to {folder} takes at least {needed:,} bytes, and its disk has {free:,} free"
        )
