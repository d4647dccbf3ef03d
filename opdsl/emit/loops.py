"""The loops that cut outputs into tiles, and the part of each input that a tile needs.

Both follow from the primitives' block rules, traced back from each output.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TypeAlias

from opdsl.emit.addressing import Addressing, addressing
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Along, At, Need, Node, walk
from opdsl.ir.primitives.movement import Slice
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, ZERO, Size


class Walk(Enum):
    PARALLEL = "parallel"  # its tiles are independent, and are dealt out to the cores
    STREAMED = "streamed"  # one core takes its tiles in order
    WHOLE = "whole"  # it is never cut


@dataclass(eq=False)
class Loop:
    extent: Size
    walk: Walk = Walk.PARALLEL
    # The lengths of the axes that it is known to run all along, each with its offset.
    covers: dict[Size, Size] = field(default_factory=dict)


@dataclass(frozen=True)
class Index:
    """The tile of `loop`, moved by `offset`. Without a loop, the one position `offset`."""

    loop: Loop | None
    offset: Size = ZERO
    covers: bool = field(default=True, compare=False)  # it comes by every index of its axis


Indices: TypeAlias = tuple[Index, ...]


@dataclass(frozen=True)
class Access:
    port: Port = field(hash=False)
    addressing: Addressing
    indices: Indices  # into the frame

    @property
    def loops(self) -> set[Loop]:
        return _loops_of(self.indices)


@dataclass(frozen=True)
class Nest:
    """Loops that make some of a program's outputs from its inputs alone."""

    loops: tuple[Loop, ...]
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    passes: int  # over the streamed loops: one more for each reduction that must be complete first


@dataclass(frozen=True)
class _Sweep:
    """A node that needs all of `loops` for each part of its result."""

    node: Node
    loops: frozenset[Loop]
    varies: frozenset[Loop]  # what its result runs along
    running: bool = False

    def allows_streaming(self, streamed: frozenset[Loop]) -> bool:
        """What it carries from tile to tile must itself be no larger than a tile."""
        return not streamed & self.loops or (streamed <= self.loops and not streamed & self.varies)


def nests_of(program: Program) -> list[Nest]:
    """Outputs share a nest where that costs neither of them any parallelism."""
    nests: list[Nest] = []
    for port in sorted(program.ports_of(Role.OUTPUT), key=_long_axes, reverse=True):
        for at, nest in enumerate(nests):
            joined = _Tracer(program).nest([*(write.port for write in nest.writes), port])
            if joined and _keeps(nest, joined):
                nests[at] = joined
                break
        else:
            nests += filter(None, [_Tracer(program).nest([port])])
    return nests


def _long_axes(port: Port) -> int:
    return sum(size != ONE for size in port.type.shape)


def _keeps(nest: Nest, joined: Nest) -> bool:
    parallel = {loop for loop in joined.loops if loop.walk is Walk.PARALLEL}
    same_walks = [loop.walk for loop in nest.loops] == [loop.walk for loop in joined.loops]
    return same_walks and parallel <= joined.writes[-1].loops


def _loops_of(indices: Iterable[Index]) -> set[Loop]:
    return {index.loop for index in indices if index.loop}


