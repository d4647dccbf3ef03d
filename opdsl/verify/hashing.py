"""Hashes a golden while NumPy loads, and so imports nothing that needs it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, cast

from opdsl import hashing
from opdsl.errors import OpdslError
from opdsl.json_files import read_json

_ahead: dict[Path, Future[str]] = {}


def sha256_of(path: Path) -> str:
    return started.result() if (started := _ahead.pop(path, None)) else hashing.sha256_of(path)


@contextlib.contextmanager
def hashing_ahead(case: Path) -> Iterator[None]:
    """Starts on the first golden of a case. Whatever is wrong with it is reported in its turn."""
    with contextlib.suppress(OpdslError, OSError, ValueError, LookupError, TypeError, RuntimeError):
        if (manifest := case / "manifest.json").is_file():
            files = cast(Any, read_json(manifest))["files"]
            golden = case / next((file["path"] for file in files if file["role"] == "output"), "")
            if golden.is_file() and golden.resolve().is_relative_to(case.resolve()):
                future: Future[str] = Future()
                _ahead[golden] = future
                threading.Thread(target=_fulfil, args=(future, golden), daemon=True).start()
    try:
        yield
    finally:
        _ahead.clear()


def _fulfil(future: Future[str], path: Path) -> None:
    try:
        future.set_result(hashing.sha256_of(path))
    except Exception as failure:
        future.set_exception(failure)
