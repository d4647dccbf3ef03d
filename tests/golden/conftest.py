import json
from pathlib import Path

import pytest

SCALE = """\
# Multiplies by a factor.
op scale {
  dim M = 2, N = 3
  param T: f32 | f16
  param has_bias = false
  attr factor: f32 = 2
  require N <= 100, "{N} columns are too many"

  input  x: T[M, N] ~ uniform(-1, 1)
  extra  shape: u32[2] = [M, N]
  output y: T[M, N]

  total = x * cast(factor, T)
  if has_bias {
    input bias: T[N]
    total = total + bias
  }
  y = total

  cases "{T}_{M}" {
    T = f32 | f16
    M = 2 | 5
  }
  cases "{name}" { (name, has_bias) = ("biased", true) }
}
"""
NEGATE = """\
op negate {
  dim N = 4
  input  x: i32[N]
  output y: i32[N] = -x
}
"""
SQUARE = """\
op square {
  dim N = 4
  input  x: f32[N]
  output y: f32[N] = x * x
  cases "n{N}" { N = 1 | 8 }
}
"""


@pytest.fixture(autouse=True)
def small_specs(workdir):
    """scale.op has five cases, square.op two and negate.op none."""
    for name, text in {"scale": SCALE, "negate": NEGATE, "square": SQUARE}.items():
        (workdir / f"{name}.op").write_text(text)


@pytest.fixture
def manifest():
    return lambda folder: json.loads(Path(folder, "manifest.json").read_text())


@pytest.fixture
def case_folders():
    def find(out):
        return {path.parent.relative_to(out).as_posix() for path in Path(out).rglob("*.json")}

    return find
