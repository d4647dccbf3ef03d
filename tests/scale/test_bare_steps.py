"""A bare NumPy call gives what its primitive does, but for which NaN."""

import itertools

import numpy as np
import pytest

from opdsl.ir.nodes import Bindings, Node, TensorType
from opdsl.ir.primitives.elementwise import OPERATIONS, Cast, Elementwise
from opdsl.ir.primitives.quick_steps import bare_step
from opdsl.numerics.dtypes import BOOL, DTYPES, F32, F64, I8, I32, I64, U8, U64
from opdsl.numerics.rounding import Rounding

FLOATS = [0, -0.0, 0.5, -1, 3, 1e-40, 1 + 2**-24, -3e38, np.inf, -np.inf, np.nan]


def edge_values(dtype):
    if dtype in (F32, F64):
        return np.array(FLOATS, dtype.carrier)
    if dtype.is_float:
        return np.arange(1 << dtype.bits).astype(f"u{np.dtype(dtype.carrier).itemsize}")
    numbers = [dtype.min, -3, -1, 0, 1, 7, 40, 2**24 + 1, dtype.max]
    return np.array([x for x in numbers if dtype.min <= x <= dtype.max], dtype.carrier)


def is_compared(primitive, source, target, operands):
    """False if there is no bare step to compare."""
    given = Node(primitive, (), TensorType(source, ()))
    node = Node(primitive, (given,) * len(operands), TensorType(target, ()))
    if not (step := bare_step(node, operands[0].size)):
        return False
    with np.errstate(all="ignore"):
        bare, usual = step(*operands), primitive.evaluate(node, operands, Bindings({}))
    assert bare.dtype == usual.dtype, (primitive, source)
    assert list(map(repr, bare.tolist())) == list(map(repr, usual.tolist())), (primitive, source)
    return True


@pytest.mark.parametrize("repeats", [1, 32])
@pytest.mark.parametrize("dtype", [F32, F64, I8, U8, I32, I64, U64, BOOL])
def test_operations(dtype, repeats):
    pairs = [np.tile(x.ravel(), repeats) for x in np.meshgrid(*[edge_values(dtype)] * 2)]
    compared = [
        is_compared(Elementwise(name), dtype, dtype, pairs[: operation.arity])
        for name, operation in OPERATIONS.items()
        if dtype.kind in operation.kinds
    ]
    assert sum(compared) > len(compared) / 2


@pytest.mark.parametrize("dtype", [I32, I64])
@pytest.mark.parametrize("bits", [22, 23, 24, 25, 31, 52, 53, 54])
def test_remainders_near_the_precision_of_a_float(dtype, bits):
    top, random = min(2**bits - 1, dtype.max), np.random.default_rng(0)
    a = (top - random.integers(0, 50, 4096)) * random.choice([-1, 1], 4096)
    b = random.choice([*range(-9, 10), top // 2 + 1, top - 7, dtype.max, dtype.min], 4096)
    operands = [x.astype(dtype.carrier) for x in (a, b)]
    assert is_compared(Elementwise("fmod"), dtype, dtype, operands)


def test_casts():
    compared = 0
    for source, target in itertools.product(DTYPES, repeat=2):
        values = edge_values(source).view(source.carrier)
        compared += is_compared(Cast(target, Rounding.RINT, False), source, target, [values])
    assert compared > 30
