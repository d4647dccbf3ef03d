"""A radix sort of elements by their places, which leaves a *mark* before each place's elements.

It starts with one mark. Each pass splits the list by one bit of the places, and puts every mark on
both sides. So the marks double until each place has its own, even one that no element falls in.

Only floats can be compared. So an element's key is the f16 that lies its place beyond 2, counted in
the last bit. A mark's key is 0.
"""

from __future__ import annotations

from dataclasses import replace

from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.indices import rounded_up, smaller, total
from opdsl.kernel.lower.scopes import Code
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.routines import BUFFER_STEP
from opdsl.kernel.tile.statements import Formula, Number, Register, Scalar, Spread, View
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F16, I16, I32, I64, U1, U16, U32

_MOST_PASSES = 13
_MARK, _FIRST_KEY, _BITS_OF_FIRST_KEY = Number(0, F16), Number(2, F16), 0x4000
_BLOCK = per_block(I16)  # and so many bits are a word of a mask


def doublings(count: Size) -> Size:
    """How often 1 must be doubled to reach it."""
    return total(smaller((count - 1) // 2**level, 1) for level in range(_MOST_PASSES))


def buckets_for(places: Size) -> Size:
    """The next power of two, from `BUFFER_STEP` to the most that a sort can have."""
    powers = (2**level for level in range(BUFFER_STEP.bit_length() - 1, _MOST_PASSES))
    return total(smaller((places - 1) // x, 1) * x for x in powers) + BUFFER_STEP


def compress(code: Code, target: View, source: View, mask: View, count: Size) -> Size:
    """Puts those in which the mask holds side by side, and gives their number."""
    kept, word = code.let("kept", ZERO), BY_SPELLING[f"i{source.dtype.bits}"]
    target, source = (replace(x, dtype=word) for x in (target, source))
    code.emit(tile.Compress(target, Register(str(kept), I64), source, mask, count))
    return kept


def _short(size: Size) -> Formula:
    return Formula("cast", I16, (size,))


class Buckets:
    """Beside its key, each element has an i16 *tag*. `room` is for all elements and marks."""

    def __init__(self, code: Code, room: Size) -> None:
        self._code, self._half = code, code.constant("sideRoom", rounded_up(room, BUFFER_STEP))
        self._side = side = code.let("side", ZERO)  # passes go from one half to the other
        keys, tags = (self._shorts(name, self._half * 2) for name in ("keys", "tags"))
        self._keys, self._spare_keys = keys + side, keys + (self._half - side)
        self._tags, self._spare_tags = tags + side, tags + (self._half - side)
        self._masks = code.buffer("sides", U1, self._half * 2)
        self._ones = code.buffer("ones", U1, self._half)
        self._bits = code.buffer("bits", I16, Size.of(_MOST_PASSES * _BLOCK))
        with code.at(code.root.main), code.counting("bit", Size.of(_MOST_PASSES)) as bit:
            power = Formula("<<", I64, (ONE, bit))
            bits = Formula("cast", I16, (Formula("|", I64, (power, Size.of(_BITS_OF_FIRST_KEY))),))
            self._emit(self._bits + bit * _BLOCK, "fill", Size.of(_BLOCK), bits)

    def _shorts(self, name: str, count: Size) -> View:
        """In a buffer of words, so that the f32s of other steps can take its memory."""
        return self._code.buffer(name, I32, (count + 1) // 2).read_as(I16)

    def take(self, mask: View, places: View, tags: View, count: Size) -> Size:
        """Those in which a mask holds. Gives their number.

        The first 32 lanes have no elements, and one of them becomes the mark.
        """
        self._code.emit(tile.Set(mask.read_as(U32), Number(1, U32)))
        compress(self._code, self._tags, tags, mask, count)
        return compress(self._code, self._keys, places, mask, count) - 1

    def sort(self, count: Size, first: Size, buckets: Size, usual_buckets: Size) -> None:
        """`first` is the place of the first bucket."""
        code, keys, digits = self._code, self._keys, self._spare_keys
        self._emit(keys, "+", count + 1, keys, _short(-first + _BITS_OF_FIRST_KEY))
        code.emit(tile.Set(keys, _short(ZERO)))
        bit = code.let("bit", ZERO)
        with code.counting("marks", buckets, ONE, lambda x: x, doublings(usual_buckets)) as marks:
            length, sides = count + marks, (keys, self._bits + bit * _BLOCK)
            whole = rounded_up(length, 8 * _BLOCK)  # a ragged end would take another call
            code.emit(tile.Rowwise(digits, "&", sides, (Spread.TILE, Spread.ROWS), ONE, whole))
            self._compare(self._masks, digits, "<=", _FIRST_KEY, length)
            self._compare(self._masks + self._half, digits, "!=", _FIRST_KEY, length)
            for target, source in ((self._spare_keys, keys), (self._spare_tags, self._tags)):
                kept = Register(str(code.let("kept", ZERO)), I64)
                code.emit(tile.Split(target, kept, source, self._masks, length, self._half))
            code.update(self._side, self._half - self._side)
            code.update(bit, bit + 1)
        self._emit(self._ones, "fill", count + buckets + 1, Number(1, BOOL))

    def are_filled(self, count: Size, buckets: Size) -> View:
        """A mask of the buckets. It must be asked for before `lasts` or `runs`."""
        code, length, spare, is_last = self._code, count + buckets, self._spare_keys, self._masks
        code.emit(tile.Set(self._keys + length, _short(ZERO)))
        self.shift(spare, self._keys, ONE, length)
        self._compare(is_last, spare, "==", _MARK, length)
        compress(code, spare, self._keys, is_last, length)
        self._compare(mask := code.buffer("filled", U1, self._half), spare, ">", _MARK, buckets)
        return mask

    def lasts(self, count: Size, buckets: Size) -> View:
        """The tag of each bucket's last element, or else of its mark."""
        compress(self._code, self._spare_tags, self._tags, self._masks, count + buckets)
        return self._spare_tags

    def runs(self, count: Size, buckets: Size, lanes: View) -> tuple[View, View]:
        """The tags of the elements in order, and where each bucket's run starts among those."""
        code, length = self._code, count + buckets
        is_element, is_mark = self._masks, self._masks + self._half
        self._compare(is_element, self._keys, ">", _MARK, length)
        self._compare(is_mark, self._keys, "==", _MARK, length)
        compress(code, self._spare_keys, self._keys, is_element, length)
        compress(code, self._spare_tags, self._tags, is_element, length)
        compress(code, starts := self._keys, lanes, is_mark, length)
        self._emit(starts, "-", buckets, starts, lanes)
        return self._spare_tags, starts

    def have_followers(self, span: Size, count: Size, room: Size) -> tuple[View, Size]:
        """After `runs`, which of the first `count` are in one run with the element `span` on."""
        keys, later = self._spare_keys, self._shorts("later", room)
        self.shift(later, keys, span, count)
        self._compare(self._masks, keys, "==", replace(later, dtype=F16), count)
        return self._masks, compress(self._code, later, keys, self._masks, count)

    def shift(self, target: View, source: View, distance: Size, count: Size) -> None:
        """From some element on. An operand must start a block, and a gather would be slower."""
        dropped = distance % _BLOCK
        word = Formula("cast", U16, (Formula("<<", I64, (Size.of(0xFFFF), dropped)),))
        self._code.emit(tile.Set(self._ones.read_as(U16), word))
        compress(self._code, target, source + (distance - dropped), self._ones, count + dropped)

    def _compare(self, mask: View, keys: View, relation: str, other: Scalar, count: Size) -> None:
        self._emit(mask, relation, count, replace(keys, dtype=F16), other)

    def _emit(self, result: View, operation: str, count: Size, *operands: Scalar) -> None:
        self._code.emit(tile.Vector(result, operation, operands, count))
