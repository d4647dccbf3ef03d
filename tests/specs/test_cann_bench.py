"""Every spec of cann_bench/ evaluates its own cases, and those with a formula agree with it."""

import inspect
import json

import cann_bench_formulas
import ml_dtypes
import numpy as np
import pytest

import opdsl
from opdsl.golden import values

TASKS = [name.split("/")[1] for name in opdsl.list_specs() if name.startswith("cann_bench/")]
FORMULAS = {
    name: formula
    for name, formula in inspect.getmembers(cann_bench_formulas, inspect.isfunction)
    if not name.startswith("_")
}


def read(folder, file):
    """Floats come as f64."""
    name = file["dtype"]
    dtype = {"bf16": ml_dtypes.bfloat16, "bool": bool}.get(name) or f"{name[0]}{int(name[1:]) // 8}"
    held = np.fromfile(folder / file["path"], dtype).reshape(file["shape"])
    return held.astype(np.float64) if "f" in name else held


def slack(dtype):
    """One rounding to the dtype, after a few steps in f32."""
    return {"f32": 2e-5, "f16": 6e-4, "bf16": 4e-3}.get(dtype, 0)


def arguments(folder, manifest):
    found = {name: value for name, value in manifest["settings"].items() if value != "none"}
    for file in manifest["files"]:
        if file["role"] == "input":
            found[file["tensor"]] = read(folder, file)
            if (place := file["tensor"].rpartition("_"))[2].isdigit():
                found.setdefault(place[0], []).append(found[file["tensor"]])
    return found


@pytest.mark.parametrize("task", TASKS)
def test_its_own_cases(task, tmp_path, monkeypatch):
    monkeypatch.setattr(values, "BLOCK_SIZE", 256)  # so that even these are cut into blocks
    cases = opdsl.eval_spec(f"cann_bench/{task}", tmp_path)
    assert cases
    for case in cases if task in FORMULAS else []:
        manifest = json.loads((case.folder / "manifest.json").read_text())
        given, formula = arguments(case.folder, manifest), FORMULAS[task]
        wanted = formula(*map(given.get, inspect.signature(formula).parameters))
        goldens = [file for file in manifest["files"] if file["role"] == "output"]
        for file, exact in zip(goldens, wanted if type(wanted) is list else [wanted], strict=True):
            found, rtol = read(case.folder, file), slack(file["dtype"])
            assert found.shape == np.shape(exact)
            atol = 1e-6 * np.abs(exact).max(initial=0) if rtol else 0
            np.testing.assert_allclose(found, exact, rtol, atol, err_msg=str(case.folder))


def test_each_formula_has_a_spec():
    assert FORMULAS.keys() <= set(TASKS)
