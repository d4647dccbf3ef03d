"""Input files that the user brings, in place of drawn ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from opdsl.golden import arrays, manifest
from opdsl.golden.array_files import open_raw, open_saved, stand_ins
from opdsl.golden.folders import PlacedCase
from opdsl.ir.nodes import Bindings
from opdsl.ir.primitives.movement import Transpose
from opdsl.ir.program import Port, Role
from opdsl.ir.sizes import spell_shape
from opdsl.numerics.dtypes import U8, Array
from opdsl.support.errors import Diagnostic, OpdslError, error, suggestion_or_list
from opdsl.support.json_files import NewerFormat

_MOST_REPORTED = 10


class Supplied:
    def __init__(self, folder: Path | None, files: Mapping[str, Path]) -> None:
        self._folder = folder
        self.files = files

    def __bool__(self) -> bool:
        return bool(self._folder or self.files)

    def path(self, placed: PlacedCase, port: Port) -> Path | None:
        return self.path_under(placed.folder, port)

    def path_under(self, case_folder: Path, port: Port) -> Path | None:
        if port.role is not Role.INPUT:
            return None
        return self.files.get(port.name) or self.in_folder(case_folder / port.file)

    def in_folder(self, file: Path) -> Path | None:
        if not self._folder:
            return None
        names = stand_ins(self._folder / file)
        return next(filter(Path.exists, names), names[0])

    def has_folder(self, case_folder: Path) -> bool:
        return bool(self._folder and (self._folder / case_folder).is_dir())

    def fits(self, cases: Sequence[PlacedCase]) -> bool:
        try:
            self.check_files(cases)
        except OpdslError:
            return False
        return True

    def check_names(self, cases: Sequence[PlacedCase]) -> None:
        inputs = {port.name: None for c in cases for port in c.case.program.ports_of(Role.INPUT)}
        for name in self.files:
            if name not in inputs:
                message = f"--input {name}: no selected case has this input"
                raise error(message, hint=suggestion_or_list(name, inputs))

    def check_files(self, cases: Sequence[PlacedCase]) -> None:
        if self._folder:
            for placed in cases:
                _refuse_newer_case(self._folder / placed.folder)
                self._refuse_inputs_of_one_case(placed)
        found = [
            problem.noting(f"for `{port.name}` of {placed}")
            for placed in cases
            for port in placed.case.program.ports
            if (path := self.path(placed, port))
            for problem in _problems(path, port, placed.case.bindings, port.name in self.files)
        ]
        if len(found) > _MOST_REPORTED:
            found[_MOST_REPORTED:] = [Diagnostic(f"and {len(found) - _MOST_REPORTED} more files")]
        if found:
            raise OpdslError(*found)

    def _refuse_inputs_of_one_case(self, placed: PlacedCase) -> None:
        """A script that takes its scenario as an argument writes just that one, in no folder."""
        if not placed.case.name or self.has_folder(placed.folder):
            return
        ports = (port for port in placed.case.program.ports if port.name not in self.files)
        if any(path.exists() for p in ports if (path := self.path_under(placed.folder.parent, p))):
            raise error(
                f"{self._folder} holds the inputs of one case, and has no folder {placed.folder}",
                hint=f"say which case that is, with -D or as in `--case {placed.case.name} --flat`",
            )


def _refuse_newer_case(folder: Path) -> None:
    """Its files may be stored in another way. Any other manifest has no say over its inputs."""
    try:
        manifest.read(folder)
    except NewerFormat:
        raise
    except OpdslError:
        return


def _problems(path: Path, port: Port, bindings: Bindings, is_named: bool) -> Sequence[Diagnostic]:
    try:
        if port.sharers and not is_named and not _is_whole_shared_file(path, port, bindings):
            names, size = ", ".join(name for name, _ in port.sharers), port.file_bytes(bindings)
            message = f"{path} must hold {names}, in {size} raw bytes"
            raise error(message, hint="`--input NAME=FILE` supplies one of them alone")
        if read_logical(path, port, bindings) is None:
            read_stored(path, port, bindings)
    except OpdslError as failure:
        return failure.diagnostics
    return ()


def read_logical(path: Path, port: Port, bindings: Bindings) -> Array | None:
    """The values in a saved tensor with the logical shape of a tensor with a layout, else None."""
    array, shape = _laid_out_array(path, port, bindings), tuple(bindings.sizes(port.type.shape))
    if array is None or array.shape != shape:
        return None
    is_stored_shape = shape == tuple(bindings.sizes(port.storage.stored.shape))
    if is_stored_shape and _is_reordered(port, bindings):
        raise error(
            f"{path} may be laid out as `{port.storage.description}` already, or not: "
            f"the shape is {spell_shape(shape)} either way",
            hint="save it with one axis, in the order of the stored file",
        )
    if is_stored_shape and arrays.dtype_of(array) is port.storage.stored.dtype:
        return None
    return arrays.held_as(array, port.type.dtype, shape, str(path))


def _is_whole_shared_file(path: Path, port: Port, bindings: Bindings) -> bool:
    if not port.sharers or open_raw(path).size != (size := port.file_bytes(bindings)):
        return False
    return open_saved(path, U8, size, port.name) is None


def _laid_out_array(path: Path, port: Port, bindings: Bindings) -> Array | None:
    if not (storage := port.storage).steps or _is_whole_shared_file(path, port, bindings):
        return None
    return open_saved(path, storage.stored.dtype, storage.byte_count(bindings), port.name)


def _is_reordered(port: Port, bindings: Bindings) -> bool:
    return any(
        isinstance(step.primitive, Transpose) and sum(n > 1 for n in bindings.sizes(step.shape)) > 1
        for step in port.storage.steps
    )


def read_stored(path: Path, port: Port, bindings: Bindings) -> Array:
    """The tensor's bytes, from a file of its own or from the whole of one that it shares."""
    dtype, shape = port.storage.stored.dtype, bindings.sizes(port.storage.stored.shape)
    if _is_whole_shared_file(path, port, bindings):
        return open_raw(path)[port.offset(bindings) :][: dtype.byte_count(shape)]
    try:
        data = arrays.open_stored(path, dtype, shape, port.name)
    except OpdslError as failure:
        if _laid_out_array(path, port, bindings) is None:
            raise
        plain = f"{port.type.dtype}{spell_shape(bindings.sizes(port.type.shape))}"
        note = f"the plain tensor, {plain}, would do too"
        raise OpdslError(*(each.noting(note) for each in failure.diagnostics)) from None
    if data.size != (wanted := dtype.byte_count(shape)):
        raise error(f"{path} has {data.size} bytes, but {dtype}{spell_shape(shape)} takes {wanted}")
    return data
