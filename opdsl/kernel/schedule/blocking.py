"""The blocks that the host's `Blocker` chooses for a product, and those of the vendor's Matmul."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import fields
from typing import NamedTuple

from opdsl.ir.sizes import Size
from opdsl.kernel.target.chips import Arch
from opdsl.kernel.tile.cube import LARGEST_DOUBLED
from opdsl.kernel.tile.routines import CubeRoutine, Runs

MEETING_CYCLES, LONGEST_CALL = 1500, 3000
_PORT_SPEED, _LATENCY, _STEP_CYCLES, _ADDING_CYCLES = 128, 400, 100, 300
_PICK_CYCLES = 24
_LEAST_USES = 3  # of a kept tile that L1 has no room to double
MOST_PARTS, HALF_OF_L0, _ROOM_IN_L1 = 32, 32 * 1024, 448 * 1024
_BASE_HEIGHT, _BASE_WIDTH = 128, 256  # which the vendor advises


BLOCK_FIELDS = "height", "width", "step", "chunk", "keepsA", "keepsB", "parts", "depth"


class Blocks(NamedTuple):
    height: int = 0
    width: int = 0
    step: int = 0
    chunk: int = 0
    keeps_a: int = 0
    keeps_b: int = 0
    parts: int = 0
    depth: int = 0

    @property
    def variables(self) -> dict[str, int]:
        return {f"${name}": value for name, value in zip(BLOCK_FIELDS, self, strict=True)}


class BlockChoice(NamedTuple):
    blocks: Blocks = Blocks()
    cycles: float = math.inf
    jobs: int = 0
    cores: int = 0  # that have some


class BlockPins(NamedTuple):
    """What a schedule takes out of the host's hands. The host chooses whatever is 0."""

    height: int
    width: int
    step: int
    cores: int
    parts: int
    depth: int

    @staticmethod
    def of(routine: CubeRoutine) -> BlockPins:
        (height, width, step, _), pins = (x.pinned for x in routine.sizes), routine.pins
        return BlockPins(height, width, step, pins.cores, pins.parts, pins.depth)


class Load(NamedTuple):
    matrices: int
    rows: int
    columns: int
    terms: int
    taps: int
    operand_bits: int
    result_bits: int
    a: Runs
    b: Runs
    picked: int


class CubeRates(NamedTuple):
    l0c_bytes: int
    l0b_speed: float
    f32_fractal: float
    least_run: float
    between_runs: float
    l2_share: float

    @staticmethod
    def of(arch: Arch) -> CubeRates:
        assert arch.cube
        own = (getattr(arch.rates, name) for name in CubeRates._fields[1:])
        return CubeRates(arch.cube.l0c_kib * 1024, *own)

    def run_cycles(self, size: float) -> float:
        return max(self.least_run, self.between_runs + size / _PORT_SPEED)

    def fetch_cycles(self, runs: Runs, lines: int, terms: int, bits: int, picked: int = 0) -> float:
        if runs is Runs.STRIPS or not lines:
            return lines * terms * bits // 8 / _PORT_SPEED
        count, length = (lines, terms) if runs is Runs.TERMS else (terms, lines)
        return count * max(
            self.run_cycles(length * bits / 8), _PICK_CYCLES / picked if picked else 0
        )


class _Rules(NamedTuple):
    height_unit: int
    width_unit: int
    most: int
    rounds: int
    band: int
    added_run: int


class _Problem(NamedTuple):
    loads: tuple[Load, ...]
    rules: _Rules
    cores: int
    rates: CubeRates
    pins: BlockPins


