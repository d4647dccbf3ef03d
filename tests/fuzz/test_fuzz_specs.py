"""A damaged spec is checked, or refused at a place. One that checks works in every later stage."""

import functools
import math
import shutil
import zlib
from pathlib import Path

import pytest
from spec_mutants import mutant

import opdsl
from opdsl import OpdslError
from opdsl.check import cached_selection, cases, modules, spec, undefined_names
from opdsl.check.sources import read_source
from opdsl.ir.composites import expand
from opdsl.ir.nodes import walk
from opdsl.ir.printer import print_program
from opdsl.syntax import parser

SPEC = Path("t.op")
SMALL = 50_000  # elements


@pytest.fixture(autouse=True)
def no_cache(monkeypatch, workdir):
    """No mutant comes twice, so the disk would only take time."""
    for module in (cached_selection, cases, spec, parser):
        monkeypatch.setattr(module, "remembered", lambda make, *_: make())
    monkeypatch.setattr(modules, "parse_module", functools.lru_cache(1)(parser.parse_module))


def checked(data):
    """How far a spec gets, and one of its cases if it gets through."""
    SPEC.write_bytes(data)
    reached = "does not parse"
    try:
        modules.parse_module(read_source(SPEC, "t.op"))
        reached = "parses"
        loaded = spec.Spec(SPEC)
        named = [(None, {}), *((case.name, case.given) for case in loaded.cases.declared)]
        (case,) = loaded.instantiate([named[zlib.crc32(data) % len(named)]])
        undefined_names.check_names(loaded.functions)
    except OpdslError as refusal:
        assert str(refusal).startswith(("t.op:", "error: t.op"))
        return reached, None
    print_program(case.program, expanded=True)
    return "checks", case


def is_small(case):
    roots = [node for port in case.program.ports for node in (port.value, port.storage.stored)]
    shapes = {case.bindings.sizes(node.shape) for node in walk(expand(roots))}
    return all(math.prod(size or 1 for size in shape) <= SMALL for shape in shapes)


def through_every_stage(data):
    reached, case = checked(data)
    if case is None or not is_small(case):
        return reached
    selection = {"cases": [case.name]} if case.name else {"settings": case.settings}
    shutil.rmtree("out", ignore_errors=True)
    opdsl.eval_spec(SPEC, "out/golden", flat=True, jobs=1, **selection)
    for port in case.program.ports:
        if port.actual:
            Path("out/golden", port.actual).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path("out/golden", port.file), Path("out/golden", port.actual))
    assert opdsl.verify_results("out/golden")
    opdsl.emit_spec(SPEC, "out/kernel", **selection)
    return "emits"


def test_the_parser_and_the_checker(fuzz):
    outcomes = fuzz(mutant, lambda data: checked(data)[0], quick=150)
    assert outcomes.total() < 100 or min(outcomes["parses"], outcomes["checks"]) > 10


def test_eval_verify_and_emit(fuzz):
    outcomes = fuzz(mutant, through_every_stage, quick=40)
    assert outcomes.total() < 40 or outcomes["emits"]
