"""Goldens whose sums are so long that the error they allow would hide a dropped term."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from opdsl.ir.blocks import Block, Tiling, extents, whole
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Bindings, Node, Primitive, walk
from opdsl.ir.primitives.elementwise import Elementwise
from opdsl.ir.primitives.movement import Broadcast, Reshape, Slice, Transpose
from opdsl.ir.primitives.reductions import Cumsum, Matmul, Reduce, lines_of, term_count
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.program import Case, Port, Role
from opdsl.ir.sizes import Size
from opdsl.numerics.casts import narrow
from opdsl.numerics.dtypes import F32, F64, Array
from opdsl.numerics.summation import (
    SPREAD,
    cannot_round,
    ceiling,
    epsilon,
    lowest_bits,
    rounding_error,
    scaling_error,
)
from opdsl.support.results import WeakGolden

_KIND = "too coarse to show a dropped term"
_SAMPLED_TERMS = 2048  # from each end of a sum
_SAMPLED_LINES = 4
_MOST_SUMS = 4
# Inputs that leave sums exact or small, as a spec writes them and as the values that they give.
_BETTER_INPUTS = {
    "integers(1, 3)": (1, 2),
    "choices([-1, 1])": (-1, 1),
    "choices([-1, 0, 0, 0, 0, 0, 0, 1])": (-1, 0, 0, 0, 0, 0, 0, 1),
}


def hidden_terms(port: Port, case: Case, files: Mapping[str, Path]) -> WeakGolden | None:
    """An estimate from a sample of the terms. `files` has the case's inputs, by name."""
    if port.tolerance or not (nodes := _float_sums(port.value)):
        return None
    bindings = case.bindings
    long = [each for node in nodes if (each := _Sum(node, port, bindings)).may_hide_terms]
    for each in sorted(long, key=lambda each: -each.count)[:_MOST_SUMS]:
        from opdsl.golden.tensor_files import logical_node  # which few cases need

        inputs = case.program.ports_of(Role.INPUT)
        terms = each.sample({x.name: logical_node(files[x.name], x.storage) for x in inputs})
        if share := each.hidden_share(terms, each.count):
            return WeakGolden(port.name, _KIND, share, _hint(each, terms))
    return None


@functools.lru_cache(maxsize=256)  # the cases of a variant share its graph
def _nodes(value: Node) -> list[Node]:
    return walk(expand([value]))


@functools.lru_cache(maxsize=256)
def _float_sums(value: Node) -> list[Node]:
    sums = (x for x in _nodes(value) if isinstance(x.primitive, Reduce | Matmul | Cumsum))
    return [node for node in sums if node.dtype.is_float]


def _hint(total: _Sum, terms: Array) -> str:
    nodes = walk(total.node.operands)
    inputs = {x.primitive.tensor: x for x in nodes if isinstance(x.primitive, Tensor)}
    names = [name for name, node in inputs.items() if node.dtype.is_float]
    moves = Broadcast | Reshape | Slice | Transpose
    is_local = all(
        not x.operands or x.primitive.is_pointwise or isinstance(x.primitive, moves) for x in nodes
    )
    for steps, values in _BETTER_INPUTS.items() if is_local and len(names) == len(inputs) else ():
        drawn = {x: Node(_Drawn(values, seed), (), inputs[x].type) for seed, x in enumerate(names)}
        better = total.sample(drawn)
        says_something = better.any() and np.isfinite(better).all()
        if says_something and not total.hidden_share(better, total.count):
            listed = " and ".join(f"`{name}`" for name in sorted(names))
            return f"to show one of {total.count:,} terms, draw {listed} with `~ {steps}`"
    count = 1 << total.count.bit_length() - 1
    while count > 2 and total.hidden_share(terms, 2 * count):
        count //= 2
    return f"to show one, add a case whose sums have {count:,} terms or fewer, not {total.count:,}"


@dataclass(frozen=True)
class _Drawn(Primitive):
    values: tuple[int, ...]
    seed: int

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.evaluate_block(node, operands, whole(bindings.sizes(node.shape)), bindings)

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        picks = np.random.PCG64(self.seed).random_raw(math.prod(extents(block))) % len(self.values)
        return narrow(np.array(self.values, float)[picks].reshape(extents(block)), node.dtype)


