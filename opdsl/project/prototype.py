"""A registered operator's one signature, which all of its variants share."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from opdsl.ir.outlines import depth_of, flattened
from opdsl.ir.program import Setting, SettingFacts, spell
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.target import cpp
from opdsl.numerics.dtypes import F32, F64, I64, DType
from opdsl.project import shown
from opdsl.project.folding.rules import MOST_RANK
from opdsl.project.formats import ND
from opdsl.project.operands import Operand, Place, ge_dtype, operands_of, places
from opdsl.project.plan import Plan
from opdsl.project.registered_names import RegisteredNames
from opdsl.project.variants import Variant
from opdsl.support.errors import error

_KINDS = {"bool": "Bool", "float": "Float"}  # by C++ type; the others are `Int`


@dataclass(frozen=True)
class Attr:
    name: str
    kind: str  # the method of `OpAttrDef` that declares it
    source: str  # the dim, param or list, or the field of an attr
    setting: str  # its name in the spec
    default: Setting = None  # without one it is required

    @property
    def is_list(self) -> bool:
        return self.kind.startswith("List")

    @property
    def stored_as(self) -> str:
        """Of a list, its items."""
        types = {"Int": "int64_t", "Float": "float", "Bool": "bool", "String": "char"}
        return types[self.kind.removeprefix("List")]


@dataclass(frozen=True)
class Prototype:
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    params: tuple[Attr, ...]  # those that the inputs do not show
    dims: tuple[Attr, ...]  # those that the inputs' shapes do not show
    values: tuple[Attr, ...]
    lists: tuple[Attr, ...]  # of attrs, and of dims that the inputs' shapes do not all show

    @property
    def attrs(self) -> tuple[Attr, ...]:
        return self.params + self.dims + self.values + self.lists

    @property
    def has_formats(self) -> bool:
        return any(name != ND for each in self.inputs + self.outputs for name in each.formats)

    @property
    def has_lists(self) -> bool:
        return any(each.is_list for each in self.inputs + self.outputs)

    @property
    def reported(self) -> list[Operand]:
        return [operand for operand in self.outputs if operand.is_reported]

    def shown_dims(self, variant: Variant) -> dict[str, tuple[Place, Size]]:
        """For each dim that is no attr, the input and the axis to read it from."""
        where = self._inputs_of(variant)
        in_attrs = {*(attr.source for attr in self.dims), *self.items(variant)}
        return {
            dim: (where[tensor], axis)
            for dim, (tensor, axis) in shown.shown_dims(variant).items()
            if dim not in in_attrs
        }

    def shown_lists(self, variant: Variant) -> dict[str, tuple[Place, Size, Size]]:
        """For each folded list that is no attr, the input and its other axes before and after."""
        where = self._inputs_of(variant)
        found = shown.shown_lists(variant, [attr.source for attr in self.lists])
        return {name: (where[x], before, after) for name, (x, before, after) in found.items()}

    def _inputs_of(self, variant: Variant) -> dict[str, Place]:
        return {each.name: place for place, each in places(variant, self.inputs).items()}

    def items(self, variant: Variant) -> dict[str, tuple[Attr, int]]:
        """For each dim or attr in one of `lists`, that list and its place there."""
        return {
            item: (attr, place)
            for attr in self.lists
            for place, item in enumerate(flattened({attr.source: _outline(variant, attr.source)}))
        }

    def ranks(self, variant: Variant) -> dict[Place, int]:
        """By the input's place, where ranks may tell variants apart."""
        where = self._inputs_of(variant)
        ranks = {where[name]: rank for name, rank in shown.fixed_ranks(variant).items()}
        return ranks if variant.program.outlines else {}


