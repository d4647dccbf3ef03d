"""How large cases are planned, written and refused."""

import hashlib
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import opdsl
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.golden import capacity, streaming, sweeping, tensor_files, values
from opdsl.golden.sweeps import plan_sweeps
from opdsl.ir.block_interpreter import BlockInterpreter
from opdsl.ir.composites import expand
from opdsl.ir.nodes import Bindings
from opdsl.numerics.dtypes import U16


def case_of(spec, **settings):
    return select([Spec(spec)], settings, [])[0][1]


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("log_softmax", dict(M=2**20, K=8192)),
        ("softmax", dict(M=2**20, K=8192, layout="NZ")),
        ("layer_norm", dict(M=10**6, K=5000)),
        ("gelu", dict(N=10**10)),
        ("transpose", dict(D0=10**5, D1=10**5)),
        ("tinsert", dict(dst_rows=2**20, dst_cols=8192, rows=10**5, cols=4000, row=100)),
    ],
)
def test_the_plan_of_a_row_wise_case_holds_no_tensor(spec, settings):
    case = case_of(spec, **settings)
    assert streaming.least_memory(case, {}, [port.name for port in case.program.ports]) < 16 << 20


@pytest.mark.parametrize("rows", [8192, 12000, 12500, 13000, 16383])
def test_rows_stay_whole_where_cutting_them_saves_nothing(rows):
    case = case_of("swi_glu", M=rows, K=4096)
    roots = expand(port.value for port in case.program.ports)
    last = plan_sweeps(roots, case.bindings, values.BLOCK_SIZE)[-1]
    assert {tiling.counts[-1] for tiling in last.tilings.values()} == {1}


@pytest.mark.parametrize(
    "value",
    [
        "x * (127 / max(abs(x)))",
        "(x - min(x)) / max(x - min(x))",
        "x / sqrt(mean((x - mean(x)) ** 2))",
    ],
)
def test_a_whole_tensor_is_reduced_piece_by_piece(value):
    case = case_of(
        opdsl.SpecText(
            "op a {\n input x: f32[10 ** 5, 4096]\n"
            f" output y: i8[10 ** 5, 4096] = cast({value}, i8)\n}}"
        )
    )
    assert streaming.least_memory(case, {}, ["x", "y"]) < 16 << 20


def test_a_supplied_npy_is_read_by_blocks_to_be_laid_out(written, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "Known", None)  # which would hold it whole
    np.save(path := tmp_path / "x.npy", x := np.arange(45 * 70, dtype="<i4").reshape(45, 70))
    spec = "input x: i32[45, 70] as NZ; output y: i32[45, 70] = -x"
    assert written(spec, 128, input_files={"x": path})["output/golden.bin"] == (-x).tobytes()


def test_roots_are_evaluated_to_arrays_of_their_own(monkeypatch):
    monkeypatch.setattr(values, "BLOCK_SIZE", 64)
    text = "op a {\n input x: i32[50, 30]; output y: i32[50, 30] = x - max(x, 0, true)\n}"
    given, y = case_of(opdsl.SpecText(text)).program.ports
    x = np.arange(1500, dtype=np.int32).reshape(50, 30)
    roots = expand([y.value, given.storage.logical, y.value])
    first, same, second = sweeping.evaluate(roots, Bindings({}, tensors={"x": x}), threads=3)
    assert first.tolist() == second.tolist() == (x - x[-1]).tolist()
    assert same.tolist() == x.tolist()
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(same, x)


def test_a_block_reads_only_the_rows_that_it_needs():
    text = "op a {\n input x: f64[10 ** 9, 4]; output y: f64[10 ** 9, 4] = x - max(x, 1, true)\n}"
    y = case_of(opdsl.SpecText(text)).program.ports[-1].value
    x = np.broadcast_to(np.array([1.0, 5, 2, 3]), (10**9, 4))
    (part,) = BlockInterpreter([y], Bindings({}, tensors={"x": x})).evaluate([np.s_[7:9, 2:4]])
    assert part.tolist() == [[-3, -2], [-3, -2]]


