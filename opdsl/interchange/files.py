"""Renders and writes files that are the user's from then on."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from opdsl import templating
from opdsl.errors import error
from opdsl.staging import check_room, staged


def render(template: str, **context: object) -> str:
    environment = templating.environment("interchange", python=ascii)
    return environment.get_template(template).render(context)


def write(folder: Path, contents: Iterable[tuple[str, bytes]], force: bool) -> None:
    """All of the files or none. Without `force`, none that is there already may change."""
    with staged(folder) as staging:
        for name, data in contents:
            check_room(folder, [name])
            if not force and (path := folder / name).exists() and path.read_bytes() != data:
                hint = "choose another place with -o, or pass --force to overwrite it"
                raise error(f"{path} exists already, and would change", hint=hint)
            staging.path_for(name).write_bytes(data)
        staging.commit()
