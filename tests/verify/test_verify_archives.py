"""Named tensors in .npz, .safetensors and .pt files, as inputs, results and goldens."""

import os
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import opdsl

X = np.array([[1, -2, 0.5, 3], [4, 0, -6, 1.5]], np.float32)
SAVERS = {"npz": lambda arrays, path: np.savez(path, **arrays), "safetensors": save_file}
SPEC = """op pair {
  dim M = 2, K = 4
  param T: f32 | bf16 | f8e4m3 | f8e5m2 | f8e8m0 | f4e2m1 | bool | i64
  input x: T[M, K]
  output y: T[M, K] = x
  output wide: f32[M, K] = cast(x, f32)
}"""
EVAL = "eval pair.op -o case --input x="


@pytest.fixture(autouse=True)
def spec(workdir):
    Path("pair.op").write_text(SPEC)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def widened():
    return np.fromfile("case/output/golden_wide.bin", np.float32).tolist()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_safetensors_keeps_the_dtype(cli, name):
    values = np.array([[1, 2, 0.5], [4, 16, 0.25]], np.float32)
    x = values.astype(getattr(ml_dtypes, name))
    around = {"a": np.ones(3), "b": np.ones(0, bool), "z": np.ones(5, bool)}
    save_file({"x": x, **around}, "m.safetensors", {"format": "pt"})
    cli(f"{EVAL}m.safetensors")
    assert widened() == values.ravel().tolist()
    save_file({"y": x, "wide": values}, "r.safetensors")
    assert "2 files passed" in cli("verify case r.safetensors").stdout


def test_a_tensor_within_a_file_is_laid_out(cli):
    Path("t.op").write_text("op t { input x: f32[2, 4] as transposed; output y: f32[2, 4] = x }")
    save_file({"a": -X, "m": X, "z": 2 * X}, "m.safetensors")
    cli("eval t.op -o case --input x=m.safetensors:m")
    assert Path("case/input/input_x.bin").read_bytes() == X.T.tobytes()
    assert Path("case/output/golden.bin").read_bytes() == X.tobytes()


@pytest.mark.parametrize("suffix", SAVERS)
def test_a_colon_names_a_tensor(cli, refused, suffix):
    SAVERS[suffix]({"x": -X, "layers/0:w": X, "y": X}, file := f"a:b.{suffix}")
    cli(f"{EVAL}{file}:layers/0:w")
    assert widened() == X.ravel().tolist()
    cli(f"verify case/output/golden.bin {file}:y")
    cli(f"verify case/output/golden.bin {file}:x", status=1)
    cli(f"verify {file}:y {file}:layers/0:w")
    assert "itself" in refused(f"verify {file}:y {file}:y")
    assert "did you mean `layers/0:w`" in refused(f"{EVAL}{file}:layer0w")


@pytest.mark.parametrize("suffix", SAVERS)
def test_archives_are_compared_by_name(cli, refused, suffix):
    SAVERS[suffix]({"y": X, "wide": X}, f"a.{suffix}")
    SAVERS[suffix]({"wide": X, "y": X + 1}, f"b.{suffix}")
    SAVERS[suffix]({"y": X}, f"c.{suffix}")
    verdict = opdsl.verify_results(f"a.{suffix}", f"b.{suffix}")
    passed = {str(each.actual).partition(":")[2]: each.passed for each in verdict.files}
    assert passed == {"y": False, "wide": True}
    assert "has no tensor `wide`" in refused(f"verify a.{suffix} c.{suffix}")
    cli(f"{EVAL}c.{suffix}")
    cli(f"verify case a.{suffix}")
    assert "1 of 2 files failed" in cli(f"verify case b.{suffix}", status=1).stdout
    assert "has the outputs y, wide" in refused(f"verify case c.{suffix}")
    Path(f"b.{suffix}").rename(f"case/output/output.{suffix}")
    assert "8 of 8 elements wrong" in cli("verify case", status=1).stdout


def test_what_cannot_be_read_is_named(refused, monkeypatch):
    save_file({f"w{n:02}": X for n in range(20)}, "many.safetensors")
    save_file({"x": X.astype(ml_dtypes.float8_e4m3fnuz)}, "odd.safetensors")
    save_file({}, "none.safetensors")
    np.save("x.npy", X)
    with zipfile.ZipFile("x.pt", "w") as archive:
        archive.writestr("x/data.pkl", b"")
    monkeypatch.setitem(sys.modules, "torch", None)
    for file, cause in {
        "many.safetensors": "w07 and 12 more\n  hint: name one, as in many.safetensors:w00",
        "odd.safetensors": "holds f8e4m3fnuz, a dtype that opdsl lacks",
        "none.safetensors": "holds no tensor",
        "x.npy:x": "x.npy is a .npy, which has no named tensors",
        "x.pt": "x.pt is a file of PyTorch, which is not installed",
    }.items():
        assert cause in refused(EVAL + file)


@pytest.mark.torch
@pytest.mark.parametrize("is_zipped", [True, False])
@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "bool", "int64"])
def test_torch_keeps_the_dtype(cli, torch, name, is_zipped):
    x = torch.tensor(np.tile(X, 2)).to(getattr(torch, name))[:, 1:4].T
    if not is_zipped and "float8" in name:  # which PyTorch cannot load from that format
        x = x.float().requires_grad_()
    torch.save({"step": 3, "state": [None, x]}, "x.pt", _use_new_zipfile_serialization=is_zipped)
    cli(f"{EVAL}x.pt:state.1")
    assert widened() == x.float().ravel().tolist()
    torch.save({"y": x, "wide": x.float()}, "r.pt")
    cli("verify case r.pt")


@pytest.mark.torch
def test_four_bit_floats_come_in_pairs(cli, torch):
    from safetensors.torch import save_file

    pairs = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    torch.save(pairs, "x.pt")
    save_file({"x": pairs}, "x.safetensors")
    for file in ("x.pt", "x.safetensors"):
        cli(EVAL + file)
        assert widened() == [0.5, 1, 6, -6]


@pytest.mark.torch
def test_a_list_scalar_and_empty_tensor_of_torch(cli, torch):
    inputs = "input x: f32[] for i in range(2); input e: f32[0, 3]"
    Path("l.op").write_text(f"op l {{ {inputs}; output y: f32[] = x[0] - x[1] }}")
    torch.save({"x": [torch.tensor(5.0), torch.tensor(3.0)], "e": torch.ones(0, 3)}, "l.pt")
    cli("eval l.op -o case --input x_0=l.pt --input x_1=l.pt --input e=l.pt")
    assert np.fromfile("case/output/golden.bin", np.float32).tolist() == [2]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.torch
def test_a_file_of_torch_runs_no_code(refused, torch):
    for saved, cause in [
        (MakesAFolder(), "mkdir`, and loading that could run code"),
        (torch.nn.Linear(2, 2), "torch.nn.modules.linear.Linear"),
        ({"step": 1}, "holds no tensor"),
        (torch.eye(2).to_sparse(), "save a dense one"),
        (torch.ones(2, dtype=torch.complex64), "holds complex64"),
    ]:
        torch.save(saved, "x.pt")
        assert cause in refused(f"{EVAL}x.pt")


@pytest.mark.torch
def test_a_state_dict_is_read(cli, torch):
    model = torch.nn.Linear(2, 1)
    torch.save(model.state_dict(), "m.pt")
    Path("m.op").write_text("op m { input weight: f32[1, 2]; output y: f32[1, 2] = weight }")
    cli("eval m.op -o case --input weight=m.pt")
    assert np.fromfile("case/output/golden.bin", np.float32).tolist() == model.weight[0].tolist()
