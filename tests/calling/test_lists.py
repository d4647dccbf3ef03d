"""Ranks, lists of tensors, optional inputs and lengths in a call."""

import numpy as np
import pytest

import opdsl
from opdsl.check import spec

TOTAL = """
dim   shape = [8, 64]
param T: f32 | i32, axis: int = -1
input  x: T[shape]
output y: T[...] = sum(x, axis)
"""
DOUBLED = """
dim   shapes = [[4, 8], [3]]
param T: f32 | f16
input  x: T[s] for s in shapes
output y: T[...] = t * 2 for t in x
"""
LAYERS = """
dim   K = 4
param layers = 1, both_ways = false
count = layers * (2 if both_ways else 1)
input x: f32[K]
input w: f32[K] for i in range(count)
input b: f32[K] optional for i in range(count)
h = x
for i, each in enumerate(w) { h = h * each + (b[i] if has_b else 0) }
output y: f32[K] = h
output n: i32[] = layers
"""


def counting(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape, dtype=int) + 1, dtype=dtype).reshape(shape)


def refusal(function, *placed, **named):
    with pytest.raises(opdsl.OpdslError) as failure:
        function(*placed, **named)
    return str(failure.value)


@pytest.mark.parametrize(("shape", "axis"), [([5], 0), ([2, 3], -1), ([2, 3, 4, 1, 2], 2)])
def test_the_rank_follows_from_the_array(op, shape, axis):
    x = counting(*shape, dtype=np.int32)
    assert np.array_equal(op(TOTAL)(x, axis), x.sum(axis))


def test_new_sizes_of_one_rank_check_nothing_again(op, monkeypatch):
    total = op(TOTAL)
    total(counting(2, 3, 4))
    monkeypatch.setattr(spec, "remembered", None)
    monkeypatch.setattr("opdsl.check.signature.Signature.types", None)
    assert total(counting(1, 2, 2)).tolist() == [[3, 7]]


def test_a_list_takes_the_axes_that_the_other_sizes_leave(op):
    scaled = op("dim batch = [2], K = 3\ninput x: f32[batch, K]\noutput y: f32[batch] = x[..., 0]")
    assert scaled(counting(3)).shape == ()
    assert scaled(counting(2, 1, 3)).tolist() == [[1], [4]]
    assert "`x` has the shape [], but [K] is expected" in refusal(scaled, np.float32(1))


def test_each_input_has_its_own_rank(op):
    add = op("dim a = [2], b = [2]\ninput x: f32[a]\ninput z: f32[b]\noutput y: f32[...] = x + z")
    x, z = counting(3), counting(2, 1, 3)
    assert np.array_equal(add(x, z), x + z)


def test_a_later_input_settles_where_two_lists_meet(op):
    lists = "dim outer = [2], inner = [2]\ninput x: f32[outer, inner]\n"
    scale = op(lists + "input g: f32[inner]\noutput y: i32[] = len(outer)")
    assert scale(counting(2, 3, 4, 5), counting(5)) == 3
    assert scale(counting(2, 3, 4, 5), counting(3, 4, 5)) == 1
    assert "inner_0 = 5 follows from axis 1 of `x`" in refusal(scale, counting(2, 5), counting(4))

    alone = op(lists + "output y: i32[] = len(outer)")
    assert "give `outer`" in refusal(alone, counting(2, 3, 4))
    assert alone(counting(2, 3, 4), inner=[3, 4]) == 1


def test_a_default_may_follow_the_rank(op):
    flip = op(
        "dim shape = [2, 3]\nparam perm: [int] = range(len(shape))[::-1]\n"
        "input x: f32[shape]\noutput y: f32[...] = transpose(x, perm)"
    )
    x = counting(2, 3, 4)
    assert np.array_equal(flip(x), x.T)
    for perm in ([1, 0, 2], (1, 0, 2), np.array([1, 0, 2]), "[1, 0, 2]"):
        assert np.array_equal(flip(x, perm), x.transpose(1, 0, 2))


def test_lists_of_dims_and_attrs_are_given_as_sequences(op):
    filled = op(
        "dim size = [2, 2]\nattr w: [f32] = [1]\nparam extra: [float] = none\n"
        "output y: f32[size] = w[-1] + (0 if extra == none else extra[0])"
    )
    assert filled((1, 3), [4, 0.5]).tolist() == [[0.5] * 3]
    assert filled([2], None, extra=[2]).tolist() == [3, 3]
    assert filled(size=[], extra=None) == 1
    assert "`size`: expected a size" in refusal(filled, [2, -1])


