"""A manifest is input like any other: it may be edited, damaged, or of another release."""

import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import opdsl

MANIFEST = Path("case/manifest.json")
SPEC = """\
op pair {  # 两个输出
  dim N = 3
  param label = " <b>\\"spaced\\" "
  require label == " <b>\\"spaced\\" ", "the label has changed"
  input  x: f32[N] ~ uniform(1, 2)
  extra  tiling: u32[1] = [N]
  output y: f32[N] as within([4], fill = 1) = exp(x)
  output z: f32[N] tolerance(rtol = 1e-3) = x * x
}
"""
EVAL = "eval pair.op -o case"


@pytest.fixture(autouse=True)
def case(cli):
    """With right results, which are not the goldens' bytes."""
    Path("pair.op").write_text(SPEC, encoding="utf-8")
    cli(EVAL)
    x = np.fromfile("case/input/input_x.bin", np.float32)
    np.float32([*np.nextafter(np.exp(x), np.float32(9)), 1]).tofile("case/output/output.bin")
    (x * x * np.float32(1.0001)).tofile("case/output/output_z.bin")


def edit(**changes):
    """Each name is a path of keys joined by `__`, from a tensor's entry or from the top."""
    manifest = json.loads(MANIFEST.read_bytes())
    entries = {entry["tensor"]: entry for entry in manifest["files"]}
    for path, value in changes.items():
        *keys, last = (int(key) if key.isdigit() else key for key in path.split("__"))
        parent = entries if keys and keys[0] in entries else manifest
        for key in keys:
            parent = parent[key]
        parent[last] = value(parent[last]) if callable(value) else value
    MANIFEST.write_text(json.dumps(manifest, indent=2) + "\n")


def change(path, index, value):
    numbers = np.fromfile(path, np.float32)
    numbers[index] = value
    numbers.tofile(path)


def test_a_manifest_as_an_editor_saves_it(cli, snapshot):
    files, verdict = snapshot("case"), cli("verify case").stdout
    text = json.dumps(json.loads(MANIFEST.read_bytes()), indent="\t", ensure_ascii=False)
    text = text.replace('"f32"', '"float32"').replace("\n\t}", ",\n\t}").replace("\n\t]", ",\n\t]")
    MANIFEST.write_text(text, "utf-8-sig", newline="\r\n")
    os.utime(MANIFEST, (0, 0))
    assert cli("verify case").stdout == verdict
    shutil.copytree("case", "用例 一")
    assert cli("verify '用例 一'").stdout == verdict.replace("case/", "用例 一/")
    cli(EVAL)
    assert snapshot("case") == files


@pytest.mark.parametrize("key", ["x__path", "y__path", "y__actual"])
@pytest.mark.parametrize(
    "path", ["/x.bin", "../x.bin", "a/../../x.bin", "..\\x.bin", "C:x.bin", "x\0", "", "\x1b[2J"]
)
def test_no_file_lies_outside_the_case(refused, key, path):
    edit(**{key: path})
    for message in (refused("verify case"), refused(EVAL)):
        assert "manifest.json is damaged" in message
        assert "\x1b" not in message


@pytest.mark.parametrize("path", ["lib.op", "../lib.op"])
def test_the_spec_imports_nothing_from_the_disk(refused, path):
    for place in ("lib.op", "case/lib.op"):
        Path(place).write_text("one = 1")
    edit(spec__text=lambda text: f'import "{path}"\n{text}')
    assert "was not kept" in refused("verify case")


@pytest.mark.parametrize("command", ["verify case", EVAL, "eval pair.op -o new --inputs case"])
def test_every_reader_refuses_a_newer_format(refused, command):
    MANIFEST.write_text('{"format": "opdsl-case", "format_version": 3, "files": "of a new kind"}')
    assert "newer opdsl: it has format 3, and this one reads up to 2" in refused(command)


def test_the_inputs_of_a_damaged_case_can_be_taken(cli, snapshot):
    MANIFEST.write_text("{")
    cli("eval pair.op -o new --inputs case --seed 1")
    assert snapshot("new/input") == snapshot("case/input")


def test_keys_that_a_later_release_adds_are_ignored(cli):
    edit(later=[1], y__later={}, y__storage__later=None, z__tolerance__later=1)
    cli("verify case")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(files=lambda files: files[:-1]), "it lists no output `z`"),
        (dict(z__role="extra"), "its spec has no extra `z`"),
        (dict(z__tensor="y"), "it lists y twice"),
        (dict(z__actual="output/GOLDEN.bin"), "golden.bin twice"),
        (dict(y__storage__steps__0__step="pad"), "its spec has no such output as `y`"),
        (dict(x__dtype="i32", x__storage__dtype="i32"), "its spec has no such input as `x`"),
        (dict(y__bytes=12), "the storage of `y` does not fit"),
        (dict(y__shape=[1] * 33), "must be a shape"),
        (dict(z__tolerance__rtol=10**400), "`files[3].tolerance.rtol` must be a number"),
        (dict(settings={"N": 3}), "the setting 'label' is not recorded"),
        (dict(format_version=True), "no version number"),
        (dict(case="a\nok"), "`case` must be one line of text"),
    ],
)
def test_a_manifest_that_disagrees_with_itself_is_refused(refused, changes, message):
    edit(**changes)
    assert message in refused("verify case")


