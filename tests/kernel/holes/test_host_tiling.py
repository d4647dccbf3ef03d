"""Host tiling, compiled alone and swept over shapes, core counts and buffer sizes."""

import json
import random

import pytest

import opdsl
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.ir.program import variants_of
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target
from opdsl.project.plan import plan_project

KIB = 1024


def stage_report(stage):
    lines = [
        f"using namespace for_{stage.writes[0].name};",
        "const Schedule<kLoops> schedule(Loops(t), t.stages[kStage].size);",
        'std::cout << "{\\"jobs\\": " << schedule.Jobs();',
        'std::cout << ", \\"steps\\": " << schedule.Steps();',
        'std::cout << ", \\"ub\\": " << UbBytes(t, t.stages[kStage], schedule.Widest());',
    ]
    for name in stage.boxes:
        due = f"{name}IsDue(tile)" if stage.walked("streamed") else "true"
        covered = f"""Covered(schedule, [&](auto tile) {{ return {name}Box(t, tile); }},
                              [](auto tile) {{ return {due if name in stage.stores else 0}; }})"""
        lines.append(f'std::cout << ", \\"{name}\\": " << {covered};')
    return "{" + "\n".join(lines) + 'std::cout << "}, "; }'


def stage_reports(variant, target):
    return " ".join(map(stage_report, compiled(variant.program, target).steps))


@pytest.fixture
def tiler(tmp_path, build):
    """A function from (settings, cores, buffer bytes) to an error, or the cores and the stages."""

    def for_spec(spec, **settings):
        opdsl.emit_spec(spec, folder := tmp_path / "project", settings=settings, tier="skeleton")
        loaded = Spec(spec)
        programs = variants_of(case for _, case in select([loaded], settings, []))
        plan = plan_project(loaded, programs, Target.named("2201", "direct", 9, "skeleton"))
        fields = [f"dim_{dim}" for dim in plan.dims] + list(plan.attr_types)
        branches = [
            f"""if (key == {variant.key}) {{
                using namespace {variant.name};
                const std::string failure = Plan(t, chip);
                std::cout << "[" << std::quoted(failure) << ", " << t.cores << ", [";
                if (failure.empty()) {{ {stage_reports(variant, plan.target)} }}
                std::cout << "0]]\\n";
            }}"""
            for variant in plan.variants
        ]
        source = f"""#include <fstream>
            #include <iomanip>
            #include "sweep.h"
            #include "op_host/{plan.stem}_plan.h"
            using namespace opdsl;
            using namespace {plan.stem};
            int main(int, char** argv) {{
                std::ifstream requests(argv[1]);
                Tiling t{{}}; Chip chip; int key;
                while (requests >> key >> chip.cores >> chip.ubBytes
                       {"".join(f" >> t.{field}" for field in fields)}) {{ {" ".join(branches)} }}
            }}"""
        run = build(source, folder)

        def tile(requests):
            lines = [
                [key, cores, ub_bytes, *(values[field.partition("_")[2]] for field in fields)]
                for key, values, cores, ub_bytes in requests
            ]
            text = "\n".join(" ".join(map(str, line)) for line in lines)
            (file := tmp_path / "requests").write_text(text)
            done = run(file)
            assert done.passed, done.messages
            answers = list(map(json.loads, done.output.splitlines()))
            assert len(answers) == len(requests)
            return [failure or (cores, stages[:-1]) for failure, cores, stages in answers]

        return plan, tile

    return for_spec


def drawn_dims(spec, draw):
    def size(most):
        return min(most, int(2 ** draw.uniform(0, most.bit_length())))

    if spec == "matmul":
        return {"B": size(3), "M": size(300), "N": size(300), "K": size(9000)}
    m, k = draw.choice([(size(3000), size(100)), (size(6), size(60000)), (size(300), size(900))])
    if spec == "tinsert":
        row, col = draw.randrange(m), draw.randrange(k)
        inner = {"rows": draw.randint(1, m - row), "cols": draw.randint(1, k - col)}
        return {"dst_rows": m, "dst_cols": k, "row": row, "col": col, **inner}
    return {"M": m, "K": k, "N": k, "ori_M": draw.randint(1, m), "ori_K": draw.randint(1, k)}


