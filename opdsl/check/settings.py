"""An op's dims, params and attrs: their domains, their defaults, and values given from outside."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opdsl.check import setting_text
from opdsl.check.budget import Budget, gathering
from opdsl.check.builder import Builder
from opdsl.check.domains import (
    KINDS,
    NUMBERS,
    SIZES,
    Domain,
    declared_domain,
    domain_of,
    or_none,
    unlisted,
)
from opdsl.check.evaluator import Evaluator
from opdsl.check.scope import Binding, OutOfReach, Scope
from opdsl.check.values import Value, expected, literal_for
from opdsl.ir.outlines import depth_of, is_item_of, mapped, outline_of
from opdsl.ir.primitives.sources import Attribute
from opdsl.ir.program import Setting
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import DType
from opdsl.support.errors import Diagnostic, Mistake, OpdslError, error
from opdsl.support.limits import MOST_SETTINGS
from opdsl.syntax import tree

_NO_PARAM = OutOfReach("only params select code, so a param or a dtype depends on params alone")
_NO_DEFAULT = OutOfReach("it has no default to take a type from; write `name: int = ...`")


@dataclass(frozen=True)
class Declared:
    kind: str
    name: tree.Name
    written: tree.Setting
    values: Domain

    @property
    def domain(self) -> Domain | None:
        """Of a param."""
        return self.values if self.kind == "param" else None

    @property
    def has_outline(self) -> bool:
        return self.kind != "param" and self.values.item is not None

    @property
    def has_default(self) -> bool:
        return bool(self.written.default or self.values.options)

    def binding(self, value: Value) -> Binding:
        return Binding(value, self.kind, self.name.span, self.domain)

    def admit(self, value: Value) -> Setting:
        return self.values.admit(value)

    def read(self, text: str) -> Setting:
        """The value that `text` spells after `-D`."""
        return setting_text.read(text, self.values)


class _Earlier:
    """The settings that a default can name. A param's sees params, and the lengths of lists."""

    def __init__(self, outer: Scope) -> None:
        self.params, self.everything = Scope(outer), Scope(outer)

    def add(self, setting: Declared, value: Value) -> None:
        name = setting.name.text
        self.everything.bindings[name] = setting.binding(value)
        if setting.has_outline and not isinstance(value, OutOfReach):
            value = mapped(outline_of(name, value), Size.of)
        elif setting.kind != "param":
            value = _NO_PARAM
        self.params.bindings[name] = setting.binding(value)

    def seen_by(self, setting: Declared) -> Scope:
        return self.params if setting.kind == "param" else self.everything


