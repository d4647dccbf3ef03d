"""No name or string in a spec breaks or changes the emitted C++ and CMake."""

import re
import subprocess

import pytest

import opdsl
from opdsl import SpecText

# Keywords, macros, the templates' own names, and names that make one with a role's suffix.
TIERS = {
    "fused": """op int { dim class = 3, NULL = 40; attr errno: f32 = 2, Get: f32 = 3
      input out: f32[class, NULL]; input GM_ADDR: f32[NULL]; input Of: f32[class, 1]
      input __gm__: f32[class, NULL]; input out_2: f32[class, NULL]
      tile = out * errno + GM_ADDR; Set = max(tile, -1, keepdims = true); t = Get / NULL
      output PIPE_V: f32[class, NULL] = (tile - Set) * t + Of + __gm__ * out_2 }""",
    "library": """op variant { dim EOF = 3, half = 40; param kind: custom_tiles
      input Global: f32[EOF, half]
      output tmp: f32[EOF, half] = softmax(Global) }""",
}


@pytest.mark.parametrize("tier", TIERS)
def test_a_complete_kernel_with_awkward_names_is_right(tier, tmp_path):
    report = opdsl.run_spec(SpecText(TIERS[tier]), tmp_path, tier=tier, jobs=1)
    assert [variant.tier for variant in report.variants] == [tier]
    assert report, str(report)


def test_a_skeleton_with_awkward_names_compiles(tmp_path, spec_file, direct_program):
    spare = "; ".join(f"input x{i}: i32[aBox]" for i in range(7))
    spec = spec_file(f"""op _ {{ dim aBox = 8; param T: i32 | f32; attr a: T = 1, a_float: f32 = 1
      input Scratch: i32[aBox]; input along_a: i32[aBox]; {spare}
      output ScratchAndOthers: i32[aBox] = Scratch + along_a + x0 + x1 + x2 + x3 + x4 + x5 + x6
      output Ub: i32[aBox] = 1
      cases "{{T}}" {{ T = i32 | f32 }} }}""")
    run = direct_program(spec, "MARK_OUTPUTS")
    cases = opdsl.eval_spec(spec, tmp_path / "cases", jobs=1)
    done = run(*(case.folder for case in cases))
    assert done.passed, done.messages
    fields = re.findall(r"attr_\w+", (tmp_path / "project/op_kernel/custom_tiling.h").read_text())
    assert len(set(fields)) == 3


LABELS = [
    *("*/ \\", '"模式" #error', "模型", "??/", "%s %n", "${x};#", "u6a21u578b"),
    *("<<<", "../../up", "NZ", "nz", "", "x" * 300),
]
LABELLED = r"""op labelled { dim class = 8; attr new: f32 = -inf; param label: str = ""
  require class < 99, "??/ \" \\ %s 太大 <<< */ >>> {class}"
  input delete: i32[class] file "输入/a b%s ${{x}};#.bin"
  output y: i32[1 if label == "模型" else 2] = 1
}"""


def test_any_string_selects_its_own_variant(tmp_path, spec_file, direct_program):
    quoted = [label.replace("\\", "\\\\").replace('"', '\\"') for label in LABELS]
    quoted = [label.replace("{", "{{").replace("}", "}}") for label in quoted]
    rows = " | ".join(f'"{label}"' for label in quoted)
    spec = spec_file(LABELLED[:-1] + f'cases "{{index}}" {{ label = {rows} }} }}')
    run = direct_program(spec, "MARK_OUTPUTS")
    cases = opdsl.eval_spec(spec, tmp_path / "cases", jobs=1)
    done = run(*(case.folder for case in cases))
    assert done.passed, done.messages
    sizes = [(case.folder / "output/output.bin").stat().st_size for case in cases]
    assert sizes == [4 if label == "模型" else 8 for label in LABELS]
    names = [path.name.lower() for path in (tmp_path / "project/op_kernel").glob("variant_*.h")]
    assert len(set(names)) == len(quoted)

    manifest = cases[0].folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"class": 8', '"class": 100'))
    assert run(cases[0].folder).messages.endswith('error: ??/ " \\ %s 太大 <<< */ >>> 100')


def code_of(folder):
    """Each line of code as a C++11 compiler reads it, without comments, strings and variants."""
    text = "".join(path.read_text() for path in sorted(folder.rglob("*.[hca]*")) if path.is_file())
    text = re.sub(r"(?m)^#(include|if|endif).*", "", text)
    command = ["g++", "-std=c++11", "-E", "-P", "-w", "-xc++", "-"]
    code = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    return re.sub(r'"(\\.|[^"\\])*"|variant_\w+', "", code).split()


@pytest.mark.parametrize(("style", "cann"), [("direct", 8), ("registered", 9)])
@pytest.mark.parametrize("tier", ["library", "fused", "skeleton"])
def test_a_string_changes_only_comments_and_strings(tier, style, cann, tmp_path):
    spec = SpecText("""op t { param label: str = ""; dim K = 8; require K < 99, "{label}"
      input x: f32[4, K]; output y: f32[4, K] = softmax(x) }""")
    found = []
    for at, label in enumerate(["plain", '*/ "\n#error ${x}; \udcff \u202e ??/', "\\", "\t\t/"]):
        arguments = {"tier": tier, "style": style, "cann": cann, "settings": {"label": label}}
        folder = opdsl.emit_spec(spec, tmp_path / str(at), **arguments).folder
        found.append((code_of(folder), (folder / "CMakeLists.txt").read_text()))
        assert all(path.read_text().isascii() for path in folder.rglob("*.h"))
    assert all(each == found[0] for each in found)


def test_a_variants_name_does_not_depend_on_the_others(tmp_path):
    def names(labels):
        spec = f"""op t {{ param p: "+" | "-"; output y: f32[8] = 1
          cases "{{index}}" {{ p = {labels} }} }}"""
        return [v.name for v in opdsl.emit_spec(SpecText(spec), tmp_path).variants]

    assert names('"+" | "-"') == names('"-" | "+"')[::-1]


def test_an_op_whose_files_could_not_be_named_is_refused(tmp_path):
    with pytest.raises(opdsl.OpdslError, match="has 300 characters, and its files' names allow"):
        opdsl.emit_spec(SpecText(f"op {'a' * 300} {{ output y: f32[8] = 1 }}"), tmp_path / "out")
    assert not (tmp_path / "out").exists()
