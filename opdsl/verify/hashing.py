"""Hashes of files. It imports no NumPy, so that a golden can be hashed while that loads."""

from __future__ import annotations

import contextlib
import hashlib
import json
import mmap
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

# A thread waits for the interpreter after each window, so they are few.
_WINDOW_BYTES = 32 << 20
_ahead: dict[Path, Future[str]] = {}


def sha256_of(path: Path) -> str:
    return started.result() if (started := _ahead.pop(path, None)) else _digest(path)


@contextlib.contextmanager
def hashing_ahead(case: Path) -> Iterator[None]:
    """Starts on the first golden of a case. Whatever is wrong with it is reported in its turn."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if (manifest := case / "manifest.json").is_file():
            files = json.loads(manifest.read_bytes())["files"]
            golden = case / next((file["path"] for file in files if file["role"] == "output"), "")
            if golden.is_file():
                future: Future[str] = Future()
                _ahead[golden] = future
                threading.Thread(target=_fulfil, args=(future, golden), daemon=True).start()
    try:
        yield
    finally:
        _ahead.clear()


def _fulfil(future: Future[str], path: Path) -> None:
    try:
        future.set_result(_digest(path))
    except Exception as failure:
        future.set_exception(failure)


def _digest(path: Path) -> str:
    digest, size = hashlib.sha256(), path.stat().st_size
    with path.open("rb") as file:
        for start in range(0, size, _WINDOW_BYTES):
            length = min(_WINDOW_BYTES, size - start)
            with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start) as window:
                digest.update(window)
    return digest.hexdigest()
