"""Whether a case's files, its manifest and the spec in that manifest agree."""

from __future__ import annotations

import functools
from pathlib import Path

from opdsl.golden.manifest import damaged, tensor_entry
from opdsl.golden.stored_spec import stored_case, stored_spec
from opdsl.ir.program import Case, Port, Role
from opdsl.support.cache import CODE
from opdsl.support.errors import Mistake, OpdslError
from opdsl.support.hashing import sha256_of
from opdsl.verify.files.cases import ListedFile, RecordedCase, listed_file

_NOUNS = {"input": "input", "output": "golden", "extra": "side file"}


class Unjudgeable(Exception):
    """The case on disk is not the one that its manifest describes."""


class OtherRelease(Unjudgeable):
    """A case's spec means something else to this opdsl than to the one that made it."""

    def __init__(self, case: RecordedCase, difference: str) -> None:
        super().__init__(
            f"another opdsl ({case.version}) made this case, and this one {difference}; "
            "for its bounds use that one or run `eval` again, or else give --rtol and --atol"
        )


def check_intact(case: RecordedCase, file: ListedFile) -> None:
    with case.hashing:
        if file.path not in case.hashed:
            check_size(file)
            if sha256_of(file.path) != file.sha256:
                raise _changed(file)
            case.hashed.add(file.path)


def check_whole(case: RecordedCase, output: ListedFile) -> None:
    """That a golden, and each input and side file of its case, has its recorded hash."""
    check_intact(case, output)
    _check_sources(case)


@functools.lru_cache(maxsize=1)  # a case's outputs follow each other, and may be thousands
def _check_sources(case: RecordedCase) -> None:
    for file in _sources(case):
        check_intact(case, file)


def _sources(case: RecordedCase) -> list[ListedFile]:
    return [file for file in case.files.values() if file.role != "output"]


def check_size(file: ListedFile) -> None:
    if not file.path.is_file():
        raise Unjudgeable(f"the {_NOUNS[file.role]} {file.path} is missing")
    if file.path.stat().st_size != file.file_bytes:
        raise _changed(file)


def _changed(file: ListedFile) -> Unjudgeable:
    noun = _NOUNS[file.role]
    return Unjudgeable(f"the {noun} {file.path} no longer matches its hash in the manifest")


def other_golden(case: RecordedCase) -> Unjudgeable:
    if case.code != CODE:
        return OtherRelease(case, "gets another golden from its spec")
    return Unjudgeable("the manifest's spec no longer gives this golden; run `eval` again")


def checked_case(case: RecordedCase, output: ListedFile) -> Case:
    """The manifest's spec at its settings, which must declare the files that the manifest lists."""
    check_size(output)
    checked, ports = _with_checked_inputs(case)
    _check_as_declared(case, output, ports[output.tensor], checked)
    return checked


@functools.lru_cache(maxsize=1)
def _with_checked_inputs(case: RecordedCase) -> tuple[Case, dict[str, Port]]:
    for file in _sources(case):
        check_size(file)  # so that no layout below is larger than a file that exists
    checked = _instance(case)
    ports = {port.name: port for port in checked.program.ports}
    declared = {(port.role.value, port.name) for port in ports.values()}
    listed = {(file.role, file.tensor) for file in case.files.values()}
    for role, name in sorted(declared ^ listed):
        lacking = "it lists" if (role, name) in declared else "its spec has"
        raise damaged(case.folder, f"{lacking} no {role} `{name}`")
    for file in (file for file in case.files.values() if file.role == "input"):
        _check_as_declared(case, file, ports[file.tensor], checked)
    return checked, ports


def _check_as_declared(case: RecordedCase, file: ListedFile, port: Port, checked: Case) -> None:
    if not _is_as_declared(file, port, checked):
        raise damaged(case.folder, f"its spec has no such {file.role} as `{file.tensor}`")


def _is_as_declared(file: ListedFile, port: Port, checked: Case) -> bool:
    entry = tensor_entry(port, checked.bindings, "spec", None, file.layout.shape)
    try:
        declared = listed_file(Path(), entry)
    except Mistake:
        return False
    is_in_place = (file.length, file.offset) == (declared.length, declared.offset)
    return is_in_place and file.layout.is_like(declared.layout)


def lacks_goldens(case: RecordedCase) -> bool:
    """One whose outputs are all empty lists rightly has none."""
    try:
        return not case.outputs and bool(_instance(case).program.ports_of(Role.OUTPUT))
    except (OpdslError, OtherRelease):
        return True


def _instance(case: RecordedCase) -> Case:
    try:
        return stored_case(stored_spec(case.spec_text, case.imports), case.settings)
    except OpdslError as failure:
        if case.code != CODE:
            reason = failure.diagnostics[0].message
            raise OtherRelease(case, f"refuses its spec ({reason})") from None
        where = f"in the spec that {case.manifest} holds"
        raise OpdslError(*(each.noting(where) for each in failure.diagnostics)) from None
