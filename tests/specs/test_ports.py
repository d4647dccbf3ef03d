"""The ports of the vendor's scripts, and what docs/ports.md says about them."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from port_oracles import ORACLES

import opdsl

CHECKOUT = Path(__file__).parents[2]
PAGE = (CHECKOUT / "docs/ports.md").read_text(encoding="utf-8")

# The cases and the data files that each original script writes.
WRITTEN = {
    "dk_conv2d": (3, 9),
    "dk_histogram": (1, 2),
    "dk_matmul_int4": (1, 4),
    "dk_matmul_mx": (1, 5),
    "dk_quant": (2, 4),
    "dk_transdata": (4, 8),
    "dk_transpose": (1, 2),
    "dk_unpad": (1, 2),
    "dk_cast": (2, 4),
    "dk_reg_move": (2, 6),
    "dk_reduce_sum": (1, 2),
    "dk_power": (3, 9),
    "dk_softmaxgrad": (2, 8),
    "dk_mmad_with_sparse": (1, 4),
    "dk_int64_div": (1, 3),
    "pto_tci": (10, 30),
    "pto_tdeinterleave": (21, 79),
    "pto_tsort32": (4, 16),
    "pto_trowargmax": (37, 86),
    "pto_tgather": (33, 70),
    "pto_tquant": (17, 68),
    "pto_tmov_zz": (30, 60),
    "pto_textract": (8, 24),
    "pto_tcmp": (11, 33),
    "pto_tands": (9, 27),
    "pto_tmatmul": (43, 172),
    "pto_trowmax": (15, 30),
    "pto_trowexpandmax": (9, 27),
    "pto_taxpy": (5, 20),
    "pto_trowexpand": (16, 32),
}


def code_lines(port):
    lines = (CHECKOUT / f"specs/ports/{port}.op").read_text(encoding="utf-8").splitlines()
    assert max(map(len, lines)) <= 100
    return sum(not re.match(r"\s*(#|$)", line) for line in lines)


def data_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.bin")}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    @functools.cache
    def folder_of(port):
        folder = tmp_path_factory.mktemp(port)
        opdsl.eval_spec(f"ports/{port}", folder)
        return folder

    return folder_of


def test_every_port_is_a_stock_spec_and_has_an_oracle():
    stock = {name for name in opdsl.list_specs() if name.startswith("ports/")}
    assert stock == {f"ports/{port}" for port in WRITTEN}
    assert {port for port, _ in ORACLES} == set(WRITTEN)


@pytest.mark.parametrize("port", WRITTEN)
def test_it_writes_as_many_cases_and_files_as_its_script(generated, port):
    cases = list(generated(port).rglob("manifest.json"))
    assert (len(cases), len(data_files(generated(port)))) == WRITTEN[port]


@pytest.mark.parametrize("port", WRITTEN)
def test_its_own_inputs_read_back_give_the_same_goldens(generated, tmp_path, port):
    # Another seed, so that an input which is drawn again instead of read shows.
    opdsl.eval_spec(f"ports/{port}", tmp_path, inputs=generated(port), seed=1)
    assert data_files(tmp_path) == data_files(generated(port))


@pytest.mark.parametrize(("port", "case"), ORACLES)
def test_a_case_against_numpy(generated, port, case):
    def read(file, dtype, *shape):
        return np.fromfile(generated(port) / case / file, dtype).reshape(shape or -1)

    expected = ORACLES[port, case](read)
    assert len(np.unique(next(iter(expected.values())))) > 1, "a constant golden tests nothing"
    for file, values in expected.items():
        np.testing.assert_array_equal(read(file, values.dtype), values.ravel(), err_msg=file)


def test_a_scenario_is_written_into_the_folder_itself(generated, tmp_path):
    opdsl.eval_spec("ports/dk_cast", tmp_path, settings={"scenario": 2})
    assert set(data_files(tmp_path)) == {Path("input/input_x.bin"), Path("output/golden.bin")}
    assert data_files(tmp_path) == data_files(generated("dk_cast") / "scenario2")


@pytest.mark.parametrize(("settings", "moves"), [({}, False), ({"moves_index": True}, True)])
def test_short_runs_keep_the_fault_of_the_sort_script_unless_asked(evaluate, settings, moves):
    files = evaluate("ports/pto_tsort32", cases="*case4", **settings)
    order = np.argsort(-files.read("input_arr.bin", "f16", (2, 13)), kind="stable")
    index = files.read("input_idx.bin", "u32", (2, 13))
    wanted = np.take_along_axis(index, order, 1) if moves else index
    np.testing.assert_array_equal(
        files.read("golden_output.bin", "u32", (2, 13, 2))[..., 1], wanted
    )


def test_the_evidence_counts_cases_and_lines_rightly():
    evidence = " ".join((CHECKOUT / "docs/evidence.md").read_text(encoding="utf-8").split())
    cases, lines = sum(count for count, _ in WRITTEN.values()), sum(map(code_lines, WRITTEN))
    assert f"{len(WRITTEN)} ports have {cases} cases and {lines} lines of code" in evidence


def run_drop_in(marker, *arguments):
    """Runs the page's script that mentions `marker`, alone in the current folder."""
    (script,) = (s for s in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if marker in s)
    Path("gen_data.py").write_text(script, encoding="utf-8")
    subprocess.run([sys.executable, "gen_data.py", *arguments], check=True)


def test_the_drop_in_with_a_stock_name(workdir, generated):
    run_drop_in("pto_taxpy")
    assert (workdir / "TAXPYTest.case5/golden.bin").stat().st_size == 64 * 64 * 4
    assert data_files(workdir) == data_files(generated("pto_taxpy"))


def test_the_drop_in_with_its_own_text(workdir):
    run_drop_in("SpecText")
    case = workdir / "TNEGTest.case_half_16x256_16x250"
    x, y = (np.fromfile(case / f, "f2").reshape(16, 256) for f in ("input1.bin", "golden.bin"))
    assert x[:, 250:].any()
    np.testing.assert_array_equal(y, np.where(np.arange(256) < 250, -x, 0))


def test_the_drop_in_with_an_argument(workdir, generated):
    run_drop_in("scenarioNum", "-scenarioNum=2")
    assert (workdir / "output/golden.bin").stat().st_size == 256 * 2
    assert data_files(workdir) == data_files(generated("dk_cast") / "scenario2")
