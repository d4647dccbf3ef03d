"""Whether a folder already holds just what writing a case would put there."""

from __future__ import annotations

import hashlib
import json
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from opdsl.check import paths
from opdsl.golden import arrays, manifest
from opdsl.golden.folders import PlacedCase
from opdsl.golden.supplied import read_logical, read_stored
from opdsl.hashing import sha256_of
from opdsl.ir.nodes import Bindings
from opdsl.ir.program import Port
from opdsl.results import WeakGolden


def warnings_if_up_to_date(
    placed: PlacedCase,
    folder: Path,
    seed: int,
    names: Sequence[str],
    sources: Mapping[str, str],
    supplied: Mapping[str, Path],
) -> list[WeakGolden] | None:
    """None unless this run would write the manifest that is there, and its files are intact.

    `names` are the files that this run writes, and `sources` has the source of each tensor.
    """
    bindings = placed.case.bindings
    ports = {port.name: port for port in placed.case.program.ports}

    def expected(recorded: manifest.Entry) -> manifest.Entry:
        port, sha256 = ports[recorded["tensor"]], recorded["sha256"]
        if recorded["role"] == "text":
            return manifest.text_entry(port, recorded["path"], sha256)
        if port.name in supplied:
            sha256 = _sha256_of_supplied(supplied[port.name], port, bindings)
        return manifest.tensor_entry(port, bindings, sources[port.name], sha256)

    try:
        data = (folder / paths.MANIFEST).read_bytes()
        recorded = json.loads(data)
        entries = list(map(expected, recorded["files"]))
        warnings = [WeakGolden(**warning) for warning in recorded.get("warnings", ())]
        is_up_to_date = (
            sorted(entry["path"] for entry in entries) == sorted(names)
            and manifest.render(placed, seed, entries, warnings) == data
            and all(_is_intact(folder / entry["path"], entry) for entry in entries)
        )
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return warnings if is_up_to_date else None


def _sha256_of_supplied(path: Path, port: Port, bindings: Bindings) -> str | None:
    """None for a `.npy` that has yet to be laid out, since its file cannot be told from outside."""
    if read_logical(path, port, bindings) is not None:
        return None
    digest = hashlib.sha256()
    for _, chunk in arrays.chunks(read_stored(path, port, bindings)):
        digest.update(chunk.data)
    return digest.hexdigest()


def _is_intact(path: Path, entry: manifest.Entry) -> bool:
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode) or status.st_size != entry.get("bytes", status.st_size):
        return False
    if entry.get("source") == "zeros":
        return not status.st_blocks
    return bool(sha256_of(path) == entry["sha256"])
