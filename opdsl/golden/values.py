"""The values of a case's tensors, computed whole. `streaming` does large cases by blocks."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from opdsl.golden import capacity
from opdsl.golden.folders import PlacedCase
from opdsl.golden.supplied import read_logical, read_stored
from opdsl.ir.blocks import Block, Sizes
from opdsl.ir.composites import sources_of
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.program import Case, Port, Role, Storage
from opdsl.numerics.dtypes import Array

# In elements. Smaller blocks would suit the cache, but threads would then queue for the GIL.
BLOCK_SIZE = 1 << 19


class Blocks(Protocol):
    """An array, or a tensor too large for one."""

    @property
    def shape(self) -> Sizes: ...

    def __getitem__(self, block: Block, /) -> Array: ...


@dataclass(frozen=True)
class TensorValue:
    port: Port
    logical: Array
    data: Array  # the bytes of its file


@dataclass(frozen=True)
class WrittenTensor:
    port: Port
    logical: Blocks
    sha256: str


def largest_size(case: Case, ports: list[Port]) -> int:
    """The most elements of a node on the way to these files; within one block, an upper bound."""
    if case.most_elements <= BLOCK_SIZE:
        return case.most_elements
    nodes = walk(
        (root for port in ports for root in (*port.roots, port.storage.stored)), sources_of
    )
    sizes, types = case.bindings.sizes, {id(node.type): node.type for node in nodes}
    return max((math.prod(sizes(each.shape)) for each in types.values()), default=0)


def check_memory(placed: PlacedCase, ports: list[Port]) -> None:
    """For `compute`, which seldom gets by without the largest node in f64."""
    capacity.check_memory(placed, 8 * largest_size(placed.case, ports))


def write_tensors(
    case: Case, targets: Mapping[str, Path], seed: int, supplied: Mapping[str, Path]
) -> Iterator[WrittenTensor]:
    """Writes each tensor that `targets` names to its path there."""
    ports = [port for port in case.program.ports if port.name in targets]
    for value in compute(case, ports, seed, supplied):
        targets[value.port.name].write_bytes(value.data.data)
        yield WrittenTensor(value.port, value.logical, hashlib.sha256(value.data.data).hexdigest())


def compute(
    case: Case, ports: list[Port], seed: int, supplied: Mapping[str, Path]
) -> Iterator[TensorValue]:
    """Inputs come first and in order, since one may be computed from those before it."""
    tensors: dict[str, Array] = {}
    bindings = replace(case.bindings, tensors=tensors, seed=seed)

    def stored(port: Port, logical: Array) -> TensorValue:
        tensors[port.name] = logical
        (laid_out,) = interpret([port.storage.stored], bindings)
        return TensorValue(port, logical, port.storage.stored.dtype.to_bytes(laid_out))

    for port in (port for port in ports if port.role is Role.INPUT):
        if not (path := supplied.get(port.name)):
            yield stored(port, *interpret([port.value], bindings))
        elif (logical := read_logical(path, port, bindings)) is not None:
            yield stored(port, np.asarray(logical))
        else:
            yield (value := _read(port, path, bindings))
            tensors[port.name] = value.logical
    computed = [port for port in ports if port.role is not Role.INPUT]
    results = iter(interpret([root for port in computed for root in port.roots], bindings))
    for port, logical in zip(computed, results, strict=True):
        if port.length:
            kept = port.trimmed(logical, next(results), bindings)
            yield stored(port.cut_to(kept.shape[port.length_axis]), kept)
        else:
            yield stored(port, logical)


def _read(port: Port, path: Path, bindings: Bindings) -> TensorValue:
    data = np.asarray(read_stored(path, port, bindings))
    stored = port.storage.stored
    laid_out = stored.dtype.from_bytes(data, bindings.sizes(stored.shape))
    return TensorValue(port, recover(port.storage, laid_out, bindings), data)


def recover(storage: Storage, stored: Array, bindings: Bindings) -> Array:
    """The logical tensor, given the stored one."""
    source = Node(Tensor("stored", storage.stored.type), (), storage.stored.type)
    return interpret([storage.read_back(source)], replace(bindings, tensors={"stored": stored}))[0]
