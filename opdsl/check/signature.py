"""What an op's text says of its inputs, before its params are known."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opdsl.check.builder import Builder
from opdsl.check.domains import KINDS
from opdsl.check.evaluator import Evaluator, Returned
from opdsl.check.mentions import Mentions
from opdsl.check.scope import Scope
from opdsl.check.settings import Settings, presence_param
from opdsl.check.values import Value, expected, leaves
from opdsl.ir.nodes import Node, TensorType
from opdsl.ir.outlines import flattened, outline_of
from opdsl.ir.primitives.sources import Tensor
from opdsl.ir.program import Setting
from opdsl.ir.sizes import Size
from opdsl.numerics.dtypes import DType
from opdsl.support.errors import Mistake, OpdslError, error
from opdsl.syntax import tree


@dataclass(frozen=True)
class Declaration:
    """Of a tensor, with the names that its parts mention."""

    written: tree.Tensor
    conditions: frozenset[str]  # of the `if`s around it, and of `optional`
    dtype: frozenset[str]
    shape: frozenset[str]
    count: frozenset[str]  # of the `for` that makes it a list


class Signature:
    """An op's inputs in every branch, and the settings that each depends on."""

    def __init__(self, op: tree.Op, outer: Scope, settings: Settings) -> None:
        self._op, self._outer, self._settings = op, outer, settings
        self._uses: dict[str, set[str]] = defaultdict(set)  # by the name that is defined
        self._tensors: list[Declaration] = []
        self._read(op.body, frozenset())
        self.inputs: dict[str, list[Declaration]] = {}
        self.outputs: dict[str, list[Declaration]] = {}
        for each in self._tensors:
            by_name = {"input": self.inputs, "output": self.outputs}.get(each.written.role, {})
            by_name.setdefault(each.written.name.text, []).append(each)

    def _read(self, block: tree.Block, conditions: frozenset[str]) -> None:
        for statement in block:
            match statement:
                case tree.If(_, condition, then, otherwise):
                    self._read(then + otherwise, conditions | _names(condition))
                case tree.Assign():
                    for part in _independent(statement):
                        for target in part.targets:
                            self._uses[target.text] |= conditions | _names(part.value)
                case tree.For(_, targets, items, body):
                    for target in targets:
                        self._uses[target.text] |= conditions | _names(items)
                    self._read(body, conditions | _names(items))
                case tree.Loop(_, condition, count, _, body):
                    self._read(body, conditions | _names(condition, count))
                case tree.Collect(_, target, value):
                    self._uses[target.text] |= conditions | _names(value)
                case tree.Tensor():
                    self._read_tensor(statement, conditions)

    def _read_tensor(self, tensor: tree.Tensor, conditions: frozenset[str]) -> None:
        name, clauses, loop = tensor.name.text, tensor.clauses, tensor.generator
        if "optional" in clauses:
            conditions |= {presence_param(name)}
        own = {target.text for target in loop.targets} if loop else set()
        count = _names(loop.items) | (_names(loop.condition) - own) if loop else frozenset()
        dtype, shape = _names(tensor.dtype), _names(*tensor.shape) - own
        dtype = dtype - own | count if dtype & own else dtype
        self._tensors.append(Declaration(tensor, conditions, dtype, shape, count))
        self._uses[name] |= conditions | dtype | shape | count
        if "=" in clauses and (tensor.role == "output" or _takes_its_shape(tensor)):
            self._uses[name] |= _names(clauses["="].value) - own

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

    def outlined(self, names: Iterable[str]) -> list[str]:
        """The lists of dims among them."""
        declared = map(self._settings.declared.__getitem__, names)
        return [each.name.text for each in declared if each.has_outline and each.kind == "dim"]

    def count_settings(self, name: str) -> list[str]:
        """Those that decide how many tensors a list has."""
        return self._settings_behind(n for each in self.inputs[name] for n in each.count)

    def counters(self, name: str) -> list[str]:
        """The whole-number params among them."""
        declared = map(self._settings.declared.__getitem__, self.count_settings(name))
        return [each.name.text for each in declared if each.values.kind is int]

    def is_list(self, name: str) -> bool:
        return any(each.written.generator for each in self.inputs[name])

    def default(self, name: str, variant: Mapping[str, Setting]) -> Setting:
        """Of a param, or the outline of a list's."""
        evaluator = Evaluator(Builder(self._op.name.span))
        scope = self._scope(self.named_by_default(name), variant, evaluator)
        return self._default(name, scope, evaluator)

    def dim_defaults(self, name: str, variant: Mapping[str, Setting]) -> dict[str, Size]:
        """Of a dim, or of the items of a list, in terms of the other dims if it can be put so."""
        evaluator = Evaluator(Builder(self._op.name.span))
        if written := self._settings.declared[name].written.default:
            with contextlib.suppress(OpdslError, Mistake):
                scope = self._scope(self.named_by_default(name), variant, evaluator)
                items = flattened({name: evaluator.evaluate(written, scope)})
                return {item: evaluator.builder.size(value) for item, value in items.items()}
        return {}

    def types(self, name: str, variant: Mapping[str, Setting]) -> Sequence[TensorType] | None:
        """One, or those of a list; None if the input does not exist. Nothing else is checked."""
        needed = self._reach([name])
        types = _Types(Builder(self._op.name.span), needed)
        types.run(self._op.body, self._scope(needed, variant, types))
        return types.of_inputs.get(name)

    def named_by_default(self, name: str) -> frozenset[str]:
        setting = self._settings.declared.get(name)
        return _names(setting.written.default) if setting else frozenset()

    def _scope(
        self, names: Iterable[str], variant: Mapping[str, Setting], evaluator: Evaluator
    ) -> Scope:
        """With the settings among `names`. What `variant` leaves open has its default."""
        declared, known = self._settings.declared, dict(variant)
        open_ = set(self._settings.selecting_code) - variant.keys()

        def behind(name: str) -> Iterable[str]:
            is_attr = name in declared and declared[name].kind == "attr"
            dtype = _names(*declared[name].written.options) if is_attr else frozenset()
            return dtype | self.named_by_default(name) if name in open_ else dtype

        needed, scope = _closure(names, behind), Scope(self._outer)
        for name in filter(needed.__contains__, declared):
            if name in open_:
                known[name] = self._default(name, scope, evaluator)
            with evaluator.builder.at(declared[name].name.span):
                value = self._settings.symbolic(name, known, scope, evaluator.builder)
            scope.bindings[name] = declared[name].binding(value)
        return scope

    def _default(self, name: str, scope: Scope, evaluator: Evaluator) -> Setting:
        setting = self._settings.declared[name]
        if written := setting.written.default:
            value = evaluator.evaluate(written, scope, setting.domain)
            with evaluator.builder.at(written.span):
                return outline_of(name, value) if setting.has_outline else setting.admit(value)
        if setting.values.options:
            return setting.values.options[0]
        raise error(f"`{name}` has no default", setting.name.span)


