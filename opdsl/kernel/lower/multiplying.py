"""One block of a product on a cube core: through L1, L0A and L0B into L0C, and out again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import (
    axes_in,
    is_at_most,
    larger,
    rounded_up,
    smaller,
    substituted,
    total,
)
from opdsl.kernel.loops.matrices import FRACTAL, Matrix
from opdsl.kernel.loops.nest import Access
from opdsl.kernel.loops.products import Product
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.target.cube import MX_PAIR
from opdsl.kernel.tile import cube
from opdsl.kernel.tile.cube import CHUNK, HEIGHT, STEP, WIDTH
from opdsl.kernel.tile.routines import DEPTH, CubeBuffer
from opdsl.kernel.tile.statements import (
    Flip,
    For,
    Formula,
    If,
    Let,
    Pipe,
    Place,
    Scalar,
    Statement,
    Sync,
    View,
    holds,
    joined,
)
from opdsl.numerics.dtypes import BOOL, F16, F32, I8, I32, I64, U8, U32, U64, DType

ROW, ROWS, COLUMN, COLUMNS = map(Size.of, ("$row", "$rows", "$column", "$columns"))
TERM, TERMS, _K, _LINE = map(Size.of, ("$term", "$terms", "$k", "$line"))
ONES = 32  # the most terms in a line of ones
_ONE_BITS = 0x3F800000
_SIGNED = 0x4000  # as both halves of a quant word, a tiny scale with a signed result


def in_units(count: Size, bits: int, unit_bits: int) -> Size:
    common = math.gcd(bits, unit_bits)
    return count * (bits // common) // (unit_bits // common)


def position(axis: str) -> Size:
    """The variable that counts along an axis of the batch, or of the taps."""
    return Size.of(f"$at_{axis[1:]}")


def unsigned_words(step: Product) -> Size:
    """How many words after the last a copy makes 0. A strip of i8 needs a signed one throughout."""
    is_signed = step.is_per_column and step.c.access.memory.dtype is I8
    return -step.extents[step.column] % per_block(U64) if is_signed else ZERO


def sums_of(step: Product) -> DType:
    return F32 if step.a.access.memory.dtype.is_float else I32


class Kept(NamedTuple):
    """An operand that the host may have L1 keep from job to job, with all its terms."""

    is_kept: Size  # 1 or 0
    is_there: Size  # positive if the core's last job had the same
    depth: Size

    @property
    def whole(self) -> Size:
        """Its terms, in whole steps."""
        return ceil_div(larger(self.depth, 1), STEP) * STEP

    @property
    def room(self) -> Size:
        """In terms."""
        return CHUNK + self.is_kept * (self.whole - CHUNK)


@dataclass(frozen=True)
class Operand:
    name: str  # `a` or `b`
    dtype: DType
    axis: str
    source: Matrix | View | None  # a view is a tile that lies in L1 already; None is all ones
    scales: Access | None = None
    padded_to: int = 1  # lines, where the result needs whole strips
    kept: Kept | None = None

    @property
    def terms(self) -> Size:
        """Those of its tile in L1."""
        return Size.of(f"${self.name}Terms") if self.kept else TERMS

    @property
    def start(self) -> Size:
        return ROW if self.name == "a" else COLUMN

    @property
    def side(self) -> Size:
        """The most lines that it has."""
        return HEIGHT if self.name == "a" else WIDTH

    @property
    def lines(self) -> Size:
        return ROWS if self.name == "a" else COLUMNS

    @property
    def is_transposed(self) -> bool:
        """Whether its memory has a row for each term."""
        return isinstance(self.source, Matrix) and self.source.is_transposed == (self.name == "a")

    @property
    def square(self) -> int:
        """The side of what a load transposes at once."""
        return max(FRACTAL, per_block(self.dtype))

    @property
    def unit(self) -> int:
        return max(self.square if self.is_transposed else FRACTAL, self.padded_to)

    @property
    def span(self) -> Size:
        """Its lines, in whole units."""
        return Size.of(f"${self.name}Lines")

    @property
    def multiplied(self) -> Size:
        """`Mmad` takes its strides from this, and would read a single row in another layout."""
        if self.unit > FRACTAL or self.padded_to > 1:
            return self.span
        return larger(ROWS, 2) if self.name == "a" else COLUMNS


def operands_of(step: Product, padded_to: int = 1) -> tuple[Operand, Operand]:
    (a, b), scales = (x.access.memory.dtype for x in (step.a, step.b)), step.scales or (None, None)
    return (
        Operand("a", a, step.row, step.a, scales[0]),
        Operand("b", b, step.column, step.b, scales[1], max(padded_to, step.c.strip or 1)),
    )


class Multiplier:
    """Writes the statements of one routine, and declares its buffers as they are needed."""

    def __init__(self, dtype: DType) -> None:
        """`$step` and `$chunk` count terms of `dtype`."""
        self._bits = dtype.bits
        self.buffers: dict[str, CubeBuffer] = {}

    def buffer(
        self, name: str, level: cube.Level, dtype: DType, count: Size, halves: Size | int = 2
    ) -> View:
        """One that exists already is as large in bytes."""
        own = CubeBuffer(dtype, count, is_doubled=halves != 1, level=level, depth=Size.of(halves))
        self.buffers.setdefault(name, own)
        return View(name, dtype)

    def summed(
        self,
        step: Product,
        operands: tuple[Operand, Operand],
        first: Size,
        end: Size,
        takes_bias: Scalar | None = None,
    ) -> list[Statement]:
        """Leaves in `%sums` the terms from `first` up to `end`, of each tap."""
        return [*_fresh_sums(operands), self._terms(step, operands, first, end, takes_bias)]

    def added(self, step: Product) -> Statement:
        """Adds to those all the terms of a further product."""
        return self._terms(step, operands_of(step), ZERO, step.depth, None, is_further=True)

    def _terms(
        self,
        step: Product,
        operands: tuple[Operand, Operand],
        first: Size,
        end: Size,
        takes_bias: Scalar | None,
        is_further: bool = False,
    ) -> Statement:
        a, b = operands
        chunk, stride = (self._in_terms(x, a.dtype) for x in (CHUNK, STEP))
        taps = {position(axis): extent for axis, extent in step.taps.items()}
        may_be_empty = not (end - first).is_at_least(1) or not all(map(_is_some, taps.values()))
        is_first = holds(total([TERM, _K, *taps]), "==", -1 if is_further else first)
        *feeds, mmad = self._multiplied(operands, _K, Size.of("$ks"), is_first)
        bias = None
        if step.bias and isinstance(mmad, cube.Mmad):
            sums, columns = sums_of(step), rounded_up(WIDTH, 32)
            bias = replace(self.buffer("bias", "L1", sums, columns), dtype=step.bias.memory.dtype)
            table = self.buffer("biasTable", "bias table", sums, columns, 1)
            when = Formula("&", BOOL, (is_first, takes_bias)) if takes_bias else is_first
            feeds = [If(when, (cube.FeedBias(table, bias, b.multiplied),)), *feeds]
            mmad = replace(mmad, bias=table, takes_bias=when)
        terms, some = smaller(chunk, end - TERM), larger(TERMS, int(may_be_empty))
        for extent in (x for x in taps.values() if not _is_some(x)):
            terms = smaller(terms, extent * chunk)
        kept = ((x.terms, x.kept.is_kept) for x in operands if x.kept)
        body = (
            Let("$terms", I64, terms),
            *(Let(str(own), I64, TERMS + flag * (end - TERMS)) for own, flag in kept),
            *self._fetched(step, operands, may_be_empty, bias),
            For(
                "$k",
                ZERO,
                some,
                (Let("$ks", I64, smaller(stride, some - _K)), *feeds, mmad),
                stride,
            ),
        )
        nest = For("$term", first, larger(end, first + 1) if may_be_empty else end, body, chunk)
        for variable, extent in reversed(taps.items()):
            nest = For(str(variable), ZERO, larger(extent, 1), (nest,))
        return nest

    def make_room_to_add(self, columns: Size, rows: Size) -> None:
        """For `summed_rows`, where it takes more columns than a block has."""
        height = rounded_up(rows, FRACTAL)
        for name, count in (
            ("b1", height * columns),
            ("b2", height * columns),
            ("sums", columns * FRACTAL),
        ):
            own = self.buffers[name]
            wanted = in_units(count, F32.bits, own.dtype.bits)
            self.buffers[name] = replace(own, count=larger(own.count, wanted))

    def summed_rows(self, step: Product, rows: Operand, count: Size) -> list[Statement]:
        """The same for a few rows of f32, as their product with a line of ones."""
        operands = Operand("a", F32, step.row, None), rows
        return [
            *_fresh_sums(operands),
            Let("$term", I64, ZERO),
            Let("$terms", I64, count),
            *self._fetched(step, operands, may_be_empty=False, bias=None),
            *self._multiplied(operands, ZERO, TERMS, holds(TERM, "==", 0)),
        ]

    def stored(
        self, step: Product, operands: tuple[Operand, Operand]
    ) -> tuple[list[Statement], cube.Fixpipe]:
        """What must come first, and then the way of a block to its place in the result."""
        (a, b), c = operands, step.c
        word, words, before = step.word, None, list[Statement]()
        if isinstance(word, Access) and step.is_per_column:
            words = self.buffer("words", "L1", U64, WIDTH, 1)
            place = self.place(step, word)
            source = Place(place.memory, U32, place.offset * 2)
            before += self._filled(_is_ragged(b), [words], _SIGNED * (c.access.memory.dtype is I8))
            before.append(cube.Fetch(words.read_as(U32), source, COLUMNS * 2))
        return before, cube.Fixpipe(
            self.place(step, c.access),
            View("sums", sums_of(step)),
            ROWS,
            rounded_up(COLUMNS, c.strip or 1),
            a.multiplied,
            c.rows * c.strip if c.strip else c.pitch,
            c.strip,
            step.has_relu,
            step.saturates,
            words=words,
        )

    def written(self, step: Product, store: cube.Fixpipe) -> Statement:
        """A way that `stored` has given, for each run of the result's rows."""

        def part(row: Size, count: Size) -> Statement:
            place = self.place(step, step.c.access, {step.row: ROW + row})
            return replace(store, result=place, source=store.source + row * FRACTAL, rows=count)

        return _by_runs(step.c, ROW, ROWS, part) if step.c.run else store

    @staticmethod
    def place(step: Product, access: Access, moved: Mapping[str, Size] = {}) -> Place:
        """Where the block and the chunk start."""
        at = dict.fromkeys(axes_in(access.address), ZERO)
        at |= {x: position(x) for x in step.batch if step.extents[x] != ONE}
        at |= {x: position(x) for x in step.taps}
        at |= {step.row: ROW, step.column: COLUMN, step.inner: TERM, **moved}
        return Place(access.memory.name, access.memory.dtype, substituted(access.address, at))

    def _in_terms(self, size: Size, dtype: DType) -> Size:
        return in_units(size, self._bits, dtype.bits)

    def _filled(self, whens: Sequence[Scalar], tiles: Sequence[View], bits: int) -> list[Statement]:
        if not whens:
            return []
        sizes = (self.buffers[tile.buffer] for tile in tiles)
        fills = (
            cube.Fill(tile.read_as(U32), bits, in_units(size.count, size.dtype.bits, 32))
            for tile, size in zip(tiles, sizes, strict=True)
        )
        condition = joined("|", whens)
        remark = "what no copy brings must be defined"
        return [If(condition, (*fills, Sync(Pipe.LOAD, Pipe.LOAD)), remark=remark)]

    def _halves(self, operand: Operand) -> Size:
        """Of its tile in L1."""
        if not (kept := operand.kept):
            return Size.of(2)
        size = in_units(kept.is_kept * operand.side * kept.whole, self._bits, 8)
        return is_at_most(size, cube.LARGEST_DOUBLED) + 1

    def _tiles(self, operand: Operand) -> list[View]:
        """In L1: its terms, and then any scales."""
        if isinstance(operand.source, View):
            return []
        lines, halves = operand.side, self._halves(operand)
        chunk = self._in_terms(operand.kept.room if operand.kept else CHUNK, operand.dtype)
        tiles = [self.buffer(f"{operand.name}1", "L1", operand.dtype, lines * chunk, halves)]
        if operand.scales:
            count = lines * (chunk // MX_PAIR)
            tiles.append(self.buffer(f"{operand.name}Scales", "L1", F16, count))
        return tiles

    def _fetched(
        self,
        step: Product,
        operands: tuple[Operand, Operand],
        may_be_empty: bool,
        bias: View | None,
    ) -> Iterator[Statement]:
        """A product of no terms is one of zeros. A bias comes with each chunk, to hold none up."""
        a, b = operands
        for x in (each for each in operands if each.is_transposed):
            unit = MX_PAIR if x.scales else x.square
            yield Let(str(_height(x)), I64, rounded_up(larger(x.terms, int(may_be_empty)), unit))
        whens = [holds(TERMS, "==", 0)] * may_be_empty
        whens += [holds(TERMS % MX_PAIR, "!=", 0)] * bool(b.scales)
        whens += _is_ragged(b) * bool(step.c.strip)
        if not (a.kept and b.kept):
            yield from self._brought(step, operands, whens, bias)
            return
        yield from self._brought(step, [], whens, bias) if bias else ()
        for x, kept in ((a, a.kept), (b, b.kept)):
            is_due = holds(kept.is_kept * (TERM + kept.is_there), "==", 0)
            is_single = holds(self._halves(x), "==", 1)
            wait = If(is_single, (Sync(Pipe.FEED, Pipe.LOAD),), remark="L1 holds one such tile")
            fetches = wait, *self._brought(step, [x], whens)
            yield If(is_due, fetches, remark="else it is in L1 already")

    def _brought(
        self,
        step: Product,
        operands: Sequence[Operand],
        whens: Sequence[Formula],
        bias: View | None = None,
    ) -> Iterator[Statement]:
        """The tiles are first cleared if any of `whens` holds."""
        tiles = [tile for x in operands for tile in self._tiles(x)] + ([bias] if bias else [])
        yield from (Flip(tile.buffer) for tile in tiles)
        yield from self._filled(whens, tiles, 0)
        if bias and step.bias:
            yield cube.Fetch(bias, self.place(step, step.bias), COLUMNS)
        for operand in operands:
            if isinstance(operand.source, Matrix):
                yield from self._copies(step, operand, operand.source)
            elif operand.source is None:
                yield cube.Fill(View("a1", U32), _ONE_BITS, Size.of(FRACTAL * ONES))

    def _copies(self, step: Product, operand: Operand, matrix: Matrix) -> Iterator[Statement]:
        tile, *scales = self._tiles(operand)
        axis, start, rows, columns = (
            (step.inner, TERM, operand.terms, operand.lines)
            if operand.is_transposed
            else (operand.axis, operand.start, operand.lines, operand.terms)
        )

        def copy(row: Size, count: Size) -> cube.Fetch:
            place = self.place(step, matrix.access, {axis: start + row})
            stride = matrix.rows * matrix.strip if matrix.strip else matrix.pitch
            target, length = tile + row * per_block(tile.dtype), columns
            if tile.dtype.bits < 8:  # as bytes
                target, length, stride = target.read_as(U8), ceil_div(columns, 2), stride // 2
                place = Place(place.memory, U8, place.offset // 2)
            height = _height(operand)
            return cube.Fetch(target, place, length, count, stride, height, bool(matrix.strip))

        if matrix.run:
            yield _by_runs(matrix, start, rows, copy)
        elif picks := matrix.picks:
            table, indices = (self.place(step, x) for x in (picks.table, picks.indices))
            sizes = columns, rows, picks.pitch, _height(operand)
            pick = cube.Pick(tile, table, *sizes, indices=indices, together=picks.together)
            yield If(holds(picks.is_taken, "==", 1), (pick,))
            yield If(holds(picks.is_taken, "==", 0), (copy(ZERO, rows),))
        else:
            yield copy(ZERO, rows)
        if access := operand.scales:
            place, pairs = replace(self.place(step, access), dtype=F16), ceil_div(TERMS, MX_PAIR)
            yield cube.Fetch(
                scales[0], place, operand.lines, pairs, access.memory.shape[-1], _pairs()
            )

    def _multiplied(
        self, operands: tuple[Operand, Operand], first: Size, terms: Size, is_first: Scalar
    ) -> Iterator[Statement]:
        (a, b), views = operands, []
        terms = rounded_up(terms, MX_PAIR) if a.scales else terms
        yield from (Flip("a2"), Flip("b2"))
        for x, level, lines in ((a, "L0A", HEIGHT), (b, "L0B", WIDTH)):
            count = lines * self._in_terms(STEP, x.dtype)
            views.append(view := self.buffer(f"{x.name}2", level, x.dtype, count))  # type: ignore[arg-type]
            tile, *scales = [x.source] if isinstance(x.source, View) else self._tiles(x)
            start = first + (TERM if tile is x.source else TERM * x.kept.is_kept if x.kept else 0)
            feed = cube.Feed(view, tile, x.span, terms, start, _height(x), x.is_transposed)
            yield replace(feed, scales=scales[0], pairs=_pairs()) if scales else feed
        sums = self.buffer("sums", "L0C", F32 if a.dtype.is_float else I32, HEIGHT * WIDTH, DEPTH)
        yield cube.Mmad(
            sums,
            (views[0], views[1]),
            a.multiplied,
            b.multiplied,
            terms,
            is_first,
            is_scaled=bool(a.scales),
            is_left_transposed=a.is_transposed,
        )


def _by_runs(
    matrix: Matrix, first: Size, rows: Size, copy: Callable[[Size, Size], Statement]
) -> Statement:
    """`copy` is given how many of the rows are done, and how many to take."""
    assert matrix.run
    count = smaller(rows - _LINE, matrix.run - (matrix.phase + first + _LINE) % matrix.run)
    remark = "the rows are evenly spaced only within a run"
    return For("$line", ZERO, rows, (copy(_LINE, count),), count, remark=remark)


def _is_some(extent: Size) -> bool:
    return extent.is_at_least(1)


def _pairs() -> Size:
    return ceil_div(larger(TERMS, 1), MX_PAIR)


def _height(operand: Operand) -> Size:
    """Of the strips of its tile in L1."""
    return Size.of(f"${operand.name}Rows") if operand.is_transposed else operand.span


def _is_ragged(b: Operand) -> list[Formula]:
    """Where the result's last strip has columns to spare, if it ever can."""
    return [holds(COLUMNS % b.padded_to, "!=", 0)] * (b.padded_to > 1)


def _fresh_sums(operands: Sequence[Operand]) -> Iterator[Statement]:
    yield from (Let(str(x.span), I64, rounded_up(x.lines, x.unit)) for x in operands)
    yield Flip("sums")
    yield If(holds(DEPTH, "==", 1), (Sync(Pipe.FIX, Pipe.CUBE),), remark="L0C holds one block")
