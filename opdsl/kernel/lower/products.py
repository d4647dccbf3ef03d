"""The routines of a product on the cube cores: how they share its blocks, and its terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div, product
from opdsl.kernel.loops.indices import (
    dot,
    larger,
    rounded_up,
    row_major,
    smaller,
    substituted,
    total,
)
from opdsl.kernel.loops.matrices import FRACTAL, Matrix
from opdsl.kernel.loops.nest import Access, Memory
from opdsl.kernel.loops.products import Product
from opdsl.kernel.lower.multiplying import (
    COLUMN,
    COLUMNS,
    ROWS,
    TERM,
    Kept,
    Multiplier,
    Operand,
    operands_of,
    position,
    sums_of,
    unsigned_words,
)
from opdsl.kernel.lower.settings import Settings
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile import cube
from opdsl.kernel.tile.cube import CHUNK, CORES, HEIGHT, KEEPS, PARTIAL_SUMS, STEP, WIDTH, MeetCubes
from opdsl.kernel.tile.routines import CORE, PARTS, CubeRoutine, Runs, TileSize, Workload
from opdsl.kernel.tile.statements import (
    For,
    Forget,
    Formula,
    If,
    Leave,
    Let,
    Register,
    Statement,
    holds,
    updated,
)
from opdsl.numerics.dtypes import F32, I32, I64, U64

_JOB, _PART, _DOWN, _ACROSS = map(Size.of, ("$job", "$part", "$down", "$across"))
_PLACE, _ABOVE, _BESIDE = map(Size.of, ("$place", "$above", "$beside"))
_KEEPS = KEEPS[0] + KEEPS[1]
_FIRST, _END = Size.of("$firstTerm"), Size.of("$endTerm")
_LARGEST = 256  # the side of a block
_BAND = 8  # blocks, one under another
_KEPT_BAND = 64  # the same where L1 keeps `b`, so that the terms are few
_ROUNDS = 8  # of jobs, where sharing out the terms evens the load of the cores
_USUAL_GROUP = 128  # rows
_RUN = 128  # of terms, which a mask hides or not
_STEP_BYTES = 128  # of a line. `$step` and `$chunk` are multiples of it


def ways_of(step: Product, settings: Settings) -> tuple[tuple[CubeRoutine, ...], ...]:
    """The host picks one, whose routines run in turn."""
    if not step.first:
        return ((_whole(step, settings),),)
    second = _whole(replace(step, first=None), settings)
    # The last meeting keeps a later turn from overwriting what another core still reads.
    second = replace(second, body=(MeetCubes(), *second.body, MeetCubes()))
    return (_chained(step.first, step, settings),), (_whole(step.first, settings), second)


def _whole(step: Product, settings: Settings) -> CubeRoutine:
    multiplier, operands = Multiplier(step.a.access.memory.dtype), operands_of(step)
    is_float = sums_of(step) is F32
    is_raw = step.c.access.memory.dtype is I32 and not (step.has_relu or step.c.strip)
    # Integer parts meet within a job, so the host must know that no core has two.
    may_split = is_float or (is_raw and not step.has_groups_of_rows)
    parts = PARTS if may_split and not step.hides_block else ONE
    before, first, end = _terms(step)
    if parts != ONE:
        before, first, end = [*before, *_share_of(first, end)], _FIRST, _END
    is_first_part = holds(_PART, "==", 0) if parts != ONE else None
    if keeps := _may_keep(step):
        there = (smaller(_JOB // CORES, blocks) for blocks in (_BESIDE, _ABOVE))
        a, b = (Kept(*own, step.depth) for own in zip(KEEPS, there, strict=True))
        operands = replace(operands[0], kept=a), replace(operands[1], kept=b)
    block = [*before, *multiplier.summed(step, operands, first, end, is_first_part)]
    if more := tuple(map(multiplier.added, step.further)):
        block += [If(is_first_part, more)] if is_first_part else more
    words, store = _stored(multiplier, step, operands, settings)
    whole = multiplier.written(step, store)
    jobs, after, exchanged = _jobs(step, HEIGHT, WIDTH) * parts, list[Statement](), ZERO
    if parts == ONE:
        block += [*words, whole]
    elif is_float:
        ungrouped = replace(step, ends=None, batch=() if step.has_groups_of_rows else step.batch)
        exchanged = PARTS * _jobs(ungrouped, ONE, ONE) * 4
        block += [*words, If(holds(PARTS, "==", 1), (whole,)), _put_aside(ungrouped, store)]
        after = [_added_up(multiplier, ungrouped, settings)]
    else:
        remark = "integers add up alike in any order, once the first part is there"
        block += [
            If(holds(_PART, "==", 0), (whole,)),
            If(holds(PARTS, ">", 1), (MeetCubes(),), remark=remark),
            If(holds(_PART, ">", 0), (multiplier.written(step, replace(store, adds=True)),)),
        ]
        is_idle = holds(smaller(PARTS - 1, CORE + 1 - jobs), ">", 0)
        after = [If(is_idle, (MeetCubes(),), remark="this core has no job")]
    if step.hides_block:
        is_seen = holds(_at_block(step, step.hides_block), "<", 0)
        block = [If(is_seen, tuple(block), remark="else a mask hides all of this block")]
    loops = (
        _over_groups(step, block, parts, keeps)
        if step.ends
        else _over_blocks(step, block, HEIGHT, parts, keeps)
    )
    naturals = [(CORES - jobs) * (PARTS - 1)] * (parts != ONE and not is_float)
    naturals += [-_KEEPS * (parts - 1)] * keeps
    summary = f"a job is one block of {step.c.access.memory.name}"
    summary += ", or a part of its terms" * (parts != ONE)
    return CubeRoutine(
        summary,
        _sizes([(step, operands)]),
        jobs,
        multiplier.buffers,
        (*_fresh_scalars(step), *loops, *after),
        naturals=tuple(naturals),
        exchanged=exchanged,
        workloads=(_workload(step),),
        rounds=0 if parts == ONE else _ROUNDS if is_float else 1,
        band=_KEPT_BAND * keeps,
        added_run=_LARGEST * _has_dense_result(step),
    )


def _may_keep(step: Product) -> bool:
    """Whether blocks side by side take one plain tile of `a`, and those in a column one of `b`."""
    is_masked = step.hides_block or step.hides_terms
    return not (is_masked or step.further or step.taps or step.scales or step.has_groups_of_terms)


def _placed(jobs: Size, keeps: bool) -> tuple[list[Statement], Size]:
    """Which of all the jobs a core does in this turn of its loop."""
    if not keeps:
        return [], _JOB
    rank = _JOB % CORES
    in_a_run = rank * (jobs // CORES) + smaller(rank, jobs % CORES) + _JOB // CORES
    remark = "where L1 keeps an operand, a core takes a run of blocks"
    return [Let("$place", I64, _JOB + _KEEPS * (in_a_run - _JOB), remark=remark)], _PLACE


def _corner(
    step: Product, index: Size, rows: tuple[Size, Size], sides: tuple[Size, Size], keeps: bool
) -> list[Statement]:
    """Where a block lies. They go by bands of rows, which L2 keeps; or L1 does, one block high."""
    (top, bottom), (height, width), columns = rows, sides, step.extents[step.column]
    most, band, tall = map(Size.of, ("$bandHeight", "$band", "$tall"))
    within = index % (_ACROSS * most)
    return [
        Let(
            "$bandHeight",
            I64,
            (KEEPS[0] + KEEPS[1] * _KEPT_BAND - _KEEPS * _BAND) * int(keeps) + _BAND,
        ),
        Let("$band", I64, index // (_ACROSS * most) * most),
        Let("$tall", I64, smaller(_DOWN - band, most)),
        Let("$above", I64, within % tall),
        Let("$beside", I64, within // tall),
        *_range("row", top + (band + _ABOVE) * height, height, bottom),
        *_range("column", _BESIDE * width, width, columns),
    ]


def _chained(first: Product, second: Product, settings: Settings) -> CubeRoutine:
    multiplier, dtype = Multiplier(first.a.access.memory.dtype), first.c.access.memory.dtype
    strip = per_block(dtype)
    inner, (a, b) = operands_of(first, strip), operands_of(second)
    block = multiplier.summed(first, inner, ZERO, first.depth)
    words, store = _stored(multiplier, first, inner, settings)
    held = multiplier.buffer(
        "held", "L1", dtype, HEIGHT * rounded_up(second.depth, inner[1].unit), 1
    )
    outer = replace(a, source=held), b
    height = rounded_up(ROWS, FRACTAL)
    columns, place = rounded_up(COLUMNS, strip), held + COLUMN * height
    store = replace(store, result=place, columns=columns, stride=height * strip, strip=strip)
    body = [_over_columns(first, [*block, *words, store], "to L1, for the next product")]
    block = multiplier.summed(second, outer, ZERO, second.depth)
    words, store = _stored(multiplier, second, outer, settings)
    body.append(_over_columns(second, [*block, *words, multiplier.written(second, store)]))
    return CubeRoutine(
        f"a job is some rows of {second.c.access.memory.name}, whose first factor stays in L1",
        _sizes([(first, inner), (second, outer)]),
        _jobs(second, HEIGHT, None),
        multiplier.buffers,
        (
            *_fresh_scalars(first),
            *_fresh_scalars(second),
            *_over_blocks(second, body, HEIGHT, ONE, width=None),
        ),
        naturals=(second.depth - 1, -unsigned_words(first)),
        workloads=(_workload(first), _workload(second)),
    )


def _sizes(products: Sequence[tuple[Product, tuple[Operand, Operand]]]) -> tuple[TileSize, ...]:
    (step, (a, _)), (last, _) = products[0], products[-1]
    height, width = (max(FRACTAL, *(x[side].unit for _, x in products)) for side in (0, 1))
    unit = _STEP_BYTES * 8 // a.dtype.bits
    return (
        TileSize(str(HEIGHT), step.extents[step.row], height, _LARGEST),
        TileSize(str(WIDTH), last.extents[last.column], width, _LARGEST),
        TileSize(str(STEP), step.depth, unit, 4 * unit),
        TileSize(str(CHUNK), step.depth, unit, 16 * unit),
    )


def _workload(step: Product) -> Workload:
    matrices, rows, columns = _matrices(step), step.extents[step.row], step.extents[step.column]
    terms, groups = total(x.depth for x in (step, *step.further)), larger(matrices, 1)
    if step.has_groups_of_terms:  # the host does not know the groups' sizes
        terms = ceil_div(terms, groups)
    elif step.ends:
        usual = larger(ceil_div(step.all_rows, groups), _USUAL_GROUP)
        if rows != step.all_rows:
            groups = ceil_div(rows * groups, larger(step.all_rows, 1))
        matrices, rows = smaller(groups, rows), smaller(rows, usual)
    (a, b), taps = operands_of(step), product(step.taps.values())
    bits = a.dtype.bits, step.c.access.memory.dtype.bits
    picked = step.b.picks.is_taken * step.b.picks.together if step.b.picks else ZERO
    return Workload(matrices, rows, columns, terms, taps, *bits, _runs(a), _runs(b), picked)


def _runs(operand: Operand) -> Runs:
    if isinstance(operand.source, Matrix) and operand.source.strip:
        return Runs.STRIPS
    return Runs.LINES if operand.is_transposed else Runs.TERMS


def _matrices(step: Product) -> Size:
    return product(step.extents[axis] for axis in step.batch)


def _jobs(step: Product, height: Size, width: Size | None) -> Size:
    across = ceil_div(step.extents[step.column], width) if width else ONE
    return _matrices(step) * ceil_div(step.extents[step.row], height) * across


def _at_block(step: Product, slack: Size) -> Size:
    absent = (str(position(axis)) for axis in step.batch if step.extents[axis] == ONE)
    return substituted(slack, dict.fromkeys(absent, ZERO))


def _fresh_scalars(step: Product) -> Iterator[Statement]:
    read = [step.ends, None if step.is_per_column else step.word]
    read += [step.b.picks.indices] if step.b.picks else []
    for memory in (x.memory for x in read if isinstance(x, Access)):
        yield from [Forget(memory.name)] * (memory.role != "input")


def _stored(
    multiplier: Multiplier, step: Product, operands: tuple[Operand, Operand], settings: Settings
) -> tuple[list[Statement], cube.Fixpipe]:
    words, store = multiplier.stored(step, operands)
    if isinstance(step.word, Node):
        key = next((x for x, known in settings.items() if known is step.word), str(len(settings)))
        settings[key] = step.word
        store = replace(store, word=Register(key, U64))
    elif step.word and not step.is_per_column:
        store = replace(store, word=multiplier.place(step, step.word))
    return words, store


def _range(name: str, start: Size, most: Size, end: Size) -> list[Statement]:
    own = smaller(most, end - Size.of(f"${name}"))
    return [Let(f"${name}", I64, start), Let(f"${name}s", I64, ONE if most == ONE else own)]


def _over_columns(step: Product, block: Sequence[Statement], remark: str = "") -> Statement:
    _, count = _range("column", ZERO, WIDTH, columns := step.extents[step.column])
    return For("$column", ZERO, columns, (count, *block), WIDTH, remark=remark)


def _over_blocks(
    step: Product,
    block: Sequence[Statement],
    height: Size,
    parts: Size,
    keeps: bool = False,
    width: Size | None = WIDTH,
) -> list[Statement]:
    """Without a width, a block has all the columns."""
    rows, columns = step.extents[step.row], step.extents[step.column]
    counts = {"$part": parts, "$block": _DOWN * _ACROSS if width else _DOWN}
    counts |= {str(position(axis)): step.extents[axis] for axis in reversed(step.batch)}
    counts = {name: count for name, count in counts.items() if count != ONE}
    head, rest = _placed(product(counts.values()), keeps)
    for name, count in counts.items():
        head.append(Let(name, I64, rest if name == [*counts][-1] else rest % count))
        rest //= count
    index = Size.of("$block")
    if width:
        head += _corner(step, index, (ZERO, rows), (height, width), keeps)
    else:
        head += _range("row", index * height, height, rows)
    return [
        Let("$down", I64, ceil_div(rows, height)),
        Let("$across", I64, ceil_div(columns, width or WIDTH)),
        For("$job", CORE, product(counts.values()), (*head, *block), CORES),
    ]


def _over_groups(
    step: Product, block: Sequence[Statement], parts: Size, keeps: bool
) -> list[Statement]:
    """The blocks of all groups are dealt out in turn. Rows after the last are one more group."""
    assert step.ends
    rows, columns, first = step.extents[step.row], step.extents[step.column], step.first_row
    start, end, next_job = map(Size.of, ("$start", "$end", "$nextJob"))
    at, groups, jobs = position(step.batch[0]), _matrices(step), _DOWN * _ACROSS * parts
    last = first + rows if step.has_groups_of_rows else step.depth
    place = Multiplier.place(step, step.ends)
    wide = place if place.dtype is I64 else Formula("cast", I64, (place,))
    given = Formula("maximum", I64, (wide, start))
    remark = "an end that is out of order is moved to the nearest that is not"
    ending: list[Statement] = [
        updated("$end", Formula("minimum", I64, (given, last)), remark=remark)
    ]
    head, job = _placed(jobs, keeps)
    top, bottom, index = ZERO, rows, job // parts
    if step.has_groups_of_rows:
        ending = [updated("$end", last), If(holds(at, "<", groups), tuple(ending))]
        top, bottom, groups = start - first, end - first, groups + 1
    head += [
        *[Let("$part", I64, job % parts)] * (parts != ONE),
        *_corner(step, index, (top, bottom), (HEIGHT, WIDTH), keeps),
    ]
    group = (
        Let("$start", I64, end),
        *ending,
        Let("$down", I64, ceil_div(bottom - top, HEIGHT)),
        For("$job", next_job, jobs, (*head, *block), CORES),
        updated("$nextJob", (next_job - jobs) % CORES),
    )
    return [
        Let("$across", I64, ceil_div(columns, WIDTH)),
        Let("$end", I64, first),
        Let("$nextJob", I64, CORE),
        For(str(at), ZERO, groups, group),
    ]


def _share_of(first: Size, end: Size) -> list[Statement]:
    share = Size.of("$share")
    return [
        Let("$share", I64, ceil_div(end - first, PARTS * STEP) * STEP),
        Let("$firstTerm", I64, smaller(first + _PART * share, end)),
        Let("$endTerm", I64, smaller(_FIRST + share, end)),
    ]


def _terms(step: Product) -> tuple[list[Statement], Size, Size]:
    """Some statements, and then the first of a job's terms and their end."""
    if step.has_groups_of_terms:
        return [], Size.of("$start"), Size.of("$end")
    if step.ends:
        is_group = smaller(_matrices(step) - position(step.batch[0]), 1)
        return [Let("$groupTerms", I64, step.depth * is_group)], ZERO, Size.of("$groupTerms")
    if not step.hides_terms:
        return [], ZERO, step.depth
    first, end = Size.of("$firstSeen"), Size.of("$endSeen")
    slack = substituted(_at_block(step, step.hides_terms), {"$terms": Size.of(_RUN)})
    stop, last = If(holds(slack, "<", 0), (Leave(),)), (step.depth - 1) // _RUN * _RUN
    forwards = stop, updated("$firstSeen", TERM + _RUN)
    backwards = (
        Let("$term", I64, last - Size.of("$back")),
        stop,
        updated("$endSeen", TERM),
    )
    remark = "a mask makes some terms 0; runs of those are left out at both ends, but one stays"
    return (
        [
            Let("$firstSeen", I64, ZERO, remark=remark),
            Let("$endSeen", I64, step.depth),
            For("$term", ZERO, step.depth - _RUN, forwards, Size.of(_RUN)),
            For("$back", ZERO, last - first, backwards, Size.of(_RUN)),
        ],
        first,
        end,
    )


