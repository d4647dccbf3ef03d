"""Products whose second operand is gathered, so that the cube cores may pick its rows."""

import pytest

import opdsl
from opdsl.kernel.loops import picking

GIVEN = """dim B = 2, S = 3, L = 9, K = 5, D = 20
  input q: f16[B, S, D]; input p: f16[B, S, K]; input table: f16[B, L, D]
  input at: i32[B, K] ~ integers(-2, L + 2)
  rows = take_along(table, at[..., none], 1, outside = skip)"""
TERMS, COLUMNS = "matmul(p, rows, f32)", "matmul(q, transposed(rows), f32)"
SHARING = "matmul(q, transposed(take(table[0], at, 0, outside = skip)), f32) * 2"


def spec(product):
    return f"op t {{ {GIVEN}\noutput y: f32[...] = {product} }}"


def loops(product):
    return opdsl.describe_kernel(opdsl.SpecText(spec(product)), "loops")


def is_picked(product):
    return "picked from table" in loops(product)


def swept(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.mark.parametrize(
    ("product", "settings"),
    [
        (TERMS, {}),
        swept(TERMS, {"K": 137, "D": 50}),
        swept(TERMS, {"L": 0}),
        swept(TERMS, {"K": 0}),
        swept(COLUMNS, {"K": 37, "D": 150}),
        swept("matmul(q, transposed(take(table[0], at % L, 0)), f32)", {}),
        swept("matmul(p[..., 1:], rows[:, 1:, 3:], f32)", {}),
    ],
)
@pytest.mark.parametrize("most_rows", [256, swept(0)])
def test_either_kind_of_core_may_pick(interpret, monkeypatch, product, settings, most_rows):
    monkeypatch.setattr(picking, "_MOST_ROWS", most_rows)
    assert is_picked(product)
    assert interpret(spec(product), seeds=[1], **settings)


@pytest.mark.parametrize(
    ("product", "settings"),
    [
        (SHARING, {}),
        swept(SHARING.replace("(q,", "(where(positions(q, 1) == 1, inf, q),"), {}),
        swept(SHARING.replace("q,", "q[0],"), {"B": 7, "L": 40}),
        swept(SHARING.replace("skip", "error").replace("at,", "at % L,"), {"S": 1, "D": 150}),
    ],
)
@pytest.mark.parametrize("tall", [1, swept(1000)])
def test_a_product_with_all_may_be_sampled(interpret, monkeypatch, product, settings, tall):
    monkeypatch.setattr(picking, "_TALL", tall)
    assert "matmul all_columns" in loops(product)
    assert interpret(spec(product), seeds=[1], **settings)


@pytest.mark.parametrize(
    "product",
    [
        "matmul(p, where(arange(D) > 3, rows, 0), f32)",
        swept("matmul(p, rows * 2, f32)"),
        swept(SHARING.replace("table[0]", "flip(table[0], 0)")),
        swept("matmul(p, rows[..., ::2], f32)"),
        swept("matmul(q[..., :L], take_along(table, at[:, none], 2, outside = skip), f32)"),
    ],
)
def test_only_whole_runs_of_a_memory_are_picked(product):
    assert not is_picked(product)


@pytest.mark.sweep
@pytest.mark.parametrize(("arch", "product"), [("2201", TERMS), ("3510", COLUMNS)])
def test_rows_that_share_a_copy_and_those_that_cannot(tmp_path, arch, product):
    """Indices rise and fall, repeat and leave the table, or lie too far apart for a stride."""
    text = spec(product).replace("at[..., none]", "at[..., none] * 300").replace("L + 2", "30")
    report = opdsl.run_spec(
        opdsl.SpecText(text), tmp_path, settings={"K": 75, "L": 8100}, arch=arch
    )
    assert report.passed, report
    assert any("PickRows(" in file.read_text() for file in tmp_path.glob("**/op_kernel/*.h"))


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["f32", "i8"])
def test_rows_of_other_widths_are_picked(interpret, monkeypatch, dtype):
    monkeypatch.setattr(picking, "_TALL", 1)
    sums = "i32" if dtype == "i8" else "f32"
    for product in (TERMS, SHARING):
        text = spec(f"cast({product.replace('f32', sums)}, f32)").replace("f16", dtype)
        assert "picked from" in opdsl.describe_kernel(opdsl.SpecText(text), "loops")
        assert interpret(text, seeds=[1])
