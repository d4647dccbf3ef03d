"""An op's signature in PyTorch. It follows from the spec's text, whichever variants are built."""

from __future__ import annotations

import contextlib
import functools
import keyword
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opdsl.check.domains import Domain, unlisted
from opdsl.check.inference import InferringSpec
from opdsl.check.setting_facts import setting_facts
from opdsl.check.settings import Declared
from opdsl.ir.program import Setting, SettingFacts, spell
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, I64, DType
from opdsl.project.pytorch.spelling import is_native, torch_name
from opdsl.support.errors import OpdslError
from opdsl.support.names import distinct
from opdsl.syntax import tree

# The words of PyTorch's parser of schemas, beside those of Python.
_RESERVED = {*keyword.kwlist, "NoneType", "Ellipsis", "inf", "nan", "infinity", "self"}
_TAKEN_BY_NAMESPACES = {"name"}
_CONVERSIONS: dict[str, Callable[[Any], object]] = {"float": float, "bool": bool, "str": spell}
_PLAIN_TYPES: dict[type | None, str] = {int: "int", float: "float", str: "str"}


@dataclass(frozen=True)
class Parameter:
    name: str  # in the spec
    kind: str  # "input", "dim", "param", "attr" or "device"
    item: str  # its type in the schema, without brackets
    depth: int = 0  # of its lists
    default: tuple[object, ...] = ()  # one value, or none if it is required
    takes_none: bool = False  # whether None is a value, and does not ask for the default
    is_inferred: bool = False  # whether the inputs may settle it
    is_by_name: bool = False
    is_mutated: bool = False
    called: str = ""  # in Python

    def held(self, value: Setting) -> object:
        """A value of the spec, as the package sees it in a call."""
        if value is None or isinstance(value, tuple):
            return value and tuple(map(self.held, value))
        if isinstance(value, DType) and self.item == "ScalarType":
            return torch_name(value)
        return _CONVERSIONS[self.item](value) if self.item in _CONVERSIONS else value

    @property
    def shown_default(self) -> object:
        """None, where a schema cannot spell it."""
        return self.default[0] if self.default and self._spelt(self.default[0]) else None

    def _spelt(self, value: object) -> str | None:
        if isinstance(value, tuple):
            are_plain = self.depth == 1 and all(type(x) is int and self._spelt(x) for x in value)
            return spell(value) if are_plain and self.item in ("int", "SymInt") else None
        if isinstance(value, str):
            is_plain = self.item == "str" and re.fullmatch(r"[\w .+-]*", value, re.ASCII)
            return f'"{value}"' if is_plain else None
        if isinstance(value, float):
            return repr(value) if value == 0 or 1e-300 < abs(value) < 1e300 else None
        return repr(value) if isinstance(value, int) and abs(value) <= I64.max else None

    def __str__(self) -> str:
        default = self._spelt(self.default[0]) or "None" if self.default else ""
        alias = f"({self.called}_memory!)" * self.is_mutated
        mark = "?" * (self.takes_none or default == "None")
        written = f"{self.item}{alias}{'[]' * self.depth}{mark} {self.called}"
        return f"{written}={default}" if default else written


@dataclass(frozen=True)
class Result:
    name: str
    is_list: bool
    is_optional: bool
    updates: str | None  # the input that gets it, in which case it is not returned

    def __str__(self) -> str:
        return "Tensor[]" if self.is_list else "Tensor?" if self.is_optional else "Tensor"


@dataclass(frozen=True)
class Schema:
    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Result, ...]

    @functools.cached_property
    def settings(self) -> dict[str, Parameter]:
        return {x.name: x for x in self.parameters if x.kind in ("dim", "param", "attr")}

    @property
    def by_place(self) -> list[Parameter]:
        return [each for each in self.parameters if not each.is_by_name]

    @property
    def by_name(self) -> list[Parameter]:
        return [each for each in self.parameters if each.is_by_name]

    @property
    def returned(self) -> list[Result]:
        return [each for each in self.results if not each.updates]

    def __str__(self) -> str:
        words = map(str, [*self.by_place, *["*"] * bool(self.by_name), *self.by_name])
        results = ", ".join(map(str, self.returned))
        return f"({', '.join(words)}) -> {results if len(self.returned) == 1 else f'({results})'}"


def schema_of(spec: InferringSpec) -> Schema:
    body, facts = spec.op.body, setting_facts(spec.op, spec.settings)
    results = [_result(name, spec) for name in spec.signature.outputs]
    inputs = [
        Parameter(
            name,
            "input",
            "Tensor",
            depth=spec.signature.is_list(name),
            takes_none=not _always_has(body, "input", name),
            is_mutated=any(each.updates == name for each in results),
        )
        for name in spec.signature.inputs
    ]
    for at in reversed(range(len(inputs))):
        if not inputs[at].takes_none:
            break
        inputs[at] = replace(inputs[at], default=(None,))
    settings = [*_settings(spec, facts)]
    device = [Parameter("device", "device", "Device")] * (not inputs)
    parameters = [*device, *_in_order([*inputs, *settings])]
    names = distinct([_python_name(each.name, "arg") for each in parameters])
    named = [replace(each, called=name) for each, name in zip(parameters, names, strict=True)]
    named.sort(key=lambda each: each.is_by_name)
    return Schema(operator_name(spec.name), tuple(named), tuple(results))


