"""The plugin, in pytest runs of its own, on the files that docs/pytest.md shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/pytest.md").read_text(encoding="utf-8")
CASES = ["f32_8x64", "f32_7x33", "f16_8x64", "f16_7x33"]


@pytest.fixture(autouse=True)
def project(workdir):
    """The documented files, away from the folder that pytest is started in."""
    (folder := workdir / "suite").mkdir()
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE, re.DOTALL):
        (folder / name).write_text(text)
    (folder / "add.op").write_text(re.search(r"```op\n(.*?)```", PAGE, re.DOTALL)[1])
    return folder


@pytest.fixture
def my_add(tmp_path, monkeypatch):
    """Puts the page's launcher on the path, with a sign of your choice between its operands."""

    def install(sign):
        (path := tmp_path / "my_add").write_text(
            f"#!{sys.executable}\nimport sys, numpy\n"
            "x, y = (numpy.fromfile(name, 'f4') for name in sys.argv[1:3])\n"
            f"(x {sign} y).tofile(sys.argv[3])\n"
        )
        path.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return install


def run_pytest(*arguments):
    """The output, and each test's outcome."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "-rA", "--strict-markers", "--basetemp=scratch"]
    output = subprocess.run(
        [*command, "-p", "no:hypothesispytest", *arguments],
        env=environment,
        capture_output=True,
        text=True,
    ).stdout
    found = re.findall(r"^(PASSED|FAILED|ERROR) \S+?(?:::(\S+))?(?: |$)", output, re.MULTILINE)
    return output, {name: outcome for outcome, name in found}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_documented_tests_pass_under_xdist(my_add):
    my_add("+")
    output, outcomes = run_pytest("suite", "-n", "2")
    names = [f"test_add[{c}]" for c in CASES] + [f"test_program[{c}]" for c in CASES[:2]]
    assert outcomes == dict.fromkeys(names, "PASSED"), output


def test_a_failure_prints_the_diagnosis(project, my_add):
    edit(
        project / "test_add.py",
        "    opdsl_case.check(",
        "    x[-1, -1] += 1\n    opdsl_case.check(",
    )
    my_add("-")
    output, outcomes = run_pytest("suite", "-k", "f32_7x33")
    assert outcomes == {"test_add[f32_7x33]": "FAILED", "test_program[f32_7x33]": "FAILED"}
    assert "1 of 231 elements wrong" in output
    assert "[6, 32]" in output
    assert "231 of 231 elements wrong" in output
    assert "testing.py" not in output


USES = '''
import ml_dtypes
import numpy as np
import pytest

import opdsl

PAIR = opdsl.SpecText("""op pair {
  dim N = 5
  param T: bf16 | f32
  input  x: T[3, N] as NZ ~ ramp
  output same: T[3, N] as transposed = x
  output top:  T[3] = max(x, 1)
}""")
pytestmark = pytest.mark.opdsl(PAIR, settings={"N": 4})
X = np.arange(12, dtype="f4").reshape(3, 4)

def test_unrelated():
    assert PAIR

def test_inputs(opdsl_case):
    assert opdsl_case.settings == {"N": 4, "T": "bf16"}
    assert opdsl_case.inputs["x"].tolist() == X.tolist()
    assert opdsl_case.files["x"].stat().st_size == 16 * 16 * 2

def test_tuple(opdsl_case):
    opdsl_case.check((X.astype(ml_dtypes.bfloat16), X[:, -1]))

def test_mapping(opdsl_case):
    opdsl_case.check({"top": X[:, -1] + 1, "same": X}, atol=1)

def test_wrong_second_output(opdsl_case):
    opdsl_case.check((X, X[:, 0]))

def test_wrong_count(opdsl_case):
    opdsl_case.check(X)

def test_wrong_names(opdsl_case):
    opdsl_case.check({"same": X})

def test_wrong_no_files(opdsl_case):
    opdsl_case.check_files()

@pytest.mark.opdsl("log_softmax", settings={"M": 2, "K": 8})
def test_seed(opdsl_case, tmp_path):
    (case,) = opdsl.eval_spec("log_softmax", tmp_path / "eval", settings={"M": 2, "K": 8}, seed=7)
    manifests = [folder / "manifest.json" for folder in (case.folder, opdsl_case.folder)]
    assert manifests[0].read_text() == manifests[1].read_text()
'''


def test_no_output_goes_unchecked(project):
    (project / "test_uses.py").write_text(USES)
    output, outcomes = run_pytest("suite/test_uses.py", "--opdsl-seed", "7")
    assert {name.removesuffix("[default]"): outcome for name, outcome in outcomes.items()} == {
        name: "FAILED" if "wrong" in name else "PASSED" for name in re.findall(r"def (\w+)", USES)
    }, output
    assert "the outputs are ['same', 'top'], but ['same'] came" in output


def test_a_mistake_is_told_without_a_traceback(project):
    mistakes = {
        '@pytest.mark.opdsl("add.op", cases="f64*")\ndef test(opdsl_case)': "matches no case",
        '@pytest.mark.opdsl("none.op")\ndef test(opdsl_case)': "cannot read",
        '@pytest.mark.opdsl("add.op", case="f32*")\ndef test(opdsl_case)': "the marker is opdsl(",
        '@pytest.mark.opdsl("add.op")\ndef test()': "takes no `opdsl_case`",
        "def test(opdsl_case)": "`opdsl_case` needs the marker",
    }
    paths = [project / f"test_mistake_{number}.py" for number in range(len(mistakes))]
    for path, text in zip(paths, mistakes, strict=True):
        path.write_text(f"import pytest\n{text}: ...\n")
    output, _ = run_pytest(*paths, "--continue-on-collection-errors")
    assert "5 errors" in output
    assert [message for message in mistakes.values() if message not in output] == []
    assert "pytest_opdsl.py" not in output


def test_another_project_imports_nothing_more(project):
    (project / "test_other.py").write_text(
        "import sys\ndef test():\n    print('loaded:', *sys.modules)\n"
    )
    loaded = [
        set(re.search(r"loaded: (.*)", run_pytest("suite/test_other.py", *flags)[0])[1].split())
        for flags in ([], ["-p", "no:opdsl"])
    ]
    assert loaded[0] - loaded[1] == {"pytest_opdsl"}


def test_a_weak_golden_is_told_of_once_and_fails_no_test(project):
    edit(project / "add.op", "x + y", "x * 0 + 1")
    edit(project / "test_add.py", "x + y", "x * 0 + (1 if x.itemsize == 4 else 2)")
    output, outcomes = run_pytest("suite/test_add.py", "-k", "8x64", "-W", "error", "-rp")
    assert outcomes == {"test_add[f32_8x64]": "PASSED"}
    assert "test_add[f32_8x64]: weak golden: `z` is constant" in output
    assert output.count("weak golden: `z` is constant") == 2
