"""Layouts against the offsets of their elements. `run` also reads every layout back."""

import numpy as np
import pytest

from opdsl.golden.values import recover


@pytest.fixture
def stored(run):
    """How a tensor of 1, 2, 3, ... lies in its file."""

    def laid_out(dtype, shape, steps):
        counting = f"cast(reshape(arange({np.prod(shape)}) % 127 + 1, {shape}), {dtype})"
        return run(f"output y: {dtype}{shape} as {steps} = {counting}", stored=True)["y"]

    return laid_out


@pytest.mark.parametrize(
    ("dtype", "steps", "width"),
    [("f32", "NZ", 8), ("f16", "NZ", 16), ("i8", "NZ", 32), ("f32", "NZ(16)", 16)],
)
@pytest.mark.parametrize("shape", [[1, 1, 1], [1, 32, 64], [3, 17, 33]], ids=str)
def test_nz(stored, dtype, steps, width, shape):
    batches, rows, columns = shape
    high, wide = -(-rows // 16), -(-columns // width)
    wanted = np.zeros((batches, wide * high * 16 * width))
    for count, (batch, m, n) in enumerate(np.ndindex(*shape)):
        wanted[batch, (n // width * high * 16 + m) * width + n % width] = count % 127 + 1
    found = stored(dtype, shape, steps)
    np.testing.assert_array_equal(found, wanted.reshape(batches, wide, high, 16, width))


@pytest.mark.parametrize(
    ("shape", "steps", "wanted"),
    [
        ([2, 2], "ND", [[1, 2], [3, 4]]),
        ([2, 2], "ND(16)", [[1, 2], [3, 4]]),
        ([2, 2], "transposed if false", [[1, 2], [3, 4]]),
        ([2, 3], "transposed", [[1, 4], [2, 5], [3, 6]]),
        ([1, 2, 3], "transpose([2, 0, 1])", [[[1, 4]], [[2, 5]], [[3, 6]]]),
        ([2, 1], "lanes", [[1] * 8, [2] * 8]),
        ([1, 2], "padded([2, 3])", [[1, 2, 0], [0, 0, 0]]),
        ([1, 2], "within([2, 3])", [[1, 2, 0], [0, 0, 0]]),
        ([1, 2], "within([2, 3], at = [1, 1], fill = -1)", [[-1, -1, -1], [-1, 1, 2]]),
        ([2, 1], "within([2], fill = 9)", [[1, 9], [2, 9]]),
        ([1, 2], "padded([3]), transposed, reshape([-1])", [1, 2, 0]),
    ],
)
def test_steps(stored, shape, steps, wanted):
    assert stored("i32", shape, steps).tolist() == wanted


def test_a_drawn_surround_has_the_inputs_distribution(run):
    spec = "input x: i8[2] as within([200], drawn = true) ~ integers(5, 8); output y: i8[2] = x"
    assert set(run(spec, stored=True)["x"][2:].tolist()) == {5, 6, 7}


def test_a_surround_may_be_kept_from_an_input(run):
    spec = "input x: i8[4] = [1, 2, 3, 4]; output y: i8[2] as insert(x, at = [1]) updates x = 0"
    assert run(spec, stored=True)["y"].tolist() == [1, 0, 0, 4]


def test_a_layout_may_be_a_function_of_the_spec(run):
    spec = """
    fn pairs(x) = transposed(reshape(x, [-1, 2]))
    op t { output y: i8[4] as pairs = [1, 2, 3, 4] }"""
    assert run(spec, stored=True)["y"].tolist() == [[1, 3], [2, 4]]


def test_reading_lanes_takes_the_first(case):
    checked = case("output y: i32[2, 1] as lanes = 0")
    in_file = np.arange(16, dtype=np.int32).reshape(2, 8)
    assert recover(checked.program.ports[0].storage, in_file, checked.bindings).tolist() == [
        [0],
        [8],
    ]


def test_storage_knows_its_size_and_its_spelling(case):
    checked = case("dim M = 17; param L: NZ | ND; output y: f32[M, 3] as ND, transposed, L(16) = 0")
    storage = checked.program.ports[0].storage
    assert storage.byte_count(checked.bindings) == 16 * 32 * 4
    assert storage.description == "transposed, NZ(16)"
