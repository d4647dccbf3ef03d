"""What each statement of the tile IR asks of its pipe, as formulas in its sizes.

They count the calls that the statement is printed as, so they follow the kernel's helper headers.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import larger, smaller, total
from opdsl.kernel.target.chips import BLOCK_BYTES, per_block
from opdsl.kernel.target.cube import LONGEST_FETCH_STRIDE
from opdsl.kernel.target.library import ADJUST, FLASH, LOG_SOFTMAX, SOFTMAX, SUMS_ALONG
from opdsl.kernel.target.operations import BITWISE, MATH_LIBRARY, RELATIONS, has_reduction
from opdsl.kernel.target.rates import Rates
from opdsl.kernel.tile import cube
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.statements import Place, Spread, Statement, View

REPEAT_BLOCKS = 8
_REPEAT_BITS, _MOST_REPEATS, _FRACTAL = REPEAT_BLOCKS * BLOCK_BYTES * 8, 255, 16
_SLOW = ("/", "sqrt", "exp", "log")
_ANY_ROW = Size.of("$anyRow")  # which only the data says
_FAR = 513  # rows. Picked ones share no line of L2, and start wherever a row can
_SORTED_RECORDS = 2  # in a cycle
# The vector calls that the vendor's source makes for a function, and its passes over a tile.
_MATH_CALLS = {"erf": 28, "erfc": 28, "sin": 30, "cos": 30, "tan": 50, "sinh": 8, "cosh": 8}
_MATH_CALLS |= {"tanh": 10, "arcsin": 45, "arccos": 45, "arctan": 70, "**": 45}
_SOFTMAX_PASSES = {SOFTMAX: 5, LOG_SOFTMAX: 7, FLASH: 4}


@dataclass(frozen=True)
class Operand:
    """Of a vector call: how many blocks of it each repeat takes."""

    view: View
    blocks: int = REPEAT_BLOCKS
    spread: Spread = Spread.TILE

    def step(self, pitch: int | None) -> int:
        """In blocks, from repeat to repeat. They have a `pitch` if they run down the rows."""
        if pitch is None:
            return 0 if self.spread is Spread.ROWS else self.blocks
        return {Spread.COLUMNS: 0, Spread.ROWS: 1}.get(self.spread, pitch)


@dataclass(frozen=True)
class Term:
    """`cycles` for each of `count`. With operands it is a repeat, which their banks may hold up."""

    count: Size
    cycles: float
    operands: tuple[Operand, ...] = ()  # the result is the first
    is_division: bool = False
    grid: tuple[Size, Size] | None = None  # the rows and their pitch, if its operands have rows

    def pitch_down(self, rows: int, pitch: int) -> int | None:
        """In blocks, if its repeats run down such rows."""
        blocks = pitch // per_block(self.operands[0].view.dtype)
        return blocks if blocks <= _MOST_REPEATS and blocks // REPEAT_BLOCKS <= rows else None

    def slowed(self, fetching: float, rates: Rates) -> float:
        """Given the cycles in which the banks serve a repeat."""
        waits = self.is_division and rates.bank_groups > REPEAT_BLOCKS
        return self.cycles * fetching if waits else max(self.cycles, fetching)

    def usual_cycles(self, rates: Rates) -> float:
        """Where a repeat takes all groups of banks, two sources always meet in them."""
        of_two = 1.4 if rates.bank_groups > REPEAT_BLOCKS else 2
        return self.slowed(of_two, rates) if self.operands[2:] else self.cycles


@dataclass(frozen=True)
class Window:
    """Runs of global memory, in elements of the place's dtype."""

    place: Place
    length: Size
    runs: Size
    stride: Size
    is_written: bool = False
    pitch: Size | None = None  # runs that touch at this pitch too are copied as one


@dataclass(frozen=True)
class Work:
    calls: Size = ONE  # which the scalar unit issues
    terms: tuple[Term, ...] = ()
    window: Window | None = None
    reads: Size = ZERO  # of single elements, by the scalar unit between its calls


def work_of(statement: Statement, rates: Rates, level: str | None = None) -> Work | None:
    """None if it takes no pipe but the scalar unit. `level` is where a transfer puts its result."""
    if isinstance(statement, cube.Feed):
        return _feed(statement, rates, level)
    return None if statement.pipe is tile.Pipe.SCALAR else _work(statement, rates)


