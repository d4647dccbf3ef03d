"""Names that must differ from each other."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence


def distinct(
    names: Sequence[str], fold: Callable[[str], str] = str, beside: Iterable[str] = ()
) -> list[str]:
    """`names`, numbered where they repeat, or are among those that they stand `beside`."""
    seen, result = set(map(fold, beside)), []
    taken = seen | set(map(fold, names))
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        unique = next(n for n in numbered if fold(n) not in taken) if fold(name) in seen else name
        taken.add(fold(unique))
        seen.add(fold(name))
        result.append(unique)
    return result
