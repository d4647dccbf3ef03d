"""Text to syntax trees. Lark is not even imported for a text that has been parsed before."""

from __future__ import annotations

from typing import cast

from opdsl.support.cache import CODE, remembered
from opdsl.support.errors import Source, Span
from opdsl.syntax import tree


def parse_module(source: Source) -> tree.Block:
    return parse_statements(Span(source, 0, len(source.text)))


def parse_statements(span: Span) -> tree.Block:
    key = (span.source.name, span.source.text, span.source.in_library, span.start, span.end)
    return cast(tree.Block, remembered(lambda: _parse(span), CODE, *key))


def _parse(span: Span) -> object:
    from opdsl.syntax import lalr

    return lalr.parse(span, "module")
