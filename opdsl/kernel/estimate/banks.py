"""How the banks of the unified buffer hold up a vector call."""

from __future__ import annotations

import functools
from collections import Counter

_BANK_BLOCKS, _SAMPLED_REPEATS = 2048, 4
_CLASH = 0.8  # cycles, where one bank is both read and written


def fetching_cycles(operands: list[tuple[int, int]], groups: int) -> float:
    """For each repeat. Of the result and each source: its first block, and those in a repeat."""
    return _cycles(tuple((at // _BANK_BLOCKS, at % groups, n) for at, n in operands), groups)


@functools.lru_cache(maxsize=1 << 12)
def _cycles(operands: tuple[tuple[int, int, int], ...], groups: int) -> float:
    """In a cycle a group gives one block. A result is written one repeat later."""

    def cells(operand: tuple[int, int, int], repeat: int) -> list[tuple[int, int]]:
        bank, first, blocks = operand
        return [(bank, (first + repeat * blocks + at) % groups) for at in range(blocks)]

    cycles = 0.0
    for repeat in range(_SAMPLED_REPEATS):
        read = [cell for source in operands[1:] for cell in cells(source, repeat + 1)]
        most = max(Counter(group for _, group in read).values(), default=1)
        clashes = most == 1 and groups > 8 and not {*read}.isdisjoint(cells(operands[0], repeat))
        cycles += most + _CLASH * clashes
    return cycles / _SAMPLED_REPEATS
