"""The command line: which files are compared, and what becomes of bad ones."""

import json
import os
import re
import shutil
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opdsl

GOLDEN, ACTUAL = Path("case/output/golden.bin"), Path("case/output/output.bin")
MANIFEST = Path("case/manifest.json")


@pytest.fixture
def case(made):
    """A case with a right result."""
    case = made("add", N=64)
    (case.input("x") + case.input("y")).tofile(ACTUAL)
    return case


def spoil(path):
    data = np.fromfile(path, np.uint8)
    data[7] ^= 0x10
    data.tofile(path)


@pytest.mark.parametrize(
    "arguments", ["case", "case/output", ".", f"{GOLDEN} {ACTUAL}", f"{ACTUAL} {GOLDEN}"]
)
def test_each_way_to_name_the_files(case, cli, arguments):
    assert "1 file passed" in cli(f"verify {arguments}").stdout
    spoil(ACTUAL)
    assert "1 of 64 elements wrong" in cli(f"verify {arguments}", status=1).stdout


@pytest.mark.parametrize("name", ["golden.bin", "output.bin"])
@pytest.mark.parametrize("arguments", ["case case/actual", "case/actual case"])
def test_results_in_a_second_folder(case, cli, name, arguments):
    Path("case/actual/output").mkdir(parents=True)
    moved = ACTUAL.rename(f"case/actual/output/{name}")
    cli(f"verify {arguments}")
    spoil(moved)
    cli(f"verify {arguments}", status=1)


def test_a_copied_golden_does_not_stand_in_for_the_kernels_file(case, cli):
    shutil.copytree("case", "copy")
    spoil("copy/output/output.bin")
    cli("verify case copy", status=1)
    Path("copy/output/output.bin").unlink()
    assert "is itself a golden" in cli("verify case copy").stdout


def test_one_missing_result_fails_a_tree(cli):
    cli("eval add --case 'i32*' -o tree")
    shutil.copy("tree/i32_1001/output/golden.bin", "tree/i32_1001/output/output.bin")
    text = cli("verify tree", status=1).stdout
    assert "the result is missing" in text
    assert "1 of 2 files failed" in text


@pytest.mark.parametrize(("size", "word"), [(0, "empty"), (255, "short"), (260, "long")])
def test_a_result_of_another_size_fails(case, cli, size, word):
    os.truncate(ACTUAL, size)
    assert f"the result is {word}" in cli("verify case", status=1).stdout


@pytest.mark.parametrize("damage", [spoil, lambda path: os.truncate(path, 8)])
def test_a_changed_golden_fails_even_if_the_result_equals_it(case, cli, damage):
    damage(GOLDEN)
    shutil.copy(GOLDEN, ACTUAL)
    assert "no longer matches its hash" in cli("verify case", status=1).stdout


def test_a_missing_golden_fails(case, cli):
    GOLDEN.unlink()
    assert f"the golden {GOLDEN} is missing" in cli("verify case", status=1).stdout


def test_a_changed_input_cannot_widen_a_bound(case, cli):
    spoil(ACTUAL)
    spoil("case/input/input_x.bin")
    assert "input_x.bin no longer matches its hash" in cli("verify case", status=1).stdout


def test_a_spec_that_no_longer_gives_the_golden_fails(case, cli):
    MANIFEST.write_text(MANIFEST.read_text().replace("x + y", "x - y"))
    (case.input("x") - case.input("y")).tofile(ACTUAL)
    assert "no longer gives this golden" in cli("verify case", status=1).stdout


def test_an_old_result_gets_a_warning(case, cli):
    assert "warning" not in cli("verify case").stdout
    os.utime(ACTUAL, (0, 0))
    assert "older than the manifest" in cli("verify case").stdout


