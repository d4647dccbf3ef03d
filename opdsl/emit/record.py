"""Writes a project's files, and keeps a record of them by which to tell the user's edits."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from opdsl.check.paths import checked_file
from opdsl.errors import Diagnostic, Mistake, OpdslError, error, reporting_os_errors
from opdsl.staging import check_room, staged

RECORD = ".opdsl-emit.json"
FORMAT = "opdsl-project"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Update:
    written: tuple[str, ...]
    kept: tuple[str, ...]


def update(folder: Path, texts: Mapping[str, str], force: bool) -> Update:
    """An edited file stays while its generated text is the same. Otherwise it takes `force`."""
    check_room(folder, [*texts, RECORD])
    recorded = _read_record(folder / RECORD)
    fresh = {name: digest_of(text) for name, text in texts.items()}
    found = _digests(folder, {**recorded, **fresh})
    edited = [n for n, digest in found.items() if digest not in (recorded.get(n), fresh.get(n))]
    conflicts = [name for name in edited if name in fresh and fresh[name] != recorded.get(name)]
    if conflicts and not force:
        raise OpdslError(*(_conflict(folder / name, name in recorded) for name in conflicts))

    kept = tuple(name for name in edited if name not in conflicts)
    written = tuple(name for name in fresh if name not in kept and found.get(name) != fresh[name])
    outdated = [
        name
        for name in found
        if name not in fresh
        and name not in kept
        and (folder / name).resolve().is_relative_to(folder.resolve())
    ]
    files = {name: recorded[name] for name in kept} | fresh
    record = {"format": FORMAT, "format_version": FORMAT_VERSION, "files": files}
    with staged(folder) as staging:
        for name in written:
            staging.path_for(name).write_bytes(texts[name].encode())
        staging.path_for(RECORD).write_text(json.dumps(record, indent=2, sort_keys=True) + "\n")
        staging.commit(removing=outdated)
    return Update(written, kept)


def recorded_files(folder: Path) -> dict[str, str]:
    """The digest of each file as it was generated."""
    return _read_record(folder / RECORD)


def digest_of(text: str) -> str:
    return _digest(text.encode())


def edited_files(folder: Path) -> tuple[str, ...]:
    recorded = recorded_files(folder)
    return tuple(
        name for name, digest in _digests(folder, recorded).items() if digest != recorded[name]
    )


def _digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Of those of the files that exist."""
    with reporting_os_errors(f"read {folder}"):
        return {n: _digest((folder / n).read_bytes()) for n in names if (folder / n).is_file()}


def _digest(data: bytes) -> str:
    """A checkout that turns line ends into CRLF has edited nothing."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def _conflict(path: Path, is_ours: bool) -> Diagnostic:
    state = "has been edited, and its generated text has changed" if is_ours else "is in the way"
    hint = "emit into another folder and merge, or pass --force to overwrite it"
    return Diagnostic(f"{path} {state}", hint=hint)


def _read_record(path: Path) -> dict[str, str]:
    with reporting_os_errors(f"read {path}"):
        if not path.exists():
            return {}
        data = path.read_bytes()
    try:
        record = json.loads(data)
        if record["format_version"] > FORMAT_VERSION:
            raise error(f"{path} was written by a newer opdsl", hint="upgrade opdsl")
        return {checked_file(name): digest for name, digest in record["files"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, Mistake):
        hint = "delete it; files that differ from what emit writes then count as edited"
        raise error(f"{path} is damaged", hint=hint) from None
