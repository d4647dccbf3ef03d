"""Reads a setting's value from text, as it is written after `-D`."""

from __future__ import annotations

import contextlib
import re

from opdsl.check.budget import check_bits, check_count, check_length
from opdsl.check.domains import WORDS, Domain
from opdsl.check.values import Value, is_integer
from opdsl.ir.program import Setting
from opdsl.numerics.dtypes import BY_SPELLING
from opdsl.support.errors import Mistake, stray


def read(text: str, domain: Domain) -> Setting:
    if domain.is_optional and text.strip().lower() == "none":
        return None
    if text.strip() in domain.labels or domain.kind is str:
        check_length([text])
        return text.strip()
    require_ascii(text := text.strip(" \t\r\n"))  # or `int` would take wide digits
    return domain.admit(_list(text, domain.depth) if domain.item else _scalar(text))


def require_ascii(text: str) -> None:
    if not text.isascii():
        raise stray(next(character for character in text if not character.isascii()))


def _scalar(text: str) -> Value:
    value: Value = WORDS.get(text.lower(), BY_SPELLING.get(text.lower(), text))
    for number in (float, lambda digits: int(digits, 0), int):  # the last that fits stands
        with contextlib.suppress(ValueError):
            value = number(text)
    if is_integer(value):
        check_bits(value.bit_length())
    return value


def _list(text: str, depth: int) -> Value:
    """`[8, 64]`, `(8, 64)`, or `8,64`, which no shell needs quoted. So `8` is a list of one."""
    example = "[" * depth + "8, 64" + "]" * depth
    malformed = Mistake(f"expected a list such as `{example}`, found `{text}`")
    tokens = re.findall(r"[][(),]|[^][(),\s]+", text if text[:1] in "[(" else f"[{text}]")
    check_count(tokens.count(","))
    unclosed: list[list[Value]] = [[]]
    is_item_due = True
    for token in tokens:
        if token in "])" and len(unclosed) > 1:
            closed = tuple(unclosed.pop())
            unclosed[-1].append(closed)
        elif token in "[(" and is_item_due and len(unclosed) <= depth:
            unclosed.append([])
        elif token not in "[(])," and is_item_due:
            unclosed[-1].append(_scalar(token))
        elif token != "," or is_item_due:
            raise malformed
        is_item_due = token in "[(,"
    if len(unclosed) > 1 or len(unclosed[0]) != 1:
        raise malformed
    return unclosed[0][0]
