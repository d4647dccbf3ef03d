"""Races between cores, held to a search through every pair of accesses."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

LOAD, SCALAR_LOAD, STORE, ADD, MAX, SIGNAL, WAIT, BARRIER = range(8)
CORES, ELEMENTS = 4, 24


@pytest.fixture
def launch(built, tmp_path):
    def run(name, x=(), n=0, mode=0, **options):
        np.asarray(x).tofile(tmp_path / "x.bin")
        program = built("cores.asc", "2201")
        return program.execute(name, str(n), str(mode), folder=tmp_path, **options)

    return run


def is_racy(script):
    before = [set() for _ in range(CORES)]  # the rows that each core has waited for
    sent, earlier = {}, []
    for row, (core, step, first, count) in enumerate(script):
        if step == BARRIER:
            before = [set().union(*before) for _ in range(CORES)]
        elif step == SIGNAL:
            sent[count] = set(before[core])
        elif step == WAIT:
            before[core] |= sent[count]
        else:
            elements = set(range(first, first + count))
            for other, other_step, other_elements in earlier:
                commute = max(step, other_step) < STORE or step == other_step != STORE
                if elements & other_elements and not commute and other not in before[core]:
                    return True
            earlier.append((row, step, elements))
            before[core].add(row)
    return False


def drawn_rows(rng, ids):
    core, other = rng.sample(range(CORES), 2)
    step = rng.choices([LOAD, SCALAR_LOAD, STORE, ADD, MAX, SIGNAL, BARRIER], [6, 2, 2, 5, 1, 5, 1])
    if step == [SIGNAL]:
        signal = next(ids)
        return [(core, SIGNAL, core, signal), (other, WAIT, core, signal)]
    first = rng.choice([0, 0, 8, 16, rng.randrange(ELEMENTS)])
    return [(core, *step, first, 1 if step == [SCALAR_LOAD] else rng.choice([1, 8, 8, 16]))]


def clean_script_and_racy_row(seed):
    """The longer the script, the more accesses there are to lose the one that races among."""
    rng, ids, script = random.Random(seed), itertools.count(), []
    while True:
        rows = drawn_rows(rng, ids)
        if not is_racy(script + rows):
            script += rows
        elif len(script) > 10 + seed % 20:
            return script, rows


def renumbered(script, order):
    return np.int32(
        [(order[c], step, order[a] if step in (SIGNAL, WAIT) else a, b) for c, step, a, b in script]
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_race_is_found_in_whichever_order_the_cores_run(launch, seed):
    script, racy = clean_script_and_racy_row(seed)
    for order in (range(CORES), range(CORES)[::-1]):
        clean = launch("Script", renumbered(script, order), len(script))
        assert (clean.passed, clean.messages) == (True, "")
        raced = launch("Script", renumbered(script + racy, order), len(script) + 1)
        assert not raced.passed
        assert "[cross-core]" in raced.messages


def test_a_long_kernel_runs_and_keeps_its_early_accesses(launch):
    copies = 2**18 + 1000
    ordered = launch("Long", n=copies, mode=1)
    assert (ordered.passed, ordered.messages) == (True, "")
    assert ordered.counters.scalar_accesses == 64 * copies > 2**24
    assert "which core 0 may be reading" in launch("Long", n=copies).messages


def test_a_lenient_run_follows_a_polled_flag_as_far_as_its_sender_waited(launch, tmp_path):
    x = np.arange(24, dtype=np.float32)
    outcome = launch("Polled", x, mode=1, lenient=True)
    assert outcome.passed
    assert "if this is a flag" in outcome.messages
    assert_array_equal(np.fromfile(tmp_path / "z.bin", np.float32)[:8], x[16:])
    assert not launch("Polled", x, mode=0, lenient=True).passed


@pytest.mark.parametrize("core", [0, 1])
def test_a_scalar_store_takes_its_whole_line(launch, core):
    assert launch("SharedLine", n=core, mode=16, lenient=True).passed
    outcome = launch("SharedLine", n=core, mode=8, lenient=True)
    assert not outcome.passed
    assert "cache line goes back whole" in outcome.messages


@pytest.mark.parametrize("core", [0, 1])
def test_a_scalar_store_must_be_cleaned_a_barrier_before_it_is_read(launch, tmp_path, core):
    assert launch("Cleaned", n=core, mode=0).passed
    assert np.fromfile(tmp_path / "z.bin", np.float32)[[0, 16]].tolist() == [7, 7]
    for phase in (1, 2, 3):
        outcome = launch("Cleaned", n=core, mode=phase, lenient=True)
        assert not outcome.passed
        assert f"before core {core} has called DataCacheCleanAndInvalid" in outcome.messages


def test_a_list_gives_the_shape_and_place_of_each_tensor(launch, tmp_path):
    assert launch("Listed", np.arange(100, 200, dtype=np.float32)).passed
    facts = np.fromfile(tmp_path / "z.bin", np.float32)[:10]
    assert facts.tolist() == [2, 0, 3, 5, 100, 2, 1, 7, 11, 115]
