"""Input files that the user brings, in place of drawn ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from opdsl.errors import Diagnostic, OpdslError, error, suggestion_or_list
from opdsl.golden.folders import PlacedCase
from opdsl.ir.program import Port, Role
from opdsl.ir.sizes import spell_shape

_MOST_REPORTED = 10


class Supplied:
    def __init__(self, folder: Path | None, files: Mapping[str, Path]) -> None:
        self._folder = folder
        self._files = files

    def __bool__(self) -> bool:
        return bool(self._folder or self._files)

    def path(self, placed: PlacedCase, port: Port) -> Path | None:
        if port.role is not Role.INPUT:
            return None
        return self._files.get(port.name) or (
            self._folder and self._folder / placed.folder / port.file
        )

    def check_names(self, cases: Sequence[PlacedCase]) -> None:
        inputs = {port.name: None for c in cases for port in c.case.program.ports_of(Role.INPUT)}
        for name in self._files:
            if name not in inputs:
                message = f"--input {name}: no selected case has this input"
                raise error(message, hint=suggestion_or_list(name, inputs))

    def check_files(self, cases: Sequence[PlacedCase]) -> None:
        found = [
            Diagnostic(problem).noting(f"for `{port.name}` of {placed}")
            for placed in cases
            for port in placed.case.program.ports
            if (path := self.path(placed, port)) and (problem := _problem(path, placed, port))
        ]
        if len(found) > _MOST_REPORTED:
            found[_MOST_REPORTED:] = [Diagnostic(f"and {len(found) - _MOST_REPORTED} more files")]
        if found:
            raise OpdslError(*found)


def _problem(path: Path, placed: PlacedCase, port: Port) -> str | None:
    bindings = placed.case.bindings
    try:
        with path.open("rb") as file:
            size = file.seek(0, 2)
    except OSError as failure:
        return f"cannot read {path}: {failure.strerror or failure}"
    if size == (wanted := port.storage.byte_count(bindings)):
        return None
    stored = port.storage.stored
    shape = spell_shape(bindings.sizes(stored.shape))
    return f"{path} has {size} bytes, but {stored.dtype}{shape} takes {wanted}"
