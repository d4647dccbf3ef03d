"""What a plan is made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from opdsl.ir.blocks import Sizes
from opdsl.ir.nodes import Node
from opdsl.numerics.dtypes import Array, DType


@dataclass(slots=True)
class Instruction:
    """It makes one value, which later ones read by the instruction's place in the code."""

    compute: Callable[..., Any] | None = None
    reads: tuple[int, ...] = ()
    shape: Sizes = ()
    node: Node | None = None  # if it is that node's step
    is_new: bool = False  # the value shares no memory with what it read
    constant: Array | None = None  # in place of `compute`
    keeps_elements: bool = False  # the value is its one operand, in any order, or a new array
    dtype: DType | None = None  # if the value is an array
    may_fail: bool = False  # so it must run, even if nothing reads it
    settles_nans: bool = False  # it must give the one NaN, as its `compute` does

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def applies(self, kinds: Any) -> bool:
        return self.node is not None and isinstance(self.node.primitive, kinds)


Code: TypeAlias = list[Instruction]
Readers: TypeAlias = Sequence[Sequence[int]]  # for each place, in order


def prune(code: Code, results: Sequence[int]) -> Readers:
    """Blanks what nothing reads. The results are read by the place after the last."""
    readers: list[list[int]] = [[] for _ in code]
    for read in set(results):
        readers[read].append(len(code))
    for place, each in reversed(list(enumerate(code))):
        if readers[place] or each.may_fail:
            for read in set(each.reads):
                readers[read].insert(0, place)
        else:
            code[place] = Instruction()
    return readers
