"""What belongs to each turn of a loop over stages, and what all turns share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from opdsl.ir.nodes import Primitive
from opdsl.ir.primitives.sources import Constant
from opdsl.ir.sizes import Size
from opdsl.kernel.loops.folding import rewritten
from opdsl.kernel.loops.nest import Access, Pipeline, Position, Read, Stage, Step, names_of
from opdsl.kernel.loops.products import Product
from opdsl.kernel.loops.tracing import Tracer


def apart(steps: Sequence[Step], turn: str, test: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    """Those that can run once before the loop, and the others. `test` begins each turn."""
    of_turns = [*test, *(step for step in steps if _mentions(step, turn))]
    varying = {memory.name for step in of_turns for memory in step.writes}
    for step in steps:
        varying |= names_of(step.writes) if varying & names_of(step.reads) else set()
    inside = [step for step in steps if varying & names_of(step.writes)]
    return [step for step in steps if step not in inside], inside


def _mentions(step: Step, turn: str) -> bool:
    if not isinstance(step, Stage):
        return not isinstance(step, Product) or turn in step.turns
    sizes = [access.address for access in step.accesses]
    for node in step.elements:
        match node.primitive:
            case Position(index) | Constant((Size() as index,)):
                sizes.append(index)
    return any(turn in size.dims for size in sizes)


def in_rings(pipeline: Pipeline, results: Collection[str], tracer: Tracer) -> Pipeline:
    """Each memory that lives for one turn gets a place for each turn that is under way."""
    own = {x.name for x in pipeline.writes if x.role == "workspace"} - {*results}

    def moved(access: Access) -> Access:
        if (memory := access.memory).name not in own:
            return access
        count = pipeline.turns_in_use(memory.name)
        ring = replace(memory, shape=(Size.of(count), *memory.shape))
        return Access(ring, access.address + Size.of(pipeline.turn) % count * ring.strides[0])

    def read(step: Primitive) -> Primitive:
        return replace(step, access=moved(step.access)) if isinstance(step, Read) else step

    def changed(step: Step) -> Step:
        if isinstance(step, Product):
            return step.with_accesses(moved)
        assert isinstance(step, Stage)
        stores = tuple(replace(store, access=moved(store.access)) for store in step.stores)
        return rewritten(replace(step, stores=stores), read, tracer)

    return replace(pipeline, body=tuple(map(changed, pipeline.body)))
