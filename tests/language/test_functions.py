"""Functions, shadowing and imports."""

import pytest

from opdsl import OpdslError


def op(value):
    return f"\nop t {{ output y: i32[] = {value} }}\n"


@pytest.mark.parametrize(
    ("definitions", "value", "wanted"),
    [
        ("fn f(a, b = a + 1) = 10 * a + b", "f(1)", 12),
        ("fn f(a, b = a + 1) = 10 * a + b", "f(b = 3, a = 2)", 23),
        ("fn f() = g(); fn g() = base; base = 7", "f()", 7),
        ("fn f(a) { a = a + 1; return a }; a = 5", "f(a) * a", 30),
        ("fn f(a) { if a > 0 { return 1 }; return 2 }", "10 * f(1) + f(0)", 12),
        ("fn f(a) { return a, a + 1 }; b, c = f(1)", "10 * b + c", 12),
        ("fn f(way: up | down = down) = 1 if way == up else 2", "10 * f(up) + f()", 12),
        ("fn twice(g, a) = g(g(a)); fn inc(a) = a + 1", "twice(inc, 1)", 3),
        ("fn f(x, bias = none) = x if bias == none else x + bias", "f(f(1), cast(2, i32))", 3),
        ("fn f(a) = a + 1", "f(f(1))", 3),
        ("table = cast([4, 5], i32)", "table[1]", 5),
        ("fn relu(x) = std.relu(x) + 1", "relu(-5)", 1),
        ("fn maximum(a, b) = 99", "relu(-5)", 0),
        ("pi = 3", "pi + floor(std.pi * 100)", 317),
    ],
)
def test_functions_and_constants(run, definitions, value, wanted):
    assert run(definitions + op(value))["y"] == wanted


def test_an_op_and_its_tensors_may_have_the_librarys_names(run):
    spec = """op softmax {
      input max: f32[2] = 3
      output sum: f32[] = std.sum(softmax(max)) + std.max(max)
    }"""
    assert run(spec)["sum"] == 4


FILES = {
    "lib/a.op": 'import "../b.op"\nfn f(x) = _double(x) + one\nfn _double(x) = 2 * x',
    "b.op": "one = 1\nfn relu(x) = 50",
    "loop.op": 'import "t.op"',
    "twin.op": "one = 2",
    "broken.op": "\nfn f(x) = x +",
    "gbk.op": "one = 1\n# 注释".encode("gbk"),
}


@pytest.mark.parametrize(
    ("imports", "value", "wanted"),
    [
        ('import "lib/a.op"', "f(3)", 7),
        ('import "lib/a.op" as a', "a.f(3)", 7),
        ('import "b.op"; import "lib/../b.op"', "relu(one)", 50),
        ('import "b.op"; one = 3', "one", 3),
        ('import "b.op"; import "twin.op" as twin', "10 * one + twin.one", 12),
    ],
)
def test_imports(run, imports, value, wanted):
    assert run(imports + op(value), FILES)["y"] == wanted


@pytest.mark.parametrize(
    ("imports", "value", "message"),
    [
        ('import "lib/a.op"', "_double(1)", "t.op:2:26: error: `_double` is not defined"),
        ('import "lib/a.op"', "one", "t.op:2:26: error: `one` is not defined"),
        ('import "b.op" as b', "b.on", "t.op:2:28: error: `b` has no `.on`"),
        ('import "loop.op"', "1", "loop.op:1:8: error: this import is circular"),
        ('import "b.op"; import "twin.op"', "1", "t.op:1:23: error: `one` is defined at b.op:1:1"),
        ('import "broken.op"', "1", "broken.op:2:14: error: expected a value"),
        ('import "gbk.op"', "1", "t.op:1:8: error: gbk.op:2: this is not UTF-8"),
    ],
)
def test_mistakes_in_imports(run, imports, value, message):
    with pytest.raises(OpdslError) as caught:
        run(imports + op(value), FILES)
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize(("dtype", "wanted"), [("i32", 3), ("f32", 3.5)])
@pytest.mark.parametrize("value", ["{i32: a // 2, f32: a / 2}[T]", "named[T]"])
def test_only_the_entry_that_is_read_must_be_valid(run, value, dtype, wanted):
    text = "param T: i32 | f32\ninput a: T[] = 7\nnamed = {i32: a // 2, f32: a / 2}\n"
    assert run(f"{text}output y: T[] = {value}", T=dtype)["y"] == wanted


def test_an_entry_that_is_not_read_requires_nothing(run):
    text = """dim K = 3, G = 0; param way: all | part
        input x: i32[K] = [1, 2, 4]
        output y: i32[] = sum({all: x, part: x[: K // G]}[way])"""
    assert run(text)["y"] == 7
    assert run(text, way="part", G=2)["y"] == 1
    with pytest.raises(OpdslError, match="the divisor G is not positive"):
        run(text, way="part")


def test_an_entry_that_is_not_read_still_numbers_the_draws(run):
    end = "\noutput y: i32[] = 0"
    by_map = run(
        f"input x: f32[9] = {{a: normal(Z), b: normal(Z)}}[b]{end}".replace("Z", "zeros(9, f32)")
    )
    assert by_map["x"].tolist() == run(f"input x: f32[9] ~ normal, normal{end}")["x"].tolist()
