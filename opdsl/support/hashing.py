"""What a file of any size holds."""

from __future__ import annotations

import errno
import hashlib
import mmap
import os
from pathlib import Path

# A thread waits for the interpreter after each window, so they are few.
_WINDOW_BYTES = 32 << 20


def sha256_of(path: Path) -> str:
    digest, size = hashlib.sha256(), path.stat().st_size
    with path.open("rb") as file:
        for start in range(0, size, _WINDOW_BYTES):
            length = min(_WINDOW_BYTES, size - start)
            with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start) as window:
                digest.update(window)
    return digest.hexdigest()


def is_all_zero(path: Path) -> bool:
    """A file that is one hole is not read."""
    with path.open("rb", buffering=0) as file:
        try:
            file.seek(0, os.SEEK_DATA)
        except OSError as failure:
            if failure.errno == errno.ENXIO:
                return True
            raise
        return all(part == bytes(len(part)) for part in iter(lambda: file.read(1 << 20), b""))