def accesses_of(statement: Statement) -> int:
    """How many elements of buffers and tensors the scalar unit reads or writes for it."""
    if not isinstance(statement, tile.Let | tile.Set | tile.If):
        return 0
    own = statement.condition if isinstance(statement, tile.If) else statement.value
    return sum(isinstance(x, View | Place) for x in tile.parts_of(own)) + len(statement.written)


def _on_vector_unit(rates: Rates, calls: Size | int, *terms: Term) -> Work:
    return Work(Size.of(calls), (Term(Size.of(calls), rates.vector_start), *terms))


@functools.lru_cache(maxsize=1 << 10)
def _repeats(count: Size, bits: int) -> Size:
    return ceil_div(count, _REPEAT_BITS // bits)


@functools.lru_cache(maxsize=1 << 10)
def _is_above(size: Size, limit: int) -> Size:
    return smaller(larger(size - limit, 0), 1)


def _computing(operation: str, bits: int, rates: Rates) -> float:
    return _REPEAT_BITS / bits / rates.slow_lanes if operation in _SLOW else 1


@functools.singledispatch
def _work(statement: Statement, rates: Rates) -> Work:
    raise AssertionError(f"no price for {statement}")


@_work.register
def _(copy: tile.Copy, rates: Rates) -> Work:
    is_written = isinstance(copy, tile.Store)
    return Work(
        window=Window(copy.place, copy.length, copy.runs, copy.stride, is_written, copy.pitch)
    )


@_work.register
def _(step: tile.Vector, rates: Rates) -> Work:
    operation = step.operation
    views = [x for x in (step.result, *step.operands) if isinstance(x, View)]
    if operation == "spread":
        return _on_vector_unit(rates, 1, Term(ceil_div(step.count, REPEAT_BLOCKS), 1))
    if operation in MATH_LIBRARY:
        calls, repeats = _MATH_CALLS[operation], _repeats(step.count, 32)
        return Work(ONE, (Term(ONE, calls * rates.vector_start), Term(repeats, calls * 1.5)))
    if operation == "move" and step.result.dtype.bits < 16:
        views.append(views[-1])  # it is an `Or` of a tensor with itself
    if operation in RELATIONS or operation == "where":  # a mask takes no block of its own
        views = [x for x in views if x.dtype.bits > 1 or x is step.result]
    bits, passes = max(x.dtype.bits for x in views), 1
    if operation == "fill" and bits == 64:
        passes = 2
    is_of_words = operation in BITWISE or operation == "move"
    operands = tuple(
        Operand(x, REPEAT_BLOCKS if is_of_words else REPEAT_BLOCKS * x.dtype.bits // bits)
        for x in views
    )
    repeats = _repeats(step.count, bits) * passes
    term = Term(repeats, _computing(operation, bits, rates), operands, operation == "/")
    return _on_vector_unit(rates, passes, term)


@_work.register
def _(step: tile.Rowwise, rates: Rates) -> Work:
    bits = step.result.dtype.bits
    lanes = _REPEAT_BITS // bits
    across, ragged = ceil_div(step.pitch, lanes), smaller(step.pitch % lanes, 1)
    apart = step.pitch if step.apart == ZERO else step.apart
    calls = _calls_over_rows(step.rows, step.pitch // lanes, ragged, apart * bits)
    sources = (
        Operand(view, 1 if spread is Spread.ROWS else REPEAT_BLOCKS, spread)
        for view, spread in zip(step.operands, step.spreads, strict=True)
    )
    cycles = _computing(step.operation, bits, rates)
    operands = (Operand(step.result), *sources)
    term = Term(
        step.rows * across, cycles, operands, step.operation == "/", (step.rows, step.pitch)
    )
    if not step.scratch:
        return _on_vector_unit(rates, calls, term)
    eighth = step.pitch // (8 * lanes)  # of a row, in repeats
    is_cut = (ONE - smaller(step.pitch % (8 * lanes), 1)) * _is_above(step.rows - eighth, 2)
    calls += is_cut * (eighth * ceil_div(step.rows * 8, _MOST_REPEATS) + 1 - calls)
    return _on_vector_unit(rates, calls, term, Term(is_cut * step.rows, 1))


@functools.lru_cache(maxsize=1 << 10)
def _calls_over_rows(rows: Size, whole: Size, ends: Size, bits_apart: Size) -> Size:
    """Repeats run along each row's `whole` ones, or down the rows if those are near enough."""
    is_far = _is_above(bits_apart, _MOST_REPEATS * BLOCK_BYTES * 8)
    down = larger(ceil_div(rows, _MOST_REPEATS), is_far * rows)
    return smaller(whole * down, rows) + ends * down


@_work.register
def _(step: tile.Reduce, rates: Rates) -> Work:
    """Long rows are first shortened by blocks, and then folded onto one repeat."""
    rows, length, pitch = step.rows, step.length, step.pitch
    is_native = has_reduction(step.operation, step.result.dtype)
    calls, terms, has_two_steps = ceil_div(rows, _MOST_REPEATS), list[Term](), ZERO
    if is_native and pitch != ZERO:
        is_long = _is_above(length, 511) * (ONE - smaller(length % 8 + pitch % 64, 1))
        has_two_steps = _is_above(length, 63) * _is_above(rows, 4) * int(rates.reduces_by_blocks)
        terms = [Term(is_long * rows * (pitch // 64), 1), Term(has_two_steps * rows, 1.125)]
        calls += is_long + has_two_steps
        length, pitch = length // (is_long * 7 + 1), pitch // (is_long * 7 + 1)
    across = _repeats(length, 32)
    folds = smaller(across - 1, 1) if is_native else ONE
    whole, ends = larger(length // 64 - 2, 0), smaller(length % 64, 1) + 1
    folding = folds * _calls_over_rows(rows, whole, ends, pitch * 32)
    terms.append(Term(folds * rows * larger(across - 1, 1), 2))
    if not is_native:
        return _on_vector_unit(rates, folding + calls * 3 + 9, *terms, Term(rows, 7))
    last = Term((ONE - has_two_steps) * rows, rates.row_reduction)
    return _on_vector_unit(rates, folding + calls, *terms, last)


@_work.register
def _(step: tile.Gather, rates: Rates) -> Work:
    repeats = _repeats(step.count, step.result.dtype.bits)
    if step.is_of_blocks:
        return _on_vector_unit(rates, ceil_div(repeats, _MOST_REPEATS), Term(repeats, 3))
    picking = Term(_repeats(step.count, 32), 64 / rates.gather_lanes)
    return _on_vector_unit(rates, ceil_div(step.count, 64 * _MOST_REPEATS), picking)


@_work.register
def _(step: tile.Unzip, rates: Rates) -> Work:
    return _on_vector_unit(rates, 1, Term(_repeats(step.count * 2, step.result.dtype.bits), 2))


@_work.register
def _(step: tile.Turn, rates: Rates) -> Work:
    dtype = step.result.dtype
    calls = smaller(step.rows // tile.TURNED_ROWS, step.pitch // per_block(dtype))
    return _on_vector_unit(rates, calls, Term(_repeats(step.rows * step.pitch, dtype.bits), 1))


@_work.register
def _(step: tile.Compress, rates: Rates) -> Work:
    count = step.count * (1 + isinstance(step, tile.Split))
    return _on_vector_unit(rates, 1, Term(_repeats(count, step.result.dtype.bits), 2))


@_work.register
def _(step: tile.Peaks, rates: Rates) -> Work:
    repeats = ceil_div(step.count, REPEAT_BLOCKS)
    return _on_vector_unit(rates, ceil_div(repeats, _MOST_REPEATS), Term(repeats, 1))


@_work.register
def _(step: tile.Sort, rates: Rates) -> Work:
    """Groups of 32 are sorted, and then each four runs are merged until a row has one."""
    rows, pitch = step.rows, step.pitch
    calls, records = Size.of(2), rows * pitch
    for run in (32 * 4**level for level in range(5)):
        own_calls, own = smaller(pitch % (4 * run), 1) * (rows - 1) + 1, rows * pitch
        if step.kept != pitch:
            is_cut = ONE - _is_above(step.kept, run // 2)
            own_calls += is_cut * (rows * ceil_div(pitch, 4 * run) - own_calls)
            own += is_cut * (rows * ceil_div(pitch, run) * step.kept - own)
        calls += _is_above(pitch, run) * own_calls
        records += _is_above(pitch, run) * own
    passes = Term(records, 1 / _SORTED_RECORDS)
    labels = rows * (step.kept if step.is_compact else pitch)
    return _on_vector_unit(rates, calls, passes, Term(_repeats(labels, 64), 2))


@_work.register
def _(step: tile.Merge, rates: Rates) -> Work:
    passes = Term(step.pitch, 1 / _SORTED_RECORDS)
    return _on_vector_unit(rates, 4, passes, Term(_repeats(step.pitch, 64), 4))


@_work.register
def _(step: tile.Ramp, rates: Rates) -> Work:
    doublings = total(_is_above(step.runs, 4**level) * 2 for level in range(4))
    repeats = Term(_repeats(step.pitch, 32) + _repeats(step.pitch * step.runs, 32), 1)
    return _on_vector_unit(rates, doublings + 2, repeats)


@_work.register
def _(call: tile.LibraryCall, rates: Rates) -> Work:
    if call.api == ADJUST:
        term = Term(ceil_div(call.rows, REPEAT_BLOCKS), 2)
    elif call.api in _SOFTMAX_PASSES:
        term = Term(call.rows * _repeats(call.pitch, 32), 2 * _SOFTMAX_PASSES[call.api])
    else:
        term = Term(_repeats(call.rows * call.pitch, 32), 3 if SUMS_ALONG in call.api else 1)
    return _on_vector_unit(rates, 1, term)


@_work.register
def _(fetch: cube.Fetch, rates: Rates) -> Work:
    if not fetch.is_nz:
        calls = _is_above(fetch.stride, LONGEST_FETCH_STRIDE) * (fetch.rows - 1) + 1
        window = Window(fetch.source, fetch.columns, fetch.rows, fetch.stride)
        return Work(calls, (Term(calls, rates.least_copy),), window)
    strip = per_block(fetch.source.dtype)
    strips = ceil_div(fetch.columns, strip)
    return Work(window=Window(fetch.source, fetch.rows * strip, strips, fetch.stride))


@_work.register
def _(pick: cube.Pick, rates: Rates) -> Work:
    copies = ceil_div(pick.rows, pick.together)
    window = Window(
        pick.source + _ANY_ROW * pick.stride, pick.columns, pick.rows, pick.stride * _FAR
    )
    return Work(copies, (Term(copies, rates.least_copy),), window, reads=ceil_div(pick.rows, 2))


@_work.register
def _(fill: cube.Fill, rates: Rates) -> Work:
    return Work(ONE, (Term(fill.count, 4 / rates.l1_speed),))


def _feed(feed: cube.Feed, rates: Rates, level: str | None) -> Work:
    dtype, calls = feed.result.dtype, ONE
    strips, is_left = ceil_div(feed.terms, per_block(dtype)), level == "L0A"
    if rates.feeds_by_fractals and feed.is_transposed and dtype.bits <= 8:
        calls = smaller(strips, feed.lines // per_block(dtype))
    speed = rates.l0a_speed if is_left else rates.l0b_speed
    terms = [Term(calls, rates.load_start), Term(feed.lines * strips, BLOCK_BYTES / speed)]
    if feed.scales:
        terms.append(Term(feed.lines * feed.terms, 1 / 32 / rates.table_speed))
    return Work(calls, tuple(terms))


@_work.register
def _(feed: cube.FeedBias, rates: Rates) -> Work:
    return Work(ONE, (Term(ONE, rates.load_start), Term(feed.columns, 4 / rates.table_speed)))


@_work.register
def _(step: cube.Mmad, rates: Rates) -> Work:
    dtype = step.operands[0].dtype
    fractals = ceil_div(step.m, _FRACTAL) * ceil_div(step.n, _FRACTAL)
    fractals *= ceil_div(step.k, per_block(dtype))
    each = rates.f32_fractal if dtype.bits == 32 else 1
    return Work(ONE, (Term(ONE, rates.product_start), Term(fractals, each)))


@_work.register
def _(step: cube.Fixpipe, rates: Rates) -> Work:
    terms = Term(ONE, rates.load_start), Term(step.rows * step.columns, 4 / rates.l0c_speed)
    if not isinstance(step.result, Place):
        return Work(ONE, terms)
    length, runs = step.columns, step.rows
    if step.strip:
        length, runs = step.rows * step.strip, ceil_div(step.columns, step.strip)
    return Work(ONE, terms, Window(step.result, length, runs, step.stride, is_written=True))