def test_a_file_against_itself_is_refused(case, refused):
    assert "itself" in refused(f"verify {GOLDEN} case/./output/golden.bin")
    assert "the same folder" in refused("verify case case")
    ACTUAL.unlink()
    ACTUAL.symlink_to("golden.bin")
    assert "itself" in refused("verify case")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "does not exist"),
        ("''", "the name is empty"),
        ("case/input", "no manifest lists a golden"),
        (f"{GOLDEN}", "a second one must follow"),
        (f"{GOLDEN} case", "a file with a folder"),
        (f"case/input/input_x.bin {ACTUAL}", "--dtype"),
        (f"case/input/input_x.bin {ACTUAL} --dtype f32 --shape 3,5", "f32[3, 5] as ND takes 60"),
        (f"case/input/input_x.bin {ACTUAL} --dtype f32 --shape 0", "1 or more"),
        (f"case/input/input_x.bin {ACTUAL} --dtype f32 --layout NZ", "--shape"),
        (f"case/input/input_x.bin {ACTUAL} --dtype f32 --shape 8x8 --layout NX", "--layout NX"),
        ("case --dtype f16", "the manifest has f32"),
        ("case --dtype flaot", "did you mean `float`"),
        ("case --rtol -1", "not negative"),
        ("case --atol nan", "finite"),
        ("case --standard ptoo", "did you mean `pto`"),
        (f"case --report {ACTUAL}", ".html"),
    ],
)
def test_bad_usage(case, refused, arguments, message):
    assert message in refused(f"verify {arguments}")


def test_a_case_without_goldens_is_refused(cli, refused):
    cli("eval add -D N=8 --zeros -o case")
    assert "--zeros" in refused("verify case")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 3', "newer opdsl"),
        ('"files": [', '"files": ', "this is not JSON"),
        ('"storage"', '"storey"', "`files[0].storage` is missing"),
        ('"dtype": "f32"', '"dtype": "f33"', 'must be a dtype, not "f33"'),
        ('"steps": []', '"steps": [{"step": "reshape", "shape": [9]}]', "does not fit"),
        ('"output/output.bin"', '"../output.bin"', "leaves the case"),
        ('"output/golden.bin"', '"/golden.bin"', "leaves the case"),
        ('"N": 64', '"N": 65', "no such input as `x`"),
        ("x + y", "x + w", "in the spec that"),
    ],
)
def test_a_bad_manifest_is_refused(case, refused, old, new, message):
    spoil(ACTUAL)
    MANIFEST.write_text(MANIFEST.read_text().replace(old, new))
    assert message in refused("verify case")


def test_a_bom_and_another_tools_manifest_are_accepted(case, cli):
    MANIFEST.write_bytes(b"\xef\xbb\xbf" + MANIFEST.read_bytes())
    Path("manifest.json").write_text('{"name": "a web app"}')
    assert "1 file passed" in cli("verify .").stdout


def test_bare_files(cli):
    golden = np.float16([[1, 2, 3], [0, 5, 6]])
    golden.tofile("golden.bin")
    np.float16([[1.001, 2, 3], [1e-6, 5, 6]]).tofile("near.bin")
    np.float16([[1, 2, 3], [0, 5.02, 6]]).tofile("far.bin")
    cli("verify golden.bin near.bin --dtype half")
    cli("verify golden.bin near.bin --dtype i16", status=1)
    assert "[1, 1]" in cli("verify golden.bin far.bin --dtype f16 --shape 2,3", status=1).stdout
    cli("verify golden.bin far.bin --dtype f16 --rtol 0.01")


def test_a_huge_value_in_a_bare_golden_hides_nothing(cli):
    np.float32([-3e38, 1]).tofile("golden.bin")
    np.float32([-3e38, 1.01]).tofile("result.bin")
    cli("verify golden.bin result.bin --dtype f32", status=1)


def test_bare_folders(cli):
    for folder, name, last in (("a", "golden", 3), ("b", "output", 3), ("c", "golden", 4)):
        Path(folder).mkdir()
        np.int32([1, 2, last]).tofile(f"{folder}/{name}.bin")
    cli("verify a b --dtype i32")
    cli("verify a c --dtype i32", status=1)