class _Types(Evaluator):
    """Runs the statements that define the `needed` names, and of a tensor reads just the type."""

    def __init__(self, builder: Builder, needed: Container[str]) -> None:
        super().__init__(builder)
        self._needed = needed
        self.of_inputs: dict[str, list[TensorType]] = {}

    def execute(self, statement: tree.Statement, scope: Scope) -> Returned | None:
        if not self._is_needed(statement):
            return None
        if isinstance(statement, tree.Assign):
            for part in filter(self._is_needed, _independent(statement)):
                super().execute(part, scope)
            return None
        if not isinstance(statement, tree.Tensor):
            return super().execute(statement, scope)
        with self.builder.at(statement.dtype.span):
            self.bind(statement.name, self._declared(statement, scope), scope, None)
        return None

    def _declared(self, tensor: tree.Tensor, scope: Scope) -> Value:
        name, loop = tensor.name.text, tensor.generator
        presence = scope.find(presence_param(name)) if "optional" in tensor.clauses else None
        if presence and not presence.value:
            return None
        scopes = self.turns(loop, scope) if loop else [scope]
        types = [self._type(tensor, each) for each in scopes]
        if tensor.role == "input":
            self.of_inputs[name] = types
        members = tuple(self.builder.apply(Tensor(name, each)) for each in types)
        return members if loop else members[0]

    def _type(self, tensor: tree.Tensor, scope: Scope) -> TensorType:
        if not isinstance(dtype := self.evaluate(tensor.dtype, scope), DType):
            raise expected(KINDS["dtype"].description, dtype)
        if _takes_its_shape(tensor) and "=" in tensor.clauses:
            value = self.evaluate(tensor.clauses["="].value, scope)
            return TensorType(dtype, value.shape if isinstance(value, Node) else ())
        bounds = (
            s.right if isinstance(s, tree.Binary) and s.operator == "<=" else s
            for s in tensor.shape
        )
        sizes = leaves(tuple(self.evaluate(size, scope) for size in bounds))
        return TensorType(dtype, tuple(map(self.builder.size, sizes)))

    def _is_needed(self, statement: tree.Statement) -> bool:
        match statement:
            case tree.If(_, _, then, otherwise):
                return any(map(self._is_needed, then + otherwise))
            case tree.For(body=body) | tree.Loop(body=body):
                return any(map(self._is_needed, body))
            case tree.Assign(_, targets):
                return any(target.text in self._needed for target in targets)
            case tree.Tensor(name=name) | tree.Collect(target=name):
                return name.text in self._needed
        return False


def _independent(assignment: tree.Assign) -> list[tree.Assign]:
    """`a, b = x, y` as two statements, if that means the same."""
    targets, value = assignment.targets, assignment.value
    if not (isinstance(value, tree.List) and len(value.items) == len(targets) > 1):
        return [assignment]
    if _names(value) & {target.text for target in targets}:
        return [assignment]
    pairs = zip(targets, value.items, strict=True)
    return [tree.Assign(assignment.span, (target,), item) for target, item in pairs]


def _takes_its_shape(tensor: tree.Tensor) -> bool:
    return any(isinstance(size, tree.Dots) for size in tensor.shape)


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
