"""Whole kernels in the tile IR: stages, each with routines for the host to choose from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple, TypeVar

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, ceil_div
from opdsl.kernel.loops.indices import total
from opdsl.kernel.loops.nest import Delegated, Memory
from opdsl.kernel.tile.cube import PARTIAL_SUMS, Level
from opdsl.kernel.tile.statements import Body, Statement, parts_of, statements_in
from opdsl.numerics.dtypes import DType

_Statement = TypeVar("_Statement", bound=Statement)

# What the host chooses beside the tile's sizes. The cores form teams, and each team takes a share
# of the jobs. The cores of a team each take a part of a job's inner loops.
CORE, TEAMS, PARTS, DEPTH = map(Size.of, ("$core", "$teams", "$parts", "$depth"))
EXCHANGE = "$exchange"  # the workspace in which a team's cores keep partial results
BUFFER_STEP = 256  # elements, so that even a mask fills whole blocks


@dataclass(frozen=True)
class Buffer:
    """A part of the unified buffer."""

    dtype: DType
    count: Size
    is_held: bool = False  # its contents outlive a turn of the loops that write it
    is_single: bool = False  # too large, or too seldom copied, to be worth doubling
    is_doubled: bool = False

    @property
    def byte_count(self) -> Size:
        steps = ceil_div(self.count, BUFFER_STEP)
        return steps * (BUFFER_STEP * self.dtype.bits // 8) * self.halves

    @property
    def halves(self) -> Size:
        return DEPTH if self.is_doubled else ONE


@dataclass(frozen=True, kw_only=True)
class CubeBuffer(Buffer):
    """A part of one of a cube core's memories."""

    level: Level
    depth: Size

    @property
    def halves(self) -> Size:
        return self.depth


@dataclass(frozen=True)
class TileSize:
    """A variable that the host sets: a multiple of `granule`, and no more than it must be."""

    name: str
    extent: Size
    granule: int
    most: int
    pinned: int = 0  # by the schedule


class Pins(NamedTuple):
    """What a schedule takes out of the host's hands. The host chooses whatever is 0."""

    cores: int = 0
    parts: int = 0
    depth: int = 0
    bypasses_l2: int = 0  # 1 for always, and -1 for never


@dataclass(frozen=True)
class Routine:
    summary: str
    sizes: tuple[TileSize, ...]
    jobs: Size
    buffers: Mapping[str, Buffer]
    body: Body
    naturals: tuple[Size, ...] = ()  # the host keeps each from being negative
    exchanged: Size = ZERO  # bytes of `EXCHANGE` for each team; 0 if that is always one core
    slow_steps: tuple[str, ...] = ()  # those that go element by element on the scalar unit
    pins: Pins = Pins()  # noqa: RUF009

    @property
    def byte_count(self) -> Size:
        return total(buffer.byte_count for buffer in self.buffers.values())

    @property
    def least_bytes(self) -> int:
        """With the smallest tile, single buffers and a core to a team, where the dims are large."""
        least = {size.name: size.granule for size in self.sizes} | {str(DEPTH): 1, str(PARTS): 1}
        return self.byte_count.evaluate(dict.fromkeys(self.byte_count.dims, BUFFER_STEP) | least)


class Runs(Enum):
    """What a run of a copy brings of an operand: terms of a line, lines of a term, or a strip."""

    TERMS, LINES, STRIPS = range(3)


@dataclass(frozen=True)
class Workload:
    """What the host needs to size the blocks of a product. Each tap has `terms`."""

    matrices: Size
    rows: Size
    columns: Size
    terms: Size
    taps: Size
    operand_bits: int
    result_bits: int
    a: Runs
    b: Runs
    picked: Size  # the runs of `b` in one copy, if indices pick them, and otherwise 0


@dataclass(frozen=True, kw_only=True)
class CubeRoutine(Routine):
    """`exchanged` counts all the bytes of `PARTIAL_SUMS`."""

    buffers: Mapping[str, CubeBuffer] = field(kw_only=False)
    workloads: tuple[Workload, ...]  # of two, the first feeds the second through L1
    rounds: int = 0  # the most parts of the terms that a core may take, if there are `PARTS`
    band: int = 0  # the blocks, one under another, that share a `b`; 0 if L1 keeps none
    added_run: int = 0  # the elements whose parts one `Mmad` adds up; 0 for a row of a block