def test_npy_files(case, cli):
    result = np.fromfile(ACTUAL, np.float32)
    ACTUAL.unlink()
    np.save("case/output/output.npy", result)
    cli("verify case")
    np.save("case/output/output.npy", result.view(np.int32))
    assert "holds i32" in cli("verify case", status=1).stdout
    np.save("a.npy", result.reshape(8, 8))
    np.save("b.npy", np.where(np.arange(64) == 10, 0, result).reshape(8, 8))
    assert "[1, 2]" in cli("verify a.npy b.npy", status=1).stdout


def test_padding_is_ignored_unless_asked(made):
    case = made("relayout", R=3, C=20)
    result = case.golden(np.float16)
    result[48] = np.nan
    assert case.judge(result).passed
    assert case.judge(result, standards="examples-strict").passed
    assert case.judge(result, padding=True).first[0].byte == 96
    result[291] += 1
    assert [element.index for element in case.judge(result).first] == [(0, 2, 19)]


def test_a_layout_from_flags(cli):
    golden = np.arange(512, dtype=np.int16)
    golden.tofile("golden.bin")
    (golden + np.isin(golden, [48, 291])).tofile("result.bin")
    text = cli("verify golden.bin result.bin --dtype i16 --shape 3,20 --layout NZ", status=1).stdout
    assert "1 of 60 elements wrong" in text
    assert "[2, 19]" in text


def test_the_surround_and_every_lane_are_compared(made):
    case = made(
        "input x: f32[2, 1]\noutput y: f32[2, 1] as within([3, 1], fill = 1), lanes = exp(x)"
    )
    for row, kind in ((1, "copies"), (2, "surround")):
        result = case.golden(shape=(3, 8))
        result[row, 5] *= 1.5 if row == 1 else 1 + 2**-23
        assert kind in [cause.kind for cause in case.judge(result).causes]


def test_packed_rows(made):
    case = made("output y: i4[2, 3] = [[1, -2, 7], [0, 0, 3]]")
    assert case.judge(np.uint8([0xE1, 0xF7, 0x00, 0x53])).passed
    (element,) = case.judge(np.uint8([0xE1, 0x07, 0xF0, 0x03])).first
    assert (element.index, element.golden, element.actual) == ((1, 1), 0, -1)


@pytest.mark.parametrize("layout", ["view(u8)", "cast(f64)", "transposed"])
def test_other_layouts_keep_their_bounds(made, layout):
    case = made(f"input x: f32[1, 9] ~ normal\noutput y: f32[1, 9] as {layout} = exp(x)")
    result = np.nextafter(np.exp(case.input("x")), np.float32(0))
    result = result.astype(np.float64) if "cast" in layout else result
    assert case.judge(result).passed
    result[4] *= 1.001
    assert [element.index for element in case.judge(result).first] == [(0, 4)]


def test_one_wrong_element_in_millions_is_found_in_little_memory(workdir):
    golden = np.random.default_rng(0).random(1 << 23, np.float32) + 1
    golden.tofile("golden.bin")
    golden[7_000_001] += 0.001
    golden.tofile("result.bin")
    tracemalloc.start()
    (file,) = opdsl.verify_results("golden.bin", "result.bin", dtype=np.float32).files
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (file.wrong, file.first[0].index) == (1, (7_000_001,))
    assert peak < golden.nbytes * 0.75


def test_json(case, cli):
    result = case.golden()
    result[5] = np.nan
    result.tofile(ACTUAL)
    verdict = json.loads(cli("verify case --json", status=1).stdout, parse_constant=pytest.fail)
    (file,) = verdict["files"]
    assert (verdict["passed"], file["tensor"], file["wrong"]) == (False, "z", 1)
    assert (file["first"][0]["index"], file["first"][0]["actual"]) == ([5], "nan")


def test_json_names_its_format_and_the_case_as_the_manifest_does(cli):
    cli("eval add -o out --case bf16_1001")
    (manifest,) = (json.loads(path.read_text()) for path in Path("out").rglob("manifest.json"))
    verdict = json.loads(cli("verify out --json", status=1).stdout)
    assert (verdict["format"], verdict["format_version"]) == ("opdsl-verdict", 1)
    for named in (manifest, *verdict["files"]):
        assert (named["op"], named["case"]) == ("add", "bf16_1001")


