"""A hole: a step whose tiles are generated, and whose arithmetic is the user's to write."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, Size
from opdsl.kernel.loops.boxes import Box, Cut
from opdsl.kernel.loops.indices import substituted
from opdsl.kernel.loops.nest import Delegated


class Walk(Enum):
    PARALLEL = "parallel"  # its tiles are independent, and are dealt out to the cores
    STREAMED = "streamed"  # one core takes its tiles in order
    WHOLE = "whole"  # it is never cut


@dataclass(frozen=True)
class Loop:
    name: str
    extent: Size
    walk: Walk
    granule: Size  # a tile's size is a multiple of it

    def __str__(self) -> str:
        return f"{self.name} < {self.extent}, {self.walk.value}"


@dataclass(frozen=True, eq=False)
class Hole(Delegated):
    loops: Mapping[str, Loop]  # by axis, the slowest first
    passes: int  # over the streamed loops: one more for each reduction that must be complete first
    # Loops that share an axis of an output. The second may be cut only if the first goes singly.
    chains: tuple[tuple[str, str], ...]
    loads: Mapping[str, Box]  # by the name of the tile
    stores: Mapping[str, Box]
    steps: tuple[str, ...]  # the IR that is missing
    rereads: tuple[str, ...]  # the steps, other than reductions, that take in a whole axis
    calls: tuple[Node, ...]  # of the spec's library, which it computes all or some of

    @property
    def boxes(self) -> dict[str, Box]:
        return {**self.loads, **self.stores}

    @property
    def whole_extents(self) -> list[Size]:
        """Those that no tile cuts, but for the few positions of a fractal or a block."""
        cuts = (cut for box in self.boxes.values() for cut in box.cuts)
        uncut = (x.extent for x in cuts if x.index is None and x.extent.constant is None)
        return list(dict.fromkeys([*(x.extent for x in self.walked("whole").values()), *uncut]))

    def walked(self, walk: str) -> dict[str, Loop]:
        return {axis: loop for axis, loop in self.loops.items() if loop.walk is Walk(walk)}

    def reads_as_it_writes(self, *memories: str) -> bool:
        return len({x.cuts for x in self.boxes.values() if x.tensor.memory.name in memories}) == 1

    def part(self, box: Box) -> str:
        """For people: which positions of its memory a tile has."""
        return f"{box.tensor.memory.name}[{', '.join(map(self._positions, box.cuts))}]"

    def _positions(self, cut: Cut) -> str:
        if cut.index is None:
            return f"all {cut.extent}"
        index = substituted(cut.index, {axis: Size.of(x.name) for axis, x in self.loops.items()})
        return str(index) if cut.block == ONE else f"{index.grouped()} // {cut.block.grouped()}"

    def walks(self) -> list[str]:
        """Its schedule, for people."""
        passes = [f"in {self.passes} passes"] * (self.passes > 1)
        return [*(f"for {loop}" for loop in self.loops.values()), *passes]

    def lines(self) -> list[str]:
        return [
            *self.walks(),
            *(f"load {name} = {self.part(box)}" for name, box in self.loads.items()),
            *("hole {", *(f"  {step}" for step in self.steps), "}"),
            *(f"store {self.part(box)} = {name}" for name, box in self.stores.items()),
        ]
