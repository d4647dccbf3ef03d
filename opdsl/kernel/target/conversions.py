"""The `Cast` instructions that each chip has, and chains of them that round as one cast does."""

from __future__ import annotations

import functools
from collections import deque

from opdsl.kernel.target.chips import Arch
from opdsl.numerics.dtypes import BF16, BY_SPELLING, F16, F32, HIF8, I4, I64, DType
from opdsl.numerics.rounding import Rounding

# NONE rounds to nearest even where it rounds at all.
_FIVE = "RINT FLOOR CEIL ROUND TRUNC"
_COMMON = [
    ("f16", "f32", "NONE"),
    ("i8 u8", "f16", "NONE"),
    ("i32", "i16", "NONE"),
    ("f32 f16", "i32", _FIVE),
]
_OF_EARLY_CHIPS = [
    ("f32", "f16", "NONE ODD"),
    ("f16", "i16", "RINT"),
    ("f16", "i8 u8", "NONE FLOOR CEIL ROUND TRUNC"),
    ("f16", "i4", "NONE"),
    ("i32", "f32", "NONE"),
    ("i16", "f16", "NONE"),
]
_OF_LATER_CHIPS = [
    ("f32", "f16", f"{_FIVE} ODD"),
    ("f32", "bf16 i16 i64", _FIVE),
    ("f16", "i16 i8 u8 i4", _FIVE),
    ("bf16", "i32", _FIVE),
    ("i32 i64", "f32", _FIVE),
    ("i16", "f16", _FIVE),
    ("bf16 i16", "f32", "NONE"),
    ("i4", "f16", "NONE"),
    ("i32", "i64", "NONE"),
    ("i64", "i32", "NONE"),
]
_WITH_FP8 = [
    ("f16", "bf16", _FIVE),
    ("bf16", "f16 f4e2m1 f4e1m2", _FIVE),
    ("f4e2m1 f4e1m2", "bf16", "NONE"),
    ("f32", "f8e4m3 f8e5m2", "RINT"),
    ("f32 f16", "hif8", "ROUND"),
    ("f8e4m3 f8e5m2 hif8", "f32", "NONE"),
    ("u8 i32 u32", "u16", "NONE"),
    ("u8 i16 u16", "u32", "NONE"),
    ("u16 u32", "u8", "NONE"),
    ("u32", "i16", "NONE"),
]

Route = tuple[tuple[DType, str], ...]  # each instruction's result and mode
_Traits = tuple[bool, bool, frozenset[DType]]  # all of a chip that decides its casts


def instructions(arch: Arch) -> dict[tuple[DType, DType], list[str]]:
    """The modes of each pair of source and result."""
    return _instructions(*_traits(arch))


def usual_rounding(dtype: DType) -> Rounding:
    """One by which any chip that casts to the dtype at all can do so."""
    return Rounding.ROUND if dtype is HIF8 else Rounding.RINT


def _traits(arch: Arch) -> _Traits:
    has = {BF16: arch.has_bf16, I4: arch.casts_i4, I64: arch.casts_i64}
    lacking = frozenset(dtype for dtype, is_there in has.items() if not is_there)
    return arch.has_all_cast_modes, arch.has_fp8, lacking


@functools.cache
def _instructions(
    has_all_modes: bool, has_fp8: bool, lacking: frozenset[DType]
) -> dict[tuple[DType, DType], list[str]]:
    rows = _COMMON + (_OF_LATER_CHIPS if has_all_modes else _OF_EARLY_CHIPS) + _WITH_FP8 * has_fp8
    return {
        pair: modes.split()
        for sources, results, modes in rows
        for source in sources.split()
        for result in results.split()
        if lacking.isdisjoint(pair := (BY_SPELLING[source], BY_SPELLING[result]))
    }


def route(source: DType, target: DType, rounding: Rounding, arch: Arch) -> Route | None:
    """The shortest chain that rounds once, and overflows, as a cast to `target` does."""
    return _route(source, target, rounding, _traits(arch))


@functools.cache
def _route(source: DType, target: DType, rounding: Rounding, traits: _Traits) -> Route | None:
    table = _instructions(*traits)
    # What holds the value, the dtype that the value is known to belong to, and the way there.
    pending: deque[tuple[DType, DType, Route]] = deque([(source, source, ())])
    seen = {(source, source)}
    while pending:
        holder, value, way = pending.popleft()
        if holder is target:
            return way
        for (start, result), modes in table.items():
            step = _step(value, result, modes, target, rounding) if start is holder else None
            if step and (result, step[0]) not in seen:
                seen.add((result, step[0]))
                pending.append((result, step[0], (*way, (result, step[1]))))
    return None


def _step(
    value: DType, result: DType, modes: list[str], target: DType, rounding: Rounding
) -> tuple[DType, str] | None:
    """How to go to `result` without spoiling the cast, and the dtype of the value after that."""
    if result.holds(value) or (value.is_integer and _has_integers(result, value, target)):
        return value, modes[0]
    if result is target or (target.is_integer and result.is_integer and result.holds(target)):
        wanted = ["RINT", "NONE"] if rounding is Rounding.RINT else [rounding.name]
        mode = next((mode for mode in wanted if mode in modes), None)
        return (result, mode) if mode else None
    if (value, result) == (F32, F16) and target.is_integer and target.bits <= 8:
        return result, "ODD"  # with three bits to spare, a second rounding is still right
    return None


def _has_integers(holder: DType, value: DType, target: DType) -> bool:
    """Whether `holder` is exact for each integer of `value` that `target` will not saturate."""
    reach = 2 << holder.mantissa_bits
    low, high = (-reach, reach) if holder.is_float else (holder.min, holder.max)
    low, high = max(low, holder.min), min(high, holder.max)
    return low <= max(value.min, target.min) and min(value.max, target.max) <= high
