"""What an op's text says of its inputs, before its params are known."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping

from opdsl.check.builder import Builder
from opdsl.check.domains import KINDS
from opdsl.check.evaluator import Evaluator, Returned
from opdsl.check.mentions import Mentions
from opdsl.check.scope import Scope
from opdsl.check.settings import Settings
from opdsl.check.values import Value, expected, leaves
from opdsl.errors import Mistake, OpdslError, error
from opdsl.ir.nodes import TensorType
from opdsl.ir.primitives.sources import Attribute, Tensor
from opdsl.ir.program import Setting
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import DType
from opdsl.records import record
from opdsl.syntax import tree


@record
class Declaration:
    """Of a tensor, with the names that its parts mention."""

    written: tree.Tensor
    conditions: frozenset[str]  # of the `if`s around it
    dtype: frozenset[str]
    shape: frozenset[str]


class Signature:
    """An op's inputs in every branch, and the settings that each depends on."""

    def __init__(self, op: tree.Op, outer: Scope, settings: Settings) -> None:
        self._op, self._outer, self._settings = op, outer, settings
        self._uses: dict[str, set[str]] = defaultdict(set)  # by the name that is defined
        self._tensors: list[Declaration] = []
        self._read(op.body, frozenset())
        self.inputs: dict[str, list[Declaration]] = {}
        for each in self._tensors:
            if each.written.role == "input":
                self.inputs.setdefault(each.written.name.text, []).append(each)

    def _read(self, block: tree.Block, conditions: frozenset[str]) -> None:
        for statement in block:
            match statement:
                case tree.If(_, condition, then, otherwise):
                    self._read(then + otherwise, conditions | _names(condition))
                case tree.Assign(_, targets, value):
                    for target in targets:
                        self._uses[target.text] |= conditions | _names(value)
                case tree.Tensor(_, role, name, dtype, shape, clauses):
                    each = Declaration(statement, conditions, _names(dtype), _names(*shape))
                    self._tensors.append(each)
                    self._uses[name.text] |= conditions | each.dtype | each.shape
                    if role == "output" and "=" in clauses:
                        self._uses[name.text] |= _names(clauses["="].value)

    def _reach(self, names: Iterable[str]) -> set[str]:
        return _closure(names, lambda name: self._uses.get(name, ()))

    def _settings_behind(self, names: Iterable[str]) -> list[str]:
        reached = self._reach(names)
        return [name for name in self._settings.declared if name in reached]

    def _choices_behind(self, names: Iterable[str]) -> list[str]:
        """The params with listed values."""
        declared = map(self._settings.declared.__getitem__, self._settings_behind(names))
        return [each.name.text for each in declared if each.domain and each.domain.options]

    def presence_settings(self, name: str) -> list[str]:
        """Those that decide whether an input exists."""
        return self._settings_behind(n for each in self.inputs[name] for n in each.conditions)

    def presence_choices(self, name: str) -> list[str]:
        return self._choices_behind(self.presence_settings(name))

    def dtype_choices(self, name: str) -> list[str]:
        return self._choices_behind(n for each in self.inputs[name] for n in each.dtype)

    def settings_of(self, name: str) -> list[str]:
        """All that an input's existence, dtype and shape depend on."""
        return self._settings_behind([name])

    def settings_of_values(self) -> list[str]:
        """All that the logical tensors depend on. The others shape only files and test data."""
        tensors = (each.written for each in self._tensors)
        return self._settings_behind(t.name.text for t in tensors if t.role in ("input", "output"))

    def param_default(self, name: str, params: Mapping[str, Setting]) -> Setting:
        evaluator = Evaluator(Builder(self._op.name.span))
        scope = self._scope(self.named_by_default(name), params, evaluator)
        return self._default(name, scope, evaluator)

    def dim_default(self, name: str, params: Mapping[str, Setting]) -> Size | None:
        """In terms of the other dims, if it can be put so."""
        evaluator = Evaluator(Builder(self._op.name.span))
        if written := self._settings.declared[name].written.default:
            with contextlib.suppress(OpdslError, Mistake):
                scope = self._scope(self.named_by_default(name), params, evaluator)
                return evaluator.builder.size(evaluator.evaluate(written, scope))
        return None

    def dtype(self, name: str, params: Mapping[str, Setting]) -> DType | None:
        """None if the input does not exist with these params. Only what leads to it is checked."""
        needed = self._reach([name])
        types = _Types(Builder(self._op.name.span), needed)
        types.run(self._op.body, self._scope(needed, params, types))
        return types.dtypes.get(name)

    def named_by_default(self, name: str) -> frozenset[str]:
        setting = self._settings.declared.get(name)
        return _names(setting.written.default) if setting else frozenset()

    def _scope(
        self, names: Iterable[str], params: Mapping[str, Setting], evaluator: Evaluator
    ) -> Scope:
        """With the settings among `names`. A param that is not given has its default."""

        def behind(name: str) -> Iterable[str]:
            setting = self._settings.declared.get(name)
            if setting and setting.kind == "attr":
                return _names(*setting.written.options)
            is_defaulted = setting and setting.kind == "param" and name not in params
            return self.named_by_default(name) if is_defaulted else ()

        needed, scope = _closure(names, behind), Scope(self._outer)
        for name, setting in self._settings.declared.items():
            if name not in needed:
                continue
            value: Value = Size.of(name)
            if setting.kind == "param":
                value = params[name] if name in params else self._default(name, scope, evaluator)
            elif setting.kind == "attr":
                dtype = self._settings.attr_dtype(setting, scope)
                value = evaluator.builder.apply(Attribute(name, dtype))
            scope.bindings[name] = setting.binding(value)
        return scope

    def _default(self, name: str, scope: Scope, evaluator: Evaluator) -> Setting:
        setting = self._settings.declared[name]
        if written := setting.written.default:
            with evaluator.builder.at(written.span):
                return setting.admit(evaluator.evaluate(written, scope, setting.domain))
        if setting.domain and setting.domain.options:
            return setting.domain.options[0]
        raise error(f"`{name}` has no default", setting.name.span)


