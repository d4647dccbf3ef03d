"""Passes over a plan's instructions, which spare it work and arrays and change no result."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from opdsl.golden.instructions import Code, Instruction, Readers, prune
from opdsl.golden.native.fusing import fuse
from opdsl.ir.primitives.elementwise import Where
from opdsl.ir.primitives.movement import Reshape, Slice, Transpose
from opdsl.numerics.copies import copied, row_major
from opdsl.numerics.dtypes import Array

_REORDERING = Reshape | Transpose
_FEWEST_TO_TUNE, _FEWEST_TO_SKIP = 1 << 12, 1 << 15  # elements
_NEUTRAL: dict[object, int] = {np.multiply: 1, np.divide: 1, np.subtract: 0}
_SHORT_RUN = 64  # elements
_GUARDED = 4  # elements for each of a guard's

_Branch: TypeAlias = tuple[int, int]  # the place of a `where`, and which operand


def tune(code: Code, results: Sequence[int], owns_results: bool, is_native: bool) -> list[int]:
    """Changes `code`, and gives the new places of the results."""
    readers = prune(code, results)
    if is_native:
        fuse(code, readers, apart=_guards(code, readers))
        readers = prune(code, results)
    if any(each.size >= _FEWEST_TO_TUNE for each in code):
        for place, each in enumerate(code):
            if each.applies(Slice) and _is_worth_packing(each, readers[place]):
                _pack(each)
        _reuse_arrays(code, readers)
        _skip_unchosen(code, readers)
    if not owns_results:
        return list(results)
    for place in results:
        is_own = code[place].is_new and all(
            results.count(place) == 1 if at == len(readers) else code[at].is_new
            for at in readers[place]
        )
        code.append(Instruction(row_major if is_own else copied, (place,)))
    return list(range(len(code) - len(results), len(code)))


def last_reads(code: Code, results: Sequence[int]) -> dict[int, list[int]]:
    """For each instruction, the values that nothing reads after it."""
    last = {read: place for place, each in enumerate(code) for read in each.reads}
    spent = defaultdict(list)
    for read, place in last.items():
        if code[read].compute and read not in results:
            spent[place].append(read)
    return spent


def _is_worth_packing(each: Instruction, readers: Sequence[int]) -> bool:
    """NumPy is slow on the short runs that a slice of the last axis leaves."""
    is_cut = each.node is not None and each.node.shape[-1] != each.node.operands[0].shape[-1]
    return is_cut and len(readers) > 1 and each.shape[-1] <= _SHORT_RUN < each.size


def _pack(instruction: Instruction) -> None:
    if sliced := instruction.compute:
        instruction.compute, instruction.is_new = (lambda x: sliced(x).copy()), True


def _reuse_arrays(code: Code, readers: Readers) -> None:
    """A result is written over an operand that is dead, and of which no view was taken."""

    def is_free(read: int, place: int) -> bool:
        *earlier, last = readers[read]
        return code[read].is_new and last == place and all(code[at].is_new for at in earlier)

    for place, each in enumerate(code):
        if each.keeps_elements or each.applies(_REORDERING):
            each.is_new = is_free(each.reads[0], place)
        if not (isinstance(compute := each.compute, np.ufunc) and each.node):
            continue
        free = [
            at
            for at, read in enumerate(each.reads)
            if code[read].shape == each.shape
            and each.node.operands[at].dtype is each.node.dtype
            and is_free(read, place)
        ]
        if free:
            each.compute = _written_over(compute, free[0])
        x, other = code[each.reads[0]], code[each.reads[-1]]
        may_be_neutral = compute in _NEUTRAL and x.shape == each.shape != other.shape
        if may_be_neutral and x.size >= max(_FEWEST_TO_SKIP, 8 * other.size):
            each.compute = functools.partial(_unless_neutral, each.compute, _NEUTRAL[compute])
            each.is_new = 0 in free


def _written_over(compute: np.ufunc, at: int) -> Callable[..., Any]:
    return lambda *operands: compute(*operands, out=operands[at])


def _unless_neutral(compute: Any, neutral: int, x: Array, other: Array) -> Any:
    """A guard often scales every row by 1, or takes 0 off it."""
    if np.count_nonzero(other != neutral) or np.count_nonzero(np.signbit(other)):
        return compute(x, other)
    return x


def _sides(code: Code, readers: Readers) -> dict[_Branch, list[int]]:
    """The steps that only one side of a `where` needs."""
    branches: dict[int, _Branch] = {}

    wheres = {place for place, each in enumerate(code) if each.applies(Where)}

    def branch_of(read: int, place: int) -> _Branch | None:
        if place in branches or place not in wheres:
            return branches.get(place)
        reads = code[place].reads
        return (place, reads.index(read)) if reads.count(read) == 1 and reads[0] < read else None

    members: dict[_Branch, list[int]] = defaultdict(list)
    for place in reversed(range(max(wheres, default=0))):
        found = {branch_of(place, reader) for reader in readers[place]}
        if len(found) == 1 and (branch := found.pop()) and not code[place].may_fail:
            condition = code[branch[0]].reads[0]
            if code[place].compute and condition < place:
                branches[place] = branch
                members[branch].append(place)
    return members


def _guards(code: Code, readers: Readers) -> set[int]:
    """Each `where` whose few conditions may spare much work."""
    return {
        place
        for (place, _), places in _sides(code, readers).items()
        if (condition := code[code[place].reads[0]]).compute
        and any(code[x].size >= _GUARDED * condition.size for at in places for x in code[at].reads)
    }


def _skip_unchosen(code: Code, readers: Readers) -> None:
    """What only one side of a `where` needs is left out if no element takes that side."""
    for (place, side), places in _sides(code, readers).items():
        condition = code[place].reads[0]
        work = sum(code[read].size for at in places for read in code[at].reads)
        if code[condition].size and work >= max(
            _FEWEST_TO_SKIP, len(places) * code[condition].size
        ):
            for at in places:
                code[at].compute = functools.partial(_if_chosen, code[at].compute, side == 1)
                code[at].reads = (condition, *code[at].reads)
            code[place].compute = functools.partial(_chosen, replace(code[place]))


def _if_chosen(compute: Any, side: bool, condition: Array, *operands: Array) -> Any:
    is_chosen = np.count_nonzero(condition) != (0 if side else condition.size)
    return compute(*operands) if is_chosen else None


def _chosen(where: Instruction, condition: Array, *sides: Array | None) -> Any:
    taken = [side for side in sides if side is not None]
    if len(taken) == 2 and where.compute:
        return where.compute(condition, *sides)
    result = np.broadcast_to(taken[0], where.shape)
    return result.copy() if where.is_new else result
