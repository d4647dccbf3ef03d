"""Rewrites the tensor IR into the few forms that the tracer takes.

Afterwards a reduction, product or scan has one dtype, in which the chip can accumulate. Every index
of a gather is in range, every index of a scatter counts from 0, and the keys of a sort are signed
and have 32 bits or more.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from opdsl.ir.merging import merge_duplicates
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Bitcast, Cast, Elementwise, Where
from opdsl.ir.primitives.indexing import (
    Argsort,
    Combine,
    Gather,
    Outside,
    Scatter,
    SearchSorted,
    Side,
)
from opdsl.ir.primitives.iteration import Result
from opdsl.ir.primitives.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from opdsl.ir.primitives.reductions import Cumsum, GroupedMatmul, Matmul, Order, Reduce, SplitMatmul
from opdsl.ir.primitives.scans import Scan
from opdsl.ir.primitives.sources import Constant, Iota
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops import doubling, tensors
from opdsl.kernel.loops.iterating import with_tile_loops
from opdsl.kernel.loops.overlaps import moves_of, overlapped
from opdsl.kernel.loops.recurrences import with_recurrences
from opdsl.kernel.loops.regrouping import regrouped
from opdsl.kernel.loops.rescues import without_rescues
from opdsl.kernel.loops.rolls import without_rolls
from opdsl.kernel.loops.sieving import with_sieves
from opdsl.kernel.loops.tensors import Accumulate, applied, cast, compared, exactly, made, where
from opdsl.kernel.loops.tracing import OPERATIONS
from opdsl.numerics.dtypes import BF16, BOOL, BY_SPELLING, F32, I8, I32, I64, U8, U32, U64, DType


def prepared(
    roots: Sequence[Node],
    is_for_cube: Callable[[Node], bool] = lambda _: False,
    gives_zeros: bool = False,
) -> list[Node]:
    """`roots` have no library calls. `is_for_cube` is asked about each grouped product.

    `gives_zeros` is whether the cube cores themselves write 0 where no group reaches.
    """
    new: dict[Node, Node] = {}
    roots = with_sieves(regrouped(without_rolls(without_rescues(roots))))
    roots = with_recurrences(with_tile_loops(roots))
    for node in walk(roots):
        operands = tuple(new[operand] for operand in node.operands)
        same = replace(node, operands=operands)
        if isinstance(node.primitive, GroupedMatmul) and is_for_cube(sums := _ragged(same)):
            new[node] = cast(sums if gives_zeros else _defined(sums, same), node.dtype)
        else:
            new[node] = _rewritten(node.primitive, same)
        new[node].name = new[node].name or node.name
    return merge_duplicates(new[root] for root in roots)


def _ragged(node: Node) -> Node:
    (*factors, ends), wide = node.operands, _accumulator(node.dtype)
    step = tensors.Ragged(wide, isinstance(node.primitive, SplitMatmul), factors[0].shape[0])
    operands = (*(cast(x, wide) for x in factors), cast(ends, I64))
    return Node(step, operands, replace(node.type, dtype=wide))


def _defined(sums: Node, node: Node) -> Node:
    """With 0 where no group reaches."""
    ends = cast(node.operands[2], I32, saturate=True)
    starts = made(Concat(0), tensors.reshaped(tensors.constant(0, I32), [ONE]), ends)
    if isinstance(node.primitive, SplitMatmul):
        has_terms = compared(tensors.sliced(starts, 0, ZERO, ends.shape[0]), "<", ends)
        return where(tensors.reshaped(has_terms, [*ends.shape, ONE, ONE]), sums, 0)
    last = tensors.sliced(starts, 0, ends.shape[0], ONE)
    return where(compared(tensors.positions(node.shape, 0), "<", cast(last, I64)), sums, 0)


def holder_of(dtype: DType) -> DType:
    """A dtype of whole bytes that holds every value."""
    if dtype.bits >= 8:
        return dtype
    return BF16 if dtype.is_float else I8 if dtype.kind == "signed" else U8


def _accumulator(dtype: DType) -> DType:
    if dtype.bits == 64:
        return dtype if dtype.is_float else I64
    return F32 if dtype.is_float else I32


@functools.singledispatch
def _rewritten(primitive: object, node: Node) -> Node:
    return node


@_rewritten.register
def _(listed: Constant, node: Node) -> Node:
    if len(listed.values) < 2:
        return node
    place = made(Iota(Size.of(len(listed.values))))

    def chosen(start: int, stop: int) -> Node:
        if stop - start == 1:
            return tensors.constant(listed.values[start], node.dtype)
        middle = (start + stop) // 2
        return where(compared(place, "<", middle), chosen(start, middle), chosen(middle, stop))

    return tensors.reshaped(chosen(0, len(listed.values)), node.shape)


@_rewritten.register
def _(step: Elementwise, node: Node) -> Node:
    """An integer times a truth is a choice."""
    is_product = step.operation == "*" and node.dtype.is_integer
    for factor, other in (node.operands, node.operands[::-1]) if is_product else ():
        if isinstance(factor.primitive, Cast) and factor.operands[0].dtype is BOOL:
            return where(factor.operands[0], other, 0)
    return node


@_rewritten.register
def _(reduce: Reduce, node: Node) -> Node:
    (x,) = node.operands

    def reduced(terms: Node) -> Node:
        return made(replace(reduce, acc=terms.dtype), terms)

    if reduce.combine in ("sum", "prod"):
        return cast(reduced(cast(x, _accumulator(node.dtype))), node.dtype)
    if x.dtype is BOOL:
        return compared(reduced(cast(x, F32)), ">", 0)
    if F32.holds(x.dtype):
        extreme = reduced(cast(x, F32))
        if x.dtype.is_integer:  # an empty axis gives an infinity
            limit = x.dtype.min if reduce.combine == "max" else x.dtype.max
            extreme = applied(f"{reduce.combine}imum", extreme, limit)
        return exactly(extreme, x.dtype)
    if x.dtype in (U32, U64):
        # With the top bit turned over, signed words are in the order of the unsigned ones.
        signed = BY_SPELLING[f"i{x.dtype.bits}"]
        extreme = reduced(applied("+", made(Bitcast(signed), x), signed.min))
        return made(Bitcast(x.dtype), applied("+", extreme, signed.min))
    return node


@_rewritten.register
def _(product: Matmul, node: Node) -> Node:
    wide = _accumulator(node.dtype)
    return cast(made(Matmul(wide), *(cast(x, wide) for x in node.operands)), node.dtype)


@_rewritten.register
def _(product: GroupedMatmul, node: Node) -> Node:
    a, b, ends = node.operands
    ends = cast(ends, I64)
    if isinstance(product, SplitMatmul):
        group = _searched(ends, made(Iota(b.shape[0])), Side.RIGHT)
        is_own = compared(group, "==", tensors.positions(node.shape, 0))
        terms = applied("*", *(cast(x, _accumulator(node.dtype)) for x in _crossed(a, b)))
        own_terms = where(tensors.with_axis(tensors.with_axis(_squeezed(is_own), 1), -1), terms, 0)
        total = made(Reduce("sum", (2,), terms.dtype), own_terms)
        return cast(tensors.reshaped(total, node.shape), node.dtype)
    group = _searched(ends, made(Iota(a.shape[0])), Side.RIGHT)
    index = tensors.reshaped(group, [a.shape[0], ONE, ONE])
    weights = made(take := Gather(0, product.site, Outside.ERROR), b, index)
    each = made(Matmul(product.acc), tensors.with_axis(a, 1), _rewritten(take, weights))
    sums = tensors.reshaped(_rewritten(each.primitive, each), node.shape)
    return where(compared(tensors.with_axis(group, 1), "<", b.shape[0]), sums, 0)


def _crossed(a: Node, b: Node) -> tuple[Node, Node]:
    """Matrices [M, K] and [K, N], each broadcastable to [M, K, N]."""
    return tensors.with_axis(a, -1), b


def _squeezed(x: Node) -> Node:
    return tensors.reshaped(x, [x.shape[0], x.shape[-1]])


@_rewritten.register
def _(search: SearchSorted, node: Node) -> Node:
    rows, values = node.operands
    return _searched(rows, values, search.side)


def _searched(rows: Node, values: Node, side: Side) -> Node:
    """The place of the first element that a value goes before. NaN is above everything."""
    row, value = tensors.with_axis(rows, -2), tensors.with_axis(values, -1)
    row = rows if rows.type.rank == 1 else row
    if side is Side.LEFT:
        is_before = compared(value, "<=", row)
        is_last = compared(row, "!=", row)
    else:
        is_before = compared(value, "<", row)
        is_last = applied("&", compared(row, "!=", row), compared(value, "==", value))
    hits = applied("|", is_before, is_last) if rows.dtype.has_nan else is_before
    places = where(hits, tensors.positions(hits.shape, hits.type.rank - 1), rows.shape[-1])
    first = made(Reduce("min", (hits.type.rank - 1,), I64), places)
    return tensors.reshaped(applied("minimum", first, rows.shape[-1]), values.shape)


@_rewritten.register
def _(running: Cumsum, node: Node) -> Node:
    is_ordered = node.dtype.is_float and running.order is not Order.EXACT
    terms = cast(node.operands[0], node.dtype if is_ordered else _accumulator(node.dtype))
    order = running.order if is_ordered else Order.EXACT
    return cast(made(Accumulate("+", running.axis, order), terms), node.dtype)


@_rewritten.register
def _(scan: Scan, node: Node) -> Node:
    return node if doubling.is_by_element(scan) else doubling.as_loop(scan, node)


@_rewritten.register
def _(result: Result, node: Node) -> Node:
    (scan,) = node.operands
    if isinstance(scan.primitive, Scan) and len(scan.operands) == 1:
        (step,) = (body := scan.primitive.body).results
        if isinstance(step.primitive, Elementwise) and step.operands == body.parameters:
            operation = step.primitive.operation
            return made(Accumulate(operation, scan.primitive.axis, Order.EXACT), *scan.operands)
    return node


@_rewritten.register
def _(sort: Argsort, node: Node) -> Node:
    (keys,) = node.operands
    if keys.dtype in (U32, U64):
        signed = BY_SPELLING[f"i{keys.dtype.bits}"]
        keys = applied("+", made(Bitcast(signed), keys), signed.min)
    return made(sort, cast(keys, F32) if F32.holds(keys.dtype) else keys)


def _sorted_length(index: Node) -> Size | None:
    """That of the lines whose order it is, or is a part of."""
    while isinstance(index.primitive, Reshape | Slice | Transpose):
        (index,) = index.operands
    return index.shape[index.primitive.axis] if isinstance(index.primitive, Argsort) else None


@_rewritten.register
def _(part: Slice, node: Node) -> Node:
    """One rank of a sorted line, as a median or a threshold, needs no order in memory."""
    match node.operands:
        case (Node(Gather(axis), (table, Node(Cast(), (order,)))) as line,) if axis == part.axis:
            is_sorted = _sorted_length(order) == table.shape[axis] and table.dtype.bits >= 8
            if is_sorted and part.count == ONE != line.shape[axis]:
                return _rewritten_after(tensors.at_place(line, axis, part.start), line)
    return node


def _rewritten_after(root: Node, *done: Node) -> Node:
    new = {node: node for node in done}
    for node in walk([root], lambda x: () if x in done else x.operands):
        same = replace(node, operands=tuple(new[x] for x in node.operands if node not in done))
        new[node] = node if node in done else _rewritten(node.primitive, same)
    return new[root]


def _is_natural(index: Node, last: Size, depth: int = 24) -> bool:
    """Whether it is never negative, short of an overflow, which leaves every axis.

    The axis's `last` index counts as natural, since an empty axis has no end to count back from.
    """
    known = (depth > 0 and _is_natural(x, last, depth - 1) for x in index.operands)
    match index.primitive:
        case Constant((value,)) if value == last:
            return True
        case Constant(values):
            return all(x.is_at_least(0) if isinstance(x, Size) else x >= 0 for x in values)
        case Elementwise("maximum"):
            return any(known)
        case Elementwise("%"):
            return [*known][1]
        case Elementwise("+" | "*" | "//" | "minimum") | Broadcast() | Reshape() | Transpose():
            return all(known)
        case Where():
            return all([*known][1:])
        case Reduce("min"):  # that of nothing is the largest number
            return all(known)
        case Cast() if index.dtype.holds(index.operands[0].dtype):
            return all(known)
    return isinstance(index.primitive, Iota | Argsort) or index.dtype.kind == "unsigned"


def _counted_from_zero(index: Node, length: Size, outside: Outside) -> Node:
    """As an i32, which saturates."""
    word = cast(index, I32, saturate=True)
    if outside is Outside.SKIP or _is_natural(index, length - 1):
        return word
    return where(compared(word, "<", 0), applied("+", word, length), word)


def _unmasked(index: Node) -> Node:
    """Without a `where` that only has elements skipped, so that neighbours stay near each other."""
    match index.primitive, index.operands:
        case Reshape(), (x,):
            return tensors.reshaped(_unmasked(x), index.shape)
        case Where(), (_, x, Node(Constant((int() as other,)))) if other < 0:
            return x if x.shape == index.shape else index
    return index


@_rewritten.register
def _(gather: Gather, node: Node) -> Node:
    x, index = node.operands
    length = x.shape[gather.axis]
    if _sorted_length(index) == length:
        return made(gather, x, cast(index, I32, saturate=True))
    word = _counted_from_zero(index, length, gather.outside)
    near = _unmasked(index) if gather.outside is Outside.SKIP else index
    inside = applied("minimum", _counted_from_zero(near, length, gather.outside), length - 1)
    safe = applied("maximum", inside, 0)
    taken = made(gather, x, safe)
    if gather.outside is Outside.ERROR:
        return taken
    zero_bits = tensors.constant(0, BY_SPELLING[f"u{x.dtype.bits}"])
    nothing = (
        made(Bitcast(x.dtype), zero_bits) if x.dtype.is_float else tensors.constant(0, x.dtype)
    )
    is_inside = applied("&", compared(word, ">=", 0), compared(word, "<", length))
    return where(is_inside, taken, nothing)


@_rewritten.register
def _(scatter: Scatter, node: Node) -> Node:
    into, index, values = node.operands
    axis, dtype = scatter.axis, node.dtype
    is_order = isinstance(sort := index.primitive, Argsort) and sort.axis == axis
    if is_order and scatter.combine is Combine.LAST and index.shape == values.shape == node.shape:
        # Each place gets one value, and sorting the order gives its inverse.
        take = Gather(axis, scatter.site, scatter.outside)
        return _rewritten(take, made(take, values, made(Argsort(axis, False), index)))
    if sums := _of_windows(scatter, node):
        return sums
    word = _counted_from_zero(index, into.shape[axis], scatter.outside)
    wide = U8 if dtype is BOOL else holder_of(dtype)
    if scatter.combine is not Combine.LAST and dtype.bits < 32:
        wide = _accumulator(dtype)
    into, values = cast(into, wide), cast(values, wide)
    result = _scattered(scatter, into, word, values)
    is_held = scatter.combine is Combine.LAST and dtype is not BOOL
    return exactly(result, dtype) if is_held else cast(result, dtype)


def _scattered(scatter: Scatter, into: Node, word: Node, values: Node) -> Node:
    axis, shape = scatter.axis, into.shape
    length = next((x.shape[axis] for x in (word, values) if x.shape[axis] != ONE), ONE)
    # One element of each line is a choice, which can share a stage with the line's statistics.
    if length == ONE and any(isinstance(x.primitive, Reduce) for x in walk([into])):
        operation = OPERATIONS[scatter.combine.value]
        is_hit = compared(cast(tensors.positions(shape, axis), I32, saturate=True), "==", word)
        return where(is_hit, applied(operation, into, values) if operation else values, into)
    if shape[axis] == ONE:  # the tracer has no axis for a size of 1
        into = made(Pad((*shape[:axis], Size.of(2), *shape[axis + 1 :])), into)
    word = made(Broadcast((*word.shape[:axis], length, *word.shape[axis + 1 :])), word)
    return tensors.sliced(made(scatter, into, word, values), axis, ZERO, shape[axis])


def _of_windows(scatter: Scatter, node: Node) -> Node | None:
    into, index, values = node.operands
    *lines, count = values.shape
    is_of_lines = [*into.shape[:-1]] == lines and index.shape == (*[ONE] * len(lines), count)
    if not (is_of_lines and scatter.combine is Combine.SUM and scatter.axis == len(lines)):
        return None
    if not (moves := moves_of(index, into.shape[-1:], scatter.outside is Outside.SKIP)):
        return None

    def take(x: Node, places: Node, axis: int) -> Node:
        return _rewritten(
            gather := Gather(axis, scatter.site, Outside.SKIP), made(gather, x, places)
        )

    wide = _accumulator(node.dtype)
    sums = overlapped(cast(values, wide), moves, take)
    return cast(applied("+", cast(into, wide), sums), node.dtype)