class _Types(Evaluator):
    """Runs the statements that define the `needed` names, and of a tensor reads just the type."""

    def __init__(self, builder: Builder, needed: Container[str]) -> None:
        super().__init__(builder)
        self._needed = needed
        self.dtypes: dict[str, DType] = {}

    def execute(self, statement: tree.Statement, scope: Scope) -> Returned | None:
        if not self._is_needed(statement):
            return None
        if not isinstance(statement, tree.Tensor):
            return super().execute(statement, scope)
        name = statement.name.text
        with self.builder.at(statement.dtype.span):
            if not isinstance(dtype := self.evaluate(statement.dtype, scope), DType):
                raise expected(KINDS["dtype"].description, dtype)
            sizes = leaves(tuple(self.evaluate(size, scope) for size in statement.shape))
            declared = TensorType(dtype, tuple(map(self.builder.size, sizes)))
            self.bind(statement.name, self.builder.apply(Tensor(name, declared)), scope, None)
        if statement.role == "input":
            self.dtypes[name] = dtype
        return None

    def _is_needed(self, statement: tree.Statement) -> bool:
        match statement:
            case tree.If(_, _, then, otherwise):
                return any(map(self._is_needed, then + otherwise))
            case tree.Assign(_, targets):
                return any(target.text in self._needed for target in targets)
        return isinstance(statement, tree.Tensor) and statement.name.text in self._needed


def _names(*expressions: tree.Expression | None) -> frozenset[str]:
    found = [Mentions(each) for each in expressions if each]
    owners = (owner for each in found for owner, _ in each.qualified)
    return frozenset(owners).union(*(each.names for each in found))


def _closure(names: Iterable[str], behind: Callable[[str], Iterable[str]]) -> set[str]:
    reached, unread = set[str](), list(names)
    while unread:
        if (name := unread.pop()) not in reached:
            reached.add(name)
            unread += behind(name)
    return reached
