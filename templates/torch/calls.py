"""Which variant takes a call, and with which dims. Any size here may be symbolic."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple


class Refusal(Exception):
    """Why the operator cannot take a call."""


class Misfit(Exception):
    """The call is for another variant. Any text says why."""


class Port(NamedTuple):
    """A tensor that a kernel takes."""

    name: str
    dtype: str
    owner: str | None = None  # the list of a fixed length that it is in
    per_byte: int = 1  # values that share a byte along the last axis
    is_output: bool = False
    is_list: bool = False  # it stands for each member of a list of any length
    updates: str | None = None  # the port of an input
    in_place_of: str | None = None  # the same, if the kernel can write where it reads
    length: tuple[int, str] | None = None  # its axis that depends on data, and the first such port

    @property
    def argument(self):
        return self.owner or self.name

    def unpacked(self, shape):
        return [*shape[:-1], *(size * self.per_byte for size in shape[-1:])]

    def packed(self, shape):
        if self.per_byte == 1:
            return list(shape)
        return [*shape[:-1], *((size + self.per_byte - 1) // self.per_byte for size in shape[-1:])]


class Call:
    """A call as one variant sees it. For lists of any length, there is one for each member."""

    def __init__(self, shapes, settings):
        self._shapes, self._settings = shapes, {}
        for name, value in settings.items():
            self._note(name, value)

    def _note(self, name, value):
        self._settings[name] = value
        for place, item in enumerate(value if isinstance(value, tuple) else ()):
            self._note(f"{name}_{place}", item)

    def has(self, name):
        return self._settings.get(name) is not None

    def given(self, name, otherwise):
        return self._settings[name] if self.has(name) else otherwise()

    def required(self, name, setting):
        if not self.has(name):
            raise Refusal(f"the tensors do not settle `{setting}`; give it")
        return self._settings[name]

    def derive(self, *rules):
        """A rule is a dim, the dims that it follows from, and a function of those."""
        for name, sources, formula in rules * len(rules):  # one may wait for another
            if not self.has(name) and all(map(self.has, sources)):
                self._settings[name] = formula(*map(self._settings.get, sources))

    def takes(self, condition):
        if not condition:
            raise Misfit

    def takes_rank(self, tensor, rank):
        if len(self._shapes[tensor]) != rank:
            raise Misfit(f"`{tensor}` has rank {len(self._shapes[tensor])}, not {rank}")

    def size(self, tensor, axis):
        self.takes(0 <= axis < len(self._shapes[tensor]))
        return self._shapes[tensor][axis]

    def sizes(self, tensor, before, after):
        shape = self._shapes[tensor]
        if before + after > len(shape):
            raise Misfit(f"`{tensor}` has rank {len(shape)}, not {before + after} or more")
        return tuple(shape[before : len(shape) - after])


@dataclass(frozen=True)
class Variant:
    key: int
    read: Callable  # of a `Call`: the settings for the host, and a function for the shapes
    params: dict  # the values that it takes of each
    ports: tuple[Port, ...]
    outlines: dict = field(default_factory=dict)  # the same for lists, with 0 for each item
    members: tuple[str, ...] = ()  # the settings with an item for each member
    has_workspace: bool = False

    def read_all(self, types, settings):
        """`types` has the dtype and the shape of each tensor, in a list for each input."""
        for name, taken in self.params.items():
            if repr(settings[name]) not in map(repr, taken):
                raise Misfit
        if any(outline(settings[name]) not in taken for name, taken in self.outlines.items()):
            raise Misfit
        inputs = [port for port in self.ports if not port.is_output]
        arguments = [port.argument for port in inputs]
        if types.keys() != set(arguments):
            raise Misfit
        for port in inputs:
            is_counted = port.is_list or len(types[port.argument]) == arguments.count(port.argument)
            if not is_counted:
                raise Misfit
        for member in range(self._count(types, settings)):
            found = self.inputs_of(types, member)
            if any(dtype != port.dtype for port, (dtype, _) in found):
                raise Misfit
            own = {x: (settings[x][member],) for x in self.members if settings.get(x) is not None}
            shapes = {port.name: port.unpacked(shape) for port, (_, shape) in found}
            yield self.read(Call(shapes, settings | own))

    def inputs_of(self, lists, member):
        """Each input's port, with its entry in `lists`."""
        unread = {name: iter(entries) for name, entries in lists.items()}
        return [
            (port, lists[port.name][member] if port.is_list else next(unread[port.argument]))
            for port in self.ports
            if not port.is_output
        ]

    def by_port(self, lists):
        """For each input's port, all of its entries in `lists`."""
        found = self.inputs_of(lists, 0)
        return {port.name: lists[port.name] if port.is_list else [first] for port, first in found}

    def _count(self, types, settings):
        lists = {x.name: types[x.name] for x in self.ports if x.is_list and not x.is_output}
        lists |= {name: settings[name] for name in self.members if settings.get(name) is not None}
        if len(counts := set(map(len, lists.values()))) > 1:
            lengths = ", ".join(f"`{name}` has {len(items)}" for name, items in lists.items())
            raise Refusal(f"the lists must be equally long, but {lengths}")
        if self.members and not counts:
            raise Refusal(f"the tensors do not settle `{self.members[0]}`; give it")
        return counts.pop() if counts else 1


def outline(value):
    """Of dims and attrs, only the lengths of lists select code."""
    return tuple(map(outline, value)) if isinstance(value, tuple) else None if value is None else 0


def floor_div(left, right):
    """As on the host, whose checks then say what is wrong with a divisor of 0."""
    return 0 if right == 0 else left // right


def floor_mod(left, right):
    return 0 if right == 0 else left % right


def stretched(left, right):
    return right if left == 1 else left


def columns(shapes, start, stop, longest_of):
    """The sizes of all `shapes`, lined up at their ends, on each axis that `longest_of` has."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return list(zip(*padded, strict=True))[max(start, rank - max(map(len, longest_of))) : stop]


def reduced(shape, axes, left):
    """With the sizes `left` in the place of each of the axes."""
    gone = {axis % max(len(shape), 1) for axis in axes}
    return [each for axis, size in enumerate(shape) for each in (left if axis in gone else [size])]