def prototype_of(plan: Plan) -> Prototype:
    variants = plan.variants
    if wide := [name for v in variants for name, dtype in v.program.attrs.items() if dtype is F64]:
        message = f"the attr `{wide[0]}` is f64, and a registered operator's float attrs are f32"
        raise error(message, hint="declare it f32, or make it an input: `f64[]`")
    inputs, outputs = operands_of(variants)
    if both := {operand.name for operand in inputs} & {operand.name for operand in outputs}:
        message = f"`{min(both)}` is an input in one variant and an output in another"
        raise error(message, hint="a registered operator has one signature; rename one of them")
    for operand in outputs:
        _check_reports(operand)
    names = RegisteredNames(has_one_output=len(outputs) == 1)
    updated = {operand.registered_as for operand in outputs}
    registered: dict[str, str] = {}
    for operand in inputs + outputs:
        if (name := operand.registered_as) not in registered:
            role = "Out" if operand in outputs else "Ref" if name in updated else ""
            registered[name] = names.tensor(
                name, role + "Optional" * (operand.presence == "OPTIONAL")
            )

    def attr(name: str, kind: str, source: str, defaults: Sequence[Setting] = ()) -> Attr:
        default = _default(kind, defaults[0]) if defaults else None
        return Attr(names.attr(name, kind), kind, source, by_field.get(source, source), default)

    declared = variants[0].program.declarations
    listed = {item for variant in variants for item in flattened(variant.program.outlines)}
    unshown = {dim for v in variants for dim in v.program.dims if dim not in shown.shown_dims(v)}
    hidden = [dim for dim in plan.dims if dim in unshown - listed]
    by_field = {field: name for v in variants for name, field in v.attr_fields.items()}
    prototype = Prototype(
        tuple(replace(each, registered_as=registered[each.registered_as]) for each in inputs),
        tuple(replace(each, registered_as=registered[each.registered_as]) for each in outputs),
        params=tuple(
            attr(
                param,
                _param_kind(values, declared[param].kind),
                param,
                _among(values, declared[param].default),
            )
            for param, values in _open_params(variants, declared).items()
        ),
        dims=tuple(attr(dim, "Int", dim) for dim in hidden),
        values=tuple(
            attr(
                field.removeprefix("attr_"),
                _KINDS.get(kind, "Int"),
                field,
                declared[by_field[field]].default,
            )
            for field, kind in plan.attr_types.items()
            if by_field[field] not in listed
        ),
        lists=tuple(
            attr(name, kind, name, declared[name].default if is_attr else ())
            for name, (kind, is_attr) in _list_kinds(variants, unshown, declared).items()
        ),
    )
    _check_distinct(prototype, variants)
    return prototype


def _check_reports(output: Operand) -> None:
    for (argument,) in output.by_variant.values() if output.is_reported else ():
        if (
            output.presence != "REQUIRED"
            or not argument.report
            or argument.port.type.rank > MOST_RANK
        ):
            raise error(
                f"the length of `{output.name}` depends on data, so a registered operator needs it "
                f"to do so in every variant, with {MOST_RANK} axes at most",
                argument.port.span,
                "select other cases with -D or --case, or use --style direct",
            )
        if set(argument.port.type.shape[: argument.port.length_axis]) - {ONE}:
            raise error(
                f"the length of `{output.name}` depends on data, and is not that of its first "
                "axis, so its rows would not lie together as a registered operator's must",
                argument.port.span,
                "put that axis first, or use --style direct or torch",
            )


def _outline(variant: Variant, name: str) -> Setting:
    """A list that is `none` is registered as an empty one."""
    return variant.program.outlines.get(name) or ()


def _list_kinds(
    variants: Sequence[Variant], unshown: set[str], declared: Mapping[str, SettingFacts]
) -> dict[str, tuple[str, bool]]:
    """Of each list that a caller passes, with whether it is a list of attrs."""
    found = {}
    for name in variants[0].forms[0].program.outlines:
        is_passed = any(
            {name, f"{name}_0"} & {*v.rule.lists} - {*shown.shown_lists(v)} for v in variants
        )
        items = [
            (v.program, item) for v in variants for item in flattened({name: _outline(v, name)})
        ]
        dtypes = {program.attrs[item] for program, item in items if item in program.attrs}
        if not (dtypes or is_passed or unshown.intersection(item for _, item in items)):
            continue
        kinds = {_KINDS.get(cpp.scalar(dtype), "Int") for dtype in dtypes} or {"Int"}
        if len(kinds) > 1 or any(
            depth_of(v.forms[-1].program.outlines[name]) > 1 for v in variants
        ):
            what = "has items of several types" if len(kinds) > 1 else "is a list of lists"
            message = f"`{name}` {what}, which cannot be a registered operator's attr yet"
            raise error(message, declared[name].span, "`emit --style direct` takes it")
        found[name] = f"List{kinds.pop()}", bool(dtypes)
    return found


