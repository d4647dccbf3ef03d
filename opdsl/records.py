"""Value classes that are cheap to define.

`dataclass(frozen=True)` compiles six methods for each class, and for a small case that takes longer
than the case does. A record compiles one, and leaves it to mypy to refuse an assignment.
"""

from __future__ import annotations

import dataclasses
import operator
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # `typing` has it from Python 3.11

    def dataclass_transform(**_):
        return lambda decorator: decorator


T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type[T]) -> type[T]:
    """A dataclass that compares and hashes by its class and fields."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works out a signature for it
    made: Any = dataclasses.dataclass(eq=False, repr=False)(cls)
    compared = (field.name for field in dataclasses.fields(made) if field.compare)
    identity = operator.attrgetter("__class__", *compared)
    methods = {
        "__eq__": lambda self, other: (
            type(other) is type(self) and identity(self) == identity(other)
        ),
        "__hash__": lambda self: hash(identity(self)),
        "__repr__": _spell,
        "__reduce__": reduce_to_fields,
    }
    for name, method in methods.items():
        if not vars(cls).get(name):
            setattr(cls, name, method)
    return cls


def reduce_to_fields(value: Any) -> tuple[type, tuple[object, ...]]:
    """For `pickle`, which loads a call of the class faster than it fills in a `__dict__`."""
    return type(value), tuple(getattr(value, field.name) for field in dataclasses.fields(value))


def _spell(value: Any) -> str:
    shown = [f"{f.name}={getattr(value, f.name)!r}" for f in dataclasses.fields(value) if f.repr]
    return f"{type(value).__qualname__}({', '.join(shown)})"
