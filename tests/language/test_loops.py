"""`repeat`, `while`, `collect` and `scan`, against plain loops in Python."""

import itertools
import pickle

import numpy as np
import pytest

import opdsl
from opdsl.golden import values
from opdsl.ir.composites import expand
from opdsl.ir.nodes import walk
from opdsl.ir.primitives.iteration import Iteration
from opdsl.ir.primitives.loops import Loop
from opdsl.ir.printer import print_program

CHANCE = np.random.default_rng(0)


def spec(body, functions=""):
    return opdsl.SpecText(f"{functions}\nop t {{\n{body}\n}}")


def whole_numbers(*shape):
    return CHANCE.integers(-9, 10, shape)


RECURRENCE = """
  dim S = 3, B = 2, H = 4
  input x: i64[S, B, H]
  input w: i64[H, H]
  h = zeros([B, H], i64)
  repeat S as t {
    h = (x[t] + h @ clip(w * 2, -99, 99)) % 101
    collect ys = h
  }
  output y: i64[S, B, H] = ys
  output last: i64[B, H] = h"""


@pytest.mark.parametrize("turns", [1, 2, 9])
def test_values_are_carried_and_collected(turns):
    x, w = whole_numbers(turns, 3, 5), whole_numbers(5, 5)
    states = itertools.accumulate(x, lambda h, row: (row + h @ (2 * w)) % 101, initial=0 * x[0])
    wanted = np.array(list(states)[1:])
    y, last = opdsl.load(spec(RECURRENCE))(x, w)
    assert (y.tolist(), last.tolist()) == (wanted.tolist(), wanted[-1].tolist())


def test_no_turns_leave_the_first_values_and_collect_nothing(run):
    found = run("""
      dim N = 1
      a = arange(3)
      repeat N - 1 { a = a + 1; collect rows = a }
      output y: i64[3] = a
      output z: i64[4, 3] = padded(rows, [4, 3])""")
    assert (found["y"].tolist(), found["z"].any()) == ([0, 1, 2], False)


def test_loops_nest_in_functions_with_lists_and_branches():
    functions = """fn stirred(pair, count, twice) {
      other = pair[0]
      repeat count as i {
        repeat 3 as j {
          for k in [1, 2] { pair = [pair[1], pair[0] + i * j * k + other] }
          if twice { other = other * 2 }
          collect inner = pair
        }
        collect outer = inner[0]
      }
      return pair[1], outer
    }"""
    body = """dim N = 4
      param twice: bool = false
      input x: i64[2]
      a, b = stirred([x, -x], N, twice)
      output y: i64[2] = a
      output z: i64[N, 3, 2] = b"""
    op, x = opdsl.load(spec(body, functions)), np.array([3, -5])
    for twice in (False, True):
        pair, other, rows = [x, -x], x, []
        for i, j in itertools.product(range(4), range(3)):
            for k in (1, 2):
                pair = [pair[1], pair[0] + i * j * k + other]
            other = other * (1 + twice)
            rows.append(pair[0])
        y, z = op(x, twice=twice)
        assert (y.tolist(), z.ravel().tolist()) == (pair[1].tolist(), np.ravel(rows).tolist())


def test_a_step_of_a_distribution_or_a_scan_carries_its_argument(run):
    found = run("""
      fn raised(a) { repeat 3 { a = a + 1 }; return a }
      fn plus(a, b) { repeat 2 { a = a + b / 2 }; return a }
      op t { input x: f32[3] ~ raised; output y: f32[3] = scan(plus, x, 0) }""")
    assert found["y"].tolist() == [3, 6, 9]


def test_empty_tensors_go_through_loops_and_scans():
    op = opdsl.load(
        spec("""dim M = 2, N = 3
      input x: i32[M, N]
      total = zeros([N], i32)
      repeat M as t { total = total + gcd(x[t], 6); collect sums = total }
      output y: i32[...] = sums + cummax(x, 0)[0] + cumprod(x)
      output z: i32[N] = total""")
    )
    for shape in [(0, 3), (2, 0)]:
        y, z = op(np.zeros(shape, np.int32))
        assert (y.shape, z.tolist()) == (shape, [0] * shape[1])


