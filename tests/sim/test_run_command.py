"""`opdsl run`, on a skeleton that the tests fill in as a user would."""

import fcntl
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdsl
from opdsl.run import earlier_project
from opdsl.sim import build

SPEC = """
op shift {
  dim N = 100
  input x: f32[N] ~ uniform(-4, 4)
  output y: f32[N]
  y = x + 1
  cases "n{N}" { N = 1 | 100 | 30001 }
}
"""
RUN = "run shift.op -o out --tier skeleton"
STEP = "AscendC::Adds(yLocal, xLocal, {}, xBox(t, tile).Pitch() / 4);"
DISCLAIMER = "on the CPU model of 2201, which is not a device"


@pytest.fixture(autouse=True)
def spec(workdir):
    Path("shift.op").write_text(SPEC)


@pytest.fixture
def fill(cli):
    """Puts a step in the place of the skeleton's Trap, and returns the file and the line."""
    cli("emit shift.op -o out/kernel --tier skeleton")
    (kernel,) = Path("out/kernel/op_kernel").glob("variant_*.h")
    before, after = kernel.read_text().split("AscendC::Trap();")

    def write(step):
        kernel.write_text(before + step + after)
        return f"{kernel}:{len(before.splitlines())}"

    return write


def test_an_unfilled_skeleton_fails_and_says_what_to_do(cli):
    output = cli(f"{RUN} --case n1", status=1).output
    assert "AscendC::Trap();" in output
    assert "fill in Compute under out/kernel/op_kernel" in output
    assert f"0 of 1 passed {DISCLAIMER}" in output


def test_an_edited_project_runs_as_it_is(cli, fill, snapshot):
    fill(STEP.format("1.0f"))
    project = snapshot("out/kernel")
    output = cli("run shift.op -o out").output
    assert snapshot("out/kernel") == project
    assert "run as it is" in output
    assert "note:" not in output
    assert f"3 of 3 passed {DISCLAIMER}" in output
    assert "120,004 bytes in, 120,004 out" in output

    x = np.fromfile("out/n30001/input/input_x.bin", np.float32)
    assert Path("out/n30001/actual/output/golden.bin").read_bytes() == (x + 1).tobytes()
    assert json.loads(Path("out/n1/actual/model_counters.json").read_text())["bytes_read"] == 4


def test_an_edited_project_is_held_to_its_architecture(cli, fill, refused):
    fill(STEP.format("1.0f"))
    assert "has edits, and is for 2201, not 3510" in refused(f"{RUN} --arch Ascend950")
    build_file = Path("out/kernel/CMakeLists.txt")
    build_file.write_text(build_file.read_text().replace("dav-2201", "dav-3510"))
    assert "is for 3510, not 2201" in refused(RUN)


def test_an_unedited_project_for_another_chip_is_converted_with_a_note(cli):
    cli("emit shift.op -o out/kernel --arch Ascend950")
    output = cli(f"{RUN} --case n1", status=1).output  # it is a skeleton
    assert "note: the project was for 3510, and is now for 2201" in output


def test_a_direct_project_for_cann_8_is_refused_and_a_copy_runs(cli, fill, refused):
    emit = "emit shift.op --tier skeleton -o"
    cli(f"{emit} out/kernel --cann 8")
    assert "out/kernel is for CANN 8" in refused(RUN)
    fill(STEP.format("1.0f"))
    assert "copy it to OTHER/kernel and emit there" in refused(RUN)
    shutil.copytree("out/kernel", "other/kernel")
    cli(f"{emit} other/kernel")
    assert "1 of 1 passed" in cli("run shift.op -o other --case n100").output


def test_an_unfilled_variant_of_an_edited_project_is_said_to_be_a_skeleton(cli):
    cli("emit shift.op -o out/kernel --tier skeleton")
    with Path("out/kernel/CMakeLists.txt").open("a") as build_file:
        build_file.write("# mine\n")
    output = cli(f"{RUN} --case n1", status=1).output
    assert "op_kernel/variant_default.h is still a skeleton" in output


def test_an_ops_own_headers_are_no_variants():
    names = [
        "variant_custom.cpp",
        "variant_custom_tiles.h",
        "variant_custom_tiling.h",
        "variant_a.h",
    ]
    assert earlier_project.variants_in([f"op_kernel/{name}" for name in names]) == ["variant_a"]


@pytest.mark.parametrize("change", ["y = x + 1 + 0", 'y = x + 1;  require N < 999, "long"'])
def test_a_spec_that_has_left_an_edited_project_behind_is_noted(cli, fill, change):
    fill(STEP.format("1.0f"))
    Path("shift.op").write_text(SPEC.replace("y = x + 1", change))
    assert "note: this project was emitted from another spec" in cli(f"{RUN} --case n1").output


def test_a_narrower_selection_names_the_variants_that_it_removes(cli):
    wider = SPEC.replace("dim N = 100", "dim N = 100;  param sign: 1 | 2")
    Path("shift.op").write_text(wider.replace('"n{N}" {', '"n{N}_{sign}" { sign = 1 | 2; '))
    cli("emit shift.op -o out/kernel")
    run = "run shift.op -o out --case n1_1"
    assert "note: removed variant_sign_2, which no selected case uses" in cli(run).output
    assert "note:" not in cli(run).output


