"""`for`, comprehensions and the functions on lists, against Python's own."""

import numpy as np
import pytest


@pytest.mark.parametrize(
    "expression",
    [
        "[n for n in range(4)]",
        "[n for n in range(2, 11, 3)]",
        "[n for n in range(3, -2, -2)]",
        "[n for n in range(3, 1)]",
        "[n * n for n in range(9) if n % 3 == 1]",
        "[a * b - c for a, b, c in zip([1, 2], [3, 4], [5, 6])]",
        "[at * n for at, n in enumerate([5, 6, 7])]",
        "[len([n for n in range(n)]) for n in range(3)]",
    ],
)
def test_a_comprehension_is_as_in_python(evaluate, expression):
    assert evaluate(expression) == eval(expression)


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("product(x.shape)", 24),
        ("product([])", 1),
        ("replaced(x.shape, -1, 9)", [2, 3, 9]),
        ("replaced(x.shape, 0, 9)", [9, 3, 4]),
        ("without(x.shape, -2)", [2, 4]),
        ("[axis_of(x, axis) for axis in [-3, -1, 1]]", [0, 2, 1]),
    ],
)
def test_the_functions_on_shapes(evaluate, expression, wanted):
    assert evaluate(expression, x=np.zeros((2, 3, 4), np.float32)) == wanted


def test_for_carries_names_from_turn_to_turn(run):
    found = run("""
        input x: i32[5]
        value = x * 0
        for coefficient in [2, -3, 7] { value = value * x + coefficient }
        for nothing in [] { value = x }
        output y: i32[5] = value + coefficient
    """)
    np.testing.assert_array_equal(found["y"], np.polyval([2, -3, 14], found["x"]))


def test_a_line_may_start_with_the_for_of_a_list_of_tensors(run):
    found = run("""
        for = 1
        for, other = for in [1], 2
        input x: i32[n]
          for n in [1, 2, 3][1:] ~ constant(n)
        input absent: i32[1]
          optional
        for part in x
        { other = other + sum(part) }
        output y: i32[] = other
    """)
    assert found["y"] == 2 + 4 + 9


def test_return_leaves_a_for(run):
    text = """
        fn first_over(items, least) {
          for at, item in enumerate(items) { if item > least { return at } }
          return -1
        }
        op t { output y: i32[2] = [first_over([1, 5, 9], 2), first_over([1], 2)] }
    """
    assert run(text)["y"].tolist() == [1, -1]


def test_a_comprehension_keeps_its_names_to_itself(run):
    assert run("n = 7; all = [n for n in range(3)]; output y: i32[] = n + all[2]")["y"] == 9
