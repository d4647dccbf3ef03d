"""What a fused kernel loads, holds and stores, and in which passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opdsl.emit.fused.elements import Access, Form
from opdsl.emit.fused.nest import Nest
from opdsl.emit.fused.schedule import Schedule
from opdsl.emit.fused.selection import Value
from opdsl.kernel.ascendc import cpp
from opdsl.numerics.dtypes import DType


@dataclass(frozen=True)
class Buffer:
    """A member of one of the kernel's structs of buffers."""

    member: str
    form: Form
    bits: int
    type: str | None = None


@dataclass(frozen=True, kw_only=True)
class Stream(Buffer):
    """A buffer that is loaded or stored."""

    name: str
    tensor: str
    window: str
    condition: str  # on the tile, for the copy to take place


class Streams:
    def __init__(
        self,
        nest: Nest,
        schedule: Schedule,
        results: Mapping[Value, Access],
        type_of: Callable[[DType], str],
    ) -> None:
        loads = {value: value.access for value in schedule.values if value.access}
        self.held_values = {v: access for v, access in loads.items() if nest.is_held(access)}
        self.accesses = {**loads, **results}
        names = cpp.distinct([access.tensor for access in self.accesses.values()])
        streams = {
            value: Stream(
                member=f"{name}Local",
                form=nest.form(access),
                bits=value.bits,
                type=type_of(value.dtype),
                name=name,
                tensor=access.tensor,
                window=nest.window(access),
                condition=_store_condition(schedule, value)
                if value in results
                else _load_condition(schedule, value),
            )
            for (value, access), name in zip(self.accesses.items(), names, strict=True)
        }
        held = self.held_values
        self.inputs = tuple(streams[value] for value in loads if value not in held)
        self.held = tuple(streams[value] for value in held)
        self.outputs = tuple(streams[value] for value in results)
        moves = {(bool(a.width), *(x.moves(a) for x in nest.loops)): v for v, a in held.items()}
        self.held_keys = tuple(streams[value] for value in moves.values())
        self.held_moves = any(loop.moves(a) for loop in nest.loops for a in held.values())
        # The struct that each value is a member of, and its name.
        self.places = {
            value: ("out" if value in results else "held" if value in held else "in", stream.name)
            for value, stream in streams.items()
        }


def _load_condition(schedule: Schedule, loaded: Value) -> str:
    """The passes in which a call reads it. Empty for all of them."""

    def is_read(statements: Iterable[Sequence[Value]]) -> bool:
        return any(loaded in value.sources for statement in statements for value in statement)

    tests: list[str] = []
    for number, section in enumerate(schedule.sections):
        if is_read(section.shared):
            return "" if len(tests) == number else " || ".join([*tests, f"tile.Reaches({number})"])
        tests += [f"tile.InPass({number})"] if is_read(section.reducing) else []
    return " || ".join(tests)


def _store_condition(schedule: Schedule, stored: Value) -> str:
    last_pass = len(schedule.sections) - 1
    tests = [f"tile.InPass({last_pass})"] if last_pass else []
    return " && ".join(tests if stored.form is Form.TILE else [*tests, "tile.col == 0"])
