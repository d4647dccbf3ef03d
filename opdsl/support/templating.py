"""How every template is read. Jinja is slow to import, so only code that renders imports this."""

from __future__ import annotations

from collections.abc import Callable

import jinja2

from opdsl.support.resources import TEMPLATES


def environment(folder: str = "", /, **filters: Callable[..., object]) -> jinja2.Environment:
    """For a folder of the templates. Values are escaped in those that make HTML."""
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / folder),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.filters.update(filters)
    return made