def _ceil(value: int, step: int) -> int:
    return -(-value // step)


def _up(value: int, step: int) -> int:
    return _ceil(value, step) * step


def loads_of(routine: CubeRoutine, dims: Mapping[str, int]) -> list[Load]:
    sizes = ([getattr(each, x.name) for x in fields(each)] for each in routine.workloads)
    return [
        Load._make(x.evaluate(dims) if isinstance(x, Size) else x for x in own) for own in sizes
    ]


def best_blocks(
    routine: CubeRoutine, dims: Mapping[str, int], cores: int, rates: CubeRates
) -> BlockChoice:
    down, across, *_ = routine.sizes
    rules = _Rules(
        down.granule, across.granule, down.most, routine.rounds, routine.band, routine.added_run
    )
    loads, pins = tuple(loads_of(routine, dims)), BlockPins.of(routine)
    return _best(_Problem(loads, rules, min(pins.cores or cores, cores), rates, pins))


@functools.lru_cache(maxsize=256)
def _best(problem: _Problem) -> BlockChoice:
    loads, (height_unit, width_unit, most, rounds, band, _), cores, _, pins = problem
    first, last, best = loads[0], loads[-1], BlockChoice()
    tallest = min(_up(max(first.rows, 1), height_unit), pins.height or most)
    widest = min(_up(max(first.columns, last.columns, 1), width_unit), pins.width or most)
    for height in range(tallest, tallest - 1 if pins.height else 0, -height_unit):
        for width in range(widest, widest - 1 if pins.width else 0, -width_unit):
            blocks = first.matrices * _ceil(first.rows, height)
            blocks *= 1 if loads[1:] else _ceil(first.columns, width)
            most_parts = max(min(rounds * cores // blocks, MOST_PARTS), 1) if blocks else 1
            ways = [(0, 0, parts) for parts in range(1, most_parts + 1)]
            for way in ways + [(1, 0, 1), (0, 1, 1)] * (band > 0 and blocks > cores):
                choice = _priced(problem, Blocks(height, width, 0, 0, *way), blocks * way[-1])
                best = choice if choice.cycles < best.cycles else best
    if pins.parts and best.cycles == math.inf:  # there are too many blocks for so many parts
        return _best(problem._replace(pins=pins._replace(parts=0)))
    return best


def _priced(problem: _Problem, blocks: Blocks, jobs: int) -> BlockChoice:
    height, width, _, _, keeps_a, keeps_b, parts, _ = blocks
    loads, rules, cores, rates, pins = problem
    first, last, is_chain = loads[0], loads[-1], len(loads) > 1
    held = height * _up(last.terms, 64) * last.operand_bits // 8 if is_chain else 0
    step_bytes = min(HALF_OF_L0 // max(height, width) // 128 * 128, 512)
    depth = min(rates.l0c_bytes // (height * width * 4), 2)
    wanted = pins.step * first.operand_bits // 8
    if step_bytes < wanted or depth < pins.depth or pins.parts not in (0, parts):
        return BlockChoice()
    step_bytes, depth = wanted or step_bytes, min(depth, pins.depth or 2)
    step = step_bytes * 8 // first.operand_bits
    all_steps, kept = max(_ceil(first.terms, step), 1), keeps_a * height + keeps_b * width
    halves = 1 if kept * all_steps * step_bytes > LARGEST_DOUBLED else 2
    room = (_ROOM_IN_L1 - held) // (2 * step_bytes) - _ceil(kept * all_steps * halves, 2)
    steps, turns = min(room // (height + width - kept), 4), _ceil(jobs, cores)
    if steps < 1 or depth < 1 or (halves == 1 and turns < _LEAST_USES):
        return BlockChoice()
    own_steps = _ceil(all_steps, parts)
    steps = steps if is_chain else _ceil(own_steps, _ceil(own_steps, steps))
    run = _ceil(first.columns, width) if keeps_a else min(_ceil(first.rows, height), rules.band)
    copying = rates.fetch_cycles(
        first.a if keeps_a else first.b,
        kept,
        first.terms,
        first.operand_bits,
        keeps_b * first.picked,
    )
    run, later = max(run, 1), max(turns - 1, 0)
    renewals = later / run if halves == 2 else _ceil(later, run) * bool(run % (later + 1))
    keeping = (1 + renewals) * (_LATENCY + copying if kept else 0)
    job = ends = 0.0
    for at, each in enumerate(loads):
        bits = each.operand_bits
        terms = max(min(_ceil(each.terms, parts * step) * step, each.terms), 1)
        chunks = _ceil(terms, steps * step_bytes * 8 // bits)
        chunk = _ceil(terms, chunks)
        size, of_a, of_b = chunk * bits / 8, 0 if keeps_a or at else height, 0 if keeps_b else width
        fetching = rates.fetch_cycles(each.a, of_a, chunk, bits)
        fetching += rates.fetch_cycles(each.b, of_b, chunk, bits, each.picked)
        multiplying = size * height * width / 8192 * (rates.f32_fractal if bits == 32 else 1)
        feeding = size * (height / 256 + width / rates.l0b_speed)
        computing = max(multiplying, feeding + _STEP_CYCLES * math.ceil(size / step_bytes))
        pace = max(fetching, computing, (fetching + _LATENCY + computing) / 2)
        crowding = size * (of_a + of_b) / rates.l2_share / 4
        summing = each.taps * chunks * (pace + crowding)
        storing = height * rates.run_cycles(width * (32 if parts > 1 else each.result_bits) / 8)
        block = max(summing, storing) if depth == 2 else summing + storing
        job += (_ceil(each.columns, width) if is_chain else 1) * block
        ends = min(fetching, computing) + (min(summing, storing) if depth == 2 else 0)
    rows = jobs // parts * min(height, first.rows)
    if rules.added_run:
        rows = first.matrices * _ceil(first.rows * first.columns, rules.added_run)
    adding_up = 2 * MEETING_CYCLES + _ADDING_CYCLES * _ceil(rows, cores)
    cycles = turns * job + keeping + ends + (adding_up if parts > 1 else 0)
    blocks = blocks._replace(step=step, chunk=steps * step, depth=depth)
    return BlockChoice(blocks, cycles, jobs, min(cores, jobs))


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
    while step > unit and side * step * load.operand_bits // 8 > HALF_OF_L0:
        step = _up(step // 2, unit)
    jobs = load.matrices * _ceil(load.rows, height) * _ceil(load.columns, width)
    return BlockChoice(Blocks(height, width, step, step, parts=1, depth=2), 0, jobs)
