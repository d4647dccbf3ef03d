"""A registered operator's one signature, which all of its variants share."""

from __future__ import annotations

import keyword
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opdsl.emit import cpp
from opdsl.emit.plan import Argument, Plan, Variant
from opdsl.errors import error
from opdsl.ir.program import Setting, spell
from opdsl.numerics.dtypes import DType

_GE_NAMES = {
    **{"f64": "DOUBLE", "f32": "FLOAT", "f16": "FLOAT16", "bf16": "BF16", "hif8": "HIFLOAT8"},
    **{"f8e4m3": "FLOAT8_E4M3FN", "f8e5m2": "FLOAT8_E5M2", "f8e8m0": "FLOAT8_E8M0"},
    **{"f4e2m1": "FLOAT4_E2M1", "f4e1m2": "FLOAT4_E1M2", "bool": "BOOL"},
    "u4": "INT4",  # the registry has no unsigned type of this width
}

_RESERVED = """
    alignas alignof asm auto bool case catch char const constexpr decltype default delete do double
    enum explicit export extern false float friend goto inline int long mutable namespace new
    noexcept nullptr operator private protected public register short signed sizeof static struct
    switch template this throw true typedef typeid typename union unsigned using virtual void
    volatile xor executor workspace tiling stream
""".split()  # noqa: SIM905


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

    @property
    def stored_as(self) -> str:
        return {"Int": "int64_t", "Float": "float", "Bool": "bool", "String": "char"}[self.kind]


@dataclass(frozen=True)
class Prototype:
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    params: tuple[Attr, ...]  # those that the inputs' dtypes do not settle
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
    inputs, outputs = (_operands(variants, are_outputs) for are_outputs in (False, True))
    kinds = {"bool": "Bool", "float": "Float", "double": "Float"}
    wanted = [
        *((name, _kind(values), name) for name, values in _open_params(variants).items()),
        *((d, "Int", d) for d in plan.dims if not all(d in _shown_dims(v) for v in variants)),
        *((f.removeprefix("attr_"), kinds.get(t, "Int"), f) for f, t in plan.attr_types.items()),
    ]
    attrs = [Attr(_unreserved(name), kind, source) for name, kind, source in wanted]
    if both := {operand.name for operand in inputs} & {operand.name for operand in outputs}:
        message = f"`{min(both)}` is an input in one variant and an output in another"
        raise error(message, hint="a registered operator has one signature; rename one of them")
    return Prototype(
        inputs,
        outputs,
        params=tuple(attr for attr in attrs if attr.source in variants[0].program.params),
        dims=tuple(attr for attr in attrs if attr.source in plan.dims),
        values=tuple(attr for attr in attrs if attr.source in plan.attr_types),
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
    return _unreserved(names.pop() if len(names) == 1 else name)


def _unreserved(name: str) -> str:
    """The vendor's build pastes registered names into the C++ and Python that it generates."""
    return f"{name}_" if keyword.iskeyword(name) or name in _RESERVED else name


def _open_params(variants: Sequence[Variant]) -> dict[str, list[Setting]]:
    signatures = [
        tuple((a.name, a.dtype) for a in variant.arguments if not a.is_output)
        for variant in variants
    ]
    values = {n: [v.program.params[n] for v in variants] for n in variants[0].program.params}
    return {
        name: each
        for name, each in values.items()
        if len(set(zip(signatures, map(spell, each), strict=True))) > len(set(signatures))
    }


def _kind(values: Sequence[Setting]) -> str:
    types = set(map(type, values))
    return "Bool" if types == {bool} else "Int" if types == {int} else "String"


def _shown_dims(variant: Variant) -> dict[str, tuple[str, int]]:
    shown: dict[str, tuple[str, int]] = {}
    for argument in (each for each in variant.arguments if not each.is_output):
        for axis, size in enumerate(argument.port.storage.stored.shape):
            if size.dim:
                shown.setdefault(size.dim, (argument.name, axis))
    return shown


def attr_literal(attr: Attr, value: Setting) -> str:
    return cpp.string(spell(value)) if attr.kind == "String" else spell(value)
