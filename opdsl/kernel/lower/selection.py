"""Chooses the instruction that computes each value, given the forms of its operands, and places it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant, Relation
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import larger, substituted
from opdsl.kernel.lower import copies, values
from opdsl.kernel.lower.graph import Graph, is_infinity_or_nan, number_in
from opdsl.kernel.lower.scopes import Block, Code, holds, inverse
from opdsl.kernel.lower.settings import Setting
from opdsl.kernel.lower.values import COLUMNS, ROWS, SINGLE, TILE, TILE_COLS, TILE_ROWS, Form
from opdsl.kernel.target.operations import ARITHMETIC, CIRCULAR, SHIFTS, VECTOR
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, Number, Register, Scalar, Spread, View
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F16, F32, I16, I32, I64, U1, U16, U32, DType

_LEAST_SCRATCH = 1024  # f32s. The math library makes do with a few repeats
_FAR_ANGLE = 65504


def _is_whole_blocks(count: Size, dtype: DType) -> bool:
    return count % values.per_block(dtype) == ZERO


def _held_as(dtype: DType) -> DType:
    return U1 if dtype is BOOL else dtype


class Selector:
    def __init__(self, graph: Graph, code: Code) -> None:
        self.graph, self.code = graph, code
        self.slow_steps: list[str] = []
        self.granules = {TILE_ROWS: 1, TILE_COLS: 1}

    def runs(self, node: Node, form: Form) -> Size:
        if form.used is not None:
            return form.used
        is_cut_short = form.runs == TILE_ROWS and self.graph.schedule.row_of(self.graph.axes[node])
        return Size.of("$rows") if is_cut_short else form.runs

    def count(self, node: Node, form: Form) -> Size:
        return self.runs(node, form) * form.pitch

    def buffer(self, name: str, dtype: DType, form: Form, **marks: bool) -> View:
        for size in self.granules:
            starts_runs = size == TILE_COLS or form.runs != ONE
            if (
                dtype is not BOOL
                and starts_runs
                and not _is_whole_blocks(form.pitch, dtype)
                and str(size) in form.pitch.dims
            ):
                self.align(size, values.per_block(dtype))
        return self.code.buffer(name, _held_as(dtype), form.count, **marks)

    def align(self, size: Size, granule: int) -> None:
        self.granules[size] = math.lcm(self.granules[size], granule)

    def vector(self, node: Node, form: Form | None = None) -> View:
        """The value in a buffer, repeated to `form` if it varies less."""
        own = self.graph.forms[node]
        form = form or own or SINGLE
        if isinstance(node.primitive, Bitcast):
            source = node.operands[0]
            return replace(
                self.vector(source, None if own == form else form), dtype=_held_as(node.dtype)
            )
        if isinstance(node.primitive, values.Reread) and own == form:
            return replace(self.vector(node.operands[0]), dtype=node.dtype)
        if isinstance(node.primitive, values.Stored) and own == form:
            assert isinstance(node.primitive.source, View)
            return node.primitive.source
        if own is None or (own != form and node.dtype is not BOOL):
            # Each use gets a fresh one: repeating a value is cheaper than keeping its buffer.
            self._repeat(result := self.buffer("spread", node.dtype, form), node, form)
            return result
        view = self._placed(node, (node, form), functools.partial(self._fresh, node, form))
        assert isinstance(view, View)
        return view

    def assign(self, target: View, node: Node, form: Form) -> None:
        """Into a buffer that changes, so the value is not remembered."""
        step, is_here = (
            node.primitive,
            self.code.home(self.graph.axes[node]) is self.code.block.scope,
        )
        is_plain = isinstance(step, Elementwise) and step.operation in ARITHMETIC
        if self.graph.forms[node] != form:
            self._repeat(target, node, form)
        elif is_plain and is_here and self._found((node, form)) is None:
            self._compute(node.primitive, target, node, form)
        else:
            self._emit(target, "move", (self.vector(node),), self.count(node, form))

    def stored(self, source: Scalar, form: Form | None, axes: frozenset[str]) -> Node:
        """What a buffer or register holds now."""
        assert isinstance(source, View | Register)
        here = axes | {self.code.block.scope.token}
        return self.graph.add(values.Stored(source, form, here, self.code.serial()), source.dtype)

    def _found(self, key: Hashable) -> Scalar | None:
        found = (x.main.values[key] for x in self.code.block.scope.chain if key in x.main.values)
        return next(found, None)

    def _placed(self, node: Node, key: Hashable, make: Callable[[], Scalar]) -> Scalar:
        code, axes = self.code, self.graph.axes[node]
        if isinstance(key, tuple) and key[1] and key[1].used is not None:
            axes |= {code.block.scope.token}
        block = self._block_for(node, key, axes)
        if key not in block.values:
            with code.at(block):
                block.values[key] = make()
        value, scope = block.values[key], block.scope
        if block is not code.block and block is scope.again:
            earlier = scope.earlier[key]
            assert isinstance(value, View)
            assert isinstance(earlier, View)
            code.aliases[value.buffer] = earlier.buffer
        elif block is not code.block and block is not scope.main:
            code.keep(value)
        return value

    def _block_for(self, node: Node, key: Hashable, axes: frozenset[str]) -> Block:
        here, scope = self.code.block, self.code.home(axes)
        is_vector = self.graph.forms[node] is not None
        opened = {axis for each in scope.chain for axis in each.axes}
        if (
            is_vector
            and node in self.graph.loaded
            and axes < opened
            and scope.axes
            and here is not scope.again
        ):
            return scope.held.setdefault(axes, Block(scope))
        if here.scope is scope and here is not scope.main:
            return here
        is_again = is_vector and key in scope.earlier and key not in scope.main.values
        return scope.again if is_again else scope.main

    def _fresh(self, node: Node, form: Form) -> View:
        is_table = isinstance(node.primitive, values.Loaded) and node.primitive.is_table
        result = self.buffer(_name_of(node), node.dtype, form, is_single=is_table)
        count = len(self.code.block.statements)
        self._compute(node.primitive, result, node, form)
        if node.name and len(statements := self.code.block.statements) > count:
            statements[-1] = replace(statements[-1], remark=node.name)
        return result

    def _emit(
        self, result: View, operation: str, operands: tuple[Scalar, ...], count: Size
    ) -> None:
        scratch = None
        if buffers := VECTOR[operation].scratch:
            capacity = larger(self.code.buffers[result.buffer].count, _LEAST_SCRATCH)
            scratch = self.code.buffer("scratch", F32, capacity * buffers + 256 * (buffers - 1))
        self.code.emit(tile.Vector(result, operation, operands, count, scratch=scratch))

    def scalar(self, node: Node) -> Scalar:
        """Of a value that has one element."""
        node = self.graph.in_register(node)
        match node.primitive:
            case Constant((Size() as size,)):
                size = self.code.size(size)
                return size if node.dtype is I64 else Formula("cast", node.dtype, (size,))
            case Constant((int() | float() as number,)):
                return Number(number, node.dtype)
            case Setting(key):
                return Register(key, node.dtype)
            case Relation(left, relation, right):
                return holds(left, relation, right)
            case values.Stored(source):
                return source
            case Bitcast() | values.Convert() | Cast() if not node.operands[0].operands:
                return self._formula(node.primitive, node.dtype, [self.scalar(*node.operands)])
        return self._placed(node, (node, None), functools.partial(self._register, node))

    def _register(self, node: Node) -> Register:
        if isinstance(node.primitive, values.Reformed):
            value: Scalar = self.vector(node.operands[0])
        else:
            value = self._formula(node.primitive, node.dtype, list(map(self.scalar, node.operands)))
        name = self.code.let(f"{node.name or 'scalar'}Value", value, node.dtype)
        return Register(str(name), node.dtype)

    def index(self, value: Scalar) -> Size:
        """An integer, as a size."""
        return (
            value
            if isinstance(value, Size)
            else self.code.let("index", Formula("cast", I64, (value,)))
        )

    def _formula(
        self,
        primitive: Primitive,
        dtype: DType,
        operands: list[Scalar],
        at: dict[str, Size] | None = None,
    ) -> Scalar:
        match primitive:
            case values.Fetched(access, symbols):
                indices = dict(zip(symbols, map(self.index, operands), strict=True))
                address = self.code.size(substituted(access.address, indices | (at or {})))
                return tile.Place(access.memory.name, dtype, address)
            case Elementwise(operation):
                return Formula(operation, dtype, tuple(operands))
            case Compare(relation):
                holding = Formula(relation, BOOL, tuple(operands))
                return holding if dtype is BOOL else Formula("cast", dtype, (holding,))
            case Cast(target, saturate=saturate) if target is BOOL or saturate:
                cast = Formula("saturate" if target.is_integer else "cast", target, tuple(operands))
                return cast if target is dtype else Formula("cast", dtype, (cast,))
            case Cast() | values.Convert():
                return Formula("cast", dtype, tuple(operands))
        return Formula(primitive.name, dtype, tuple(operands))

    def _is_uniform(self, node: Node, form: Form) -> bool:
        own = self.graph.forms[node]
        return own is None or (own == SINGLE and form != own)

    def _repeat(self, result: View, node: Node, form: Form) -> None:
        count = self.count(node, form) if form.used is not None else self._count_here(form)
        if self._is_uniform(node, form):
            self._fill(result, node, count)
            return
        # The larger of an integer and itself keeps every bit.
        words = self.graph.as_integer(node)
        operand, spread = self.spread(words, form)
        rows, result = count // form.pitch, replace(result, dtype=words.dtype)
        self.code.emit(
            tile.Rowwise(result, "maximum", (operand, operand), (spread, spread), rows, form.pitch)
        )

    def _fill(self, result: View, node: Node, count: Size) -> None:
        dtype = node.dtype
        if dtype.is_float and dtype is not F32 and (dtype is not F16 or is_infinity_or_nan(node)):
            node = self.graph.bitcast(node, BY_SPELLING[f"i{dtype.bits}"])
        self._emit(replace(result, dtype=_held_as(node.dtype)), "fill", (self.scalar(node),), count)

    def _count_here(self, form: Form) -> Size:
        """For a buffer that is used where it is made."""
        is_held = (
            self.code.block is not self.code.block.scope.main
            and self.code.block is not self.code.block.scope.again
        )
        opened = (axis for scope in self.code.block.scope.chain for axis in scope.axes)
        is_cut_short = form.runs == TILE_ROWS and self.graph.schedule.row_of(opened) and not is_held
        return (Size.of("$rows") if is_cut_short else form.runs) * form.pitch

    def spread(self, node: Node, form: Form) -> tuple[View, Spread]:
        graph, own = self.graph, self.graph.forms[node]
        if own == ROWS:
            blocks = Form(TILE_ROWS, Size.of(values.per_block(node.dtype)))
            if node.dtype.bits in graph.arch.spread_bits:
                return self.vector(
                    graph.add(values.Reformed(blocks), node.dtype, node)
                ), Spread.ROWS
            return self.vector(
                graph.picked(node, blocks, lambda size: graph.lanes(blocks, size))
            ), Spread.ROWS
        return (
            (self.vector(node), Spread.COLUMNS)
            if own == COLUMNS
            else (self.vector(node, form), Spread.TILE)
        )

    @functools.singledispatchmethod
    def _compute(self, primitive: Primitive, result: View, node: Node, form: Form) -> None:
        raise AssertionError(f"no instruction for {primitive}")

    @_compute.register
    def _(self, load: values.Loaded, result: View, node: Node, form: Form) -> None:
        for strip in filter(None, [load.box.access.strip]):
            self._align_strips(strip.left, strip.right)
        by_row = [self.graph.forms[x] == ROWS for x in node.operands]
        sources = [
            self.vector(x) if is_row else self.scalar(x)
            for x, is_row in zip(node.operands, by_row, strict=True)
        ]
        with ExitStack() as stack:
            box, row = load.box, ZERO
            if any(by_row):
                level, *levels = box.levels
                row = stack.enter_context(self.code.counting("i", self.runs(node, form)))
                address = box.access.address + row * level.stride
                box = replace(
                    box, levels=tuple(levels), access=replace(box.access, address=address)
                )
            indices = (self.index(x + row if isinstance(x, View) else x) for x in sources)
            address = substituted(box.access.address, dict(zip(load.symbols, indices, strict=True)))
            box = replace(box, access=replace(box.access, address=address))
            copies.copy(self.code, tile.Load, result + row * form.pitch, box)

    def store(self, value: Node, box: values.Box) -> None:
        for strip in filter(None, [box.access.strip]):
            self._align_strips(strip.left, strip.right)
        if value.dtype is U1:
            self.align(TILE_COLS, values.per_block(U1))
        copies.copy(self.code, tile.Store, self.vector(value), box)

    def _align_strips(self, axis: Size, width: Size) -> None:
        if (size := self.code.tile_size(str(axis))) != ONE:
            self.align(size, width.constant or 1)

    @_compute.register
    def _(self, lanes: values.Lanes, result: View, node: Node, form: Form) -> None:
        if form.pitch == ONE:
            self.code.emit(tile.Ramp(result, ONE, form.runs, ZERO, lanes.run_step))
        else:
            self.code.emit(tile.Ramp(result, form.runs, form.pitch, lanes.run_step, lanes.step))

    @_compute.register
    def _(self, pick: values.Picked, result: View, node: Node, form: Form) -> None:
        source, offsets = node.operands
        words = replace(self.vector(source), dtype=BY_SPELLING[f"i{node.dtype.bits}"])
        places = replace(self.vector(offsets, form.whole), dtype=U32)
        base, count = self.code.size(pick.base), self.count(node, form)
        self.code.emit(tile.Gather(replace(result, dtype=words.dtype), words, places, base, count))

    @_compute.register
    def _(self, stack: values.Stacked, result: View, node: Node, form: Form) -> None:
        for place, part in enumerate(node.operands):
            count = self.count(node, self.graph.forms[part] or SINGLE)
            self._emit(result + form.pitch * place, "move", (self.vector(part),), count)

    @_compute.register
    def _(self, reform: values.Reformed, result: View, node: Node, form: Form) -> None:
        (x,) = node.operands
        if x.dtype is BOOL:
            self._emit(result, "move", (self.vector(x, form),), self.count(node, form))
        elif self.graph.forms[x] == ROWS and form.pitch.constant:
            self._emit(result, "spread", (self.vector(x),), self.runs(node, form))
        elif self._is_uniform(x, form):
            self._fill(result, x, self.count(node, form))
        else:
            self._repeat(result, x, form)

    @_compute.register
    def _(self, convert: values.Convert, result: View, node: Node, form: Form) -> None:
        source = self.vector(node.operands[0], form)
        self._emit(result, f"cast_{convert.mode.lower()}", (source,), self.count(node, form))

    @_compute.register
    def _(self, compare: Compare, result: View, node: Node, form: Form) -> None:
        a, b = node.operands
        right = self.scalar(b) if self._is_uniform(b, form) else self.vector(b, form)
        self._emit(result, compare.relation, (self.vector(a, form), right), self.count(node, form))

    @_compute.register
    def _(self, where: Where, result: View, node: Node, form: Form) -> None:
        mask, a, b = node.operands
        bits = self.vector(mask, form)
        other = self.scalar(b) if self.graph.forms[b] is None else self.vector(b, form)
        self._emit(result, "where", (bits, self.vector(a, form), other), self.count(node, form))

    @_compute.register
    def _(self, step: Elementwise, result: View, node: Node, form: Form) -> None:
        operation, count = step.operation, self.count(node, form)
        if operation in ARITHMETIC and len(node.operands) == 2:
            self._binary(operation, result, node, form)
        elif operation in SHIFTS:
            # A signed shift to the left would keep the sign bit.
            dtype = (
                {I16: U16, I32: U32}.get(node.dtype, node.dtype)
                if operation == "<<"
                else node.dtype
            )
            x, amount = (
                replace(self.vector(node.operands[0], form), dtype=dtype),
                number_in(node.operands[1]),
            )
            self._emit(
                replace(result, dtype=dtype), operation, (x, Number(amount or 0, dtype)), count
            )
        else:
            self._emit(result, operation, tuple(self.vector(x, form) for x in node.operands), count)
        if operation in CIRCULAR:
            self._redo_far_angles(operation, result, node.operands[0], form)

    def _binary(self, operation: str, result: View, node: Node, form: Form) -> None:
        graph, (a, b), count = self.graph, node.operands, self.count(node, form)
        if operation == "-" and self._is_uniform(b, form):
            operation, b = "+", self._negated(b)
        elif operation == "-" and self._is_uniform(a, form):
            operation, b = "+", graph.apply("*", b, -1)
        if ARITHMETIC[operation].takes_scalar and self._is_uniform(a, form):
            a, b = b, a
        if ARITHMETIC[operation].takes_scalar and self._is_uniform(b, form):
            self._emit(result, operation, (self.vector(a, form), self.scalar(b)), count)
        elif form != TILE or all(
            graph.forms[x] == TILE or self._is_uniform(x, form) for x in (a, b)
        ):
            self._emit(result, operation, (self.vector(a, form), self.vector(b, form)), count)
        else:
            (first, one), (second, other) = self.spread(a, form), self.spread(b, form)
            rows = self.runs(node, form)
            self.code.emit(
                tile.Rowwise(result, operation, (first, second), (one, other), rows, form.pitch)
            )

    def _negated(self, x: Node) -> Node:
        graph, number = self.graph, number_in(x)
        if number is not None and (x.dtype.is_float or number != x.dtype.min):
            return graph.constant(-float(number) if x.dtype.is_float else -number, x.dtype)
        if x.dtype.is_float and x.dtype is not F32:  # the scalar unit has no arithmetic in it
            return graph.bitcast(
                graph.apply("^", graph.as_integer(graph.in_register(x)), I16.min), x.dtype
            )
        return graph.apply("negative", graph.in_register(x))

    @contextmanager
    def each_element(self, axes: frozenset[str], form: Form) -> Iterator[tuple[Size, Size]]:
        """Opens loops over the tile's own rows and columns."""
        schedule = self.graph.schedule
        runs = Size.of("$rows") if form.runs == TILE_ROWS and schedule.row_of(axes) else form.runs
        length = (
            Size.of("$cols") if form.pitch == TILE_COLS and schedule.column_of(axes) else form.pitch
        )
        with ExitStack() as stack:
            counts = {"i": runs if form.used is None else form.used, "j": length}
            i, j = (
                ZERO if n == ONE else stack.enter_context(self.code.counting(name, n))
                for name, n in counts.items()
            )
            yield i, j

    def element_of(self, node: Node) -> Callable[[Size, Size], Scalar]:
        form = self.graph.forms[node]
        if form is None:
            value = self.scalar(node)
            return lambda i, j: value
        view = self.vector(node)
        return lambda i, j: (
            view
            + (i * form.pitch if form.runs != ONE else ZERO)
            + (j if form.pitch != ONE else ZERO)
        )

    @_compute.register
    def _(self, step: values.OnScalarUnit, result: View, node: Node, form: Form) -> None:
        axes, schedule = self.graph.axes[node], self.graph.schedule
        elements = [self.element_of(operand) for operand in node.operands]
        with self.each_element(axes, form) as (i, j):
            moved = {schedule.row_of(axes): i, schedule.column_of(axes): j}
            at = {axis: Size.of(axis) + offset for axis, offset in moved.items() if axis}
            value = self._formula(step.primitive, node.dtype, [each(i, j) for each in elements], at)
            self.code.emit(tile.Set(result + i * form.pitch + j, value))
        if form == self.graph.form_of(schedule.order):
            self.slow_steps.append(_described(step.primitive, node))

    def is_below(self, x: Node, form: Form, limit: float) -> Formula:
        """Whether all of this tile's f32s are. A NaN is not."""
        graph, code = self.graph, self.code
        column = graph.schedule.column_of(graph.axes[x]) if form.pitch == TILE_COLS else None
        source = self.vector(graph.without_gaps(x, column, 0) if column else x, form)
        largest, scratch = (
            code.buffer("largest", F32, ONE),
            code.buffer("scratch", F32, Size.of(72)),
        )
        code.emit(
            tile.Reduce(largest, "maximum", source, ONE, self.count(x, form), ZERO, scratch=scratch)
        )
        return holds(Register(str(code.let("largest", largest, F32)), F32), "<", Number(limit, F32))

    def _redo_far_angles(self, operation: str, result: View, angle: Node, form: Form) -> None:
        code, angles = self.code, self.element_of(angle)
        are_near = self.is_below(self.graph.apply("abs", angle), form, _FAR_ANGLE)
        with (
            code.only_if(inverse(are_near), ZERO),
            self.each_element(self.graph.axes[angle], form) as (i, j),
        ):
            is_near = holds(Formula("abs", F32, (angles(i, j),)), "<", Number(_FAR_ANGLE, F32))
            with code.only_if(inverse(is_near)):
                code.emit(
                    tile.Set(result + i * form.pitch + j, Formula(operation, F32, (angles(i, j),)))
                )


def _name_of(node: Node) -> str:
    match node.primitive, *(operand.primitive for operand in node.operands[:1]):
        case (values.Loaded(box), *_):
            return box.access.memory.name
        case (values.Convert(), values.Loaded(box)) if not node.name:
            return f"{box.access.memory.name}_{node.dtype}"
        case (values.Reformed(), *_) if not node.name and node.operands[0].name:
            return f"{node.operands[0].name}_spread"
        case (values.Reformed(), *_) if not node.name:
            return "spread"
        case (values.Lanes(), *_):
            return "lanes"
    return node.name or ("mask" if node.dtype is BOOL else "work")


def _described(primitive: Primitive, node: Node) -> str:
    match primitive:
        case values.Fetched(access):
            return f"the gather from `{access.memory.name}`"
        case Elementwise(operation) | Compare(operation):
            return f"`{operation}` of {node.operands[0].dtype}"
    return f"the {primitive.name} from {node.operands[0].dtype} to {node.dtype}"
