"""Files that hold several tensors. Each tensor is first written by itself, as any other is."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from opdsl.golden.manifest import Entry
from opdsl.ir.program import Port
from opdsl.support.hashing import sha256_of
from opdsl.support.staging import Staging


def own_path(staging: Staging, port: Port) -> Path:
    return staging.path_for(_part_name(port) if port.sharers else port.file)


def join(staging: Staging, ports: Sequence[Port], entries: Sequence[Entry]) -> list[Entry]:
    """Puts each shared file together. Gives the entries, with the hashes of those files."""
    hashes = {}
    for name in dict.fromkeys(port.file for port in ports if port.sharers):
        with staging.path_for(name).open("wb") as file:
            for port in (port for port in ports if port.file == name):
                with own_path(staging, port).open("rb") as part:
                    shutil.copyfileobj(part, file)
                staging.discard(_part_name(port))
        hashes[name] = sha256_of(staging.path_for(name))
    return [entry | {"sha256": hashes.get(entry["path"], entry["sha256"])} for entry in entries]


def _part_name(port: Port) -> str:
    """No spec can name a file so."""
    return f"{port.file}:{port.name}"