def test_the_verdict_on_a_file_is_false_if_it_fails(case):
    assert case.judge(case.golden())
    assert not case.judge(case.golden() + 1)


def test_a_ragged_list_is_a_misfit(case):
    (file,) = opdsl.verify_array(case.folder, "z", [[1.0], [1.0, 2.0]]).files
    assert file.problem.startswith("the result is no array")


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f8e4m3", "f8e5m2"])
def test_an_unrounded_array_is_told_how_to_pass(made, dtype):
    case = made(f"input x: f32[64] ~ normal\noutput y: {dtype}[64] = cast(x, {dtype})")
    (file,) = opdsl.verify_array(case.folder, "y", x := case.input("x")).files
    module, name = re.search(r"round it .*`\.astype\((\w+)\.(\w+)\)`", file.problem).groups()
    rounded = x.astype(getattr({"np": np, "ml_dtypes": ml_dtypes}[module], name))
    assert opdsl.verify_array(case.folder, "y", rounded)
    assert "round it" not in str(opdsl.verify_array(case.folder, "y", x[:9]))


def test_arrays_are_logical(made):
    case = made("input x: f32[3, 20]\noutput y: f32[3, 20] as NZ = x * x")
    x = case.input("x", shape=(3, 20))
    assert opdsl.verify_array(case.folder, "y", x * x)
    assert not opdsl.verify_array(case.folder, "y", x)
    assert "shape [20, 3]" in str(opdsl.verify_array(case.folder, "y", (x * x).T))
    assert "holds f64" in str(opdsl.verify_array(case.folder, "y", (x * x).astype(float)))
    with pytest.raises(opdsl.OpdslError, match="no output `z`"):
        opdsl.verify_array(case.folder, "z", x)


def test_the_results_of_run_are_found(case, cli):
    Path("case/actual/output").mkdir(parents=True)
    moved = ACTUAL.rename("case/actual/output/golden.bin")
    for folder in ("case", "case/output", "."):
        assert f"ok    {moved}" in cli(f"verify {folder}").stdout
    spoil(moved)
    assert "1 of 64 elements wrong" in cli("verify case", status=1).stdout


PLACES = [
    f"{name}{suffix}"
    for name in ("output/output", "actual/output/output", "actual/output/golden")
    for suffix in (".bin", ".npy", ".npz")
]


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    savers = {".bin": lambda path, array: array.tofile(path), ".npy": np.save, ".npz": np.savez}
    savers[path.suffix](path, array)


@pytest.mark.parametrize(
    ("folders", "wrong"),
    [("case", name) for name in PLACES]
    + [("case results", name) for name in [*PLACES, "output/golden.bin", "output/golden.npy"]],
)
def test_no_right_result_hides_a_wrong_one(case, cli, folders, wrong):
    top = Path(folders.split()[-1])
    for name in PLACES:
        save(top / name, case.golden())
    assert "9 files passed" in cli(f"verify {folders}").stdout
    save(top / wrong, -case.golden())
    assert re.findall(r"FAIL  (\S+)", cli(f"verify {folders}", status=1).stdout) == [
        str(top / wrong)
    ]


def test_a_second_folders_own_golden_is_no_second_result(case, cli):
    cli("eval add -D N=64 --seed 1 -o other")
    shutil.copy(ACTUAL, "other/output")
    assert "1 file passed" in cli("verify case other").stdout


@pytest.mark.parametrize("name", ["input/input_x.bin", "input/size.bin"])
def test_a_changed_input_fails_however_old_it_looks(made, cli, name):
    case = made("input x: f32[4]\nextra size: i32[2] = [4, 1]\noutput y: f32[4] = x")
    shutil.copy(GOLDEN, ACTUAL)
    spoil(case.folder / name)
    os.utime(case.folder / name, (0, 0))
    for command in ("verify case", "verify .", "verify case --rtol 1", f"verify {GOLDEN} {ACTUAL}"):
        assert f"{name} no longer matches its hash" in cli(command, status=1).stdout
    assert "no longer matches" in str(opdsl.verify_array("case", "y", case.golden()))


