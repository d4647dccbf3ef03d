"""Sizes of any magnitude get a tiling or a refusal, and never overflow on the way to either."""

import itertools
import random
import re

import pytest

import opdsl
from opdsl import OpdslError, SpecText
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.ir.program import variants_of
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target
from opdsl.project.plan import plan_project


def last_tile(variant, target):
    """C++ that finds what each hole's last tile copies, and prints where its stores end."""
    lines = []
    for hole in compiled(variant.program, target).steps if target.tier == "skeleton" else ():
        lines += [
            f"{{ using namespace for_{hole.writes[0].name};",
            "const Schedule<kLoops> all(Loops(t), t.stages[kStage].size);",
            "const auto tile = all.At(all.Jobs() - 1, all.Steps() - 1);",
            *(f"End({name}Box(t, tile));" for name in hole.loads),
            *(f"Show(End({name}Box(t, tile)));" for name in hole.stores),
            "}",
        ]
    return "\n".join(lines)


def host_of(spec, folder, build, tier, arch="2201", **settings):
    """The first variant's plan, and its sanitised host as a function of many settings.

    Each answer is a refusal, or the cores and then the end in bytes of each last store.
    """
    opdsl.emit_spec(spec, folder, settings=settings, tier=tier, arch=arch)
    loaded = Spec(spec)
    programs = variants_of(case for _, case in select([loaded], settings, []))
    plan = plan_project(loaded, programs, Target.named(arch, "direct", 9, tier))
    variant = plan.variants[0]
    fields = {dim: f"dim_{dim}" for dim in plan.dims} | variant.attr_fields
    source = f"""#include <cstdio>
        #include <cstdlib>
        #include "tiling/platform/platform_ascendc.h"
        #include "op_host/{plan.stem}_plan.h"
        using namespace opdsl;
        using namespace {plan.stem};
        using namespace {variant.name};
        void Show(long long number) {{ std::printf("%lld ", number); }}
        template <typename T> void Read(char*& text, T& field) {{
            field = std::is_floating_point_v<T> ? T(std::strtod(text, &text))
                                                : T(std::strtoull(text, &text, 10));
        }}
        template <typename Box> int64_t End(const Box& box) {{
            return box.Rows() ? box.GlobalOffset(box.Rows() - 1) + box.RowBytes() : 0;
        }}
        int main(int, char** request) {{
            using platform_ascendc::PlatformAscendCManager;
            const Chip chip = {{48, 192 << 10, PlatformAscendCManager::GetInstance()}};
            while (*++request) {{
                Tiling t{{}};
                {"".join(f"Read(*request, t.{field});" for field in fields.values())}
                const std::string failure = Plan(t, chip);
                if (failure.empty()) {{ Show(t.cores); {last_tile(variant, plan.target)} }}
                std::printf("|%s\\n", failure.c_str());
            }}
        }}"""
    run = build(source, folder, arch=arch, sanitised=True)

    def ask(*requests):
        done = run(*(" ".join(str(each[name]) for name in fields) for each in requests))
        assert done.passed, done.messages
        answers = [line.split("|", 1) for line in done.output.splitlines()]
        assert len(answers) == len(requests)
        return [failure or list(map(int, numbers.split())) for numbers, failure in answers]

    return variant, ask


@pytest.fixture
def host(tmp_path, build):
    def of(text, tier):
        variant, ask = host_of(SpecText(text), tmp_path, build, tier)
        assert variant.kernel.tier == tier
        return ask

    return of


def any_size(draw):
    return draw.choice([1, 2 ** draw.randint(0, 20), 2 ** draw.randint(0, 47)]) + draw.randint(
        -1, 1
    )


ROWS = "op t { dim M = 4, K = 8; input x: f16[M, K]; output y: f16[M, K] = %s }"


@pytest.mark.parametrize(
    ("tier", "body"),
    [
        ("library", "cast(softmax(cast(x, f32)), f16)"),
        ("library", "cast(cumsum(cast(x, f32), 0), f16)"),
        ("fused", "x - max(x, -1, keepdims = true)"),
        ("skeleton", "x - max(x, 0, keepdims = true)"),
    ],
)
def test_any_shape_is_tiled_to_its_last_byte_or_refused(tier, body, host):
    draw = random.Random(0)
    shapes = [(any_size(draw), any_size(draw)) for _ in range(300)]
    shapes += itertools.product([-(2**63), 0, 1, 2**31, 2**32, 2**46, 2**63 - 1], repeat=2)
    answers = host(ROWS % body, tier)(*({"M": m, "K": k} for m, k in shapes))
    for (m, k), answer in zip(shapes, answers, strict=True):
        if not (0 <= m <= 2**46 and 0 <= k <= 2**46):
            assert answer.endswith("not from 0 to 2^46")
        elif m * k == 0 and tier == "skeleton":
            assert "would be empty" in answer
        elif max(m, 1) * max(k, 1) > 2**46:
            assert answer == "`x` has more than 2^46 elements"
        elif k == 0 and body.startswith("x - max"):
            assert "`max`" in answer
        elif answer == "the shape needs more than 2^31 tiles":
            assert m * k > 2**31 * 2040
        else:
            assert 1 <= answer[0] <= 48, (m, k, answer)
            assert answer[1:] == [m * k * 2] * (tier == "skeleton"), (m, k)


