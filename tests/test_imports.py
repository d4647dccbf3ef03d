"""Imports point one way. Read from the source, so that those inside functions count too."""

import ast
import functools
import graphlib
import itertools
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "opdsl"
PUBLIC = "__init__"

# A part may import from the rows below its own. The parts of one row know nothing of each other.
LAYERS = (
    ("__main__",),
    ("cli", "testing"),
    (PUBLIC,),
    ("api",),
    ("run",),
    ("sim", "verify", "interchange", "editing"),
    ("golden", "project"),
    ("kernel",),
    ("check",),
    ("syntax", "ir"),
    ("numerics",),
    ("support",),
)
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row}
# The commands are thin: whatever one does, a script can do through the public names.
ONLY = {"cli": {PUBLIC}}
FOR_ALL = "opdsl.support.errors."


def part_of(name):
    """`opdsl.ir.nodes.Node` is in `ir`, and `opdsl.eval_spec` among the public names."""
    top, part, *_ = [*name.split("."), PUBLIC]
    return None if top != "opdsl" else part if part in DEPTH else PUBLIC


def imported_names(node, package):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        return [f"{module}.{alias.name}" for alias in node.names]
    return []


@functools.cache
def imports_in(path, source):
    """Each line and full name that the file at `path`, relative to the package, imports."""
    package, nodes = ".".join(("opdsl", *path.parts[:-1])), ast.walk(ast.parse(source))
    return [(node.lineno, name) for node in nodes for name in imported_names(node, package)]


def breaches(path, source):
    own = Path(path.parts[0]).stem
    allowed = ONLY.get(own) or {part for part in DEPTH if DEPTH[part] > DEPTH[own]}
    return [
        f"opdsl/{path.as_posix()}:{line} imports {name}"
        for line, name in imports_in(path, source)
        if part_of(name) not in {None, own, *allowed} and not name.startswith(FOR_ALL)
    ]


def circle_in(sources):
    """Among the members of any one package, where a package inside it counts as one member."""
    modules = {("opdsl", *path.with_suffix("").parts): path for path in sources}
    packages = {module[:end] for module in modules for end in range(1, len(module))}
    graph = defaultdict(set)
    for own, path in modules.items():
        for _, name in imports_in(path, sources[path]):
            other = tuple(name.split("."))
            while other and other not in modules and other not in packages:
                other = other[:-1]
            if other and (other := other + ("__init__",) * (other in packages)) != own:
                end = next(end for end in itertools.count() if own[:end] != other[:end])
                graph[".".join(own[:end])].add(".".join(other[:end]))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as failure:
        return set(failure.args[1])
    return set()


@pytest.fixture(scope="module")
def sources():
    return {path.relative_to(PACKAGE): path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))}


def test_every_part_has_a_layer(sources):
    assert {Path(path.parts[0]).stem for path in sources} == set(DEPTH)


def test_imports_point_one_way(sources):
    assert [each for path, source in sources.items() for each in breaches(path, source)] == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("golden/a.py", "from opdsl.verify.judge import Options"),
        ("check/inner/a.py", "def f():\n    import opdsl.golden.writer"),
        ("check/inner/a.py", "from ...golden import writer"),
        ("ir/a.py", "if TYPE_CHECKING:\n    from opdsl import check"),
        ("ir/__init__.py", "from .. import syntax"),
        ("verify/a.py", "from opdsl import eval_spec"),
        ("support/errors.py", "import opdsl"),
        ("cli/a.py", "from opdsl.golden import writer"),
    ],
)
def test_a_breach_is_seen_however_it_is_written(path, source):
    assert len(breaches(Path(path), source)) == 1


def test_no_package_has_a_circle_of_imports(sources):
    assert circle_in(sources) == set()


@pytest.mark.parametrize(
    ("files", "circle"),
    [
        ({"a": "from . import b", "b": "from .c import C", "c": ""}, ""),
        ({"a": "from . import b", "b": "def f():\n    from opdsl.ir.a import A"}, "a b"),
        ({"a": "import opdsl.ir.b", "b": "from .c import C", "c": "from . import a"}, "a b c"),
        ({"a": "from .inner import b", "inner/b": "", "inner/c": "from .. import a"}, "a inner"),
        ({"__init__": "from .a import A", "a": "from opdsl.ir import B"}, "__init__ a"),
    ],
)
def test_a_circle_is_seen_however_it_is_written(files, circle):
    sources = {Path(f"ir/{name}.py"): source for name, source in files.items()}
    assert circle_in(sources) == {f"opdsl.ir.{name}" for name in circle.split()}
