"""Goldens that a wrong kernel would match too."""

from __future__ import annotations

import functools
import math

import numpy as np

from opdsl.golden.values import Blocks
from opdsl.ir.blocks import Tiling, whole
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.program import Port
from opdsl.numerics.dtypes import BOOL, Array, DType
from opdsl.support.results import WeakGolden

_SAMPLE_SIZE = 1 << 14
_MOST_READ_AT_ONCE = 1 << 20
_SAMPLED_RUNS = 128  # of a tensor with more elements than that
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MOSTLY = 0.6  # clear of the half that a causal mask fills
_FEWEST_BITS = 32  # fewer are all alike by chance too often
_FEWEST_SATURATED = 8


def weak_golden_in(port: Port, logical: Blocks) -> WeakGolden | None:
    if (size := math.prod(logical.shape)) <= 1:
        return None
    dtype, held = port.type.dtype, _sample(logical)
    if port.is_constant and np.unique(held).size == 1:
        return None
    numbers = dtype.decode(held)
    if numbers.dtype == np.float16:  # which NumPy compares an element at a time
        numbers = numbers.astype(np.float32)
    not_finite = int(np.count_nonzero(~np.isfinite(numbers))) / held.size
    saturated = _saturated_share(numbers, dtype)
    looks_constant = (held == held[0]).all()
    if max(not_finite, saturated) <= _MOSTLY and not looks_constant:
        return None  # as most are, and the graph costs more to read than the sample
    (value,) = expand([port.value])
    if not _reads_input(walk([value])):
        return None
    is_mask = _is_mask(value)
    if not is_mask and not_finite > _MOSTLY:
        return WeakGolden(port.name, "mostly NaN or Inf", not_finite)
    # A sample can miss the few ones of a sparse tensor, so the rest is read before this claim.
    is_constant = looks_constant and _is_all(logical, held[0])
    if is_constant and size * (1 if is_mask else dtype.bits) >= _FEWEST_BITS:
        return WeakGolden(port.name, "constant", 1.0)
    if not is_mask and saturated > _MOSTLY:
        return WeakGolden(port.name, "mostly saturated", saturated)
    return None


def _sample(logical: Blocks) -> Array:
    if math.prod(logical.shape) <= _MOST_READ_AT_ONCE:
        held = logical[whole(logical.shape)].reshape(-1)
        return held if held.size <= _SAMPLE_SIZE else held[_spread(_SAMPLE_SIZE, held.size)]
    runs = Tiling.in_runs(logical.shape, _SAMPLE_SIZE // _SAMPLED_RUNS)
    blocks = map(runs.block, _spread(_SAMPLED_RUNS, runs.count).tolist())
    return np.concatenate([logical[block].reshape(-1) for block in blocks])


@functools.lru_cache(maxsize=16)
def _spread(count: int, size: int) -> Array:
    """Evenly spread places, with no stride that could fall in step with the rows."""
    return (np.arange(count) * _GOLDEN_RATIO % 1 * size).astype(np.intp)


def _is_all(logical: Blocks, value: Array) -> bool:
    blocks = Tiling.in_runs(logical.shape, _MOST_READ_AT_ONCE).blocks()
    return all((logical[block] == value).all() for block in blocks)


def _reads_input(nodes: list[Node]) -> bool:
    return any(isinstance(node.primitive, Tensor) for node in nodes)


def _is_mask(value: Node) -> bool:
    """Whether the inputs reach it through bools alone, as they do a mask of 0 and 255 or -inf."""
    return value.dtype is BOOL or not _reads_input(
        walk([value], lambda node: [each for each in node.operands if each.dtype is not BOOL])
    )


def _saturated_share(numbers: Array, dtype: DType) -> float:
    """Among the values other than 0, which ReLU and an untouched surround give in plenty."""
    lowest, highest = np.array([dtype.min, dtype.max], numbers.dtype)
    at_limit = sum(int(np.count_nonzero(numbers == limit)) for limit in (lowest, highest) if limit)
    has_interior = dtype.bits > 2
    if not has_interior or at_limit < _FEWEST_SATURATED:
        return 0.0
    return at_limit / int(np.count_nonzero(numbers))
