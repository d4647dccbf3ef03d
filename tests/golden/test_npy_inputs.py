"""`.npy` files, as people save them."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from opdsl.golden.arrays import open_stored
from opdsl.numerics.dtypes import F32

X = np.array([[1, -2, 0.5], [3, 0, -6]], "f4")
BF16 = X.astype(ml_dtypes.bfloat16)
E4M3, E5M2 = X.astype(ml_dtypes.float8_e4m3fn), X.astype(ml_dtypes.float8_e5m2)
NIBBLES = np.array([[1, -2, 7], [-8, 0, -1]], "i1")
PACKED = bytes([0xE1, 0x07, 0x08, 0x0F])
FLAGS = np.array([[1, 0, 0], [1, 1, 0]], "u1")


def supply(declaration, array):
    Path("copy.op").write_text(
        f"op copy {{\n input x: {declaration}\n output y: (x.dtype)[x.size] = reshape(x, [-1])\n}}"
    )
    np.save("x.npy", array)
    return "eval copy.op -o out --input x=x.npy"


@pytest.mark.parametrize(
    ("dtype", "array", "stored"),
    [
        ("f32", X, X.tobytes()),
        ("f32", X.ravel(), X.tobytes()),
        ("f32", X[None], X.tobytes()),
        ("f32", np.asfortranarray(X), X.tobytes()),
        ("f32", X.astype(">f4"), X.tobytes()),
        ("bf16", BF16, BF16.tobytes()),
        ("bf16", BF16.view("u2"), BF16.tobytes()),
        ("bf16", BF16.view("i2"), BF16.tobytes()),
        ("bf16", X, BF16.tobytes()),
        ("f8e4m3", E4M3.view("i1"), E4M3.tobytes()),
        ("f8e4m3", X.astype("f2"), E4M3.tobytes()),
        ("f8e5m2", E5M2, E5M2.tobytes()),
        ("f4e2m1", X, bytes([0xC2, 0x01, 0x05, 0x0F])),
        ("i4", NIBBLES, PACKED),
        ("i4", NIBBLES.astype("i8"), PACKED),
        ("i4", np.frombuffer(PACKED, "u1").reshape(2, 2), PACKED),
        ("i4", np.frombuffer(PACKED, "i2"), PACKED),
        ("bool", FLAGS.astype(bool), FLAGS.tobytes()),
        ("bool", FLAGS.astype("i4"), FLAGS.tobytes()),
        ("u1", FLAGS.astype(bool), bytes([0b001, 0b011])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_array_becomes_the_stored_bytes(cli, dtype, array, stored):
    cli(supply(f"{dtype}[2, 3] = full([2, 3], {'true' if dtype == 'bool' else 1}, {dtype})", array))
    assert Path("out/input/input_x.bin").read_bytes() == stored


def test_a_scalar(cli):
    cli(supply("f32[]", np.float32(2.5)))
    assert np.fromfile("out/output/golden.bin", "f4").tolist() == [2.5]


@pytest.mark.parametrize(
    ("layout", "array", "stored"),
    [
        ("transposed", X, X.T),
        ("transposed", X.T, X.T),
        ("transposed", X.T.ravel(), X.T),
        ("padded([2, 4])", X, np.pad(X, [(0, 0), (0, 1)])),
        ("padded([2, 3])", X, X),
    ],
)
def test_a_layout_takes_the_logical_or_the_stored_shape(cli, layout, array, stored):
    cli(supply(f"f32[2, 3] as {layout}", array))
    assert Path("out/input/input_x.bin").read_bytes() == stored.tobytes()
    assert Path("out/output/golden.bin").read_bytes() == X.tobytes()


@pytest.mark.parametrize(
    ("declaration", "array", "message"),
    [
        ("f32[2, 3]", X.astype("f8"), "x.npy holds f64, but f32 is expected"),
        ("f32[2, 3]", X.view("i4"), "x.npy holds i32, but f32 is expected"),
        ("i8[2, 3]", FLAGS, "x.npy holds u8, but i8 is expected"),
        ("f16[2, 3]", BF16, "x.npy holds |V2, but f16 is expected"),
        ("bf16[2, 3]", X.astype("f2"), "save its bits as uint16 or its values as float32"),
        ("bf16[2, 3]", X + 0.001, "x.npy has 1.001 at [0, 0], which is no bf16 value"),
        ("f8e4m3[2, 3]", E5M2, "x.npy holds f8e5m2, but f8e4m3 is expected"),
        ("i4[2, 3]", NIBBLES + 1, "x.npy has 8 at [0, 2], which is no i4 value"),
        ("bool[2, 3]", FLAGS * 2, "x.npy has 2 at [0, 0], which is no bool value"),
        ("f32[2, 3]", X.T, "x.npy has the shape [3, 2], but f32[2, 3] is expected"),
        ("f32[2, 3]", X[:0], "x.npy has the shape [0, 3]"),
        ("f32[2, 3] as NZ", X[:1], "the plain tensor, f32[2, 3], would do too"),
        ("f32[2, 2] as transposed", X[:, :2], "the shape is [2, 2] either way"),
        ("f32[2, 3]", X.astype(object), "x.npy holds object, not plain numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_array_is_refused(refused, declaration, array, message):
    assert message in refused(supply(declaration, array))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-4], "x.npy has 20 bytes of data, but its header promises 24"),
        (lambda data: data[:30], "x.npy is not in NumPy's .npy format"),
        (lambda data: data[-24:], "x.npy is not in NumPy's .npy format"),
        (lambda data: data.replace(b"(2, 3), }  ", b"(-2, -3), }"), "is not in NumPy's"),
        (lambda data: data.replace(b"'<f4'", b"'|V0'")[:-24], "not plain numbers"),
        (lambda data: data[:8] + b"\xd1\x07" + b"-" * 2000 + b"1", "is not in NumPy's"),
        (lambda data: b"", "x.npy is not in NumPy's .npy format"),
    ],
)
def test_a_damaged_file_is_refused(refused, damage, message):
    command = supply("f32[2, 3]", X)
    Path("x.npy").write_bytes(damage(Path("x.npy").read_bytes()))
    assert message in refused(command)


def test_under_inputs_a_npy_stands_in_for_a_missing_bin(cli):
    Path("in/input").mkdir(parents=True)
    np.save("in/input/input_x.npy", X)
    cli("eval scale.op -o out -D M=2 --inputs in")
    assert Path("out/output/golden.bin").read_bytes() == (X + X).tobytes()
    (-X).tofile("in/input/input_x.bin")
    cli("eval scale.op -o new -D M=2 --inputs in")
    assert Path("new/output/golden.bin").read_bytes() == (-X - X).tobytes()


@pytest.mark.parametrize("name", ["x.npy", "x.bin"])
def test_a_plain_file_is_mapped_and_not_copied(name):
    np.save("x.npy", X)
    X.tofile("x.bin")
    data = open_stored(Path(name), F32, [2, 3])
    assert isinstance(data, np.memmap)
    assert (data.dtype, data.flags.writeable, data.tobytes()) == ("u1", False, X.tobytes())
