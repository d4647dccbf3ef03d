"""Lark's complaints, in the user's terms."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from lark import Lark, Token

from opdsl.support.errors import Diagnostic, Span, stray, suggestion
from opdsl.syntax.lines import END, LOOP_WORDS, STATEMENT_WORDS

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DESCRIPTIONS = {END: "the end of the line", "NUMBER": "a number", "STRING": "a string"}
# After a whole expression any operator may follow, and listing them all helps nobody.
_PUNCTUATION = ("=", ":", ",", "(", ")", "[", "]", "{", "}")
_WRONG_CLOSING_QUOTE = re.compile(r".*?([\u201c\u201d\u2018\u2019\uff02\uff07])")
_CHARACTER_HINTS = {
    "!": "negation is `not`",
    "\0": "the file may be UTF-16; save it as UTF-8",
    "\ufeff": "it is a byte-order mark, which only the start of a file may have",
}
_FOREIGN_WORDS = {
    "def": "a function starts with `fn`",
    "elif": "write `else if`",
    "assert": "write `require`",
    "break": "a loop ends by its condition, as in `while not done limit N { ... }`",
    "continue": "keep the old value with `where`",
}
_FORMS = {
    "require": 'require M > 1, "a message"',
    "import": 'import "common.op"',
    "cases": 'cases "{T}_{M}" { T = f32 | f16; M = 1 | 8 }',
    "input": "input x: f32[M, N] ~ uniform(-1, 1)",
    "output": "output y: f32[M, N]",
    "fn": "fn double(x) = x * 2",
    "for": "for scale in [2, 3] { z = z * scale }",
    "repeat": "repeat N as i { total = total + x[i] }",
    "while": "while any(x > 1) limit 64 { x = x / 2 }",
}


def bad_character(span: Span) -> Diagnostic:
    character = span.text
    if character in "\"'":
        if not (closing := _WRONG_CLOSING_QUOTE.match(span.source.text, span.end)):
            return Diagnostic("this string is not closed on its line", span)
        at = Span(span.source, *closing.span(1))
        return Diagnostic(stray(at.text).message, at, f"close the string with `{character}`")
    mistake = stray(character)
    hint = mistake.hint or _CHARACTER_HINTS.get(character)
    if not hint and character.isalpha():
        hint = "names use ASCII letters, digits and `_`; other text goes in comments and strings"
    return Diagnostic(mistake.message, span, hint)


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
    statement = _statement_so_far(before)
    form = _FORMS.get(statement[0]) if statement else None
    hint = form and f"as in `{form}`"
    bracket = opened[-1] if opened and opened[-1] != "{" else None
    # The line break before a `}` has been dropped, but it is where something is missing.
    closes_block = token is not None and token == "}" and bool(statement) and not bracket
    if token is None or token == "\n" or (closes_block and token.line != before[-1].line):
        last = span(before[-1]) if before else within
        at = Span(last.source, last.end, last.end)
        hint = _FOREIGN_WORDS.get(statement[0], hint) if len(statement) == 1 else hint
        return Diagnostic(f"expected {expected}, but the line ends", at, hint)

    if len(statement) == 1 and (word := statement[0]).type == "NAME" and _starts_value(token):
        hint = _FOREIGN_WORDS.get(word) or _meant(word, STATEMENT_WORDS | LOOP_WORDS)
        if hint:
            return Diagnostic(f"no statement starts with `{word}`", span(word), hint)
    keywords = [word for word in _spellings(lark, accepted) if word.isalpha()]
    misspelt = _meant(token, keywords) if "NAME" not in accepted else None
    hint = _habit(statement, token, opened) or misspelt or hint
    found = Diagnostic(f"expected {expected}, found `{token}`", span(token), hint)
    if bracket and bracket.line != token.line:
        return found.noting(f"the `{bracket}` at {span(bracket)} is still open")
    return found


def _meant(word: str, keywords: Iterable[str]) -> str | None:
    """A long word that holds a short keyword, as `uniform` holds `for`, is no misspelling."""
    return suggestion(word, (keyword for keyword in keywords if 2 * len(keyword) > len(word)))


def _statement_so_far(before: Sequence[Token]) -> list[Token]:
    backwards = itertools.takewhile(lambda t: t.type != END and t != "{", reversed(before))
    return list(backwards)[::-1]


def _starts_value(token: Token) -> bool:
    return token.isidentifier() or token.type in ("NUMBER", "STRING") or token == "("


def _habit(statement: Sequence[Token], token: Token, opened: Sequence[Token]) -> str | None:
    """What to write, where `token` looks like a habit from Python or C++."""
    joined = "".join(statement[-1:]) + token
    if "//" in (token, *statement[-2:-1]) or joined == "/*":
        return "comments start with `#`"
    if joined in ("&&", "||"):
        return "write `and` and `or`"
    if statement[:1] == ["if"] and opened[-1:] in ([], ["{"]):
        return {"=": "equality is `==`", ":": "a block goes in braces"}.get(token)
    if statement[:1] in (["for"], ["repeat"], ["while"]) and token == ":":
        return "a block goes in braces"
    if len(statement) == 1 and token in ("+", "-", "*", "/"):
        return f"write `{statement[0]} = {statement[0]} {token} (...)`"
    if len(statement) == 1 and token == "[":
        return "a tensor never changes; `insert` and `where` make a new one"
    return _FOREIGN_WORDS.get(statement[0] if len(statement) == 1 and token == "}" else token)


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
    marks = ("~", *_PUNCTUATION) if "file" in spellings and "NAME" not in accepted else _PUNCTUATION
    names += [f"`{mark}`" for mark in marks if mark in spellings and mark not in hidden]
    names += ["an operator"] if follows_value else []
    names += [text for terminal, text in _DESCRIPTIONS.items() if terminal in accepted]
    *others, last = names or [f"`{word}`" for word in spellings] or ["nothing more"]
    return f"{', '.join(others)} or {last}" if others else last
