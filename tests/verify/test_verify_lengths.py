"""Lengths that depend on data, empty tensors and shared files, from `eval` to `verify`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import opdsl
from opdsl.golden import values

POSITIVE = """
dim R = 2, N = 40
attr least: f32 = 0, more: i32 = 0
input x: f32[R, N] ~ uniform(-1, 1)
output kept: f32[R, count <= N]
keeps = x[0] > least
count = sum(cast(keeps, i32)) + more
kept = exp(x[:, argsort(cast(not keeps, i32))])
"""
COUNTED = POSITIVE + "output n: i64[1] = reshape(cast(count, i64), [1])"
SHARED = """
dim N = 5
input a: f32[N] file "in.bin"
input gone: i8[3] after a optional
input b: i16[2, N] after gone as transposed
param has_gone = false
output y: f32[N] = exp(a)
output z: i16[2, N] = -b after y
"""
GOLDEN, RESULT = Path("out/output/golden.bin"), Path("out/output/output.bin")


@pytest.fixture
def make(cli):
    def evaluate(body, flags="", status=0):
        Path("t.op").write_text(f"op t {{{body}\n}}")
        return cli(f"eval t.op -o out {flags}", status).output

    return evaluate


@pytest.fixture(params=["whole", "in blocks"])
def either_way(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(values, "BLOCK_SIZE", 4)


def manifest():
    return json.loads(Path("out/manifest.json").read_text())


def positive():
    x = np.fromfile("out/input/input_x.bin", "f4").reshape(2, -1)
    return np.exp(x[:, x[0] > 0].astype("f8")).astype("f4")


def buffer_of(kept):
    return np.pad(kept, [(0, 0), (0, 40 - kept.shape[1])], constant_values=7)


def test_the_golden_holds_just_the_result(make, either_way):
    make(COUNTED, "--text")
    wanted, (entry,) = positive(), (e for e in manifest()["files"] if e.get("length"))
    assert GOLDEN.read_bytes() == wanted.tobytes()
    assert np.loadtxt(GOLDEN.with_suffix(".txt")).size == wanted.size
    assert (entry["shape"], entry["bytes"]) == (list(wanted.shape), wanted.nbytes)
    assert entry["length"] == {"axis": 1, "bound": 40, "output": "n"}
    assert manifest()["format_version"] == 1
    assert "up to date" in make(COUNTED, "--text")


@pytest.mark.parametrize(
    ("flags", "length"), [("least=2 -D more=-1", -1), ("least=-2 -D more=1", 41)]
)
def test_a_length_outside_its_bound_is_an_error(make, either_way, flags, length):
    message = f"t.op:5:8: error: the length of `kept` is {length}, which is outside 0 to 40"
    assert message in make(POSITIVE, f"-D {flags}", status=2)
    assert not Path("out").exists()


def test_a_result_has_its_bounds_and_its_length(make, cli):
    make(POSITIVE)
    wanted = positive()
    length = wanted.shape[1]
    np.nextafter(wanted, np.float32(9)).tofile(RESULT)
    assert "differ, within" in cli("verify out").output
    (wanted * np.float32(1.01)).tofile(RESULT)
    cli("verify out", status=1)
    wanted[:, 1:].tofile(RESULT)
    problem = f"the result has the length {length - 1} on axis 1, and the golden {length}"
    assert problem in cli("verify out", status=1).output
    buffer_of(wanted).tofile(RESULT)
    assert "since no output gives the length" in cli("verify out", status=1).output
    RESULT.unlink()
    np.save(RESULT.with_suffix(".npy"), wanted[:, 1:])
    assert problem in cli("verify out", status=1).output
    np.save(RESULT.with_suffix(".npy"), wanted)
    cli("verify out")
    assert opdsl.verify_array("out", "kept", wanted)
    assert not opdsl.verify_array("out", "kept", buffer_of(wanted))


def test_a_buffer_passes_only_beside_the_right_count(make, cli):
    make(COUNTED)
    wanted, count = positive(), Path("out/output/output_n.bin")
    buffer_of(wanted).tofile(RESULT)
    assert "`n` is wrong or missing" in cli("verify out", status=1).output
    np.int64(wanted.shape[1] + 1).tofile(count)
    assert "`n` is wrong or missing" in cli("verify out --atol 5", status=1).output
    np.int64(wanted.shape[1]).tofile(count)
    cli("verify out")
    assert "is not judged with it" in cli(f"verify {GOLDEN} {RESULT}", status=1).output
    wanted[1, -1] += 1
    buffer_of(wanted).tofile(RESULT)
    assert f"[1, {wanted.shape[1] - 1}]" in cli("verify out", status=1).output


def test_a_length_may_be_0(make, cli, either_way):
    make(POSITIVE, "-D least=2")
    assert (GOLDEN.read_bytes(), manifest()["format_version"]) == (b"", 2)
    assert "missing" in cli("verify out", status=1).output
    np.ones(2, "f4").tofile(RESULT)
    assert "the length 1 on axis 1, and the golden 0" in cli("verify out", status=1).output
    RESULT.write_bytes(b"")
    cli("verify out --report page.html")


@pytest.mark.parametrize(("m", "k"), [(0, 3), (3, 0), (0, 0)])
def test_empty_tensors(make, cli, either_way, m, k):
    body = """
    dim M = 1, K = 1
    input a: f16[M, K] as NZ
    input b: f16[K, 9]
    output product: f32[M, 9] = matmul(a, b, f32)
    output totals: f32[M] = sum(a, 1, acc = f32) + 1
    output shares: f16[M, K] = softmax(a, acc = f32) as padded([4, 4])
    output some: bool[M] = any(a, 1)
    output every: bool[M] = all(a, 1)
    """
    make(body, f"-D M={m} -D K={k} --text")
    wanted = {
        "": np.zeros((m, 9), "f4"),
        "_totals": np.ones(m, "f4"),
        "_shares": np.zeros(16, "f2"),
        "_some": np.zeros(m, bool),
        "_every": np.ones(m, bool),
    }
    for name, array in wanted.items():
        assert Path(f"out/output/golden{name}.bin").read_bytes() == array.tobytes()
        array.tofile(f"out/output/output{name}.bin")
    np.ones(16, "f2").tofile("out/output/output_shares.bin")
    cli("verify out")
    assert "the padding is not zero" in cli("verify out --padding", status=1).output
    np.ones(m + 1, "f4").tofile("out/output/output_totals.bin")
    assert "the result is long" in cli("verify out", status=1).output
    assert opdsl.verify_array("out", "shares", np.zeros((m, k), "f2"))
    assert not opdsl.verify_array("out", "shares", np.zeros((0, 7), "f2"))
    cli(f"eval t.op -o again --inputs out -D M={m} -D K={k}")


def test_a_case_of_empty_lists_needs_no_result(make, cli):
    body = 'param n = 1\noutput y: i8[1] = 7 for i in range(n)\ncases "n{n}" { n = 0 | 1 }'
    make(body)
    Path("out/n1/output/output_y_0.bin").write_bytes(b"\7")
    cli("verify out")
    cli("eval t.op -o zeros --zeros")
    assert "n1/manifest.json lists no golden" in cli("verify zeros", status=2).output


def test_a_call_takes_empty_arrays(workdir):
    Path("t.op").write_text(
        "op t { dim M, K; input x: f32[M, K]; output y: f32[...] = x + 1\n"
        "output s: f32[M] = sum(x, 1) }"
    )
    op, x = opdsl.load("t.op"), np.zeros((3, 0), "f4")
    y, total = op(x)
    assert (y.shape, total.tolist()) == ((3, 0), [0, 0, 0])
    assert op.verify((y, total), x)
    assert not op.verify((y, total + 1), x)


def test_tensors_share_a_file(make, cli, either_way):
    make(SHARED, "--text")
    a, b = np.fromfile("out/in.bin", "f4", 5), np.fromfile("out/in.bin", "i2", offset=20)
    y, z = np.exp(a.astype("f8")).astype("f4"), -b.reshape(5, 2).T
    assert GOLDEN.read_bytes() == y.tobytes() + z.tobytes()
    assert np.loadtxt("out/output/golden.z.txt").tolist() == z.ravel().tolist()
    parts = [entry["part"] for entry in manifest()["files"] if entry["role"] == "input"]
    assert parts == [{"offset": 0, "file_bytes": 40}, {"offset": 20, "file_bytes": 40}]
    assert manifest()["format_version"] == 2
    assert "up to date" in make(SHARED, "--text")
    RESULT.write_bytes(np.nextafter(y, np.float32(9)).tobytes() + z.tobytes())
    cli("verify out")
    RESULT.write_bytes(y.tobytes() + (z + 1).tobytes())
    assert [file.passed for file in opdsl.verify_results("out").files] == [True, False]
    RESULT.write_bytes(y.tobytes())
    assert "it has 20 bytes, and the golden's file 40" in cli("verify out", status=1).output


def test_a_shared_file_is_supplied_whole_or_by_tensor(make, cli, either_way):
    make(SHARED, "--seed 5")
    shutil.move("out", "old")
    make(SHARED, "--inputs old")
    assert GOLDEN.read_bytes() == Path("old/output/golden.bin").read_bytes()
    shutil.rmtree("out")
    np.save("b.npy", b := np.arange(10, dtype="i2").reshape(2, 5))
    make(SHARED, "--input b=b.npy")
    assert Path("out/in.bin").read_bytes()[20:] == b.T.tobytes()
    assert "may be the only copy" in make(SHARED, status=2)
    Path("old/in.bin").write_bytes(bytes(20))
    assert "must hold a, b, in 40 raw bytes" in make(SHARED, "--inputs old", status=2)
    cli("eval t.op -o zeros --zeros -D has_gone=true")
    assert Path("zeros/in.bin").read_bytes() == bytes(43)


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        (SHARED, '"offset": 20', '"offset": 0'),
        (SHARED, '"part"', '"other"'),
        (COUNTED, '"axis": 1', '"axis": 2'),
        (COUNTED, '"bound": 40', '"bound": 41'),
        (COUNTED, '"output": "n"', '"output": "kept"'),
    ],
)
def test_a_manifest_must_agree_with_its_spec(make, cli, body, old, new):
    make(body)
    shutil.copy(GOLDEN, RESULT)
    path = Path("out/manifest.json")
    path.write_text(path.read_text().replace(old, new))
    assert "is damaged" in cli("verify out", status=2).output
