"""Plans how a large case is cut into blocks.

A sweep takes some roots through their blocks together, so that they share what they have in
common. A node that each block needs whole is held in memory, and is the root of an earlier sweep.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opdsl.golden.tensor_files import FileTensor
from opdsl.ir.block_interpreter import BlockInterpreter, Step
from opdsl.ir.blocks import RUN_COST, Sizes, Tiling, run_count, volume, whole
from opdsl.ir.nodes import Bindings, Node, walk
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.primitives.movement import Broadcast
from opdsl.ir.primitives.reductions import GroupedMatmul, Matmul
from opdsl.ir.primitives.sources import RandomBits

# Halving a block must cut its cost to this share: a half, and a little repeated work.
_SHARE_FOR_CACHE = 0.6
# A block this many times too large strains memory, which is worth more repeated work.
_STRAIN, _SHARE_FOR_MEMORY = 32, 0.8
_LOOK_AHEAD = 4  # halvings
_MOST_HELD_BLOCKS = 64  # a larger node is computed twice, if that spares holding it
_MOST_HELD_PRODUCT = 8  # blocks


@dataclass(frozen=True)
class Sweep:
    tilings: dict[Node, Tiling]  # by root; all have the same count
    held: frozenset[Node]
    cost: int  # of its dearest block, in elements
    largest: int  # the most elements that one node has in one block
    repeated: int  # the elements of the nodes that every block needs whole

    @property
    def count(self) -> int:
        return next(iter(self.tilings.values())).count


def plan_sweeps(roots: Sequence[Node], bindings: Bindings, block_size: int) -> list[Sweep]:
    """In the order to run them. Where it can be done, no block exceeds `block_size` elements."""
    dear = frozenset(node for node in walk(roots) if _is_long_product(node, bindings, block_size))
    while True:
        sweeps = _planned(roots, _Planner(bindings, block_size, dear))
        rerun = {node for node in _run_twice(sweeps) - dear if _is_dear(node, bindings, block_size)}
        if not rerun:
            return sweeps
        dear |= rerun


def _is_long_product(node: Node, bindings: Bindings, block_size: int) -> bool:
    """A small result of large factors. Cut as its users are, each block would repeat a panel."""
    if not isinstance(node.primitive, Matmul):
        return False
    result, *factors = (math.prod(bindings.sizes(x.shape)) for x in (node, *node.operands))
    return result <= block_size < max(factors)


def _is_dear(node: Node, bindings: Bindings, block_size: int) -> bool:
    """Whether its cost does not show in its size, so that it is better held than computed twice."""
    if isinstance(node.primitive, Matmul):
        return math.prod(bindings.sizes(node.shape)) <= _MOST_HELD_PRODUCT * block_size
    return isinstance(node.primitive, Iteration | GroupedMatmul)


def _run_twice(sweeps: Sequence[Sweep]) -> set[Node]:
    def computed(sweep: Sweep) -> set[Node]:
        reached = walk(sweep.tilings, lambda node: () if node in sweep.held else node.operands)
        return set(reached) - sweep.held

    runs = Counter(node for sweep in sweeps for node in computed(sweep))
    return {node for node, count in runs.items() if count > 1}


def _planned(roots: Sequence[Node], planner: _Planner) -> list[Sweep]:
    sweeps = []
    places = {node: place for place, node in enumerate(walk(roots))}
    pending = set(roots)
    while pending:
        leader, *others = sorted(pending, key=places.__getitem__, reverse=True)
        sweep = planner.alone(leader)
        for other in others if sweep.count > 1 else ():
            sweep = planner.joined(sweep, other) or sweep
        sweeps.append(sweep)
        pending = pending - set(sweep.tilings) | sweep.held
    return sweeps[::-1]


class _Planner:
    def __init__(self, bindings: Bindings, block_size: int, held: frozenset[Node]) -> None:
        self._bindings, self._block_size, self._held = bindings, block_size, held
        self._interpreters: dict[tuple[tuple[Node, ...], frozenset[Node]], BlockInterpreter] = {}
        self._tensors_under = functools.cache(lambda root: {x for x in walk([root]) if x.shape})

    def alone(self, root: Node) -> Sweep:
        """Halves the root's blocks for as long as they are too large and halving pays."""
        shape = self._bindings.sizes(root.shape)
        uncut = {root: Tiling(shape, tuple(max(size, 1) for size in shape))}
        sweep = self._measured(uncut)
        while sweep.largest > self._block_size and (finer := self._finer(root, sweep)):
            sweep = finer
        return sweep if sweep.count > 1 else self._measured(uncut, holds_large_nodes=True)

    def _finer(self, root: Node, sweep: Sweep) -> Sweep | None:
        best, best_score = None, math.inf
        for axis in range(root.type.rank):
            if finer := self._cut_along(axis, root, sweep):
                # Outer axes win a tie: their blocks follow each other in the file.
                score = (finer.cost + finer.repeated) * (1 + axis / 20)
                if score < best_score:
                    best, best_score = finer, score
                shrinkage = finer.tilings[root].tile[axis] / sweep.tilings[root].tile[axis]
                work, before = finer.cost + finer.repeated, sweep.cost + sweep.repeated
                if work <= 1.02 * max(shrinkage, 0.5) * before:
                    break  # no axis does better than to shrink everything alike
        return best

    def _cut_along(self, axis: int, root: Node, sweep: Sweep) -> Sweep | None:
        """It looks ahead, since the first cuts may only part the work from its surround."""
        is_strained = sweep.largest > _STRAIN * self._block_size
        share = _SHARE_FOR_MEMORY if is_strained else _SHARE_FOR_CACHE
        for tiling in _halvings(sweep.tilings[root], axis, root):
            finer = self._measured({root: tiling})
            if root in finer.held:
                return None
            shrinkage = tiling.tile[axis] / sweep.tilings[root].tile[axis]
            if finer.cost <= sweep.cost * min(2 * share * shrinkage, 0.9):
                return finer
            sweep = finer
        return None

    def joined(self, sweep: Sweep, root: Node) -> Sweep | None:
        """The sweep with one more root, cut as its first is, if that saves work."""
        if all(self._tensors_under(root).isdisjoint(self._tensors_under(x)) for x in sweep.tilings):
            return None
        leader, shape = next(iter(sweep.tilings.values())), self._bindings.sizes(root.shape)
        steps = {axis: leader.tile[axis] for axis, n in enumerate(leader.counts) if n > 1}
        tiling = Tiling(shape, tuple(steps.get(axis, max(n, 1)) for axis, n in enumerate(shape)))
        if tiling.count != sweep.count or not _cuts_between_bytes(tiling, root):
            return None
        both = self._measured({**sweep.tilings, root: tiling})
        is_lean = (
            both.largest <= max(2 * sweep.largest, self._block_size)
            and both.repeated <= sweep.repeated + self._block_size
            and both.held.isdisjoint(both.tilings)
        )
        cost_apart = sweep.cost + self._measured({root: tiling}).cost
        return both if is_lean and both.cost < cost_apart else None

    def _measured(self, tilings: dict[Node, Tiling], holds_large_nodes: bool = False) -> Sweep:
        """In `x / max(x)`, no block needs all of `x` once its maximum is held."""
        given = self._held.difference(tilings)
        while True:
            sweep = self._sampled(tilings, given, holds_large_nodes)
            sizes = {node: math.prod(self._bindings.sizes(node.shape)) for node in sweep.held}
            small = {node for node, size in sizes.items() if size <= self._block_size}
            is_lean = max(sizes.values(), default=0) <= _MOST_HELD_BLOCKS * self._block_size
            if is_lean or small <= given:
                return sweep
            given |= small

    def _sampled(
        self, tilings: dict[Node, Tiling], given: frozenset[Node], holds_large_nodes: bool
    ) -> Sweep:
        """Judges by the first block, the middle one and the last. The `given` nodes are held."""
        roots, count = tuple(tilings), next(iter(tilings.values())).count
        if (roots, given) not in self._interpreters:
            unread = dict.fromkeys(given, np.empty(0))  # tracing looks at no value
            self._interpreters[roots, given] = BlockInterpreter(roots, self._bindings, unread)
        interpreter = self._interpreters[roots, given]
        shapes = interpreter.shapes
        numbers = {0, (count - 1) // 2, count - 1} if count else ()
        samples = [[tiling.block(number) for tiling in tilings.values()] for number in numbers]
        traces = [interpreter.trace(blocks) for blocks in samples]
        wholes = [{s.node for s in trace if s.block == whole(shapes[s.node])} for trace in traces]
        repeated = set.intersection(*wholes) if count > 1 else set()
        if holds_large_nodes and count:  # so that what comes before them can still be cut
            large = {node for node in wholes[0] if math.prod(shapes[node]) > self._block_size}
            shrunk = {node for node in wholes[0] if not large.isdisjoint(node.operands)}
            views = {node for node in large if isinstance(node.primitive, Broadcast)}
            repeated = (large - views | shrunk) - set(roots)
        repeated |= given.intersection(shapes)
        reached = set(walk(roots, lambda node: () if node in repeated else node.operands))
        varying = reached - repeated
        own = [[step for step in trace if step.node in varying] for trace in traces]
        costs = [sum(_cost(step, shapes[step.node], roots) for step in trace) for trace in own]
        blocks = [step.block for trace in own for step in trace]
        if holds_large_nodes:
            blocks += [block for trace in own for step in trace for block in step.operand_blocks]
        return Sweep(
            tilings,
            held=frozenset(reached & repeated),
            cost=max(costs, default=0),
            largest=max(map(volume, blocks), default=0),
            repeated=sum(math.prod(shapes[node]) for node in repeated),
        )


def _cost(step: Step, shape: Sizes, roots: Collection[Node]) -> int:
    is_streamed = step.node in roots or isinstance(step.node.primitive, RandomBits | FileTensor)
    return volume(step.block) + is_streamed * RUN_COST * (run_count(step.block, shape) - 1)


def _halvings(tiling: Tiling, axis: int, root: Node) -> Iterator[Tiling]:
    """Extents are powers of two, which fall in step with fractals and with other roots."""
    extent = 1 << (tiling.tile[axis] * 2 // 3).bit_length() >> 1
    for _ in range(min(_LOOK_AHEAD, extent.bit_length())):
        finer = Tiling(tiling.shape, (*tiling.tile[:axis], extent, *tiling.tile[axis + 1 :]))
        if _cuts_between_bytes(finer, root):
            yield finer
        extent //= 2


def _cuts_between_bytes(tiling: Tiling, root: Node) -> bool:
    return not tiling.shape or tiling.counts[-1] == 1 or tiling.tile[-1] * root.dtype.bits % 8 == 0
