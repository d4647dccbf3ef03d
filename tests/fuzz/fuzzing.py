"""Seeded mutators, and a driver that lets nothing but `OpdslError` out of a reader."""

import random
import signal
from collections import Counter
from contextlib import contextmanager

import pytest

from opdsl import OpdslError

_CPU_SECONDS = 20  # for one input. CPU time, so that a busy machine fails nothing
_MOST_SHOWN = 10

ODD_BYTES = [b"\0", b"\xff", b"\x80", b"\xef\xbb\xbf", b"\xff\xfe", b"\xed\xa0\x80", b"\r", b"\x1a"]
ODD_TEXT = [
    *"()[]{}\"'\\,:;=#.-+*/ \t\n\r\0\x0c\x7f",
    *"\uff0c\uff08\uff1a\u201c\u3000\uff11\u4e2d\u00a0\u2028\u202e\ufeff\u00b2\U0001f600",
    *("-1", "0", "1e999", "9" * 30, "9" * 5000, "[" * 2000, "../", "*/"),
]


def mutate(rng, items, spares):
    """A list of `items` with one run deleted, repeated, moved or cut off, or a spare put in."""
    items = list(items)
    start = rng.randint(0, len(items))
    stop = start + rng.choice([1, 1, 1, 2, 3, 8, 40])
    match rng.choices(["delete", "repeat", "move", "cut", "insert", "replace"], [3, 2, 2, 1, 4, 4]):
        case ["delete"]:
            del items[start:stop]
        case ["repeat"]:
            items[start:stop] *= rng.choice([2, 2, 2, 3, 40, 1500])
        case ["move"]:
            run, items[start:stop] = items[start:stop], []
            to = rng.randint(0, len(items))
            items[to:to] = run
        case ["cut"]:
            del items[start:]
        case ["insert"]:
            items.insert(start, rng.choice(spares))
        case ["replace"]:
            items[start : start + 1] = [rng.choice(spares)]
    return items


def mutate_text(rng, text, spares=ODD_TEXT):
    return "".join(mutate(rng, text, spares))


def mutate_bytes(rng, data):
    single = [data[at : at + 1] for at in range(len(data))]
    return b"".join(mutate(rng, single, [*ODD_BYTES, rng.randbytes(1), rng.randbytes(4)]))


class Hang(BaseException):
    """No `except Exception` in the code under test can swallow it."""


@contextmanager
def hang_guard():
    def stop(*_):
        raise Hang(f"still running after {_CPU_SECONDS} s of CPU time")

    earlier = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)


def run(make, read, seeds):
    """Calls `read(make(rng))` for each seed, and counts what it returns, or else "refused".

    Any other exception, or a hang, fails the test, with the shortest input for each place.
    """
    outcomes, failures = Counter(), {}
    for seed in seeds:
        given = make(random.Random(seed))
        try:
            with hang_guard():
                outcomes[_outcome(read, given)] += 1
        except (Exception, Hang):
            outcomes["failed"] += 1
            failure = pytest.ExceptionInfo.from_current()
            last = failure.traceback[-1]
            trace = str(failure.getrepr(style="native"))[-3000:]
            report = f"--fuzz-seed {seed} --fuzz-inputs 1\n{given!r}\n{trace}"
            place = (failure.type, last.path, last.lineno)
            failures[place] = min(report, failures.get(place, report), key=len)
    print(f"{outcomes.total()} inputs: {dict(outcomes.most_common())}")
    if failures:
        pytest.fail("\n\n".join(list(failures.values())[:_MOST_SHOWN]), pytrace=False)
    return outcomes


def _outcome(read, given):
    try:
        return read(given)
    except OpdslError as refusal:
        assert str(refusal).encode(errors="backslashreplace")  # showing it must work too
        return "refused"
