"""Other tools' rules: each passes and fails where its source does, blind spots included."""

import numpy as np
import pytest

import opdsl


@pytest.mark.parametrize(
    ("standard", "golden", "actual", "count", "passes"),
    [
        ("examples", 1, 1.0019, 2000, True),
        ("examples", 1, 1.0021, 3, False),
        ("examples", 1, np.nan, 2, True),
        ("examples-strict", 1, 1.000002, 1, False),
        ("examples-strict", 1, 1.0000005, 2000, True),
        ("pto", 1, 9, 2, True),
        ("pto", 1, 9, 3, False),
        ("pto", np.inf, 0.5, 2000, True),
        ("pto", 1e-4, 0, 1000, True),
        ("pto", 1e-4, 0, 1001, False),
        ("msopst", 1, np.nan, 2000, True),
        ("msopst", 1, 1.09, 100, True),
        ("msopst", 1, 1.09, 101, False),
        ("msopst", 1, 1.12, 1, False),
        ("cann-bench", 1, 1.001, 2000, True),
        ("cann-bench", 1, 1.0013, 1, False),
        ("cann-bench", 1, np.nan, 1, False),
        ("cann-bench", 1e-5, 99, 2, True),
        ("cann-bench", 1e-5, 99, 3, False),
        ("cann-bench", 1e-3, 2e-3, 2, True),
        ("cann-bench", 1e-3, 2e-3, 3, False),
    ],
)
def test_limits(workdir, standard, golden, actual, count, passes):
    np.full(2000, golden, np.float32).tofile("golden.bin")
    np.where(np.arange(2000) < count, actual, golden).astype(np.float32).tofile("result.bin")
    verdict = opdsl.verify_results("golden.bin", "result.bin", dtype="f32", standards=standard)
    assert verdict.passed == passes


def test_mere_and_mare(workdir):
    np.float16([1, 2, 4, 8]).tofile("golden.bin")
    np.float16([1, 3, 5, 8]).tofile("result.bin")
    verdict = opdsl.verify_results("golden.bin", "result.bin", dtype="f16", standards="cann-bench")
    figures = verdict.files[0].standards[0].figures
    assert (figures["MERE"], figures["MARE"]) == pytest.approx((0.1875, 0.5))


def test_a_standard_that_passes_does_not_hide_wrong_elements(made, cli):
    made("add", N=64).judge(np.full(64, np.nan, np.float32))
    text = cli("verify case --standard msopst").stdout
    assert "msopst: passes" in text
    assert "64 of 64 elements wrong" in text
    cli("verify case --standard msopst --standard pto", status=1)
