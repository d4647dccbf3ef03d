"""Traces outputs back to the inputs by the block rules, making loops as they are needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from opdsl.emit.addressing import Addressing, addressing
from opdsl.emit.regrouping import regroup
from opdsl.emit.skeleton.indices import Index, Indices, Loop, Place, loops_of
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Along, At, Need, Node, walk
from opdsl.ir.primitives.movement import Concat, Insert, Pad, Reshape, Slice
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, ZERO, Shape, Size


@dataclass(frozen=True)
class Access:
    port: Port = field(hash=False)
    addressing: Addressing
    indices: Indices  # into the frame


@dataclass(frozen=True)
class Sweep:
    """A node that needs all of `loops` for each part of its result."""

    node: Node
    loops: frozenset[Loop]
    varies: frozenset[Loop]  # what its result runs along
    running: bool = False


@dataclass(frozen=True)
class Output:
    write: Access
    root: Node
    sweeps: tuple[Sweep, ...]


@dataclass(frozen=True)
class Trace:
    loops: tuple[Loop, ...]
    reads: tuple[Access, ...]
    outputs: tuple[Output, ...]


def trace(program: Program, outputs: Sequence[Port]) -> Trace:
    """Starts again whenever a reshape shows that a loop should have been two."""
    factors: dict[int, list[Size]] = {}
    while True:
        try:
            return _Tracer(program, factors).trace(outputs)
        except _LoopWasSplit:
            continue


class _LoopWasSplit(Exception):
    pass


class _Tracer:
    def __init__(self, program: Program, factors: dict[int, list[Size]]) -> None:
        self._inputs = {port.name: port for port in program.ports_of(Role.INPUT)}
        self._factors = factors  # the extents of the loops for the nth axis that needs new ones
        self._made: list[list[Loop]] = []
        self._blocked: set[Loop] = set()  # those along an output's fractals, which stay one loop
        self._covering: dict[Size, list[Index]] = {}
        self._reads: dict[Access, None] = {}
        self._sweeps: list[Sweep] = []
        self._swept: dict[object, Index] = {}  # by the node at hand

    def trace(self, ports: Sequence[Port]) -> Trace:
        outputs = tuple(map(self._output, ports))
        return Trace(tuple(x for made in self._made for x in made), tuple(self._reads), outputs)

    def _output(self, port: Port) -> Output:
        layout = addressing(port.storage)
        indices: list[Index] = []
        for axis, size in enumerate(layout.frame.shape):
            is_blocked = any(digit.axis == axis and digit.block != ONE for digit in layout.digits)
            usable = (
                index
                for index in self._covering.get(size, [])
                if index.offset == ZERO
                and (index.plain_loop or (index.fits and not is_blocked))
                and loops_of(indices).isdisjoint(index.loops)
            )
            indices.append(next(usable, None) or self._fresh(size))
            self._blocked.update(indices[-1].loops if is_blocked else [])
        (root,) = expand([layout.frame], {port.storage.logical: port.value})
        earlier = len(self._sweeps)
        self._follow(root, tuple(indices))
        return Output(Access(port, layout, tuple(indices)), root, tuple(self._sweeps[earlier:]))

    def _fresh(self, size: Size) -> Index:
        if size == ONE:
            return Index()
        loops = list(map(Loop, self._factors.setdefault(len(self._made), [size])))
        self._made.append(loops)
        index = Index.counting(Place(Index.of(loop), loop.extent) for loop in loops)
        self._covering.setdefault(size, []).append(index)
        return index

    def _follow(self, root: Node, indices: Indices) -> None:
        wanted: dict[Node, dict[Indices, None]] = {root: {indices: None}}
        for node in reversed(walk([root])):
            for at in wanted.pop(node):
                self._swept = {}
                if isinstance(node.primitive, Tensor):
                    self._read(self._inputs[node.primitive.tensor], at)
                for position, operand in enumerate(node.operands):
                    found = self._operand_indices(node, position, at)
                    wanted.setdefault(operand, {})[found] = None
                    for index, size in zip(found, operand.shape, strict=True):
                        known = self._covering.setdefault(size, [])
                        known += [index] if index.covers and index not in known else []
                if loops := loops_of(self._swept.values()):
                    self._sweeps.append(Sweep(node, loops, loops_of(at)))

    def _operand_indices(self, node: Node, position: int, at: Indices) -> Indices:
        shape = node.operands[position].shape
        match node.primitive:
            case Slice(axis, start, count, step) if count != ONE:
                return (*at[:axis], at[axis].scaled(Size.of(step), start), *at[axis + 1 :])
            case Reshape() if (regrouped := self._reshaped(at, node.shape, shape)) is not None:
                return regrouped
        needs = zip(node.primitive.needs(node, position), shape, strict=True)
        return tuple(self._index(node, at, need, size) for need, size in needs)

    def _index(self, node: Node, at: Indices, need: Need, size: Size) -> Index:
        if isinstance(need, At):
            return Index(offset=need.position)
        if not isinstance(need, Along) or (need.running and not at[need.axis].covers):
            return self._whole((need, size), size, at)
        own = at[need.axis]
        if need.running:
            loops = loops_of([own])
            self._sweeps.append(Sweep(node, loops, loops_of(at) - loops, running=True))
        grows = isinstance(node.primitive, Pad | Insert | Concat) and size != node.shape[need.axis]
        return replace(own, offset=own.offset + need.offset, fits=own.fits and not grows)

    def _whole(self, key: object, size: Size, at: Indices) -> Index:
        """The latest loops along such an axis, so that a softmax reads each row once a pass."""
        if size == ONE:
            return Index()
        if key not in self._swept:
            taken = loops_of([*at, *self._swept.values()])
            serial = {loop for sweep in self._sweeps for loop in sweep.loops}
            usable = (
                index
                for index in reversed(self._covering.get(size, []))
                if taken.isdisjoint(index.loops)
                # Inside another sweep, sharing a parallel loop would only cost its parallelism.
                and (serial.isdisjoint(loops_of(at)) or serial.issuperset(index.loops))
            )
            self._swept[key] = next(usable, None) or self._fresh(size)
        return self._swept[key]

    def _reshaped(self, at: Sequence[Index], old: Shape, new: Shape) -> Indices | None:
        digits = [
            digit for index, size in zip(at, old, strict=True) for digit in index.digits(size)
        ]
        groups = regroup(digits, new, self._split)
        return None if groups is None else tuple(map(Index.counting, groups))

    def _split(self, digit: Place, high: Size, low: Size) -> tuple[Place, Place] | None:
        if not digit.index.loops:
            position = digit.index.offset
            return Place(Index(offset=position // low), high), Place(
                Index(offset=position % low), low
            )
        (loop, *_) = digit.index.loops
        if not digit.index.fits or loop in self._blocked:
            return None
        number, made = next(each for each in enumerate(self._made) if loop in each[1])
        self._factors[number][made.index(loop) : made.index(loop) + 1] = [high, low]
        raise _LoopWasSplit

    def _read(self, port: Port, at: Indices) -> None:
        """Follows the block rules forwards, from the logical tensor to its frame."""
        layout = addressing(port.storage)
        indices: Indices | None = at
        for step in layout.framing:
            indices = None if indices is None else self._forwards(step, indices)
        if indices is None:
            indices = tuple(self._whole(*each, at) for each in enumerate(layout.frame.shape))
        self._reads[Access(port, layout, indices)] = None

    def _forwards(self, step: Node, at: Indices) -> Indices | None:
        if isinstance(step.primitive, Reshape):
            return self._reshaped(at, step.operands[0].shape, step.shape)
        moved = {}
        needs = step.primitive.needs(step, 0)
        for need, index, size in zip(needs, at, step.operands[0].shape, strict=True):
            if isinstance(need, Along):
                is_same = step.shape[need.axis] == size
                moved[need.axis] = index if is_same else index.scaled(ONE, -need.offset)
            elif not isinstance(need, At):
                return None
        return tuple(moved.get(axis, Index()) for axis in range(step.type.rank))
