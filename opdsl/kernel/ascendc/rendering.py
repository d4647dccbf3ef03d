"""Fills in the templates of C++."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jinja2

from opdsl.kernel.target import cpp
from opdsl.support import templating

FILTERS: dict[str, Callable[..., object]] = {
    "size": cpp.size,
    "grouped": cpp.grouped,
    "string_literal": cpp.string,
    "phrase": cpp.phrase,
    "comment": cpp.comment,
}


def rendered(template: str, /, **context: object) -> str:
    return _environment().get_template(template).render(context)


@functools.cache
def _environment() -> jinja2.Environment:
    return templating.environment(**FILTERS)
