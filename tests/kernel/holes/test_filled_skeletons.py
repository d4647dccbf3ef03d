"""A skeleton with a plain Compute filled in gives the goldens, however small the buffer.

The CPU model also checks that copies stay inside their tensors and that the buffers fit, and its
counters show that each byte of a result is stored once.
"""

import json
import random
import re
from pathlib import Path

import pytest

import opdsl
from opdsl.sim import KernelError

DEVICES = [(1, 192 * 1024), (3, 24 * 1024), (48, 192 * 1024)]


def outputs_of(case):
    """The bytes of each result, which it removes, and of its golden."""
    files = json.loads((case.folder / "manifest.json").read_text())["files"]
    pairs = []
    for file in (file for file in files if file["role"] == "output"):
        actual, golden = case.folder / file["actual"], case.folder / file["path"]
        pairs.append((actual.read_bytes(), golden.read_bytes()))
        actual.unlink()
    return pairs


@pytest.fixture
def agrees(tmp_path, spec_file, direct_program):
    def check(text, steps, shapes, devices=DEVICES, arch="2201"):
        spec = spec_file(text)
        run = direct_program(spec, *steps, arch=arch)
        for settings in shapes:
            (case,) = opdsl.eval_spec(spec, tmp_path / "case", settings=settings)
            for cores, ub_bytes in devices:
                done = run(case.folder, cores=cores, ub_bytes=ub_bytes)
                assert done.passed, (settings, cores, done.messages)
                outputs = outputs_of(case)
                assert all(actual == golden for actual, golden in outputs), (settings, cores)
                assert done.counters.bytes_written == sum(len(golden) for _, golden in outputs)

    return check


def shapes(count=6, **most):
    draw = random.Random(1)
    drawn = [{dim: draw.randint(1, limit) for dim, limit in most.items()} for _ in range(count)]
    return [dict.fromkeys(most, 1), most, *drawn]


def test_broadcast_operands_and_an_attr(agrees):
    spec = """op scale { dim M = 1, K = 1; attr by: i32 = -3
      input x: i32[M, K]; input row: i8[K]; input col: i64[M, 1]
      output y: i32[M, K] = x * by + cast(row, i32) + cast(col, i32) }"""
    step = """EACH(m, along_M) EACH(k, along_K)
      AT(y, m, k) = AT(x, m, k) * t.attr_by + AT(row, k) + AT(col, m);"""
    agrees(spec, [step], [*shapes(M=70, K=900), {"M": 9000, "K": 3}])


def test_rows_longer_than_the_buffer_take_passes(agrees):
    spec = """op centre { dim M = 1, K = 1
      input x: i32[M, K]
      output top: i32[M, 1] as lanes = max(x, -1, keepdims = true)
      output y: i32[M, K] = x * sum(x - top, -1, keepdims = true) }"""
    step = """auto state = scratch.Get<int32_t>();
      if (tile.passes != 1 && tile.passes != 3) AscendC::Trap();
      EACH(m, along_M) {
        const int64_t place = 2 * (m - tile.span[along_M].start);
        const bool isFirst = tile.pass == 0 && tile.span[along_K].start == 0;
        int32_t top = isFirst ? INT32_MIN : state(place), total = isFirst ? 0 : state(place + 1);
        const bool once = tile.passes == 1;
        if (once || tile.pass == 0) EACH(k, along_K) top = Max(top, AT(x, m, k));
        if (once || tile.pass == 1) EACH(k, along_K) total += AT(x, m, k) - top;
        if (once || tile.pass == 2) EACH(k, along_K) AT(y, m, k) = AT(x, m, k) * total;
        for (int lane = 0; lane < 8; ++lane) AT(top, m, lane) = top;
        state(place) = top, state(place + 1) = total;
      }"""
    agrees(spec, [step], shapes(M=9, K=20000) + shapes(2, M=300, K=40))


def test_matmul_of_fractal_and_transposed_operands(agrees):
    spec = """op product { dim B = 1, M = 1, N = 1, K = 1
      input a: i8[B, M, K] as NZ; input b: i8[K, N] as transposed
      output c: i32[B, M, N] as NZ(16) = matmul(a, b, acc = i32) }"""
    step = """int64_t at = 0;
      EACH(i, along_B) EACH(m, along_M) EACH(n, along_N) {
        const auto kept = scratch.Get<int32_t>()(at++);
        int32_t total = tile.span[along_K].start == 0 ? 0 : kept;
        if (m < t.dim_M && n < t.dim_N)
          EACH(k, along_K) total += AT(a, i, k / 32, m, k % 32) * AT(b, n, k);
        AT(c, i, n / 16, m, n % 16) = total, kept = total;
      }"""
    agrees(spec, [step], shapes(3, B=2, M=37, N=50, K=300))


