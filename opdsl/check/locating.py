"""From what a user calls a spec to its text."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from opdsl.check.sources import read_source, source_of
from opdsl.check.spec_text import SpecText
from opdsl.support.errors import Source, error, reporting_os_errors, suggestion
from opdsl.support.resources import SPECS


@dataclass(frozen=True)
class SpecFile:
    path: Path
    source: Source


def stock_specs() -> dict[str, Path]:
    grouped = {f"{path.parent.name}/{path.stem}": path for path in sorted(SPECS.glob("*/*.op"))}
    return {path.stem: path for path in sorted(SPECS.glob("*.op"))} | grouped


def with_folders_listed(references: Iterable[str]) -> Iterator[str]:
    """A folder, or the name of a group of stock specs, stands for the specs in it."""
    stock = stock_specs()
    for name in references:
        if isinstance(name, SpecText) or name in stock:
            yield name
        elif group := [each for each in stock if each.startswith(f"{name}/")]:
            yield from group
        elif not os.path.isdir(name):  # noqa: PTH112
            yield name
        elif files := sorted(Path(name).glob("*.op")):
            yield from map(str, files)
        else:
            raise error(f"the folder {name} has no .op file")


def locate(reference: str | os.PathLike[str]) -> SpecFile:
    """A path, or a stock spec's name. The bare name wins, so an output folder cannot hide it."""
    if isinstance(reference, SpecText):
        return SpecFile(Path("<text>"), source_of(reference, "<text>"))
    stock, name = stock_specs(), os.fspath(reference)
    if name in stock:
        return SpecFile(stock[name], read_source(stock[name], f"{name}.op"))
    path = Path(name)
    with reporting_os_errors(f"read {name}"):
        is_file = path.is_file()
    if not path.suffix and not is_file:
        near = suggestion(name, [*stock, *map(str, Path().glob("*.op"))])
        hint = near or "`opdsl list` names the stock specs"
        raise error(f"`{name}` is neither a stock spec nor a file", hint=hint)
    return SpecFile(path, read_source(path, name))