def test_nothing_is_sized_by_the_manifest_alone(cli):
    edit(z__shape=[2**50], z__storage__shape=[2**50], z__bytes=2**52)
    assert "golden_z.bin no longer matches" in cli("verify case", status=1).stdout
    assert not opdsl.verify_array("case", "z", np.ones(3, np.float32))


def test_a_spec_too_large_for_memory_is_refused(refused):
    huge = "exp(x) + max(broadcast(x, [2 ** 45, N]), 0)"
    edit(spec__text=lambda text: text.replace("exp(x)", huge))
    assert "not enough memory" in refused("verify case")


@pytest.mark.parametrize("name", ["input_x.bin", "tiling.bin"])
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: os.truncate(path, 2), lambda path: change(path, 0, 7)]
)
def test_a_case_that_is_not_whole_fails_whatever_its_results(cli, name, damage):
    shutil.copy("case/output/golden.bin", "case/output/output.bin")
    damage(Path("case/input", name))
    text = cli("verify case", status=1).stdout
    assert name in text
    assert "2 of 2 files failed" in text


def test_a_changed_input_that_looks_old_is_named_once_a_result_is_wrong(cli):
    change("case/input/input_x.bin", 0, 7)
    os.utime("case/input/input_x.bin", (0, 0))
    change("case/output/output_z.bin", 0, 49)
    text = cli("verify case/output/output_z.bin case/output/golden_z.bin", status=1).stdout
    assert "input_x.bin no longer matches its hash" in text


@pytest.mark.parametrize("arguments", ["tree", "tree results"])
@pytest.mark.parametrize("content", [None, "{}", "[]"])
def test_a_case_without_its_manifest_stops_its_tree(refused, arguments, content):
    for folder in ("tree/a", "tree/b", "results/a", "results/b"):
        shutil.copytree("case", folder)
    path = Path("tree/b/manifest.json")
    path.write_text(content) if content else path.unlink()
    assert "tree/b has a golden but no manifest.json" in refused(f"verify {arguments}")


def test_a_case_whose_writing_never_ended_stops_its_tree(cli, refused):
    Path("case/.opdsl-writing-case").touch()
    cli("verify .")
    Path("op/new").mkdir(parents=True)
    Path("op/new/.opdsl-writing-case").touch()
    assert "op/new is incomplete" in refused("verify .")


def test_a_loop_of_links_is_a_missing_file(cli):
    Path("loop").symlink_to("loop")
    assert "the result is missing" in cli("verify case loop", status=1).stdout
    Path("case/output/golden.bin").unlink()
    Path("case/output/golden.bin").symlink_to("golden.bin")
    assert "golden.bin is missing" in cli("verify case/output", status=1).stdout


def test_an_error_holds_no_escape_codes():
    MANIFEST.write_text("{")
    Path("case").rename("\x1b[2J")
    with pytest.raises(opdsl.OpdslError, match=r"error: \\x1b\[2J/manifest.json"):
        opdsl.verify_results(".")


def test_a_pipe_is_no_manifest(refused):
    MANIFEST.unlink()
    os.mkfifo(MANIFEST)
    assert "no manifest lists" in refused("verify case")
    assert "is in the way" in refused(EVAL)


def test_another_releases_steps_may_differ_if_they_mean_the_same(cli):
    detour = [{"step": "reshape", "shape": shape} for shape in ([1, 3], [3])]
    edit(generator__code="other", y__storage__steps=lambda steps: detour + steps)
    assert "within the bounds that follow from the spec" in cli("verify case").stdout


@pytest.mark.parametrize(
    ("formula", "reason"), [("renamed(x)", "refuses its spec"), ("log(x)", "gets another golden")]
)
def test_a_spec_whose_meaning_has_changed_gives_no_bounds(cli, formula, reason):
    edit(generator={"version": "0.0.1", "code": "other"})
    edit(spec__text=lambda text: text.replace("exp(x)", formula))
    y, z = opdsl.verify_results("case").files
    assert f"another opdsl (0.0.1) made this case, and this one {reason}" in y.problem
    assert z.passed
    cli("verify case --rtol 1e-3")
    change("case/output/output.bin", 0, 99)
    assert "1 of 3 elements wrong" in cli("verify case --rtol 1e-3", status=1).stdout
    shutil.copy("case/output/golden.bin", "case/output/output.bin")
    cli("verify case")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, attrs))

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_the_verdict_and_the_report(cli):
    change("case/output/output.bin", 0, 99)
    plain = cli("verify case --report plain.html", status=1).stdout
    markup = "<script>\"'&amp;<!-- {{ 1 }} *"
    edit(case=f"</code>{markup}/", y__storage__layout=f"{markup}\x1b[2J\nok")
    os.utime(MANIFEST, (0, 0))
    folder = Path("case").rename(f"{markup}\x1b]0;\r\n\udcff")
    verdict = opdsl.verify_results(folder, report="marked.html")
    assert Page("marked.html").tags == Page("plain.html").tags
    assert f"of pair </code>{markup}/" in Page("marked.html").text
    lines = str(verdict).splitlines()
    assert len(lines) == len(plain.splitlines())
    assert all(line.isprintable() for line in lines)
    assert json.loads(verdict.to_json())["files"][0]["golden"] == f"{folder}/output/golden.bin"
