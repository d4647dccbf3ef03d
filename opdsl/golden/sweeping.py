"""Runs sweeps on several threads."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from opdsl.golden import capacity, values
from opdsl.golden.simplify import Known, simplify
from opdsl.golden.sweeps import Sweep, plan_sweeps
from opdsl.ir.block_interpreter import BlockInterpreter
from opdsl.ir.blocks import Block
from opdsl.ir.interpreter import Interpreter
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.sources import Tensor
from opdsl.numerics.dtypes import Array

_BYTES_AN_ELEMENT = 16  # of a block's largest node: in f64, an operand and a result
_BYTES_FOR_THREADS = 128 << 20  # where blocks stay large, this limits how many are in hand
_MOST_KEPT_TRACES = 16

Sink: TypeAlias = Callable[[Block, Array], None]


class Evaluation:
    """Roots in core primitives, made ready for the dims and attrs of one case and for any data."""

    def __init__(self, roots: Iterable[Node], bindings: Bindings) -> None:
        self._bindings = bindings = bindings.with_tensors({})
        self._roots = simplify(roots, bindings, values.BLOCK_SIZE)
        self._interpreter = Interpreter(self._roots)
        self._shapes = {root: bindings.sizes(root.shape) for root in self._roots}
        sizes = (math.prod(bindings.sizes(node.shape)) for node in walk(self._roots))
        is_large = max(sizes, default=0) > values.BLOCK_SIZE
        self._sweeps = (
            plan_sweeps(list(self._shapes), bindings, values.BLOCK_SIZE) if is_large else []
        )
        results = sum(root.dtype.byte_count(shape) for root, shape in self._shapes.items())
        self._bytes = results + memory_for(self._sweeps, bindings)

    def __call__(self, tensors: Mapping[str, Array], threads: int) -> list[Array]:
        """What `interpret` gives, each in a new array of its own."""
        roots, bindings = self._roots, self._bindings.with_tensors(tensors)
        if not self._sweeps:
            _keep_freed_blocks()
            # A value may be a view of an input, of a constant or of another value.
            return [np.array(value, order="C") for value in self._interpreter.evaluate(bindings)]
        capacity.check_memory("the evaluation", self._bytes)
        arrays = {root: np.empty(shape, root.dtype.carrier) for root, shape in self._shapes.items()}
        sinks = {root: array.__setitem__ for root, array in arrays.items()}
        run_sweeps(self._sweeps, sinks, bindings, threads, lambda _: None)
        return [
            arrays[root].copy() if root in roots[:at] else arrays[root]
            for at, root in enumerate(roots)
        ]


def evaluate(roots: Iterable[Node], bindings: Bindings, threads: int) -> list[Array]:
    return Evaluation(roots, bindings)(bindings.tensors, threads)


def memory_for(sweeps: Sequence[Sweep], bindings: Bindings) -> int:
    """About how many bytes `run_sweeps` takes on one thread."""
    needs = (
        sweep.largest * _BYTES_AN_ELEMENT
        + sum(n.dtype.byte_count(bindings.sizes(n.shape)) for n in held)
        for sweep, held in _with_held(sweeps)
    )
    return max(needs, default=0)


def _with_held(sweeps: Sequence[Sweep]) -> Iterator[tuple[Sweep, set[Node]]]:
    """Each sweep, with the nodes that are in memory while it runs."""
    last_reader = {node: at for at, sweep in enumerate(sweeps) for node in sweep.held}
    held: set[Node] = set()
    for at, sweep in enumerate(sweeps):
        held = {node for node in held if last_reader[node] >= at}
        held |= {root for root in sweep.tilings if last_reader.get(root, at) > at}
        yield sweep, held


def run_sweeps(
    sweeps: Sequence[Sweep],
    sinks: Mapping[Node, Sink],
    bindings: Bindings,
    threads: int,
    progress: Callable[[float], None],
) -> None:
    """Gives each block of each root to its sink, once."""
    _keep_freed_blocks()
    unwritten, whole = dict(sinks), dict[Node, Array]()
    total, done = max(sum(sweep.cost * sweep.count for sweep in sweeps), 1), 0
    for sweep, held in _with_held(sweeps):
        whole = {node: whole[node] for node in held if node in whole}
        if all(
            isinstance(x.primitive, Known | Tensor) and x not in unwritten for x in sweep.tilings
        ):
            whole |= {x: x.primitive.evaluate(x, [], bindings) for x in sweep.tilings}  # in memory
            done += sweep.count * sweep.cost
            continue
        interpreter = BlockInterpreter(sweep.tilings, bindings, dict(whole))
        filled = {
            root: np.empty(tiling.shape, root.dtype.carrier)
            for root, tiling in sweep.tilings.items()
            if root in held and root not in whole
        }
        fed = {root: unwritten.pop(root) for root in sweep.tilings if root in unwritten}
        do_block = functools.partial(_do_block, sweep, interpreter, filled, fed)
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
    sinks: Mapping[Node, Sink],
    number: int,
) -> None:
    blocks = sweep.blocks(number)
    if sweep.count <= _MOST_KEPT_TRACES and number not in sweep.traces:
        sweep.traces[number] = interpreter.trace(blocks)
    results = interpreter.evaluate(blocks, sweep.traces.get(number, ()))
    for root, block, held in zip(sweep.tilings, blocks, results, strict=True):
        if root in filled:
            filled[root][block] = held
        if root in sinks:
            sinks[root](block, held)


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


@functools.cache
def _keep_freed_blocks() -> None:
    """Has glibc reuse the buffers of one block for the next, rather than fault in new pages.

    It keeps freed memory up to the size of the largest mapping that it has freed, to 32 MiB.
    """
    np.empty(30 << 20, np.uint8)
