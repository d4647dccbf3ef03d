"""Which of the vendor's blocked formats a layout is, by what its steps do to the elements.

An index is written in digits: a block's number, and the place in that block. Padding, reshaping
and transposing only lengthen, split and reorder such digits, so two layouts are the same if they
end with the same digits.

A plain order of axes, such as NHWC, stays ND, since the aclnn interface turns it into that.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opdsl.ir.nodes import Node
from opdsl.ir.primitives.movement import Pad, Reshape, Transpose
from opdsl.ir.program import Program, Storage
from opdsl.ir.sizes import ONE, Shape, Size, ceil_div, product
from opdsl.kernel.loops.indices import exact_quotient
from opdsl.kernel.target.chips import per_block

ND = "ND"
_FRACTAL = 16
# The format of the origin, its last axes, and the stored ones. `c1` counts the blocks along `c`,
# and `c0` is the place in one. A matrix may have further axes in front.
_FORMATS = {
    "FRACTAL_NZ": (ND, "mn", "n1 m1 m0 n0"),
    "FRACTAL_ZZ": (ND, "mn", "m1 n1 m0 n0"),
    "NC1HWC0": ("NCHW", "nchw", "n c1 h w c0"),
    "NDC1HWC0": ("NCDHW", "ncdhw", "n d c1 h w c0"),
    "FRACTAL_Z": ("NCHW", "nchw", "c1*h*w n1 n0 c0"),
    "FRACTAL_Z_3D": ("NCDHW", "ncdhw", "d*c1*h*w n1 n0 c0"),
}
BLOCKED = {name: origin for name, (origin, _, _) in _FORMATS.items()}


@dataclass(frozen=True)
class Format:
    name: str
    origin_shape: Shape  # by which the framework knows the tensor
    origin_name: str = ND
    width: int = 0  # of a block


class _Digit(NamedTuple):
    axis: int  # of the origin
    weight: Size
    extent: Size


_Axes = list[list[_Digit]]


def plain(storage: Storage) -> Format:
    return Format(ND, storage.stored.shape)


def format_of(storage: Storage) -> Format:
    """What comes before the format's own steps, such as a transposition, shapes its origin."""
    chain, stored = [storage.logical, *storage.steps], storage.stored
    width = stored.shape[-1].constant if stored.shape else None
    # The vendor's tools block 32-bit elements by 16 too.
    if width and width in (per_block(stored.dtype), max(per_block(stored.dtype), _FRACTAL)):
        for at, origin in enumerate(chain[:-1]):
            if (found := _followed(origin, chain[at + 1 :])) is None:
                continue
            for name, origin_name in BLOCKED.items():
                if _described(_digits_of(name, origin.shape, width)) == _described(found):
                    return Format(name, origin.shape, origin_name, width)
    return plain(storage)


def names_in(program: Program) -> list[tuple[str, str]]:
    """Each argument that has a blocked format, or its list, with that format's name."""
    found = ((port, format_of(port.storage).name) for port in program.arguments)
    pairs = ((x.member_of[0] if x.member_of else x.name, name) for x, name in found if name != ND)
    return list(dict.fromkeys(pairs))


def _digits_of(name: str, shape: Shape, width: int) -> _Axes:
    origin_name, letters, stored = _FORMATS[name]
    if (lead := len(shape) - len(letters)) < 0 or (lead and origin_name != ND):
        return []

    def digit(word: str) -> _Digit:
        axis = lead + letters.index(word[0])
        block = Size.of(width if word[0] == stored[-2] else _FRACTAL)
        if word[1:] == "1":
            return _Digit(axis, block, ceil_div(shape[axis], block))
        return _Digit(axis, ONE, block if word[1:] else shape[axis])

    return _whole(shape[:lead]) + [[*map(digit, axis.split("*"))] for axis in stored.split()]


def _whole(shape: Shape) -> _Axes:
    return [[_Digit(axis, ONE, size)] for axis, size in enumerate(shape)]


def _followed(origin: Node, steps: Iterable[Node]) -> _Axes | None:
    axes: _Axes | None = _whole(origin.shape)
    for step in steps:
        if axes is None or not isinstance(step.primitive, Pad | Reshape | Transpose):
            return None
        if isinstance(step.primitive, Transpose):
            axes = [axes[axis] for axis in step.primitive.axes]
        else:
            axes = (_padded if isinstance(step.primitive, Pad) else _reshaped)(axes, step.shape)
    return axes


def _padded(axes: _Axes, shape: Shape) -> _Axes | None:
    longer = []
    for digits, size in zip(axes, shape, strict=True):
        if _length(digits) != size and len(digits) != 1:
            return None
        longer.append([digits[0]._replace(extent=size)] if len(digits) == 1 else digits)
    return longer


def _reshaped(axes: _Axes, shape: Shape) -> _Axes | None:
    left, regrouped = _merged(digit for digits in axes for digit in digits), []
    for size in reversed(shape):
        own: list[_Digit] = []
        while size != ONE and left:
            axis, weight, extent = last = left.pop()
            if (rest := exact_quotient(size, extent)) is not None:
                own, size = [last, *own], rest
            elif (rest := exact_quotient(extent, size)) is not None:
                left.append(_Digit(axis, weight * size, rest))
                own, size = [_Digit(axis, weight, size), *own], ONE
            else:
                return None
        regrouped.append(own)
    return None if left else regrouped[::-1]


def _merged(digits: Iterable[_Digit]) -> list[_Digit]:
    """Without those that say nothing, and with neighbours that count as one joined."""
    found: list[_Digit] = []
    for low in (each for each in digits if each.extent != ONE):
        if found and found[-1][:2] == (low.axis, low.weight * low.extent):
            low = low._replace(extent=found.pop().extent * low.extent)
        found.append(low)
    return found


def _length(digits: Sequence[_Digit]) -> Size:
    return product(digit.extent for digit in digits)


def _described(axes: _Axes) -> object:
    return [(_length(digits), _merged(digits)) for digits in axes]
