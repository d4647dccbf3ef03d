"""`opdsl emit --show`, which prints a kernel at one level of the compiler."""

import pytest

import opdsl

SPEC = """
op doubled {
  param T: f16 | f32
  dim N = 8
  input x: T[N] ~ normal(0, 1)
  output y: T[N] = x + x
  cases "{T}" { T = f16 | f32 }
}
"""


@pytest.mark.parametrize(
    ("level", "line"),
    [
        ("loops", "  store y[#N] = "),
        ("schedule", "  tile columns along #N\n"),
        ("tiles", "  size $tileCols of N by "),
    ],
)
def test_each_variant_is_printed_and_nothing_is_written(cli, workdir, level, line):
    (workdir / "doubled.op").write_text(SPEC)
    text = cli(f"emit doubled.op --show {level}").stdout
    titles = [each for each in text.splitlines() if each.startswith("#")]
    assert titles == ["# doubled with T = f16", "# doubled with T = f32"]
    assert text.count(line) == 2
    assert cli(f"emit doubled.op --show {level} -o out").stdout == text
    assert [path.name for path in workdir.iterdir()] == ["doubled.op"]
    assert opdsl.describe_kernel("doubled.op", level) + "\n" == text


def test_the_settings_and_the_chip_shape_what_is_shown():
    def shown(arch):
        return opdsl.describe_kernel("rms_norm", "tiles", settings={"T": "f32"}, arch=arch)

    assert "f16" not in shown(2201)
    assert "sync V -> V" in shown(2201)
    assert "sync V -> V" not in shown(3510)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--show tile", "--show tile: no such level"),
        ("--show loops --check", "--show writes no project"),
        ("", "Missing option '-o'"),
    ],
)
def test_mistakes(refused, flags, message):
    assert message in refused(f"emit add {flags}")
