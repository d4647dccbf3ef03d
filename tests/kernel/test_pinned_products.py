"""The blocks of a product, as a file pins them."""

import re
from pathlib import Path

import pytest

import opdsl

PRODUCT = """op product {
  dim M = 70, N = 100, K = 600
  param T: f16 | i8
  Sum = f32 if T.is_float else i32
  input a: T[M, K] ~ integers(-3, 4)
  input b: T[K, N] ~ integers(-3, 4)
  output c: Sum[M, N] = matmul(a, b, Sum)
}"""
PINS = "tile of 32 rows; tile of 64 columns; tile of 128 terms; 5 cores; 3 cores to a job"


@pytest.fixture
def pin(workdir):
    Path("product.op").write_text(PRODUCT)

    def options(lines, variant="f16", stage="0 writes c", **settings):
        text = f"kernel variant_{variant}; stage {stage} {{; {lines}; }}"
        Path("pins.txt").write_text(text.replace("; ", "\n"))
        return {"schedule": "pins.txt", "settings": {"T": variant, **settings}}

    return options


def test_every_pin_is_printed_again_and_reaches_the_host(pin):
    options = pin(lines := f"{PINS}; single buffers")
    text = opdsl.describe_kernel("product.op", "schedule", **options)
    assert text.split("{")[1].split() == f"{lines} }}".replace(";", "").split()
    (estimate,) = opdsl.estimate_spec("product.op", **options)
    chosen = r"18 jobs on 5 cores; height 32, width 64, step 128, .* parts 3, depth 1"
    assert re.search(chosen, estimate.stages[0])


@pytest.mark.parametrize(
    ("variant", "lines", "place", "reason"),
    [
        ("f16", "tile of 40 rows", 3, "multiples of 16"),
        ("f16", "tile of 512 terms", 3, "256 terms at most"),
        ("f16", "tile of 256 rows; tile of 128 terms", 3, "131,072 bytes of L0A"),
        ("f16", "tile of 256 rows; tile of 128 columns; double buffers", 4, "bytes of L0C"),
        ("f16", "25 cores", 3, "24 cube cores at most"),
        ("f16", "2 cores; 3 cores to a job", 4, "only 2 cores"),
        ("f16", "inputs bypass L2", 3, "no such line"),
        ("f16", "}; or else {", 4, "one schedule"),
        ("i8", PINS, 7, "K = 600 the tiles would have over 5 parts"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_reason(pin, variant, lines, place, reason):
    with pytest.raises(opdsl.OpdslError, match=f"pins.txt:{place}:1: error: .*{reason}"):
        opdsl.describe_kernel("product.op", "schedule", **pin(lines, variant))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("variant", "lines", "busy"), [("f16", PINS, 5), ("i8", "7 cores; 7 cores to a job", 7)]
)
def test_other_stages_may_start_more_cores_than_the_product_takes(pin, variant, lines, busy):
    options = pin(lines, variant, K=3000)
    wide = "input x: f32[4000, 512]; output y: f32[4000, 512] = -x }"
    Path("product.op").write_text(PRODUCT.removesuffix("}") + wide)
    report = opdsl.run_spec("product.op", "out", **options)
    assert report, report
    cores = report.cases[0].counters.cores
    assert len(cores) > 3 * busy
    assert sum(core.cube_products > 0 for core in cores) == busy
