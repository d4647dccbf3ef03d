"""What a package's Python knows of each variant."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from opdsl.check.inference import InferringSpec
from opdsl.ir.outlines import mapped
from opdsl.ir.program import Setting, spell
from opdsl.project.plan import Plan
from opdsl.project.pytorch.reading import reading_code
from opdsl.project.pytorch.schema import Parameter, Schema
from opdsl.project.pytorch.spelling import is_native, torch_name
from opdsl.project.variants import Argument, Variant
from opdsl.support.errors import OpdslError


@dataclass(frozen=True)
class Row:
    variant: Variant
    values: dict[Parameter, tuple[object, ...]]  # that it takes; a list of dims or attrs has zeros
    ports: list[dict[str, object]]  # the fields of each, where they are not the usual ones
    reading: str

    def accepted(self, *kinds: str) -> dict[str, tuple[object, ...]]:
        return {each.name: values for each, values in self.values.items() if each.kind in kinds}


def rows_of(spec: InferringSpec, schema: Schema, plan: Plan) -> list[Row]:
    """In the order in which they are tried. What a call leaves open stays near its default."""

    def distance(variant: Variant) -> tuple[bool, int]:
        open_ = [x for x in variant.settings if x in schema.settings and x in spec.inferable]
        return (
            not all(is_native(each.dtype) for each in variant.arguments if not each.is_output),
            sum(not _is_default(spec, variant, name) for name in open_),
        )

    return [
        Row(
            variant,
            {
                each: tuple(dict.fromkeys(_accepted(spec, variant, each, value)))
                for name, value in variant.settings.items()
                if (each := schema.settings.get(name))
            },
            [_port(variant, each) for each in variant.arguments],
            reading_code(spec, schema, variant),
        )
        for variant in sorted(plan.in_order_of_choice, key=distance)
    ]


def _accepted(
    spec: InferringSpec, variant: Variant, parameter: Parameter, value: Setting
) -> Iterator[object]:
    yield parameter.held(value) if parameter.kind == "param" else mapped(value, lambda _: 0)
    if value is None and parameter.item == "str":
        yield spell(value)
    has_formula = parameter.default == (None,) and not parameter.takes_none
    if parameter.is_inferred or (has_formula and _is_default(spec, variant, parameter.name)):
        yield None


def _is_default(spec: InferringSpec, variant: Variant, name: str) -> bool:
    settings = variant.forms[-1].program.variant
    if not spec.signature.named_by_default(name) & {*variant.rule.settings, *variant.members}:
        with contextlib.suppress(OpdslError):
            return spell([spec.signature.default(name, settings)]) == spell([settings[name]])
    return False


def _port(variant: Variant, argument: Argument) -> dict[str, object]:
    port = argument.port
    first = next(each for each in variant.arguments if each.port.length is port.length)
    usual = dict(
        owner=port.member_of[0] if port.member_of and not argument.is_list else None,
        per_byte=8 // argument.dtype.bits if argument.dtype.bits < 8 else None,
        is_output=argument.is_output or None,
        is_list=argument.is_list or None,
        updates=port.updates,
        in_place_of=argument.in_place_of and argument.in_place_of.name,
        length=(port.length_axis, first.name) if port.length else None,
    )
    own = {name: value for name, value in usual.items() if value is not None}
    return {"name": port.name, "dtype": torch_name(argument.dtype), **own}