def test_a_running_sum_carries_from_tile_to_tile(agrees):
    spec = """op running { dim M = 1, N = 1
      input x: i32[M, N]
      output y: i32[M, N] = cumsum(x, 0)
      output last: i32[N] = y[-1] }"""
    step = """EACH(n, along_N) {
        const auto kept = scratch.Get<int32_t>()(n - tile.span[along_N].start);
        int32_t total = tile.span[along_M].start == 0 ? 0 : kept;
        EACH(m, along_M) AT(y, m, n) = total += AT(x, m, n);
        AT(last, n) = total, kept = total;
      }"""
    agrees(spec, [step], shapes(M=5000, N=21))


def test_a_valid_region_at_an_offset_and_a_second_stage(agrees):
    spec = """op place { dim M = 1, K = 1, top = 1, left = 1
      input x: i16[M, K] as within([M + 5, K + 9], at = [2, 7], drawn = true)
      output y: i16[M, K] as within([M + top + 3, K + left], at = [top, left], fill = 9) = x
      output corner: i16[] = x[-1, -1] }"""
    place = """EACH(r, 0) EACH(c, 1) {
        const int64_t m = r - t.dim_top, k = c - t.dim_left;
        AT(y, r, c) = 0 <= m && m < t.dim_M && 0 <= k ? AT(x, m + 2, k + 7) : 9;
      }"""
    corner = "AT(corner, 0) = AT(x, t.dim_M + 1, t.dim_K + 6);"
    agrees(spec, [place, corner], shapes(M=60, K=400, top=40, left=300))


def test_slices_of_one_input_are_separate_streams(agrees):
    spec = """op halves { dim M = 1, H = 1
      input x: i32[M, 2 * H]
      output y: i32[M, 2 * H] = concat([-x[:, H:], x[:, :H]], axis = 1) }"""
    step = """EACH(m, along_M) EACH(k, along_H)
      AT(y, m, k) = k < t.dim_H ? -AT(x, m, k + t.dim_H) : AT(x_2, m, k - t.dim_H);"""
    agrees(spec, [step], shapes(M=20, H=3000))


def test_a_layout_of_the_users_own(agrees):
    spec = """fn paired(x) = transpose(reshape(x, [x.shape[0], x.shape[1] / 2, 2]), [1, 0, 2])
    op pairs { dim M = 1, K = 2
      input x: u8[M, K] as paired
      output y: u8[K, M] = transposed(x) }"""
    step = "EACH(k, along_K) EACH(m, along_M) AT(y, k, m) = AT(x, k / 2, m, k % 2);"
    agrees(spec, [step], [s | {"K": 2 * s["K"]} for s in shapes(M=200, K=40)])


def test_elements_below_a_byte_go_by_the_byte(agrees):
    spec = """op positive { dim M = 1, K = 1
      input x: i4[M, K]
      output y: bool[M, K] as bits = x > 0 }"""
    step = """EACH(m, along_M) EACH(k, along_K) {
        const int nibble = AT(x, m, k / 2) >> k % 2 * 4 & 15;
        AT(y, m, k / 8) = (k % 8 ? AT(y, m, k / 8) : 0) | (0 < nibble && nibble < 8) << k % 8;
      }"""
    agrees(spec, [step], shapes(M=9, K=30001))


def test_an_empty_loop_has_one_empty_tile(agrees):
    spec = """op part { dim M = 1, K = 9, n = 0
      input x: i32[M, K]
      output y: i32[M] = sum(x[:, :n], -1, acc = i32) }"""
    step = """EACH(m, along_M) {
        int32_t total = 0;
        EACH(k, along_n) total += AT(x, m, k);
        AT(y, m) = total;
      }"""
    agrees(spec, [step], [{"M": 20, "n": 0}, {"M": 20, "n": 9}])


