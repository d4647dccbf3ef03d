"""The values of a case's tensors."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from opdsl.errors import error
from opdsl.golden.folders import PlacedCase
from opdsl.golden.supplied import read_logical, read_stored
from opdsl.ir.composites import expand
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings, walk
from opdsl.ir.program import Case, Port, Role
from opdsl.numerics.dtypes import Array


@dataclass(frozen=True)
class TensorValue:
    port: Port
    logical: Array
    data: Array  # the bytes of its file


def check_memory(placed: PlacedCase, ports: list[Port]) -> None:
    """Refuses what cannot possibly fit, where the system would rather kill the process."""
    bindings = placed.case.bindings
    nodes = walk(expand(root for port in ports for root in (port.value, port.storage.stored)))
    needed = max((node.dtype.byte_count(bindings.sizes(node.shape)) for node in nodes), default=0)
    available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > available:
        raise error(
            f"{placed} needs {needed >> 20} MiB for one tensor, "
            f"and this machine has {available >> 20} MiB of memory"
        )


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
    yield from map(stored, computed, interpret([port.value for port in computed], bindings))


def _read(port: Port, path: Path, bindings: Bindings) -> TensorValue:
    data = np.asarray(read_stored(path, port, bindings))
    stored = port.storage.stored
    laid_out = stored.dtype.from_bytes(data, bindings.sizes(stored.shape))
    return TensorValue(port, port.storage.recover(laid_out, bindings), data)
