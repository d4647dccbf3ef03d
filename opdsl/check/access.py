"""Subscripts and members: `x[1:, 0]`, `names[T]`, `x.shape`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opdsl.check.builder import Builder
from opdsl.check.builtins.indexing import take
from opdsl.check.values import Namespace, Value, describe, expected, is_integer, plain, same, show
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.movement import Slice
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.numerics.dtypes import BOOL, DType
from opdsl.support.errors import Mistake, suggestion, suggestion_or_list

_METHODS = ("sum", "prod", "max", "min", "cumsum", "reshape", "transpose", "swapaxes", "clip")
_AS_FUNCTIONS = {name: f"write `{name}(x, ...)`" for name in _METHODS}
_AS_FUNCTIONS["astype"] = (
    "write `cast(x, f32)`, or for an integer as in NumPy, `cast(x, i32, trunc, saturate = false)`"
)


def members_of(builder: Builder, owner: Value, name: str = "") -> Mapping[str, Value]:
    """One that takes work has its value only if `name` asks for it."""
    match owner:
        case Namespace():
            return owner.members
        case Node(type=tensor):
            return {
                "dtype": tensor.dtype,
                "shape": tuple(map(plain, tensor.shape)),
                "ndim": tensor.rank,
                "size": plain(builder.count(tensor.shape)) if name == "size" else None,
            }
        case DType():
            return {
                "bits": owner.bits,
                **_spellings(owner),
                "min": owner.min,
                "max": owner.max,
                "is_float": owner.is_float,
                "is_integer": owner.is_integer,
                "is_signed": owner.min < 0,
            }
    return {}


def member(builder: Builder, owner: Value, name: str) -> Value:
    members = members_of(builder, owner, name)
    if name not in members:
        hint = (suggestion if isinstance(owner, Namespace) else suggestion_or_list)(name, members)
        if isinstance(owner, Node):
            backwards = list(reversed(range(owner.type.rank)))
            hints = _AS_FUNCTIONS | {"T": f"write `transpose(x, {backwards})`"}
            hint = hints.get(name, hint)
        raise Mistake(f"{describe(owner)} has no `.{name}`", hint)
    return members[name]


def _spellings(dtype: DType) -> dict[str, str]:
    """The ways in which test suites name a dtype in their case folders."""
    numpy = dtype.name if dtype is BOOL else dtype.aliases[0]
    return {
        "cpp": dtype.cpp,
        "stem": dtype.cpp.removesuffix("_t"),
        "numpy": numpy,
        "fp": numpy.replace("bfloat", "bf").replace("hifloat", "hif").replace("float", "fp"),
    }


def subscript(builder: Builder, owner: Value, subscripts: Sequence[Value]) -> Value:
    match owner, *subscripts:
        case Node() as tensor, *_:
            return _tensor_part(builder, tensor, subscripts)
        case dict(entries), key:
            for known, value in entries.items():
                if same(known, key):
                    return builder.chosen(value)
            raise Mistake(f"the map has no key {describe(key)}", f"it has {show(tuple(entries))}")
        case tuple(items), slice() as part:
            bounds = (part.start, part.stop, part.step)
            if part.step == 0 or not all(bound is None or is_integer(bound) for bound in bounds):
                raise Mistake("a list is sliced by plain whole numbers, with a step other than 0")
            return items[part]
        case tuple(items), index if is_integer(index):
            if not -len(items) <= index < len(items):
                raise Mistake(f"{show(items)} has no item {index}")
            return items[index]
        case tuple() | dict(), *_:
            raise Mistake(f"{describe(owner)} takes one index, known at compile time")
    raise expected("a tensor, a list or a map before `[`", owner)


def _tensor_part(builder: Builder, x: Node, subscripts: Sequence[Value]) -> Node:
    named = sum(item is not None and item is not ... for item in subscripts)
    if named > x.type.rank:
        raise Mistake(f"{x.type} has {x.type.rank} axes, not {named}")
    dots = [at for at, item in enumerate(subscripts) if item is ...] or [len(subscripts)]
    if len(dots) > 1:
        raise Mistake("a subscript has one `...` at most")
    skipped = [slice(None)] * (x.type.rank - named)
    if sum(isinstance(item, Node | tuple) for item in subscripts) > 1:
        raise Mistake("a subscript has one tensor or list at most", "`take_along` pairs indices up")
    shape: list[Size] = []
    axis = 0
    listed = None
    for item in [*subscripts[: dots[0]], *skipped, *subscripts[dots[0] + 1 :]]:
        if item is None:
            shape.append(ONE)
            continue
        extent = x.shape[axis]
        if isinstance(item, slice):
            part = _slice(builder, axis, item, extent)
            shape.append(part.count)
        elif isinstance(item, Node | tuple):
            part, listed = Slice(axis, ZERO, extent, 1), (item, len(shape))
            shape.append(extent)
        else:
            part = Slice(axis, _position(builder, item, extent), ONE, 1)
        if part != Slice(axis, ZERO, extent, 1):
            x = builder.apply(part, x)
        axis += 1
    x = builder.reshaped(x, tuple(shape))
    return take(builder, x, *listed) if listed else x


def _position(builder: Builder, index: Value, extent: Size) -> Size:
    """An index that is written with a minus sign, as in `-1` or `-K`, counts from the end."""
    if isinstance(index, Node):
        hint = "indices come from dims and params; `where` selects by value"
        raise expected("an index", index, hint)
    size = builder.size(index)
    return extent + size if size != ZERO and ZERO.is_at_least(size) else size


def _slice(builder: Builder, axis: int, part: slice, extent: Size) -> Slice:
    step = 1 if part.step is None else part.step
    if not is_integer(step) or step == 0:
        raise expected("a constant step other than 0", step)
    first, last = (ZERO, extent) if step > 0 else (extent - 1, -ONE)
    start = first if part.start is None else _position(builder, part.start, extent)
    stop = last if part.stop is None else _position(builder, part.stop, extent)
    distance = stop - start if step > 0 else start - stop
    return Slice(axis, start, (distance + abs(step) - 1) // abs(step), step)
