"""The copies that move a box. One takes runs at one stride, and loops make up the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace

from opdsl.ir.sizes import ONE, ZERO, Opaque, Size, ceil_div
from opdsl.kernel.loops.indices import coefficient, is_switch, larger, smaller, substituted
from opdsl.kernel.lower.scopes import Code
from opdsl.kernel.lower.values import Box, Framed, Level, Reach
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile.statements import Copy, Load, Place, Rowwise, Spread, View, holds
from opdsl.numerics.dtypes import I16, U8


def copy(code: Code, kind: type[Copy], view: View, box: Box) -> None:
    access, block = box.access, per_block(view.dtype)
    strip = access.strip
    if strip and code.tile_size(str(strip.left)) != ONE:
        width = strip.right.constant or 1
        with code.counting("strip", ceil_div(code.size(box.length), width)) as number:
            jump = coefficient(access.address, strip) + width
            # The strip's own term has to go, or this would loop again.
            start = substituted(access.address, {strip: code.size(Size.of(strip))}) + number * jump
            length = smaller(box.length - number * width, width)
            part = replace(box, access=replace(access, address=start), length=length)
            copy(code, kind, view + number * width, part)
    elif box.step == ONE:
        _runs(code, kind, view, box)
    else:
        span = replace(box, length=(box.length - 1) * box.step + box.reach)
        spaced = (*box.levels, Level(box.length, box.step, Size.of(block)))
        apart = replace(box, length=Size.of(box.reach), levels=spaced)
        if box.step.constant is not None:
            _runs(code, kind, view, span if box.step.constant <= block else apart)
        else:
            for relation, way, expected in (("<=", span, ONE), (">", apart, ZERO)):
                with code.only_if(holds(box.step, relation, block), expected):
                    _runs(code, kind, view, way)


def load_rows(code: Code, view: View, box: Box, pitch: Size) -> None:
    """If the caller has broadcast an operand down the rows, one is loaded, and then repeated."""
    first, *rest = box.levels or (Level(ONE, ONE, ZERO),)
    factors = (x for own, _ in first.stride.terms for x in own if isinstance(x, Opaque))
    stretches = any(is_switch(Size.of(x)) for x in factors)
    is_plain = first.pitch == pitch and first.stride.is_at_least(0) and view.dtype.bits >= 16
    if not (stretches and is_plain):
        copy(code, Load, view, box)
        return
    loaded = (first.count - 1) * smaller(first.stride, 1) + 1
    copy(code, Load, view, replace(box, levels=(replace(first, count=loaded), *rest)))
    repeat_row(code, view, code.size(first.count - loaded), pitch, ZERO)


def repeat_row(code: Code, view: View, others: Size, pitch: Size, expected: Size) -> None:
    """The first row, into the next `others`."""
    words = pitch * view.dtype.bits // 16
    with code.only_if(holds(others, ">", 0), expected):
        row = replace(view, dtype=I16)
        code.emit(Rowwise(row + words, "move", (row,), (Spread.COLUMNS,), others, words))


def load_framed(code: Code, view: View, load: Framed, fill: Callable[[View, Size], None]) -> None:
    """The frame comes after all the copies, so that those can run ahead."""

    def inside(view: View, address: Size, reaches: Sequence[Reach]) -> None:
        box = replace(load.box, access=replace(load.box.access, address=address))
        if not reaches:
            _runs(code, Load, view, box)
            return
        own, *rest = reaches
        with _each_phase(code, own) as (phase, begin, end, _):
            view += (phase * own.most + begin) * own.pitch
            address += (own.first + phase + begin * own.step) * own.stride
            if not rest:
                level = Level(end - begin, own.step * own.stride, own.pitch)
                _runs(
                    code,
                    Load,
                    view,
                    Box(replace(box.access, address=address), box.length, (level,)),
                )
                return
            with code.counting("plane", end - begin, expected=own.most) as at:
                inside(view + at * own.pitch, address + at * own.stride, rest)

    def outside(view: View, reaches: Sequence[Reach]) -> None:
        own, *rest = reaches
        with _each_phase(code, own) as (phase, begin, end, count):
            view += phase * own.most * own.pitch
            for first, runs in ((ZERO, begin), (end, count - end)) if own.length else ():
                with code.only_if(holds(runs, ">", 0), ZERO):
                    fill(view + first * own.pitch, runs * own.pitch)
            if any(each.length for each in rest):
                with code.counting("plane", end, begin, expected=own.most) as at:
                    outside(view + at * own.pitch, rest)

    inside(view + code.size(load.margin), load.box.access.address, load.reaches)
    if any(each.length for each in load.reaches):
        outside(view, load.reaches)


@contextmanager
def _each_phase(code: Code, reach: Reach) -> Iterator[tuple[Size, Size, Size, Size]]:
    """Its number, from and to which of its places the image lies, and how many it has."""
    with (
        nullcontext(ZERO) if reach.phases == ONE else code.counting("phase", reach.phases) as phase
    ):
        first, step = code.size(reach.first) + phase, reach.step
        count = ceil_div(larger(code.size(reach.count) - phase, 0), step)
        begin, end = ZERO, count
        if reach.length:
            begin, end = (
                smaller(ceil_div(larger(edge - first, 0), step), count)
                for edge in (ZERO, reach.length)
            )
        yield phase, begin, end, count


def _runs(code: Code, kind: type[Copy], view: View, box: Box) -> None:
    *outer, last = box.levels or (Level(ONE, ZERO, ZERO),)
    place = Place(box.access.memory.name, view.dtype, code.size(box.access.address))
    with ExitStack() as stack:
        for level in outer:
            turn = stack.enter_context(code.counting("plane", code.size(level.count)))
            view, place = view + turn * level.pitch, place + turn * level.stride
        length, stride, pitch = code.size(box.length), last.stride, last.pitch
        if (per_byte := 8 // view.dtype.bits) > 1:
            view = View(view.buffer, U8, view.offset // per_byte)
            place = Place(place.memory, U8, place.offset // per_byte)
            length, stride, pitch = (
                ceil_div(length, per_byte),
                stride // per_byte,
                pitch // per_byte,
            )
        code.emit(kind(view, place, length, code.size(last.count), stride, pitch))
