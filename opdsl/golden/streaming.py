"""Writes the tensors of a large case block by block, on several threads."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opdsl.golden import arrays, values
from opdsl.golden.array_files import file_of
from opdsl.golden.simplify import Known, Values, simplify
from opdsl.golden.supplied import read_logical, read_stored
from opdsl.golden.sweeping import Sweeper, evaluate, memory_for
from opdsl.golden.sweeps import plan_sweeps
from opdsl.golden.tensor_files import FileTensor, LazyTensor, TensorWriter, logical_node
from opdsl.golden.values import WrittenTensor
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Bindings, Node, Primitive
from opdsl.ir.program import Case, Port, Role
from opdsl.numerics.dtypes import U8, Array


def write_tensors(
    case: Case,
    targets: Mapping[str, Path],
    seed: int,
    supplied: Mapping[str, Path],
    threads: int,
    progress: Callable[[float], None],
) -> list[WrittenTensor]:
    """Writes each tensor that `targets` names to its path there, and gives the inputs first."""
    bindings = replace(case.bindings, seed=seed)
    ports = _inputs_first(case, targets)
    hashes: dict[str, str] = {}
    given: dict[str, Node] = {}
    for port in (port for port in ports if port.name in supplied):
        source, target = supplied[port.name], targets[port.name]
        if (logical := read_logical(source, port, bindings)) is not None:
            given[port.name] = Node(_source_of(logical, source), (), port.type)
        else:
            hashes[port.name] = _copy(read_stored(source, port, bindings), target)
            given[port.name] = logical_node(target, port.storage)

    ports = _with_lengths(ports, given, bindings, threads)
    stored = _stored_nodes(ports, given, bindings)
    names_of: dict[Node, list[str]] = {}  # tensors with the same bytes are hashed once
    for name in (name for name in stored if name not in hashes):
        names_of.setdefault(stored[name], []).append(name)
    writers = {
        root: TensorWriter(
            [targets[name] for name in names], root.dtype, bindings.sizes(root.shape)
        )
        for root, names in names_of.items()
    }
    sinks = {root: writer.write for root, writer in writers.items()}
    sweeps = plan_sweeps(list(writers), bindings, values.BLOCK_SIZE)
    Sweeper(sweeps, sinks, bindings).run({}, threads, progress)
    for root, names in names_of.items():
        hashes |= dict.fromkeys(names, writers[root].sha256())

    def written(port: Port) -> WrittenTensor:
        logical = LazyTensor(logical_node(targets[port.name], port.storage), bindings)
        return WrittenTensor(port, logical, hashes[port.name])

    return list(map(written, ports))


def least_memory(case: Case, supplied: Mapping[str, Path], names: Sequence[str]) -> int:
    """About how many bytes `write_tensors` takes on one thread."""
    ports, bindings = _inputs_first(case, names), case.bindings
    given = {p.name: logical_node(supplied[p.name], p.storage) for p in ports if p.name in supplied}
    # Nothing is folded, since that would read the files.
    roots = list(_stored_nodes(ports, given, bindings, folds=False).values())
    return memory_for(plan_sweeps(roots, bindings, values.BLOCK_SIZE), bindings)


def _inputs_first(case: Case, names: Container[str]) -> list[Port]:
    ports = [port for port in case.program.ports if port.name in names]
    return sorted(ports, key=lambda port: port.role is not Role.INPUT)


def _with_lengths(
    ports: list[Port], given: Mapping[str, Node], bindings: Bindings, threads: int
) -> list[Port]:
    """The lengths that depend on data come first, since a block's place in its file needs them."""
    if not (lengths := {port.name: port.length for port in ports if port.length}):
        return ports
    roots = expand(lengths.values(), _logical_nodes(ports, given))
    counts = dict(zip(lengths, evaluate(roots, bindings, threads), strict=True))
    return [p.cut_to(p.checked_length(counts[p.name], bindings)) if p.length else p for p in ports]


def _logical_nodes(ports: Sequence[Port], given: Mapping[str, Node]) -> dict[Node, Node]:
    return {port.storage.logical: given.get(port.name, port.value) for port in ports}


def _stored_nodes(
    ports: Sequence[Port], given: Mapping[str, Node], bindings: Bindings, folds: bool = True
) -> dict[str, Node]:
    """One graph for the whole case, from the random bits and the `given` inputs to each file."""
    roots = expand((port.storage.stored for port in ports), _logical_nodes(ports, given))
    simpler = simplify(roots, bindings, values.BLOCK_SIZE if folds else 0)
    return {port.name: root for port, root in zip(ports, simpler, strict=True)}


def _source_of(logical: Array, path: Path) -> Primitive:
    """Values that needed no converting are read by blocks, since mapped pages count as memory."""
    if not (mapping := arrays.mapping_of(logical)):
        return Known(Values(logical))
    start = logical.ctypes.data - np.frombuffer(mapping, np.uint8).ctypes.data
    return FileTensor(file_of(path), header_bytes=start)


def _copy(data: Array, target: Path) -> str:
    writer = TensorWriter([target], U8, data.shape)
    for start, chunk in arrays.chunks(data):
        writer.write((slice(start, start + chunk.size),), chunk)
    return writer.sha256()