@pytest.mark.parametrize(
    "spec",
    [
        "adjust_softmax_res",
        "cumsum",
        "log_softmax",
        "matmul",
        "softmax",
        "softmax_flash_v2",
        "softmax_online",
        pytest.param("tinsert", marks=pytest.mark.sweep),
    ],
)
def test_every_byte_is_covered_once_and_the_buffers_fit(spec, tiler):
    plan, tile = tiler(spec)
    draw, loaded = random.Random(spec), Spec(spec)
    cases, requests = [], []
    for at in range(150):
        variant = plan.variants[at % len(plan.variants)]
        dims = {name: size for name, size in drawn_dims(spec, draw).items() if name in plan.dims}
        cases += loaded.instantiate([(None, {**variant.program.params, **dims})])
        chip = draw.choice([1, 2, 7, 40, 48]), draw.choice([32, 118, 192, 256]) * KIB
        requests.append((variant.key, cases[-1].settings, *chip))

    for case, (*_, most_cores, ub_bytes), answer in zip(
        cases, requests, tile(requests), strict=True
    ):
        assert not isinstance(answer, str), (case.settings, answer)
        cores, stages = answer
        assert cores == min(most_cores, max(stage["jobs"] for stage in stages))
        assert all(stage["ub"] <= min(ub_bytes, 184 * KIB) for stage in stages)
        for port in (port for port in case.program.ports if port.actual):
            covered = [stage[port.name] for stage in stages if port.name in stage]
            assert covered == [port.storage.byte_count(case.bindings)], (case.settings, port.name)


def test_large_shapes_keep_every_core_busy_and_rows_whole(tiler):
    _, tile = tiler("log_softmax", T="f32")
    shapes = [(4096, 1024), (48, 4000), (10007, 333), (100000, 8)]
    requests = [(1, {"M": m, "K": k, "ori_M": m, "ori_K": k}, 48, 192 * KIB) for m, k in shapes]
    for cores, (stage,) in tile(requests):
        assert (cores, stage["steps"]) == (48, 1)
        assert stage["jobs"] / cores >= 0.9 * -(-stage["jobs"] // cores)


def test_host_code_checks_what_the_spec_requires(tiler, spec_file):
    spec = """op guarded { dim M = 4, K = 8, step = 2; attr eps: f32 = 0.5; attr n: i32 = 1
      require K % step == 0 and not M > 100, "{M} rows of {K} will \\"not\\" do"
      require 0 < eps * 2 <= 1 or n - 1 > 5, "eps is out of range"
      input x: f32[M, K]
      extra side: u8[1] = [K]
      output y: f32[M, K] = x }"""
    _, tile = tiler(spec_file(spec))
    good = {"M": 4, "K": 512, "step": 2, "eps": 0.5, "n": 1}
    changes = [{}, {"K": 7}, {"M": 101}, {"eps": 0.75}, {"eps": 0.75, "n": 7}, {"M": 0}, {"K": -2}]
    changes.append({"M": 100, "K": 2**45})
    answers = tile([(1, good | change, 1, 192 * KIB) for change in changes])
    assert [answer if isinstance(answer, str) else "ok" for answer in answers] == [
        "ok",  # K is too large for the side file, which is no concern of the kernel
        '4 rows of 7 will "not" do',
        '101 rows of 512 will "not" do',
        "eps is out of range",
        "ok",
        "`x` would be empty: M must be at least 1",
        "K is -2, not from 0 to 2^46",
        "`x` has more than 2^46 elements",
    ]


def test_an_axis_that_must_stay_whole_is_refused_when_too_long(tiler, spec_file):
    spec = """op both { dim M = 4, K = 8
      input x: f32[M, K]
      output y: f32[M, K] = softmax(softmax(x, 0), 1) }"""
    _, tile = tiler(spec_file(spec))
    fits, too_long = tile([(1, {"M": n, "K": 20}, 8, 192 * KIB) for n in (200, 50000)])
    assert fits[1][0]["y"] == 200 * 20 * 4
    assert too_long == "the smallest tile of `y` does not fit the unified buffer: it holds all of M"
