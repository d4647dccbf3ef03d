"""The text of a spec or of its schedules, as editors save it."""

from __future__ import annotations

import stat
from pathlib import Path

from opdsl.support.errors import Source, Span, error
from opdsl.support.limits import MOST_SCHEDULE_BYTES, MOST_SPEC_BYTES


def read_source(path: Path, shown: str, at: Span | None = None) -> Source:
    data = _start_of(path, MOST_SPEC_BYTES + 1, shown, at)
    check_bytes(len(data), shown, at)
    return _decoded(data, shown, at)


def read_schedule_file(path: Path) -> Source:
    if len(data := _start_of(path, MOST_SCHEDULE_BYTES + 1, str(path), None)) > MOST_SCHEDULE_BYTES:
        raise error(f"{path} is too long: schedules have {MOST_SCHEDULE_BYTES >> 20} MiB at most")
    return _decoded(data, str(path), None)


def _start_of(path: Path, count: int, shown: str, at: Span | None) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe or a device may never end
            raise error(f"cannot read {shown}: it is a folder, a pipe or a device", at)
        with path.open("rb") as file:
            return file.read(count)
    except OSError as failure:
        raise error(f"cannot read {shown}: {failure.strerror}", at) from None


def source_of(text: str, shown: str, at: Span | None = None) -> Source:
    """`text`, as if it came from a file."""
    check_bytes(len(data := text.encode(errors="surrogatepass")), shown, at)
    return _decoded(data, shown, at)


def check_bytes(count: int, shown: str, at: Span | None) -> None:
    if count > MOST_SPEC_BYTES:
        limit = f"a spec and its imports have {MOST_SPEC_BYTES >> 10} KiB at most"
        raise error(f"{shown} is too long: {limit}", at, "data goes in files, with `--input`")


def _decoded(data: bytes, shown: str, at: Span | None) -> Source:
    try:
        text = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").decode("utf-8-sig")
    except UnicodeDecodeError as failure:
        line = failure.object.count(b"\n", 0, failure.start) + 1
        hint = "save it as UTF-8, not as GBK, ANSI or UTF-16"
        raise error(f"{shown}:{line}: this is not UTF-8 text", at, hint) from None
    return Source(shown, text)
