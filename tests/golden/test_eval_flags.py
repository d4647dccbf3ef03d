"""Supplied inputs, text dumps and zero inputs."""

from pathlib import Path

import numpy as np
import pytest

X = np.arange(6, dtype="f4").reshape(2, 3)
BIAS = np.array([10, 20, 30], "f4")


def save(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    values.tofile(path)


def test_input_replaces_one_tensor(cli, snapshot):
    save("x.bin", X)
    cli("eval scale.op -o drawn -D has_bias=true")
    cli("eval scale.op -o out -D has_bias=true --input x=x.bin")
    bias = np.fromfile("drawn/input/input_bias.bin", "f4")
    files = snapshot("out")
    assert files["input/input_x.bin"] == X.tobytes()
    assert files["input/input_bias.bin"] == bias.tobytes()
    assert files["output/golden.bin"] == (X + X + bias).tobytes()


def test_inputs_are_read_from_the_same_relative_paths(cli, snapshot):
    save("in/biased/input/input_x.bin", X)
    save("in/biased/input/input_bias.bin", BIAS)
    save("in/f32_2/input/input_x.bin", -X)
    cli("eval scale.op -o out --case biased --case f32_2 --inputs in")
    files = snapshot("out")
    assert files["biased/output/golden.bin"] == (X + X + BIAS).tobytes()
    assert files["f32_2/output/golden.bin"] == (-X - X).tobytes()
    assert files["f32_2/input/shape.bin"] == np.array([2, 3], "u4").tobytes()


def test_input_wins_over_inputs(cli, snapshot):
    save("in/input/input_x.bin", -X)
    save("in/input/input_bias.bin", BIAS)
    save("x.bin", X)
    cli("eval scale.op -o out -D has_bias=true --inputs in --input x=x.bin")
    assert snapshot("out")["output/golden.bin"] == (X + X + BIAS).tobytes()


def test_inputs_may_be_the_output_folder(cli, snapshot):
    cli("eval scale.op -o out -D M=2")
    save("out/input/input_x.bin", X)
    cli("eval scale.op -o out -D M=2 --inputs out")
    assert snapshot("out")["input/input_x.bin"] == X.tobytes()
    assert snapshot("out")["output/golden.bin"] == (X + X).tobytes()


def test_a_computed_input_follows_a_supplied_one(cli, snapshot):
    Path("pair.op").write_text(
        "op pair {\n input x: f32[6]\n input twice: f32[6] = x * 2\n output y: f32[6] = twice\n}"
    )
    save("x.bin", X)
    cli("eval pair.op -o out --input x=x.bin")
    assert snapshot("out")["input/input_twice.bin"] == (X + X).tobytes()


def test_supplied_padding_is_kept_but_not_computed_with(cli, snapshot):
    Path("total.op").write_text(
        "op total {\n input x: f32[2, 2] as padded([2, 3])\n output y: f32[] = sum(x, acc = f32)\n}"
    )
    save("x.bin", X)
    cli("eval total.op -o out --input x=x.bin")
    assert snapshot("out")["input/input_x.bin"] == X.tobytes()
    assert np.fromfile("out/output/golden.bin", "f4").tolist() == [0 + 1 + 3 + 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-D M=3 --input x=x.bin", "x.bin has 24 bytes, but f32[3, 3] takes 36"),
        ("-D M=1 --input x=x.bin", "x.bin has 24 bytes, but f32[1, 3] takes 12"),
        ("--case 'f32*' --input x=x.bin", "for `x` of scale case f32_5"),
        ("-D M=2 --input x=none.bin", "cannot read none.bin"),
        ("-D M=2 --input x=.", "cannot read ."),
        ("-D M=2 --inputs in", "cannot read in/input/input_x.bin"),
        ("-D M=2 --input bas=x.bin", "--input bas: no selected case has this input"),
        ("-D M=2 --input y=x.bin", "--input y: no selected case has this input"),
        ("--input x.bin", "is not NAME=FILE"),
        ("--zeros --text", "--zeros writes empty inputs"),
        ("--zeros --input x=x.bin", "--zeros writes empty inputs"),
        ("--zeros --inputs in", "--zeros writes empty inputs"),
    ],
)
def test_refused_inputs(refused, arguments, message):
    save("x.bin", X)
    assert message in refused(f"eval scale.op -o out {arguments}")


@pytest.mark.parametrize(
    ("dtype", "carrier"),
    [("f16", "f2"), ("f32", "f4"), ("f64", "f8"), ("i8", "i1"), ("i64", "i8"), ("u64", "u8")],
)
def test_text_reads_back_to_the_same_values(cli, dtype, carrier):
    Path("copy.op").write_text(
        f"op copy {{\n input x: {dtype}[500]\n output y: {dtype}[500] = x\n}}"
    )
    values = np.frombuffer(np.random.default_rng(0).bytes(500 * int(carrier[1])), carrier)
    save("x.bin", values)
    cli("eval copy.op -o out --text --input x=x.bin")
    number = float if dtype.startswith("f") else int
    for name in ("input/input_x.txt", "output/golden.txt"):
        lines = Path("out", name).read_text().splitlines()
        np.testing.assert_array_equal(np.array([number(line) for line in lines], carrier), values)


def test_text_holds_logical_values(cli, snapshot):
    Path("dump.op").write_text(
        """op dump {
          input  x: f32[2, 3] as transposed
          output y: bf16[2, 3] as NZ = cast(x / 2, bf16)
          output is_small: bool[] = max(x) < 9
        }"""
    )
    save("x.bin", X.T.copy())
    cli("eval dump.op -o out --text --input x=x.bin")
    files = snapshot("out")
    assert files["input/input_x.txt"] == b"0\n1\n2\n3\n4\n5\n"
    assert files["output/golden.txt"] == b"0\n0.5\n1\n1.5\n2\n2.5\n"
    assert files["output/golden_is_small.txt"] == b"1\n"


def test_text_refuses_to_take_a_tensors_file(refused):
    Path("clash.op").write_text(
        'op clash {\n input x: f32[1] file "a.bin"\n output y: f32[1] = x file "a.txt"\n}'
    )
    assert '--text: "a.txt" collides' in refused("eval clash.op -o out --text")


def test_zeros_writes_inputs_and_side_files_but_no_golden(cli, snapshot):
    cli("eval scale.op -o out --zeros -D T=f16 -D has_bias=true")
    files = snapshot("out")
    del files["manifest.json"]
    assert files == {
        "input/input_x.bin": bytes(12),
        "input/input_bias.bin": bytes(6),
        "input/shape.bin": np.array([2, 3], "u4").tobytes(),
    }


def test_zeros_take_no_room_on_disk(cli):
    cli(f"eval negate.op -o out --zeros -D N={2**26}")
    status = Path("out/input/input_x.bin").stat()
    assert status.st_size == 2**28
    assert status.st_blocks < 2**10