def operator_name(op: str) -> str:
    return _python_name(op, "op") + "_op" * (op in _TAKEN_BY_NAMESPACES)


def _python_name(name: str, role: str) -> str:
    """Names that start with `_` are the package's own."""
    return role + name if name[0] == "_" else f"{name}_{role}" if name in _RESERVED else name


def _in_order(parameters: Sequence[Parameter]) -> Iterator[Parameter]:
    """No required one may follow a default by place, so from there on they go by name."""
    has_default = are_by_name = False
    for each in parameters:
        if not each.is_inferred:
            are_by_name |= has_default and not each.default
            has_default |= bool(each.default)
        yield replace(each, is_by_name=are_by_name or each.is_inferred)


def _settings(spec: InferringSpec, facts: dict[str, SettingFacts]) -> Iterator[Parameter]:
    for name, setting in spec.settings.declared.items():
        values, is_shown = setting.values, facts[name].is_shown_by_inputs
        is_inferred = name in spec.inferable or is_shown
        if (is_shown and not _has_foreign_dtypes(values)) or (is_inferred and values.depth > 1):
            continue
        item = _item_type(setting, spec)
        takes_none = values.takes_none and not is_inferred
        found = Parameter(name, setting.kind, item, values.depth, (), takes_none, False)
        if is_inferred:
            yield replace(found, default=(None,), is_inferred=True)
        elif default := facts[name].default or _constant_default(spec, name):
            found = replace(found, default=(found.held(default[0]),))
            is_lost = takes_none and found.shown_default != found.default[0]
            yield replace(found, default=()) if is_lost else found
        else:
            is_formula = setting.has_default and setting.kind != "attr" and not takes_none
            yield replace(found, default=(None,) * is_formula)


def _constant_default(spec: InferringSpec, name: str) -> tuple[Setting, ...]:
    """Of a formula that names no setting, such as `1 / 3`."""
    if not spec.signature.named_by_default(name) & spec.settings.declared.keys():
        with contextlib.suppress(OpdslError):
            return (spec.settings.resolve({})[name],)
    return ()


def _has_foreign_dtypes(values: Domain) -> bool:
    return any(isinstance(each, DType) and not is_native(each) for each in values.options)


def _item_type(setting: Declared, spec: InferringSpec) -> str:
    values = setting.values
    whole = "SymInt" if values.depth < 2 else "int"
    if setting.kind == "dim":
        return whole
    if setting.kind == "attr":
        written = unlisted(setting.written.options[0])[0].span.text
        if written in spec.settings.declared or not (dtype := BY_SPELLING.get(written)):
            return "Scalar"
        return "float" if dtype.is_float else "bool" if dtype is BOOL else whole
    while values.item:
        values = values.item
    types = {type(each) for each in values.options if each is not None}
    if types == {DType} and not _has_foreign_dtypes(values):
        return "ScalarType"
    if types and types <= {int, float}:
        return "float" if float in types else "int"
    return "bool" if types == {bool} else _PLAIN_TYPES.get(values.kind, "str")


def _result(name: str, spec: InferringSpec) -> Result:
    """One that does not plainly update the same input in every branch is returned."""
    written = [each.written for each in spec.signature.outputs[name]]
    updated, *others = {
        _origin(x.clauses["updates"].value, x.generator) if "updates" in x.clauses else None
        for x in written
    }
    return Result(
        name,
        is_list=any(each.generator for each in written),
        is_optional=not _always_has(spec.op.body, "output", name),
        updates=updated if updated in spec.signature.inputs and not others else None,
    )


def _origin(member: tree.Expression, loop: tree.Generator | None) -> str | None:
    """The name that it is, or is taken from by a subscript or by the loop."""
    if isinstance(member, tree.Index):
        return _origin(member.owner, loop)
    if not isinstance(member, tree.Name):
        return None
    if not loop or member.text not in (targets := [each.text for each in loop.targets]):
        return member.text
    match loop.items:
        case tree.Call(callee=tree.Name(text="enumerate"), arguments=(only,)):
            return _origin(only.value, None)
        case tree.Call(callee=tree.Name(text="zip"), arguments=lists) if len(lists) == len(targets):
            return _origin(lists[targets.index(member.text)].value, None)
    return _origin(loop.items, None)


def _always_has(block: tree.Block, role: str, name: str) -> bool:
    def declares(statement: tree.Statement) -> bool:
        if isinstance(statement, tree.If):
            return all(_always_has(x, role, name) for x in (statement.then, statement.otherwise))
        return (
            isinstance(statement, tree.Tensor)
            and (statement.role, statement.name.text) == (role, name)
            and "optional" not in statement.clauses
        )

    return any(map(declares, block))
