"""Runs Lark over a source, and carries on after a bad statement to report the next."""

from __future__ import annotations

import functools
import itertools
from pathlib import Path
from typing import Any, cast

import lark
from lark import Lark, Token
from lark.exceptions import UnexpectedCharacters, UnexpectedToken, VisitError

from opdsl.support import cache
from opdsl.support.errors import Diagnostic, OpdslError, Span, error
from opdsl.support.limits import MOST_NESTING
from opdsl.syntax import mistakes, tree
from opdsl.syntax.builder import TreeBuilder
from opdsl.syntax.lines import END, statement_tokens

_MOST_SYNTAX_ERRORS = 8
_MOST_TOKENS_AGAIN = 10_000  # each further error takes a parse from the start


@functools.cache
def _lark() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    with cache.own_file(lark.__version__, grammar) as tables:
        return Lark(
            grammar,
            parser="lalr",
            lexer="basic",
            start=["module", "expression"],
            propagate_positions=True,
            cache=tables or False,
        )


def _parse_hole(span: Span) -> tree.Expression:
    return cast(tree.Expression, parse(span, "expression"))


def parse(span: Span, rule: str) -> Any:
    lexer = _lark().parse_interactive(span.text, rule).lexer_thread  # `Lark.lex` builds one anew
    try:
        tokens = statement_tokens(list(lexer.lex(None)))
    except UnexpectedCharacters as failure:
        at = span.start + (failure.pos_in_stream or 0)
        raise OpdslError(mistakes.bad_character(Span(span.source, at, at + 1))) from None
    try:
        parsed = TreeBuilder(span, _parse_hole).transform(_parse_tree(span, rule, tokens))
    except VisitError as failure:
        raise failure.orig_exc from None
    for too_deep, *_ in itertools.islice(tree.levels(parsed), MOST_NESTING, None):
        hint = "each operator of a chain is a level; give parts of it names"
        raise error(f"this nests more than {MOST_NESTING} levels deep", too_deep.span, hint)
    return parsed


def _parse_tree(span: Span, rule: str, tokens: list[Token]) -> Any:
    found: list[Diagnostic] = []
    while len(found) < _MOST_SYNTAX_ERRORS and len(found) * len(tokens) <= _MOST_TOKENS_AGAIN:
        parser = _lark().parse_interactive(start=rule)
        taken = 0
        try:
            for token in tokens:
                parser.feed_token(token)
                taken += 1
            parsed = parser.feed_eof()
        except UnexpectedToken:
            refused = tokens[taken] if taken < len(tokens) else None
            accepted = _accepted(rule, tokens[:taken])
            found.append(mistakes.bad_token(_lark(), span, tokens[:taken], refused, accepted))
            if refused not in (None, ";") and (rest := _without_statement(tokens, taken)):
                tokens = rest
                continue
        if found:
            break
        return parsed
    raise OpdslError(*found)


def _accepted(rule: str, tokens: list[Token]) -> set[str]:
    """The terminals that may follow `tokens`. A parser that has failed no longer knows them all."""
    parser = _lark().parse_interactive(start=rule)
    for token in tokens:
        parser.feed_token(token)
    return set(parser.accepts())


def _without_statement(tokens: list[Token], at: int) -> list[Token] | None:
    """`tokens` less the statement around `at`; None if that would unbalance the braces."""
    start = stop = at
    while start and tokens[start - 1].type != END and tokens[start - 1] != "{":
        start -= 1
    while stop < len(tokens) and tokens[stop].type != END and tokens[stop] != "}":
        stop += 1
    if start == stop or {"{", "}"} & set(map(str, tokens[start:stop])):
        return None
    return statement_tokens(tokens[:start] + tokens[stop:])
