"""Every `sh`, `console` and `python` block of the manual runs, unless it is excused here."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import opdsl

ROOT = Path(__file__).parents[2]
TEXTS = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# test_tutorial.py and test_pytest_plugin.py run these two.
PAGES = [
    path
    for path, text in TEXTS.items()
    if re.search(r"^```(sh|console|python)$", text, re.MULTILINE)
    and path.stem not in ("tutorial", "pytest")
]
# A block that holds one of these texts is not run.
EXCUSED = {
    "--style registered --arch": "test_run_registered.py runs its like",
    "make test": "it is this suite",
    "python benchmarks/": "benchmarks take minutes",
    '"ports/': "test_ports.py runs it",
    "opdsl.SpecText(SPEC)": "test_ports.py runs it",
    "opdsl run softmax -o out": "building two whole projects takes too long",
}


def write_prototype(file, *ops):
    x, y = ({"name": name, "format": ["ND"], "type": ["float16"]} for name in "xy")
    described = [{"op": op, "input_desc": [x], "output_desc": [y]} for op in ops]
    Path(file).write_text(json.dumps(described))


def for_readme():
    shutil.copy(ROOT / "specs/add.op", "my.op")


def for_commands():
    save_file({"layers.0.norm.weight": np.ones(96, np.float16)}, "model.safetensors")
    np.save("hidden.npy", np.linspace(-1, 1, 480, dtype=np.float16).reshape(5, 96))


def for_interchange():
    write_prototype("add_custom.json", "AddCustom")
    write_prototype("all.json", "AddCustom", "Conv2D")
    Path("gather").mkdir()
    Path("gather/proto.yaml").write_text("operator: {schema: 'gather(Tensor x) -> Tensor'}")


def for_model():
    opdsl.emit_spec("add", "out/kernel", settings={"N": 64})
    opdsl.eval_spec("add", "out/small", settings={"N": 64})
    Path("demo.asc").write_text("int main() { return SIZE - 64; }\n")


def for_verify():
    """One of eight cores leaves out the last 16 terms."""
    opdsl.eval_spec("matmul", "case", settings={"M": 200, "N": 256, "K": 512})
    a = np.fromfile("case/input/x1_gm.bin", np.float16).reshape(200, 512).astype(np.float64)
    b = np.fromfile("case/input/x2_gm.bin", np.float16).reshape(512, 256).astype(np.float64)
    a[50:75, 496:] = 0
    (a @ b).astype(np.float32).tofile("case/output/output.bin")


def for_ports():
    shutil.copy(ROOT / "specs/ports/pto_taxpy.op", "mine.op")
    opdsl.eval_spec("mine.op", "old", seed=1)


# The files that a page takes its reader to have.
PREPARATIONS = {
    "README": for_readme,
    "commands": for_commands,
    "interchange": for_interchange,
    "model": for_model,
    "ports": for_ports,
    "verify": for_verify,
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_run_as_shown(follow, page):
    if re.search(
        r"^(\$ )?opdsl run|sim\.build|\.simulate\(", TEXTS[page], re.MULTILINE
    ) and not shutil.which("g++"):
        pytest.skip("needs g++")
    if page.stem in PREPARATIONS:
        PREPARATIONS[page.stem]()
    # The last digits of a wrong element depend on the order in which the kernel summed.
    follow(re.sub(r"(?m)^( +(?:first|worst) +\[.*?\] +\S+) .*", r"\1 ...", TEXTS[page]), EXCUSED)


@pytest.mark.parametrize(
    "block",
    [
        "sh\nopdsl check no_such_spec",
        "console\n$ opdsl check add\nadd: ok, 0 cases, ...",
        "console\n$ opdsl check add gelu\nadd: ok, ...",
        "python\nassert False",
    ],
)
def test_a_false_example_fails(follow, block):
    with pytest.raises(AssertionError):
        follow(f"```{block}\n```\n")


def test_no_excuse_outlives_its_example():
    assert [part for part in EXCUSED if not any(part in TEXTS[page] for page in PAGES)] == []


def test_the_translation_has_the_examples_that_run_in_the_readme():
    def examples(name):
        text = (ROOT / name).read_text(encoding="utf-8")
        blocks = re.findall(r"^```.*?^```", text, re.MULTILINE | re.DOTALL)
        return [re.sub(r" +#.*", "", block) for block in blocks]

    assert examples("README.zh.md") == examples("README.md") != []
