"""From a program to what one element of each output is, on a nest of rows and one column loop.

Following an index back from an output dissolves every slice, broadcast, transpose and reshape into
the strides of a read. A join cuts the columns into pieces instead, and each is traced by itself.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from opdsl.emit.fused.elements import Access, Pick, Position, Read, RowReduce, Write, element
from opdsl.emit.fused.indices import (
    COLUMN,
    LoopVariable,
    Piece,
    Straddles,
    at_origin,
    broadcast_index,
    coefficient,
    counting,
    lap,
)
from opdsl.emit.fused.placement import Margin, Placement, place, row_major
from opdsl.emit.fused.refusals import require_fusable
from opdsl.emit.fused.size_facts import SizeFacts
from opdsl.ir.composites import Call, expand, sources_of
from opdsl.ir.merging import merge_duplicates
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Cast, Elementwise, Where
from opdsl.ir.primitives.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from opdsl.ir.primitives.reductions import Reduce
from opdsl.ir.primitives.sources import Constant, Iota, Relation, Tensor
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, ZERO, Shape, Size, apply, ceil_div, product
from opdsl.kernel.kernel import Unsupported
from opdsl.numerics.dtypes import BOOL, I32
from opdsl.numerics.rounding import Rounding

_LONGEST_STEP = 16  # of a slice, which loads the elements in between too
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Trace:
    rows: Shape  # the extent of each loop but the columns'
    writes: tuple[Write, ...]
    margins: tuple[Margin, ...]

    @property
    def nodes(self) -> list[Node]:
        return walk(write.value for write in self.writes)

    @property
    def reads(self) -> list[Access]:
        return [node.primitive.access for node in self.nodes if isinstance(node.primitive, Read)]


def trace(program: Program, facts: SizeFacts) -> Trace:
    try:
        return _trace(program, facts)
    except Unsupported:
        if facts.short_groups and _traces(program, SizeFacts(program, facts.short_groups)):
            whole = " and ".join(f"{length % group} == 0" for length, group in facts.short_groups)
            advice = f'`require {whole}, "a group is short"`'
            raise Unsupported(f"fused code takes whole groups only: add {advice}") from None
        raise


def _traces(program: Program, facts: SizeFacts) -> bool:
    try:
        _trace(program, facts)
    except Unsupported:
        return False
    return True


def _trace(program: Program, facts: SizeFacts) -> Trace:
    outputs = program.ports_of(Role.OUTPUT)
    require_fusable([port.value for port in outputs], facts)
    values = _named_bodies([port.value for port in outputs])
    ports = {port.name: port for port in program.ports if port.role is not Role.EXTRA}
    placements = {name: place(port, facts) for name, port in ports.items()}

    refusals = []
    for rows in _likely_rows(values, facts):
        tracer = functools.partial(_Tracer, rows, facts, placements)
        try:
            traced = tracer({}).run(outputs, values)
        except RecursionError:
            raise Unsupported("the spec chains more steps than fused code follows") from None
        except Unsupported as refusal:
            refusals.append(refusal)
            continue
        # A row that is read both whole and in parts is loaded once if everything works on parts.
        if cuts := _overlaps(traced.reads):
            in_parts = tracer(cuts).run(outputs, values)
            return traced if _overlaps(in_parts.reads) else in_parts
        return traced
    raise refusals[0]


def _named_bodies(values: Sequence[Node]) -> list[Node]:
    """Without library calls or repeated work. A call's result takes the name that the call had."""
    nodes = walk(values, sources_of)
    merged = dict(zip(nodes, merge_duplicates(expand(nodes)), strict=True))
    for node in nodes:
        if isinstance(node.primitive, Call):
            function, result = node.primitive.composite.function, merged[node]
            result.name = node.name or result.name or (None if function[0] == "_" else function)
    return [merged[value] for value in values]


