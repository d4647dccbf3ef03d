"""Renders and writes files that are the user's from then on."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

from opdsl.support import templating
from opdsl.support.ownership import Content, Ledger, notes_on_kept, refuse
from opdsl.support.staging import check_room, staged


def render(template: str, **context: object) -> str:
    environment = templating.environment("interchange", python=ascii)
    return environment.get_template(template).render(context)


def write(folder: Path, contents: Iterable[tuple[str, bytes]], force: bool) -> list[str]:
    """All of the files or none. Gives a note on each earlier one that `force` has set aside."""
    with staged(folder) as staging:
        ledger, changing = Ledger(folder, ()), []
        for name, data in contents:
            check_room(folder, [name])
            if not ledger.holds(name, Content(hashlib.sha256(data).hexdigest(), len(data))):
                staging.path_for(name).write_bytes(data)
                changing += [name] if ledger.objection(name) else []
        refuse({folder / n: "exists already, and would change" for n in changing if not force})
        return notes_on_kept(staging.commit(keeping=changing))
