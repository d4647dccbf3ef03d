"""An operator at one setting of its params, with its dims still symbolic."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from typing import TypeAlias, cast

from opdsl.ir.nodes import Bindings, Node, Phrase, Reversible, TensorType
from opdsl.ir.outlines import flattened
from opdsl.ir.primitives.movement import Slice
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.sizes import ZERO, Size
from opdsl.numerics.dtypes import Array, DType
from opdsl.support.errors import Diagnostic, Span, error
from opdsl.support.limits import MOST_AXES, MOST_ELEMENTS

# The value of a dim, param or attr. A string is a choice, such as `NZ`.
Setting: TypeAlias = bool | int | float | str | DType | tuple["Setting", ...] | None


def spell(setting: object) -> str:
    """A setting as it is written in a spec and after `-D`."""
    if isinstance(setting, Enum):
        return str(setting.value)
    if isinstance(setting, tuple | list):
        return f"[{', '.join(map(spell, setting))}]"
    return str(setting).lower() if isinstance(setting, bool | None) else str(setting)


def spell_given(value: object) -> str:
    """A value from a Python call, as it would be written after `-D`."""
    if isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) in range(1, MOST_AXES):
        return spell([spell_given(item) for item in cast(Iterable[object], value)])
    return spell(getattr(value, "__name__", value))  # `np.float16` is a class


def spell_settings(settings: Mapping[str, Setting]) -> str:
    return ", ".join(f"{name} = {spell(value)}" for name, value in settings.items())


@dataclass(frozen=True)
class Origin:
    """The spec of a case, as its manifest keeps it."""

    name: str
    file_name: str
    text: str
    imports: Mapping[str, str]  # text, by path from the spec's folder


class Role(Enum):
    INPUT = "input"
    OUTPUT = "output"
    EXTRA = "extra"  # a side file


@dataclass(frozen=True)
class Storage:
    """How a logical tensor lies in its file: a chain of reversible steps from `logical`."""

    logical: Node
    steps: tuple[Node, ...]
    description: str

    @property
    def stored(self) -> Node:
        return self.steps[-1] if self.steps else self.logical

    def byte_count(self, bindings: Bindings) -> int:
        return self.stored.dtype.byte_count(bindings.sizes(self.stored.shape))

    def read_back(self, stored: Node) -> Node:
        """The logical tensor, given a node for the stored one."""
        for step in reversed(self.steps):
            stored = cast(Reversible, step.primitive).inverse(step, stored)
        return stored


@dataclass(frozen=True)
class Port:
    """A tensor with a file."""

    role: Role
    name: str
    span: Span
    value: Node  # for an input, how it is generated; the body reads `storage.logical` instead
    storage: Storage
    file: str
    actual: str | None = None  # the file that the user's kernel writes
    updates: str | None = None  # the input that it overwrites in place
    tolerance: Mapping[str, float] | None = None
    member_of: tuple[str, int] | None = None  # its list, and its place there
    length: Node | None = None  # how much of `length_axis` is the result, if that depends on data
    length_axis: int = 0
    length_output: str | None = None  # the output whose value is `length`
    sharers: tuple[tuple[str, Storage], ...] = ()  # all that its file holds, if that is shared
    is_constant: bool = False  # whether a constant golden is meant

    @property
    def type(self) -> TensorType:
        """With the bound in the place of a length that depends on data."""
        return self.storage.logical.type

    @property
    def roots(self) -> tuple[Node, ...]:
        return (self.value, self.length) if self.length else (self.value,)

    def checked_length(self, count: Array, bindings: Bindings) -> int:
        """Given the value of `length`."""
        (bound,) = bindings.sizes([self.type.shape[self.length_axis]])
        if not 0 <= (length := int(count)) <= bound:
            message = f"the length of `{self.name}` is {length}, which is outside 0 to {bound}"
            raise error(message, self.span)
        return length

    def cut_to(self, length: int) -> Port:
        """A port for just the result, once its length is known."""
        axis, bounds, count = self.length_axis, self.type.shape, Size.of(length)
        cut = TensorType(self.type.dtype, (*bounds[:axis], count, *bounds[axis + 1 :]))
        value = Node(Slice(axis, ZERO, count, 1), (self.value,), cut)
        storage = replace(self.storage, logical=Node(Tensor(self.name, cut), (), cut))
        return replace(self, value=value, storage=storage, length=None)

    def offset(self, bindings: Bindings) -> int:
        """Of its first byte in its file."""
        before = itertools.takewhile(lambda sharer: sharer[0] != self.name, self.sharers)
        return sum(storage.byte_count(bindings) for _, storage in before)

    def file_bytes(self, bindings: Bindings) -> int:
        storages = [storage for _, storage in self.sharers] or [self.storage]
        return sum(storage.byte_count(bindings) for storage in storages)

    def trimmed(self, value: Array, count: Array, bindings: Bindings) -> Array:
        """The result, given the values of `roots`."""
        kept = slice(self.checked_length(count, bindings))
        return value[(*[slice(None)] * self.length_axis, kept)]


@dataclass(frozen=True)
class TensorList:
    """A run of a program's ports, which may be empty."""

    role: Role
    start: int
    count: int


