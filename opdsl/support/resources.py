"""Folders of data that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel holds these two inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent

SPECS = _ROOT / "specs"
TEMPLATES = _ROOT / "templates"
LIBRARY = _PACKAGE / "std"
