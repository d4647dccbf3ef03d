"""Runs sweeps on several threads."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from opdsl.golden import capacity, values
from opdsl.golden.native import machine
from opdsl.golden.plans import Plan
from opdsl.golden.simplify import Known, simplify
from opdsl.golden.sweeps import Sweep, plan_sweeps
from opdsl.ir.block_interpreter import BlockInterpreter
from opdsl.ir.blocks import Block
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.sources import Tensor
from opdsl.numerics.copies import copy_into
from opdsl.numerics.dtypes import Array

_BYTES_AN_ELEMENT = 16  # of a block's largest node: in f64, an operand and a result
_BYTES_FOR_THREADS = 128 << 20  # where blocks stay large, this limits how many are in hand
_MOST_UNCUT_BLOCKS = 4
_FEWEST_TO_COMPILE = 1 << 15  # elements of the largest node
_MOST_KEPT_PLANS = 128  # of one sweep

Sink: TypeAlias = Callable[[Block, Array], None]


class Evaluation:
    """Roots in core primitives, made ready for the dims and attrs of one case and for any data."""

    def __init__(self, roots: Iterable[Node], bindings: Bindings) -> None:
        bindings = bindings.with_tensors({})
        self._roots = roots = simplify(roots, bindings, values.BLOCK_SIZE)
        self._work: Plan | Sweeper
        largest = max((math.prod(bindings.sizes(node.shape)) for node in walk(roots)), default=0)
        is_native = largest >= _FEWEST_TO_COMPILE and machine.is_available()
        # A few blocks do not repay their threads, or the copying of their results.
        if largest <= _MOST_UNCUT_BLOCKS * values.BLOCK_SIZE:
            self._work = Plan.of_whole(roots, bindings, is_native)
            return
        distinct = list(dict.fromkeys(roots))
        sweeps = plan_sweeps(distinct, bindings, values.BLOCK_SIZE)
        capacity.check_memory("the evaluation", memory_for(sweeps, bindings, distinct))
        self._work = Sweeper(sweeps, {}, bindings, distinct, is_native)

    def __call__(self, tensors: Mapping[str, Array], threads: int) -> list[Array]:
        """What `interpret` gives, each in a new array of its own."""
        _keep_freed_blocks()
        if isinstance(self._work, Plan):
            return self._work({}, tensors)
        arrays, roots = self._work.run(tensors, threads, lambda _: None), self._roots
        return [
            arrays[root].copy() if root in roots[:at] else arrays[root]
            for at, root in enumerate(roots)
        ]


def evaluate(roots: Iterable[Node], bindings: Bindings, threads: int) -> list[Array]:
    return Evaluation(roots, bindings)(bindings.tensors, threads)


def memory_for(sweeps: Sequence[Sweep], bindings: Bindings, kept: Collection[Node] = ()) -> int:
    """About how many bytes a `Sweeper` takes on one thread."""
    needs = (
        sweep.largest * _BYTES_AN_ELEMENT
        + sum(n.dtype.byte_count(bindings.sizes(n.shape)) for n in held)
        for sweep, held in _with_held(sweeps, kept)
    )
    return max(needs, default=0)


def _with_held(
    sweeps: Sequence[Sweep], kept: Collection[Node]
) -> Iterator[tuple[Sweep, set[Node]]]:
    """Each sweep, with the nodes that are in memory while it runs."""
    last_reader = {node: at for at, sweep in enumerate(sweeps) for node in sweep.held}
    last_reader |= dict.fromkeys(kept, len(sweeps))
    held: set[Node] = set()
    for at, sweep in enumerate(sweeps):
        held = {node for node in held if last_reader[node] >= at}
        held |= {root for root in sweep.tilings if last_reader.get(root, at) > at}
        yield sweep, held


class Sweeper:
    """Gives each block of a root to its sink, once, and makes the `kept` roots whole.

    Threads may share one that has no sinks.
    """

    def __init__(
        self,
        sweeps: Sequence[Sweep],
        sinks: Mapping[Node, Sink],
        bindings: Bindings,
        kept: Collection[Node] = (),
        is_native: bool = False,
    ) -> None:
        self._stages: list[_Stage] = []
        unwritten, in_memory = dict(sinks), set[Node]()
        for sweep, held in _with_held(sweeps, kept):
            in_memory &= held
            fed = {root: unwritten.pop(root) for root in sweep.tilings if root in unwritten}
            filled = [
                root
                for root in sweep.tilings
                if root in held - in_memory and (root in kept or not _is_at_hand(root))
            ]
            in_memory |= set(filled)
            if fed or filled:
                self._stages.append(_Stage(sweep, held, filled, fed, bindings, is_native))

    def run(
        self, tensors: Mapping[str, Array], threads: int, progress: Callable[[float], None]
    ) -> dict[Node, Array]:
        """What is in memory at the end, of which the kept roots are arrays of their own."""
        _keep_freed_blocks()
        whole: dict[Node, Array] = {}
        total, done = max(sum(x.sweep.cost * x.sweep.count for x in self._stages), 1), 0
        for stage in self._stages:
            sweep = stage.sweep
            whole = {node: array for node, array in whole.items() if node in stage.held}
            if sweep.count != 1:
                whole |= {
                    x: np.empty(sweep.tilings[x].shape, x.dtype.carrier) for x in stage.filled
                }
            do_block = functools.partial(stage.do_block, whole, tensors)
            affordable = max(2, _BYTES_FOR_THREADS // max(sweep.largest * _BYTES_AN_ELEMENT, 1))
            with contextlib.closing(
                _shared(do_block, sweep.count, min(threads, affordable))
            ) as numbers:
                for number in numbers:
                    progress((done + (number + 1) * sweep.cost) / total)
            done += sweep.count * sweep.cost
        return whole


def _is_at_hand(node: Node) -> bool:
    """Whether a plan finds its whole value by itself."""
    return isinstance(node.primitive, Known | Tensor)


class _Stage:
    def __init__(
        self,
        sweep: Sweep,
        held: Collection[Node],
        filled: Sequence[Node],
        fed: Mapping[Node, Sink],
        bindings: Bindings,
        is_native: bool,
    ) -> None:
        self.sweep, self.held, self.filled = sweep, held, filled
        self._fed, self._bindings, self._is_native = fed, bindings, is_native
        self._roots = [root for root in sweep.tilings if root in fed or root in filled]
        given = (node for node in held if node not in self._roots)
        unread = dict.fromkeys(given, np.empty(0))  # tracing looks at no value
        self._tracer = BlockInterpreter(self._roots, bindings, unread)
        self._plans: dict[int, tuple[Plan, list[Block]]] = {}

    def do_block(self, whole: dict[Node, Array], tensors: Mapping[str, Array], number: int) -> None:
        plan, blocks = self._plans.get(number) or self._planned(number)
        for root, block, part in zip(self._roots, blocks, plan(whole, tensors), strict=True):
            if root in self._fed:
                self._fed[root](block, part)
            if root in self.filled and self.sweep.count == 1:
                whole[root] = part
            elif root in self.filled:
                copy_into(whole[root][block], part)

    def _planned(self, number: int) -> tuple[Plan, list[Block]]:
        blocks = [self.sweep.tilings[root].block(number) for root in self._roots]
        results, owns = list(zip(self._roots, blocks, strict=True)), self.sweep.count == 1
        plan = Plan(self._tracer.trace(blocks), results, self._bindings, owns, self._is_native)
        if self.sweep.count <= _MOST_KEPT_PLANS:
            self._plans[number] = plan, blocks
        return plan, blocks


def _shared(task: Callable[[int], None], count: int, threads: int) -> Generator[int, None, None]:
    """Runs `task` on each number below `count`, and yields those that this thread took.

    A failure stops all threads. That of the lowest number is raised, as with one thread.
    """
    if min(threads, count) <= 1:
        for number in range(count):
            task(number)
            yield number
        return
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
