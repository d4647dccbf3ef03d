"""Options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from opdsl.support.errors import stray

_WIDE_EQUALS = "\N{FULLWIDTH EQUALS SIGN}"
Command = TypeVar("Command", bound=Callable[..., None])


def assignments(
    _: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    values: dict[str, str] = {}
    for item in given:
        name, equals, value = item.partition("=")
        if not (equals and name.strip()):
            typed = stray(_WIDE_EQUALS)
            cause = f": {typed.message}; {typed.hint}" if _WIDE_EQUALS in item else ""
            raise click.BadParameter(f"{item!r} is not {option.metavar}{cause}")
        if values.setdefault(name.strip(), value) != value:
            raise click.BadParameter(f"{name} is given twice")
    return values


def selecting(command: Command) -> Command:
    settings = click.option(
        "-D",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        callback=assignments,
        help="Change a dim, param or attr. Without --case, this selects one case.",
    )
    cases = click.option(
        "--case", "cases", multiple=True, metavar="GLOB", help="Select the cases that match."
    )
    return settings(cases(command))


def named_path(_: click.Context, __: click.Parameter, given: str | None) -> Path | None:
    if given == "":  # an unset shell variable, which `Path` would read as the current folder
        raise click.BadParameter("the name is empty; the current folder is `.`")
    return None if given is None else Path(given)


optional_output_folder = functools.partial(
    click.option,
    "-o",
    "--out",
    metavar="DIR",
    type=click.Path(readable=False),
    callback=named_path,
    help="The folder to write to.",
)
output_folder = optional_output_folder(required=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