def test_an_attr_counts_the_turns():
    body = "attr n: i32 = 2; input x: i32[]; a = x; repeat n - 1 { a = a * 3 }; output y: i32[] = a"
    op, x = opdsl.load(spec(body)), np.array(2, np.int32)
    assert [op(x, n=n) for n in (1, 2, 5)] == [2, 6, 162]
    with pytest.raises(opdsl.OpdslError, match="the count of this loop is negative"):
        op(x, n=0)
    with pytest.raises(opdsl.OpdslError, match="10,000,000 turns at most"):
        op(x, n=2**30)


def test_a_while_ends_by_its_condition_or_fails_at_its_limit():
    op = opdsl.load(
        spec("""dim most = 8
      input x: i64[]
      output path: i64[most]
      n = x
      while n != 1 limit most { n = where(n % 2 == 0, n // 2, 3 * n + 1); collect path = n }""")
    )
    assert op(np.array(6)).tolist() == [3, 10, 5, 16, 8, 4, 2, 1]
    assert op(np.array(4)).tolist() == [2, 1, 0, 0, 0, 0, 0, 0]
    assert not op(np.array(1)).any()
    with pytest.raises(opdsl.OpdslError, match=r":7:7: .* still true at the limit of 7 turns"):
        op(np.array(6), most=7)


