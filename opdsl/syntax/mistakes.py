"""Lark's complaints, in the user's terms."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

from lark import Lark, Token

from opdsl.errors import Diagnostic, Span, suggestion
from opdsl.syntax.lines import END, STATEMENT_WORDS

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DESCRIPTIONS = {END: "the end of the line", "NUMBER": "a number", "STRING": "a string"}
# After a whole expression any operator may follow, and listing them all helps nobody.
_PUNCTUATION = ("=", ":", ",", "(", ")", "[", "]", "{", "}")
_CURLY_QUOTES = "\u201c\u201d\u2018\u2019"


def bad_character(span: Span) -> Diagnostic:
    character = span.text
    if character in "\"'":
        return Diagnostic("this string is not closed on its line", span)
    name = unicodedata.name(character, f"U+{ord(character):04X}").lower()
    plain = '"' if character in _CURLY_QUOTES else unicodedata.normalize("NFKC", character)
    hint: str | None
    if plain != character and plain.isascii():
        hint = f"type the ASCII `{plain}`"
    elif character.isalpha():
        hint = "names use ASCII letters, digits and `_`; other text goes in comments and strings"
    else:
        hint = "negation is `not`" if character == "!" else None
    shown = f"`{character}` ({name})" if character.isprintable() else name
    return Diagnostic(f"unexpected character {shown}", span, hint)


def bad_token(
    lark: Lark, within: Span, before: Sequence[Token], token: Token | None, accepted: set[str]
) -> Diagnostic:
    """The parser took `before` and then refused `token`, which is None at the end of the text."""

    def span(of: Token) -> Span:
        start = within.start + (of.start_pos or 0)
        return Span(within.source, start, start + len(of))

    opened = _open_brackets(before)
    if opened and token is None:
        return Diagnostic(f"this `{opened[-1]}` is not closed", span(opened[-1]))

    expected = _expected(lark, accepted)
    if token is None or token.type == END:
        last = span(before[-1]) if before else within
        at = Span(last.source, last.end, last.end)
        return Diagnostic(f"expected {expected}, but the line ends", at)

    starts_statement = len(before) == 1 or (before and before[-2] in ("\n", ";", "{"))
    if starts_statement and (hint := suggestion(before[-1], STATEMENT_WORDS - {before[-1]})):
        return Diagnostic(f"no statement starts with `{before[-1]}`", span(before[-1]), hint)
    keywords = [word for word in _spellings(lark, accepted) if word.isalpha()]
    hint = suggestion(token, keywords) if "NAME" not in accepted else None
    if token == "//":
        hint = "comments start with `#`"
    found = Diagnostic(f"expected {expected}, found `{token}`", span(token), hint)
    if opened and opened[-1] != "{" and opened[-1].line != token.line:
        return found.noting(f"the `{opened[-1]}` at {span(opened[-1])} is still open")
    return found


def _open_brackets(tokens: Sequence[Token]) -> list[Token]:
    opened = []
    for token in tokens:
        if token in _CLOSERS:
            opened.append(token)
        elif token in _CLOSERS.values() and opened:
            opened.pop()
    return opened


def _spellings(lark: Lark, accepted: set[str]) -> list[str]:
    return [
        t.pattern.value for t in lark.terminals if t.name in accepted and t.pattern.type == "str"
    ]


def _expected(lark: Lark, accepted: set[str]) -> str:
    if {"NAME", "NUMBER", "MINUS"} <= accepted:
        return "a value"
    if {"NAME", "IF"} <= accepted:
        return "a statement"
    spellings = _spellings(lark, accepted)
    follows_value = "*" in spellings
    hidden = ("(", "[") if follows_value else ()
    names = ["a name"] if "NAME" in accepted else []
    names += [f"`{mark}`" for mark in _PUNCTUATION if mark in spellings and mark not in hidden]
    names += ["an operator"] if follows_value else []
    names += [text for terminal, text in _DESCRIPTIONS.items() if terminal in accepted]
    *others, last = names or [f"`{word}`" for word in spellings] or ["nothing more"]
    return f"{', '.join(others)} or {last}" if others else last
