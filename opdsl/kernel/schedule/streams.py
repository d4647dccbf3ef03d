"""Which inputs may bypass L2. The host decides whether they do, by the sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from opdsl.kernel.loops.nest import Read, Stage, Step, names_of


def streams_of(steps: Sequence[Step], updated: Collection[str]) -> dict[Stage, tuple[str, ...]]:
    """Those that one stage reads, in no loop, and of which each job has a part of its own."""
    readers = Counter(name for step in steps for name in names_of(step.reads))

    def own(stage: Stage) -> tuple[str, ...]:
        inputs = {x.name: readers[x.name] == 1 for x in stage.reads if x.role == "input"}
        for node in stage.elements:
            if isinstance(read := node.primitive, Read):
                is_own = stage.free[node] and stage.free[node] >= {*stage.outer}
                if node.operands or not is_own:
                    inputs.pop(read.access.memory.name, None)
        return tuple(name for name, is_alone in inputs.items() if is_alone and name not in updated)

    return {step: own(step) for step in steps if isinstance(step, Stage)}
