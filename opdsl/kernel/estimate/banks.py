"""How the banks of the unified buffer hold up a vector call."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable

_BANK_BLOCKS = 2048
_CLASH = 0.8  # cycles, where one bank is both read and written
_Cells = tuple[int, int, int, int]  # a bank, the first group, how many, and the step


def fetching_cycles(operands: Iterable[tuple[int, int, int]], groups: int) -> float:
    """For each repeat. Of the result and each source: its first block, how many, and its step."""
    own = ((at // _BANK_BLOCKS, at % groups, n, step % groups) for at, n, step in operands)
    return _cycles(tuple(own), groups)


@functools.lru_cache(maxsize=1 << 12)
def _cycles(operands: tuple[_Cells, ...], groups: int) -> float:
    """In a cycle a group gives one block. A result is written one repeat later."""

    def cells(operand: _Cells, repeat: int) -> list[tuple[int, int]]:
        bank, first, blocks, step = operand
        return [(bank, (first + repeat * step + at) % groups) for at in range(blocks)]

    cycles, period = 0.0, groups // math.gcd(groups, *(step for *_, step in operands))
    for repeat in range(period):
        read = [cell for source in operands[1:] for cell in cells(source, repeat + 1)]
        most = max(Counter(group for _, group in read).values(), default=1)
        clashes = most == 1 and groups > 8 and not {*read}.isdisjoint(cells(operands[0], repeat))
        cycles += most + _CLASH * clashes
    return cycles / period