def test_a_list_of_tensors_comes_back_as_a_list(op):
    doubled = op(DOUBLED)
    x = [counting(*shape, dtype=np.float16) for shape in ([2], [], [2, 1, 3])]
    y = doubled(x)
    assert type(y) is list
    assert [(t.dtype, t.tolist()) for t in y] == [(np.float16, (t * 2).tolist()) for t in x]
    assert doubled([]) == []
    assert doubled.verify(y, x)
    assert not doubled.verify([y[0], y[1], y[2] + 1], x)
    assert "`y` is a list of 3, but its result is a list of 2" in refusal(doubled.verify, y[:2], x)


def test_a_misfit_in_a_list_names_the_member(op):
    doubled = op(DOUBLED)
    assert "`x[1]` is f16, but f32 is expected" in refusal(
        doubled, [counting(2), counting(2, dtype=np.float16)]
    )
    assert "`x[1]` is of type NoneType" in refusal(doubled, [counting(2), None])
    assert "but a list of arrays is expected" in refusal(doubled, counting(2))


def test_members_may_share_sizes(op):
    rows = op(
        "dim batches = [[2]], K = 3\ninput x: f32[s, K] for s in batches\n"
        "input z: f32[s] for s in batches\noutput y: i32[2] = [len(batches), K]"
    )
    x = [counting(2, 5), counting(5), counting(1, 2, 5)]
    assert rows(x, [t[..., 0] for t in x]).tolist() == [3, 5]
    assert "`z` is a list of 1, but a list of 3 is expected" in refusal(rows, x, [counting(2)])
    assert "`z[1]` has the shape [5], but [] is expected" in refusal(rows, x, [x[0][:, 0], *x[1:]])


def test_a_count_follows_from_a_list_and_an_optional_list_may_be_left_out(op):
    layers, x = op(LAYERS), counting(2)
    assert [each.tolist() for each in layers(x, [x] * 3)] == [[1, 16], 3]
    assert [each.tolist() for each in layers(x, [x] * 2, [x] * 2, True)] == [[3, 14], 1]
    assert layers(x, [x], [])[0].tolist() == [1, 4]
    assert "layers = 2 is given" in refusal(layers, x, [x] * 3, layers=2)


def test_an_optional_input_has_its_own_dtype_and_rank(op):
    add = op(
        "dim shape = [2], more = [2]\nparam B: f32 | f16\ninput x: f32[shape]\n"
        "input b: B[more] optional\noutput y: f32[...] = x + cast(b, f32) if has_b else x"
    )
    assert add(counting(2), None).tolist() == [1, 2]
    assert add(counting(2), counting(2, 2, dtype=np.float16)).tolist() == [[2, 4], [4, 6]]


def test_a_length_that_depends_on_data_cuts_the_result(op):
    head = op("dim N = 4\ninput x: i32[N]\noutput y: i32[x[0] <= N] = x\noutput z: i32[N] = x")
    x = np.array([2, 7, 8], np.int32)
    assert [each.tolist() for each in head(x)] == [[2, 7], [2, 7, 8]]
    assert head.verify((x[:2], x), x)
    assert not head.verify((x, x), x)
    assert not head.verify((x[:1], x), x)
    assert "the length of `y` is 4, which is outside 0 to 3" in refusal(head, x + 2)


def test_a_requirement_settles_where_two_lists_meet(op):
    joined = op(
        "dim outer = [2], sizes = [1, 2], inner = [3]\nparam axis = 1\n"
        'require len(outer) == axis, "the axis follows `outer`"\n'
        "input x: f32[outer, n, inner] for n in sizes\noutput y: f32[...] = concat(x, axis)"
    )
    x = [counting(2, 3, n, 5) for n in (1, 4, 2)]
    assert np.array_equal(joined(iter(x), 2), np.concatenate(x, 2))


def test_a_lone_number_repeats_only_if_a_list_of_one_is_refused(op):
    lists = op(
        "dim strides = [1, 1], pads = [0, 0, 0, 0]\nparam axes = [0, 1], scales: [float] = none\n"
        "rest = [a + b for a, b in zip(pads, strides + strides)]\n"
        'require len(strides) == 2 and len(scales) == 3, "wrong lengths"\n'
        "output y: i32[...] = cast(rest + axes, i32)"
    )
    assert lists(2, 1, 7, 0.5).tolist() == [3, 3, 3, 3, 7]
    assert "wrong lengths" in refusal(lists, 2, 1, 7, [0.5])


def test_the_length_of_a_default_may_follow_a_dim(op):
    cube = op("dim R = 2, shape = [2 for i in range(R)]\noutput y: i8[shape] = 1")
    assert (cube().shape, cube(3).shape) == ((2, 2), (2, 2, 2))


def test_a_list_that_the_arrays_settle_in_part_must_be_given(op):
    last = op("dim ends = [3, 10]\ninput x: f32[ends[-1]]\noutput y: f32[...] = x[:ends[0]]")
    assert "give `ends`" in refusal(last, counting(10))
    assert last(counting(4), ends=(1, 2, 4)).tolist() == [1]