def _partial_sums(step: Product) -> Matrix:
    """With a row for each part, which has a whole result."""
    axes = [step.inner, *step.batch, step.row, step.column]
    shape = (PARTS, *(step.extents[axis] for axis in axes[1:]))
    address = dot([*map(Size.of, axes)], strides := row_major(shape))
    return Matrix(
        Access(Memory(PARTIAL_SUMS, F32, shape, "workspace"), address), False, PARTS, strides[0]
    )


def _put_aside(step: Product, store: cube.Fixpipe) -> Statement:
    place = Multiplier.place(step, _partial_sums(step).access, {step.inner: _PART})
    raw = cube.Fixpipe(place, store.source, store.rows, COLUMNS, store.m, step.extents[step.column])
    return If(holds(PARTS, ">", 1), (raw,))


def _has_dense_result(step: Product) -> bool:
    """Whether each of its matrices is one run of memory, whose columns are all treated alike."""
    is_plain = not (step.bias or step.is_per_column or step.c.strip or step.c.run)
    return is_plain and step.c.pitch == step.extents[step.column]


def _added_up(multiplier: Multiplier, step: Product, settings: Settings) -> Statement:
    """One `Mmad` adds the parts, so their order is not that in which the cores finish."""
    width = WIDTH
    if _has_dense_result(step):  # all its rows can count as one
        length, width = step.extents[step.row] * step.extents[step.column], Size.of(_LARGEST)
        step = replace(step, extents={**step.extents, step.row: ONE, step.column: length})
        multiplier.make_room_to_add(width * smaller(PARTS - 1, 1), PARTS)
    rows = replace(operands_of(step)[1], dtype=F32, source=_partial_sums(step), scales=None)
    block = multiplier.summed_rows(step, rows, PARTS)
    words, store = _stored(multiplier, step, (Operand("a", F32, step.row, None), rows), settings)
    loops = _over_blocks(step, [*block, *words, store], ONE, ONE, width=width)
    remark = "adds up the parts, one row at a time"
    return If(holds(PARTS, ">", 1), (MeetCubes(), *loops, MeetCubes()), remark=remark)