def _likely_rows(values: Sequence[Node], facts: SizeFacts) -> list[Shape]:
    """The leading axes of what is reduced, or else of an output, or of a step on the way."""

    def axes(node: Node) -> Shape:
        return tuple(size for size in facts.shape(node.shape) if size != ONE)

    def longest_first(shapes: list[Shape]) -> list[Shape]:
        return sorted(shapes, key=len, reverse=True)

    nodes = walk(values)
    reduced = [axes(node) for node in nodes if isinstance(node.primitive, Reduce)]
    outputs = longest_first([axes(value)[:-1] for value in values])
    outputs += [axes(value) for value in values if value.shape[-1:] == (ONE,)]
    steps = [axes(node)[:-1] for node in nodes if axes(node)]
    return list(dict.fromkeys(longest_first(reduced) + outputs + longest_first(steps)))


def _overlaps(reads: Sequence[Access]) -> dict[str, list[Size]]:
    """For each tensor of which two reads take the same columns, where its reads start and end."""
    cuts: dict[str, list[Size]] = {}
    spans = [(read, read.start + read.width) for read in reads if read.width and read.step == 1]
    for (a, a_end), (b, b_end) in itertools.combinations(spans, 2):
        are_apart = a.start.is_at_least(b_end) or b.start.is_at_least(a_end)
        if (a.tensor, a.strides) == (b.tensor, b.strides) and not are_apart:
            cuts.setdefault(a.tensor, []).extend([a.start, b.start, a_end, b_end])
    return cuts


