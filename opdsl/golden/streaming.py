"""Writes the tensors of a large case block by block, on several threads."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Container, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opdsl.golden import arrays, values
from opdsl.golden.simplify import Known, Values, simplify
from opdsl.golden.supplied import read_logical, read_stored
from opdsl.golden.sweeps import Sweep, plan_sweeps
from opdsl.golden.tensor_files import FileTensor, LazyTensor, TensorWriter, logical_node, writing
from opdsl.golden.values import WrittenTensor
from opdsl.ir.block_interpreter import BlockInterpreter
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Bindings, Node, Primitive
from opdsl.ir.program import Case, Port, Role
from opdsl.numerics.dtypes import U8, Array

_BYTES_AN_ELEMENT = 16  # of a block's largest node: in f64, an operand and a result
_BYTES_FOR_THREADS = 128 << 20  # where blocks stay large, this limits how many are in hand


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

    stored = _stored_nodes(ports, given, bindings)
    names_of: dict[Node, list[str]] = {}  # tensors with the same bytes are hashed once
    for name in (name for name in stored if name not in hashes):
        names_of.setdefault(stored[name], []).append(name)
    with contextlib.ExitStack() as stack:
        writers = {
            root: stack.enter_context(
                writing([targets[name] for name in names], root.dtype, bindings.sizes(root.shape))
            )
            for root, names in names_of.items()
        }
        _run(
            plan_sweeps(list(writers), bindings, values.BLOCK_SIZE),
            writers,
            bindings,
            threads,
            progress,
        )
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
    sweeps = plan_sweeps(roots, bindings, values.BLOCK_SIZE)
    return max(
        sweep.largest * _BYTES_AN_ELEMENT
        + sum(n.dtype.byte_count(bindings.sizes(n.shape)) for n in held)
        for sweep, held in _with_held(sweeps)
    )


def _inputs_first(case: Case, names: Container[str]) -> list[Port]:
    ports = [port for port in case.program.ports if port.name in names]
    return sorted(ports, key=lambda port: port.role is not Role.INPUT)


def _stored_nodes(
    ports: Sequence[Port], given: Mapping[str, Node], bindings: Bindings, folds: bool = True
) -> dict[str, Node]:
    """One graph for the whole case, from the random bits and the `given` inputs to each file."""
    logical = {port.storage.logical: given.get(port.name, port.value) for port in ports}
    roots = expand((port.storage.stored for port in ports), logical)
    simpler = simplify(roots, bindings, values.BLOCK_SIZE if folds else 0)
    return {port.name: root for port, root in zip(ports, simpler, strict=True)}


def _source_of(logical: Array, npy: Path) -> Primitive:
    """Values that needed no converting are read by blocks, since mapped pages count as memory."""
    if not arrays.mapping_of(logical):
        return Known(Values(logical))
    return FileTensor(npy, header_bytes=npy.stat().st_size - logical.nbytes)


def _copy(data: Array, target: Path) -> str:
    with writing([target], U8, data.shape) as writer:
        for start, chunk in arrays.chunks(data):
            writer.write((slice(start, start + chunk.size),), chunk)
        return writer.sha256()


def _with_held(sweeps: Sequence[Sweep]) -> Iterator[tuple[Sweep, set[Node]]]:
    """Each sweep, with the nodes that are in memory while it runs."""
    last_reader = {node: at for at, sweep in enumerate(sweeps) for node in sweep.held}
    held: set[Node] = set()
    for at, sweep in enumerate(sweeps):
        held = {node for node in held if last_reader[node] >= at}
        held |= {root for root in sweep.tilings if last_reader.get(root, at) > at}
        yield sweep, held


def _run(
    sweeps: Sequence[Sweep],
    writers: Mapping[Node, TensorWriter],
    bindings: Bindings,
    threads: int,
    progress: Callable[[float], None],
) -> None:
    _keep_freed_blocks()
    unwritten, whole = dict(writers), dict[Node, Array]()
    total, done = max(sum(sweep.cost * sweep.count for sweep in sweeps), 1), 0
    for sweep, held in _with_held(sweeps):
        whole = {node: whole[node] for node in held if node in whole}
        interpreter = BlockInterpreter(sweep.tilings, bindings, dict(whole))
        filled = {
            root: np.empty(tiling.shape, root.dtype.carrier)
            for root, tiling in sweep.tilings.items()
            if root in held and root not in whole
        }
        files = {root: unwritten.pop(root) for root in sweep.tilings if root in unwritten}
        do_block = functools.partial(_do_block, sweep, interpreter, filled, files)
        affordable = max(2, _BYTES_FOR_THREADS // max(sweep.largest * _BYTES_AN_ELEMENT, 1))
        with contextlib.closing(
            _shared(do_block, sweep.count, min(threads, affordable))
        ) as numbers:
            for number in numbers:
                progress((done + (number + 1) * sweep.cost) / total)
        done += sweep.count * sweep.cost
        whole |= filled


def _do_block(
    sweep: Sweep,
    interpreter: BlockInterpreter,
    filled: Mapping[Node, Array],
    files: Mapping[Node, TensorWriter],
    number: int,
) -> None:
    blocks = sweep.blocks(number)
    for root, block, held in zip(sweep.tilings, blocks, interpreter.evaluate(blocks), strict=True):
        if root in filled:
            filled[root][block] = held
        if root in files:
            files[root].write(block, held)


def _shared(task: Callable[[int], None], count: int, threads: int) -> Generator[int, None, None]:
    """Runs `task` on each number below `count`, and yields those that this thread took.

    A failure stops all threads. That of the lowest number is raised, as with one thread.
    """
    numbers, lock, is_over = iter(range(count)), threading.Lock(), threading.Event()
    failures: dict[int, Exception] = {}

    def work() -> Iterator[int]:
        while not is_over.is_set():
            with lock:
                if (number := next(numbers, None)) is None:
                    return
            try:
                task(number)
            except Exception as failure:
                failures[number] = failure
                is_over.set()
            yield number

    helpers = [threading.Thread(target=list, args=[work()]) for _ in range(min(threads, count) - 1)]
    try:
        for helper in helpers:
            with contextlib.suppress(RuntimeError):  # out of threads: the others do its share
                helper.start()
        yield from work()
    finally:
        is_over.set()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if failures:
        raise failures[min(failures)]


def _keep_freed_blocks() -> None:
    """Has glibc reuse the buffers of one block for the next, rather than fault in new pages.

    It keeps freed memory up to the size of the largest mapping that it has freed, to 32 MiB.
    """
    np.empty(30 << 20, np.uint8)