@dataclass(frozen=True)
class TiledStage:
    reads: tuple[Memory, ...]
    writes: tuple[Memory, ...]
    routines: tuple[Routine, ...]  # none if it is delegated
    delegated: Delegated | None = None
    # Of a product. The host picks one way, whose routines the cube cores run in turn.
    ways: tuple[tuple[CubeRoutine, ...], ...] = ()
    # The stages whose work it does if the host finds that better, and about how often each runs.
    replaces: Mapping[int, Size] = field(default_factory=dict)
    streams: tuple[str, ...] = ()  # the inputs that may bypass L2

    @property
    def cube_routines(self) -> list[CubeRoutine]:
        return [routine for way in self.ways for routine in way]


def choice_of(stage: int) -> Size:
    """The routine that the host has chosen for a stage that replaces others, or -1 for those."""
    return Size.of(f"$routine{stage}")


def cores_in(stage: int) -> Size:
    """How many the host has given a stage. If that is one, the others do not enter it."""
    return Size.of(f"$coresIn{stage}")


@dataclass(frozen=True)
class TiledKernel:
    stages: tuple[TiledStage, ...]
    body: Body
    settings: Mapping[str, Node] = field(default_factory=dict)  # the host's scalars, as tensor IR
    derived: Mapping[str, Size] = field(default_factory=dict)  # further dims, which the host sets
    counts: Mapping[str, Node] = field(default_factory=dict)  # of loops and groups, by memory

    def with_derived(self, dims: Mapping[str, int]) -> dict[str, int]:
        known = dict(dims)
        for name, size in self.derived.items():
            known[name] = size.evaluate(known)
        return known

    @property
    def workspaces(self) -> list[Memory]:
        written = (x for stage in self.stages for x in stage.writes if x.role == "workspace")
        return list({memory.name: memory for memory in written}.values())

    @property
    def routines(self) -> list[Routine]:
        return [routine for stage in self.stages for routine in stage.routines]

    @property
    def choices(self) -> dict[str, int]:
        """The variables that its own statements get from the host, and the stage of each."""
        return {str(choice_of(at)): at for at, stage in enumerate(self.stages) if stage.replaces}

    @functools.cached_property
    def core_counts(self) -> dict[str, int]:
        """The stage of each such variable that the body uses."""
        used = {name for x in parts_of(self.body) if isinstance(x, Size) for name in x.dims}
        return {str(x): at for at in range(len(self.stages)) if str(x := cores_in(at)) in used}

    @property
    def cube_routines(self) -> list[CubeRoutine]:
        return [routine for stage in self.stages for routine in stage.cube_routines]

    @property
    def exchanges(self) -> list[str]:
        """The parts of the workspace that hold partial results."""
        users = {EXCHANGE: self.routines, PARTIAL_SUMS: list[Routine](self.cube_routines)}
        return [name for name, own in users.items() if any(x.exchanged != ZERO for x in own)]

    @property
    def has_workspace(self) -> bool:
        return bool(self.workspaces or self.exchanges)

    def statements(self, kind: type[_Statement]) -> list[_Statement]:
        bodies = [self.body, *(routine.body for routine in (*self.routines, *self.cube_routines))]
        return [x for body in bodies for x in statements_in(body) if isinstance(x, kind)]


def on_cube_routines(rewrite: Callable[[Routine], Routine]) -> Callable[[TiledKernel], TiledKernel]:
    def rewritten(stage: TiledStage) -> TiledStage:
        ways = (tuple(replace(x, body=rewrite(x).body) for x in way) for way in stage.ways)
        return replace(stage, ways=tuple(ways))

    return lambda kernel: replace(kernel, stages=tuple(map(rewritten, kernel.stages)))


def on_routines(rewrite: Callable[[Routine], Routine]) -> Callable[[TiledKernel], TiledKernel]:
    def rewritten(kernel: TiledKernel) -> TiledKernel:
        stages = (replace(x, routines=tuple(map(rewrite, x.routines))) for x in kernel.stages)
        return replace(kernel, stages=tuple(stages))

    return rewritten
