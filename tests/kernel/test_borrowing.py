"""Idle memory in routines that reduce rows: a loaded tile, and a reduction's scratch space."""

import re

import pytest

import opdsl

SHARES = """op t { dim M = 21, K = 512
  input x: f32[M, K]
  s = x * 3; e = exp(s - max(s, -1, true))
  output y: f16[M, K] = cast(e * 2 / (sum(e, -1, true) + 1), f16) }"""


def tiles(text):
    return opdsl.describe_kernel(opdsl.SpecText(text), "tiles", tier="fused")


@pytest.mark.parametrize(("terms", "is_in_place"), [("x * 3", True), ("exp(x * 3) * x", False)])
def test_a_tile_is_computed_where_it_was_loaded(interpret, terms, is_in_place):
    text = f"op t {{ dim M = 5, K = 70; input x: f32[M, K]; output y: f32[M] = max({terms}, 1) }}"
    assert ("%x = mul(%x, 3" in tiles(text)) == is_in_place
    assert interpret(text, tier="fused")


@pytest.mark.sweep
@pytest.mark.parametrize(("arch", "length"), [("2201", 512), ("2201", 1020), ("3510", 1536)])
def test_long_rows_go_in_eighths(tmp_path, arch, length):
    assert re.search(r"rowwise\.sub\(.*scratch = %scratch", tiles(SHARES))
    text, settings = opdsl.SpecText(SHARES), {"K": length}
    report = opdsl.run_spec(text, tmp_path, arch=arch, tier="fused", settings=settings, cores=2)
    assert report, report
