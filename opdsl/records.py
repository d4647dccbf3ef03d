"""Value classes that are cheap to define.

`dataclass(frozen=True)` compiles six methods for each class, and for a small case that takes longer
than the case does. Records share their code, and leave it to mypy to refuse an assignment.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # `typing` has it from Python 3.11

    def dataclass_transform(**_):
        return lambda decorator: decorator


T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type[T]) -> type[T]:
    """A dataclass that compares and hashes by its class and fields. Defaults are plain values."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works out a signature for it
    made: Any = dataclasses.dataclass(init=False, eq=False, repr=False)(cls)
    compared = (field.name for field in dataclasses.fields(made) if field.compare)
    identity = operator.attrgetter("__class__", *compared)
    methods = {
        "__init__": _initialiser(made),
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


def _initialiser(cls: Any) -> FunctionType:
    fields = dataclasses.fields(cls)
    names = tuple(field.name for field in fields)
    code = _storing(len(names)).replace(co_names=names, co_varnames=("self", *names))
    defaults = tuple(f.default for f in fields if f.default is not dataclasses.MISSING)
    function = FunctionType(code, {}, argdefs=defaults)
    function.__qualname__ = f"{cls.__qualname__}.__init__"
    return function


@functools.cache
def _storing(count: int) -> CodeType:
    """Stores `count` arguments as attributes. Renaming them is far cheaper than compiling again."""
    names = [f"field{number}" for number in range(count)]
    body = "; ".join(f"self.{name} = {name}" for name in names) or "pass"
    module = compile(f"def __init__(self, {', '.join(names)}): {body}", "<record>", "exec")
    return next(each for each in module.co_consts if isinstance(each, CodeType))


def reduce_to_fields(value: Any) -> tuple[type, tuple[object, ...]]:
    """For `pickle`, which loads a call of the class faster than it fills in a `__dict__`."""
    return type(value), tuple(getattr(value, field.name) for field in dataclasses.fields(value))


def _spell(value: Any) -> str:
    shown = [f"{f.name}={getattr(value, f.name)!r}" for f in dataclasses.fields(value) if f.repr]
    return f"{type(value).__qualname__}({', '.join(shown)})"
