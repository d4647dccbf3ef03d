"""Shapes that follow a value, optional tensors, and lists of tensors."""

import numpy as np
import pytest

from opdsl.ir.program import Role
from opdsl.support.errors import OpdslError

LISTS = """
dim N = 3
input x: i32[s] for s in [[N], [2, N]]
input b: i32[N]
output none_at_all: i32[...] = t for t in x if false
output y: i32[...] = t + b for t in x
output z: i32[...] for t in x
output total: i32[...] = sum(y[1])
z = [-t for t in y]
"""


def test_lists_are_flat_ports_with_numbered_files(case, run):
    program, found = case(LISTS).program, run(LISTS)
    assert [(p.name, p.member_of, p.file, p.actual) for p in program.ports] == [
        ("x_0", ("x", 0), "input/input_x_0.bin", None),
        ("x_1", ("x", 1), "input/input_x_1.bin", None),
        ("b", None, "input/input_b.bin", None),
        ("y_0", ("y", 0), "output/golden_y_0.bin", "output/output_y_0.bin"),
        ("y_1", ("y", 1), "output/golden_y_1.bin", "output/output_y_1.bin"),
        ("z_0", ("z", 0), "output/golden_z_0.bin", "output/output_z_0.bin"),
        ("z_1", ("z", 1), "output/golden_z_1.bin", "output/output_z_1.bin"),
        ("total", None, "output/golden_total.bin", "output/output_total.bin"),
    ]
    outputs = program.declared(Role.OUTPUT)
    assert list(outputs) == ["none_at_all", "y", "z", "total"]
    assert (outputs["none_at_all"], outputs["z"]) == ((), program.ports[5:7])
    np.testing.assert_array_equal(found["z_1"], -(found["x_1"] + found["b"]), strict=True)
    assert found["total"] == (found["x_1"] + found["b"]).sum()


def test_clauses_see_the_names_of_the_loop(case, run):
    spec = """
    draw noise: f32[64] ~ uniform(i, i + 1) for i in range(3)
    input x: f32[...] = t for i, t in enumerate(noise) file "rank{i}/x.bin"
    extra rank: u8[1] = i for i in range(3) file "rank{i}/id.bin"
    output y: f32[...] = t * 2 for t in x updates t
    """
    ports, found = case(spec).program.ports, run(spec)
    assert [port.file for port in ports[2:4]] == ["rank2/x.bin", "rank0/id.bin"]
    assert [port.updates for port in ports[6:]] == ["x_0", "x_1", "x_2"]
    assert [set(np.floor(found[f"x_{i}"])) for i in range(3)] == [{0}, {1}, {2}]
    assert found["rank_2"] == [2]


def test_members_of_one_shape_are_drawn_apart_and_update_their_likes(case, run):
    spec = "input x: f32[8] for i in range(2)\noutput y: f32[8] = -t for t in x updates x"
    assert [port.updates for port in case(spec).program.ports[2:]] == ["x_0", "x_1"]
    assert not np.any(run(spec)["x_0"] == run(spec)["x_1"])


def test_an_open_shape_takes_its_layout_when_the_value_comes(run):
    found = run("input x: i8[2, 3]\noutput y: i8[...] as transposed\ny = x[:, :2]", stored=True)
    np.testing.assert_array_equal(found["y"], found["x"][:, :2].T, strict=True)


@pytest.mark.parametrize("is_present", [False, True])
def test_an_optional_tensor_is_none_when_absent(run, is_present):
    spec = """
    param has_bias = false, has_doubled = false
    input x: i32[4]
    input bias: i32[4] optional
    output y: i32[...] = x if bias == none else x + bias
    output doubled: i32[...] optional
    doubled = 2 * y
    """
    found = run(spec, has_bias=str(is_present).lower(), has_doubled=str(is_present).lower())
    assert list(found) == (["x", "bias", "y", "doubled"] if is_present else ["x", "y"])
    np.testing.assert_array_equal(found["y"], found["x"] + found.get("bias", 0))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("input z: f32[...]", "`...` is the shape of a value, and `z` is drawn"),
        ("output z: i32[...] = x[0]", "`z` is declared i32[...], but its value is f32[2]"),
        ("output z: f32[2] for t in x\nz = x[0]", "expected a list of 2 for `z`"),
        ("output z: f32[2] for t in x\nz = x[:1]", "expected a list of 2 for `z`"),
        ("output z: f32[2] for t in x", "`z` is never given a value"),
        ("input x_1: f32[2]", "`x_1` is also the name of a tensor of the list `x`"),
        ("dim z_0 = 1\ninput z: f32[2] for t in x", "`z_0` is also the name of a tensor"),
        ("input z: f32[2] for t in x file 'a.bin'", "the file of `z_0`"),
        ("output z: f32[2] = x[0] updates x", "`x` is a list, and has no tensor in the place"),
        ("output z: f32[...] = x[0][:1] updates x[1]", "f32[1] cannot take the place of f32[2]"),
        ("input z: f32[2] for t in x[0]", "expected a list"),
        ("input z: f32[1 <= 2]", "only an output's length can depend on data"),
        ("output z: f32[1 <= 2, 1 <= 2] = 0", "only one length of a tensor"),
        ("output z: f32[x[0][0] <= 2] = 0", "expected an integer scalar for the length"),
        ("output z: f32[1 <= 2] as lanes = 0", "whose length depends on data takes no `as`"),
        ("output z: i4[1 <= 2] = 0", "a file of i4 would not show this length"),
    ],
)
def test_mistakes(case, line, message):
    with pytest.raises(OpdslError) as raised:
        case(f"input x: f32[2] for i in range(2)\noutput y: f32[] = 0\n{line}")
    (diagnostic,) = raised.value.diagnostics
    assert message in diagnostic.message
    assert diagnostic.span
