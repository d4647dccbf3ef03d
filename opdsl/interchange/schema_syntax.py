"""Parses PyTorch's schema of an operator, such as `scale(Tensor x, float by=2.) -> Tensor`."""

from __future__ import annotations

import functools
import itertools
import re
from dataclasses import dataclass, replace
from typing import Any

import lark

from opdsl.support.errors import Source, Span, error, stray
from opdsl.support.limits import MOST_JSON_DEPTH

_GRAMMAR = r"""
start: NAME "(" [items] ")" "->" returns
returns: "(" [items] ")" | plain [NAME] -> one_return | "..."
items: item ("," item)* ","?
?item: type [NAME] ["=" value] -> argument | "*" -> star | "..." -> star
?type: plain | "(" type ("," type)* ")" marks -> compound
plain: NAME marks | "list" "[" type "]" marks -> list_of
     | GENERIC "(" type ("," type)* ")" marks -> compound
marks: (ALIAS | LIST | OPTIONAL)*
?value: WORD | STRING -> string | "[" [value ("," value)*] "]" -> values

GENERIC.2: /(Dict|Future|RRef|Await|Union)(?=\()/
NAME: /[A-Za-z_][A-Za-z0-9_]*((::|\.)[A-Za-z_][A-Za-z0-9_]*)*/
ALIAS: /\([a-z0-9_|*!> -]*\)|!/
LIST: /\[\s*[0-9]{0,3}\s*\]/
OPTIONAL: "?"
WORD: /[-+A-Za-z0-9_.]+/
STRING: /"(\\.|[^"\\])*"|'(\\.|[^'\\])*'/
%ignore /\s+/
"""
_FORM = "a schema is like `scale(Tensor x, float by=2.) -> Tensor`"
_ESCAPES = {"n": "\n", "t": "\t", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}


@dataclass(frozen=True)
class Argument:
    """Or a result."""

    type: str  # of the elements, if it is a list
    name: str = ""
    depth: int = 0  # of lists
    length: int | None = None
    is_optional: bool = False
    has_optional_items: bool = False
    alias: str | None = None  # the memory that is written, as `a` in `Tensor(a!)`
    is_keyword: bool = False
    default: object = None  # a text, or a list of defaults. None if there is none, or it is None
    place: tuple[int, int] = (0, 0)  # of its name in the text, or else of its type


@dataclass(frozen=True)
class Schema:
    name: str  # without its namespace and overload
    arguments: tuple[Argument, ...]
    results: tuple[Argument, ...]


def parse_schema(text: str) -> Schema:
    source = Source("schema", text)
    depths = itertools.accumulate((c in "[(") - (c in "])") for c in text)
    if max(depths, default=0) > MOST_JSON_DEPTH:
        raise error("the schema's brackets nest too deep", hint=_FORM)
    try:
        schema: Any = _parser().parse(text)
    except lark.UnexpectedInput as failure:
        token = getattr(failure, "token", None)
        if token is not None and token.type == "$END":
            end = len(text.rstrip())
            raise error("the schema ends too soon", Span(source, end, end), _FORM) from None
        start = failure.pos_in_stream or 0
        found = str(token or text[start])
        span = Span(source, start, start + len(found))
        if not found.isascii():
            raise error((odd := stray(found[0])).message, span, odd.hint or _FORM) from None
        raise error(f"unexpected `{found}`", span, _FORM) from None
    assert isinstance(schema, Schema)
    names = set()
    for each in schema.arguments:
        span = Span(source, *each.place)
        if not each.name:
            raise error(f"the argument `{each.type}` needs both a type and a name", span, _FORM)
        if each.name in names:
            raise error(f"two arguments are named `{each.name}`", span)
        names.add(each.name)
    for each in (*schema.arguments, *schema.results):
        if each.name and not each.name.isidentifier():
            raise error(f"`{each.name}` cannot be a name", Span(source, *each.place))
    return schema


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", transformer=_Builder())


@lark.v_args(inline=True)
class _Builder(lark.Transformer[lark.Token, Schema]):
    def start(self, name: str, arguments: list[Argument] | None, results: list[Argument]) -> Schema:
        own = name.rpartition("::")[2].partition(".")[0]
        return Schema(own, tuple(arguments or ()), tuple(results))

    def returns(self, results: list[Argument] | None = None) -> list[Argument]:
        return results or []

    def one_return(self, type: Argument, name: lark.Token | None) -> list[Argument]:
        return [self.argument(type, name, None)]

    def items(self, *items: Argument | None) -> list[Argument]:
        star = items.index(None) if None in items else len(items)
        return [replace(each, is_keyword=at > star) for at, each in enumerate(items) if each]

    def star(self) -> None:
        return None

    def argument(self, type: Argument, name: lark.Token | None, default: object) -> Argument:
        if isinstance(default, lark.Token) and default == "None":
            type, default = replace(type, is_optional=True), None
        place = _place(name) if name else type.place
        return replace(type, name=str(name or ""), default=default, place=place)

    def plain(self, name: lark.Token, marks: list[str]) -> Argument:
        return _marked(Argument(str(name), place=_place(name)), marks)

    def list_of(self, item: Argument, marks: list[str]) -> Argument:
        return _marked(item, ["[]", *marks])

    def compound(self, *parts: Any) -> Argument:
        if isinstance(first := parts[0], Argument):
            return _marked(Argument("tuple", place=first.place), parts[-1])
        return self.plain(first, parts[-1])

    def marks(self, *marks: str) -> list[str]:
        return [*marks]

    def string(self, token: str) -> str:
        return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])

    def values(self, *values: object) -> list[object]:
        return [each for each in values if each is not None]


def _place(token: lark.Token) -> tuple[int, int]:
    return token.start_pos or 0, token.end_pos or 0


def _marked(type: Argument, marks: list[str]) -> Argument:
    for mark in marks:
        if mark == "?":
            type = replace(type, is_optional=True)
        elif mark.startswith("["):
            length = int(digits) if (digits := mark[1:-1].strip()) else None
            type = replace(type, depth=type.depth + 1, length=length)
            type = replace(type, has_optional_items=type.is_optional, is_optional=False)
        elif "!" in mark:
            type = replace(type, alias=mark.partition("!")[0].lstrip("("))
    return type