class _Sum:
    def __init__(self, node: Node, output: Port, bindings: Bindings) -> None:
        self.node, self._output, self._bindings = node, output, bindings
        self.count = term_count(node, bindings)
        dtype = output.type.dtype
        self._unit = max(epsilon(node.dtype), epsilon(F64 if dtype is F64 else F32))
        # A change moves a narrow result across a rounding only now and then.
        self._output_unit = epsilon(dtype) if dtype.is_float and dtype.bits == 16 else 0
        self._outputs = max(math.prod(bindings.sizes(output.type.shape)), 1)

    @property
    def may_hide_terms(self) -> bool:
        """Terms of one sign are the worst."""
        width = SPREAD * self._unit * math.sqrt(self.count) + self._output_unit / self._outputs
        return width * self.count > 0.5

    @functools.cached_property
    def _is_scaled(self) -> bool:
        after = {self.node}
        for node in _nodes(self._output.value):
            after |= {node} if after.intersection(node.operands) else set()
        return any(node.primitive in (Elementwise("*"), Elementwise("/")) for node in after)

    def hidden_share(self, terms: Array, count: int) -> float:
        """Of the terms; but 0 if a term that every line drops would more likely show than not."""
        sizes, mean = np.abs(terms), terms.mean(-1, keepdims=True)
        squares = np.mean(terms**2, -1, keepdims=True)
        total = count * np.where(mean**2 * terms.shape[-1] > 16 * squares, mean, 0)
        size, mass = np.sqrt(total**2 + count * squares), count * sizes.mean(-1, keepdims=True)
        radius = rounding_error(self._unit, count, size, count * squares)
        radius = np.minimum(radius, ceiling(max(self._unit, self._output_unit)) * size)
        is_exact = cannot_round(self._unit, total, mass, lowest_bits(terms).min(-1, keepdims=True))
        scaling = self._is_scaled * scaling_error(self._unit, count, mass)
        radius = np.where(is_exact, scaling, radius) + self._output_unit * size / self._outputs
        counts = (sizes > 0) & np.isfinite(radius)
        share = float(np.mean((sizes <= radius)[counts])) if counts.any() else 0
        lines = math.prod(self._bindings.sizes(self.node.shape))
        lines //= self.count if isinstance(self.node.primitive, Cumsum) else 1
        return share if share**lines > 0.5 else 0

    def sample(self, inputs: Mapping[str, Node]) -> Array:
        """A row of terms for each of a few elements, with these nodes for the inputs."""
        from opdsl.golden.sweeping import evaluate

        tensors = (x for x in walk(self.node.operands) if isinstance(x.primitive, Tensor))
        given = {x: inputs[cast(Tensor, x.primitive).tensor] for x in tensors}
        parts = [
            _corner(x, self._bindings.sizes(x.shape), self._axes(place), at_end)
            for at_end in (False, True)
            for place, x in enumerate(expand(self.node.operands, given))
        ]
        with np.errstate(all="ignore"):
            found = zip(parts, evaluate(parts, self._bindings, 1), strict=True)
            arrays = [np.asarray(x.dtype.decode(held), float) for x, held in found]
            if isinstance(self.node.primitive, Matmul):
                pairs = zip(arrays[::2], arrays[1::2], strict=True)
                ends = [a[..., :, None, :] * b.swapaxes(-1, -2)[..., None, :, :] for a, b in pairs]
            else:
                ends = [lines_of(x, self._axes(0)) for x in arrays]
        return np.concatenate([x.reshape(-1, x.shape[-1]) for x in ends], -1)

    def _axes(self, place: int) -> Sequence[int]:
        match self.node.primitive:
            case Reduce(axes=axes):
                return axes
            case Cumsum(axis=axis):
                return [axis]
        return [self.node.operands[place].type.rank - 1 - place]


def _corner(x: Node, shape: Sequence[int], summed: Sequence[int], at_end: bool) -> Node:
    """The first or last terms of a few lines, all in the first of any batch."""
    line = tuple(size if axis in summed else 1 for axis, size in enumerate(shape))
    terms = Tiling.in_runs(line, _SAMPLED_TERMS)
    for axis, size in enumerate(shape):
        count = min(size, _SAMPLED_LINES) if axis >= len(shape) - 2 else 1
        count = terms.tile[axis] if axis in summed else count
        start = size - count if at_end and axis in summed else 0
        cut = replace(x.type, shape=(*x.shape[:axis], Size.of(count), *x.shape[axis + 1 :]))
        x = Node(Slice(axis, Size.of(start), Size.of(count), 1), (x,), cut)
    return x