def test_a_gather_sees_every_tile_of_its_table(agrees):
    spec = """op lookup { dim V = 1, D = 1, N = 1
      input table: i32[V, D]; input at: i32[N] ~ integers(0, V)
      output y: i32[N, D] = table[at] }"""
    step = """int64_t place = 0;
      EACH(n, along_N) EACH(d, along_D) {
        const auto kept = scratch.Get<int32_t>()(place++);
        if (tile.span[along_V].start == 0) kept = 0;
        const int64_t row = AT(at, n) - tile.span[along_V].start;
        if (0 <= row && row < tile.span[along_V].count) kept = AT(table, AT(at, n), d);
        AT(y, n, d) = kept;
      }"""
    agrees(spec, [step], shapes(3, V=3000, D=20, N=50))


def test_a_reshape_splits_a_loop_in_two(agrees):
    spec = """op groups { dim M = 1, G = 1, K = 3 * G
      input x: i32[M, K]
      groups = reshape(x, [M, G, K / G])
      output y: i32[M, K] = reshape(groups * groups[..., :1], [M, K]) }"""
    step = """const int64_t size = t.dim_K / t.dim_G;
      EACH(m, along_M) EACH(g, along_G) EACH(k, along_G_K)
        AT(y, m, g * size + k) = AT(x_2, m, g * size + k) * AT(x, m, g * size);"""
    sizes = [
        s | {"K": s["G"] * s["K"]} for s in shapes(3, M=4, G=900, K=9) + shapes(2, G=3, K=9000)
    ]
    agrees(spec, [step], sizes)


def test_strided_and_reversed_slices(agrees):
    spec = """op strided { dim M = 1, K = 1
      input x: i32[M, 3 * K] as NZ
      output y: i32[M, K] = x[::-1, 2::3] }"""
    step = """EACH(m, along_M) EACH(k, along_K)
      AT(y, m, k) = AT(x, (3 * k + 2) / 8, t.dim_M - 1 - m, (3 * k + 2) % 8);"""
    agrees(spec, [step], shapes(M=50, K=700))


def test_a_reduction_inside_a_reduction(agrees):
    spec = """op best { dim M = 1, N = 1, K = 1
      input a: i32[M, K]; input b: i32[K, N]
      output y: i32[M] = max(a @ b, -1) }"""
    step = """static thread_local std::map<int64_t, int32_t> best, totals;
      int64_t at = 0;
      EACH(m, along_M) EACH(n, along_N) {
        int32_t& total = totals[at++];
        if (tile.span[along_K].start == 0) total = 0;
        EACH(k, along_K) total += AT(a, m, k) * AT(b, k, n);
        if (tile.span[along_K].last) AT(y, m) = best[m] = n ? Max(best[m], total) : total;
      }"""
    agrees(spec, [step], shapes(3, M=5, N=90, K=3000))


def test_more_tensors_than_queues_and_an_update_in_place(agrees):
    names = [f"x{i}" for i in range(10)]
    inputs = "; ".join(f"input {name}: i16[N]" for name in names)
    spec = f"op many {{ dim N = 1; {inputs}; output y: i16[N] updates x0 = {' + '.join(names)} }}"
    step = f"EACH(n, along_N) AT(y, n) = {' + '.join(f'AT({name}, n)' for name in names)};"
    agrees(spec, [step], shapes(3, N=9000))


def test_an_update_that_other_tiles_read_gets_its_own_memory(agrees):
    spec = """op shift { dim N = 2
      input x: i32[N]
      output y: i32[N] updates x = concat([x[:1], x[:-1]]) }"""
    step = "EACH(n, along_N) AT(y, n) = n ? AT(x_2, n - 1) : AT(x, 0);"
    agrees(spec, [step], [{"N": 2}, {"N": 5000}])


ADD_ONE = "op add_one { dim M = 1, K = 8; input x: i32[M, K]; output y: i32[M, K] = x + 1 }"
ADD_ONE_STEP = "EACH(m, along_M) EACH(k, along_K) AT(y, m, k) = AT(x, m, k) + 1;"


def test_a_chip_without_byte_copies_takes_whole_blocks(agrees):
    whole_blocks = [s | {"K": 8 * s["K"]} for s in shapes(M=30, K=700)]
    agrees(ADD_ONE, [ADD_ONE_STEP], whole_blocks, arch="2002")


