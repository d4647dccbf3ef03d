"""Dims, params and attrs that are lists."""

import json
from pathlib import Path

import numpy as np
import pytest

import opdsl

SPEC = """op t {
  dim   shape = [2, 3], parts = [[1], shape]
  param perm: [int] = range(len(shape))[::-1], scales: [float] = none
  attr  w: [f32] = [1, 0.5]
  input  x: f32[shape] = reshape(cast(arange(zeros(shape, f32).size), f32), shape)
  input  b: f32[] optional = 100
  output y: f32[...] = transpose(x, perm) * w[-1] + (b if has_b else 0)
  cases "{shape}_{perm}_{parts}" { shape = [4] | [2, 1, 3] | [] }
}"""


@pytest.fixture(autouse=True)
def spec(workdir):
    Path("t.op").write_text(SPEC)


def recorded(folder):
    return json.loads(Path(folder, "manifest.json").read_text())["settings"]


def test_cases_have_their_own_ranks_and_plain_names(cli):
    assert [case.name for case in opdsl.eval_spec("t.op", "out")] == [
        "4_0_1_4",
        "2x1x3_2x1x0_1_2x1x3",
        "scalar_scalar_1_scalar",
    ]
    assert recorded("out/2x1x3_2x1x0_1_2x1x3") == dict(
        has_b=False,
        shape=[2, 1, 3],
        parts=[[1], [2, 1, 3]],
        perm=[2, 1, 0],
        scales="none",
        w=[1, 0.5],
    )
    listed = cli("list t.op").stdout
    assert "param has_b: bool = false" in listed
    assert "(shape = [2, 1, 3])" in listed


@pytest.mark.parametrize("shape", ["[3, 2]", "3,2", "(3,2,)", " [ 0x3 ,2 ] "])
def test_a_list_is_set_from_outside_and_verified(cli, shape):
    cli(f"eval t.op -o out -D 'shape={shape}' -D w=2 -D has_b=true -D scales=[inf]")
    expected = np.arange(6, dtype="f4").reshape(3, 2).T * 2 + 100
    assert Path("out/output/golden.bin").read_bytes() == expected.tobytes()
    assert opdsl.verify_array("out", "y", expected)
    assert opdsl.verify_array("out", "y", expected + 1).files[0].wrong == 6


def test_python_gives_lists_as_sequences():
    given = dict(shape=np.array([5, 1]), perm=range(2), parts=[(), [7]], scales=None)
    opdsl.eval_spec("t.op", "out", settings=given)
    assert list(recorded("out").values())[1:5] == [[5, 1], [[], [7]], [0, 1], "none"]


def test_only_the_lengths_of_a_list_of_dims_make_a_variant():
    sizes = SPEC.replace("[4] | [2, 1, 3] | []", "[4] | [5] | [6, 7]")
    assert len(opdsl.check_spec(opdsl.SpecText(sizes)).ir) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(
            (f"shape={text}", "expected a list such as `[8, 64]`")
            for text in ("[1", "1]", "1 2", "[1,,2]", "[[1]]", "[1],[2]", "")
        ),
        ("shape=[1,-1]", "expected a size"),
        ("shape=none", "expected a size"),
        ("parts=[1]", "expected a list, found `1`"),
        ("perm=[0.5]", "expected a whole number"),
        ("w=[1e39]", "does not fit f32"),
    ],
)
def test_a_bad_list_is_refused(refused, change, message):
    assert message in refused(f"eval t.op -o out -D '{change}'")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("dim s = [1], s_0 = 2", "`s_0` is the name of an item of the list `s`"),
        ("dim s = [1]; param p: [int] = s", "expected a whole number, found `s_0`"),
        ("param p: [str] = []", "a list holds `int`, `float`, `bool` or `dtype`"),
        ("dim s = [1, [2]]", "expected a list, found `1`"),
        ('dim s = [1]; cases "a" { s = 2 }', "expected a list, found `2`"),
        ("attr w: [i32] = [0.5]", "`w` is i32, and cannot be 0.5"),
    ],
)
def test_a_bad_declaration_is_refused(settings, message):
    with pytest.raises(opdsl.OpdslError) as failure:
        opdsl.check_spec(opdsl.SpecText(f"op t {{ {settings}; output y: i8[] = 0 }}"))
    assert message in str(failure.value)
