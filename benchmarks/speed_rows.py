"""What `speed.py` measures: the commands, their baselines and the targets."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Script:
    """One of the vendor's data scripts."""

    file: str
    framework: str | None = None


@dataclass(frozen=True)
class Race:
    work: str
    command: str  # `{data}` is the folder in which `setup` ran
    baseline: Script | str  # a string is NumPy code, with `data` for the same folder
    speedup: float
    memory_share: float | None = None
    setup: str | None = None


@dataclass(frozen=True)
class Growth:
    """Two runs, the second with ten times the work of the first."""

    work: str
    small: str
    large: str
    most_mb: int | None = None
    setup: str | None = None  # NumPy code, which runs in `{data}`
    status: int = 0


_LOG_SOFTMAX = """
scores = np.random.uniform(-10, 10, size=(8192, 8192)).astype(np.float32)
scores.tofile("input.bin")
powers = np.exp(scores - scores.max(axis=1, keepdims=True))
np.log10(powers / powers.sum(axis=1, keepdims=True)).tofile("golden.bin")
"""
_TINSERT = """
rows, columns = 16384, 8192
source = np.random.randint(-300, 300, size=(rows, columns), dtype=np.int32)
source.tofile("input.bin")
scales = np.random.uniform(0.25, 0.375, columns).astype(np.float32)
offsets = np.random.randint(0, 16, columns).astype(np.float32)
tile = np.clip(np.rint(source.astype(np.float32) * scales + offsets), -128, 127).astype(np.int8)
tile.tofile("golden.bin")
destination = np.zeros((rows, columns), np.int8)
destination[:rows, :columns] = tile
destination.tofile("golden_dst.bin")
"""
_MATMUL = """
left = np.random.uniform(-1, 1, size=(4096, 4096)).astype(np.float16)
right = np.random.uniform(-1, 1, size=(4096, 4096)).astype(np.float16)
left.tofile("left.bin")
right.tofile("right.bin")
np.matmul(left.astype(np.float32), right.astype(np.float32)).tofile("golden.bin")
"""
_QUANT_MATMUL = """
left = np.random.randint(-128, 128, size=(1536, 1536), dtype=np.int8)
right = np.random.randint(-128, 128, size=(1536, 1536), dtype=np.int8)
left.tofile("left.bin")
right.tofile("right.bin")
sums = np.matmul(left.astype(np.int32), right.astype(np.int32))
(sums.astype(np.float32) / 1024).astype(np.float16).tofile("golden.bin")
"""
# Every other value is one step off, so that equal bytes are no shortcut.
_NEAR_MISS = """
import opdsl
opdsl.eval_spec("log_softmax", ".", settings={"M": 8192, "K": 8192})
result = np.fromfile("output/golden.bin", np.float32)
result[::2] = np.nextafter(result[::2], np.float32(0))
result.tofile("output/output.bin")
"""
_ISCLOSE = """
golden = np.fromfile(f"{data}/output/golden.bin", np.float32)
actual = np.fromfile(f"{data}/output/output.bin", np.float32)
assert np.isclose(actual, golden, rtol=1e-4, atol=1e-6).all()
"""
_TOTAL = "op total { dim N = 1; input x: f32[N]; output y: f32[] = sum(x * x) }"
_WRITTEN_TOTAL = f"open('total.op', 'w').write({_TOTAL!r})"
_WRONG_TOTALS = f"""
import opdsl
for count in 5_000_000, 50_000_000:
    opdsl.eval_spec(opdsl.SpecText({_TOTAL!r}), f"total_{{count}}", settings={{"N": count}})
    np.float32(1).tofile(f"total_{{count}}/output/output.bin")
"""
# Each line is three steps, with a sum among them for the diagnosis to try faults on.
_WRONG_CHAINS = """
import opdsl
for steps in 30, 300:
    lines = "t = tanh(t - mean(t, 1, true))\\n" * (steps // 3)
    text = f"op chain {{ input x: f32[128, 128]; t = x\\n{lines} output y: f32[128, 128] = t }}"
    opdsl.eval_spec(opdsl.SpecText(text), f"chain_{steps}")
    golden = np.fromfile(f"chain_{steps}/output/golden.bin", np.float32)
    np.random.default_rng(0).permutation(golden).tofile(f"chain_{steps}/output/output.bin")
"""

RACES = {
    "tinsert": Race("`tinsert`, 48 cases", "eval tinsert -o out", Script("tinsert.py"), 12),
    "matmul": Race(
        "`matmul`, defaults", "eval matmul -D M=64 -o out", Script("matmul.py", "tensorflow"), 12
    ),
    "cumsum": Race(
        "`cumsum`, defaults", "eval cumsum -D M=32 -o out", Script("cumsum.py", "torch"), 5
    ),
    "log_softmax": Race(
        "`log_softmax`, defaults", "eval log_softmax -D M=128 -o out", Script("log_softmax.py"), 0.7
    ),
    "log_softmax_large": Race(
        "`log_softmax`, 8192² f32",
        "eval log_softmax -D M=8192 -D K=8192 -o out",
        _LOG_SOFTMAX,
        1.5,
        0.1,
    ),
    "tinsert_large": Race(
        "`tinsert`, 16384 by 8192, i32 to i8 per channel",
        "eval tinsert -D dst_rows=16384 -D dst_cols=8192 -D per_channel=true -o out",
        _TINSERT,
        2.5,
        0.1,
    ),
    "matmul_large": Race(
        "`matmul`, 4096³ f16", "eval matmul -D M=4096 -D N=4096 -D K=4096 -o out", _MATMUL, 0.55
    ),
    "quant_matmul_large": Race(
        "`quant_matmul`, 1536³ i8",
        "eval quant_matmul -D M=1536 -D N=1536 -D K=1536 -o out",
        _QUANT_MATMUL,
        15,
    ),
    "verify": Race("`verify`, 256 MB", "verify {data}", _ISCLOSE, 2, 0.2, _NEAR_MISS),
}

GROWTHS = {
    "size": Growth(
        "`log_softmax`, an input of 0.4 GB and of 4 GB",
        "eval log_softmax -D M=12500 -D K=8000 -o out",
        "eval log_softmax -D M=125000 -D K=8000 -o out",
        most_mb=500,
    ),
    "cases": Growth(
        "1,000 and 10,000 small cases",
        "eval {data}/cases_1000.op -o out",
        "eval {data}/cases_10000.op -o out",
    ),
    "total": Growth(
        "`eval` of `sum(x * x)` over 5 and 50 million",
        "eval {data}/total.op -D N=5000000 -o out",
        "eval {data}/total.op -D N=50000000 -o out",
        most_mb=250,
        setup=_WRITTEN_TOTAL,
    ),
    "wrong_total": Growth(
        "`verify` of a wrong result for the same",
        "verify {data}/total_5000000",
        "verify {data}/total_50000000",
        most_mb=250,
        setup=_WRONG_TOTALS,
        status=1,
    ),
    "wrong_steps": Growth(
        "`verify` of a wrong 64 KB after 30 and 300 steps",
        "verify {data}/chain_30",
        "verify {data}/chain_300",
        setup=_WRONG_CHAINS,
        status=1,
    ),
}


def spec_with_cases(count: int) -> str:
    def one_to(last: int) -> str:
        return " | ".join(map(str, range(1, last + 1)))

    return f"""
        op many {{
          dim M = 1, K = 1
          input x: f32[M, K]
          output y: f32[M, K] = softmax(x)
          cases "{{M}}x{{K}}" {{ M = {one_to(count // 100)}; K = {one_to(100)} }}
        }}"""
