"""`opdsl run` on a registered project, through its own definition, tiling and entry point."""

from pathlib import Path

import pytest

import opdsl
from opdsl.run.registered import RegisteredProject

SHIFT = """op shift {
  dim N = 100; attr lambda: f32 = 1.5; param T: f32 | f16
  input x: T[N] ~ uniform(-4, 4); output y: T[N] updates x = x + cast(lambda, T)
  cases "{T}" { (T, lambda) = (f32, -2) | (f16, 0.25) }
}"""
RUN = "run shift.op -o out --jobs 1"
HOST = Path("out/kernel/op_host/shift_custom.cpp")


@pytest.fixture
def emit(cli):
    Path("shift.op").write_text(SHIFT)
    return lambda flags="": cli(f"emit shift.op -o out/kernel --style registered {flags}")


def edit(old, new):
    text = HOST.read_text()
    assert old in text
    HOST.write_text(text.replace(old, new))


def test_it_runs_as_it_is_through_its_own_tiling_function(emit, cli, snapshot):
    emit("--cann 8")
    before = snapshot("out/kernel")
    output = cli(f"{RUN} --case f16").output
    assert "out/kernel: a registered operator, run as it is\nok    f16" in output
    assert snapshot("out/kernel") == before
    edit("const Chip chip =", "t.attr_lambda = -2; const Chip chip =")
    output = cli(RUN, status=1).output
    assert "with edits to op_host/shift_custom.cpp" in output
    assert ["ok    f32" in output, "FAIL  f16" in output] == [True, True]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("SetTilingKey(key)", "SetTilingKey(7)", "no branch for the tiling key 7"),
        ("SetBlockDim(t.cores)", "SetBlockDim(0)", "the block count"),
        ("*target = shape", "*target = {3}", "`x` is inferred as [3], and is [100]"),
        ("DataType(0, ge::DT_FLOAT16)", "DataType(0, ge::DT_BF16)", "is inferred as BF16"),
        (", ge::DT_FLOAT16})", ", ge::DT_BF16})", "no column of the definition has `x` FLOAT16"),
        ("// the spec's lambda", "", "FAIL  f16"),
        ('Input("x")', 'Input("z")', "the operator has no `x`"),
        ("this->SetInfer", 'this->Attr("n").Int(); this->SetInfer', "requires `n`"),
        ("this->SetInfer", 'this->Input("b").ParamType(OPTIONAL); this->SetInfer', "in length"),
        ("OP_ADD(ShiftCustom);", "", "registers 0 operators"),
    ],
)
def test_a_fault_in_the_host_code_is_named(emit, cli, old, new, message):
    emit()
    edit(old, new)
    assert message in cli(f"{RUN} --case f16", status=1).output


def test_only_its_own_architectures_and_cases_are_taken(emit, cli, refused):
    emit("--arch 950")
    assert "pass --arch ascend950" in refused(RUN)
    assert "only `emit --style registered`" in refused("emit shift.op -o other --arch 910b,950")


def test_socs_of_one_architecture_share_their_kernels(emit):
    assert "2 variants" in emit("--arch Ascend910B3,Ascend910_9382,910b").output
    assert HOST.read_text().count("AddConfig") == 2
    assert "UNIT ascend910b ascend910_93)" in Path("out/kernel/CMakeLists.txt").read_text()


@pytest.mark.sweep
@pytest.mark.parametrize(("cann", "other"), [(9, "950"), (8, "310p")])
def test_each_architecture_of_a_project_runs_its_own_kernels(emit, cli, cann, other):
    emit()
    kernel = Path("out/kernel/op_kernel/variant_f32.h")
    kernel.write_text(kernel.read_text() + "// mine\n")
    assert "kept op_kernel/variant_f32.h" in emit(f"--arch 910b,{other} --cann {cann}").output
    for arch in ("910b", other):
        output = cli(f"{RUN} --arch {arch}").output
        assert "2 of 2 passed" in output
        assert "note:" not in output
    kernel.write_text("#error only for 2201\n")
    cli(f"{RUN} --arch {other}")
    assert "only for 2201" in cli(RUN, status=1).output


KINDS = {
    "lists": """dim shapes = [[3, 5], [70000], []]; attr w: [f32] = [1, 2, 3]
      input x: f32[s] for s in shapes; input b: f32[1]
      output y: f32[] = sum(each) * k + b[0] for each, k in zip(x, w)
      cases "{index}" { (shapes, w) = ([[3, 5], [70000], []], [1, 2, 3]) | ([[9]], [-1]) }""",
    "variants for the lengths of lists": """dim shape = [3, 4]; param n = 2
      input x: f32[shape] for _ in range(n); input s: f32[1]
      output y: f32[shape] = x[0] * s[0] + x[-1]
      cases "{n}" { (n, shape) = (1, [5]) | (3, [2, 3, 4]) }""",
    "variants that split and join": """dim widths = [3, 5], M = 4
      input x: f16[M, w] for w in widths; input b: f16[w] for w in widths optional
      output y: f16[M, w] updates x = each + x[0].shape[0] for each, w in zip(x, widths)
      output all: f16[...] = concat(x, 1) + (concat(b, 0) if has_b else 0)
      cases "{has_b}" { (widths, has_b) = ([3, 5], false) | ([40, 1, 7], true) }""",
    "any rank and a workspace": """dim shape = [3, 4]; param axis: int = 0; input x: f32[shape]
      output y: f32[...] = sum(x, axis)
      cases "{index}" { (shape, axis) = ([300000], 0) | ([2, 3, 4, 5], 2) | ([7, 9], -1) }""",
    "formats at any rank": """dim batch = [2], M = 20, K = 40; input x: f16[batch, M, K] as NZ
      output y: f16[batch, M, K] as ZZ = -x
      cases "{index}" { (batch, M) = ([2], 20) | ([], 1) | ([2, 1, 3], 33) }""",
    "a format of a whole shape": """dim shape = [20, 40]; input x: f16[shape] as NZ
      output y: f16[shape] = -x; cases "{index}" { shape = [20, 40] | [2, 3, 17, 5] }""",
    "blocks of channels": """dim N = 2, C = 20, H = 3, W = 5; input x: f16[N, C, H, W] as NC1HWC0
      output y: f16[N, C, H, W] as FRACTAL_Z = abs(x)""",
    "cube and vector variants": """dim M = 32, K = 32
      input a: f16[M, K] as NZ; input b: f16[K, K] optional
      output y: f32[M, K] = exp(matmul(a, b, acc = f32) / K) if has_b else cast(a, f32)
      if not has_b { output top: f16[] = max(a) }
      cases "{has_b}" { has_b = true | false }""",
}


@pytest.mark.sweep
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_operator_runs(kind, tmp_path):
    spec = opdsl.SpecText(f"op t {{ {KINDS[kind]} }}")
    project = opdsl.emit_spec(spec, tmp_path / "kernel", style="registered")
    assert len(project.variants) == 1 + ("variants" in kind)
    report = opdsl.run_spec(spec, tmp_path, jobs=1)
    assert report.is_registered
    assert report, str(report)


@pytest.mark.sweep
def test_lists_may_be_empty(tmp_path):
    spec = opdsl.SpecText("""op t { dim shapes = [[4]]
      input x: f32[s] for s in shapes; output y: f32[...] = -each for each in x }""")
    opdsl.emit_spec(spec, tmp_path, style="registered")
    done = RegisteredProject.at(tmp_path).build("2201").program.execute("0", "0")
    assert (done.passed, done.messages, len(done.counters.cores)) == (True, "", 1)
