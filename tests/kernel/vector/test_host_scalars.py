"""What the host works out from dims and attrs, against NumPy and `eval`."""

import io
import itertools
import subprocess

import numpy as np
import pytest

import opdsl
from opdsl.check.spec import Spec
from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings
from opdsl.kernel.target import cpp, host_scalars
from opdsl.sim import KernelError

NARROW = """
op narrow {
  dim N = 16
  attr e: f16 = 0.1
  attr b: bf16 = 1
  attr steps: i32 = 3
  require e <= 0.1 and e + 1 != 1, "e is out of range"
  require b == 1, "b is not 1"
  input x: f32[N]
  output y: f32[N] = x * cast(e * e, f32) + cast(steps * 2 // 4, f32)
}
"""


@pytest.mark.parametrize("e", [0.1, 0.10000001])
def test_the_host_rounds_a_narrow_attr_before_it_uses_it(bench, e):
    kernels = bench(NARROW)
    kernels.run(e=e, b=1.003, inputs={"x": np.ones(16, "f4")})
    assert set(kernels.result("f4")) == {np.float32(np.float16(e) * np.float16(e)) + np.float32(1)}


def test_it_rounds_after_each_step_of_a_requirement(bench, tmp_path):
    lenient = opdsl.SpecText(NARROW.replace(" and e + 1 != 1", ""))
    (case,) = opdsl.eval_spec(lenient, tmp_path, settings={"e": 1e-4}, jobs=1)
    with pytest.raises(KernelError, match="e is out of range"):
        bench(NARROW).program.run([case.folder])


def test_its_f16_is_that_of_numpy_at_each_tie_and_beside_it(bench, tmp_path):
    ladder = np.append(np.arange(0x7C00, dtype="u2").view("f2").astype("f8"), 2**16)
    ties = (ladder[1:] + ladder[:-1]) / 2
    values = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), [0, np.inf]])
    values = np.concatenate([values, -values])
    source = """#include <cstdio>
        #include "opdsl_rounding.h"
        int main() {
            for (double value; std::fread(&value, 8, 1, stdin);) {
                const float rounded = opdsl::RoundedToF16(value);
                std::fwrite(&rounded, 4, 1, stdout);
            }
        }"""
    (tmp_path / "round.cpp").write_text(source)
    headers = bench(NARROW).project.folder / "op_host"
    subprocess.run(["g++", "-std=c++11", "-I", headers, "round.cpp"], cwd=tmp_path, check=True)
    rounded = subprocess.check_output([tmp_path / "a.out"], input=values.tobytes())
    with np.errstate(over="ignore"):
        assert rounded == values.astype("f2").astype("f4").tobytes()


ON_NUMBERS = ["abs(a)", "maximum(a, b)", "minimum(a, b)", "a % b", "fmod(a, b)", "a ** b"]
ON_INTEGERS = [*ON_NUMBERS, "a << b", "a >> b", "~a", "a // b", "cast(a, u8)", "cast(a, i64)"]
ON_FLOATS = [
    *ON_NUMBERS,
    *("arctan2(a, b)", "arcsinh(a)", "arccos(a)", "tan(a)", "cosh(a)", "cast(a, u64)"),
    *(f"cast(a, i8, {mode})" for mode in ("rint", "round", "floor", "ceil", "trunc")),
]
ALL_HEADERS = NARROW.replace("2 // 4", "2 // 4 % 5")
EDGES = {
    "f32": [0.0, -0.0, 1, -2.5, 0.5, 7, 3e38, -np.inf, np.nan],
    "i8": [0, 1, -1, 3, 8, -128, 127],
    "i64": [0, 1, -1, 3, 63, 64, -(2**63), 2**63 - 1],
    "u32": [0, 1, 3, 32, 2**32 - 1],
    "u64": [0, 1, 3, 64, 2**63, 2**64 - 1],
}


def test_each_step_gives_what_eval_does_on_edge_values(spec_file, tmp_path):
    functions, expected = [], []
    for name, edges in EDGES.items():
        steps = ON_FLOATS if name == "f32" else ON_INTEGERS
        outputs = (f"z = {step}\noutput y{at}: (z.dtype)[] = z\n" for at, step in enumerate(steps))
        spec = f"op t {{ attr a: {name} = 1, b: {name} = 1\n{''.join(outputs)} }}"
        nodes = [port.value for port in Spec(spec_file(spec)).check()[0].program.ports]
        dtype = nodes[0].dtype
        values = np.array(edges, dtype.carrier)
        loops = (f"for (auto {x} : Read<{cpp.scalar(dtype)}>(bytes))" for x in "ab")
        writes = (f"Write<{cpp.scalar(x.dtype)}>({host_scalars.spell(x, str)});" for x in nodes)
        functions.append(
            f"bytes = {{{', '.join(map(str, values.tobytes()))}}};"
            f"{' '.join(loops)} {{ {' '.join(writes)} }}"
        )
        for a, b in itertools.product(values.tolist(), repeat=2):
            results = interpret(nodes, Bindings({}, {"a": a, "b": b}))
            expected += [(f"{x} of {a}, {b}", y) for x, y in zip(steps, results, strict=True)]
    (tmp_path / "steps.cpp").write_text(f"""#include <cstdio>
        #include <vector>
        #include "opdsl_sizes.h"
        #include "opdsl_rounding.h"
        using namespace opdsl;
        template <typename T> std::vector<T> Read(const std::vector<uint8_t>& bytes)
        {{ return {{(const T*)bytes.data(), (const T*)(bytes.data() + bytes.size())}}; }}
        template <typename T> void Write(T x)
        {{ x = x == x ? x : std::numeric_limits<T>::quiet_NaN(); fwrite(&x, sizeof x, 1, stdout); }}
        int main() {{ std::vector<uint8_t> bytes; {" ".join(functions)} }}""")
    project = opdsl.emit_spec(opdsl.SpecText(ALL_HEADERS), tmp_path / "project").folder
    folders = [f"-I{project / side}" for side in ("op_host", "op_kernel")]
    flags = ["-std=c++11", "-fsanitize=undefined", "-fno-sanitize-recover", *folders]
    subprocess.run(["g++", *flags, "steps.cpp"], cwd=tmp_path, check=True)
    written = io.BytesIO(subprocess.check_output([tmp_path / "a.out"]))
    assert [what for what, x in expected if written.read(x.nbytes) != x.tobytes()] == []


def only_variant(body, folder):
    spec = f"op t {{\n dim M = 4, K = 6\n attr e: f32 = 1\n input x: f32[M, K]\n {body}\n}}"
    (variant,) = opdsl.emit_spec(opdsl.SpecText(spec), folder).variants
    return variant


def test_a_scalar_whose_text_would_double_each_step_is_left_to_the_kernel(tmp_path):
    squares = "z = e\n" + "z = z * z\n" * 60
    variant = only_variant(squares + 'require z > 0, "low"\n output y: f32[M, K] = x * z', tmp_path)
    assert variant.tier == "fused" and "does not test" in variant.reason


def test_a_reshape_of_nothing_gets_a_kernel(tmp_path):
    body = "output y: f32[] = sum(spaced(x[:, :0], step = 2)[:0])"
    assert only_variant(body, tmp_path).tier == "fused"