def test_a_narrower_selection_leaves_an_edited_project_up_to_date(cli):
    cli("emit add -o out/kernel")
    with Path("out/kernel/op_kernel/variant_f16.h").open("a") as kernel:
        kernel.write("// mine\n")
    assert "note:" not in cli("run add -o out -D T=f16 -D N=8").output


def test_selection_inputs_and_the_chips_size_are_followed(fill):
    fill(STEP.format("1.0f"))
    np.arange(5000, dtype=np.float32).tofile("x.bin")
    report = opdsl.run_spec(
        "shift.op", "out", settings={"N": 5000}, input_files={"x": "x.bin"}, cores=3, ub_bytes=4096
    )
    assert report, str(report)
    assert list(np.fromfile("out/actual/output/golden.bin", np.float32)) == list(range(1, 5001))
    cores = report.cases[0].counters.cores
    assert len(cores) == 3
    assert max(core.ub_bytes for core in cores) <= 4096
    assert [run.case.name for run in opdsl.run_spec("shift.op", "out", shard=(2, 3)).cases] == [
        "n100"
    ]


def test_wrong_values_are_a_mismatch(cli, fill):
    fill(STEP.format("2.0f"))
    assert "100 of 100 elements wrong" in cli(f"{RUN} --case n100", status=1).output


def test_a_breach_has_its_line_and_lenient_lets_it_pass(cli, fill):
    place = fill(STEP.format("5.0f") + STEP.format("1.0f"))
    output = cli(f"{RUN} --case n100", status=1).output
    assert f"{place}: error: Adds: it overwrites dst" in output
    assert "with --lenient" in output
    assert f"{place}: warning: " in cli(f"{RUN} --case n100 --lenient").output


@pytest.mark.parametrize(
    ("step", "complaint"),
    [("exit(0);", "FAIL"), ("not C++", "does not compile")],
)
def test_old_results_never_pass(cli, fill, step, complaint):
    fill(STEP.format("1.0f"))
    cli(f"{RUN} --case n100")
    results = Path("out/n100/actual/output")
    (results / "notes.txt").write_text("mine")
    fill(step)
    assert complaint in cli(f"{RUN} --case n100", status=1).output
    assert [path.name for path in results.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    "name",
    [
        "n100/input/input_x.bin",
        "n100/actual/output/golden.bin",
        "n100/actual/output/output.npy",
        "n100/actual/model_counters.json",
        "kernel/main.cpp",
    ],
)
def test_a_users_file_stops_a_run_or_is_kept(cli, refused, name):
    (path := Path("out", name)).parent.mkdir(parents=True)
    path.write_text("mine")
    assert f"{path} is in the way" in refused("run shift.op -o out")
    assert f"as {path}.orig" in cli("run shift.op -o out --force").output
    assert Path(f"{path}.orig").read_text() == "mine"
    assert "note:" not in cli("run shift.op -o out --seed 1").output


def test_a_changed_result_and_a_supplied_input_outlast_later_runs(cli, refused):
    np.float32([5]).tofile("x.bin")
    run = "run shift.op -o out --case n1"
    cli(f"{run} --input x=x.bin")
    Path("out/n1/actual/output/golden.bin").write_text("from the chip")
    message = refused(run)
    assert "input_x.bin was supplied" in message
    assert "actual/output/golden.bin has changed" in message
    with pytest.raises(opdsl.OpdslError, match="has changed"):
        build("out/kernel").run(["out/n1"])


def test_results_are_not_written_over_their_goldens(cli, refused):
    cli("eval shift.op -o out")
    Path("out/n1/actual").symlink_to(".")
    assert "a result would replace its golden" in refused("run shift.op -o out --force")


def test_results_without_a_record_are_kept_only_if_they_differ(cli):
    cli("run shift.op -o out")
    for record in Path("out").rglob(".opdsl-results.json"):  # which 0.1.0 did not write
        record.unlink()
    Path("out/n1/actual/output/golden.bin").write_text("mine")
    cli("run shift.op -o out")
    assert [path.read_text() for path in Path("out").rglob("*.orig")] == ["mine"]


def test_a_runs_results_go_with_the_data_that_they_are_of(cli, snapshot):
    cli("run shift.op -o out")
    cli("eval shift.op -o out")
    cli("verify out")
    Path("shift.op").write_text(SPEC.replace("1 | 100", "100"))
    cli("eval shift.op -o out --seed 1")
    assert not Path("out/n1").exists()
    assert not [name for name in snapshot("out") if "actual" in name]


