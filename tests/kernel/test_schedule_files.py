"""Schedules that a file pins, that a search finds, and that a project records."""

import json
from dataclasses import replace
from pathlib import Path

import compositions
import interpreted
import pytest

import opdsl
from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.kernel import search
from opdsl.kernel.loops.nest import Stage
from opdsl.kernel.pinning import pinned
from opdsl.kernel.pipeline import compiled, rescheduled
from opdsl.kernel.schedule.choosing import every_schedule
from opdsl.kernel.schedule.reading import read_schedules
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile.printer import print_tiles
from opdsl.support.errors import Source

CENTRE = """op centre {
  dim M = 40, K = 100
  input x: f32[M, K] ~ normal(0, 1)
  input w: f32[K] ~ uniform(1, 2)
  gain = sqrt(w) * w + 1
  output y: f32[M, K] = (x - max(x, 1, keepdims = true)) * gain
}"""
HEAD = "kernel variant_default\nstage 0 writes y {\n"
LOOPS = "jobs over #M; inner loops over #K"
WALK = f"{LOOPS}; tile rows along #M; tile columns along #K"
# Every dim is taken to be large for the usual schedule, which puts a tile's rows along `B`.
NARROW = """op narrow {
  dim A = 8, B = 2, K = 64
  input x: f32[A, B, K] ~ normal(0, 1)
  input a: f32[A, 1, K] ~ normal(0, 1)
  input b: f32[B, 1] ~ normal(0, 1)
  output y: f32[A, B, K] = exp(x) * a + b
}"""
LARGE = {"A": 20_000, "B": 1}


def block(lines):
    return HEAD + lines.replace("; ", "\n") + "\n}\n"


@pytest.fixture
def files(workdir):
    Path("centre.op").write_text(CENTRE)
    Path("narrow.op").write_text(NARROW)


def shown(spec, text=None, level="schedule", **options):
    Path("pins.txt").write_text(text or "")
    return opdsl.describe_kernel(spec, level, schedule=text and "pins.txt", **options)


def variant_file():
    return Path("out/op_kernel/variant_default.h")


def recorded():
    return json.loads(Path("out/.opdsl-emit.json").read_text())["schedules"]["variant_default"]


@pytest.mark.parametrize(
    "spec",
    ["centre.op", *(pytest.param(x, marks=pytest.mark.sweep) for x in ("softmax", "matmul"))],
)
def test_what_is_printed_reads_back_to_the_same_kernel(files, spec):
    options = {"settings": {"M": 32}}
    text = shown(spec, **options)
    assert shown(spec, text, "tiles", **options) == shown(spec, None, "tiles", **options)


def test_every_pin_is_printed_again_and_reaches_the_host(files):
    pins = "tile of 3 rows; tile of 64 columns; 6 cores; 2 cores to a job; single buffers"
    text = shown("centre.op", block(f"{pins}  # a remark; inputs bypass L2"))
    assert text.split("cores may share a job\n")[1].split() == [
        *f"{pins}; inputs bypass L2 }}".replace(";", "").split()
    ]
    (estimate,) = opdsl.estimate_spec("centre.op", schedule="pins.txt")
    chosen = (
        "14 jobs on 6 cores; tileRows 3, tileCols 64, teams 3, parts 2, depth 1; L2 is bypassed"
    )
    assert chosen in estimate.stages[0]


@pytest.mark.sweep
def test_the_host_follows_the_pins(files):
    shown("centre.op", block("tile of 3 rows; 6 cores; 2 cores to a job; inputs bypass L2"))
    report = opdsl.run_spec("centre.op", "out", schedule="pins.txt")
    assert report, report
    assert len(report.cases[0].counters.cores) == 6


def test_a_stored_tensor_gets_a_stage(files):
    text = shown("centre.op", "kernel variant_default\nstore gain", "loops")
    assert "workspace gain: f32[K]" in text
    assert "workspace" not in shown("centre.op", None, "loops")


