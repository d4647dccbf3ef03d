"""Whatever a file of schedules holds, it is followed, or refused at one of its lines."""

import re
from pathlib import Path

import fuzzing
import pytest

import opdsl
from opdsl.kernel.schedule.printer import PINS, STRUCTURES
from opdsl.kernel.schedule.reading import read_schedules
from opdsl.kernel.schedule.schedule import SWITCHES
from opdsl.support.errors import Source

SPEC = opdsl.SpecText("""op centre {
  dim B = 3, M = 40, K = 100
  input x: f32[B, M, K]; input w: f32[M, 1]
  gain = sqrt(w) * w + 1
  output y: f32[B, M, K] = (x - max(x, 2, keepdims = true)) * gain
}""")
GOOD = """# by hand
kernel variant_default
stage 0 writes y {
  jobs over #B < B, #M < M
  inner loops over #K < K
  tile rows along #M
  tile columns along #K
  cores may share a job
  tile of 64 columns  # a remark
  6 cores
}
or else {
  single buffers
}
"""
LINES = [*SWITCHES, *PINS, *STRUCTURES, "store gain", "store y", "one element", "layers along #B"]
LINES += ["tile of 3 rows", "tile of 2 layers", "3 cores to a job", "tile rows along #B, #M"]
WORDS = ["#B", "#M", "#K", "0", "1", "7", "48", "4096", "999999999", ", form 1", *fuzzing.ODD_TEXT]


def mutant(rng):
    text = GOOD
    for _ in range(rng.choice([1, 1, 2, 3])):
        if rng.random() < 0.6:
            text = "\n".join(fuzzing.mutate(rng, text.split("\n"), LINES))
        else:
            text = "".join(fuzzing.mutate(rng, re.split(r"(#?\w+)", text), WORDS))
    return text


def with_a_place(read):
    def checked(text):
        try:
            read(text)
        except opdsl.OpdslError as refusal:
            assert refusal.diagnostics[0].span.source.name == "pins.txt"
            raise
        return "followed"

    return checked


def test_a_mutated_file_is_read_or_refused_with_a_place(fuzz):
    read = with_a_place(lambda text: read_schedules(Source("pins.txt", text)))
    assert set(fuzz(mutant, read, quick=300)) == {"followed", "refused"}


@pytest.mark.parametrize("count", [8, pytest.param(600, marks=pytest.mark.sweep)])
def test_a_mutated_file_gives_a_kernel_or_is_refused_with_a_place(fuzz, workdir, count):
    def estimate(text):
        Path("pins.txt").write_bytes(text.encode())
        opdsl.estimate_spec(SPEC, schedule="pins.txt")

    assert set(fuzz(mutant, with_a_place(estimate), count)) == {"followed", "refused"}


def test_a_long_file_is_read_as_windows_saves_it(workdir):
    others = "".join(f"kernel variant_{n}\n" for n in range(5000))
    saved = (GOOD + others).replace("  ", "\t").replace(" of ", "\u00a0of ").replace("\n", " \r\n")
    Path("pins.txt").write_bytes(saved.encode("utf-8-sig"))
    shown = opdsl.describe_kernel(SPEC, "schedule", schedule="pins.txt")
    assert "\n  tile of 64 columns\n  6 cores\n" in shown