POSITIONS = """op t { dim M = 4, K = 8, R = 2; input x: f32[K]
  output y: i32[M, K] = cast(arange(M)[:, none] * K + arange(K), i32) + cast(x, i32) }"""
PRODUCT = """op t { dim M = 16, N = 16, K = 16; input a: f16[M, K]; input b: f16[K, N]
  output c: f32[M, N] = matmul(a, b, acc = f32) }"""


def test_the_fused_host_refuses_positions_past_32_bits(host):
    fits, past = host(POSITIONS, "fused")(
        *({"M": m, "K": 2**15, "R": 1} for m in (2**16 - 2, 2**16 + 1))
    )
    assert fits == [48]
    assert re.fullmatch(r"the kernel counts positions in 32 bits, and these may reach \d+", past)


def test_the_host_refuses_a_product_past_matmuls_32_bits(host):
    small = {"M": 16, "N": 16, "K": 16}
    ask = host(PRODUCT, "library")
    for dim in small:
        (cores,), past = ask(small | {dim: 2**30}, small | {dim: 2**31 - 1})
        assert 1 <= cores <= 24
        assert past == f"Matmul takes sizes up to 2^30, not {2**31 - 1}"


def test_a_requirement_cannot_pass_by_overflow_or_divide_by_zero(host):
    ask = host(
        """op t { dim A = 1, B = 1, C = 1; attr n: i64 = 0, d: i64 = 1, u: u64 = 0, want: i64 = 0
          require A * B // C < 100, "too large"
          require n // d + n % d == want, "signed"
          require u // 3 < 2**63 and u % 3 == 0 and u // cast(0, u64) == 0, "unsigned"
          output y: f32[8] = 1 }""",
        "skeleton",
    )
    plain = {"A": 1, "B": 1, "C": 1, "n": 0, "d": 1, "u": 0, "want": 0}
    lowest = -(2**63)
    changes = [
        ({"A": 2**32, "B": 2**32}, "A * B is too large for a kernel's 64-bit sizes"),
        ({"A": 2**27, "B": 2**23, "C": 2**46}, [1, 32]),
        ({"C": 0}, "the divisor C is not positive"),
        ({"n": 7, "d": 0}, [1, 32]),
        ({"n": lowest, "d": -1, "want": lowest}, [1, 32]),
        ({"n": lowest, "d": 3, "want": lowest // 3 + lowest % 3}, [1, 32]),
        ({"n": 7, "d": -2, "want": 7 // -2 + 7 % -2}, [1, 32]),
        ({"n": 7, "d": 2}, "signed"),
        ({"u": 2**64 - 1}, [1, 32]),
        ({"u": 2**64 - 2}, "unsigned"),
    ]
    assert ask(*(plain | change for change, _ in changes)) == [answer for _, answer in changes]


@pytest.mark.parametrize(
    ("spec", "settings", "message", "place"),
    [
        (ROWS % "x", {"M": 2**24, "K": 2**23}, "`x` has more than 2^46 elements", "x"),
        ("op t { input x: i8[2**47]; output y: i8[1] = 1 }", {}, "`x` has more than 2^46", "x"),
        (POSITIONS, {"R": 2**46 + 1}, "R is more than 2^46", "x"),
        (POSITIONS, {"M": 2**16, "K": 2**15}, "the kernel counts positions in 32 bits", "y"),
        (PRODUCT, {"N": 2**31}, f"Matmul takes sizes up to 2^30, not {2**31}", "b"),
        (
            'op t { dim A = 2**20; require A**4 > 0, "no"; output y: i8[1] = 1 }',
            {},
            "A * A * A * A is too large",
            "A**4",
        ),
        (
            'op t { dim A = 1; require A < 2**70, "no"; output y: i8[1] = 1 }',
            {},
            f"{2**70} is too large",
            "A < 2**70",
        ),
        (
            """op t { dim N = 2**25; input x: f32[N]
              output y: f32[N] = sum(x[:, none] * x[none, :], -1) }""",
            {},
            "the kernel would walk more than 2^46 elements",
            "x",
        ),
    ],
)
def test_emit_refuses_a_case_that_the_host_would(spec, settings, message, place, tmp_path):
    with pytest.raises(OpdslError) as refusal:
        opdsl.emit_spec(SpecText(spec), tmp_path / "out", settings=settings)
    (diagnostic,) = refusal.value.diagnostics
    assert diagnostic.message.startswith(message)
    assert diagnostic.span.text.startswith(place)
    assert not (tmp_path / "out").exists()