class _Tracer:
    def __init__(self, program: Program) -> None:
        self._inputs = {port.name: port for port in program.ports_of(Role.INPUT)}
        self._loops: list[Loop] = []
        self._reads: dict[Access, None] = {}

    def nest(self, outputs: Sequence[Port]) -> Nest | None:
        """None if the loops of the first output do not run along the axes of the others."""
        traced: list[tuple[Access, Node, list[_Sweep]]] = []
        for port in outputs:
            layout = addressing(port.storage)
            indices: list[Index] = []
            for size in layout.frame.shape:
                indices.append(self._covering(size, avoiding=_loops_of(indices)))
            if any(index.offset != ZERO for index in indices):
                return None
            (root,) = expand([layout.frame], {port.storage.logical: port.value})
            write = Access(port, layout, tuple(indices))
            traced.append((write, root, self._trace(root, write.indices)))
        streamed = self._choose_walks([sweep for *_, sweeps in traced for sweep in sweeps])
        passes = max(_passes(*each, streamed) for each in traced)
        return Nest(tuple(self._loops), tuple(self._reads), tuple(w for w, *_ in traced), passes)

    def _covering(self, size: Size, avoiding: set[Loop]) -> Index:
        if size == ONE:
            return Index(None)
        loop = next((x for x in self._loops if size in x.covers and x not in avoiding), None)
        if loop is None:
            self._loops.append(loop := Loop(size, covers={size: ZERO}))
        return Index(loop, loop.covers[size])

    def _trace(self, root: Node, indices: Indices) -> list[_Sweep]:
        sweeps: list[_Sweep] = []
        wanted: dict[Node, dict[Indices, None]] = {root: {indices: None}}
        for node in reversed(walk([root])):
            for at in wanted.pop(node):
                whole: dict[object, Index] = {}
                if isinstance(node.primitive, Tensor):
                    self._read(self._inputs[node.primitive.tensor], at, whole)
                for position, operand in enumerate(node.operands):
                    needs = zip(node.primitive.needs(node, position), operand.shape, strict=True)
                    found = tuple(self._index(node, at, *need, whole, sweeps) for need in needs)
                    wanted.setdefault(operand, {})[found] = None
                if loops := _loops_of(whole.values()):
                    sweeps.append(_Sweep(node, frozenset(loops), frozenset(_loops_of(at))))
        return sweeps

    def _index(
        self,
        node: Node,
        at: Indices,
        need: Need,
        size: Size,
        whole: dict[object, Index],
        sweeps: list[_Sweep],
    ) -> Index:
        """The index into one axis of an operand, when the result is wanted `at`."""
        if isinstance(need, At):
            return Index(None, need.position)
        if isinstance(need, Along):
            own = at[need.axis]
            covers = own.covers and not isinstance(node.primitive, Slice)
            index = Index(own.loop, own.offset + need.offset, covers)
            if index.loop and covers:
                index.loop.covers.setdefault(size, index.offset)
                if need.running:
                    others = frozenset(_loops_of(at) - {index.loop})
                    sweeps.append(_Sweep(node, frozenset([index.loop]), others, running=True))
                return index
            if not need.running:
                return index
        return self._swept((need, size), size, at, whole)

    def _swept(self, key: object, size: Size, at: Indices, whole: dict[object, Index]) -> Index:
        if key not in whole:
            whole[key] = self._covering(size, avoiding=_loops_of([*at, *whole.values()]))
        return whole[key]

    def _read(self, port: Port, at: Indices, whole: dict[object, Index]) -> None:
        """Follows the block rules forwards, from the logical tensor to its frame."""
        layout = addressing(port.storage)
        indices: Sequence[Index] = at
        for step in layout.framing:
            needs = step.primitive.needs(step, 0)
            if not all(isinstance(need, Along | At) for need in needs):
                shape = enumerate(layout.frame.shape)
                indices = [self._swept(axis, size, at, whole) for axis, size in shape]
                break
            moved = {
                need.axis: Index(index.loop, index.offset - need.offset)
                for need, index in zip(needs, indices, strict=True)
                if isinstance(need, Along)
            }
            indices = [moved.get(axis, Index(None)) for axis in range(step.type.rank)]
        self._reads[Access(port, layout, tuple(indices))] = None

    def _choose_walks(self, sweeps: Sequence[_Sweep]) -> frozenset[Loop]:
        """Streams the first sweep that the others allow. Their loops stay whole."""
        allowed = (s.loops for s in sweeps if all(o.allows_streaming(s.loops) for o in sweeps))
        streamed = next(allowed, frozenset[Loop]())
        for loop in (loop for sweep in sweeps for loop in sweep.loops):
            loop.walk = Walk.STREAMED if loop in streamed else Walk.WHOLE
        return streamed


def _passes(write: Access, root: Node, sweeps: list[_Sweep], streamed: frozenset[Loop]) -> int:
    barriers = {sweep.node for sweep in sweeps if sweep.loops & streamed and not sweep.running}
    depth: dict[Node, int] = {}
    for node in walk([root]):
        depth[node] = max(map(depth.__getitem__, node.operands), default=0) + (node in barriers)
    return max(1, depth[root] + bool(write.loops & streamed))