@pytest.mark.sweep
def test_own_code_takes_the_place_of_the_library(files):
    text = shown("softmax", settings={"M": 32})
    assert "calls the library" in text
    own = f"{text.splitlines()[1]}\nown code in place of the library"
    assert "calls the library" not in shown("softmax", own, settings={"M": 32})


@pytest.mark.parametrize(
    ("text", "place", "reason"),
    [
        ("# nothing", "1:1", "expected `kernel`"),
        ("stage 0 writes y {\n}", "1:1", "expected `kernel`"),
        ("kernel variant_defalt", "1:1", "did you mean `variant_default`?"),
        ("kernel variant_default, form 2", "1:1", "the last form of variant_default is 0"),
        ("kernel variant_default\n  store gian", "2:3", "did you mean `gain`?"),
        ("kernel variant_default\nor else {\n}", "2:1", "must follow a stage's schedule"),
        ("kernel variant_default\nstage 1 writes y {\n}", "2:1", "last stage is 0"),
        ("kernel variant_default\nstage 0 writes z {\n}", "2:1", "stage 0 writes y"),
        (HEAD + "8 cores", "2:1", "has no `}`"),
        (block("double bufers"), "3:1", "did you mean `double buffers`?"),
        (block("single buffers; double buffers"), "4:1", "settled this already"),
        (block("0 cores"), "3:1", "the least is 1"),
        (block("49 cores"), "3:1", "2201 has 48 vector cores at most"),
        (block("2 cores; 4 cores to a job"), "4:1", "there are only 2 cores"),
        (block(f"{WALK}; 2 cores to a job"), "7:1", "cannot share these jobs"),
        (block("tile of 100 columns"), "3:1", "multiples of 8"),
        (block("tile of 2 layers"), "3:1", "has no layers"),
        (block("tile of 64 rows; tile of 1024 columns"), "4:1", "2201 has 188,416"),
        (block("jobs over #N"), "3:1", "no axis `#N`"),
        (block("jobs over #K; inner loops over #M"), "3:1", "jobs of this stage are over #M"),
        (block(f"{LOOPS}; tile rows along #K; tile columns along #K"), "5:1", "#M; no axis"),
        (block(f"{WALK}; calls the library"), "7:1", "no call of the library"),
        (block(f"{WALK}; the tiles of a line are merged"), "7:1", "does not go with"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_its_reason(files, refused, text, place, reason):
    Path("pins.txt").write_text(text)
    message = refused("emit centre.op -o out --schedule pins.txt")
    assert f"pins.txt:{place}: error: " in message
    assert reason in message
    assert not Path("out").exists()


def test_a_schedule_that_cannot_take_a_selected_case_is_refused(files):
    lines = shown("softmax", settings={"M": 32}).splitlines()
    only_the_call = "\n".join(lines[: lines.index("}") + 1])
    assert shown("softmax", only_the_call, settings={"M": 32})
    with pytest.raises(opdsl.OpdslError, match=r"pins.txt:3:1: error: .*K = 70000"):
        shown("softmax", only_the_call, settings={"M": 32, "K": 70_000})


def test_the_search_adds_a_schedule_for_a_large_case_and_the_estimate_gains(files):
    usual, searched = shown("narrow.op"), shown("narrow.op", settings=LARGE)
    assert searched.startswith(f"{usual}\nor else {{")
    assert "tile rows along #A" in searched.removeprefix(usual)
    Path("usual.txt").write_text(usual)
    (before,) = opdsl.estimate_spec("narrow.op", settings=LARGE, schedule="usual.txt")
    (after,) = opdsl.estimate_spec("narrow.op", settings=LARGE)
    assert after.microseconds < 0.5 * before.microseconds


def test_the_record_keeps_an_edited_kernel_from_changing_with_the_cases(files):
    opdsl.emit_spec("narrow.op", "out", settings=LARGE)
    searched = recorded()
    assert searched == shown("narrow.op", settings=LARGE).splitlines()[1:]
    variant_file().write_text(mine := variant_file().read_text() + "// mine\n")
    assert not opdsl.emit_spec("narrow.op", "out").written
    assert (variant_file().read_text(), recorded()) == (mine, searched)
    variant_file().unlink()
    opdsl.emit_spec("narrow.op", "out")
    assert recorded() == shown("narrow.op").splitlines()[1:] != searched


def test_an_edited_kernel_whose_record_has_no_schedules_is_not_searched(files):
    opdsl.emit_spec("narrow.op", "out")
    record = json.loads((path := Path("out/.opdsl-emit.json")).read_text())
    path.write_text(json.dumps({key: x for key, x in record.items() if key != "schedules"}))
    variant_file().write_text(variant_file().read_text() + "// mine\n")
    assert not opdsl.emit_spec("narrow.op", "out", settings=LARGE).written


def verdicts_of_every_schedule(spec, folder, settings, patch):
    """Each schedule of each stage stands alone, with its jobs in both orders."""
    (_, case), *_ = select([Spec(spec)], settings, [])
    levels = compiled(case.program, target := Target.named("2201", "direct", 9, "fused"))
    for stage in (each for each in levels.schedules if isinstance(each, Stage)):
        for at, schedule in enumerate(every_schedule(stage, target.arch)):
            jobs = len(stage.outer)
            order = schedule.order[:jobs][:: -1 if at % 2 else 1] + schedule.order[jobs:]
            alone = rescheduled(levels, stage, [replace(schedule, order=order)])
            patch.setattr(interpreted, "compiled", lambda *_, alone=alone: alone)
            try:
                for verdict, _ in interpreted.verdicts(
                    spec, folder, settings=settings, seeds=[2 * at + 1]
                ):
                    yield schedule, verdict
            except interpreted.NoTiling:
                continue


SWEPT = ["softmax", "cummin", "arg_max", "gather", "scatter", "top_k", "group_norm", "transpose"]


@pytest.mark.sweep
@pytest.mark.parametrize("spec", ["centre.op", *(f"cann_bench/{name}" for name in SWEPT)])
def test_every_schedule_gives_the_right_results(files, monkeypatch, spec):
    settings = {"M": 9, "K": 21} if spec == "centre.op" else {"T": "f32"}
    results = list(verdicts_of_every_schedule(spec, Path("cases"), settings, monkeypatch))
    assert len(results) > 1
    assert not [str(schedule) for schedule, verdict in results if not verdict.passed]


SHORT_LINES = opdsl.SpecText("""op short_lines {
  dim M = 70, K = 3
  param T: f16 | i8 | i64
  input x: T[M, K] ~ integers(-9, 9)
  input wide: T[M, 2 * K + 1] ~ integers(-9, 9)
  output y: T[M, K] = maximum(x, wide[:, 1:K + 1]) - max(x, 1, keepdims = true)
}""")


@pytest.mark.sweep
@pytest.mark.parametrize("T", ["f16", "i8", "i64"])
def test_short_lines_that_are_copied_as_one_give_the_right_results(workdir, monkeypatch, T):
    results = list(verdicts_of_every_schedule(SHORT_LINES, Path("cases"), {"T": T}, monkeypatch))
    assert any(schedule.joins_lines for schedule, _ in results)
    assert not [str(schedule) for schedule, verdict in results if not verdict.passed]


@pytest.mark.sweep
def test_empty_lines_are_not_copied_as_one(workdir, monkeypatch):
    spec = opdsl.SpecText("""op empty_lines {
      dim M = 2, K = 0
      input x: f32[M, K]
      output y: f32[M, K] = x / sum(x, 1, true)
    }""")
    assert all(
        x.passed for _, x in verdicts_of_every_schedule(spec, Path("cases"), {}, monkeypatch)
    )


@pytest.mark.sweep
def test_the_search_joins_short_lines(workdir):
    settings = {"T": "f16", "M": 60_001}
    assert "as one" in opdsl.estimate_spec(SHORT_LINES, settings=settings)[0].stages[0]
    assert opdsl.run_spec(SHORT_LINES, "out", settings=settings)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_search_may_take_is_right_and_reads_back(files, monkeypatch, seed):
    if not compositions.is_sound(text := compositions.composition(seed), Path("cases")):
        pytest.skip("this seed draws a mistaken spec")
    eager = {"_LEAST_BYTES": 0, "_NEAR_THE_LIMIT": 0, "_WORTHWHILE": 100, "_LEAST_REPEATED": 1}
    for name, value in eager.items():
        monkeypatch.setattr(search, name, value)
    ((_, case),) = select([Spec(spec := opdsl.SpecText(text))], {}, [])
    usual = compiled(case.program, target := Target.named("2201", "direct", 9))
    best = search.Search(usual, case.program, target).best([case.bindings])
    (written,) = read_schedules(Source("", f"kernel k\n{best.schedule}")).values()
    again = pinned(usual, case.program, target, written, [case.bindings.dims])
    assert print_tiles(again.tiles) == print_tiles(best.tiles)
    monkeypatch.setattr(interpreted, "compiled", lambda *_: best)
    assert all(verdict.passed for verdict, _ in interpreted.verdicts(spec, Path("cases")))


@pytest.mark.sweep
@pytest.mark.parametrize(("M", "K", "parts"), [(1, 1_048_583, 48), (200, 9001, 2)])
def test_a_row_that_stays_in_the_buffers_is_read_once(files, M, K, parts):
    lines = f"{WALK}; cores may share a job; whole rows stay in the buffer; {parts} cores to a job"
    Path("kept").write_text(block(lines))
    spec = opdsl.SpecText(CENTRE.replace("f32[", "f16["))
    report = opdsl.run_spec(spec, "out", settings={"M": M, "K": K}, schedule="kept")
    assert report, report
    assert report.cases[0].counters.bytes_read < 1.02 * 2 * K * (M + 48 // parts)


@pytest.mark.parametrize(
    "body",
    [
        "output y: f32[M, K] = softmax(x) * sqrt(w); output top: f32[M] = max(x, 1)",
        pytest.param("output y: f16[M] = min(cast(x, f16), 1)", marks=pytest.mark.sweep),
        pytest.param("output y: i64[M] = argmax(x * w, 1)", marks=pytest.mark.sweep),
        pytest.param("output y: f32[M, K] = layer_norm(x, w, w)", marks=pytest.mark.sweep),
        pytest.param("output y: f32[K] = w / sum(w)", marks=pytest.mark.sweep),
    ],
)
def test_a_row_that_is_one_tile_needs_no_inner_loop(workdir, monkeypatch, body):
    spec = opdsl.SpecText(f"{CENTRE[: CENTRE.index('gain')]}{body} }}")
    ((_, case),) = select([Spec(spec)], {}, [])
    levels = compiled(case.program, target := Target.named("2201", "direct", 9, "fused"))
    (stage,) = levels.schedules
    schedules = [x for x in every_schedule(stage, target.arch) if x.has_one_tile]
    levels = rescheduled(levels, stage, schedules)
    assert "for $step" not in print_tiles(levels.tiles)
    monkeypatch.setattr(interpreted, "compiled", lambda *_: levels)
    verdicts = interpreted.verdicts(spec, Path("cases"), seeds=range(len(schedules)))
    assert all(verdict.passed for verdict, _ in verdicts)


def test_a_tiles_axis_does_not_depend_on_the_order_of_a_set():
    axes = "#source", "#target"  # as of a scatter, whose price decides what the search tries
    schedule = Schedule(axes, (), axes, shares_jobs=False)
    assert schedule.column_of(axes) == schedule.column_of(axes[::-1]) == "#source"
