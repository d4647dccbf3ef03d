"""Imports point one way. Read from the source, so that those inside functions count too."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "opdsl"
API = "__init__"

# A part may import from the rows below its own. The parts of one row know nothing of each other.
LAYERS = (
    ("__main__",),
    ("cli", "testing"),
    (API,),
    ("calling",),
    ("sim",),
    ("verify", "interchange"),
    ("golden", "emit"),
    ("check",),
    ("syntax", "ir"),
    ("numerics", "ownership", "templating"),
    ("cache", "compilers", "hashing", "json_files", "resources", "results", "spec_text", "staging"),
    ("errors",),
    ("limits", "version"),
)
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row}
# The commands are thin: whatever one does, a script can do through the API.
ONLY = {"cli": {API, "errors"}}


def part_of(name):
    """`opdsl.ir.nodes.Node` is in `ir`, and `opdsl.eval_spec` in the API."""
    top, part, *_ = [*name.split("."), API]
    return None if top != "opdsl" else part if part in DEPTH else API


def imported_names(node, package):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        return [f"{module}.{alias.name}" for alias in node.names]
    return []


def breaches(path, source):
    """The forbidden imports in the file at `path`, which is relative to the package."""
    own, package = Path(path.parts[0]).stem, ".".join(("opdsl", *path.parts[:-1]))
    allowed = ONLY.get(own) or {part for part in DEPTH if DEPTH[part] > DEPTH[own]}
    return [
        f"opdsl/{path.as_posix()}:{node.lineno} imports {name}"
        for node in ast.walk(ast.parse(source))
        for name in imported_names(node, package)
        if part_of(name) not in {None, own, *allowed}
    ]


def source_files():
    return sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def test_every_part_has_a_layer():
    assert {Path(path.parts[0]).stem for path in source_files()} == set(DEPTH)


def test_imports_point_one_way():
    found = [breaches(path, (PACKAGE / path).read_bytes()) for path in source_files()]
    assert [breach for in_file in found for breach in in_file] == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("golden/a.py", "from opdsl.emit.plan import Plan"),
        ("emit/fused/a.py", "def f():\n    import opdsl.golden.writer"),
        ("emit/fused/a.py", "from ...golden import writer"),
        ("ir/a.py", "if TYPE_CHECKING:\n    from opdsl import check"),
        ("ir/__init__.py", "from .. import syntax"),
        ("verify/a.py", "from opdsl import eval_spec"),
        ("errors.py", "import opdsl"),
        ("cli/a.py", "from opdsl.golden import writer"),
    ],
)
def test_a_breach_is_seen_however_it_is_written(path, source):
    assert len(breaches(Path(path), source)) == 1
