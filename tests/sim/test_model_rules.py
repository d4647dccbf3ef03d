"""For each rule, a kernel that breaks it is caught at its line, and its twin is not."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

KERNELS = Path(__file__).parent / "kernels"
ROOT = Path(__file__).parents[2]


class Breach(NamedTuple):
    kernel: str
    place: str
    rule: str
    arch: str
    is_tolerable: bool
    words: str


def read_breaches():
    for path in sorted(KERNELS.glob("breaches_of_*.h")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if start := re.match(r"KERNEL\w*\((?:\d+, )?(\w+)\)", line):
                kernel = start[1]
            elif mark := re.search(r";  // ([a-z-]+)(?: on (\d+))?([:~]) (.*)", line):
                rule, arch, severity, words = mark.groups()
                place = f"{path}:{number}"
                yield Breach(kernel, place, rule, arch or "2201", severity == "~", words)


BREACHES = list(read_breaches())
each_breach = pytest.mark.parametrize("breach", BREACHES, ids=lambda breach: breach.kernel)


@pytest.fixture
def launch(built, tmp_path):
    def run(kernel, arch, broken, **options):
        program = built("breaches.asc", arch)
        return program.execute(kernel, str(int(broken)), "0", folder=tmp_path, **options)

    return run


@each_breach
def test_a_breach_is_caught_at_its_line_and_its_twin_passes(launch, breach):
    twin = launch(breach.kernel, breach.arch, broken=False)
    assert (twin.passed, twin.messages) == (True, "")

    outcome = launch(breach.kernel, breach.arch, broken=True)
    assert not outcome.passed
    message, source_line, *_ = outcome.messages.splitlines()
    assert message.startswith(f"{breach.place}: error: ")
    assert message.endswith(f"[{breach.rule}]")
    assert breach.words in message
    assert source_line.endswith(breach.words)
    is_about_data = breach.rule in ("bounds", "undefined")
    assert ("may tolerate" in outcome.messages) == (breach.is_tolerable and not is_about_data)


@each_breach
def test_a_lenient_run_lets_only_the_tolerable_pass(launch, breach):
    outcome = launch(breach.kernel, breach.arch, broken=True, lenient=True)
    assert outcome.passed == breach.is_tolerable
    assert f"{breach.place}: {'warning' if breach.is_tolerable else 'error'}: " in outcome.messages


def test_every_kernel_has_its_breach_marked():
    text = "".join(path.read_text() for path in sorted(KERNELS.glob("breaches_of_*.h")))
    names = re.findall(r"^KERNEL\w*\((?:\d+, )?(\w+)\)", text, re.MULTILINE)
    assert names == [breach.kernel for breach in BREACHES]


def test_the_manual_lists_the_rules_that_are_tested():
    listed = re.findall(
        r"^\| `([a-z][a-z-]+)` \|", (ROOT / "docs/model.md").read_text(), re.MULTILINE
    )
    assert sorted(listed) == sorted({breach.rule for breach in BREACHES})


def test_3510_orders_vector_calls_itself(launch):
    assert launch("vector_calls_without_a_barrier", "3510", broken=True).passed
    assert not launch("scalar_read_without_an_event", "3510", broken=True).passed


def test_what_lies_past_an_allocation_is_undefined(launch):
    kernel = "copy_of_padding_from_past_an_allocation"
    assert "[undefined]" in launch(kernel, "2201", broken=True, lenient=True).messages


def test_a_race_names_both_calls(launch):
    outcome = launch("load_that_skips_its_queue", "2201", broken=True)
    other = re.search(r"which DataCopy at (\S+):(\d+) may still be writing", outcome.messages)
    line = (KERNELS / other[1]).read_text().splitlines()[int(other[2]) - 1]
    assert line.strip() == "DataCopy(x, Gm(in.x), 64);"


def test_only_the_table_names_a_chip():
    chip = re.compile(r"\b(?:2002|2201|3002|3510|3003|3113|5102)\b|SocVersion::[A-Z]")
    sources = [path for path in (ROOT / "opdsl/sim").rglob("*") if path.suffix in (".h", ".cpp")]
    naming = {path.name for path in sources if chip.search(path.read_text())}
    declaring = "platform_ascendc.h"  # the vendor's enumerations
    assert naming == {"chip.cpp", "rates.cpp", "arch.h", declaring}
