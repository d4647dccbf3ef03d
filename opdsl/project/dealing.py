"""How the host's `Deal` shares the cores among the members of tensor lists."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

_TOO_FEW_TO_SHARE = 8192  # elements


def dealt(
    work: Sequence[float], cores: int, plan: Callable[[int, int], int]
) -> Iterator[tuple[int, int]]:
    """Each member and its first core. `plan` gives how many of some cores a member takes."""
    unshared, loads, kept = sum(work), [0.0] * cores, _cores_for_small(work, cores)
    even, next_core = unshared / cores, kept
    for at in sorted(range(len(work)), key=lambda at: -work[at]):
        idlest = min(range(kept or cores), key=loads.__getitem__)
        room = even if kept else 1.1 * unshared / cores + _TOO_FEW_TO_SHARE - loads[idlest]
        if (taken := plan(at, 1 if work[at] <= room else cores - kept)) > 1:
            yield at, next_core
            next_core, unshared = kept or (next_core + taken) % cores, unshared - work[at]
        else:
            yield at, idlest
            loads[idlest] += work[at]


def _cores_for_small(work: Sequence[float], cores: int) -> int:
    whole = sum(work)
    small = [each for each in work if each <= whole / cores]
    if not sum(small):
        return 0
    kept, large = math.ceil(sum(small) / whole * cores), whole - sum(small)
    helps = kept < cores and large / (cores - kept) < large / cores + max(small)
    return kept if helps and whole / cores > _TOO_FEW_TO_SHARE and kept <= cores // 8 else 0
