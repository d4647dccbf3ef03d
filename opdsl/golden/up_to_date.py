"""Whether a folder already holds just what writing a case would put there."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from opdsl.golden import arrays, manifest
from opdsl.golden.earlier_case import EarlierCase, contents_of
from opdsl.golden.edits import Edits
from opdsl.golden.folders import PlacedCase
from opdsl.golden.supplied import read_logical, read_stored
from opdsl.ir.nodes import Bindings
from opdsl.ir.program import Port
from opdsl.support.ownership import Content


def is_up_to_date(
    placed: PlacedCase,
    earlier: EarlierCase,
    edits: Edits,
    seed: int,
    names: Sequence[str],
    sources: Mapping[str, str],
    supplied: Mapping[str, Content | None],
) -> bool:
    """Whether this run would write the manifest that is there, and its files are intact.

    `names` are the files that this run writes, `sources` has the source of each tensor, and
    `supplied` what is known of each supplied one.
    """
    # Writing again clears away what a kill left.
    if not (recorded := earlier.manifest) or earlier.is_marked or not all(supplied.values()):
        return False
    listed = recorded["files"]
    if {entry["path"] for entry in listed} != set(names):
        return False
    tensors = [entry["tensor"] for entry in listed if entry["role"] != "text"]
    if sorted(tensors) != sorted(sources) or any(e["tensor"] not in sources for e in listed):
        return False
    ports, bindings = {port.name: port for port in placed.case.program.ports}, placed.case.bindings

    def expected(entry: manifest.Entry) -> manifest.Entry:
        port, sha256 = ports[entry["tensor"]], entry["sha256"]
        if entry["role"] == "text":
            return manifest.text_entry(port, entry["path"], sha256)
        if content := supplied.get(port.name):
            sha256 = content.sha256
        return manifest.tensor_entry(port, bindings, sources[port.name], sha256, entry["shape"])

    entries = edits.applied_to(map(expected, listed))
    fresh = manifest.document(placed, seed, entries, manifest.warnings_in(recorded))
    # As text, in which true is not 1. How an editor has laid the manifest out does not count.
    return json.dumps(fresh, sort_keys=True) == json.dumps(recorded, sort_keys=True) and all(
        earlier.ledger.holds(*file) for file in contents_of(entries).items()
    )


def content_of_supplied(path: Path, port: Port, bindings: Bindings) -> Content | None:
    """None where its file cannot be told from outside: it is shared, or has yet to be laid out."""
    if port.sharers or read_logical(path, port, bindings) is not None:
        return None
    digest = hashlib.sha256()
    for _, chunk in arrays.chunks(data := read_stored(path, port, bindings)):
        digest.update(chunk.data)
    return Content(digest.hexdigest(), data.size)