def test_a_weak_golden_is_told_of_once_in_each_form(made, cli):
    case = made("input x: f32[64]\noutput y: f32[64] = x * 0 + 1")
    for name in PLACES[:2]:
        save(case.folder / name, np.ones(64, np.float32))
    warning = "weak golden: `y` is constant"
    assert cli("verify case --report page.html").output.count(warning) == 1
    assert cli("verify case --json").output.count(warning) == 1
    assert Path("page.html").read_text().count(warning) == 1
    assert warning in str(opdsl.verify_array("case", "y", np.ones(64, np.float32)))


def test_each_verdict_is_given_before_the_next_result_is_read(cli):
    cli("eval add --case 'i32*' -o tree")
    parts = []

    def echo(text):
        parts.append(text)
        for golden in Path("tree").rglob("golden.bin"):
            shutil.copy(golden, golden.with_name("output.bin"))

    verdict = opdsl.verify_results("tree", echo=echo)
    assert [file.passed for file in verdict.files] == [False, True]
    assert "\n".join(parts) == str(verdict)


def test_a_report_replaces_only_an_unedited_report(case, cli, refused):
    page = Path("page.html")
    cli("verify case --report page.html")
    spoil(ACTUAL)
    cli("verify case --report page.html", status=1)
    report = page.read_text()
    assert "1 of 1 file failed" in report
    for text in ("<!DOCTYPE html><p>mine", report.replace("<h1>", "<p>my note</p><h1>")):
        page.write_text(text)
        assert "page.html is in the way" in refused("verify case --report page.html")
    page.write_text(re.sub("<!-- opdsl .*\n", "", report))  # as 0.1.0 wrote it
    cli("verify case --report page.html", status=1)


def test_a_folder_is_no_result(case, cli):
    ACTUAL.unlink()
    ACTUAL.mkdir()
    assert "not a regular file" in cli("verify case", status=1).stdout


def test_a_linked_case_is_judged_once(case, cli):
    shutil.copytree("case", "tree/right")
    spoil(ACTUAL)
    for name, target in (("linked", "../case"), ("loop", "."), ("same", "right"), ("up", "..")):
        Path("tree", name).symlink_to(target)
    assert "1 of 2 files failed" in cli("verify tree", status=1).stdout


def test_a_manifest_that_lost_its_format_is_not_skipped(case, refused):
    shutil.copytree("case", "other")
    MANIFEST.write_text(MANIFEST.read_text().replace('"format"', '"formal"'))
    assert "is damaged" in refused("verify .")


def test_a_case_that_lost_its_manifest_is_not_skipped(case, refused):
    shutil.copytree("case", "other")
    MANIFEST.unlink()
    assert "case has a golden but no manifest.json" in refused("verify .")


@pytest.mark.parametrize("emptied", ["", None])
def test_an_emptied_hash_matches_no_golden(case, refused, emptied):
    manifest = json.loads(MANIFEST.read_text())
    manifest["files"][-1]["sha256"] = emptied
    MANIFEST.write_text(json.dumps(manifest))
    assert "is damaged: `files[2]" in refused("verify case")


def test_a_mostly_masked_bare_golden_hides_nothing(cli):
    np.float32([-1e38] * 9 + [1, 2]).tofile("golden.bin")
    np.float32([-1e38] * 9 + [1, 2.01]).tofile("result.bin")
    cli("verify golden.bin result.bin --dtype f32", status=1)


def test_no_tolerance_excuses_an_infinity(cli):
    np.float64([1e308]).tofile("golden.bin")
    np.float64([np.inf]).tofile("result.bin")
    cli("verify golden.bin result.bin --dtype f64 --rtol 10", status=1)
