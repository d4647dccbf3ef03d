"""A record behaves as the dataclass with the same fields does."""

import dataclasses
import inspect
import pickle

import pytest

from opdsl.records import record


@record
class Empty:
    pass


@record
class Point(Empty):
    x: int
    y: int = 2


@record
class Labelled(Point):
    label: str = dataclasses.field(default="", compare=False)


def test_fields_are_given_by_place_or_by_name():
    assert vars(Labelled(1, label="a")) == dict(x=1, y=2, label="a")
    assert vars(dataclasses.replace(Point(3, 4), x=5)) == dict(x=5, y=4)
    assert str(inspect.signature(Labelled)) == "(x, y=2, label='')"
    assert vars(Empty()) == {}
    with pytest.raises(TypeError, match=r"Point.__init__\(\) missing 1 required .* 'x'"):
        Point(y=1)


def test_records_are_equal_by_class_and_fields():
    values = {Point(1), Point(1, 2), Point(2), Labelled(1, 2, "a"), Labelled(1, 2, "b")}
    assert sorted(map(repr, values)) == [
        "Labelled(x=1, y=2, label='a')",
        "Point(x=1, y=2)",
        "Point(x=2, y=2)",
    ]
    assert pickle.loads(pickle.dumps(values)) == values
