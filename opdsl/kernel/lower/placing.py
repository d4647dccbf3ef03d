"""Gives each value of a tile a buffer or a register, and a place in the loops that are open."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace

from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant, Relation
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import larger, substituted
from opdsl.kernel.lower import values
from opdsl.kernel.lower.graph import Graph, is_infinity_or_nan
from opdsl.kernel.lower.scopes import Block, Code, Scope
from opdsl.kernel.lower.settings import Setting
from opdsl.kernel.lower.values import COLUMNS, ROWS, SINGLE, TILE, TILE_COLS, TILE_ROWS, Form
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.target.operations import ARITHMETIC, VECTOR
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Formula, Number, Register, Scalar, Spread, View, holds
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F16, F32, I64, U1, DType

_LEAST_SCRATCH = 1024  # f32s. The math library makes do with a few repeats
_MANY_STEPS = 12


def _is_whole_blocks(count: Size, dtype: DType) -> bool:
    return count % per_block(dtype) == ZERO


def _has_sides(mask: Node) -> bool:
    """Whether it is made of several comparisons."""
    if mask.primitive == Elementwise("invert"):
        return _has_sides(*mask.operands)
    return isinstance(mask.primitive, Elementwise)


def _held_as(dtype: DType) -> DType:
    return U1 if dtype is BOOL else dtype


class Placer:
    def __init__(self, graph: Graph, code: Code) -> None:
        self.graph, self.code = graph, code
        self.slow_steps: list[str] = []
        self.granules = {TILE_ROWS: 1, TILE_COLS: 1}
        self.spare_buffers = Counter[Form]()  # which may each hold a constant throughout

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
                self.align(size, per_block(dtype))
        return self.code.buffer(name, _held_as(dtype), form.count, **marks)

    def align(self, size: Size, granule: int) -> None:
        if size % granule != ZERO:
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
            start = self.code.size(node.primitive.start)
            return self.vector(node.operands[0]).read_as(node.dtype) + start
        if isinstance(node.primitive, values.Stored) and own == form:
            assert isinstance(node.primitive.source, View)
            return node.primitive.source
        if node.dtype is BOOL and own in (ROWS, COLUMNS) and form == TILE and _has_sides(node):
            # A mask cannot be repeated, so one number for all its comparisons is.
            graph = self.graph
            return self.vector(graph.is_nonzero(graph.reformed(graph.in_f32(node), form)))
        if own is None or (own != form and node.dtype is not BOOL):
            # Each use gets a fresh one: repeating a value is cheaper than keeping its buffer.
            self._repeat(result := self.buffer("spread", node.dtype, form), node, form)
            return result
        view = self._placed(node, (node, form), functools.partial(self._fresh, node, form))
        assert isinstance(view, View)
        return view

    def operand(self, node: Node, form: Form) -> View:
        """As `vector`, only to be read. So a constant may fill its buffer before all loops."""
        graph = self.graph
        is_constant = graph.forms[node] is None and not graph.axes[node]
        if not is_constant or form not in self.spare_buffers:
            return self.vector(node, form)
        filled = graph.reformed(node, form)
        if self._found((filled, form)) is None:
            if not self.spare_buffers[form]:
                return self.vector(node, form)
            self.spare_buffers[form] -= 1
        return self.vector(filled)

    def assign(self, target: View, node: Node, form: Form) -> None:
        """Into a buffer that changes, so the value is not remembered."""
        if self.graph.forms[node] != form:
            self._repeat(target, node, form)
        elif step := self.last_step(node, form):
            self._compute(step.primitive, replace(target, dtype=step.dtype), step, form)
        else:
            self._emit(target, "move", (self.vector(node),), self.count(node, form))

    def last_step(self, node: Node, form: Form, is_apart: bool = False) -> Node | None:
        """The value's one instruction, if that is yet to come.

        It may overwrite its operands, unless its target `is_apart` from those.
        """
        node = node.operands[0] if isinstance(node.primitive, Bitcast) else node
        step, home = node.primitive, self.code.home(self.graph.axes[node])
        is_plain = isinstance(step, Elementwise) and step.operation in ARITHMETIC
        is_plain |= is_apart and isinstance(step, values.Convert)
        is_due = home is self.code.block.scope and self._found((node, form)) is None
        is_whole = self.graph.forms[node] == form
        return node if (is_plain or step == Where()) and is_due and is_whole else None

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
        is_elsewhere = block is not code.open_in(scope)
        if is_elsewhere and block is scope.again:
            earlier = scope.earlier[key]
            assert isinstance(value, View)
            assert isinstance(earlier, View)
            code.aliases[value.buffer] = earlier.buffer
        elif is_elsewhere and block is not scope.main:
            code.keep(value)
        return value

    def _block_for(self, node: Node, key: Hashable, axes: frozenset[str]) -> Block:
        here = self.code.open_in(scope := self.code.home(axes))
        is_vector = self.graph.forms[node] is not None
        opened = {axis for each in scope.chain for axis in each.axes}
        may_stay = is_vector and axes < opened and scope.axes and here is not scope.again
        if may_stay and (node in self.graph.loaded or self._is_costly(node, scope)):
            return scope.held.setdefault(axes, Block(scope))
        if here is not scope.main:
            return here
        is_again = is_vector and key in scope.earlier and key not in scope.main.values
        return scope.again if is_again else scope.main

    def _is_costly(self, node: Node, scope: Scope) -> bool:
        """Enough so to be worth a buffer from job to job, as the places that a resizing reads."""
        return scope.parent is self.code.root and self.graph.depths[node] >= _MANY_STEPS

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
        if isinstance(value, Number):
            return Size.of(int(value.value))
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
        words = self.graph.as_integer(node)
        operand, spread = self.spread(words, form)
        rows, result = count // form.pitch, replace(result, dtype=words.dtype)
        self.code.emit(tile.Rowwise(result, "move", (operand,), (spread,), rows, form.pitch))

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
        # An inner loop along another of the rows' axes may need more of it.
        is_last = {*self.graph.schedule.rows} <= {*opened}
        is_cut_short = form.runs == TILE_ROWS and is_last and not is_held
        return (Size.of("$rows") if is_cut_short else form.runs) * form.pitch

    def spread(self, node: Node, form: Form) -> tuple[View, Spread]:
        graph, own = self.graph, self.graph.forms[node]
        if own == ROWS:
            blocks = Form(TILE_ROWS, Size.of(per_block(node.dtype)))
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

    def _compute(self, primitive: Primitive, result: View, node: Node, form: Form) -> None:
        """Emits the instructions that put a value in `result`."""
        raise NotImplementedError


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
