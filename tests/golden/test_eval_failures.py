"""Whatever goes wrong: a message, status 2, and the disk as it was."""

import resource
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Missing argument 'SPEC...'"),
        ("cumsun", "did you mean `cumsum`?"),
        ("none.op", "cannot read none.op"),
        ("scale.op none.op", "cannot read none.op"),
        pytest.param("x" * 300, "error: ", id="an overlong name"),
        ("scale.op -D M", "'M' is not NAME=VALUE"),
        ("scale.op -D M\N{FULLWIDTH EQUALS SIGN}1", "(fullwidth equals sign); type the ASCII `=`"),
        ("scale.op -D M=1 -D M=2", "M is given twice"),
        ("scale.op -D facter=1", "did you mean `factor`?"),
        ("scale.op -D M=-1", "scale.op:3:7: error: -D M=-1"),
        ("scale.op -D M=1.5", "scale.op:3:7: error: -D M=1.5"),
        ("scale.op -D T=i8", "scale.op:4:9: error: -D T=i8"),
        ("scale.op -D has_bias=yes", "expected true or false"),
        ("scale.op -D factor=1e99", "does not fit f32"),
        ("scale.op -D N=101", "scale.op:7:11: error: 101 columns are too many"),
        ("scale.op --seed x", "'--seed'"),
        ("scale.op --jobs 0", "--jobs takes 1 or more"),
        ("scale.op --shard 2", "is not I/N"),
        ("scale.op --shard 0/2", "there is no shard 0/2"),
        ("scale.op --shard 3/2", "there is no shard 3/2"),
        (f"negate.op -D N={2**60}", "and its disk has"),
        (f"negate.op -D N={2**62} --zeros", "too large for any file"),
    ],
)
def test_bad_arguments(refused, arguments, message):
    assert message in refused(f"eval {arguments} -o out")


@pytest.mark.parametrize(
    ("flag", "message"),
    [("", "Missing option '-o'"), ("-o ''", "is empty"), ("-o scale.op/a", "scale.op is a file")],
)
def test_bad_output_folders(refused, flag, message):
    assert message in refused(f"eval negate.op {flag}")


def test_a_mistake_in_the_last_case_stops_the_first(refused):
    Path("scale.op").write_text(Path("scale.op").read_text().replace("+ bias", "+ bais"))
    message = refused("eval square.op scale.op -o out")
    assert "scale.op:16:21: error:" in message
    assert "in case biased" in message


def test_an_obstacle_in_the_last_case_stops_the_first(refused):
    Path("out/biased/output/golden.bin").mkdir(parents=True)
    assert "out/biased/output/golden.bin: it is a folder" in refused("eval scale.op -o out")


@pytest.mark.parametrize("out", ["old", "new/deeper"])
def test_a_failed_write_leaves_the_disk_as_it_was(cli, snapshot, workdir, out):
    Path("widen.op").write_text(
        "op widen {\n dim N = 1\n input x: f16[N]\n output y: f64[N] = cast(x, f64)\n}"
    )
    cli("eval widen.op -o old")
    before = sorted(workdir.rglob("*")), snapshot(workdir)
    # The input fits under the limit, and the golden does not.
    done = subprocess.run(
        [sys.executable, "-Bm", "opdsl", "eval", "widen.op", "-D", "N=4000", "-o", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (2, f"error: cannot write to {out}: File too large\n")
    assert (sorted(workdir.rglob("*")), snapshot(workdir)) == before


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (KeyboardInterrupt, 130, ""),
        (MemoryError, 2, "error: there is not enough memory for negate"),
    ],
)
def test_a_computation_that_is_cut_short(cli, monkeypatch, failure, status, message):
    def fail(*_):
        raise failure

    monkeypatch.setattr("opdsl.golden.values.interpret", fail)
    assert cli("eval negate.op -o out", status).stderr.strip() == message
    assert not Path("out").exists()