def test_each_element_of_a_masked_while_takes_its_own_turns():
    op = opdsl.load(
        spec("""dim most = 9
      input x: i64[3, 4]
      input step: i64[4]
      a, turns = x, zeros(x.shape, i64)
      while any(a > 0) limit most as t {
        a, turns = where(a > 0, a - step, a), where(a > 0, t + 1, turns)
      }
      output y: i64[3, 4] = a
      output z: i64[3, 4] = turns""")
    )
    x, step = np.arange(-2, 10).reshape(3, 4), np.array([1, 2, 3, 4])
    turns = np.maximum(-(-x // step), 0)
    assert np.array_equal(op(x, step, most=6), [x - turns * step, turns])
    with pytest.raises(opdsl.OpdslError, match="still true at the limit of 5 turns"):
        op(x, step, most=5)


def test_a_loop_is_one_node_with_only_what_changes_inside(case):
    program = case(RECURRENCE).program
    text = print_program(program)
    assert text == print_program(case(RECURRENCE, S=10_000).program)
    assert text == print_program(pickle.loads(pickle.dumps(program)))
    before, inside = text.split(" = repeat i64(S) as t {\n")
    assert "w * i64(2)" in before
    assert "*" not in inside
    words = [line.split()[0] for line in inside.split("}")[0].strip().splitlines()]
    assert [word for word in words if word.isalpha()] == ["carry", "next", "collect"]


@pytest.mark.parametrize(
    ("dtype", "step"),
    [
        ("f32", "a = tanh(a @ transpose(x, [1, 0])) @ x / (sum(exp(a), 0) + 0.1) + x[t - 2]"),
        ("f32", "a = where(a > x, log10(abs(a)), a ** x[t]) - concat([a[:, 3:], a[:, :3]], 1)"),
        ("f32", "a = cast(bitcast(sqrt(a) + sqrt(-a), i32) >> 8, f32) + x"),
        ("f64", "a = reshape(flatten(a * x)[::-1], a.shape) % x + sqrt(x)"),
        ("f16", "a = cast(matmul(a, transpose(a, [1, 0]), f32), f16)[:, :1] / 8 + a * x"),
        ("i16", "a = fmod(a * 4099 + 77, x * 3 | 1) + fmod(full(x.shape, -32768, i16), x | 1)"),
        ("i32", "a = fmod(a * 123456789 + 1, x * 99991) + (a << 3) // (x | 1)"),
        ("u8", "a = fmod(a * 37 + 200, x | 1) - ~a"),
    ],
)
def test_turns_give_the_bits_of_the_same_steps_written_out(run, dtype, step):
    found = run(f"""
      draw noise: f32[5, 7] ~ normal(0, 3)
      input x: {dtype}[5, 7] = cast(noise, {dtype})
      a = x
      repeat 4 as t {{ {step} }}
      output looped: {dtype}[5, 7] = a
      a = x
      for t in range(4) {{ {step} }}
      output written: {dtype}[5, 7] = a""")
    assert found["looped"].tobytes() == found["written"].tobytes()


MASKED = "while any(a > 1) limit 9 { a = where(a > 1, a / 2, a) }"


@pytest.mark.parametrize(
    ("loop", "lanes"),
    [
        ("repeat 3 { a = a * a }", "A B C"),
        ("repeat 3 { a = a / sum(a, 1, keepdims = true) }", "A C"),
        ("repeat 3 { a = a + swapaxes(a, 1, 2)[:, :1, :1] }", "A"),
        ("repeat 3 { a = cumsum(a, 2) + flip(a, 0) }", "B"),
        ("repeat 3 as t { a = a + x[t] + cast(arange(C), f32) }", "A B C"),
        ("repeat 3 { a = concat([a[1:], a[:1]]) }", "B C"),
        ("repeat 3 { a = a @ eye(C, f32) + 1 }", "A B"),
        ("repeat 2 { repeat 2 { a = scan(maximum, a, 1) - max(a, 0) } }", "C"),
        (MASKED, "A B C"),
        ("while any(a > 1) limit 9 { a = a / 2 }", ""),
        ("while any(a > 1) limit 9 { a = where(a > 0.5, a / 2, a) }", ""),
    ],
)
def test_a_loop_is_cut_along_the_axes_that_it_keeps_apart(case, monkeypatch, loop, lanes):
    body = (
        f"dim A = 6, B = 5, C = 7; input x: f32[A, B, C]; a = x\n{loop}\noutput y: f32[A, B, C] = a"
    )
    nodes = walk(expand([case(body).program.ports[-1].value]))
    (node,) = (each for each in nodes if isinstance(each.primitive, Iteration))
    assert " ".join(map(str, node.shape[:-1])) == lanes
    op, x = opdsl.load(spec(body)), (2 ** CHANCE.uniform(-4, 4, (6, 5, 7))).astype(np.float32)
    whole = op(x)
    monkeypatch.setattr(values, "BLOCK_SIZE", 8)
    assert op(x).tobytes() == whole.tobytes()


@pytest.mark.parametrize("block_size", [64, 1000, 1 << 19])
def test_several_results_cost_one_run(monkeypatch, block_size):
    body = RECURRENCE.replace("h @ clip(w * 2, -99, 99)", "h * w[0]")
    op, x, w = opdsl.load(spec(body)), whole_numbers(6, 40, 8), whole_numbers(8, 8)
    whole, run, elements = op(x, w), Loop.run, []

    def counted(loop, operands, *rest):
        elements.append(operands[1].size)
        return run(loop, operands, *rest)

    monkeypatch.setattr(Loop, "run", counted)
    monkeypatch.setattr(values, "BLOCK_SIZE", block_size)
    assert [each.tolist() for each in op(x, w)] == [each.tolist() for each in whole]
    assert sum(elements) == 40 * 8


@pytest.mark.parametrize("length", [1, 2, 3, 6, 7, 16, 37])
def test_a_scan_keeps_the_order_of_its_operands(length):
    body = "dim N = 2; input x: i64[2, N, 3, 3]; output y: i64[2, N, 3, 3] = scan(times, x, 1)"
    x = whole_numbers(2, length, 3, 3)
    wanted = [list(itertools.accumulate(line, np.matmul)) for line in x]
    assert (opdsl.load(spec(body, "fn times(a, b) = a @ b"))(x) == np.array(wanted)).all()


def test_a_scan_groups_its_steps_as_the_manual_says():
    body = "input x: f32[7]; output y: f32[7] = scan(plus, x, 0)"
    op = opdsl.load(spec(body, "fn plus(a, b) = a + b"))
    for x in CHANCE.normal(size=(20, 7)).astype(np.float32):
        a, b, c, d, e, f, g = x
        four = (a + b) + (c + d)
        assert list(op(x)) == [
            a,
            a + b,
            a + b + c,
            four,
            four + e,
            four + (e + f),
            four + (e + f) + g,
        ]


@pytest.mark.parametrize("axis", [0, -1])
def test_the_running_functions(agrees, axis):
    def running(pick, x):
        extremes = pick.accumulate(x, axis)
        places = np.indices(x.shape)[axis] * ((x == extremes) | (x != x))
        return extremes, np.maximum.accumulate(places, axis)

    agrees(f"cummin(half, {axis})", lambda half: running(np.minimum, half))
    agrees(f"cummax(i // 20, {axis})", lambda i: running(np.maximum, i // 20))
    agrees(f"cumprod(i, {axis})", lambda i: np.cumprod(i, axis, i.dtype))
    agrees(f"cumprod(x, {axis})", lambda x: np.cumprod(x, axis), ulps=4)


def test_running_extremes_name_the_last_of_equals_and_keep_a_nan(evaluate):
    found, places = evaluate("cummin(x)", x=np.array([3, 1, 2, 1, np.nan, 0, np.nan], np.float32))
    np.testing.assert_array_equal(found, [3, 1, 1, 1, np.nan, np.nan, np.nan])
    assert places.tolist() == [0, 1, 1, 3, 4, 4, 6]
    found, _ = evaluate("cummin(x)", x=np.array([0.0, -0.0, 0.0], np.float32))
    assert np.signbit(found).tolist() == [False, True, True]


def test_a_linear_recurrence_broadcasts_its_decay(agrees):
    def stepped(i, j):
        return np.array(list(itertools.accumulate(i, lambda h, row: j[0] * h + row)))

    agrees("linear_recurrence(j[0], i, 0)", stepped)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int64, np.uint64])
def test_gcd_and_lcm_at_the_edges_and_of_the_slowest_pair(agrees, dtype):
    info, pair = np.iinfo(dtype), (1, 1)
    while sum(pair) <= info.max:
        pair = pair[1], sum(pair)
    a = np.array([0, 1, 12, 18, *pair, info.max, info.min, info.min // 2, info.min and -1], dtype)
    agrees("gcd(a[:, none], a)", lambda a: np.gcd(a[:, None], a), a=a)
    agrees("lcm(a[:4, none], a[:4])", lambda a: np.lcm(a[:4, None], a[:4]), a=a)


MISTAKES = {
    "n = 0; repeat 2 { n = n + 1 }": "`n` is `0` before a turn, and `1` after it",
    "repeat 2 { a = cast(a, f16) }": r"`a` is f32\[4\] before a turn, and f16\[4\] after it",
    "repeat 2 { a = concat([a, a]) }": r"and f32\[8\] after it",
    "repeat 2 { a = sum(a) }": "it must keep its shape",
    "l = [a]; repeat 2 { l = l + [a] }": "`collect` a value of each turn",
    "repeat 2 { b = a }; a = b": "belongs to one turn of a loop",
    "repeat 2 { x = a }": "cannot assign to the input `x`",
    "output z: f32[4]; repeat 2 { z = a }": "give it its value after the loop",
    "repeat 2 { input z: f32[4] }": "cannot be declared inside",
    "repeat -1 { a = a + 1 }": "the count of this loop is negative",
    "repeat 1.5 { a = a + 1 }": "expected a whole number",
    "repeat cast(x[0], i32) { a = a + 1 }": "write `while condition limit most`",
    "repeat 2 as t { repeat t { a = a + 1 } }": "write `while condition limit most`",
    'repeat 2 as t { require t < 1, "no" }': "but no tensor",
    "attr n: i32 = 2; repeat n { collect b = a }": "declare this attr as a `dim`",
    "repeat 2 { collect b = 1 }": "a tensor or a list of tensors to collect",
    "repeat 2 { collect b = a; collect b = a }": "collected twice",
    "collect b = a": "belongs inside `repeat` or `while`",
    "while a > 0 limit 3 { a = a - 1 }": "reduce it with `any` or `all`",
    "a = early(a)": "cannot `return` from inside",
    "input z: f32[4] ~ drawn": "cannot be drawn inside",
    "a = scan(exp, a, 0)": "a function of an earlier and a later value",
    "a = scan(maximum, a, 1)": "has no axis 1",
    "a = scan(maximum, [a, 1], 0)": "a tensor or a list of tensors",
    "a = scan(mixing, a, 0)": "must treat each place of axis 0 alike",
    "a = scan(placed, a, 0)": "must treat each place of axis 0 alike",
    "a, b = scan(first, [a, a], 0)": "`first` to give 2 tensors",
}
FUNCTIONS = """
fn early(a) { repeat 2 { return a } }
fn drawn(a) { repeat 2 { a = a + normal(a) }; return a }
fn mixing(a, b) = a + sum(b)
fn placed(a, b) = a + b * cast(positions(a, 0), f32)
fn first(a, b) = a[0]
"""


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_is_located_and_named(case, text):
    with pytest.raises(opdsl.OpdslError, match=rf"(?s)t\.op:\d+:\d+: .*{MISTAKES[text]}"):
        case(f"{FUNCTIONS}op t {{ input x: f32[4]; a = x\n{text}\noutput y: f32[4] = a }}")


def test_a_loop_gets_a_kernel_that_passes(tmp_path):
    assert opdsl.run_spec(spec(RECURRENCE), tmp_path)
