"""A registered operator's inputs and outputs, which stand for the tensors of all its variants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opdsl.numerics.dtypes import DType
from opdsl.project.variants import Argument, Variant

_MOST_MEMBERS = 256  # that the aclnn interface takes
_GE_NAMES = {
    **{"f64": "DOUBLE", "f32": "FLOAT", "f16": "FLOAT16", "bf16": "BF16", "hif8": "HIFLOAT8"},
    **{"f8e4m3": "FLOAT8_E4M3FN", "f8e5m2": "FLOAT8_E5M2", "f8e8m0": "FLOAT8_E8M0"},
    **{"f4e2m1": "FLOAT4_E2M1", "f4e1m2": "FLOAT4_E1M2", "bool": "BOOL"},
    "u4": "INT4",  # the registry has no unsigned type of this width
}

_ByVariant = Mapping[str, Sequence[Argument]]


def ge_dtype(dtype: DType) -> str:
    integer = f"{'U' if dtype.kind == 'unsigned' else ''}INT{dtype.bits}"
    return "ge::DT_" + _GE_NAMES.get(dtype.name, integer)


class Place(NamedTuple):
    """Of a tensor, among the inputs or the outputs."""

    operand: int
    member: int | None  # if the operand is a list


@dataclass(frozen=True)
class Operand:
    """An input or an output. It is optional if some variant lacks it."""

    name: str
    registered_as: str  # an output that updates an input is registered under that input's name
    by_variant: _ByVariant  # one argument stands for a list of any length
    presence: str
    dtypes: tuple[str, ...]  # one for each column
    formats: tuple[str, ...]

    @property
    def is_list(self) -> bool:
        return self.presence == "DYNAMIC"

    @property
    def is_reported(self) -> bool:
        """Whether the kernel gives its shape."""
        return any(each[0].report for each in self.by_variant.values())


def operands_of(variants: Sequence[Variant]) -> tuple[tuple[Operand, ...], tuple[Operand, ...]]:
    """The inputs, and the outputs."""
    lists = _whole_lists(variants)
    found: dict[tuple[bool, str], dict[str, list[Argument]]] = {}
    for variant in variants:
        for own in variant.arguments:
            name = _list_of(own) if _list_of(own) in lists else own.name
            found.setdefault((own.is_output, name), {}).setdefault(variant.name, []).append(own)
    # A variant that lacks a tensor still needs a dtype and a format for it in its column.
    rows = [
        [_kind(each.get(variant.name, next(iter(each.values())))[0]) for variant in variants]
        for each in found.values()
    ]
    columns = dict.fromkeys(zip(*rows, strict=True))
    inputs = {name: each for (is_output, name), each in found.items() if not is_output}
    sides: tuple[list[Operand], list[Operand]] = [], []
    for ((is_output, name), each), row in zip(
        found.items(), zip(*columns, strict=True), strict=True
    ):
        presence = "OPTIONAL" if len(each) < len(variants) else "REQUIRED"
        replaced = (x for x in inputs if (x in lists) == (name in lists))
        sides[is_output].append(
            Operand(
                name,
                next((x for x in replaced if _updates(each, inputs[x])), name),
                each,
                "DYNAMIC" if name in lists else presence,
                *map(tuple, zip(*row, strict=True)),
            )
        )
    return tuple(sides[0]), tuple(sides[1])


def places(variant: Variant, operands: Sequence[Operand]) -> dict[Place, Argument]:
    return {
        Place(at, member if operand.is_list else None): argument
        for at, operand in enumerate(operands)
        for member, argument in enumerate(operand.by_variant.get(variant.name, ()))
    }


def _whole_lists(variants: Sequence[Variant]) -> set[str]:
    """Those that can be one operand. Its members must be alike, and have known shapes."""
    lists, unfit = set(), set()
    for variant in variants:
        by_list: dict[str, list[Argument]] = {}
        for each in variant.arguments:
            by_list.setdefault(_list_of(each), []).append(each)
        unfit |= {each.name for each in by_list.pop("", ())}
        for name, members in by_list.items():
            lists.add(name)
            are_alike = len(set(map(_kind, members))) == 1
            if not are_alike or len(members) > _MOST_MEMBERS or any(x.report for x in members):
                unfit.add(name)
    return lists - unfit


def _list_of(argument: Argument) -> str:
    return argument.port.member_of[0] if argument.port.member_of else ""


def _kind(argument: Argument) -> tuple[str, str]:
    return ge_dtype(argument.dtype), argument.format.name


def _updates(outputs: _ByVariant, inputs: _ByVariant) -> bool:
    return all(
        [x.in_place_of and x.in_place_of.name for x in own]
        == [x.name for x in inputs.get(variant, ())]
        for variant, own in outputs.items()
    )
