"""Builds the values of a tile from operations that the chip has, and from nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from opdsl.ir.merging import NodeTable
from opdsl.ir.nodes import Node, Primitive, TensorType
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.errors import Unsupported
from opdsl.kernel.loops.indices import axes_in, rounded_up
from opdsl.kernel.loops.nest import element
from opdsl.kernel.lower import values
from opdsl.kernel.lower.values import (
    COLUMNS,
    ROWS,
    SINGLE,
    TILE,
    TILE_COLS,
    Convert,
    Form,
    Lanes,
    Picked,
)
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.kernel.target.chips import BLOCK_BYTES, Arch, per_block
from opdsl.kernel.target.conversions import route, usual_rounding
from opdsl.kernel.target.host_scalars import value_of
from opdsl.kernel.target.operations import SCALAR_FLOAT
from opdsl.kernel.tile.routines import BUFFER_STEP
from opdsl.kernel.tile.statements import TURNED_ROWS, parts_of
from opdsl.numerics.dtypes import (
    BF16,
    BOOL,
    F8E8M0,
    F16,
    F32,
    I4,
    I16,
    I32,
    U1,
    U2,
    U4,
    U8,
    U16,
    U32,
    U64,
    DType,
)
from opdsl.numerics.rounding import Rounding

NATIVE = (F32, F16, I32, I16)  # what the vector unit computes in
_SIGNED = {16: I16, 32: I32}
_FLOAT = {16: F16, 32: F32}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}

Operand = Node | Size | int | float


def number_in(node: Node) -> int | float | None:
    match node.primitive:
        case Constant((value,)) if not isinstance(value, Size):
            return value
    return None


def is_infinity_or_nan(node: Node) -> bool:
    return not math.isfinite(number_in(node) or 0)


def _is_coded(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits == 8


def suits_scalar_unit(primitive: Primitive, dtype: DType, operands: Sequence[Node]) -> bool:
    dtypes = {dtype, *(operand.dtype for operand in operands)}
    if isinstance(primitive, Bitcast):
        return dtype.bits >= 8
    if not all(each is F32 or (not each.is_float and each.bits >= 8) for each in dtypes):
        return False
    match primitive:
        case Elementwise(operation):
            return dtype is not F32 or operation in SCALAR_FLOAT
        case Cast(round=rounding):
            source = operands[0].dtype
            to_float = source is not U64 and rounding is Rounding.RINT
            return dtype is BOOL or (not source.is_float and (to_float or not dtype.is_float))
    return isinstance(primitive, Compare | Where)


class Graph:
    """A bool with a form is a mask of bits."""

    def __init__(self, arch: Arch, schedule: Schedule) -> None:
        self.arch, self.schedule = arch, schedule
        self.forms: dict[Node, Form | None] = {}
        self.axes: dict[Node, frozenset[str]] = {}  # whose tile each value depends on
        self.loaded: set[Node] = set()  # the values that depend on a copy
        self.depths: dict[Node, int] = {}  # the longest chain of instructions that each takes
        self._table = NodeTable()
        self._wider: dict[Node, Node] = {}  # the same value, as it was before it was narrowed
        self._halves: dict[Node, tuple[Node, Node]] = {}
        self._loops: dict[Hashable, str] = {}

    def add(self, primitive: Primitive, dtype: DType, *operands: Node) -> Node:
        node = self._table.add(element(primitive, dtype, *operands))
        if node not in self.forms:
            self.forms[node] = self._form(node)
            sizes = [each for each in parts_of(primitive) if isinstance(each, Size)]
            own = {name.rstrip("'") for size in sizes for name in axes_in(size)}
            own |= (
                primitive.axes if isinstance(primitive, values.Stored | values.Carried) else set()
            )
            self.axes[node] = frozenset(own).union(*(self.axes[x] for x in operands))
            depth = max((self.depths[x] for x in operands), default=0)
            self.depths[node] = depth + bool(
                self.forms[node] and not isinstance(primitive, Bitcast)
            )
            if isinstance(primitive, values.Loaded) or self.loaded.intersection(operands):
                self.loaded.add(node)
        return node

    def _form(self, node: Node) -> Form | None:
        primitive, forms = node.primitive, [self.forms[operand] for operand in node.operands]
        if hasattr(primitive, "form"):
            form: Form | None = primitive.form
            return form
        if any(forms):
            return values.covering(forms)
        is_scalar = not forms or suits_scalar_unit(primitive, node.dtype, node.operands)
        if isinstance(primitive, Convert) and primitive.mode in ("RINT", "NONE"):
            is_scalar = {node.dtype, node.operands[0].dtype} == {F16, F32}
        return None if is_scalar or isinstance(primitive, values.Fetched) else SINGLE

    def token_of(self, loop: Hashable) -> str:
        return self._loops.setdefault(loop, f"%loop{len(self._loops)}")

    def form_of(self, axes: Iterable[str]) -> Form:
        row, column = self.schedule.row_of(axes), self.schedule.column_of(axes)
        return (TILE if column else ROWS) if row else COLUMNS if column else SINGLE

    def constant(self, value: int | float | Size, dtype: DType) -> Node:
        if isinstance(value, Size) and value.constant is not None:
            value = value.constant
        return self.add(Constant((value,), TensorType(dtype, ())), dtype)

    def _nodes(self, *operands: Operand) -> list[Node]:
        dtype = next(x.dtype for x in operands if isinstance(x, Node))
        return [x if isinstance(x, Node) else self.constant(x, dtype) for x in operands]

    def apply(self, operation: str, *operands: Operand) -> Node:
        nodes = self._nodes(*operands)
        if nodes[0].dtype.is_integer and (operation, number_in(nodes[-1])) in (("+", 0), ("*", 1)):
            return nodes[0]
        return self.add(Elementwise(operation), nodes[0].dtype, *nodes)

    def compare(self, a: Operand, relation: str, b: Operand) -> Node:
        """Of floats. One chip's own `!=` is false of a NaN, so this one is the inverse of `==`."""
        if relation == "!=":
            return self.invert(self.compare(a, "==", b))
        if relation == "==" and a is b and isinstance(a, Node) and a.dtype is F32 and self.forms[a]:
            return self._compared(a, ">=", -math.inf)  # which reads the buffer only once
        return self._compared(a, relation, b)

    def is_nonzero(self, x: Node) -> Node:
        """Of a float that is never NaN."""
        return self._compared(x, "!=", 0)

    def _compared(self, a: Operand, relation: str, b: Operand) -> Node:
        left, right = self._nodes(a, b)
        if self.forms[left] is None and self.forms[right] is not None:
            left, relation, right = right, _MIRRORED[relation], left
        return self.add(Compare(relation), BOOL, left, right)

    def invert(self, mask: Node) -> Node:
        match mask.primitive:
            case Compare("!=") if self.forms[mask]:
                return self.compare(mask.operands[0], "==", mask.operands[1])
            case Elementwise("invert"):
                return mask.operands[0]
        return self.apply("invert", mask)

    def select(self, mask: Node, if_true: Operand, if_false: Operand) -> Node:
        """On any dtype of 16 or 32 bits."""
        a, b = self._nodes(if_true, if_false)
        dtype = a.dtype
        # The scalar unit may saturate an f16, so an infinity goes as its bits.
        a, b = (
            self.as_integer(x) if dtype is not F32 and is_infinity_or_nan(x) else x for x in (a, b)
        )
        a, b = (self.bitcast(x, _FLOAT[dtype.bits]) for x in (a, b))
        if isinstance(a.primitive, Where) and a.operands[0] is mask:
            a = a.operands[1]
        # Only the second choice can be a scalar, but a constant for each row may stay in a buffer.
        is_inverted = mask.primitive == Elementwise("invert")
        is_dear = self.forms[a] is None and (self.forms[mask] != ROWS or self.axes[a])
        if self.forms[b] is not None and (is_dear or is_inverted):
            mask, a, b = self.invert(mask), b, a
        return self.bitcast(self.add(Where(), a.dtype, mask, a, b), dtype)

    def as_integer(self, x: Node) -> Node:
        return self.bitcast(x, _SIGNED[x.dtype.bits])

    def bitcast(self, x: Node, dtype: DType) -> Node:
        if isinstance(x.primitive, Bitcast):
            x = x.operands[0]
        if x.dtype is dtype:
            return x
        number = number_in(x)
        if number is not None and x.dtype.is_integer and dtype.is_integer:
            return self.constant(value_of(element(Bitcast(dtype), dtype, x)), dtype)
        if number is not None and x.dtype not in (I16, I32) and dtype.bits in _SIGNED:
            signed = _SIGNED[dtype.bits]
            code = np.asarray(x.dtype.encode(np.array(number))).view(signed.carrier).item()
            return self.bitcast(self.constant(code, signed), dtype)
        if number is not None and dtype.bits not in _SIGNED and (number == 0 or not dtype.is_float):
            return self.constant(value_of(element(Bitcast(dtype), dtype, x)), dtype)
        return self.add(Bitcast(dtype), dtype, x)

    def convert(self, x: Node, dtype: DType, rounding: Rounding = Rounding.RINT) -> Node:
        """An integer result saturates. A float overflows, unless the chip always saturates."""
        if x.dtype is dtype:
            return x
        cast = Cast(dtype, rounding, saturate=dtype.is_integer)
        if number_in(x) is not None:
            return self.constant(value_of(element(cast, dtype, x)), dtype)
        if isinstance(x.primitive, values.Spaced) and dtype is F32 and x.dtype in (F16, BF16):
            return self.add(x.primitive, F32, self.convert(x.operands[0], F32))  # one for all parts
        sources = (self._wider.get(x, x), x)
        for source in sources:
            if self.forms[source] is None and suits_scalar_unit(cast, dtype, [source]):
                return source if source.dtype is dtype else self.add(cast, dtype, source)
            if self.forms[source] is None and (source.dtype, dtype) == (BF16, F32):
                word = self.convert(self.bitcast(source, U16), U32)  # it is an f32's upper half
                return self.bitcast(self.apply("*", word, 1 << 16), F32)
            if (steps := route(source.dtype, dtype, rounding, self.arch)) is not None:
                before = source
                for result, mode in steps:
                    before, source = source, self.add(Convert(mode), result, source)
                return self.standing_for(before, source) if dtype.holds(x.dtype) else source
        if sources[0].dtype in (U1, U2, U4, U16, F8E8M0):
            return self.convert(self._unpacked(sources[0]), dtype, rounding)
        if dtype in (U1, U2, U4, U16):
            return self._packed(self.convert(x, I32 if dtype is U16 else U8, rounding), dtype)
        has_pair = route(x.dtype, dtype, Rounding.RINT, self.arch) is not None
        how = f" that rounds by `{rounding.value}`" if has_pair else ""
        raise self.lacks(f"cast from {x.dtype} to {dtype}{how}")

    def _unpacked(self, x: Node) -> Node:
        """As a float, from a dtype that no instruction takes."""
        if x.dtype is U1:
            return self.select(self.bitcast(x, BOOL), self.constant(1, F16), 0)
        if x.dtype is U2:
            form = self.forms[x] or SINGLE
            bits = self.add(values.Reread(replace(form, pitch=form.pitch * 2)), U1, x)
            low, high = self._alternating(self._unpacked(bits), form, F16)
            return self.apply("+", self.apply("*", high, 2), low)
        if x.dtype is F8E8M0:
            field = self.convert(self.bitcast(x, U8), I32)
            power = self.bitcast(self.apply("*", field, 1 << 23), F32)
            power = self.select(self.compare(power, "==", math.inf), math.nan, power)
            return self.select(self.compare(power, "==", 0), F8E8M0.min, power)
        signed = self.convert(self.bitcast(x, I4), F16) if x.dtype is U4 else self.as_integer(x)
        signed = self.widened(signed)
        lifted = self.apply("+", signed, 2**x.dtype.bits)
        return self.select(self.compare(signed, "<", 0), lifted, signed)

    def _packed(self, natural: Node, dtype: DType) -> Node:
        """From a wider integer, which saturates."""
        if dtype is U16:
            lowered = self.apply("+", self.apply("maximum", natural, 0), I16.min)
            return self.bitcast(self.apply("+", self.convert(lowered, I16), I16.min), U16)
        whole = self.convert(natural, F16)
        if dtype is U1:
            return self.bitcast(self.is_nonzero(whole), U1)
        low = self.apply("minimum", whole, dtype.max)
        if dtype is U2:
            form, high = self.forms[low] or SINGLE, self.widened(self.compare(low, ">", 1))
            bits = self.interleaved([self.apply("+", low, self.apply("*", high, -2)), high], form)
            return self.add(values.Reread(form), U2, self.is_nonzero(bits))
        signed = self.select(self.compare(low, ">", 7), self.apply("+", low, -16), low)
        return self.bitcast(self.convert(signed, I4), U4)

    def on_scalar_unit(self, primitive: Primitive, dtype: DType, *operands: Node) -> Node:
        """No operand is a mask."""
        if dtype is BOOL:
            return self.is_nonzero(
                self.convert(self.on_scalar_unit(primitive, I32, *operands), F32)
            )
        form = values.covering(self.forms[x] for x in operands)
        return self.add(values.OnScalarUnit(primitive, form), dtype, *operands)

    def widened(self, x: Node) -> Node:
        """The same number as a float that the chip computes in."""
        if x.dtype is BOOL:
            return self.select(x, self.constant(1, F16), 0)
        x = self._wider.get(x, x) if F32.holds(self._wider.get(x, x).dtype) else x
        wide = self.convert(x, F16 if F16.holds(x.dtype) else F32)
        if not wide.dtype.holds(x.dtype):
            raise self.lacks(f"float that holds every {x.dtype}")
        return wide

    def in_f32(self, x: Node) -> Node:
        if x.dtype is BOOL:
            return self.select(x, self.constant(1, F32), 0)
        if not F32.holds(self._wider.get(x, x).dtype) and not F32.holds(x.dtype):
            raise self.lacks(f"float that holds every {x.dtype}")
        return self.convert(x, F32)

    def narrowed(self, wide: Node, dtype: DType) -> Node:
        """As `dtype`, which is known to hold the value. Later steps may go on using `wide`."""
        if dtype is BOOL:
            return self.is_nonzero(wide)
        narrow = self.convert(wide, dtype, usual_rounding(dtype))
        return self.standing_for(wide, narrow)

    def standing_for(self, wide: Node, narrow: Node) -> Node:
        """`narrow`, with a note that it has the value of `wide`."""
        is_computed = narrow is not wide and number_in(narrow) is None
        if is_computed and wide.dtype.bits >= narrow.dtype.bits:
            self._wider.setdefault(narrow, wide)
        return narrow

    def was_narrowed(self, x: Node) -> bool:
        return x in self._wider

    def lacks(self, what: str) -> Unsupported:
        return Unsupported(f"{self.arch.number} has no {what}")

    def lanes(self, form: Form, run_step: Size | int = 0, step: Size | int = 0) -> Node:
        return self.add(Lanes(form.whole, Size.of(run_step), Size.of(step)), I32)

    def flat_lanes(self, form: Form, step: int = 1) -> Node:
        """Each element's place in its buffer, times `step`."""
        flat = self.lanes(Form(ONE, form.count), step=step)
        return self.add(values.Reread(form.whole), I32, flat)

    def picked(
        self, source: Node, form: Form, offsets: Callable[[int], Node], base: Size = ZERO
    ) -> Node:
        """Elements of any dtype, at `base` plus some offsets. Those take a size, and give bytes."""
        dtype = source.dtype
        if dtype.bits in _SIGNED:
            size = dtype.bits // 8
            words = self.add(Picked(form, base * size), _SIGNED[dtype.bits], source, offsets(size))
            return self.bitcast(words, dtype)
        if dtype.bits == 64 and isinstance(source.primitive, Convert):  # fewer words to move
            return self.add(
                source.primitive, dtype, self.picked(source.operands[0], form, offsets, base)
            )
        if dtype.bits == 64:
            halves = (Picked(form, base * 8 + place) for place in (0, 4))
            return self.joined((self.add(x, I32, source, offsets(8)) for x in halves), dtype)
        return self.by_words(source, lambda words: self.picked(words, form, offsets, base))

    def rows_at(self, table: Node, starts: Node, axis: str, base: Size, held: Form = TILE) -> Node:
        """A run for each index of `axis`, from the block at `base` elements plus `starts` bytes."""
        dtype, blocks = table.dtype, held.pitch // per_block(table.dtype)
        # The call takes eight offsets at a time, so any beyond the last repeat it.
        form = Form(ONE, rounded_up(held.runs * blocks, 8))
        last = self.constant(values.count_of(axis) * blocks - 1, I32)
        place = self.apply("minimum", self.lanes(form, step=1), last)
        middle = self.apply("+", self.convert(place, F32), 0.5)
        row = self.convert(self.apply("/", middle, blocks), I32, Rounding.FLOOR)
        within = self.apply("*", self.apply("-", place, self.apply("*", row, blocks)), BLOCK_BYTES)
        offsets = self.picked(starts, form, lambda size: self.apply("*", row, size))
        pick = Picked(held, base * (dtype.bits // 8), is_of_blocks=True)
        words = self.add(pick, _SIGNED[dtype.bits], table, self.apply("+", offsets, within))
        return self.bitcast(words, dtype)

    def turned(self, x: Node) -> Node:
        """With its runs across the other way."""
        form, dtype = self.forms[x], x.dtype
        assert form
        if dtype.bits in _SIGNED:
            step = values.Turned(Form(form.pitch, form.runs))
            return self.bitcast(self.add(step, _SIGNED[dtype.bits], x), dtype)
        if dtype.bits == 64 and isinstance(x.primitive, Convert):
            return self.add(x.primitive, dtype, self.turned(*x.operands))
        if dtype.bits == 64:
            return self.joined(map(self.turned, self.halves(x)), dtype)
        return self.by_words(x, self.turned)

    def unzipped(self, x: Node, form: Form, first: int) -> Node:
        """Every other element, of a dtype of up to 32 bits."""
        return self.by_words(x, lambda words: self._alternating(words, form, words.dtype)[first])

    def by_words(self, x: Node, move: Callable[[Node], Node]) -> Node:
        """Moves the elements of a mask or of a dtype under 16 bits, which no instruction can."""
        return self.from_words(move(self.as_words(x)), x.dtype)

    def as_words(self, x: Node) -> Node:
        """In 16 bits or more."""
        if x.dtype.bits >= 16:
            return x
        return self.widened(self.bitcast(x, U8) if _is_coded(x.dtype) else x)

    def from_words(self, words: Node, dtype: DType) -> Node:
        if dtype.bits >= 16:
            return words
        if _is_coded(dtype):
            return self.bitcast(self.narrowed(words, U8), dtype)
        return self.narrowed(words, dtype)

    def words_of(self, x: Node) -> Sequence[Node]:
        """Of 16 or 32 bits each, as a variable holds it."""
        return self.halves(x) if x.dtype.bits == 64 else [self.held_words(x)]

    def held_words(self, x: Node) -> Node:
        """As `as_words`, in a dtype that follows from that of the value alone."""
        is_fp4 = x.dtype.is_float and x.dtype.bits < 8  # which only bf16 casts to
        return x if x.dtype.bits >= 16 else self.convert(self.as_words(x), BF16 if is_fp4 else F16)

    def value_in(self, words: Iterator[Node], dtype: DType) -> Node:
        if dtype.bits == 64:
            return self.joined([next(words), next(words)], dtype)
        return self.from_words(next(words), dtype)

    def halves(self, x: Node) -> tuple[Node, Node]:
        """The low and the high i32 of 64 bits."""
        while isinstance(x.primitive, Bitcast):
            (x,) = x.operands
        if x in self._halves:
            return self._halves[x]
        if isinstance(x.primitive, Convert) and (word := x.operands[0]).dtype is I32:
            return word, self.apply(">>", word, 31)
        if (form := self.forms[x]) is None:
            word, wrap = self.bitcast(x, U64), Cast(I32, Rounding.RINT, saturate=False)
            parts = (word, self.apply(">>", word, 32))
            if number_in(word) is not None:
                low, high = (
                    self.constant(value_of(element(wrap, I32, part)), I32) for part in parts
                )
            else:
                low, high = (self.add(wrap, I32, part) for part in parts)
            return low, high
        return self._alternating(x, form, I32)

    def _alternating(self, x: Node, form: Form, dtype: DType) -> tuple[Node, Node]:
        """Of a buffer with two words for each element of the form, the first and the second."""
        step = (values.Unzipped(form, Size.of(at)) for at in range(2))
        first, second = (self.bitcast(self.add(y, _SIGNED[dtype.bits], x), dtype) for y in step)
        return first, second

    def joined(self, halves: Iterable[Node], dtype: DType) -> Node:
        """The halves are interleaved only for a step that cannot take them as they are."""
        low, high = map(self.as_integer, halves)
        if (first := number_in(low)) is not None and (second := number_in(high)) is not None:
            whole = self.constant((int(second) << 32 | int(first) % 2**32) % 2**64, U64)
            return self.bitcast(whole, dtype)
        form = values.covering([self.forms[low], self.forms[high]])
        whole = self.add(values.Reread(form), dtype, self.interleaved([low, high], form))
        self._halves.setdefault(whole, (low, high))
        return whole

    def interleaved(self, parts: Sequence[Node], form: Form) -> Node:
        """One element of each in turn. They have 16 or 32 bits."""
        count, dtype = len(parts), parts[0].dtype
        size, apart = dtype.bits // 8, rounded_up(form.count, BUFFER_STEP)
        wide = replace(form, pitch=form.pitch * count)
        spread = [self.reformed(part, form) for part in parts]
        stacked = self.add(values.Stacked(Form(Size.of(count), apart)), dtype, *spread)
        if form.pitch == TILE_COLS:
            # Turning r rows multiplies each place by r, modulo the last place. These two turns so
            # multiply it by `count`, and are several times as quick as a gather.
            side, long = Size.of(TURNED_ROWS), apart // TURNED_ROWS
            for matrix in (Form(side * count, long), Form(long * count, side)):
                stacked = self.turned(self.add(values.Reread(matrix), dtype, stacked))
            return self.add(values.Reread(wide), dtype, stacked)
        place = self.flat_lanes(wide)
        # No rounding reaches the next whole number: a place has 18 bits at most.
        share = self.apply("*", self.apply("+", self.convert(place, F32), 0.5), 1 / count)
        index = self.convert(share, I32, Rounding.FLOOR)
        turn = self.apply("+", place, self.apply("*", index, -count))
        offsets = self.apply("+", self.apply("*", turn, apart * size), self.apply("*", index, size))
        return self.add(Picked(wide), dtype, stacked, offsets)

    def reformed(self, x: Node, form: Form) -> Node:
        """In a buffer of this form, which is as large as its own or larger."""
        own, dtype = self.forms[x], x.dtype
        if own == form:
            return x
        if dtype is BOOL or dtype.bits in _SIGNED or (own in (None, SINGLE) and dtype.bits >= 8):
            return self.add(values.Reformed(form), dtype, x)
        if dtype.bits == 64:
            return self.joined((self.reformed(half, form) for half in self.halves(x)), dtype)
        return self.by_words(x, lambda words: self.add(values.Reformed(form), words.dtype, words))

    def in_register(self, x: Node) -> Node:
        """Of a value that has one element."""
        return x if self.forms[x] is None else self.add(values.Reformed(None), x.dtype, x)

    def without_gaps(self, x: Node, column: str, fill: int | float) -> Node:
        """With `fill` beyond the columns that this tile has."""
        return self.select(self.is_column(column), x, fill)

    def is_column(self, column: str) -> Node:
        """Whether a lane is one that this tile has, and no gap."""
        return self.is_before(self.lanes(COLUMNS, step=1), values.count_of(column))

    def is_before(self, lanes: Node, count: Node | Size) -> Node:
        """Only floats compare, so a count in a register is an f32."""
        return self.compare(self.convert(lanes, F32), "<", count)
