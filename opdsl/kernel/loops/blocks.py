"""Follows a block of a tensor back to the boxes of memory that it needs, through any step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from opdsl.ir.composites import expand
from opdsl.ir.nodes import Along, At, Need, Node, Reversible, walk
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.movement import Broadcast, Reshape, Slice, Transpose
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.sizes import ONE, ZERO, Opaque, Shape, Size, ceil_div, product
from opdsl.kernel.loops.boxes import Box, Cut, Digit, Stored, cuts_of
from opdsl.kernel.loops.domains import Domains, Split
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.indices import (
    axes_in,
    broadcast_index,
    by_variable,
    dot,
    exact_quotient,
    quotients_in,
    row_major,
)
from opdsl.kernel.loops.tracing import Tracer

_REGROUPING = (Reshape, Transpose, Broadcast)
_LONGEST_UNCUT = 256  # a longer axis is streamed, rather than held whole in every tile


@dataclass(frozen=True)
class Sweep:
    """A step that needs all of `axes` for each part of its result, or all so far if `running`."""

    node: Node
    axes: frozenset[str]
    varies: frozenset[str]  # what its result runs along
    running: bool = False


@dataclass(frozen=True)
class Written:
    value: Node
    framed: Node  # the value with its layout's padding and surround, which the tiles cover too
    box: Box
    root: Node  # `framed` in core primitives
    sweeps: tuple[Sweep, ...]


@dataclass(frozen=True)
class Blocks:
    extents: Mapping[str, Size]  # of the loops, in the order of their making
    reads: tuple[Box, ...]
    writes: tuple[Written, ...]


def blocks_of(values: Mapping[Stored, Node], sources: Mapping[str, Stored], facts: Facts) -> Blocks:
    """One nest of loops for all the values. `sources` has each `Tensor` that they read."""
    splits: dict[Size, tuple[Size, Size]] = {}
    while True:
        with suppress(_ExtentWasSplit):
            return _BlockTracer(facts, sources, splits).blocks(values)


class _ExtentWasSplit(Exception):
    pass


def _axes_of(index: Sequence[Size]) -> frozenset[str]:
    return frozenset[str]().union(*map(axes_in, index))


class _BlockTracer(Tracer):
    """Keeps the exact rules of slices and regroupings. All other steps follow their block rule.

    An index may lie outside its tensor, as in one part of a join. A box leaves that part out.
    """

    def __init__(
        self, facts: Facts, sources: Mapping[str, Stored], splits: dict[Size, tuple[Size, Size]]
    ) -> None:
        super().__init__(Domains(facts), {})
        self._sources, self._splits = sources, splits
        self._loops: dict[str, Size] = {}
        self._unsplit: set[str] = set()  # the loops along an output's fractals
        self._covering: dict[Size, list[Size]] = {}  # the indices that reach all of each extent
        self._wanted: dict[Node, dict[Shape, None]] = {}
        self._reads: dict[Box, None] = {}
        self._sweeps: list[Sweep] = []

    def blocks(self, values: Mapping[Stored, Node]) -> Blocks:
        writes = tuple(self._written(tensor, value) for tensor, value in values.items())
        return Blocks(self._loops, tuple(reversed(self._reads)), writes)

    def element(self, node: Node, index: Shape) -> Node:
        """Only notes the wish. A tensor is followed once all its users have been."""
        index = broadcast_index(index, node.shape)
        self._wanted.setdefault(node, {})[index] = None
        for at, size in zip(index, node.shape, strict=True):
            if self._counts(at, size):
                self._note_cover(at, size)
        return node

    def _written(self, tensor: Stored, value: Node) -> Written:
        """The loops walk the earliest form of the tensor whose tiles are boxes of memory."""
        for frame in _frames(tensor):
            usual = self._any_index(frame)
            cuts = self._cuts(tensor, frame, usual)
            leading = {cut.plain_axis: cut for cut in cuts if cut.strides}
            if leading.keys() == _axes_of(usual):
                break
        index: list[Size] = []
        for at, size in zip(usual, frame.shape, strict=True):
            is_blocked = at.dim in leading and leading[at.dim].block != ONE
            index.append(self._output_index(size, _axes_of(index), is_blocked))
        (root,) = expand([frame], {tensor.storage.logical: value})
        earlier = len(self._sweeps)
        self._follow(root, tuple(index))
        box = Box(tensor, self._cuts(tensor, frame, tuple(index)))
        return Written(value, frame, box, root, tuple(self._sweeps[earlier:]))

    def _output_index(self, size: Size, taken: frozenset[str], is_blocked: bool) -> Size:
        usable = (
            at
            for at in self._covers(size)
            if taken.isdisjoint(axes_in(at))
            and (at.dim or (self._counts(at, size) and not is_blocked))
        )
        index = next(usable, None) or self._new_index(size, may_split=not is_blocked)
        self._unsplit |= axes_in(index) if is_blocked else set()
        return index

    def _new_index(self, size: Size, may_split: bool = True) -> Size:
        if (size := self.facts.simplest(size)) == ONE:
            return ZERO
        if may_split and size in self._splits:
            count, inner = self._splits[size]
            index = self._new_index(count) * inner + self._new_index(inner)
        else:
            index = Size.of(axis := self.domains.axis(size, self._loops))
            self._loops[axis] = size
        self._note_cover(index, size)
        return index

    def _covers(self, size: Size) -> list[Size]:
        return self._covering.setdefault(self.facts.simplest(size), [])

    def _note_cover(self, index: Size, size: Size) -> None:
        if size != ONE and index not in self._covers(size):
            self._covers(size).append(index)

    def _counts(self, index: Size, size: Size) -> bool:
        """Whether it takes each position below `size` once, with its loops as digits."""
        (strides, start), reach = by_variable(index), ONE
        while digit := next((x for x in strides if self.facts.are_equal(strides[x], reach)), None):
            if digit not in self._loops:
                return False
            reach *= self._loops[str(digit)]
            del strides[digit]
        return start == ZERO and not strides and self.facts.are_equal(reach, size)

    def _follow(self, root: Node, index: Shape) -> None:
        self.element(root, index)
        for node in reversed(walk([root])):
            for at in self._wanted.pop(node):
                if isinstance(node.primitive, Tensor):
                    self._read_box(node, self._sources[node.primitive.tensor], at)
                if isinstance(node.primitive, Reshape) and not self._keeps_boxes_small(node, at):
                    self._by_block_rule(node, at)
                else:
                    self._pass_on(node, at)

    def _pass_on(self, node: Node, index: Shape) -> None:
        is_exact = isinstance(node.primitive, (Slice, *_REGROUPING))
        if is_exact and ZERO not in self.facts.shape(node.shape):
            self._through(node.primitive, node, index)
        elif isinstance(node.primitive, Result):  # its record is in no memory, and needs no loop
            self.element(node.operands[0], (*(index[x] for x in node.primitive.lane_axes), ZERO))
        else:
            self._by_block_rule(node, index)

    def _by_block_rule(self, node: Node, index: Shape) -> None:
        swept: dict[tuple[Need, Size], Size] = {}

        def needed(need: Need, size: Size) -> Size:
            if isinstance(need, At):
                return need.position
            if isinstance(need, Along):
                at = index[need.axis]
                covers = at in self._covers(node.shape[need.axis])
                if covers and need.running:
                    self._sweeps.append(Sweep(node, axes_in(at), varies - axes_in(at), True))
                if covers or not need.running:
                    self._note_cover(at + need.offset, size if covers else ONE)
                    return at + need.offset
            if (need, size) not in swept:
                swept[need, size] = self._whole(size, varies, _axes_of([*swept.values()]))
            return swept[need, size]

        varies = _axes_of(index)
        for place, operand in enumerate(node.operands):
            needs = node.primitive.needs(node, place)
            self.element(operand, tuple(map(needed, needs, operand.shape)))
        if axes := _axes_of([*swept.values()]):
            self._sweeps.append(Sweep(node, axes, varies))

    def _whole(self, size: Size, varies: frozenset[str], taken: frozenset[str]) -> Size:
        """The latest loops along such an axis, so that a softmax reads each row once a pass."""
        serial = {axis for sweep in self._sweeps for axis in sweep.axes}
        usable = (
            at
            for at in reversed(self._covers(size))
            if axes_in(at).isdisjoint(varies | taken)
            # Inside another sweep, to share a parallel loop would only cost its parallelism.
            and (serial.isdisjoint(varies) or serial >= axes_in(at))
        )
        return next(usable, None) or self._new_index(size)

    def _keeps_boxes_small(self, reshape: Node, index: Shape) -> bool:
        """A box has all of each axis that a remainder runs along, unless the axes merge again."""
        (operand,), new = reshape.operands, self.facts.shape(reshape.shape)
        remainders = []
        for sizes, part in self._groups(self.facts.shape(operand.shape), new):
            flat = dot(index[part], row_major(new[part]))
            is_all = self._counts(flat, product(new[part]))
            for place in reversed(range(1, len(sizes)) if ZERO not in sizes else ()):
                high = self.domains.quotient(flat, sizes[place])
                if quotients := [x for x in quotients_in(high) if x not in quotients_in(flat)]:
                    if is_all:
                        # The reshape itself proves how many groups its slowest loop has.
                        is_slowest = quotients[0].left == flat
                        self._split(quotients[0], product(sizes[:place]) if is_slowest else None)
                    remainders.append(sizes[place])
                flat, is_all = high, is_all and not quotients
        source = self._sources.get(getattr(operand.primitive, "tensor", ""))
        is_plain = source is not None and not source.storage.steps
        return is_plain or all(0 < (size.constant or 0) <= _LONGEST_UNCUT for size in remainders)

    def _split(self, quotient: Opaque, count: Size | None) -> None:
        """Starts again if there would be no such quotient with two loops in the place of one."""
        try:
            self.domains.require_no_quotient(quotient)
        except Split as split:
            extent = self._loops[split.axis]
            count = count or exact_quotient(extent, split.inner)
            if count and count != ONE and split.axis not in self._unsplit:
                count, inner = self.facts.shape([count, split.inner])
                parts = walk([count, inner], lambda size: self._splits.get(size, ()))
                if extent not in (*self._splits, *parts):
                    self._splits[extent] = count, inner
                    raise _ExtentWasSplit from None

    def _read_box(self, node: Node, tensor: Stored, index: Shape) -> None:
        frame, earlier = _frames(tensor)[0], len(self._sweeps)
        index = self._placed(index, walk([frame], lambda x: x.operands[:1])[1:])
        self._sweeps[earlier:] = [replace(each, node=node) for each in self._sweeps[earlier:]]
        self._reads[Box(tensor, self._cuts(tensor, frame, index))] = None

    def _placed(self, index: Shape, steps: Sequence[Node]) -> Shape:
        """Where some steps of a layout put an element."""
        for step in steps:
            if isinstance(step.primitive, Broadcast):
                added = step.type.rank - len(index)
                own = zip((ZERO,) * added + index, (ONE,) * added + step.operands[0].shape)  # noqa: B905
                index = tuple(
                    at if size == wide else self._every_copy(wide)
                    for (at, size), wide in zip(own, step.shape, strict=True)
                )
                continue
            result = Node(step.primitive, (), step.type)
            back = cast(Reversible, step.primitive).inverse(step, result)
            self._wanted[back] = {index: None}
            for node in reversed(walk([back])[1:]):
                self._pass_on(node, *self._wanted.pop(node))
            (index,) = self._wanted.pop(result)
        return index

    def _every_copy(self, count: Size) -> Size:
        self.domains.extents[symbol := f"@{count}"] = self.facts.simplest(count)
        return Size.of(symbol)

    def _any_index(self, tensor: Node) -> Shape:
        ((_, index),) = self.domains.pieces(
            tuple(size if size != ZERO else ONE for size in tensor.shape), (), lambda at, _: at
        )
        return index

    def _cuts(self, tensor: Stored, frame: Node, index: Shape) -> tuple[Cut, ...]:
        """Of an index into `frame`, after which the layout only regroups axes."""
        *_, last = frames = _frames(tensor)
        steps = frames[frames.index(frame) + 1 :]
        # A last reshape moves no byte, unless its rows must each start a new one.
        while steps and isinstance(steps[-1].primitive, Reshape) and last.dtype.bits >= 8:
            last = steps.pop().operands[0]
        places = (self._placed(each, steps) for each in (index, self._any_index(frame)))
        digits = list(map(Digit, self.facts.shape(last.shape), *places))
        if digits and (per_byte := 8 // last.dtype.bits) > 1:
            row = digits.pop()
            in_bytes = (self.domains.quotient(x, Size.of(per_byte)) for x in (row.index, row.usual))
            digits.append(Digit(ceil_div(row.extent, per_byte), *in_bytes))  # type: ignore[arg-type]
        return cuts_of([digit for digit in digits if digit.extent != ONE])


def _frames(tensor: Stored) -> list[Node]:
    """The forms of a tensor from which on its layout only regroups axes."""
    chain = [tensor.storage.logical, *tensor.storage.steps]
    others = (at for at, node in enumerate(chain) if not isinstance(node.primitive, _REGROUPING))
    return chain[max(others) :]
