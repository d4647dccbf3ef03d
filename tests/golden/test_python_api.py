import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdsl


def test_eval_spec_says_what_it_wrote():
    assert opdsl.eval_spec([Path("square.op"), "negate.op"], "out") == [
        opdsl.WrittenCase("square", "n1", Path("out/square/n1")),
        opdsl.WrittenCase("square", "n8", Path("out/square/n8")),
        opdsl.WrittenCase("negate", None, Path("out/negate")),
    ]


def test_cases_is_one_pattern_or_several():
    assert [case.name for case in opdsl.eval_spec("square.op", "a", cases="n8")] == ["n8"]
    written = opdsl.eval_spec("scale.op", "b", cases=["biased", "f16*"], shard=(1, 2))
    assert [case.name for case in written] == ["f16_2", "biased"]


@pytest.mark.parametrize(
    "settings",
    [
        dict(M=4, T="f16", has_bias=True, factor=0.5),
        dict(M="4", T=np.float16, has_bias="true", factor="0.5"),
        dict(M=np.int64(4), T=np.dtype("f2"), has_bias=np.True_, factor=np.float32(0.5)),
    ],
)
def test_settings_are_text_or_python_or_numpy_values(cli, snapshot, settings):
    cli("eval scale.op -o cli -D M=4 -D T=f16 -D has_bias=true -D factor=0.5 --seed 3")
    opdsl.eval_spec("scale.op", Path("api"), settings=settings, seed=np.int64(3))
    assert snapshot("api") == snapshot("cli")


def test_check_spec():
    checked = opdsl.check_spec("square.op")
    assert (checked.op, checked.cases, len(checked.ir)) == ("square", ("n1", "n8"), 1)


def test_an_error_carries_every_mistake():
    with pytest.raises(opdsl.OpdslError) as raised:
        opdsl.eval_spec("scale.op", "out", settings=dict(M=-1, T="i8"))
    places = [str(diagnostic.span) for diagnostic in raised.value.diagnostics]
    assert places == ["scale.op:3:7", "scale.op:4:9"]


def test_the_command_line_starts_without_the_heavy_packages():
    script = (
        "import sys, opdsl.cli; opdsl.cli.main.get_command(None, 'all of them');"
        "print(*{'numpy', 'lark', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_every_type_in_a_result_can_be_imported():
    public = [getattr(opdsl, name) for name in opdsl.__all__]
    annotations = " ".join(
        str(annotation)
        for each in public
        if each is not opdsl.Diagnostic
        for annotation in getattr(each, "__annotations__", {}).values()
    )
    general = {"Callable", "Iterable", "Literal", "Mapping", "Path", "PathLike"}
    general |= {"ForwardRef", "None", "Inf", "NaN"}
    assert set(re.findall(r"\b[A-Z]\w+", annotations)) - general <= set(opdsl.__all__)


@pytest.mark.parametrize("keyword", [{"seed": 1.9}, {"seed": "1"}, {"jobs": 1.5}])
def test_a_number_is_not_rounded_silently(keyword):
    with pytest.raises(opdsl.OpdslError, match="takes a whole number"):
        opdsl.eval_spec("negate.op", "out", **keyword)


def test_a_project_with_type_errors_is_false():
    def project(errors):
        return opdsl.EmittedProject("op", Path(), (), (), (), (opdsl.CheckedSource("a", errors),))

    assert project("") and not project("a:1: error")