def test_a_run_keeps_edits_retires_cases_and_reports_as_it_goes(cli):
    cli("eval shift.op -o out")
    manifest = Path("out/n100/manifest.json")
    manifest.write_text(manifest.read_text().replace("output/output.bin", "mine.bin"))
    Path("shift.op").write_text(SPEC.replace("1 | 100", "100"))
    parts = []
    report = opdsl.run_spec("shift.op", "out", seed=1, echo=parts.append)
    assert [part.split()[0] for part in parts] == ["out/kernel:", "ok", "ok", "shift:"]
    assert "\n".join(parts) == str(report)
    assert "retired the case n1" in parts[0]
    assert '"actual": "mine.bin"' in manifest.read_text()


def test_a_weak_golden_is_told_of_once(cli):
    Path("shift.op").write_text(SPEC.replace("x + 1", "x * 0 + 1"))
    assert cli("run shift.op -o out --case n100").output.count("is constant") == 1


def test_a_kernel_that_never_ends_is_stopped_and_its_flood_of_text_is_cut(cli, fill):
    fill('for (;;) { printf("%04095d\\n", 0); }')
    output = cli(f"{RUN} --case n1 --timeout 0.5", status=1).output
    assert "the program was stopped after 0.5 s" in output
    assert len(output) < 2**20 + 10_000


def test_endless_calls_run_until_the_time_limit(cli, fill):
    fill("AscendC::PipeBarrier<PIPE_ALL>(); for (;;) { xLocal.GetValue(0); }")
    output = cli(f"{RUN} --case n1 --timeout 0.5", status=1).output
    assert "the program was stopped after 0.5 s" in output


def test_a_program_that_fails_leaves_no_result(cli, fill):
    fill(STEP.format("1.0f") + "atexit(abort);")
    assert "the program crashed" in cli(f"{RUN} --case n1", status=1).output
    assert not list(Path("out/n1/actual").rglob("*.*"))


@pytest.mark.parametrize(("blow", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_kernel_ends_with_the_command(fill, blow, status):
    os.mkfifo("alive")  # open for as long as the kernel lives
    fill('fputs("!", fopen("alive", "w")); fflush(nullptr); for (volatile bool on = true; on;) {}')
    # A shell's background jobs ignore SIGINT, and Python then installs no handler.
    start = "from signal import *; signal(SIGINT, default_int_handler)\n"
    start += "from opdsl.__main__ import script; script()"
    command = subprocess.Popen([sys.executable, "-c", start, *RUN.split(), "--case", "n1"])
    with os.fdopen(os.open("alive", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as alive:
        for expected in (b"!", b""):
            assert select.select([alive], [], [], 300)[0]
            assert alive.read(1) == expected
            if expected:
                command.send_signal(blow)
    assert command.wait() == status


def test_a_command_does_not_start_if_opdsl_dies_before_its_guard_is_up():
    script = """
import os, subprocess
from opdsl.sim import processes

def start_and_die(*words, start=subprocess.Popen, **options):
    start(*words, **options | dict(stdout=None))  # it keeps the test's pipe open until it ends
    os._exit(0)

subprocess.Popen = start_and_die
processes.run(["echo", "started"])
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b""


def test_names_may_hold_what_a_shell_or_printf_would_take_for_its_own():
    name = "a b's 用例 100%s $HOME"
    Path("shift.op").write_text(SPEC.replace("n{N}", name + " {N}"), "utf-8")
    out = Path(f'-{name} "quoted"')
    report = opdsl.run_spec("shift.op", out, cases="* 100")
    assert report, str(report)
    assert (out / f"{name} 100/actual/output/golden.bin").stat().st_size == 400


def test_without_a_compiler_only_run_is_refused(cli, refused, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-c++")
    assert "$CXX is `no-such-c++`" in refused(RUN)
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", "")
    assert "install g++ or clang++" in refused(RUN)
    cli("eval shift.op -o out")
    cli("emit shift.op -o out/kernel")


def test_bad_input_is_refused_before_anything_is_written(refused):
    assert "no such architecture" in refused(f"{RUN} --arch 9999")
    assert "--cores takes 1 to" in refused(f"{RUN} --cores 0")
    assert "--timeout takes seconds above 0" in refused(f"{RUN} --timeout 0")
    assert "--timeout takes seconds above 0" in refused(f"{RUN} --timeout nan")
    Path("shift.op").write_text(SPEC.replace('"n{N}" { N = 1 | 100 | 30001', '"kernel" { N = 1'))
    assert "is in the way" in refused(RUN)
    Path("shift.op").write_text(SPEC.replace("y: f32[N]", 'y: f32[N] file "model_counters.json"'))
    assert "is in the way" in refused(RUN)


def test_a_run_keeps_others_out_from_its_cases_to_its_verdict(fill, monkeypatch):
    is_locked, verify = [], opdsl.verify_results

    def probe(*paths):
        with Path("out/.opdsl-writing-turn").open() as mark, pytest.raises(BlockingIOError):
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_locked.append(True)
        return verify(*paths)

    fill(STEP.format("1.0f"))
    Path("out/.opdsl-writing-turn").touch()  # as a kill leaves it
    monkeypatch.setattr("opdsl.api.commands.verify_results", probe)
    assert opdsl.run_spec("shift.op", "out", cases="n1", tier="skeleton")
    assert is_locked == [True]
    assert not Path("out/.opdsl-writing-turn").exists()