def _check_distinct(prototype: Prototype, variants: Sequence[Variant]) -> None:
    """What the host sees must settle the lists, and even without ranks the outputs' dtypes."""
    has_list_params = any(attr.is_list for attr in prototype.params)

    def tensors(variant: Variant, are_outputs: bool) -> list[tuple[str, DType]]:
        return [(x.name, x.dtype) for x in variant.arguments if x.is_output == are_outputs]

    def seen(variant: Variant) -> dict[Any, object]:
        settings = variant.settings
        params = {
            x: attr_literal(x, settings[x.source]) for x in prototype.params if x.source in settings
        }
        lengths = {x: _outline(variant, x.source) for x in prototype.lists if x.source in settings}
        return {"inputs": tensors(variant, False), **params, **lengths}

    listed = [
        v for v in variants if v.program.tensor_lists or v.program.outlines or has_list_params
    ]
    for (one, its), (other, theirs) in itertools.combinations(
        zip(listed, map(seen, listed), strict=True), 2
    ):
        if _agree(its, theirs) and (
            tensors(one, True) != tensors(other, True)
            or (
                _agree(prototype.ranks(one), prototype.ranks(other))
                and not _agree(one.settings, other.settings)
            )
        ):
            raise error(
                f"a registered operator could not tell {one.params} from {other.params}",
                hint="select one of them with -D or --case",
            )


def _agree(one: Mapping[Any, object], other: Mapping[Any, object]) -> bool:
    return all(one[key] == other[key] for key in one.keys() & other.keys())


def _open_params(
    variants: Sequence[Variant], declared: Mapping[str, SettingFacts]
) -> dict[str, list[Setting]]:
    """Each param that is an attr, with the values that it is known to take."""
    inputs = [[a for a in variant.arguments if not a.is_output] for variant in variants]
    in_spec = {tuple((a.name, a.port.type.dtype) for a in each) for each in inputs}
    in_registry = {tuple((a.name, ge_dtype(a.dtype)) for a in each) for each in inputs}
    are_distinct = len(in_registry) >= len(in_spec)  # i4 and u4 are one type there
    return {
        name: [*declared[name].choices, *(variant.program.params[name] for variant in variants)]
        for name in variants[0].program.params
        if not (are_distinct and declared[name].is_shown_by_inputs)
    }


def _among(values: Sequence[Setting], defaults: Sequence[Setting]) -> Sequence[Setting]:
    """A param's default as the param holds it: `1` is 1.0 among floats."""
    are_floats = all(type(value) is float for value in values)
    return [float(each) if are_floats and type(each) is int else each for each in defaults]


def _default(kind: str, value: Setting) -> Setting:
    """None for what the attr cannot hold, or the vendor's tools cannot paste into their files."""
    if kind.startswith("List"):
        given = value if isinstance(value, tuple) else ()
        items = tuple(_default(kind.removeprefix("List"), item) for item in given)
        return None if None in items else items
    if kind == "String":
        return spell(value) if re.fullmatch(r"[\w.+-]+", spell(value), re.ASCII) else None
    if kind == "Float":
        return float(value) if isinstance(value, int | float) and abs(value) <= F32.max else None
    return cast(int, value) if _kind([value]) == kind else None


def _param_kind(values: Sequence[Setting], written: str) -> str:
    lists = [value for value in values if isinstance(value, tuple)]
    are_whole = all(_kind(each) == "Int" for each in lists)
    is_list = written == "[int]" or (lists and not written)
    return "ListInt" if is_list and are_whole else _kind(values)


def _kind(values: Sequence[Setting]) -> str:
    types = set(map(type, values))
    are_words = all(type(value) is int and abs(value) <= I64.max for value in values)
    return "Bool" if types == {bool} else "Int" if are_words else "String"


def attr_literal(attr: Attr, value: Setting) -> str:
    if attr.is_list:
        return f"{{{spell(value or ())[1:-1]}}}"
    return cpp.string(spell(value)) if attr.kind == "String" else spell(value)
