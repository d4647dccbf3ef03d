"""Tells what kind of description `import` is given, and reads it."""

from __future__ import annotations

import os
from pathlib import Path

from opdsl.interchange.descriptions import OpDesc
from opdsl.interchange.reader import read_prototype
from opdsl.support.errors import error

_YAML, _TASK_FILE = (".yaml", ".yml"), "proto.yaml"
_OPENING = "(\N{FULLWIDTH LEFT PARENTHESIS}"


def read_description(given: str | os.PathLike[str], chosen: str | None) -> OpDesc:
    path = Path(given)
    if _is_schema(given):
        from opdsl.interchange.schemas import read_schema

        op = read_schema(str(given))
    elif path.suffix.lower() in _YAML or os.path.lexists(path / _TASK_FILE):
        from opdsl.interchange.benchmark import read_task

        op = read_task(path / _TASK_FILE if path.is_dir() else path)
    else:
        return read_prototype(path, chosen)
    if chosen is not None:
        raise error("--op chooses among the operators of an msopgen prototype", hint="leave it out")
    return op


def _is_schema(given: str | os.PathLike[str]) -> bool:
    if not isinstance(given, str) or os.path.lexists(given):
        return False
    return any(mark in given for mark in _OPENING) and not given.endswith((".json", *_YAML))
