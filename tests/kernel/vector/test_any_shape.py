"""Shapes that leave a kernel no element to read, little room, or a part of an axis."""

import compositions
import pytest

import opdsl
from opdsl.check.spec import Spec
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target

TABLES = """op tables {{
  dim A = 0, B = 3, C = 2; param T: f32 | f16 | i8 | i64 | bool
  input x: T[A, B]; input w: T[C, B]; input ids: i32[7] ~ integers(-2, 5)
  output y: T[...] = {}
}}"""


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ("take(x, ids, 0, skip)", "f16"),
        ("take(x, ids, 0, skip)", "bool"),
        ("take(x[:, 1], ids, 0, skip, 3)", "i64"),
        ("maximum(take(x, ids, 0, skip), take(w, ids, 0, skip))", "i8"),
        ("sum(take(x + 1, ids, 0, skip, 2), 0)", "f32"),
        ("max(windows(concat([x, w, x + 1], 0), 0, 2), 1)", "f32"),
        ("max_pool(x, [2, 2], [1, 1], [1, 1, 1, 1])", "f32"),
    ],
)
@pytest.mark.parametrize("rows", [0, pytest.param(2, marks=pytest.mark.sweep)])
def test_a_table_may_be_empty_where_its_elements_are_dropped(interpret, value, dtype, rows):
    assert interpret(TABLES.format(value), T=dtype, A=rows, seeds=range(2))


@pytest.mark.parametrize("value", ["x - max(x, 1, true)", "cumsum(x, 1)"])
def test_lines_from_an_empty_table_are_still_many(interpret, value):
    assert interpret(
        f"""op lines {{
      dim M = 33, K = 0, N = 5
      input table: f32[M, K]
      input ids: i32[N] ~ integers(-2, 30)
      x = take(table, ids, 1, skip, 3) * cast(ids, f32)
      output y: f32[M, N] = {value}
    }}"""
    )


@pytest.mark.sweep
def test_the_host_takes_an_empty_table(tmp_path):
    text = TABLES.format("take(x, ids, 0, skip) + take(w, ids, 0, skip)")
    cases = 'cases "{A}_{C}" { A = 0 | 4; C = 0 | 2 } }'
    assert opdsl.run_spec(opdsl.SpecText(text[:-1] + cases), tmp_path)


@pytest.mark.sweep
def test_the_host_takes_a_loop_over_no_rows(tmp_path):
    text = """op t { dim S = 0; input x: f32[S, 9]; input first: f32[9]
      h = first; repeat S as t { h = h * x[t] - max(h) }
      output y: f32[9] = h }"""
    assert opdsl.run_spec(opdsl.SpecText(text), tmp_path)


def test_a_sort_that_is_stored_transposed_has_a_routine_for_a_small_buffer(interpret):
    text = """op t { dim A = 9, B = 33; input x: i8[A, B]
      output y: i8[...] as transposed = cast(argsort(abs(x), 1) % 9, i8) }"""
    program = Spec(opdsl.SpecText(text)).check()[0].program
    routines = compiled(program, Target.named("2201", "direct", 9, "fused")).tiles.routines
    assert routines[-1].least_bytes < 32 * 1024 < routines[0].least_bytes
    assert interpret(text, seeds=[len(routines) - 1])


@pytest.mark.sweep
@pytest.mark.parametrize("seed", [50, 1017])
def test_a_long_stage_fits_a_small_buffer(tmp_path, seed):
    text = opdsl.SpecText(compositions.composition(seed))
    assert opdsl.run_spec(text, tmp_path, cores=3, ub_bytes=64 * 1024)


def test_what_a_scatter_puts_is_reduced_over_all_the_cores_parts(interpret):
    assert interpret("""op t { dim N = 300; input x: f32[N] ~ ramp; input at: i32[1] = [3]
      output y: f32[N] = scatter(max(x, [0], true), x, at) }""")


@pytest.mark.parametrize(
    "value",
    [
        "cast(any(x > 0, 1), i16)",
        "cast(all(x > 0, 1), i16)",
        "max(x, 1, initial = -5)",
        "cast(min(cast(x, u8), 1, initial = 7), i16)",
    ],
)
def test_an_extreme_of_no_small_integers(interpret, value):
    text = f"op t {{ dim M = 3, K = 0; input x: i16[M, K]; output y: i16[M] = {value} }}"
    assert interpret(text, seeds=[0])
