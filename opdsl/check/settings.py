"""An op's dims, params and attrs: their domains, their defaults, and values given from outside."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from opdsl.check.budget import Budget, check_bits, check_length, gathering
from opdsl.check.builder import Builder, literal_for
from opdsl.check.domains import KINDS, WORDS, Domain, declared_domain, domain_of
from opdsl.check.evaluator import Evaluator
from opdsl.check.scope import Binding, OutOfReach, Scope
from opdsl.check.values import Value, expected, is_integer
from opdsl.errors import Diagnostic, Mistake, OpdslError, error, stray
from opdsl.ir.program import Setting
from opdsl.limits import MOST_SETTINGS
from opdsl.numerics.dtypes import BY_SPELLING, I64, DType
from opdsl.records import record
from opdsl.syntax import tree

_NO_PARAM = OutOfReach("only params select code, so a param or a dtype depends on params alone")


@record
class Declared:
    kind: str
    name: tree.Name
    written: tree.Setting
    domain: Domain | None  # of a param

    def binding(self, value: Value) -> Binding:
        return Binding(value, self.kind, self.name.span, self.domain)

    def admit(self, value: Value) -> Setting:
        """`value`, if this setting can take it. An attr's range is checked with the params."""
        if self.domain:
            return self.domain.admit(value)
        if self.kind == "dim" and not (is_integer(value) and 0 <= value <= I64.max):
            raise expected("a size, from 0 to 2^63 - 1", value)
        if not isinstance(value, int | float):
            raise expected("a number, true or false", value)
        return value

    def read(self, text: str) -> Setting:
        """The value that `text` spells after `-D`."""
        if self.domain and (text.strip() in self.domain.labels or self.domain.kind is str):
            check_length([text])
            return text.strip()
        require_ascii(text := text.strip(" \t\r\n"))  # or `int` would take wide digits
        value: Value = WORDS.get(text.lower(), BY_SPELLING.get(text.lower(), text))
        for number in (float, lambda digits: int(digits, 0), int):  # the last that fits stands
            with contextlib.suppress(ValueError):
                value = number(text)
        if is_integer(value):
            check_bits(value.bit_length())
        return self.admit(value)


def require_ascii(text: str) -> None:
    if not text.isascii():
        raise stray(next(character for character in text if not character.isascii()))


class Settings:
    def __init__(self, op: tree.Op, outer: Scope) -> None:
        self._outer = outer
        self._evaluator = Evaluator(Builder(op.name.span))
        self.declared: dict[str, Declared] = {}
        seen = Scope()
        found: list[Diagnostic] = []
        for statement in op.body:
            if isinstance(statement, tree.Settings):
                for written in statement.settings:
                    if len(seen.bindings) >= MOST_SETTINGS:
                        message = f"an op has {MOST_SETTINGS} dims, params and attrs at most"
                        raise error(message, written.name.span)
                    with gathering(found):
                        seen.declare(written.name, None, statement.kind)
                        self.declared[written.name.text] = self._declare(statement.kind, written)
        if found:
            raise OpdslError(*found)

    def _declare(self, kind: str, written: tree.Setting) -> Declared:
        name = written.name
        domain = None
        if kind == "dim" and written.options:
            raise error("a dim has no type", written.options[0].span, "a `param` lists choices")
        if kind == "attr" and len(written.options) != 1:
            raise error("an attr has one dtype", name.span, f"write `attr {name.text}: f32 = ...`")
        if kind == "param" and not (domain := declared_domain(written.options)):
            if written.default is None:
                raise error(
                    f"`{name.text}` needs choices or a default", name.span, "as in `T: f32 | f16`"
                )
            with self._evaluator.builder.at(written.default.span):
                default = self._evaluator.evaluate(written.default, self._param_defaults())
                domain = domain_of(default)
        return Declared(kind, name, written, domain)

    def _param_defaults(self) -> Scope:
        """The params so far, from whose defaults one that has no type of its own takes it."""
        scope = Scope(self._outer)
        for setting in self.declared.values():
            value: Value = _NO_PARAM
            if setting.kind == "param":
                value = OutOfReach("it has no default to take a type from; write `name: int = ...`")
                with contextlib.suppress(OpdslError):  # `resolve` reports it, if it is needed
                    value = self._default(setting, scope)
            scope.declare(setting.name, value, setting.kind, setting.domain)
        return scope

    def names(self, kind: str) -> tuple[str, ...]:
        return tuple(name for name, setting in self.declared.items() if setting.kind == kind)

    @property
    def have_defaults(self) -> bool:
        return all(
            s.written.default or (s.domain and s.domain.options) for s in self.declared.values()
        )

    def scope_of(self, values: Mapping[str, Setting]) -> Scope:
        scope = Scope(self._outer)
        scope.bindings = {name: self.declared[name].binding(v) for name, v in values.items()}
        return scope

    def attr_dtype(self, attr: Declared, params: Scope) -> DType:
        (written,) = attr.written.options
        dtype = self._evaluator.evaluate(written, params)
        if not isinstance(dtype, DType):
            with self._evaluator.builder.at(written.span):
                raise expected(KINDS["dtype"].description, dtype)
        return dtype

    def resolve(self, given: Mapping[str, Setting]) -> dict[str, Setting]:
        """Every setting: as given, or else its default, which may name earlier settings."""
        self._evaluator.builder.budget = Budget()
        values: dict[str, Setting] = {}
        params, everything = Scope(self._outer), Scope(self._outer)
        for name, setting in self.declared.items():
            is_param = setting.kind == "param"
            visible = params if is_param else everything
            value = given[name] if name in given else self._default(setting, visible)
            if setting.kind == "attr":
                dtype = self.attr_dtype(setting, params)
                with self._evaluator.builder.at(setting.name.span):
                    if isinstance(value, float) and not dtype.is_float:
                        raise Mistake(f"`{name}` is {dtype}, and cannot be {value}")
                    value = literal_for(value, dtype)
                value = float(value) if dtype.is_float else value
            values[name] = value
            everything.bindings[name] = bound = setting.binding(value)
            params.bindings[name] = bound if is_param else setting.binding(_NO_PARAM)
        return values

    def _default(self, setting: Declared, scope: Scope) -> Setting:
        written, name = setting.written.default, setting.name
        if written is not None:
            value = self._evaluator.evaluate(written, scope, setting.domain)
            with self._evaluator.builder.at(written.span):
                return setting.admit(value)
        if setting.domain and setting.domain.options:
            return setting.domain.options[0]
        raise error(
            f"`{name.text}` has no default", name.span, f"give one, or `-D {name.text}=...`"
        )
