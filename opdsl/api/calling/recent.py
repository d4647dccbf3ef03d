"""What the latest calls worked out, for those that repeat their shapes and settings."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_MOST_KEPT = 8
_Kept = TypeVar("_Kept")


class Recent(Generic[_Kept]):
    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}  # the latest is last
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], _Kept]) -> _Kept:
        with self._lock:
            self._kept[key] = self._kept.pop(key) if key in self._kept else make()
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
            return self._kept[key]
