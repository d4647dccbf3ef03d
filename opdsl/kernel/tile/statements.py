"""The tile IR: what one core does, in terms of buffers, copies and instructions.

Sizes are polynomials over the dims and over variables, whose names start with `$`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, is_dataclass, replace
from enum import Enum
from typing import Any, ClassVar, TypeAlias, TypeVar, cast

from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.numerics.dtypes import BOOL, I64, DType

_Part = TypeVar("_Part")

TURNED_ROWS = 16


class Pipe(Enum):
    """The units of a core. They work side by side, each in order."""

    SCALAR = "S"
    LOAD = "MTE2"
    VECTOR = "V"
    STORE = "MTE3"
    FEED = "MTE1"
    CUBE = "M"
    FIX = "FIX"

    __hash__ = object.__hash__  # an enum's own is slow, and the passes keep sets of these


@dataclass(frozen=True)
class View:
    """A buffer from some element on. As a scalar, it is that element. A mask is of `u1`."""

    buffer: str
    dtype: DType
    offset: Size = ZERO

    def __add__(self, offset: Size | int) -> View:
        return replace(self, offset=self.offset + offset)

    def read_as(self, dtype: DType) -> View:
        """From the same byte on."""
        return View(self.buffer, dtype, self.offset * self.dtype.bits // dtype.bits)


@dataclass(frozen=True)
class Place:
    """The same, of a tensor in global memory."""

    memory: str
    dtype: DType
    offset: Size = ZERO

    def __add__(self, offset: Size | int) -> Place:
        return replace(self, offset=self.offset + offset)


@dataclass(frozen=True)
class Number:
    value: int | float
    dtype: DType


@dataclass(frozen=True)
class Register:
    """A variable, or without the `$` a scalar that the host has worked out."""

    name: str
    dtype: DType


@dataclass(frozen=True)
class Formula:
    """On the scalar unit: an operation or relation of the IR, `where`, or a kind of cast."""

    operation: str
    dtype: DType
    operands: tuple[Scalar, ...]


Scalar: TypeAlias = Size | Number | Register | Formula | View | Place  # a size is an i64


def holds(left: Scalar | int, relation: str, right: Scalar | int) -> Formula:
    sides = tuple(Size.of(x) if isinstance(x, int) else x for x in (left, right))
    return Formula(relation, BOOL, sides)


def joined(operation: str, conditions: Sequence[Scalar]) -> Scalar:
    """By `&` or `|`."""
    return functools.reduce(lambda a, b: Formula(operation, BOOL, (a, b)), conditions)


@dataclass(frozen=True)
class Statement:
    pipe: ClassVar[Pipe] = Pipe.SCALAR
    _: KW_ONLY
    remark: str = field(default="", compare=False)

    @property
    def written(self) -> tuple[View, ...]:
        return ()

    @functools.cached_property
    def parts(self) -> tuple[object, ...]:
        """Each statement, scalar and size in it."""
        return tuple(parts_of([getattr(self, name) for name in _FIELDS[type(self)]]))

    @functools.cached_property
    def buffers(self) -> dict[str, None]:
        """Those that it or a statement inside it names, in order."""
        return {x.buffer: None for x in self.parts if isinstance(x, (View, Flip))}

    @functools.cached_property
    def read(self) -> tuple[View, ...]:
        """Leaving out any statements inside it."""
        own = parts_of(self.condition) if isinstance(self, If) else self.parts
        views = [] if isinstance(self, For) else [x for x in own if isinstance(x, View)]
        for view in self.written:
            views.remove(view)
        return tuple(views)


Body: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class Let(Statement):
    """A count that depends on indices is `expected` to have some value if they spread evenly."""

    name: str
    dtype: DType
    value: Scalar
    expected: Size | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Set(Statement):
    target: Register | View
    value: Scalar

    @property
    def written(self) -> tuple[View, ...]:
        return (self.target,) if isinstance(self.target, View) else ()


def updated(variable: Size | str, value: Scalar, remark: str = "") -> Set:
    """Of a variable that sizes may use."""
    return Set(Register(str(variable), I64), value, remark=remark)


class _Nest:
    body: Body

    @functools.cached_property
    def inside(self) -> Body:
        """The statements at any depth."""
        return tuple(statements_in(self.body))


@dataclass(frozen=True)
class For(Statement, _Nest):
    """The step may depend on the variable. `expected` is about how often the body runs."""

    name: str
    start: Size
    stop: Size
    body: Body
    step: Size = ONE
    is_tiled: bool = False  # it walks tiles, so its turns should overlap
    expected: Size = field(default=ONE, compare=False)
    premise: str = field(default="", compare=False)  # what `expected` assumes of the data


@dataclass(frozen=True)
class If(Statement, _Nest):
    condition: Scalar
    body: Body
    expected: Size = field(default=ONE, compare=False)
    besides: Size = field(default=ZERO, compare=False)  # how often it runs on a core beyond that
    once_in: Size = field(default=ONE, compare=False)  # turns of its loop, where data decides


@dataclass(frozen=True)
class Leave(Statement):
    """Ends the innermost `For`."""


@dataclass(frozen=True)
class Copy(Statement):
    """`runs` runs of `length` elements, `stride` apart in global memory and `pitch` apart here.

    Each run starts a block. A load leaves the rest of its last block undefined.
    """

    view: View
    place: Place
    length: Size
    runs: Size = ONE
    stride: Size = ZERO
    pitch: Size = ZERO


@dataclass(frozen=True)
class Load(Copy):
    pipe = Pipe.LOAD

    @property
    def written(self) -> tuple[View, ...]:
        return (self.view,)


@dataclass(frozen=True)
class Store(Copy):
    pipe = Pipe.STORE


@dataclass(frozen=True)
class Instruction(Statement):
    """Something that the vector unit does. It may leave anything in `scratch`."""

    pipe = Pipe.VECTOR
    result: View
    scratch: View | None = field(default=None, kw_only=True)

    @property
    def written(self) -> tuple[View, ...]:
        return (self.result, self.scratch) if self.scratch else (self.result,)


@dataclass(frozen=True)
class Vector(Instruction):
    """One of `target.operations.VECTOR`, on `count` elements."""

    operation: str
    operands: tuple[Scalar, ...]  # a view among them is a vector
    count: Size


class Spread(Enum):
    """How an operand covers a tile."""

    TILE = "tile"
    COLUMNS = "columns"  # one row serves all
    ROWS = "rows"  # each row has one block, which serves all of it
    SPACED = "spaced"  # as a tile, with its rows further apart


@dataclass(frozen=True)
class Rowwise(Instruction):
    """A binary operation or a move, on `rows` rows of `pitch`. Its operands may be broadcast."""

    operation: str
    operands: tuple[View, ...]
    spreads: tuple[Spread, ...]
    rows: Size
    pitch: Size
    apart: Size = ZERO  # the rows of an operand that is spaced


@dataclass(frozen=True)
class Reduce(Instruction):
    """An f32 or i32 for each row, from its first `length`. `scratch` has 72 for each row.

    Where the chip reduces by blocks, it also has an eighth of the tile and a repeat.
    """

    operation: str
    source: View
    rows: Size
    length: Size
    pitch: Size


@dataclass(frozen=True)
class Gather(Instruction):
    """Each result lies in `source` at `base` plus its offset, both in bytes."""

    source: View
    offsets: View
    base: Size
    count: Size
    is_of_blocks: bool = False  # each offset serves a block of the result, and starts one


@dataclass(frozen=True)
class Unzip(Instruction):
    """Every other element of `source`, from the first or from the second."""

    source: View
    first: Size
    count: Size


@dataclass(frozen=True)
class Turn(Instruction):
    """The transpose of `rows` rows of `pitch` elements, in groups of `TURNED_ROWS` rows."""

    source: View
    rows: Size
    pitch: Size


@dataclass(frozen=True)
class Compress(Instruction):
    """Those of `count` elements whose bit is set, in order. `kept` becomes their number."""

    kept: Register
    source: View
    mask: View
    count: Size


@dataclass(frozen=True)
class Split(Compress):
    """After those come the same elements by a second mask, which starts `apart` bits on."""

    apart: Size


@dataclass(frozen=True)
class Peaks(Instruction):
    """The largest f32 of each of `count` blocks, which fill whole repeats."""

    source: View
    count: Size


@dataclass(frozen=True)
class Sort(Instruction):
    """The labels of each row, in the order in which its scores fall. Equal scores keep theirs.

    Scores are f32s and no NaN. `pitch` is whole groups of 32, and `scratch` has two u64s for each.
    All but the first `kept` results of a row are undefined, or left out if it `is_compact`.
    """

    scores: View
    labels: View
    rows: Size
    pitch: Size
    kept: Size
    is_compact: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Merge(Sort):
    """One row of under 4,096 scores, which three `splits` part into runs that are in order.

    It gives their places. For that, `labels` counts from 0 to twice the `pitch`.
    """

    splits: tuple[Size, ...]


@dataclass(frozen=True)
class Ramp(Instruction):
    """Element j of run i is the i32 `i * run_step + j * step`."""

    runs: Size
    pitch: Size
    run_step: Size
    step: Size


@dataclass(frozen=True)
class LibraryCall(Statement):
    """One of `target.library.APIS`, on `rows` rows of `length` elements, `pitch` apart.

    Its table there names the operands and results. A statistic has a block for each row.
    """

    pipe = Pipe.VECTOR
    api: str
    results: tuple[View, ...]
    operands: tuple[Scalar, ...]
    rows: Size
    length: Size
    pitch: Size

    @property
    def written(self) -> tuple[View, ...]:
        return self.results


@dataclass(frozen=True)
class Flip(Statement):
    """A doubled buffer changes to its other half."""

    buffer: str


@dataclass(frozen=True)
class Sync(Statement):
    """`after` waits for all that `before` has been given."""

    before: Pipe
    after: Pipe


@dataclass(frozen=True)
class Drain(Statement):
    """The core finishes what it has begun."""


@dataclass(frozen=True)
class Meet(Drain):
    """Every core does, and waits for the others."""


@dataclass(frozen=True)
class MeetVectors(Meet):
    """Between stages. The cube cores go on."""


@dataclass(frozen=True)
class Forget(Statement):
    """The scalar unit drops what it has cached of global memory, since `memory` has changed."""

    memory: str


@dataclass(frozen=True)
class Run(Statement):
    """Runs a stage, by the routine that the host has chosen. It ends with every pipe idle."""

    stage: int


class _Fields(dict[type, tuple[str, ...]]):
    """Of each class, those that may hold parts. A size has none."""

    def __missing__(self, kind: type) -> tuple[str, ...]:
        own = fields(kind) if is_dataclass(kind) and not issubclass(kind, DType | Size) else ()
        return self.setdefault(kind, tuple(each.name for each in own if each.compare))


_FIELDS = _Fields()


def parts_of(whole: object) -> list[object]:
    """Each statement, scalar and size in it, itself first."""
    found: list[object] = []
    _add_parts((whole,), found)
    return found


def _add_parts(items: Iterable[Any], found: list[object]) -> None:
    for item in items:
        if (kind := type(item)) is Size:
            found.append(item)
        elif kind is View or kind is Place:  # most are, and this way is the quickest
            found += item, item.offset
        elif isinstance(item, Statement):
            found += item, *item.parts
        elif names := _FIELDS[kind]:
            found.append(item)
            _add_parts([getattr(item, name) for name in names], found)
        elif isinstance(item, (tuple, list)):
            _add_parts(item, found)


def rebuilt(whole: _Part, change: Callable[[Any], Any]) -> _Part:
    """With `change` applied to each of its parts, from the innermost out."""
    own: Any = whole
    if isinstance(own, tuple):
        items = [rebuilt(item, change) for item in own]
        return whole if all(map(operator.is_, items, own)) else cast(_Part, tuple(items))
    changed = {}
    for name in _FIELDS[type(own)]:
        old = getattr(own, name)
        has_parts = type(old) is tuple or _FIELDS[type(old)]
        if (new := rebuilt(old, change) if has_parts else change(old)) is not old:
            changed[name] = new
    result: _Part = change(replace(own, **changed) if changed else own)
    return result


def statements_in(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, (For, If)):
            yield from statement.inside


def only_stores(statement: Statement) -> bool:
    """Whether it is a branch that does nothing else, as for the one core of a team that stores."""
    return isinstance(statement, If) and all(isinstance(x, Store) for x in statement.body)


def renamed(body: Body, names: dict[str, str]) -> Body:
    changed = {x for x in names if names[x] != x}

    def change(part: object) -> object:
        if isinstance(part, (View, Flip)) and part.buffer in changed:
            return replace(part, buffer=names[part.buffer])
        return part

    def own(statement: Statement) -> Statement:
        if changed.isdisjoint(statement.buffers) and not isinstance(statement, Flip):
            return statement
        if isinstance(statement, (For, If)):
            head = rebuilt(replace(statement, body=()), change)
            return replace(head, body=tuple(map(own, statement.body)))
        return rebuilt(statement, change)

    return tuple(map(own, body))


def fetched_in(body: Sequence[Statement]) -> set[str]:
    """The memories that the scalar unit reaches, and not just copies."""
    parts = parts_of(body)
    copied = {id(x.place) for x in parts if isinstance(x, Copy)}
    return {x.memory for x in parts if isinstance(x, Place) and id(x) not in copied}
