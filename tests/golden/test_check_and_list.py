from pathlib import Path

import opdsl

STOCK = Path(__file__).parents[2] / "specs"


def test_check_counts_cases_and_variants_and_writes_nothing(cli, snapshot):
    before = snapshot(".")
    assert cli("check scale.op negate.op").stdout.splitlines() == [
        "scale.op: ok, 5 cases, 3 variants",
        "negate.op: ok, 1 case, 1 variant",
    ]
    assert snapshot(".") == before


def test_check_selects_as_eval_does(cli, refused):
    assert cli("check scale.op --case 'f16*'").stdout == "scale.op: ok, 2 cases, 1 variant\n"
    assert "101 columns are too many" in refused("check scale.op -D N=101")


def test_check_goes_on_after_a_bad_spec(cli):
    Path("a.op").write_text("op a {\n  input x: f33[1]\n  output y: f32[1] = 0\n}")
    Path("b.op").write_text("op b {\n  dim = 3 3\n}")
    result = cli("check a.op b.op negate.op", status=2)
    assert "a.op:2:12: error:" in result.stderr
    assert "b.op:2:" in result.stderr
    assert result.stdout == "negate.op: ok, 1 case, 1 variant\n"


def test_ir_has_one_program_for_each_setting_of_the_params(cli):
    lines = cli("check scale.op --ir").stdout.splitlines()
    assert [line for line in lines if line.startswith("op ")] == [
        "op scale (T = f32, has_bias = false) {",
        "op scale (T = f16, has_bias = false) {",
        "op scale (T = f32, has_bias = true) {",
    ]


def test_expand_opens_library_calls(cli):
    whole = cli("check softmax -D M=2 --ir").stdout
    opened = cli("check softmax -D M=2 --expand").stdout
    assert "softmax_with_stats(" in whole and "exp(" not in whole
    assert "softmax_with_stats(" not in opened and "exp(" in opened


def test_list_names_every_stock_spec_with_its_first_line(cli):
    listed = dict(line.split(maxsplit=1) for line in cli("list").stdout.splitlines())
    assert listed == {
        name.with_suffix("").as_posix(): (STOCK / name)
        .read_text()
        .splitlines()[0]
        .removeprefix("# ")
        for name in (path.relative_to(STOCK) for path in STOCK.rglob("*.op"))
    }


def test_list_describes_a_spec(cli):
    assert cli("list scale.op").stdout.splitlines() == [
        "scale: Multiplies by a factor.",
        "",
        "Settings",
        "  dim M = 2",
        "  dim N = 3",
        "  param T: f32 | f16 = f32",
        "  param has_bias = false",
        "  attr factor: f32 = 2",
        "",
        "Tensors",
        '  input x: f32[M, N] file "input/input_x.bin"',
        '  extra shape: u32[2] file "input/shape.bin"',
        '  output y: f32[M, N] file "output/golden.bin"',
        '  input bias: f32[N] file "input/input_bias.bin"  (optional)',
        "",
        "Cases",
        "  f32_2  (T = f32, M = 2)",
        "  f32_5  (T = f32, M = 5)",
        "  f16_2  (T = f16, M = 2)",
        "  f16_5  (T = f16, M = 5)",
        "  biased  (has_bias = true)",
    ]


def test_unknown_names(refused):
    assert "did you mean `matmul`?" in refused("list matmull")
    assert "No such command" in refused("evaluate")


def test_version(cli):
    assert cli("--version").stdout.split()[-1] == opdsl.__version__
