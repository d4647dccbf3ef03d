import fuzzing
import pytest

from opdsl.support.errors import error


def make(rng):
    return fuzzing.mutate_bytes(rng, fuzzing.mutate_text(rng, "some text").encode())


def test_a_seed_gives_the_same_input_each_time_and_most_inputs_differ():
    first, second = (fuzzing.run(make, bytes, range(100)) for _ in range(2))
    assert first == second
    assert len(first) > 80


def test_a_refusal_is_counted():
    def refuse(_):
        raise error("no")

    assert fuzzing.run(make, refuse, range(3)) == {"refused": 3}


def test_another_exception_fails_with_its_input_and_seed():
    with pytest.raises(pytest.fail.Exception, match=r"(?s)--fuzz-seed 7 .*'12x'.*ValueError"):
        fuzzing.run(lambda _: "12x", int, [7])


def test_a_hang_fails(monkeypatch):
    def spin(_):
        while True:
            pass

    monkeypatch.setattr(fuzzing, "_CPU_SECONDS", 0.02)
    with pytest.raises(pytest.fail.Exception, match="still running"):
        fuzzing.run(make, spin, [0])
