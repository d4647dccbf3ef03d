"""What a release wrote, every later one reads. A folder `format_N` is never written again."""

import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opdsl

STORED = Path(__file__).parent / "format_1"
CASES = {"01_F32_ND": np.float32, "02_F16_NZ": np.float16, "10_bfloat16_small": ml_dtypes.bfloat16}


@pytest.fixture
def stored(workdir):
    shutil.copytree(STORED, workdir, dirs_exist_ok=True)


def tensors(files):
    return {name: data for name, data in files.items() if name.endswith(".bin")}


def test_the_spec_gives_the_stored_bytes(stored, cli, snapshot):
    cli("check tour.op")
    cli("eval tour.op -o new")
    assert tensors(snapshot("new")) == tensors(snapshot("cases"))


def test_the_stored_inputs_give_the_stored_goldens(stored, cli, snapshot):
    cli("eval tour.op -o new --inputs cases --seed 1")
    assert tensors(snapshot("new")) == tensors(snapshot("cases"))


def test_eval_writes_over_the_stored_cases(stored, cli, snapshot):
    cli("eval tour.op -o cases --seed 1")
    cli("eval tour.op -o new --seed 1")
    assert snapshot("cases") == snapshot("new")


def judged(case, **changes):
    """The verdict on each output, whose result is its golden or a change of that."""
    for file in json.loads((case / "manifest.json").read_bytes())["files"]:
        if file["role"] == "output":
            data = np.fromfile(case / file["path"], np.uint8)
            changes.get(file["tensor"], np.asarray)(data).tofile(case / file["actual"])
    return {file.tensor: file for file in opdsl.verify_results(case).files}


@pytest.mark.parametrize(("name", "dtype"), CASES.items())
def test_verify_judges_a_stored_case_by_its_bounds(stored, name, dtype):
    case = Path("cases", name)

    def norm_times(factor):
        def change(data):
            data.view(np.float32)[:-1] *= np.float32(factor)
            return data

        return change

    right = judged(case, norm=norm_times(1 + 2**-23))
    assert all(right.values())
    assert all("weak golden" in each for file in right.values() for each in file.warnings)
    assert right["norm"].differing
    assert right["norm"].criterion == "the bounds that follow from the spec"

    # The error in `norm` is less than what `verify` allows a file that has no manifest.
    wrong = judged(
        case,
        norm=norm_times(1 + 2**-17),
        y=lambda data: (data.view(dtype) + dtype(0.5)).astype(dtype),
        packed=lambda data: data ^ np.uint8(0x10),
    )
    rows = wrong["norm"].shape[0]
    counts = {tensor: file.wrong for tensor, file in wrong.items() if not file.passed}
    assert counts == {"norm": rows, "y": rows * 2 * rows, "packed": rows * 4}
    assert all(each.low < each.golden < each.high for each in wrong["norm"].first)


def test_emit_tells_its_own_stored_file_from_an_edited_one(stored, cli, refused):
    shutil.copytree("project", "edited")
    with Path("edited/CMakeLists.txt").open("a") as file:
        file.write("# mine\n")
    assert "CMakeLists.txt has been edited" in refused("emit softmax -o edited")
    cli("emit softmax -o project")
    assert "softmax" in Path("project/CMakeLists.txt").read_text()


def test_eval_keeps_an_edit_of_a_stored_manifest_and_retires_a_stored_case(stored, cli):
    manifest, spec = Path("cases/01_F32_ND/manifest.json"), Path("tour.op")
    manifest.write_text(manifest.read_text().replace("output/output.bin", "mine.bin"))
    spec.write_text(spec.read_text().replace("small", "little"))
    cli("eval tour.op -o cases --seed 1")
    assert '"actual": "mine.bin"' in manifest.read_text()
    assert not Path("cases/10_bfloat16_small").exists()
