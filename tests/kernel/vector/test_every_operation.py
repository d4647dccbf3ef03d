"""Every operation and cast, on every dtype that a chip has, is vector code."""

import itertools

import pytest

from opdsl.ir.primitives.elementwise import OPERATIONS, Cast, Compare, Elementwise, Where
from opdsl.ir.primitives.sources import RELATIONS
from opdsl.kernel.lower import values
from opdsl.kernel.lower.graph import Graph
from opdsl.kernel.lower.legalising import legal
from opdsl.kernel.schedule.schedule import Schedule
from opdsl.kernel.target.chips import Target
from opdsl.numerics.dtypes import BOOL, DTYPES, F64
from opdsl.numerics.rounding import Rounding

ROUNDINGS = (Rounding.RINT, Rounding.FLOOR, Rounding.ODD)  # the others go the way of `floor`


def steps(dtypes):
    """Each with its result's dtype, and those of its operands."""
    for dtype in dtypes:
        for name, operation in OPERATIONS.items():
            if dtype.kind in operation.kinds:
                yield Elementwise(name), dtype, [dtype] * operation.arity
        yield from ((Compare(relation), BOOL, [dtype] * 2) for relation in RELATIONS)
        yield Where(), dtype, [BOOL, dtype, dtype]
        for target, rounding, saturate in itertools.product(dtypes, ROUNDINGS, (False, True)):
            yield Cast(target, rounding, saturate), target, [dtype]


@pytest.mark.parametrize("arch", ["2201", pytest.param("3510", marks=pytest.mark.sweep)])
def test_no_step_is_a_hole_or_goes_element_by_element(arch):
    arch = Target.named(arch, "direct", 9).arch
    dtypes = [x for x in DTYPES if x is not F64 and (arch.has_fp8 or not x.table)]
    graph = Graph(arch, Schedule((), (), (), shares_jobs=False))
    for primitive, dtype, given in steps(dtypes):
        operands = [
            graph.add(values.Carried(place, values.TILE, frozenset()), each)
            for place, each in enumerate(given)
        ]
        assert legal(graph, primitive, dtype, operands).dtype is dtype, (primitive, given)
    assert [x.primitive for x in graph.forms if isinstance(x.primitive, values.OnScalarUnit)] == []