@pytest.mark.parametrize("most_waiting", [0, 64, 1 << 20])
@pytest.mark.parametrize("width", [10, 5])
def test_blocks_are_hashed_in_file_order(tmp_path, monkeypatch, most_waiting, width):
    monkeypatch.setattr(tensor_files, "_MOST_WAITING_BYTES", most_waiting)
    held = np.arange(120, dtype="<u2").reshape(12, 10)
    writer = tensor_files.TensorWriter([tmp_path / "a", tmp_path / "b"], U16, held.shape)
    for top in 4, 10, 0, 8, 2, 6:
        for left in range(0, 10, width):
            block = slice(top, top + 2), slice(left, left + width)
            writer.write(block, held[block])
    assert writer.sha256() == hashlib.sha256(held.tobytes()).hexdigest()
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == held.tobytes()


def test_a_fault_in_one_block_stops_the_threads_and_leaves_nothing(refused, monkeypatch):
    monkeypatch.setattr(values, "BLOCK_SIZE", 64)
    Path("pick.op").write_text(
        "op pick {\n input x: f32[1023]; input i: i32[4096] ~ ramp\n output y: f32[4096] = x[i]\n}"
    )
    threads = threading.active_count()
    assert "the index 1023 is outside an axis" in refused("eval pick.op -o out --jobs 4")
    assert threading.active_count() == threads


def test_what_cannot_be_cut_must_fit_in_memory(cli, refused, monkeypatch):
    monkeypatch.setattr(values, "BLOCK_SIZE", 1024)
    monkeypatch.setattr(capacity, "memory_bytes", lambda: 1 << 20)
    message = refused("eval cumsum -o out -D M=1 -D N=262144 -D last_axis=true")
    assert "MiB at once, and this process can have 1 MiB of memory" in message
    cli("eval softmax -o out -D M=512 -D K=512")


def test_a_call_holds_no_broadcast_and_no_result_before_its_time(monkeypatch):
    """The places, the values and the result take 8 bytes an element each, and the work 16."""
    monkeypatch.setattr(values, "BLOCK_SIZE", 1024)
    monkeypatch.setattr(capacity, "memory_bytes", lambda: 41 << 16)
    text = "output y: i64[N] = scatter(x + 1, zeros([N], i64), N - 1 - x) + 1"
    op = opdsl.load(opdsl.SpecText(f"op a {{\n dim N\n input x: i64[N]\n {text}\n}}"))
    assert op(np.arange(1 << 16)).tolist() == list(range(65537, 1, -1))


def test_the_files_must_fit_on_the_disk(cli, refused, monkeypatch):
    command = "eval add -o out -D N=1048576"
    cli(command)
    disk = SimpleNamespace(f_bavail=1024, f_frsize=1024, f_blocks=1 << 20)
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    cli(command)  # it is up to date, and takes no room
    assert "and its disk has 1,048,576 free" in refused(f"{command} --seed 1")
    assert "and its disk has 1,048,576 free" in refused(command.replace("out", "other"))
    small = "eval add -o small -D N=80000 -D T=f32"  # three files of 320,000 bytes
    assert "at least 1,440,000 bytes" in refused(f"{small} --text")
    cli(small)


@pytest.mark.parametrize(
    ("value", "kinds"),
    [
        ("x", []),
        ("x * 0 + 1", ["constant"]),
        ("where(positions(x, 0) == 1099 and positions(x, 1) == 7, x, 0)", []),
        ("sqrt(x - 0.75)", ["mostly NaN or Inf"]),
    ],
)
def test_a_streamed_golden_is_sampled_for_weakness(tmp_path, value, kinds):
    text = f"op a {{\n input x: f32[1100, 1000]; output y: f32[1100, 1000] as NZ = {value}\n}}"
    (case,) = opdsl.eval_spec(opdsl.SpecText(text), tmp_path)
    assert [warning.kind for warning in case.warnings] == kinds
