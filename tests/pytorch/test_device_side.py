"""The part of a package that only an NPU runs, as far as it goes without one."""

import contextlib
import ctypes
import importlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import opdsl
from opdsl.sim.compilation import INCLUDE

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

STAND_INS = Path(__file__).parent / "stand_ins"
SPEC = opdsl.SpecText("op twice { dim N = 8; input x: f32[N]; output y: f32[N] = x + x }")
LIBRARIES = "ascendcl", "tiling_api", "register", "platform", "unified_dlog", "graph_base"


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def symbols(library, kind):
    return {line.split()[-1] for line in output_of("nm", "-D", kind, library).splitlines()}


@pytest.fixture
def torch_npu(tmp_path):
    """Its own headers, library and build support. Its `__init__` would need a device."""
    real = Path(os.environ.get("TORCH_NPU_FOLDER", ""), "torch_npu").absolute()
    if not (real / "include").is_dir() or not shutil.which("cmake"):
        pytest.skip("needs CMake, and torch_npu's wheel unpacked in TORCH_NPU_FOLDER")
    (folder := tmp_path / "site/torch_npu/utils").mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    for name in ("include", "lib", "utils/cpp_extension.py"):
        (folder.parent / name).symlink_to(real / name)
    return folder.parent


def test_a_submission_builds_against_torch_npu_itself(torch_npu, tmp_path):
    (cann := tmp_path / "the toolkit").mkdir()
    (cann / "include").symlink_to(INCLUDE)
    (cann / "lib64").mkdir()
    for name in LIBRARIES:
        (cann / f"lib64/lib{name}.a").write_text("!<arch>\n")
    folder = opdsl.emit_package(SPEC, tmp_path / "a package", style="cann-bench").folder
    environment = os.environ | {
        "ASCEND_HOME_PATH": str(cann),
        "ASC_DIR": str(STAND_INS / "cmake"),
        "PYTHONPATH": str(torch_npu.parent),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    output_of("bash", folder / "build.sh", env=environment)
    (wheel,) = folder.glob("dist/cann_bench-*-linux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "wheel")
    (device,) = tmp_path.glob("wheel/cann_bench/_npu.*.so")
    assert "opdsl_submit" in symbols(device, "--defined-only")
    needed = {name for name in symbols(device, "--undefined-only") if "_npu" in name}
    assert len(needed) >= 3
    assert needed <= symbols(torch_npu / "lib/libtorch_npu.so", "--defined-only")
    operator = tmp_path / "wheel/cann_bench/_lib/libtwice_custom.so"
    assert {"opdsl_plan", "opdsl_launch"} <= symbols(operator, "--defined-only")


def test_a_launch_joins_the_queue_of_the_tensors_device(tmp_path, monkeypatch):
    folder = opdsl.emit_package(SPEC, tmp_path, namespace="queued_ops").folder
    flags = "-std=c++17", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{STAND_INS}/include"
    output_of(
        "g++", *flags, folder / "csrc/npu.cpp", "-o", library := folder / "queued_ops/_npu.so"
    )
    (folder / "queued_ops/__init__.py").write_text("")  # nothing can be registered for "npu"
    events, x = [], torch.ones(4, 4)

    @contextlib.contextmanager
    def current(where):
        events.append(f"enter {where}")
        yield
        events.append("leave")

    @ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, *[ctypes.POINTER(ctypes.c_int64)] * 2)
    def launch(key, stream, tiling, addresses):
        events.append((key, stream, tiling[:2], addresses[:1]))

    npu = SimpleNamespace(
        device=current, get_device_name=["Ascend310P3", "Ascend910B2"].__getitem__
    )
    formats = SimpleNamespace(
        get_npu_format=lambda tensor: 2 if tensor is x else 29,
        npu_format_cast=lambda tensor, code: {2: x}[code],
    )
    monkeypatch.setattr(torch, "npu", npu, raising=False)
    monkeypatch.setitem(sys.modules, "torch_npu", formats)
    monkeypatch.syspath_prepend(folder)
    devices = importlib.import_module("queued_ops._devices")
    kernels, tiling = SimpleNamespace(code=SimpleNamespace(opdsl_launch=launch)), [5, 1 << 40]
    with devices.Device(1) as device:
        assert (device.is_dense(x), device.is_dense(fractal := x.clone())) == (True, False)
        assert device.dense(fractal) is x
        device.use(kernels)
        words = (ctypes.c_int64 * 2)(*tiling)
        device.launch("twice", 3, words, [device.place(x, True, False)])
        with pytest.raises(devices.Refusal, match="no room for twice"):
            device.launch("twice", 3, words, [])
    words[0] = 0
    ctypes.CDLL(str(library)).Drain()
    assert events == ["enter 1", "leave", (3, 77, tiling, [x.data_ptr()])]
    with pytest.raises(devices.Refusal, match=r"for 2201, not for Ascend310P3; .* --arch 2002"):
        devices.Device(0).use(kernels)