class Settings:
    def __init__(self, op: tree.Op, outer: Scope) -> None:
        self._outer = outer
        self._evaluator = Evaluator(Builder(op.name.span))
        self._trying = Evaluator(Builder(op.name.span))  # `resolve` reports what fails here
        self.declared: dict[str, Declared] = {}
        seen, defaults = Scope(), _Earlier(outer)
        found: list[Diagnostic] = []
        for kind, written in written_settings(op):
            if len(seen.bindings) >= MOST_SETTINGS:
                message = f"an op has {MOST_SETTINGS} dims, params and attrs at most"
                raise error(message, written.name.span)
            with gathering(found):
                seen.declare(written.name, None, kind)
                setting = Declared(
                    kind, written.name, written, self._values(kind, written, defaults)
                )
                self.declared[written.name.text] = setting
                default: Value = _NO_DEFAULT
                with contextlib.suppress(OpdslError):
                    default = _default(setting, defaults.seen_by(setting), self._trying)
                defaults.add(setting, default)
        if found := found or list(self._clashes()):
            raise OpdslError(*found)

    def _values(self, kind: str, written: tree.Setting, defaults: _Earlier) -> Domain:
        name, options, default = written.name, written.options, written.default
        if kind == "param":
            if domain := declared_domain(written):
                return domain
            if default is None:
                raise error(
                    f"`{name.text}` needs choices or a default", name.span, "as in `T: f32 | f16`"
                )
            with self._evaluator.builder.at(default.span):
                return domain_of(self._evaluator.evaluate(default, defaults.params))
        if kind == "attr" and len(options) != 1:
            raise error("an attr has one dtype", name.span, f"write `attr {name.text}: f32 = ...`")
        item, depth = unlisted(options[0]) if options else (None, 0)
        if kind == "dim" and item and not (depth and item.span.text == "int"):
            raise error("a dim has no type", item.span, "a `param` lists choices")
        if default and not options:
            depth = _written_depth(default)
            with contextlib.suppress(OpdslError):
                depth = max(depth, depth_of(self._trying.evaluate(default, defaults.everything)))
        scalars = SIZES if kind == "dim" else NUMBERS
        return or_none(scalars.in_lists(depth), default) if depth else scalars

    def _clashes(self) -> Iterator[Diagnostic]:
        for owner in (name for name, setting in self.declared.items() if setting.values.item):
            for name, setting in self.declared.items():
                if is_item_of(name, owner):
                    message = f"`{name}` is the name of an item of the list `{owner}`"
                    yield Diagnostic(message, setting.name.span, "rename one of them")

    def names(self, kind: str) -> tuple[str, ...]:
        return tuple(name for name, setting in self.declared.items() if setting.kind == kind)

    @functools.cached_property
    def selecting_code(self) -> tuple[str, ...]:
        """The params, and the lists of dims and attrs."""
        return tuple(n for n, s in self.declared.items() if s.kind == "param" or s.has_outline)

    def variant_of(self, values: Mapping[str, Setting]) -> dict[str, Setting]:
        """What a program depends on, among `values`: params, and the outlines of lists."""
        return {
            name: outline_of(name, values[name])
            if self.declared[name].has_outline
            else values[name]
            for name in self.selecting_code
            if name in values
        }

    @property
    def have_defaults(self) -> bool:
        return all(setting.has_default for setting in self.declared.values())

    def scope_of(self, values: Mapping[str, Setting]) -> Scope:
        scope = Scope(self._outer)
        scope.bindings = {name: self.declared[name].binding(v) for name, v in values.items()}
        return scope

    def attr_dtype(self, attr: Declared, params: Scope) -> DType:
        written = unlisted(attr.written.options[0])[0]
        dtype = self._evaluator.evaluate(written, params)
        if not isinstance(dtype, DType):
            with self._evaluator.builder.at(written.span):
                raise expected(KINDS["dtype"].description, dtype)
        return dtype

    def symbolic(
        self, name: str, variant: Mapping[str, Setting], params: Scope, builder: Builder
    ) -> Value:
        """A setting as an op's body sees it."""
        setting, outline = self.declared[name], variant.get(name, name)
        if setting.kind == "attr":
            dtype = self.attr_dtype(setting, params)
            return mapped(outline, lambda scalar: builder.apply(Attribute(scalar, dtype)))
        return mapped(outline, Size.of) if setting.kind == "dim" else variant[name]

    def resolve(self, given: Mapping[str, Setting]) -> dict[str, Setting]:
        """Every setting: as given, or else its default, which may name earlier settings."""
        self._evaluator.builder.budget = Budget()
        values: dict[str, Setting] = {}
        earlier = _Earlier(self._outer)
        for name, setting in self.declared.items():
            if name in given:
                value = given[name]
            else:
                value = _default(setting, earlier.seen_by(setting), self._evaluator)
            if setting.kind == "attr":
                dtype = self.attr_dtype(setting, earlier.params)
                with self._evaluator.builder.at(setting.name.span):
                    value = mapped(value, functools.partial(_attr_value, name, dtype))
            values[name] = value
            earlier.add(setting, value)
        return values


def presence_param(tensor: str) -> str:
    """The param that says whether an `optional` tensor exists."""
    return f"has_{tensor}"


def written_settings(op: tree.Op) -> list[tuple[str, tree.Setting]]:
    """With their kinds. Those that `optional` brings come first, so that defaults can name them."""
    lines = (line for line in op.body if isinstance(line, tree.Settings))
    written = [(line.kind, setting) for line in lines for setting in line.settings]
    implied = {}
    for tensor in _optional_tensors(op.body):
        span, name = tensor.clauses["optional"].keyword.span, presence_param(tensor.name.text)
        if all(setting.name.text != name for _, setting in written):
            implied[name] = tree.Setting(tree.Name(span, name), (tree.Name(span, "bool"),), None)
    return [*(("param", setting) for setting in implied.values()), *written]


def _optional_tensors(block: tree.Block) -> Iterator[tree.Tensor]:
    for statement in block:
        match statement:
            case tree.If(_, _, then, otherwise):
                yield from _optional_tensors(then + otherwise)
            case tree.Tensor(clauses=clauses) if "optional" in clauses:
                yield statement


def _written_depth(default: tree.Expression) -> int:
    match default:
        case tree.List(_, items):
            return 1 + max(map(_written_depth, items), default=0)
        case tree.Comprehension(_, item):
            return 1 + _written_depth(item)
    return 0


def _default(setting: Declared, scope: Scope, evaluator: Evaluator) -> Setting:
    written, name = setting.written.default, setting.name
    if written is not None:
        value = evaluator.evaluate(written, scope, setting.domain)
        with evaluator.builder.at(written.span):
            return setting.admit(value)
    if setting.values.options:
        return setting.values.options[0]
    raise error(f"`{name.text}` has no default", name.span, f"give one, or `-D {name.text}=...`")


def _attr_value(name: str, dtype: DType, value: Value) -> int | float:
    if isinstance(value, float) and not dtype.is_float:
        raise Mistake(f"`{name}` is {dtype}, and cannot be {value}")
    number = literal_for(value, dtype)
    return float(number) if dtype.is_float else number
