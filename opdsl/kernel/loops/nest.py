"""The loop IR: stages that store elements, over named axes.

An element is a `Node` of a scalar type. It applies one of the IR's pointwise primitives or sources,
or one of those here.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from opdsl.ir.nodes import Node, Obligations, Primitive, TensorType, walk
from opdsl.ir.primitives.elementwise import Cast
from opdsl.ir.primitives.reductions import Order
from opdsl.ir.sizes import ONE, ZERO, Opaque, Shape, Size, ceil_div, product
from opdsl.kernel.loops.indices import axes_in, coefficient, row_major
from opdsl.numerics.dtypes import BOOL, DType

Axes: TypeAlias = tuple[str, ...]
MOST_INTERLEAVED = 8  # values of one store


@dataclass(frozen=True)
class Memory:
    """A row-major tensor in global memory. Those of one name are views of the same bytes."""

    name: str
    dtype: DType
    shape: Shape
    role: Literal["input", "output", "workspace"]

    @functools.cached_property
    def byte_count(self) -> Size:
        *rows, length = self.shape or (ONE,)
        return product(rows) * ceil_div(length * self.dtype.bits, 8)

    @property
    def strides(self) -> Shape:
        """In elements. Below a byte, each row starts a new byte."""
        per_byte = max(1, 8 // self.dtype.bits)
        last = [ceil_div(length, per_byte) * per_byte for length in self.shape[-1:]]
        return row_major([*self.shape[:-1], *last])


@dataclass(frozen=True)
class Access:
    memory: Memory
    address: Size

    def stride(self, symbol: str) -> Size:
        return coefficient(self.address, symbol)

    @property
    def strip(self) -> Opaque | None:
        """The `axis // width` by which a fractal layout jumps from strip to strip."""
        factors = (x for own, _ in self.address.terms for x in own if isinstance(x, Opaque))
        return next((x for x in factors if x.function == "//" and axes_in(x.left)), None)


@dataclass(frozen=True)
class Read(Primitive):
    """Its operands are i32 indices, which its address has as `symbols`. Each is below its limit."""

    name = "read"
    access: Access
    symbols: tuple[str, ...] = ()
    limits: tuple[Size, ...] = ()
    unsure: tuple[Size, ...] = ()  # those that the spec allows to be 0, where it drops the element


@dataclass(frozen=True)
class Position(Primitive):
    """An i32 that is linear in the axes."""

    name = "position"
    index: Size


@dataclass(frozen=True)
class Exactly(Primitive):
    """A cast to a dtype that is known to hold the value."""

    name = "exactly"
    is_pointwise = True
    dtype: DType

    def infer(self, operands: Sequence[TensorType], require: Obligations) -> TensorType:
        return TensorType(self.dtype, operands[0].shape)


@dataclass(frozen=True)
class Repeated(Primitive):
    """Its first operand, which counts as varying along the axes of the second too."""

    name = "repeated"
    is_pointwise = True


@dataclass(frozen=True)
class Reduction(Primitive):
    """Its operand over `axes`, combined in any order by an elementwise operation."""

    name = "reduce"
    operation: str
    axes: Axes


@dataclass(frozen=True)
class Running(Primitive):
    """One result of a scan along `axis`, which starts at its first element.

    `step` combines the earlier values with the later ones, its `Parameter`s in that order.
    """

    name = "scan"
    axis: str
    step: tuple[Node, ...]
    order: Order
    index: int
    is_called: bool = False  # the vendor's library does it


@dataclass(frozen=True)
class Called(Primitive):
    """One result of an API of `target.library`, along `axis`. All but the first are statistics."""

    name = "call"
    api: str
    axis: str
    index: int


@dataclass(frozen=True)
class Scattered(Primitive):
    """Its first operand, with each third one whose second equals `axis`, in order of `sources`."""

    name = "scatter"
    operation: str | None  # that combines the two; without one the last stays
    axis: str
    sources: Axes


@dataclass(frozen=True)
class Sorted(Primitive):
    """Its second operand, from where along `source` its first has the rank `axis`.

    The keys are f32, i32 or i64. Equal ones keep their order, and NaN is above everything.
    """

    name = "sort"
    axis: str
    source: str
    descending: bool


@dataclass(frozen=True)
class Sieved(Primitive):
    """A byte of a `Sieve` whose mask runs along `axis`, and whose table has rows along `source`."""

    name = "sieve"
    axis: str
    source: str
    spares_earlier: bool


@functools.lru_cache(maxsize=1 << 16)
def _own_axes(primitive: Primitive) -> tuple[frozenset[str], frozenset[str]]:
    """Those that it brings in, and those that it binds."""
    match primitive:
        case Read(Access(address=index)) | Position(index):
            return axes_in(index), frozenset()
        case Reduction(axes=axes):
            return frozenset(), frozenset(axes)
        case Running(axis):
            return frozenset([axis]), frozenset()
        case Called(axis=axis, index=1 | 2 | 3):
            return frozenset(), frozenset([axis])
        case Scattered(axis=axis, sources=sources):
            return frozenset([axis]), frozenset(sources)
        case Sorted(axis, source) | Sieved(axis, source):
            return frozenset([axis]), frozenset([source])
    return frozenset(), frozenset()


def bound_axes(node: Node) -> frozenset[str]:
    return _own_axes(node.primitive)[1]


def truth_of(node: Node) -> Node | None:
    """The bool that an element is sorted by, if it is."""
    match node.primitive, node.operands[:1]:
        case Sorted(), (Node(Cast(), (truth,)),) if truth.dtype is BOOL:
            return truth
    return None


def is_place(node: Node, axis: str) -> bool:
    return node.primitive == Position(Size.of(axis))


def takes_a_loop(node: Node) -> bool:
    return isinstance(node.primitive, Reduction | Running | Scattered | Sorted | Sieved)


class FreeAxes(dict[Node, frozenset[str]]):
    """The axes along which each element varies."""

    def __missing__(self, root: Node) -> frozenset[str]:
        for node in walk([root], lambda each: () if each in self else each.operands):
            if node not in self:
                brought, bound = _own_axes(node.primitive)
                self[node] = brought.union(*(self[x] for x in node.operands)) - bound
        return self[root]


@dataclass(frozen=True)
class Store:
    """For each index of `axes`, `values` side by side. Only a tally has an address twice."""

    access: Access
    axes: Axes
    values: tuple[Node, ...]
    operation: str | None = None  # by which a tally combines all that it has for one address

    @functools.cached_property
    def is_pointwise(self) -> bool:
        return not any(map(takes_a_loop, walk(self.values)))


@dataclass(frozen=True, eq=False)
class Stage:
    """Stores that are made together. Each has the `outer` axes, which the cores share out."""

    stores: tuple[Store, ...]
    outer: Axes
    extents: Mapping[str, Size]

    @functools.cached_property
    def elements(self) -> list[Node]:
        return walk(value for store in self.stores for value in store.values)

    @functools.cached_property
    def free(self) -> FreeAxes:
        return FreeAxes()

    @property
    def loads(self) -> list[Read]:
        return [node.primitive for node in self.elements if isinstance(node.primitive, Read)]

    @property
    def accesses(self) -> list[Access]:
        return [*(store.access for store in self.stores), *(read.access for read in self.loads)]

    @property
    def reads(self) -> list[Memory]:
        return list(dict.fromkeys(read.access.memory for read in self.loads))

    @property
    def writes(self) -> list[Memory]:
        return list(dict.fromkeys(store.access.memory for store in self.stores))

    @functools.cached_property
    def axes(self) -> Axes:
        stored = (axis for store in self.stores for axis in store.axes)
        bound = (axis for node in self.elements for axis in sorted(bound_axes(node)))
        return tuple(dict.fromkeys([*stored, *bound]))


@dataclass(frozen=True, eq=False)
class Repeat:
    """Runs `body` with `turn` from 0 to `count`, for as long as `test` leaves `condition` true."""

    turn: str
    count: Size | Memory  # the memory holds an i64
    body: tuple[Step, ...]
    test: tuple[Step, ...] = ()
    condition: Memory | None = None
    twin: str | None = None  # a second name of the turn, for a loop that has joined it

    @property
    def turns(self) -> list[str]:
        return [self.turn, *filter(None, [self.twin])]

    @property
    def reads(self) -> list[Memory]:
        own = [each for each in (self.count, self.condition) if isinstance(each, Memory)]
        return [*own, *(memory for step in self.test + self.body for memory in step.reads)]

    @property
    def writes(self) -> list[Memory]:
        return [memory for step in self.test + self.body for memory in step.writes]


@dataclass(frozen=True, eq=False)
class Check(Repeat):
    """Runs once or never. `turn` is then the i64 that it has written last, or else 0."""


@dataclass(frozen=True)
class Blocks:
    """The turns of a pipeline come in runs of `count`, and each carries totals to the next."""

    count: Size
    hidden: Size | None  # not negative for a turn that may be left out
    carrying: range  # the steps that a run's last turn leaves out. Only it has those after them


@dataclass(frozen=True, eq=False)
class Pipeline(Repeat):
    """Its turns overlap. Each step runs as many turns behind the first as it lags."""

    corner: Mapping[str, Size] = field(default_factory=dict)  # variables that follow from the turn
    lags: tuple[int, ...] = ()
    blocks: Blocks | None = None
    is_relay: Size = ZERO  # 1 if the cores hand over from leg to leg, and never all meet

    @property
    def taken(self) -> str:
        """The variable that counts the turns that are not left out."""
        return f"{self.turn}Taken" if self.blocks else self.turn


def earlier_in_run(turn: str) -> str:
    """The variable that is 0 in the first turn that a run takes."""
    return f"{turn}Earlier"


@dataclass(frozen=True, eq=False)
class Delegated:
    """A step whose arithmetic is someone else's: the vendor's library, or the user's own code."""

    reads: tuple[Memory, ...]
    writes: tuple[Memory, ...]

    def lines(self) -> list[str]:
        """For people."""
        raise NotImplementedError


Step: TypeAlias = Stage | Repeat | Delegated


def leaves_of(steps: Sequence[Step]) -> Iterator[Stage | Delegated]:
    for step in steps:
        yield from leaves_of(step.test + step.body) if isinstance(step, Repeat) else [step]


def names_of(memories: Sequence[Memory]) -> set[str]:
    return {memory.name for memory in memories}


def element(primitive: Primitive, dtype: DType, *operands: Node) -> Node:
    return Node(primitive, operands, TensorType(dtype, ()))
