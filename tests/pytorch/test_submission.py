"""A submission in the hands of cann-bench itself, of which CANN_BENCH names a checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import opdsl

pytest.importorskip("torch")
CHECKOUT = os.environ.get("CANN_BENCH")
pytestmark = [pytest.mark.torch, pytest.mark.skipif(not CHECKOUT, reason="needs CANN_BENCH")]


def test_it_is_tuned_built_judged_and_compared(tmp_path):
    def output_of(*command):
        environment = os.environ | {
            "OPDSL_DEVICE": "model",
            "PIP_TARGET": str(tmp_path / "site"),
            "PIP_UPGRADE": "1",
            "PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{Path(opdsl.__file__).parents[1]}",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (tmp_path / "site").mkdir()
    specs, folder = ["cann_bench/softmax", "cann_bench/foreach_norm"], tmp_path / "submission"
    before = opdsl.emit_package(specs, folder, style="cann-bench", most_variants=0).operators
    tuned = output_of(sys.executable, folder / "benchmark.py", "tune", CHECKOUT)
    variants = int(re.search(r"(\d+) variants, for 40 cases", tuned)[1])
    assert variants > sum(len(each.variants) for each in before)

    output_of("bash", folder / "build.sh")
    judge = Path(__file__).with_name("as_the_evaluator.py")
    judged = output_of(sys.executable, judge, CHECKOUT, folder, tmp_path)
    assert sorted(re.findall("judged (.*)", judged)) == ["ForeachNorm: passed", "Softmax: passed"]
    assert (folder / "_compile.log").read_text() == ""  # the evaluator's build only copied

    compared = output_of(
        sys.executable, folder / "benchmark.py", "compare", CHECKOUT, "report.json"
    )
    rows = re.findall(r"^level\S+ +1000.00 +(\S+) +(\S+)$", compared, re.MULTILINE)
    assert [float(us) * float(ratio) for us, ratio in rows] == pytest.approx([1000] * 2, rel=0.01)
