"""The ports' goldens in plain NumPy, from the bytes of their input files. Nothing here uses opdsl.

An oracle gets `read(file, dtype, *shape)` for one case, and returns each golden by file name.
"""

import struct

import ml_dtypes
import numpy as np
from spec_oracles import laid_out, surrounded

ORACLES = {}
X, Y, GOLDEN = "input/input_x.bin", "input/input_y.bin", "output/golden.bin"
A, B = "input/x1_gm.bin", "input/x2_gm.bin"


def oracle(case=""):
    def register(function):
        ORACLES[function.__name__.partition("__")[0], case] = function
        return function

    return register


def fields(data, width):
    """The unsigned fields of `width` bits in each row of bytes, lowest first."""
    parts = data[..., None] >> np.arange(0, 8, width) & 2**width - 1
    return parts.reshape(*data.shape[:-1], -1)


def from_nz(data, rows, cols, width):
    return np.hstack(data.reshape(cols // width, rows, width))


@oracle("scenario2")
def dk_conv2d(read):
    x = np.pad(read(A, "f2", 4, 9, 9, 32), [(0, 0), (2, 2), (2, 2), (0, 0)], constant_values=1)
    w = read(B, "f2", 2, 3, 3, 16, 16).astype(float)
    y = sum(
        x[:, 2 * i : 2 * i + 9 : 2, 2 * j : 2 * j + 9 : 2] @ w[:, i, j].reshape(32, 16)
        for i, j in np.ndindex(3, 3)
    )
    return {GOLDEN: y.astype("f4").astype("f2")}


@oracle()
def dk_histogram(read):
    return {GOLDEN: np.bincount(read(X, "u1"), minlength=256).astype("u2")}


@oracle()
def dk_matmul_int4(read):
    a, b = ((fields(read(f, "u1", rows, -1), 4) ^ 8) - 8.0 for f, rows in [(A, 256), (B, 128)])
    return {GOLDEN: (a @ b).astype("i4") + read("input/bias_gm.bin", "i4")}


@oracle()
def dk_matmul_mx(read):
    a, b = (read(f, "u1", -1, 128).view(ml_dtypes.float8_e5m2).astype(float) for f in (A, B))
    p, q = (2 ** (read(f"input/x{n}_mx_gm.bin", "u1", -1, 4) - np.full(4, 127.0)) for n in (1, 2))
    return {GOLDEN: ((a * p.repeat(32, 1)) @ (b * q.repeat(32, 1).T)).astype("f4")}


@oracle("dav-2201")
def dk_quant(read):
    doubled = read("input/input.bin", "f4").astype("f2") * np.float16(2)
    return {GOLDEN: np.rint(doubled + np.float16(0.9)).astype("i1")}


@oracle("mode1")
def dk_transdata__to_fractals(read):
    return {GOLDEN: np.einsum("nch->hnc", read("input/input_src.bin", "f2", 16, 16, 15))}


@oracle("mode4")
def dk_transdata__from_blocks(read):
    return {GOLDEN: np.einsum("nhc->nch", read("input/input_src.bin", "f2", 16, 15, 16))}


@oracle()
def dk_transpose(read):
    return {GOLDEN: np.hstack([from_nz(head, 64, 32, 16) for head in read(X, "f2", 2, -1)])}


@oracle()
def dk_unpad(read):
    return {GOLDEN: np.delete(read(X, "f4", 8, 8), 7, 1)}


@oracle("scenario1")
def dk_cast__down(read):
    return {GOLDEN: np.floor(read(X, "f2")).astype("i4")}


@oracle("scenario2")
def dk_cast__nearest(read):
    x = read(X, "f4")
    assert x.min() < -32768 and x.max() > 32767
    assert not (x % 1 == 0.5).any(), "the example's kernel and its script differ on ties"
    return {GOLDEN: np.rint(x).clip(-32768, 32767).astype("i2")}


@oracle("scenario1")
def dk_reg_move__widen(read):
    pairs = fields(read("input/input_cond.bin", "u1", 256)[:8], 2)
    return {GOLDEN: np.uint8([0x00, 0x0F, 0xF0, 0xFF])[pairs]}


@oracle("scenario2")
def dk_reg_move__select(read):
    mask = fields(read("input/input_mask.bin", "u1"), 1)
    return {GOLDEN: np.choose(mask, [read(Y, "f4"), read(X, "f4")])}


@oracle()
def dk_reduce_sum(read):
    return {GOLDEN: np.float32([read(X, "f4").sum(dtype=float)] + [0] * 7)}


@oracle("scenario2")
def dk_power(read):
    base = float(read("input/input_base.bin", "f4")[0])
    return {GOLDEN: np.float32([base**e for e in read("input/input_exp.bin", "f4").tolist()])}


@oracle("gradient")
def dk_softmaxgrad(read):
    x, y = read(X, "f4", 960, 960), read(Y, "f4", 960, 960)
    dot = (x * y).sum(1, dtype=float, keepdims=True).astype("f4")
    return {GOLDEN: (x - dot) * y, "input/workspace.bin": np.zeros(1024, "u4")}


@oracle()
def dk_mmad_with_sparse(read):
    a = from_nz(read(A, "i1"), 128, 64, 32).astype("i4")
    kept = read(B, "i1", 128, 32).astype("i4")
    pairs = fields(read("input/idx_gm.bin", "u1", 128, 8), 2).reshape(128, 16, 2)
    assert (pairs[..., 0] <= pairs[..., 1]).all() and pairs.max() == 2
    columns = (pairs + np.array([0, 1]) + np.arange(0, 64, 4)[:, None]).reshape(128, 32)
    return {GOLDEN: np.einsum("mnk,nk->mn", a[:, columns], kept)}


@oracle()
def dk_int64_div(read):
    x, y = read(X, "i8"), read(Y, "i8")
    assert y.all() and (x < 0).any() and (y < 0).any()
    return {GOLDEN: abs(x) // abs(y) * np.sign(x * y)}


@oracle("TCITest.case1")
def pto_tci(read):
    side_files = {"begin_index.bin": np.int32([100]), "reverse.bin": np.int32([1])}
    return {"golden.bin": np.arange(100, -28, -1, "i4"), **side_files}


@oracle("TDEINTERLEAVETest.case_float_16x32_16x24")
def pto_tdeinterleave(read):
    both = np.hstack([read(f"input{n}.bin", "f4", 16, 32)[:, :24] for n in (1, 2)])
    return {f"golden{n}.bin": surrounded(both.reshape(16, 24, 2)[..., n], 16, 32) for n in (0, 1)}


@oracle("TSort32Test.case3")
def pto_tsort32(read):
    values, index = read("input_arr.bin", "f2", 256, 32), read("input_idx.bin", "u4", 256, 32)
    runs = [zip(*run, strict=True) for run in zip(values.tolist(), index.tolist(), strict=True)]
    pairs = [pair for run in runs for pair in sorted(run, key=lambda pair: -pair[0])]
    records = b"".join(struct.pack("<e2xI", *pair) for pair in pairs)
    return {"golden_output.bin": np.frombuffer(records, "u4")}


@oracle("TROWARGMAXTest.case_uint16_half_16x1_16x1_2x16384_2x16381")
def pto_trowargmax(read):
    x = read("input.bin", "f2", 2, 16384)[:, :16381]
    return {
        "golden.bin": np.pad(x.argmax(1), (0, 14)).astype("u2"),
        "golden_val.bin": np.pad(x.max(1), (0, 14)),
    }


@oracle("TGATHERTest.case3_half")
def pto_tgather__by_index(read):
    index = read("src1.bin", "i2", 2048)
    assert index.min() >= 0
    return {"golden.bin": read("src0.bin", "f2", 16384)[index]}


@oracle("TGATHERTest.case1_U32_P0100")
def pto_tgather__by_pattern(read):
    return {"golden.bin": read("x1_gm.bin", "u4", 5 * 64, 4)[:, 2]}


@oracle("TQUANTTEST.case_int8_sym_fp32_2x129_nd")
def pto_tquant__symmetric(read):
    x = read("input.bin", "f4", 2, 129)
    factor = 1 / (abs(x).max(1, keepdims=True) / 127)
    inputs = {"inv_scale_fp32.bin": factor, "offset_fp32.bin": np.zeros(2, "f4")}
    return {"golden_s8.bin": np.rint(x * factor).astype("i1"), **inputs}


@oracle("TQUANTTEST.case_int8_asym_fp32_32x72_nd")
def pto_tquant__zero_point(read):
    x = read("input.bin", "f4", 32, 72)
    step = np.ptp(x, 1, keepdims=True) / 255
    zero = np.rint(-x.min(1, keepdims=True) / step)
    inputs = {"inv_scale_fp32.bin": 1 / step, "offset_fp32.bin": zero}
    return {"golden_u8.bin": np.rint(x * (1 / step) + zero).clip(0, 255).astype("u1"), **inputs}


@oracle("TMOVZZTest.case_fp32_47x128")
def pto_tmov_zz(read):
    return {"golden_fp8_nz.bin": laid_out(read("input.bin", "i1", 47, 128), "NZ", 32)}


@oracle("TEXTRACTTest.case8")
def pto_textract(read):
    a, b = read("x1_gm.bin", "f2", 48, 64), read("x2_gm.bin", "f2", 96, 48)
    return {"golden.bin": np.einsum("km,nk->mn", a[16:, 16:], b[:, 16:], dtype=float).astype("f2")}


@oracle("TCMPTest.case_int16_77x80_32x32")
def pto_tcmp(read):
    a, b = (read(f"input{n}.bin", "i2", 77, 80)[:32, :32] for n in (1, 2))
    assert (a == b).any()
    return {"golden.bin": np.packbits(surrounded(a <= b, 77, 80), bitorder="little")}


@oracle("TANDSTest.case_int32_77x96_77x96_77x96")
def pto_tands(read):
    return {"golden.bin": read("input1.bin", "i4", 77, 96) & read("scalar.bin", "i4", 1)}


@oracle("TMATMULTest.case_bias_5")
def pto_tmatmul(read):
    product = read("x1_gm.bin", "f2", 29, 11).astype(float) @ read("x2_gm.bin", "f2", 11, 41)
    return {"golden.bin": product.astype("f2") + read("bias_gm.bin", "f2", 41, 2)[:, 0]}


@oracle("TROWMAXTest.case6")
def pto_trowmax(read):
    return {"golden.bin": read("input.bin", "f2", 256, 16)[:, :15].max(1)}


@oracle("TRowExpandMaxTest.case_fp32_20_64")
def pto_trowexpandmax(read):
    x, limit = read("input0.bin", "f4", 20, 8, 8), read("input1.bin", "f4", 20, 1, 8)
    return {"golden.bin": np.maximum(x, limit)}


@oracle("TAXPYTest.case5")
def pto_taxpy(read):
    y = read("input_dst.bin", "f4", 64, 64)
    y[:16, :16] += read("input_src.bin", "f4", 32, 32)[:16, :16] * read("scalar.bin", "f4", 1)
    return {"golden.bin": y}


@oracle("TROWEXPANDTest.case4_int8_16_32_16_255")
def pto_trowexpand(read):
    return {"golden.bin": surrounded(read("input.bin", "i1", 16, 32)[:, [0] * 255], 16, 256)}
