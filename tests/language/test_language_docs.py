"""The reference pages show specs that work, and leave out no function."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from opdsl.check.builtins import BUILTINS
from opdsl.check.modules import library
from opdsl.numerics.dtypes import DTYPES
from opdsl.numerics.rounding import Rounding

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {
    path.stem: path.read_text(encoding="utf-8")
    for path in [*sorted(DOCS.glob("*.md")), DOCS.parent / "README.md"]
}
EXAMPLES = {
    re.search(r"^op (\w+)", example, re.MULTILINE)[1]: example
    for page in PAGES.values()
    for example in re.findall(r"```op\n(.*?)```", page, re.DOTALL)
}


def listed(page):
    """The names in the first column of a page's tables, each with its parameters."""
    cells = " ".join(re.findall(r"^\| (`.*?) \| ", page, re.MULTILINE))
    return dict(re.findall(r"`(\w+)(?:\(([^`]*)\))?`", cells))


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_checked_and_runs(load, run, name):
    defaults, *_ = load(EXAMPLES[name]).check()
    found = {tensor: value.shape for tensor, value in run(EXAMPLES[name]).items()}
    assert found == {p.name: defaults.bindings.sizes(p.type.shape) for p in defaults.program.ports}


def test_the_casts_give_what_their_comments_say(run):
    found = run(EXAMPLES["narrowed"])
    stated = dict(re.findall(r"output (\w+):.*# (.*)", EXAMPLES["narrowed"]))
    assert len(stated) == 4
    for name, numbers in stated.items():
        np.testing.assert_array_equal(found[name], list(map(float, numbers.split(","))))


@pytest.mark.parametrize("mode", [mode.value for mode in Rounding])
def test_the_table_of_rounding_modes(evaluate, mode):
    row = re.search(rf"^\| `{mode}` \|.*?\|(.*)\|$", PAGES["numerics"], re.MULTILINE)[1]
    assert evaluate(f"cast([2.5, -2.5, 3.5], i8, {mode})").tolist() == list(
        map(int, row.split("|"))
    )


def test_every_builtin_is_listed_with_its_parameters():
    shown = listed(PAGES["numerics"]) | listed(PAGES["language"])
    for name, builtin in BUILTINS.items():
        written = [(word.split(" =")[0], " = " in word) for word in shown[name].split(", ")]
        assert written == [(p.name, p.is_optional) for p in builtin.parameters], name


def test_the_library_is_listed_with_its_parameters_and_defaults():
    def signature(function):
        return ", ".join(
            p.name.text + (f" = {p.default.span.text}" if p.default else "")
            for p in function.definition.parameters
        )

    # What the library's files define lies in the scope that its functions close over.
    defined = library().bindings["relu"].value.scope.bindings
    pages = "\n".join(PAGES[name] for name in ("library", "operators", "quantisation"))
    assert listed(pages) == {
        name: signature(binding.value) if binding.declared_as == "function" else ""
        for name, binding in defined.items()
        if not name.startswith("_")
    }


def test_the_librarys_reference_is_what_its_comments_generate():
    refreshed = runpy.run_path(str(DOCS / "generate_library.py"))["refreshed"]
    outdated = [name for name, page in PAGES.items() if refreshed(page) != page]
    assert outdated == [], "run `python docs/generate_library.py`"


def test_every_dtype_is_listed():
    assert " ".join(f"`{dtype}`" for dtype in DTYPES) in PAGES["language"]