def test_a_chip_without_byte_copies_refuses_ragged_rows(tmp_path, spec_file, direct_program):
    run = direct_program(spec := spec_file(ADD_ONE), ADD_ONE_STEP, arch="2002")
    opdsl.eval_spec(spec, tmp_path / "case", settings={"K": 9})
    done = run(tmp_path / "case")
    assert not done.passed
    assert "2002 copies whole blocks of 32 bytes, but a row of `y` is 36 bytes" in done.messages


def test_an_unfilled_skeleton_does_not_compile_for_a_chip_without_trap(spec_file, direct_program):
    with pytest.raises(KernelError, match="Compute is not filled in"):
        direct_program(spec_file(ADD_ONE), arch="3002")


def test_an_unfilled_skeleton_fails_and_writes_nothing(tmp_path, spec_file, direct_program):
    run = direct_program(spec := spec_file(ADD_ONE))
    opdsl.eval_spec(spec, tmp_path / "case")
    done = run(tmp_path / "case")
    assert not done.passed
    assert "[trap]" in done.messages
    assert not (tmp_path / "case/output/output.bin").exists()


def test_main_names_what_is_wrong_with_a_case(tmp_path, spec_file, direct_program):
    spec = spec_file("""op copy { param T: i32 | i8; dim N = 8; attr by: i8 = 1, scale: f32 = 1
      input x: T[N]; output y: T[N] = x }""")
    run = direct_program(spec, "")
    assert f"cannot read {tmp_path / 'manifest.json'}" in run(tmp_path).messages
    opdsl.eval_spec(spec, case := tmp_path / "case", settings={"T": "i8"})
    assert "no variant for these params" in run(case).messages
    opdsl.eval_spec(spec, case)
    (case / "input/input_x.bin").write_bytes(b"short")
    assert "input_x.bin has 5 bytes, not 32" in run(case).messages
    manifest = json.loads((case / "manifest.json").read_text())
    for name, value in [("N", 2**63), ("N", 1.5), ("by", 128), ("by", -129), ("scale", "big")]:
        changed = manifest | {"settings": manifest["settings"] | {name: value}}
        (case / "manifest.json").write_text(json.dumps(changed, indent="\t"))
        assert f"the tiling data cannot hold {name} = {value}" in run(case).messages


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.sweep] * ("/" in name))
        for name in opdsl.list_specs()
        if "cann_bench/" not in name
    ],
)
def test_every_stock_spec_has_a_skeleton(name, tmp_path):
    project = opdsl.emit_spec(name, tmp_path, tier="skeleton")
    kernels = [tmp_path / f"op_kernel/{variant.name}.h" for variant in project.variants]
    assert kernels
    assert all("// TODO: compute" in kernel.read_text() for kernel in kernels)


# Those with the layouts, stages and dtypes that the tests above lack.
@pytest.mark.parametrize(
    "name",
    [
        *("adjust_softmax_res", "conv2d", "gather", "mha", "mx_matmul", "softmax"),
        *("ports/dk_mmad_with_sparse", "ports/dk_transdata", "ports/pto_tcmp"),
    ],
)
def test_a_stock_skeleton_stores_each_result_of_its_cases_once(name, tmp_path, direct_program):
    run = direct_program(name, *["MARK_OUTPUTS"] * 4)
    cases = opdsl.eval_spec(name, tmp_path / "cases", zeros=True)
    done = run(*(case.folder for case in cases))
    assert done.passed, done.messages
    results = [list(case.folder.rglob("output*.bin")) for case in cases]
    assert all(results)
    stored = b"".join(file.read_bytes() for files in results for file in files)
    assert stored == b"Z" * done.counters.bytes_written


def test_the_manuals_recipe_reads_only_the_rows_that_it_needs(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/skeletons.md").read_text()
    spec, diff = re.search(r"(?s)```op\n(op rows .*?)```.*?```diff\n(.*?)```", manual).groups()
    project = opdsl.emit_spec(opdsl.SpecText(spec), tmp_path / "kernel", tier="skeleton").folder
    for name, *lines in (hunk.splitlines(True) for hunk in diff.split("--- ")[1:]):
        old, new = ("".join(x[1:] for x in lines if x[0] == sign) for sign in "-+")
        path = project / name.strip()
        path.write_text(path.read_text().replace(old, new))
    for sizes in ({}, {"cores": 2, "ub_bytes": 2048}):
        report = opdsl.run_spec(opdsl.SpecText(spec), tmp_path, **sizes)
        assert report, str(report)
        assert sizes or report.cases[0].counters.bytes_read == 20 * (70 * 4 + 4)
