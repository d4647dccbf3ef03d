"""File and folder names: their defaults, and rules that keep them good on any common disk."""

from __future__ import annotations

import posixpath
import re
import unicodedata

from opdsl.ir.program import Role
from opdsl.support.errors import Mistake
from opdsl.support.limits import MOST_FILES, MOST_PATH_BYTES

MANIFEST = "manifest.json"
RUN_RESULTS = "actual"  # the folder of a case in which `opdsl run` leaves them
_LONGEST_NAME_BYTES = 200


def folded(name: str) -> str:
    """The same for all names that a disk may take for one, as macOS's does."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def check_name(name: str, what: str) -> None:
    """One file's or folder's own name."""
    if bad := re.search(r'[/\\:*?"<>|]', name):
        raise Mistake(f"{what} cannot hold `{bad[0]}`: {name!r}")
    if not name.isprintable() or name != name.strip() or name[-1:] in ("", "."):
        raise Mistake(f"{name!r} cannot be {what}")
    if folded(name).startswith(".opdsl-"):
        raise Mistake(f"{what} cannot start with `.opdsl-`, as opdsl's own files do")
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        raise Mistake(f"{what} has {_LONGEST_NAME_BYTES} bytes at most")


def checked_file(path: str) -> str:
    """`path` in its plain form, if it names a file inside the case's folder."""
    parts = path.removeprefix("./").split("/")
    if path.startswith("/") or ".." in parts:
        raise Mistake(f"{path!r} leaves the case's folder", "file names are relative to it")
    for part in parts:
        check_name(part, "a file name")
    if len(path.encode()) > MOST_PATH_BYTES:
        raise Mistake(f"a file's path has {MOST_PATH_BYTES} bytes at most")
    return "/".join(parts)


def default_file(role: Role, tensor: str, is_first: bool) -> str:
    if role is Role.OUTPUT:
        return "output/golden.bin" if is_first else f"output/golden_{tensor}.bin"
    return f"input/input_{tensor}.bin" if role is Role.INPUT else f"input/{tensor}.bin"


def default_actual(golden: str) -> str:
    folder, name = posixpath.split(golden)
    name = name.replace("golden", "output") if "golden" in name else f"output_{name}"
    return posixpath.join(folder, name)


class Files:
    """The files of one case, which must all be able to exist on a disk that ignores case."""

    def __init__(self) -> None:
        self._owners = {f"{MANIFEST}/": (MANIFEST, "the manifest")}  # by folded path
        self._folders: dict[str, tuple[str, str]] = {}  # each with one of its files

    def claim(self, path: str, owner: str) -> str:
        path = checked_file(path)
        key = folded(path) + "/"
        if key.endswith(".npy/"):
            raise Mistake(f'"{path}" would hold raw bytes, and no NumPy header', "name it .bin")
        if len(self._owners) > MOST_FILES:
            raise Mistake(f"a case has {MOST_FILES:,} files at most, counting the kernel's results")
        folders = [key[: at + 1] for at, character in enumerate(key[:-1]) if character == "/"]
        rivals = [self._folders.get(key), *map(self._owners.get, [*folders, key])]
        for taken, other in filter(None, rivals):
            raise Mistake(f'"{path}" collides with "{taken}", the file of {other}')
        if key.endswith((f"/{MANIFEST}/", ".op/")):
            raise Mistake(f'"{path}" would be taken for a manifest or a spec', "name it .bin")
        self._owners[key] = path, owner
        for folder in folders:
            self._folders.setdefault(folder, (path, owner))
        return path