class Purpose(IntEnum):
    """What cannot be made unless a requirement holds. A later one binds more users of a spec."""

    INPUTS = 0
    SIDE_FILES = 1
    RESULTS = 2


@dataclass(frozen=True)
class Requirement:
    condition: Node  # a bool scalar, of dims and attrs alone
    message: Phrase
    site: Diagnostic  # where to point when it fails
    purpose: Purpose
    binds_cases: bool = True  # false if only a hole needs it: that a tensor is not empty

    @property
    def binds_kernel(self) -> bool:
        return self.purpose is Purpose.RESULTS


@dataclass(frozen=True)
class SettingFacts:
    """What an op declares of one dim, param or attr. It is the same in all of the op's programs."""

    span: Span
    choices: tuple[Setting, ...]  # a param's domain; empty if that is too large to list
    kind: str  # what follows its colon, without spaces, as in `[int]`; or else empty
    default: tuple[Setting, ...]  # one value; none for a formula, which may follow other settings
    is_shown_by_inputs: bool  # whether a caller's inputs settle this param, by dtype or presence


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    params: Mapping[str, Setting]
    dims: tuple[str, ...]
    attrs: Mapping[str, DType]
    ports: tuple[Port, ...]
    requirements: tuple[Requirement, ...]
    tensor_lists: Mapping[str, TensorList] = field(default_factory=dict)
    outlines: Mapping[str, Setting] = field(default_factory=dict)  # of each list of dims or attrs
    declarations: Mapping[str, SettingFacts] = field(default_factory=dict)

    @property
    def variant(self) -> dict[str, Setting]:
        """What sets it apart from the op's other programs."""
        return {**self.params, **self.outlines}

    def ports_of(self, role: Role) -> list[Port]:
        return [port for port in self.ports if port.role is role]

    @property
    def arguments(self) -> list[Port]:
        """What a kernel takes."""
        return self.ports_of(Role.INPUT) + self.ports_of(Role.OUTPUT)

    def declared(self, role: Role) -> dict[str, Port | tuple[Port, ...]]:
        """The ports by the names and in the order of the spec, with a tuple for a list."""
        found: list[tuple[int, str, Port | tuple[Port, ...]]] = [
            (each.start, name, self.ports[each.start : each.start + each.count])
            for name, each in self.tensor_lists.items()
            if each.role is role
        ]
        singles = ((at, port) for at, port in enumerate(self.ports) if not port.member_of)
        found += [(at, port.name, port) for at, port in singles if port.role is role]
        return {name: ports for _, name, ports in sorted(found, key=lambda each: each[0])}


@dataclass(frozen=True)
class Case:
    """A program with values for its dims and attrs."""

    name: str | None  # None for the defaults, with any changes
    program: Program
    settings: Mapping[str, Setting]
    most_elements: int = MOST_ELEMENTS  # no node has more

    @property
    def bindings(self) -> Bindings:
        flat = flattened(self.settings) if self.program.outlines else self.settings
        return Bindings(
            {name: cast(int, flat[name]) for name in self.program.dims},
            {name: cast(float, flat[name]) for name in self.program.attrs},
        )


def variants_of(cases: Iterable[Case]) -> list[Program]:
    """The programs that `cases` use, each once."""
    return list(dict.fromkeys(case.program for case in cases))
