"""Blocks: boxes of indices in a tensor whose sizes are known."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

Block: TypeAlias = tuple[slice, ...]  # each slice has a start and a stop inside its axis, no step
Sizes: TypeAlias = tuple[int, ...]

# Starting a run of random bits or of file data costs about as much as this many elements do.
RUN_COST = 1024


def whole(shape: Iterable[int]) -> Block:
    return tuple([slice(0, size) for size in shape])


def extents(block: Block) -> Sizes:
    return tuple([part.stop - part.start for part in block])


def volume(block: Block) -> int:
    return math.prod(extents(block))


def clipped(start: int, stop: int, size: int) -> slice:
    return slice(min(max(start, 0), size), min(max(stop, 0), size))


def aligned(part: slice, step: int, size: int) -> slice:
    """`part`, widened to multiples of `step`."""
    return clipped(part.start - part.start % step, part.stop + -part.stop % step, size)


def relative(inner: Block, outer: Block) -> Block:
    """Where `inner` lies in an array that holds just `outer`."""
    pairs = zip(inner, outer, strict=True)
    return tuple([slice(a.start - b.start, a.stop - b.start) for a, b in pairs])


def contains(outer: Block, inner: Block) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, inner, strict=True))


def hull(first: Block, second: Block) -> Block:
    pairs = zip(first, second, strict=True)
    return tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)


def spanning(block: Block, axes: Container[int], shape: Sequence[int]) -> Block:
    """`block`, with all of each of `axes`."""
    return tuple(slice(0, shape[axis]) if axis in axes else part for axis, part in enumerate(block))


def unbroadcast(block: Block, shape: Sequence[int]) -> Block:
    """The part of a tensor of this shape that broadcasts to `block`."""
    parts = zip(block[len(block) - len(shape) :], shape, strict=True)
    return tuple([slice(0, 1) if size == 1 else part for part, size in parts])


def flat_span(block: Block, shape: Sequence[int]) -> slice:
    """The row-major places from a block's first element to its last."""
    first = last = 0
    for part, size in zip(block, shape, strict=True):
        first, last = first * size + part.start, last * size + part.stop - 1
    return slice(first, last + 1)


def around(span: slice, shape: Sequence[int]) -> Block:
    """The smallest block that has these row-major places. It is a single run."""
    block: list[slice] = []
    for axis, size in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        first, last = span.start // stride % size, (span.stop - 1) // stride % size
        block.append(slice(first, last + 1))
        if first != last:
            break
    return (*block, *whole(shape[len(block) :]))


def _last_cut(block: Block, shape: Sequence[int]) -> int:
    return max((axis for axis, n in enumerate(extents(block)) if n < shape[axis]), default=0)


def run_count(block: Block, shape: Sequence[int]) -> int:
    return volume(block[: _last_cut(block, shape)])


def runs(block: Block, shape: Sequence[int]) -> tuple[list[int], int]:
    """A block as runs of neighbours in row-major order: where each starts, and their length."""
    cut, first = _last_cut(block, shape), flat_span(block, shape).start
    strides = [math.prod(shape[axis + 1 :]) for axis in range(cut)]
    steps = [range(0, n * step, step) for n, step in zip(extents(block), strides, strict=False)]
    return [sum(offsets, first) for offsets in itertools.product(*steps)], volume(block[cut:])


def bridged(block: Block, shape: Sequence[int]) -> Block:
    """`block`, with the gaps between its runs that are cheaper to read than to skip."""
    while run_count(block, shape) > 1:
        cut = _last_cut(block, shape)
        if math.prod(shape[cut:]) - volume(block[cut:]) > RUN_COST:
            break
        block = spanning(block, [cut], shape)
    return block


@dataclass(frozen=True)
class Tiling:
    """A tensor cut into blocks of the extents `tile`, which are numbered in row-major order."""

    shape: Sizes
    tile: Sizes

    @staticmethod
    def in_runs(shape: Sizes, most: int) -> Tiling:
        """Blocks of `most` elements or fewer, each of which follows the one before it."""
        strides = [math.prod(shape[axis + 1 :]) or 1 for axis in range(len(shape))]
        tile = (max(1, min(size, most // step)) for size, step in zip(shape, strides, strict=True))
        return Tiling(shape, tuple(tile))

    @property
    def counts(self) -> Sizes:
        return tuple(-(-size // step) for size, step in zip(self.shape, self.tile, strict=True))

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    def block(self, number: int) -> Block:
        block = []
        for size, step in zip(self.shape[::-1], self.tile[::-1], strict=True):
            number, place = divmod(number, -(-size // step))
            block.append(slice(place * step, min(place * step + step, size)))
        return tuple(block[::-1])

    def blocks(self) -> Iterable[Block]:
        return map(self.block, range(self.count))

    def numbers_in(self, block: Block) -> list[int]:
        """Of the blocks that overlap this one, in order."""
        numbers = [0]
        for part, step, count in zip(block, self.tile, self.counts, strict=True):
            places = range(part.start // step, -(-part.stop // step))
            numbers = [number * count + place for number in numbers for place in places]
        return numbers
