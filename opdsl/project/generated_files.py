"""Writes a project's files, and keeps a record of them by which to tell the user's edits."""

from __future__ import annotations

import codecs
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from opdsl.project.listed_steps import with_steps_of
from opdsl.support.errors import Diagnostic, OpdslError, error, reporting_os_errors
from opdsl.support.json_files import check_version, read_json
from opdsl.support.staging import check_room, staged

RECORD = ".opdsl-emit.json"
FORMAT = "opdsl-project"
FORMAT_VERSION = 1

# No record can hand emit a file of another kind, or in another place.
_PROJECT_FILE = re.compile(
    r"(csrc/(ops/\w+/)?)?(CMakeLists\.txt|(op_kernel/|op_host/)?\w+\.(h|cpp|asc))"
    r"|pyproject\.toml|MANIFEST\.in|setup\.py|benchmark\.py|build\.sh|\w+/_\w+\.py",
    re.ASCII,
)
_VARIANT_FILE = re.compile(r"op_kernel/(variant_\w+)\.h")
_DIGEST = re.compile("[0-9a-f]{64}")
_MENDING = "delete it; files that differ from what emit writes then count as edited"


@dataclass(frozen=True)
class Update:
    written: tuple[str, ...]  # with the new names of the files that `force` has set aside
    kept: tuple[str, ...]  # one that is written too has its user's code, and new steps


def update(
    folder: Path, texts: Mapping[str, str], force: bool, schedules: Mapping[str, str] | None = None
) -> Update:
    """An edited file stays while its generated code is the same. Otherwise it takes `force`."""
    check_room(folder, [*texts, RECORD])
    with staged(folder) as staging:
        recorded = recorded_files(folder)
        fresh = {name: digest_of(text) for name, text in texts.items()}
        found = _digests(folder, recorded | fresh)
        edited, behind = _edited(found, recorded, fresh)
        relisted = {
            name: data
            for name in behind
            if name in texts and (data := _relisted(folder / name, texts[name], recorded.get(name)))
        }
        conflicts = [name for name in behind if name not in relisted]
        if conflicts and not force:
            raise OpdslError(*(_conflict(folder / name, name in recorded) for name in conflicts))
        kept = tuple(name for name in edited if name not in conflicts)
        written = {
            n: texts[n].encode() for n in fresh if n not in kept and found.get(n) != fresh[n]
        }
        written |= relisted
        outdated = [
            name
            for name in found
            if name not in kept
            and found[name] != fresh.get(name)
            and (folder / name).parent.resolve().is_relative_to(folder.resolve())
        ]
        files = {name: recorded[name] for name in kept} | fresh
        record = {"format": FORMAT, "format_version": FORMAT_VERSION, "files": files}
        if own := {**schedules_of_edited(folder, kept), **(schedules or {})}:
            record["schedules"] = {name: text.split("\n") for name, text in own.items()}
        # The old files go, then the record changes, then the new files come. Wherever a kill
        # stops that, the record is true of each file that is there, and the rest are only missing.
        # A relisted file is replaced in one step, and a kill before it leaves only its old list.
        staging.path_for(RECORD).write_text(json.dumps(record, indent=2, sort_keys=True) + "\n")
        for name, data in written.items():
            staging.path_for(name).write_bytes(data)
        saved = staging.commit(removing=outdated, keeping=conflicts)
    return Update((*written, *(str(path.relative_to(folder)) for path in saved)), kept)


def _edited(
    found: Mapping[str, str], recorded: Mapping[str, str], fresh: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """The edited files, and those of them whose generated text has changed.

    Names that differ only in case are one file on some disks.
    """
    generated = {(name.lower(), digest) for name, digest in (*recorded.items(), *fresh.items())}
    edited = [name for name, digest in found.items() if (name.lower(), digest) not in generated]
    changed = {name.lower() for name in fresh if fresh[name] != recorded.get(name)}
    return edited, [name for name in edited if name.lower() in changed]


def _relisted(path: Path, text: str, recorded: str | None) -> bytes | None:
    """The edited file with the new list of steps, if that list is all that has changed."""
    if path.is_symlink() or not path.is_file():
        return None
    edited, fresh = path.read_bytes(), text.encode()
    is_only_the_list = _digest(with_steps_of(edited, fresh)) == recorded
    return with_steps_of(fresh, edited) if is_only_the_list else None


def recorded_files(folder: Path) -> dict[str, str]:
    """The digest of each file as it was generated."""
    path = folder / RECORD
    if not os.path.lexists(path):
        return {}
    try:
        record = read_json(path)
    except OpdslError as failure:
        raise OpdslError(*(replace(each, hint=_MENDING) for each in failure.diagnostics)) from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise error(f'{path} is damaged: its "format" is not "{FORMAT}"', hint=_MENDING)
    check_version(record, FORMAT_VERSION, path)
    files = record.get("files")
    if not isinstance(files, dict):
        raise error(f'{path} is damaged: its "files" is no object', hint=_MENDING)
    for name, digest in files.items():
        if not _PROJECT_FILE.fullmatch(name):
            raise error(f"{path} is damaged: {name!r:.100} is no file of a project", hint=_MENDING)
        if not isinstance(digest, str) or not _DIGEST.fullmatch(digest):
            raise error(f"{path} is damaged: it has no SHA-256 for {name}", hint=_MENDING)
    return files


def schedules_of_edited(folder: Path, edited: Iterable[str]) -> dict[str, str]:
    """What the record has for each variant whose file is among those, which may be nothing."""
    names = [match[1] for name in edited if (match := _VARIANT_FILE.fullmatch(name))]
    record = read_json(folder / RECORD) if names and recorded_files(folder) else {}
    schedules = record.get("schedules", {})
    found = (
        {name: schedules.get(name, []) for name in names} if isinstance(schedules, dict) else None
    )
    if found is None or not all(isinstance(x, list) for x in found.values()):
        raise error(f'{folder / RECORD} is damaged: its "schedules" has no lines', hint=_MENDING)
    return {name: "\n".join(map(str, lines)) for name, lines in found.items()}


def digest_of(text: str) -> str:
    return _digest(text.encode())


def edited_files(folder: Path) -> tuple[str, ...]:
    recorded = recorded_files(folder)
    return tuple(
        name for name, digest in _digests(folder, recorded).items() if digest != recorded[name]
    )


def _digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Of those that exist. What is no file, such as a broken link, matches no digest."""
    with reporting_os_errors(f"read {folder}"):
        return {
            name: _digest((folder / name).read_bytes()) if (folder / name).is_file() else ""
            for name in names
            if os.path.lexists(folder / name)
        }


def _digest(data: bytes) -> str:
    """An editor or a checkout that adds a BOM, or turns line ends into CRLF, has edited nothing."""
    return hashlib.sha256(data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")).hexdigest()


def _conflict(path: Path, is_ours: bool) -> Diagnostic:
    state = "has been edited, and its generated text has changed" if is_ours else "is in the way"
    hint = "--force writes it anew and keeps yours beside it as *.orig, to copy your code from"
    return Diagnostic(f"{path} {state}", hint=hint)
