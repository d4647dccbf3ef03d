"""The blocks that the host's `Blocker` chooses for a product, and those of the vendor's Matmul."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import NamedTuple

from opdsl.kernel.tile.routines import CubeRoutine

MEETING_CYCLES = 3000
_MOST_PARTS, _HALF_OF_L0, _ROOM_IN_L1 = 32, 32 * 1024, 448 * 1024
_BASE_HEIGHT, _BASE_WIDTH = 128, 256  # which the vendor advises


class Blocks(NamedTuple):
    height: int = 0
    width: int = 0
    step: int = 0
    chunk: int = 0
    parts: int = 0
    depth: int = 0

    @property
    def variables(self) -> dict[str, int]:
        return {f"${name}": value for name, value in self._asdict().items()}


class BlockChoice(NamedTuple):
    blocks: Blocks = Blocks()
    cycles: float = math.inf
    jobs: int = 0


class Load(NamedTuple):
    matrices: int
    rows: int
    columns: int
    terms: int
    taps: int
    operand_bits: int
    result_bits: int


def _ceil(value: int, step: int) -> int:
    return -(-value // step)


def _up(value: int, step: int) -> int:
    return _ceil(value, step) * step


def loads_of(routine: CubeRoutine, dims: Mapping[str, int]) -> list[Load]:
    sizes = ([getattr(each, x.name) for x in fields(each)] for each in routine.workloads)
    return [Load(*(x if isinstance(x, int) else x.evaluate(dims) for x in own)) for own in sizes]


def best_blocks(
    routine: CubeRoutine, dims: Mapping[str, int], cores: int, l0c_bytes: int
) -> BlockChoice:
    loads, (down, across, *_) = loads_of(routine, dims), routine.sizes
    first, last, best = loads[0], loads[-1], BlockChoice()
    tallest = min(_up(max(first.rows, 1), down.granule), down.most)
    widest = min(_up(max(first.columns, last.columns, 1), across.granule), down.most)
    for height in range(tallest, 0, -down.granule):
        for width in range(widest, 0, -across.granule):
            jobs = first.matrices * _ceil(first.rows, height)
            jobs *= 1 if loads[1:] else _ceil(first.columns, width)
            most = max(min(cores // jobs, _MOST_PARTS), 1) if routine.may_split and jobs else 1
            for parts in range(1, most + 1):
                choice = _priced(loads, height, width, parts, jobs * parts, cores, l0c_bytes)
                best = choice if choice.cycles < best.cycles else best
    return best


def _priced(
    loads: list[Load], height: int, width: int, parts: int, jobs: int, cores: int, l0c_bytes: int
) -> BlockChoice:
    first, last, is_chain = loads[0], loads[-1], len(loads) > 1
    held = height * _up(last.terms, 64) * last.operand_bits // 8 if is_chain else 0
    step_bytes = min(_HALF_OF_L0 // max(height, width) // 128 * 128, 512)
    steps = min((_ROOM_IN_L1 - held) // (2 * (height + width) * step_bytes), 4)
    depth, step = min(l0c_bytes // (height * width * 4), 2), step_bytes * 8 // first.operand_bits
    if steps < 1 or depth < 1:
        return BlockChoice()
    job = 0.0
    for at, each in enumerate(loads):
        terms = min(_ceil(each.terms, parts * step) * step, each.terms)
        line_bytes = each.taps * terms * each.operand_bits / 8
        multiplying = line_bytes * (height * width / 8192 + 40 / step_bytes)
        fetching = line_bytes * (width if at else height + width) / 100
        storing = height * width * (32 if parts > 1 else each.result_bits) // 8 / 64
        summing = max(multiplying, fetching)
        block = 100 + (max(summing, storing) if depth == 2 else summing + storing)
        job += (_ceil(each.columns, width) if is_chain else 1) * block
    adding_up = 2 * MEETING_CYCLES + 300 * _ceil(jobs // parts * min(height, first.rows), cores)
    cycles = _ceil(jobs, cores) * job + (adding_up if parts > 1 else 0)
    return BlockChoice(Blocks(height, width, step, steps * step, parts, depth), cycles, jobs)


def library_blocks(load: Load, shares: int, most_height: int) -> BlockChoice:
    """The library's own tiling is not published. It is taken to give the cores even shares."""

    def share(size: int, parts: int) -> int:
        return min(_up(_ceil(size, parts), 16), size)

    grids = ((share(load.rows, shares // n), share(load.columns, n)) for n in range(1, shares + 1))
    rows, columns = min(grids, key=lambda x: (x[0] * x[1], x[0] + x[1]))
    height = _up(_ceil(rows, _ceil(rows, min(_BASE_HEIGHT, most_height))), 16)
    width = _up(_ceil(columns, _ceil(columns, _BASE_WIDTH)), 16)
    unit = 256 // load.operand_bits
    step, side = _up(load.terms, unit), max(min(_up(rows, 16), 128), min(_up(columns, 16), 256))
    while step > unit and side * step * load.operand_bits // 8 > _HALF_OF_L0:
        step = _up(step // 2, unit)
    jobs = load.matrices * _ceil(load.rows, height) * _ceil(load.columns, width)
    return BlockChoice(Blocks(height, width, step, step, 1, 2), 0, jobs)
