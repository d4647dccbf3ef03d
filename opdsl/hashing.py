"""The SHA-256 of a file of any size."""

from __future__ import annotations

import hashlib
import mmap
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
