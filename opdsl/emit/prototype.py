"""A registered operator's one signature, which all of its variants share."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from opdsl.emit import cpp
from opdsl.emit.declarations import Declared
from opdsl.emit.plan import Argument, Plan, Variant
from opdsl.emit.registered_names import RegisteredNames
from opdsl.errors import error
from opdsl.ir.program import Setting, spell
from opdsl.numerics.dtypes import F32, F64, I64, DType

_GE_NAMES = {
    **{"f64": "DOUBLE", "f32": "FLOAT", "f16": "FLOAT16", "bf16": "BF16", "hif8": "HIFLOAT8"},
    **{"f8e4m3": "FLOAT8_E4M3FN", "f8e5m2": "FLOAT8_E5M2", "f8e8m0": "FLOAT8_E8M0"},
    **{"f4e2m1": "FLOAT4_E2M1", "f4e1m2": "FLOAT4_E1M2", "bool": "BOOL"},
    "u4": "INT4",  # the registry has no unsigned type of this width
}


def ge_dtype(dtype: DType) -> str:
    integer = f"{'U' if dtype.kind == 'unsigned' else ''}INT{dtype.bits}"
    return "ge::DT_" + _GE_NAMES.get(dtype.name, integer)


@dataclass(frozen=True)
class Operand:
    """An input or an output. It is optional if some variant lacks it."""

    name: str
    registered_as: str  # an output that updates an input is registered under that input's name
    by_variant: Mapping[str, Argument]
    is_optional: bool
    dtypes: tuple[str, ...]  # one for each column


@dataclass(frozen=True)
class Attr:
    name: str
    kind: str  # the method of `OpAttrDef` that declares it
    source: str  # the dim or param, or the field of an attr
    default: bool | int | float | str | None = None  # without one it is required

    @property
    def stored_as(self) -> str:
        return {"Int": "int64_t", "Float": "float", "Bool": "bool", "String": "char"}[self.kind]


@dataclass(frozen=True)
class Prototype:
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    params: tuple[Attr, ...]  # those that the inputs do not show
    dims: tuple[Attr, ...]  # those that the inputs' shapes do not show
    values: tuple[Attr, ...]

    @property
    def attrs(self) -> tuple[Attr, ...]:
        return self.params + self.dims + self.values

    def shown_dims(self, variant: Variant) -> dict[str, tuple[int, int]]:
        """For each dim that is no attr, the input and the axis to read it from."""
        names = [operand.name for operand in self.inputs]
        return {
            dim: (names.index(tensor), axis)
            for dim, (tensor, axis) in _shown_dims(variant).items()
            if all(dim != attr.source for attr in self.dims)
        }


def prototype_of(plan: Plan) -> Prototype:
    variants = plan.variants
    if wide := [name for v in variants for name, dtype in v.program.attrs.items() if dtype is F64]:
        message = f"the attr `{wide[0]}` is f64, and a registered operator's float attrs are f32"
        raise error(message, hint="declare it f32, or make it an input: `f64[]`")
    inputs, outputs = (_operands(variants, are_outputs) for are_outputs in (False, True))
    if both := {operand.name for operand in inputs} & {operand.name for operand in outputs}:
        message = f"`{min(both)}` is an input in one variant and an output in another"
        raise error(message, hint="a registered operator has one signature; rename one of them")
    names = RegisteredNames(has_one_output=len(outputs) == 1)
    updated = {operand.registered_as for operand in outputs}
    registered: dict[str, str] = {}
    for operand in inputs + outputs:
        if (name := operand.registered_as) not in registered:
            role = "Out" if operand in outputs else "Ref" if name in updated else ""
            registered[name] = names.tensor(name, role + "Optional" * operand.is_optional)

    def attr(name: str, kind: str, source: str, defaults: Sequence[Setting] = ()) -> Attr:
        default = _default(kind, defaults[0]) if defaults else None
        return Attr(names.attr(name, kind), kind, source, default)

    declared = Declared(variants[0].program)
    hidden = [dim for dim in plan.dims if not all(dim in _shown_dims(v) for v in variants)]
    kinds = {"bool": "Bool", "float": "Float"}
    by_field = {field: name for v in variants for name, field in v.attr_fields.items()}
    return Prototype(
        tuple(replace(each, registered_as=registered[each.registered_as]) for each in inputs),
        tuple(replace(each, registered_as=registered[each.registered_as]) for each in outputs),
        params=tuple(
            attr(param, _kind(values), param, _among(values, declared.default(param)))
            for param, values in _open_params(variants, declared).items()
        ),
        dims=tuple(attr(dim, "Int", dim) for dim in hidden),
        values=tuple(
            attr(
                field.removeprefix("attr_"),
                kinds.get(kind, "Int"),
                field,
                declared.default(by_field[field]),
            )
            for field, kind in plan.attr_types.items()
        ),
    )


def _operands(variants: Sequence[Variant], are_outputs: bool) -> tuple[Operand, ...]:
    found: dict[tuple[bool, str], dict[str, Argument]] = {}
    for variant in variants:
        for argument in variant.arguments:
            found.setdefault((argument.is_output, argument.name), {})[variant.name] = argument
    # A variant that lacks a tensor still needs a dtype for it in its column.
    rows = [
        [ge_dtype(each.get(v.name, next(iter(each.values()))).dtype) for v in variants]
        for each in found.values()
    ]
    columns = dict.fromkeys(zip(*rows, strict=True))
    return tuple(
        Operand(name, _registered_as(name, each), each, len(each) < len(variants), dtypes)
        for ((is_output, name), each), dtypes in zip(
            found.items(), zip(*columns, strict=True), strict=True
        )
        if is_output == are_outputs
    )


def _registered_as(name: str, by_variant: Mapping[str, Argument]) -> str:
    names = {a.in_place_of.name if a.in_place_of else name for a in by_variant.values()}
    return names.pop() if len(names) == 1 else name


def _open_params(variants: Sequence[Variant], declared: Declared) -> dict[str, list[Setting]]:
    """Each param that is an attr, with the values that it is known to take."""
    inputs = [[a for a in variant.arguments if not a.is_output] for variant in variants]
    in_spec = {tuple((a.name, a.port.type.dtype) for a in each) for each in inputs}
    in_registry = {tuple((a.name, ge_dtype(a.dtype)) for a in each) for each in inputs}
    are_distinct = len(in_registry) >= len(in_spec)  # i4 and u4 are one type there
    return {
        name: [*declared.choices(name), *(variant.program.params[name] for variant in variants)]
        for name in variants[0].program.params
        if not (are_distinct and declared.is_shown_by_inputs(name))
    }


def _among(values: Sequence[Setting], defaults: Sequence[Setting]) -> Sequence[Setting]:
    """A param's default as the param holds it: `1` is 1.0 among floats."""
    are_floats = all(type(value) is float for value in values)
    return [float(each) if are_floats and type(each) is int else each for each in defaults]


def _default(kind: str, value: Setting) -> bool | int | float | str | None:
    """None for what the attr cannot hold, or the vendor's tools cannot paste into their files."""
    if kind == "String":
        return spell(value) if re.fullmatch(r"[\w.+-]+", spell(value), re.ASCII) else None
    if kind == "Float":
        return float(value) if isinstance(value, int | float) and abs(value) <= F32.max else None
    return cast(int, value) if _kind([value]) == kind else None


def _kind(values: Sequence[Setting]) -> str:
    types = set(map(type, values))
    are_words = all(type(value) is int and abs(value) <= I64.max for value in values)
    return "Bool" if types == {bool} else "Int" if are_words else "String"


def _shown_dims(variant: Variant) -> dict[str, tuple[str, int]]:
    shown: dict[str, tuple[str, int]] = {}
    for argument in (each for each in variant.arguments if not each.is_output):
        for axis, size in enumerate(argument.port.storage.stored.shape):
            if size.dim:
                shown.setdefault(size.dim, (argument.name, axis))
    return shown


def attr_literal(attr: Attr, value: Setting) -> str:
    return cpp.string(spell(value)) if attr.kind == "String" else spell(value)
