"""Symbolic sizes against the same arithmetic on plain integers."""

import copy
import itertools
import operator
import pickle
import random

import pytest

from opdsl.ir.sizes import Size, apply

M, N = Size.of("M"), Size.of("N")
POINTS = [{"M": m, "N": n} for m, n in itertools.product([0, 1, 2, 3, 4, 7, 16, 33], repeat=2)]
ON_INTEGERS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
OPAQUE = {"//": operator.floordiv, "%": operator.mod, "minimum": min, "maximum": max}


def random_size(chance, depth):
    """A size, and its value at each of POINTS."""
    if depth == 0:
        leaf = chance.choice(["M", "M", "N", -1, 0, 1, 2, 3])
        return Size.of(leaf), [point.get(leaf, leaf) for point in POINTS]
    name = chance.choice([*ON_INTEGERS, *OPAQUE, "+", "//", "//"])
    left, lefts = random_size(chance, depth - 1)
    right, rights = random_size(chance, chance.randrange(depth))
    if name in ("//", "%") and (min(rights) < 1 or chance.random() < 0.5):
        divisor = chance.choice([1, 2, 3, 4, 16])
        right, rights = Size.of(divisor), [divisor] * len(POINTS)
    size = apply(name, left, right) if name in OPAQUE else ON_INTEGERS[name](left, right)
    return size, list(map((ON_INTEGERS | OPAQUE)[name], lefts, rights))


@pytest.fixture(scope="module")
def sizes():
    chance = random.Random(0)
    return [random_size(chance, chance.randint(1, 4)) for _ in range(400)]


def test_the_normal_form_keeps_the_value(sizes):
    for size, values in sizes:
        assert [size.evaluate(point) for point in POINTS] == values, size


def test_the_spelling_keeps_the_value(sizes):
    for size, values in sizes:
        code = compile(str(size), "size", "eval")
        assert [eval(code, OPAQUE | point) for point in POINTS] == values, size


def test_a_size_depends_on_no_dim_that_it_leaves_out(sizes):
    for size, values in sizes:
        assert [size.evaluate({d: point[d] for d in size.dims}) for point in POINTS] == values
        assert size.constant is None or set(values) == {size.constant}


def test_what_is_proved_is_true(sizes):
    proofs = 0
    for (left, lefts), (right, rights) in itertools.pairwise(sizes):
        margin = min(map(operator.sub, lefts, rights))
        assert not left.is_at_least(right + margin + 1), (left, right)
        assert not left.is_at_least(min(lefts) + 1), left
        proofs += left.is_at_least(right + margin)
    assert proofs > len(sizes) // 5


def test_the_laws_of_a_ring_hold_as_equality(sizes):
    for (a, _), (b, _), (c, _) in zip(sizes[:100], sizes[100:], sizes[200:], strict=False):
        assert a * (b + c) == c * a + b * a
        assert a + b - a == b


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (M * N * 4 // (N * 2), M * 2),
        ((M * 16 + 32) // 16, M + 2),
        (M * 8 % 4, Size.of(0)),
        ((M + N) // (M + N), Size.of(1)),
        (apply("maximum", M, M + N), M + N),
        (apply("minimum", M // 2, M), M // 2),
    ],
    ids=str,
)
def test_simplifies(left, right):
    assert left == right


@pytest.mark.parametrize(
    ("high", "low"),
    [((M + 15) // 16 * 16, M), (M, M // 4 * 4), (M // 2, M // 4), (M * N + 1, 1), (M % 3, 0)],
    ids=str,
)
def test_proves(high, low):
    assert high.is_at_least(low)


def test_spelling():
    shown = [str(size) for size in (M * 2 - N + 1, -M, (M + 15) // 16, M // 2 * N, M - M)]
    assert shown == ["2 * M + 1 - N", "-M", "(M + 15) // 16", "(M // 2) * N", "0"]


def test_a_size_that_is_stored_and_read_back_is_still_equal():
    size = (Size.of("M") + 7) // 8 * Size.of("K")
    assert pickle.loads(pickle.dumps(size)) == copy.deepcopy(size) == size
