"""Hashes a case's files while NumPy loads, and so imports nothing that needs it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, cast

from opdsl.support import hashing
from opdsl.support.errors import OpdslError
from opdsl.support.json_files import read_json

_ahead: dict[Path, Future[str]] = {}


def sha256_of(path: Path) -> str:
    return started.result() if (started := _ahead.pop(path, None)) else hashing.sha256_of(path)


@contextlib.contextmanager
def hashing_ahead(case: Path) -> Iterator[None]:
    """Whatever is wrong with the case is reported in its turn."""
    with contextlib.suppress(OpdslError, OSError, ValueError, LookupError, TypeError, RuntimeError):
        if (manifest := case / "manifest.json").is_file():
            entries = cast(Any, read_json(manifest))["files"]
            paths = [case / entry["path"] for entry in entries if entry["role"] != "text"]
            futures = {
                path: Future[str]()
                for path in paths
                if path.is_file() and path.resolve().is_relative_to(case.resolve())
            }
            threading.Thread(target=_fulfil, args=[futures], daemon=True).start()
            _ahead.update(futures)
    try:
        yield
    finally:
        _ahead.clear()


def _fulfil(futures: Mapping[Path, Future[str]]) -> None:
    for path, future in futures.items():
        try:
            future.set_result(hashing.sha256_of(path))
        except Exception as failure:
            future.set_exception(failure)
