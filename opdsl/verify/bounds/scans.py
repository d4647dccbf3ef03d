"""Running sums and extremes along lines that come a part at a time."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from opdsl.numerics.dtypes import Array


@dataclass
class Scans:
    """Each has a name, and goes on from where it stopped in the part before."""

    _last: dict[str, Array] = field(default_factory=dict)

    def copy(self) -> Scans:
        return Scans(dict(self._last))

    def of(self, name: str, values: Array, step: np.ufunc = np.add) -> Array:
        """Along the last axis."""
        running = values.copy()
        if name in self._last:
            running[..., :1] = step(self._last[name], running[..., :1])
        step.accumulate(running, -1, out=running)
        self._last[name] = running[..., -1:].copy()
        return running
