"""What an op's text says of its params and attrs, whichever of its cases are selected."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opdsl.check.domains import WORDS, declared_domain
from opdsl.check.settings import presence_param, written_settings
from opdsl.ir.program import Program, Setting, spell
from opdsl.numerics.dtypes import BY_SPELLING
from opdsl.support.errors import Span
from opdsl.syntax import tree
from opdsl.syntax.parser import parse_module


class Declared:
    """A program has just one setting of the params, so this reads the op that it came from."""

    def __init__(self, program: Program) -> None:
        statements = parse_module(program.ports[0].span.source)
        (op,) = (each for each in statements if isinstance(each, tree.Op))
        self._params = set(program.params)
        self._body = tuple(each for each in op.body if not isinstance(each, tree.Cases))
        self._settings = {each.name.text: each for _, each in written_settings(op)}

    def choices(self, name: str) -> tuple[Setting, ...]:
        domain = declared_domain(self._settings[name]) if name in self._params else None
        return domain.options if domain else ()

    def span(self, name: str) -> Span:
        return self._settings[name].name.span

    def kind(self, name: str) -> str:
        """As written, without spaces, or else empty."""
        return "".join(text for x in self._settings[name].options for text in x.span.text.split())

    def default(self, name: str) -> tuple[Setting, ...]:
        """One value, or none unless it is a literal: a formula may follow other settings."""
        written = self._settings[name].default
        return self._literal(written, name) if written else self.choices(name)[:1]

    def _literal(self, written: tree.Expression, name: str) -> tuple[Setting, ...]:
        match written:
            case tree.List(items=items):
                values = tuple(value for item in items for value in self._literal(item, name))
                return (values,) if len(values) == len(items) else ()
            case tree.Number(value=number):
                return (number,)
            case tree.Unary(operator="-", operand=tree.Number(value=number)):
                return (-number,)
            case tree.String(parts=(str(text),)):
                return (text,)
            case tree.Name(text=word) if word not in self._settings:
                meanings = {**WORDS, **BY_SPELLING, **{spell(x): x for x in self.choices(name)}}
                return (meanings[word],) if word in meanings else ()
        return ()

    def is_shown_by_inputs(self, param: str) -> bool:
        """Whether a caller's inputs say what it is, by their dtypes or by being there."""
        return self._is_shown(param, self._body)

    def _is_shown(self, param: str, block: tree.Block) -> bool:
        def mentions(part: object) -> bool:
            declaration = self._settings[param].name
            return any(_is_name(node, param) and node is not declaration for node in _nodes(part))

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
                names = [each.name.text for each in _inputs(_nodes(self._body))]
                return any(names.count(each.name.text) == 1 for each in _inputs(then + otherwise))
            case tree.Binary(_, left, "!=", tree.Name(text="none")) if _is_name(left, param):
                return self._is_always_shown(param, then)
        return self._is_always_shown(param, then) and self._is_always_shown(param, otherwise)


def _nodes(part: object) -> Iterator[tree.Expression | tree.Statement]:
    return (node for level in tree.levels(part) for node in level)


def _inputs(nodes: Iterable[object]) -> list[tree.Tensor]:
    return [node for node in nodes if isinstance(node, tree.Tensor) and node.role == "input"]


def _is_name(node: object, text: str) -> bool:
    return isinstance(node, tree.Name) and node.text == text
