"""The values of a tile. They are scalar `Node`s as in the loop IR, and each has a form."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from opdsl.ir.nodes import Node, Primitive
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.loops.iterating import Usual
from opdsl.kernel.loops.nest import Access
from opdsl.kernel.tile.statements import Scalar, View

TILE_ROWS, TILE_COLS = Size.of("$tileRows"), Size.of("$tileCols")
TILE_LAYERS = Size.of("$tileLayers")
LAYERS = "#layers_"  # the schedule's layers, as an axis that is cut into tiles


@dataclass(frozen=True)
class Form:
    """How a buffer holds a value: in runs that are `pitch` elements apart, whatever the dtype.

    Instructions run over the gaps too, and nothing reads what they compute there. A value without a
    form is a scalar in a register.
    """

    runs: Size
    pitch: Size
    used: Size | None = None  # the runs to compute, if that is not one for each row of the tile
    length: Size | None = None  # of a run without its gap, if that is not the tile's columns

    @property
    def count(self) -> Size:
        return self.runs * self.pitch

    @property
    def whole(self) -> Form:
        return replace(self, used=None)


SINGLE, ROWS = Form(ONE, ONE), Form(TILE_ROWS, ONE)
COLUMNS, TILE = Form(ONE, TILE_COLS), Form(TILE_ROWS, TILE_COLS)


def covering(forms: Iterable[Form | None]) -> Form:
    varying = {form for form in forms if form} - {SINGLE}
    return TILE if len(varying) > 1 else next(iter(varying), SINGLE)


def count_of(axis: str) -> Size:
    """How many indices of an axis this tile has. In a size, the axis stands for the first."""
    return Size.of(f"{axis}'")


@dataclass(frozen=True)
class Level:
    """`count` steps of a copy: `stride` elements in global memory, and `pitch` in the buffer."""

    count: Size
    stride: Size
    pitch: Size


@dataclass(frozen=True)
class Box:
    """The elements that a copy moves: runs of `length`, at each step of each level."""

    access: Access
    length: Size
    levels: tuple[Level, ...] = ()
    step: Size = ONE  # from element to element of a run; one beyond a block is cut down to that
    reach: int = 1  # the elements at each such step


@dataclass(frozen=True)
class Loaded(Primitive):
    """Its operands are the indices that stand for `symbols`: registers, or one for each row."""

    box: Box
    form: Form
    symbols: tuple[str, ...] = ()
    is_table: bool = False
    has_runs: bool = False  # the rows of a tile mostly have one index
    is_whole: Size = ONE  # else 0, and the one element of each run stands for all of it


@dataclass(frozen=True)
class RowByRow(Loaded):
    """Its box is the tile's first row. The address of each other is that formula at its index."""


@dataclass(frozen=True)
class Reach:
    """`count` places of an image's axis from `first` on, `stride` apart in global memory.

    Each of the `phases` has every `step`th one, and room for `most` that are `pitch` apart.
    """

    first: Size
    count: Size
    most: Size
    length: Size | None  # of the axis, if places may lie outside it
    stride: Size
    pitch: Size
    step: Size = ONE
    phases: Size = ONE


@dataclass(frozen=True)
class Framed(Loaded):
    """Its box is the run at the place 0 of each reach, which starts at `margin` in the buffer.

    Its operand fills the runs that lie outside the image.
    """

    reaches: tuple[Reach, ...] = ()
    margin: Size = ZERO


@dataclass(frozen=True)
class Fetched(Primitive):
    """An element that the scalar unit reads from global memory."""

    access: Access
    symbols: tuple[str, ...] = ()


@dataclass(frozen=True)
class OnScalarUnit(Primitive):
    """A primitive, applied to each element in turn."""

    primitive: Primitive
    form: Form


@dataclass(frozen=True)
class Lanes(Primitive):
    """Element j of run i is the i32 `i * run_step + j * step`."""

    form: Form
    run_step: Size = ZERO
    step: Size = ZERO


@dataclass(frozen=True)
class Picked(Primitive):
    """The elements of its first operand at `base` plus each of its second, both in bytes."""

    form: Form
    base: Size = ZERO
    is_of_blocks: bool = False  # each offset serves a whole block


@dataclass(frozen=True)
class Unzipped(Primitive):
    """Every other word of its operand, from the first or from the second."""

    form: Form
    first: Size


@dataclass(frozen=True)
class Turned(Primitive):
    """The transpose of its operand."""

    form: Form


@dataclass(frozen=True)
class Stacked(Primitive):
    """Its operands, one after the other in one buffer, `pitch` elements apart."""

    form: Form


@dataclass(frozen=True)
class Reformed(Primitive):
    """The same values, repeated to fill a larger form. None makes a single one a scalar."""

    form: Form | None


@dataclass(frozen=True)
class Reread(Primitive):
    """The same bytes, from the element `start` on, or as elements of another width."""

    form: Form
    start: Size = ZERO


@dataclass(frozen=True)
class Spaced(Primitive):
    """The part of each run of its operand from the element `start` on, which begins a block."""

    form: Form
    start: Size


@dataclass(frozen=True)
class Convert(Primitive):
    """One `Cast` instruction. To an integer, it saturates."""

    mode: str


@dataclass(frozen=True)
class ScaledSum(Primitive):
    """Its first operand, plus its second times a scalar. The product may not be rounded."""


@dataclass(frozen=True)
class Amended(Primitive):
    """Its second operand, or where a scalar holds its third, which follows from that in one step.

    What only the third needs is computed only then.
    """


@dataclass(frozen=True)
class Carried(Primitive):
    """A variable of a loop, or the number of its turn. One of the `axes` stands for the loop."""

    place: int
    form: Form | None
    axes: frozenset[str]


@dataclass(frozen=True)
class Looped(Primitive):
    """A variable after its loop. The operands are the count, the first values, and what stays."""

    token: str
    index: int
    form: Form
    turn: Node = field(compare=False)
    variables: tuple[Node, ...] = field(compare=False)
    step: tuple[Node, ...] = field(compare=False)
    goes_on: Node | None = field(compare=False)  # the loop ends when it holds nowhere in the tile
    usual: Usual


@dataclass(frozen=True)
class Stored(Primitive):
    """What a buffer or a register holds at one point of the code, where `axes` are open."""

    source: View | Scalar
    form: Form | None
    axes: frozenset[str]
    serial: int
