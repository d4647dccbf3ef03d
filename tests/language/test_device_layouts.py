"""The cube unit's layouts against their offset formulas, and layouts that change the dtype."""

import math
import struct

import numpy as np
import pytest

import opdsl


def up(size, step):
    return -(-size // step)


def zz(m, k, shape, c0):
    return ((m // 16 * up(shape[1], c0) + k // c0) * 16 + m % 16) * c0 + k % c0


def zn(k, n, shape, c0):
    return (k // c0 * up(shape[1], 16) * 16 + n) * c0 + k % c0


def nn(k, n, shape, c0):
    return ((n // 16 * up(shape[0], c0) + k // c0) * 16 + n % 16) * c0 + k % c0


def nc1hwc0(n, c, h, w, shape, c0):
    return (((n * up(shape[1], c0) + c // c0) * shape[2] + h) * shape[3] + w) * c0 + c % c0


def ndc1hwc0(n, c, d, h, w, shape, c0):
    return nc1hwc0(n * shape[2] + d, c, h, w, (0, shape[1], *shape[3:]), c0)


def fractal_z(n, c, h, w, shape, c0):
    return (((c // c0 * shape[2] + h) * shape[3] + w) * up(shape[0], 16) * 16 + n) * c0 + c % c0


def fractal_z_3d(n, c, d, h, w, shape, c0):
    return fractal_z(n, d * up(shape[1], c0) * c0 + c, h, w, (shape[0], 0, *shape[3:]), c0)


def nhwc(n, c, h, w, shape, c0):
    return ((n * shape[2] + h) * shape[3] + w) * shape[1] + c


@pytest.mark.parametrize(("dtype", "c0"), [("i16", 16), ("i32", 8)])
@pytest.mark.parametrize(
    ("layout", "shape", "offset"),
    [
        ("ZZ", (19, 35), zz),
        ("ZN", (19, 35), zn),
        ("NN", (19, 35), nn),
        ("NC1HWC0", (2, 19, 3, 4), nc1hwc0),
        ("NDC1HWC0", (2, 19, 3, 2, 5), ndc1hwc0),
        ("FRACTAL_Z", (17, 19, 2, 3), fractal_z),
        ("FRACTAL_Z", (17, 19, 2, 3, 2), fractal_z_3d),
        ("channels_last", (2, 3, 4, 5), nhwc),
        ("spaced(3)", (2, 5), lambda m, k, shape, c0: 3 * (5 * m + k)),
        ("spaced(4, start = 3)", (2, 5), lambda m, k, shape, c0: 4 * (5 * m + k) + 3),
        ("spaced(4, 1, axis = 0)", (2, 5), lambda m, k, shape, c0: (4 * m + 1) * 5 + k),
        ("split_axis(0, 4)", (5, 3), lambda m, k, shape, c0: 3 * m + k),
    ],
)
def test_each_element_lies_at_its_offset_among_zeros(run, layout, shape, offset, dtype, c0):
    dims = ", ".join(f"D{at} = {size}" for at, size in enumerate(shape))
    names = ", ".join(f"D{at}" for at in range(len(shape)))
    spec = f"dim {dims}\ninput x: {dtype}[{names}] as {layout} ~ ramp(1)\noutput y: u8[] = 0"
    stored = run(spec, stored=True)["x"].ravel()
    wanted = np.zeros_like(stored)
    for count, index in enumerate(np.ndindex(shape), start=1):
        wanted[offset(*index, shape, c0)] = count
    assert np.count_nonzero(wanted) == math.prod(shape)
    np.testing.assert_array_equal(stored, wanted)


PACKED = """op packed {
  input mask: bool[2, 9] as bits = cast([[1, 0, 0, 1, 0, 0, 0, 0, 1], [0] * 8 + [1]], bool)
  input scalar: f16[] as cast(f32) = 0.1
  input pairs: u8[2, 4] as view(u16), transposed ~ ramp
  output y: f16[2, 9] = where(mask, scalar, cast(pairs[:, 3:], f16))
}"""


def test_a_layout_that_changes_the_dtype_works_in_both_directions(tmp_path, snapshot):
    opdsl.eval_spec(opdsl.SpecText(PACKED), tmp_path / "made")
    made = snapshot(tmp_path / "made")
    assert made["input/input_mask.bin"] == bytes([0b1001, 1, 0, 1])
    assert made["input/input_scalar.bin"] == struct.pack("<f", np.float16(0.1))
    assert made["input/input_pairs.bin"] == bytes([0, 1, 4, 5, 2, 3, 6, 7])
    assert made["output/golden.bin"] == struct.pack(
        "<18e", 0.1, 3, 3, 0.1, *[3] * 4, 0.1, *[7] * 8, 0.1
    )

    opdsl.eval_spec(opdsl.SpecText(PACKED), tmp_path / "read", inputs=tmp_path / "made")
    assert snapshot(tmp_path / "read")["output/golden.bin"] == made["output/golden.bin"]


@pytest.mark.parametrize("step", ["cast(f16)", "cast(i32)", "cast(f64, saturate = true)"])
def test_a_cast_that_loses_values_is_no_layout(run, step):
    with pytest.raises(opdsl.OpdslError, match="is not a layout"):
        run(f"input x: f32[4] as {step}\noutput y: f32[4] = x")
