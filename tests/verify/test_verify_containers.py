"""A file is read as what it is, or refused: as an input, a result and a golden."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opdsl

X = np.arange(1, 25, dtype=np.float32).reshape(4, 6)
RESULT = Path("case/output/output.bin")


def saved(save, *arrays, **options):
    save(file := io.BytesIO(), *arrays, **options)
    return file.getvalue()


def zipped(file, name):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, X.tobytes())


def tarred(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("x.bin"))


def npy(header, version=1):
    length = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + X.tobytes()


def safetensors():
    header = json.dumps({"x": {"dtype": "F32", "shape": [4, 6], "data_offsets": [0, 96]}})
    return len(header).to_bytes(8, "little") + header.encode() + X.tobytes()


HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': (4, 6), }"
NUMPYS = {
    "npy": saved(np.save, X),
    "version 2": saved(np.lib.format.write_array, X, version=(2, 0)),
    "version 3": saved(np.lib.format.write_array, X, version=(3, 0)),
    "long header": npy(HEADER.ljust(9000) + "\n", 2),
    "unaligned": npy(HEADER),
    "Python 2": npy(HEADER.replace("4, 6", "4L, 6L") + "\n"),
    "with a tail": saved(np.save, X) + bytes(5),
    "npz": saved(np.savez, X),
    "compressed": saved(np.savez_compressed, np.asfortranarray(X).astype(">f4")),
}
OTHERS = [
    ("PyTorch", saved(zipped, "archive/data.pkl")),
    ("holds no .npy", saved(zipped, "x.bin")),
    ("several tensors: a, b", saved(np.savez, a=X, b=X)),
    ("damaged zip", saved(np.savez, X)[:-30]),
    *(("a pickle", pickle.dumps(X, protocol)) for protocol in range(2, 6)),
    ("a pickle", pickle.dumps(X.tolist(), 2)),
    ("gzip", gzip.compress(X.tobytes())),
    ("bzip2", bz2.compress(X.tobytes())),
    ("xz", lzma.compress(X.tobytes())),
    ("tar archive", saved(tarred)),
    ("damaged safetensors", safetensors()[:-4]),
    ("HDF5", b"\x89HDF\r\n\x1a\n\0\0\0\0\0\x08\x08\0" + X.tobytes()),
    ("is text", saved(np.savetxt, X)),
    ("is text", "列,b\r\n".encode("utf-8-sig") + saved(np.savetxt, X, delimiter=",")),
    ("is text", str(X.tolist()).encode("utf-16")),
    ("is text", b"1.0\n2.0\n3.0\n4.0\n"),
]


def copy_case(dtype, shape):
    """A case whose result is its input. Gives the command that supplies that."""
    tensor = f"{dtype}{list(shape)}"
    Path("copy.op").write_text(f"op copy {{ input x: {tensor}; output y: {tensor} = x }}")
    opdsl.eval_spec("copy.op", "case")
    return "eval copy.op -o case --input x="


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize("suffix", [".bin", ".npy", ".npz"])
@pytest.mark.parametrize("data", NUMPYS.values(), ids=NUMPYS)
def test_what_numpy_loads_is_read_under_any_name(cli, data, suffix):
    loaded = np.load(io.BytesIO(data))
    assert ((loaded if isinstance(loaded, np.ndarray) else loaded["arr_0"]) == X).all()
    Path(f"x{suffix}").write_bytes(data)
    cli(f"{copy_case('f32', X.shape)}x{suffix}")
    assert Path("case/output/golden.bin").read_bytes() == X.tobytes()
    RESULT.with_suffix(suffix).write_bytes(data)
    assert "equal" in cli("verify case").stdout
    np.where(X == 9, 0, X).tofile("wrong.bin")
    assert "[1, 2]" in cli(f"verify x{suffix} wrong.bin", status=1).stdout


def test_of_several_arrays_the_tensors_own_is_taken(cli):
    np.savez("both.npz", y=-X, x=X)
    cli(f"{copy_case('f32', X.shape)}both.npz")
    assert Path("case/input/input_x.bin").read_bytes() == X.tobytes()
    np.savez(RESULT.with_suffix(".npz"), x=-X, y=X)
    cli("verify case")


@pytest.mark.parametrize("fits", [False, True])
@pytest.mark.parametrize(("cause", "data"), OTHERS, ids=[cause for cause, _ in OTHERS])
def test_any_other_container_is_refused_whatever_its_size(refused, cause, data, fits):
    data += b" " * (-len(data) % 4)
    for path in (Path("x.bin"), RESULT):
        supply = copy_case("f32", [len(data) // 4] if fits else [1000])
        path.write_bytes(data)
    assert cause in refused(f"{supply}x.bin")
    assert cause in refused("verify case")
    X.tofile("raw.bin")
    assert cause in refused("verify x.bin raw.bin --dtype f32")


@pytest.mark.parametrize(
    "start",
    [
        b"PK\x03\x04",
        b"\x93NUMPY\x01\0",
        b"\x1f\x8b\x08\0\0\0\0\0\0\0",
        b"\x80\x04\x95\0",
        b"\x89HDF\r\n\x1a\n",
        b"\x28\xb5\x2f\xfd",
        b"\x10\0\0\0\0\0\0\0{\0\0\0",
        b"1.0\n2.0\n",
    ],
)
@pytest.mark.parametrize("rest", [X.tobytes(), bytes(X.nbytes)], ids=["values", "zeros"])
def test_a_raw_file_may_start_with_a_magic_number(cli, start, rest):
    Path("x.bin").write_bytes(data := start + rest[len(start) :])
    cli(f"{copy_case('i32', X.shape)}x.bin")
    assert Path("case/output/golden.bin").read_bytes() == data
    RESULT.write_bytes(data)
    cli("verify case")
    cli(f"verify x.bin {RESULT} --dtype i32")


def test_a_result_may_spell_text_if_its_golden_does(cli):
    np.save("x.npy", x := np.frombuffer(b"1.0\n2.0\n3.0\n4.0\n", np.float32))
    cli(f"{copy_case('f32', [4])}x.npy")
    x.tofile(RESULT)
    cli("verify case")


def test_a_tensor_of_bytes_may_hold_text(cli):
    Path("x.bin").write_bytes(data := b"1 2 3 4\n" * 10)
    cli(f"{copy_case('u8', [80])}x.bin")
    assert Path("case/output/golden.bin").read_bytes() == data


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("f8e4m3", "float8_e4m3fnuz"),
        ("f8e4m3", "float8_e4m3b11fnuz"),
        ("f8e4m3", "float8_e4m3"),
        ("f8e4m3", "float8_e3m4"),
        ("f8e5m2", "float8_e5m2fnuz"),
        ("f4e2m1", "int4"),
        ("i4", "float4_e2m1fn"),
    ],
)
def test_a_type_of_one_byte_is_not_taken_for_another(cli, refused, ours, theirs):
    array = np.float32([1, 2, 3, 4]).astype(getattr(ml_dtypes, theirs))
    supply = copy_case(ours, [4])
    for path in ("x.npy", RESULT.with_suffix(".npy")):
        np.save(path, array)
    assert "does not say whether its dtype is" in refused(f"{supply}x.npy")
    assert "does not say whether its dtype is" in refused("verify case")
    assert " holds " in opdsl.verify_array("case", "y", array).files[0].problem
    with pytest.raises(opdsl.OpdslError, match="does not say"):
        opdsl.verify_array("case", "y", np.load("x.npy"))

    np.save("x.npy", array.astype(np.int8 if ours == "i4" else np.float32))  # as the hint says
    cli(f"{supply}x.npy")
    assert opdsl.verify_array("case", "y", np.int8([1, 2, 3, 4]) if ours == "i4" else X[0, :4])


def test_dtype_names_what_a_file_does_not(cli):
    np.save("x.npy", X[:2])
    cli(f"{copy_case('f8e4m3', [2, 6])}x.npy")
    np.save(RESULT.with_suffix(".npy"), X[:2].astype(ml_dtypes.float8_e4m3fn))
    assert "equal" in cli("verify case --dtype f8e4m3").stdout