class _Tracer:
    def __init__(
        self,
        rows: Shape,
        facts: SizeFacts,
        placements: Mapping[str, Placement],
        cuts: Mapping[str, Sequence[Size]],
    ) -> None:
        self.loops = [LoopVariable(f"#{number}", extent) for number, extent in enumerate(rows)]
        self.facts, self.placements, self.cuts = facts, placements, cuts
        self.output_widths: set[Size] = set()
        self.traced: dict[tuple[Node, Shape, Piece], Node] = {}

    def run(self, outputs: Sequence[Port], values: Sequence[Node]) -> Trace:
        writes = [w for pair in zip(outputs, values, strict=True) for w in self._writes(*pair)]
        merged = merge_duplicates(write.value for write in writes)
        return Trace(
            tuple(loop.extent for loop in self.loops),
            tuple(Write(w.access, value) for w, value in zip(writes, merged, strict=True)),
            tuple(margin for port in outputs for margin in self.placements[port.name].margins),
        )

    def _writes(self, port: Port, value: Node) -> list[Write]:
        shape, rows = self.facts.shape(value.shape), product(loop.extent for loop in self.loops)
        shapes = (self.facts.shape(node.shape) for node in reversed(walk([value])))
        tails = [ONE, *(product(each[at:]) for each in shapes for at in range(len(each)))]
        widths = (tail for tail in tails if self.facts.are_equal(rows * tail, product(shape)))
        width = next(widths, None)
        counted = width and Piece.whole(width).counted(self._loops(width), shape)
        if not counted:
            raise Unsupported(f"fused code cannot make `{port.name}` from the rows of the rest")
        index, row = counted
        self.output_widths.add(row.extent)

        def write(piece: Piece) -> Write:
            access = self._access(port.name, value, index, piece)
            return Write(access, self._element(value, index, piece))

        return list(self._in_pieces(row, write))

    def _loops(self, width: Size) -> list[LoopVariable]:
        return self.loops if width == ONE else [*self.loops, LoopVariable(COLUMN, width)]

    def _in_pieces(self, piece: Piece, make: Callable[[Piece], _Result]) -> Iterator[_Result]:
        try:
            made = make(piece)
        except Straddles as straddled:
            for part in piece.cut(straddled.column, self.facts):
                yield from self._in_pieces(part, make)
        else:
            yield made

    def _width(self, piece: Piece) -> Size:
        return self.facts.simplest(piece.end - piece.start)

    def _element(self, node: Node, index: Shape, piece: Piece) -> Node:
        if not piece.runs_along(index):
            piece = Piece.whole(ONE)  # the same in every piece
        if (node, index, piece) not in self.traced:
            traced = self.traced[node, index, piece] = self._trace(node, index, piece)
            traced.name = traced.name or node.name
        return self.traced[node, index, piece]

    def _trace(self, node: Node, index: Shape, piece: Piece) -> Node:
        def operand(position: Shape) -> Node:
            return self._element(node.operands[0], position, piece)

        match node.primitive:
            case Tensor(name):
                return self._read(name, node, index, piece)
            case Iota(count):
                counted = self._position(index[0], count, piece)
                return element(Cast(node.dtype, Rounding.RINT, False), node.dtype, counted)
            case Reduce():
                return self._reduce(node, node.primitive, index, piece)
            case Concat(axis):
                return self._joined(node.operands, axis, index, piece)
            case Slice(axis, start, _, step):
                position = index[axis] * step + self.facts.simplest(start)
                return operand((*index[:axis], position, *index[axis + 1 :]))
            case Pad():  # by nothing
                return operand(index)
            case Transpose(axes):
                return operand(tuple(index[axes.index(axis)] for axis in range(len(axes))))
            case Reshape():
                return self._element(node.operands[0], *self._unreshaped(node, index, piece))
        operands = [self._element(x, broadcast_index(index, x.shape), piece) for x in node.operands]
        match node.primitive:
            case Broadcast():
                return operands[0]
            case Constant() as constant:
                return element(replace(constant, type=replace(node.type, shape=())), node.dtype)
        return element(node.primitive, node.dtype, *operands)

    def _read(self, tensor: str, node: Node, index: Shape, piece: Piece) -> Node:
        access = replace(self._access(tensor, node, index, piece, _LONGEST_STEP), copies=1)
        if access.step > 1:
            # So that x[::2] and x[1::2] read the same groups.
            place = dict(access.start.terms).get((), 0) % access.step
            place *= access.start.is_at_least(place)
            groups = element(Read(replace(access, start=access.start - place)), node.dtype)
            return element(Pick(place), node.dtype, groups)
        for cut in self.cuts.get(tensor, ()) if access.width else ():
            piece.lies_below(cut - access.start + piece.start, self.facts)
        return element(Read(access), node.dtype)

    def _position(self, index: Size, count: Size, piece: Piece) -> Node:
        strides = tuple(coefficient(index, loop.name) for loop in self.loops)
        step = coefficient(index, COLUMN)
        laps = ((coefficient(index, lap(columns)), step * columns) for columns in piece.laps)
        if step.constant is None or not all(self.facts.are_equal(*pair) for pair in laps):
            raise Unsupported("fused code cannot count these positions along one row")
        start, width = at_origin(index) + piece.start * step, self._width(piece)
        access = Access("arange", I32, start, strides, None)
        if step != ZERO and width != ONE:
            access = replace(access, width=width, step=step.constant)
        return element(Position(access, count), I32)

    def _access(
        self, tensor: str, node: Node, index: Shape, piece: Piece, longest_step: int = 1
    ) -> Access:
        placed = self.placements[tensor]
        address = sum((a * b for a, b in zip(index, placed.strides, strict=True)), placed.start)
        strides = tuple(coefficient(address, loop.name) for loop in self.loops)
        step, width = coefficient(address, COLUMN), self._width(piece)
        start = at_origin(address) + piece.start * step
        for columns in piece.laps:
            if not self.facts.are_equal(coefficient(address, lap(columns)), step * columns):
                raise Unsupported(f"fused code cannot walk several axes of `{tensor}` as one row")
        if step == ZERO or width == ONE:
            return Access(tensor, node.dtype, start, strides, None, placed.copies)
        if step.constant is None or step.constant > longest_step:
            raise Unsupported(f"fused code cannot walk a row of `{tensor}` in steps of {step}")
        return Access(tensor, node.dtype, start, strides, width, step=step.constant)

    def _reduce(self, node: Node, reduce: Reduce, index: Shape, outer: Piece) -> Node:
        (x,) = node.operands
        if outer.runs_along(index):
            raise Unsupported(f"fused code cannot spread a `{reduce.combine}` along a row")
        axes = sorted(axis for axis in reduce.axes if x.shape[axis] != ONE)
        sizes = self.facts.shape(x.shape[axis] for axis in axes)
        laps = row_major(sizes)[:-1]
        variables = dict(zip(axes, map(Size.of, [*map(lap, laps), COLUMN]), strict=False))
        inner = tuple(variables.get(axis, position) for axis, position in enumerate(index))
        row = replace(Piece.whole(self.facts.simplest(product(sizes))), laps=laps)

        for loop in self.loops:
            # Each of its rows would go through all of them again.
            is_inside = row.extent % loop.extent == ZERO and row.extent not in self.output_widths
            if is_inside and not any(loop.name in position.dims for position in index):
                raise Unsupported(f"fused code cannot share a `{reduce.combine}` between its rows")

        def part(piece: Piece) -> Node:
            value, columns = self._element(x, inner, piece), self._width(piece)
            if columns != ONE:
                return element(RowReduce(reduce.combine, columns), node.dtype, value)
            widen = Cast(node.dtype, Rounding.RINT, saturate=False)
            return value if value.dtype is node.dtype else element(widen, node.dtype, value)

        parts = self._in_pieces(row, part)
        symbol = {"sum": "+", "prod": "*", "max": "maximum", "min": "minimum"}[reduce.combine]
        return functools.reduce(lambda a, b: element(Elementwise(symbol), a.dtype, a, b), parts)

    def _joined(self, parts: Sequence[Node], axis: int, index: Shape, piece: Piece) -> Node:
        (first, *rest), position, facts = parts, index[axis], self.facts
        shift, step = at_origin(position), coefficient(position, COLUMN)
        size = facts.simplest(first.shape[axis])

        def at(place: Size) -> Shape:
            return (*index[:axis], place, *index[axis + 1 :])

        def in_first(place: Size) -> Node:
            return self._element(first, at(ZERO if size == ONE else place), piece)

        if piece.runs_along((position,)) and piece.laps:
            raise Unsupported(
                "fused code cannot walk a join and other axes as one row, as after `interleave`"
            )
        if position != shift + step * Size.of(COLUMN):
            raise Unsupported("fused code takes a join along the last axis only")
        if not rest or (step == ZERO and facts.are_ordered(shift + 1, size)):
            return in_first(position)
        if step != ZERO and piece.lies_below(ceil_div(size - shift, step), facts):
            return in_first(position)
        if step != ZERO or facts.are_ordered(size, shift):
            return self._joined(rest, axis, at(position - size), piece)
        # One position, in a part that the dims choose. Both are read, each within its bounds.
        if not all(facts.are_ordered(ONE, part.shape[axis]) for part in parts):
            raise Unsupported(f"fused code cannot tell which part of a join holds {shift}")
        return element(
            Where(),
            first.dtype,
            element(Relation(shift, "<", size), BOOL),
            in_first(apply("minimum", shift, size - 1)),
            self._joined(rest, axis, at(apply("maximum", shift - size, ZERO)), piece),
        )

    def _unreshaped(self, node: Node, index: Shape, piece: Piece) -> tuple[Shape, Piece]:
        old = self.facts.shape(node.operands[0].shape)
        axes = [axis for axis, size in enumerate(old) if size != ONE]
        pending = [p for p in zip(self.facts.shape(node.shape), index, strict=True) if p[0] != ONE]
        result = [ZERO] * len(old)
        for end in (0, -1):
            while axes and pending and old[axes[end]] == pending[end][0]:
                result[axes.pop(end)] = pending.pop(end)[1]
        sizes = tuple(size for size, _ in pending)
        if len(axes) == 1:
            strides = zip(pending, row_major(sizes), strict=True)
            result[axes[0]] = sum((position * stride for (_, position), stride in strides), ZERO)
        elif axes:
            # Axes were merged, which comes undone only if whole loops count through them.
            loops = self._loops(piece.extent)
            groups = [[x for x in loops if x.name in position.dims] for _, position in pending]
            used = [loop for group in groups for loop in group]
            are_whole = [position for _, position in pending] == list(map(counting, groups))
            are_whole &= self.facts.are_equal(product(x.extent for x in used), product(sizes))
            counted = piece.counted(used, tuple(old[axis] for axis in axes))
            if not (are_whole and counted):
                shapes = f"{node.operands[0].type} to {node.type}"
                raise Unsupported(f"fused code loses its rows in a reshape of {shapes}")
            positions, piece = counted
            for axis, position in zip(axes, positions, strict=True):
                result[axis] = position
        return piece.unlapped(tuple(result))
