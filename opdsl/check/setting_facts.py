"""What an op's text says of its settings, whichever of its cases are selected."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from opdsl.check.domains import WORDS
from opdsl.check.settings import Declared, Settings, presence_param
from opdsl.ir.program import Setting, SettingFacts, spell
from opdsl.numerics.dtypes import BY_SPELLING
from opdsl.syntax import tree


def setting_facts(op: tree.Op, settings: Settings) -> dict[str, SettingFacts]:
    inputs = _Inputs(op, settings)

    def facts(name: str, setting: Declared) -> SettingFacts:
        written, choices = setting.written, setting.values.options
        return SettingFacts(
            setting.name.span,
            choices,
            kind="".join(text for each in written.options for text in each.span.text.split()),
            default=_literal(written.default, choices, settings)
            if written.default
            else choices[:1],
            is_shown_by_inputs=setting.kind == "param" and inputs.show(name),
        )

    return {name: facts(name, setting) for name, setting in settings.declared.items()}


def _literal(
    written: tree.Expression, choices: tuple[Setting, ...], settings: Settings
) -> tuple[Setting, ...]:
    match written:
        case tree.List(items=items):
            values = tuple(value for item in items for value in _literal(item, choices, settings))
            return (values,) if len(values) == len(items) else ()
        case tree.Number(value=number):
            return (number,)
        case tree.Unary(operator="-", operand=tree.Number(value=number)):
            return (-number,)
        case tree.String(parts=(str(text),)):
            return (text,)
        case tree.Name(text=word) if word not in settings.declared:
            meanings = {**WORDS, **BY_SPELLING, **{spell(each): each for each in choices}}
            return (meanings[word],) if word in meanings else ()
    return ()


class _Inputs:
    """Which params a caller's inputs show, by their dtypes or by being there."""

    def __init__(self, op: tree.Op, settings: Settings) -> None:
        self._body = tuple(each for each in op.body if not isinstance(each, tree.Cases))
        self._input_counts = Counter(each.name.text for each in _inputs(_nodes(self._body)))
        self._declarations = {id(setting.name) for setting in settings.declared.values()}
        self._mentioned: dict[int, set[str]] = {}  # by the identity of a part of the op

    def show(self, param: str) -> bool:
        return self._is_shown(param, self._body)

    def _names_in(self, part: object) -> set[str]:
        if id(part) not in self._mentioned:
            names = (node for node in _nodes(part) if isinstance(node, tree.Name))
            self._mentioned[id(part)] = {x.text for x in names if id(x) not in self._declarations}
        return self._mentioned[id(part)]

    def _is_shown(self, param: str, block: tree.Block) -> bool:
        def mentions(part: object) -> bool:
            return param in self._names_in(part)

        def is_shown_where_it_matters(user: tree.Statement) -> bool:
            if isinstance(user, tree.Tensor):  # an optional input, whose dtype matters only in it
                return user.role == "input" and _is_name(user.dtype, param)
            if not isinstance(user, tree.If) or mentions(user.condition):
                return False
            branches = filter(mentions, (user.then, user.otherwise))
            return all(self._is_shown(param, branch) for branch in branches)

        users = list(filter(mentions, block))
        return self._is_always_shown(param, block) or (
            bool(users) and all(map(is_shown_where_it_matters, users))
        )

    def _is_always_shown(self, param: str, block: tree.Block) -> bool:
        return any(self._shows(param, statement) for statement in block)

    def _shows(self, param: str, statement: tree.Statement) -> bool:
        if not isinstance(statement, tree.If):
            return any(
                param == presence_param(each.name.text)
                if "optional" in each.clauses
                else _is_name(each.dtype, param)
                for each in _inputs([statement])
            )
        then, otherwise = statement.then, statement.otherwise
        match statement.condition:
            case (tree.Name() as flag) | tree.Unary(_, "not", flag) if _is_name(flag, param):
                return any(self._input_counts[x.name.text] == 1 for x in _inputs(then + otherwise))
            case tree.Binary(_, left, "!=", tree.Name(text="none")) if _is_name(left, param):
                return self._is_always_shown(param, then)
        return self._is_always_shown(param, then) and self._is_always_shown(param, otherwise)


def _nodes(part: object) -> Iterator[tree.Expression | tree.Statement]:
    return (node for level in tree.levels(part) for node in level)


def _inputs(nodes: Iterable[object]) -> list[tree.Tensor]:
    return [node for node in nodes if isinstance(node, tree.Tensor) and node.role == "input"]


def _is_name(node: object, text: str) -> bool:
    return isinstance(node, tree.Name) and node.text == text
