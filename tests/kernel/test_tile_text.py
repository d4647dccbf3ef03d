"""The text of a routine says all that there is to it."""

from dataclasses import replace

import pytest
from tile_text import parse_routine

from opdsl.check.selection import select
from opdsl.check.spec import Spec
from opdsl.kernel.pipeline import compiled
from opdsl.kernel.target.chips import Target
from opdsl.kernel.tile.printer import print_routine


@pytest.mark.parametrize("spec", ["rms_norm", "gather", "gelu", "cumsum", "dynamic_quant", "rope"])
def test_a_printed_routine_reads_back_as_itself(spec):
    (_, case), *_ = select([Spec(spec)], {}, [])
    kernel = compiled(case.program, Target.named("2201", "direct", 9, "fused")).tiles
    assert kernel.routines
    for routine in kernel.routines:
        assert parse_routine(print_routine(routine)) == replace(routine, summary="", slow_steps=())
