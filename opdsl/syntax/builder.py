"""From Lark's parse tree to the syntax tree: one method for each rule of the grammar."""

from __future__ import annotations

import itertools
import math
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from lark import Token, Transformer_NonRecursive, v_args
from lark.tree import Meta

from opdsl.support.errors import Source, Span, error, stray
from opdsl.syntax import tree

_WIDE_BRACE = "\uff5d"  # which a Chinese keyboard types to close a hole
_STRING_PIECE = re.compile(
    r"""(?P<doubled>\{\{|\}\}) | \\(?P<escaped>["'\\])
      | \{(?P<hole>[^{}]+?)(?::(?P<format>[\w.<>]+))?\} | (?P<plain>[^{}\\]+) | .""",
    re.VERBOSE,
)


def _with_span(method: Callable[..., Any], _: str, children: list[Any], meta: Meta) -> Any:
    return method(meta, *children)


@v_args(wrapper=_with_span)
class TreeBuilder(Transformer_NonRecursive[Token, Any]):
    def __init__(self, within: Span, parse_hole: Callable[[Span], tree.Expression]) -> None:
        super().__init__(visit_tokens=False)
        self._source: Source = within.source
        self._offset = within.start
        self._parse_hole = parse_hole

    def _span(self, at: Any) -> Span:
        return Span(self._source, self._offset + at.start_pos, self._offset + at.end_pos)

    def _all(self, _: Meta, *children: Any) -> tuple[Any, ...]:
        return children

    def _words(self, _: Meta, *tokens: Token) -> str:
        return " ".join(tokens)

    module = block = parameters = options = names = expressions = steps = pair = any_shape = _all
    setting_kind = role = relation = _words

    # Statements

    def import_(self, meta: Meta, path: tree.String, alias: tree.Name | None) -> tree.Import:
        return tree.Import(self._span(meta), path, alias)

    def function(self, meta: Meta, name: tree.Name, parameters: Any, body: Any) -> tree.Function:
        if isinstance(body, tree.Expression):
            body = (tree.Return(body.span, body),)
        return tree.Function(self._span(meta), name, parameters, body)

    def op(self, meta: Meta, name: tree.Name, body: tree.Block) -> tree.Op:
        return tree.Op(self._span(meta), name, body)

    def settings(self, meta: Meta, kind: str, *settings: tree.Setting) -> tree.Settings:
        return tree.Settings(self._span(meta), kind, settings)

    def setting(self, _: Meta, name: tree.Name, options: Any, default: Any) -> tree.Setting:
        return tree.Setting(name, options or (), default)

    def list_kind(self, meta: Meta, item: tree.Expression) -> tree.List:
        return tree.List(self._span(meta), (item,))

    def tensor(
        self, meta: Meta, role: str, name: tree.Name, dtype: Any, shape: Any, *given: Any
    ) -> tree.Tensor:
        clauses: dict[str, tree.Clause] = {}
        generators = [each for each in given if isinstance(each, tree.Generator)]
        for clause in (each for each in given if isinstance(each, tree.Clause)):
            if clauses.setdefault(clause.keyword.text, clause) is not clause:
                raise error(f"`{clause.keyword.text}` is given twice", clause.keyword.span)
        if len(generators) > 1:
            raise error("`for` is given twice", generators[1].targets[0].span)
        generator = generators[0] if generators else None
        return tree.Tensor(self._span(meta), role, name, dtype, shape, clauses, generator)

    def word_clause(self, meta: Meta, keyword: Token) -> tree.Clause:
        return self.tolerance_clause(meta, keyword, ())

    def steps_clause(self, meta: Meta, keyword: Token, steps: Any) -> tree.Clause:
        return self.tolerance_clause(meta, keyword, tuple(tree.Argument(None, s) for s in steps))

    def value_clause(self, meta: Meta, keyword: Token, value: tree.Expression) -> tree.Clause:
        return self.steps_clause(meta, keyword, [value])

    def tolerance_clause(self, _: Meta, keyword: Token, arguments: Any) -> tree.Clause:
        return tree.Clause(tree.Name(self._span(keyword), str(keyword)), arguments)

    def require(self, meta: Meta, condition: Any, message: tree.String) -> tree.Require:
        return tree.Require(self._span(meta), condition, message)

    def if_(self, meta: Meta, condition: Any, then: tree.Block, otherwise: Any) -> tree.If:
        otherwise = (otherwise,) if isinstance(otherwise, tree.If) else otherwise or ()
        return tree.If(self._span(meta), condition, then, otherwise)

    def for_(self, meta: Meta, targets: Any, items: Any, body: tree.Block) -> tree.For:
        return tree.For(self._span(meta), targets, items, body)

    def repeat(self, meta: Meta, count: Any, counter: Any, body: tree.Block) -> tree.Loop:
        return tree.Loop(self._span(meta), None, count, counter, body)

    def while_(self, meta: Meta, condition: Any, count: Any, counter: Any, body: Any) -> tree.Loop:
        return tree.Loop(self._span(meta), condition, count, counter, body)

    def collect(self, meta: Meta, target: tree.Name, value: tree.Expression) -> tree.Collect:
        return tree.Collect(self._span(meta), target, value)

    def generator(self, _: Meta, targets: Any, items: Any, condition: Any) -> tree.Generator:
        return tree.Generator(targets, items, condition)

    def return_(self, meta: Meta, *values: tree.Expression) -> tree.Return:
        return tree.Return(self._span(meta), self._one_or_list(values))

    def assign(self, meta: Meta, targets: Any, *values: tree.Expression) -> tree.Assign:
        return tree.Assign(self._span(meta), targets, self._one_or_list(values))

    def _one_or_list(self, values: tuple[tree.Expression, ...]) -> tree.Expression:
        span = Span(self._source, values[0].span.start, values[-1].span.end)
        return values[0] if len(values) == 1 else tree.List(span, values)

    def cases(self, meta: Meta, template: tree.String, first: Any, *lines: Any) -> tree.Cases:
        tables = tuple(line for line in lines if isinstance(line, tree.Table))
        skips = tuple(line for line in lines if isinstance(line, tree.Expression))
        return tree.Cases(self._span(meta), template, first, tables, skips)

    def column(self, _: Meta, name: tree.Name, *cells: tree.Expression) -> tree.Table:
        return tree.Table((name,), tuple(tree.List(cell.span, (cell,)) for cell in cells))

    def table(self, _: Meta, columns: Any, *rows: tree.List) -> tree.Table:
        for row in rows:
            if len(row.items) != len(columns):
                message = f"expected a value for each column: {len(columns)}, not {len(row.items)}"
                raise error(message, row.span)
        return tree.Table(columns, rows)

    def skip(self, _: Meta, condition: tree.Expression) -> tree.Expression:
        return condition

    # Expressions

    def conditional(self, meta: Meta, then: Any, condition: Any, other: Any) -> tree.Conditional:
        return tree.Conditional(self._span(meta), then, condition, other)

    def binary(self, meta: Meta, left: Any, operator: Token, right: Any) -> tree.Binary:
        return tree.Binary(self._span(meta), left, str(operator), right)

    def unary(self, meta: Meta, operator: Token, operand: tree.Expression) -> tree.Unary:
        return tree.Unary(self._span(meta), str(operator), operand)

    def comparison(self, meta: Meta, *chain: Any) -> tree.Binary | tree.Chain:
        if len(chain) == 3:
            return tree.Binary(self._span(meta), *chain)
        return tree.Chain(self._span(meta), chain[::2], chain[1::2])

    def call(self, meta: Meta, callee: tree.Expression, arguments: Any) -> tree.Call:
        return tree.Call(self._span(meta), callee, arguments)

    def arguments(self, _: Meta, *given: tree.Argument) -> tuple[tree.Argument, ...]:
        for earlier, later in itertools.pairwise(given):
            if earlier.keyword and not later.keyword:
                message = "this argument needs a name, since the one before it has one"
                raise error(message, later.value.span)
        return given

    def argument(self, _: Meta, keyword: tree.Name | None, value: Any) -> tree.Argument:
        return tree.Argument(keyword, value)

    def index(self, meta: Meta, owner: tree.Expression, *subscripts: Any) -> tree.Index:
        return tree.Index(self._span(meta), owner, subscripts)

    def slice(self, meta: Meta, start: Any, stop: Any, step: Any) -> tree.Slice:
        return tree.Slice(self._span(meta), start, stop, step)

    def ellipsis(self, meta: Meta) -> tree.Dots:
        return tree.Dots(self._span(meta))

    def member(self, meta: Meta, owner: tree.Expression, name: tree.Name) -> tree.Member:
        return tree.Member(self._span(meta), owner, name)

    def list_(self, meta: Meta, items: tuple[tree.Expression, ...]) -> tree.List:
        return tree.List(self._span(meta), items)

    row = list_

    def comprehension(self, meta: Meta, item: Any, generator: tree.Generator) -> tree.Comprehension:
        return tree.Comprehension(self._span(meta), item, generator)

    def map(self, meta: Meta, *pairs: Any) -> tree.Map:
        keys, values = zip(*pairs, strict=True) if pairs else ((), ())
        return tree.Map(self._span(meta), keys, values)

    def name(self, meta: Meta, token: Token) -> tree.Name:
        return tree.Name(self._span(meta), str(token))

    def number(self, meta: Meta, token: Token) -> tree.Number:
        value: int | float
        try:
            if token.lower().startswith(("0x", "0b")):
                value = int(token, 0)
            else:
                value = float(token)
                if token.replace("_", "").isdigit() and math.isfinite(value):
                    value = int(token)
        except ValueError:
            raise error(f"`{token}` is not a number", self._span(meta)) from None
        if value > sys.float_info.max:
            raise error("this number is too large", self._span(meta), "infinity is `inf`")
        return tree.Number(self._span(meta), value)

    def negative(self, meta: Meta, magnitude: tree.Number) -> tree.Number:
        return tree.Number(self._span(meta), -magnitude.value)

    def string(self, meta: Meta, _: Token) -> tree.String:
        span = self._span(meta)
        return tree.String(span, tuple(self._string_parts(span)))

    def _string_parts(self, quoted: Span) -> Iterator[str | tree.Hole]:
        for piece in _STRING_PIECE.finditer(self._source.text, quoted.start + 1, quoted.end - 1):
            if piece["hole"]:
                value = self._parse_hole(Span(self._source, *piece.span("hole")))
                yield tree.Hole(value, self._digits(piece))
            elif text := piece["plain"] or piece["escaped"] or (piece["doubled"] or "")[:1]:
                yield text
            elif piece[0] == "{" and _WIDE_BRACE in piece.string[piece.end() : quoted.end]:
                wide, at = stray(_WIDE_BRACE), piece.string.index(_WIDE_BRACE, piece.end())
                raise error(wide.message, Span(self._source, at, at + 1), wide.hint)
            else:
                hint = "paths use `/`" if piece[0] == "\\" else "a hole is `{name}`"
                raise error(
                    f"stray `{piece[0]}` in a string",
                    Span(self._source, *piece.span()),
                    f"{hint}; write it twice for the character itself",
                )

    def _digits(self, hole: re.Match[str]) -> int:
        if hole["format"] and not re.fullmatch("0[0-9]", hole["format"]):
            at = Span(self._source, *hole.span("format"))
            raise error(f"`{at.text}` is not a format", at, "`{index:03}` pads with zeros")
        return int(hole["format"] or 0)
