"""The timeline against the vendor's published rates, and `opdsl run --profile`."""

import itertools
import json

import pytest

import opdsl
from opdsl.sim.timeline import Pipe

CYCLES = 1850  # in a microsecond, on 2201
VECTOR, LOADS, CUBE = Pipe("vector", "V"), Pipe("vector", "MTE2"), Pipe("cube", "M")


@pytest.fixture
def timed(built):
    def run(name, arithmetic=False, **options):
        arguments = [f"{key}={value}" for key, value in options.items()]
        program = built("timed.asc", "2201")
        outcome = program.execute(name, *arguments, profile=True, arithmetic=arithmetic)
        assert outcome.passed, outcome.messages
        return outcome.timeline

    return run


def busy(timeline, pipe):
    return timeline.pipes[pipe] * timeline.microseconds


@pytest.mark.parametrize(("other", "measured"), [(0x10100, 47.8), (0x10000, 83.3)])
def test_sources_in_one_group_of_banks_take_turns(timed, other, measured):
    timeline = timed("adding", other=other)
    assert busy(timeline, VECTOR) == pytest.approx(measured, rel=0.03)
    assert timeline.bound == "the vector unit"


def test_cores_share_the_memory(timed):
    timeline = timed("streaming", blocks=48, tiles=100)
    assert 48 * 100 * 16384 / timeline.microseconds == pytest.approx(1.49e6, rel=0.12)
    assert timeline.bound == "global memory"


def test_l2_serves_what_is_read_again_unless_it_is_bypassed(timed):
    once, again, bypassed = (
        timed("streaming", blocks=48, tiles=50, **options).microseconds
        for options in ({}, {"rounds": 5}, {"rounds": 5, "bypass": 1})
    )
    assert 4 * 48 * 50 * 16384 / (again - once) == pytest.approx(5.2e6, rel=0.2)
    assert bypassed > 4.4 * once


def test_a_second_buffer_hides_the_loads(timed):
    single, double = (timed("streaming", tiles=100, steps=4, buffers=n) for n in (1, 2))
    assert busy(single, VECTOR) == pytest.approx(400 * (2 * 64 + 31) / CYCLES, rel=0.06)
    assert single.pipes[VECTOR] + single.pipes[LOADS] < 1
    assert double.pipes[VECTOR] + double.pipes[LOADS] > 1.6


def test_a_barrier_and_a_full_chip_make_cores_wait(timed):
    apart, meeting = (timed("relay", blocks=3, meets=meets).microseconds for meets in (0, 1))
    assert meeting / apart == pytest.approx(3, rel=0.06)
    assert timed("relay", blocks=49).microseconds / apart == pytest.approx(2, rel=0.06)
    assert timed("relay", blocks=3, launches=2).microseconds == pytest.approx(2 * apart)


def test_a_wait_for_a_block_that_needs_the_core_gives_no_estimate(timed, built):
    assert timed("relay", blocks=48, flags=1).microseconds > 500 * 64 / CYCLES
    outcome = built("timed.asc", "2201").execute(
        "relay", "blocks=49", "flags=1", profile=True, arithmetic=False
    )
    assert not outcome.passed and outcome.timeline is None
    assert "wait for each other in a circle" in outcome.messages
    assert "without --no-arithmetic" in outcome.messages


def test_a_sort_of_integers_is_timed_without_arithmetic(workdir):
    """Its keys and offsets pass through floats."""
    assert opdsl.run_spec("top_k", "out", cases="i64", profile=True, arithmetic=False)


@pytest.mark.sweep
def test_a_list_of_outputs_is_timed_although_the_case_has_no_goldens(workdir):
    spec, shapes = "cann_bench/foreach_addcdiv_scalar", {"shapes": [[9, 21], [40]]}
    assert opdsl.run_spec(spec, "out", settings=shapes, profile=True, arithmetic=False)


def test_arithmetic_changes_no_time(timed):
    options = dict(blocks=3, tiles=5, steps=2)
    assert timed("streaming", arithmetic=True, **options) == timed("streaming", **options)


def test_register_level_code_compiles_but_does_not_run(built):
    outcome = built("timed.asc", "2201").execute("registers")
    assert not outcome.passed and "register-level code [unsupported]" in outcome.messages
    assert "__simd_vf__ inline void OnRegisters" in outcome.messages


def test_a_profiled_run_verifies_and_writes_a_trace(cli, workdir):
    output = cli("run add -o out -D T=f32 --profile").output
    assert "estimated" in output and "passed" in output
    (trace,) = workdir.glob("out/**/actual/timeline.json")
    steps = [each for each in json.loads(trace.read_text())["traceEvents"] if each["ph"] == "X"]
    assert "Add" in {each["name"] for each in steps}
    for _, lane in itertools.groupby(
        sorted(steps, key=lambda x: (x["tid"], x["ts"])), lambda x: x["tid"]
    ):
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-9 for a, b in itertools.pairwise(lane))
    cli("run add -o out -D T=f32")
    assert not trace.exists()


def test_a_product_is_timed_without_its_arithmetic(workdir):
    inputs = "input a: f16[2048, 2048]; input b: f16[2048, 1536]"
    text = f"op mm {{ {inputs}; output c: f32[...] = matmul(a, b, f32) }}"
    report = opdsl.run_spec(opdsl.SpecText(text), "out", profile=True, arithmetic=False)
    (run,) = report.cases
    least = 2048 * 2048 * 1536 / 4096 / 24 / CYCLES
    assert least <= busy(run.timeline, CUBE) < 1.6 * least
    assert run.verdict is None and "none verified" in report.summary
    assert not list(workdir.glob("out/**/*.bin"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--no-arithmetic", "needs --profile"), ("--profile --arch 2002", "no timeline for 2002")],
)
def test_what_cannot_be_timed(cli, workdir, flags, words):
    assert words in cli(f"run add -o out {flags}", status=2).output
    assert not list(workdir.glob("out/*"))
