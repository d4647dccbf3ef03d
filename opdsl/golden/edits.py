"""What a user has changed in a manifest, and how much of that the next one can keep.

The spec in the manifest shows what was declared, and so whatever differs from it is an edit.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from opdsl.check import paths
from opdsl.golden import manifest
from opdsl.golden.folders import PlacedCase
from opdsl.golden.manifest import Entry
from opdsl.golden.manifest_schema import unknown_keys
from opdsl.ir.program import Port, Role
from opdsl.support.errors import Mistake, OpdslError

_EDITABLE = ("actual", "tolerance")


class Edits:
    def __init__(self) -> None:
        self.kept: dict[str, Entry] = {}  # by tensor; None for a deleted key
        self.lost: list[str] = []  # what the others are, and why

    def applied_to(self, entries: Iterable[Entry]) -> list[Entry]:
        def edited(entry: Entry) -> Entry:
            if entry["role"] != "output" or entry["tensor"] not in self.kept:
                return entry
            merged = entry | self.kept[entry["tensor"]]
            return {key: value for key, value in merged.items() if value is not None}

        return list(map(edited, entries))


def edits_in(
    old: Entry | None,
    placed: PlacedCase | None = None,
    ports: Sequence[Port] = (),
    names: Sequence[str] = (),
) -> Edits:
    """For a manifest that gives way to one of `placed`, with these ports and these files."""
    edits = Edits()
    if not old:
        return edits
    edits.lost += [f"the key `{key}`, which opdsl does not write" for key in unknown_keys(old)]
    is_same_op = placed and placed.spec.name == old["op"]
    outputs = {port.name: port for port in ports if is_same_op and port.role is Role.OUTPUT}
    declared = functools.cache(lambda: _declared(old, placed))
    for entry in (entry for entry in old["files"] if entry["role"] == "output"):
        for key in _EDITABLE:
            _merge(edits, entry, key, outputs.get(entry["tensor"]), declared)
    if edits.kept:
        _drop_collisions(edits, outputs, names)
    return edits


def _merge(
    edits: Edits,
    entry: Entry,
    key: str,
    port: Port | None,
    declared: Callable[[], Mapping[str, Port]],
) -> None:
    tensor, value = entry["tensor"], entry.get(key)
    if port and value == getattr(port, key):
        return
    earlier = declared().get(tensor)
    default = paths.default_actual(entry["path"]) if key == "actual" else None
    if value == (getattr(earlier, key) if earlier else default):
        return
    if not earlier:
        edits.lost.append(f"perhaps the `{key}` of `{tensor}`, for its spec no longer checks")
    elif not port:
        edits.lost.append(f"the `{key}` of `{tensor}`, which gets no golden now")
    elif getattr(port, key) != getattr(earlier, key):
        edits.lost.append(f"the `{key}` of `{tensor}`, which has changed in the spec too")
    else:
        edits.kept.setdefault(tensor, {})[key] = value


def _declared(old: Entry, placed: PlacedCase | None) -> dict[str, Port]:
    if (
        placed
        and manifest.is_of(old, placed.spec)
        and old["settings"] == manifest.settings_of(placed.case)
    ):
        case = placed.case
    else:
        from opdsl.golden.stored_spec import stored_case, stored_spec  # and with them the checker

        try:
            spec = stored_spec(old["spec"]["text"], old["spec"]["imports"])
            case = stored_case(spec, old["settings"])
        except OpdslError:
            return {}
    return {port.name: port for port in case.program.ports_of(Role.OUTPUT)}


def _drop_collisions(edits: Edits, outputs: Mapping[str, Port], names: Sequence[str]) -> None:
    files = paths.Files()
    moved = {tensor: kept for tensor, kept in edits.kept.items() if "actual" in kept}
    others = [port.actual for port in outputs.values() if port.actual and port.name not in moved]
    for name in dict.fromkeys((*names, *others)):
        files.claim(name, "the spec")
    claimed = set()  # outputs that share a golden's file may share a result's too
    for tensor, kept in moved.items():
        if (place := (outputs[tensor].file, kept["actual"])) in claimed:
            continue
        try:  # a result, unlike a spec's file, may be named as a NumPy file
            files.claim(kept["actual"].replace(".npy", ".npy_"), f"`{tensor}`")
            claimed.add(place)
        except Mistake as mistake:
            del kept["actual"]
            edits.lost.append(f"the `actual` of `{tensor}`, for {mistake.message}")
