"""A kernel's stages: for each loop nest, its tiles, their queues and what is left to compute."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.emit import cpp
from opdsl.emit.checks import Check
from opdsl.emit.loops import Access, Index, Loop, Nest, Walk, nests_of
from opdsl.emit.targets import Arch
from opdsl.ir.printer import Printer
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, ZERO, Size

BLOCK_BYTES = 32


@dataclass(frozen=True)
class Cut:
    """What a tile takes of one axis of memory, whose steps are `block` indices apart."""

    extent: Size
    index: Index | None = None  # None takes all of it
    block: Size = ONE


@dataclass(frozen=True)
class Stream:
    """The tiles of one tensor, on their way in or out."""

    name: str
    port: Port
    element: str
    item_bytes: int
    cuts: tuple[Cut, ...]
    awaits: tuple[Loop, ...]  # an output is complete at the last tile of these loops


@dataclass(frozen=True)
class Queue:
    name: str
    position: str
    buffers: int
    streams: tuple[Stream, ...]  # several lie end to end in one buffer


@dataclass(frozen=True)
class Stage:
    name: str
    loops: Mapping[Loop, str]
    passes: int
    reads: tuple[Stream, ...]
    writes: tuple[Stream, ...]
    in_queues: tuple[Queue, ...]
    out_queues: tuple[Queue, ...]
    steps: tuple[str, ...]  # the IR that Compute must implement

    @property
    def streams(self) -> tuple[Stream, ...]:
        return self.reads + self.writes

    @property
    def queues(self) -> tuple[Queue, ...]:
        return self.in_queues + self.out_queues

    @property
    def is_streamed(self) -> bool:
        return any(loop.walk is Walk.STREAMED for loop in self.loops)

    def granules(self, loop: Loop) -> list[Size]:
        """A tile is a multiple of each, so that it splits no fractal and no block of a row."""
        found = [
            cut.block * (BLOCK_BYTES // stream.item_bytes if cut is stream.cuts[-1] else 1)
            for stream in self.streams
            for cut in stream.cuts
            if cut.index and cut.index.loop is loop
        ]
        constant = math.lcm(*(size.constant or 1 for size in found))
        return [Size.of(constant), *dict.fromkeys(s for s in found if s.constant is None)]


def plan_stages(program: Program, arch: Arch) -> list[Stage]:
    return [_stage(program, nest, arch) for nest in nests_of(program)]


def _stage(program: Program, nest: Nest, arch: Arch) -> Stage:
    loops = nest.loops or (Loop(ONE),)  # C++ has no arrays of length 0
    accesses = nest.reads + nest.writes
    names = cpp.distinct(access.port.name for access in accesses)
    streams = [_stream(*each, loops, arch) for each in zip(names, accesses, strict=True)]
    reads, writes = tuple(streams[: len(nest.reads)]), tuple(streams[len(nest.reads) :])
    return Stage(
        f"for_{writes[0].port.name}",
        dict(zip(loops, cpp.distinct(map(_loop_name, loops)), strict=True)),
        nest.passes,
        reads,
        writes,
        _queues(reads, "VECIN", arch),
        _queues(writes, "VECOUT", arch),
        _steps(program, [write.port for write in writes]),
    )


def _loop_name(loop: Loop) -> str:
    return "_".join(["along", *sorted(loop.extent.dims or [str(loop.extent)])])


def _stream(name: str, access: Access, loops: Sequence[Loop], arch: Arch) -> Stream:
    cuts = tuple(
        Cut(digit.extent, access.indices[digit.axis], digit.block)
        if digit.axis is not None and digit.leads
        else Cut(digit.extent)
        for digit in access.addressing.digits
    )
    awaits = tuple(x for x in loops if x.walk is Walk.STREAMED and x not in access.loops)
    dtype = access.port.storage.stored.dtype
    return Stream(name, access.port, cpp.element(dtype, arch), dtype.byte_count([1]), cuts, awaits)


def _queues(streams: tuple[Stream, ...], position: str, arch: Arch) -> tuple[Queue, ...]:
    if len(streams) > arch.buffers:
        return (Queue(f"{streams[0].name}AndOthers", position, 2, streams),)
    buffers = 2 if 2 * len(streams) <= arch.buffers else 1
    return tuple(Queue(stream.name, position, buffers, (stream,)) for stream in streams)


def _steps(program: Program, outputs: Sequence[Port]) -> tuple[str, ...]:
    inputs = [port.name for port in program.ports_of(Role.INPUT)]
    printer = Printer([*program.dims, *program.attrs, *inputs])
    lines = printer.definitions([port.value for port in outputs])
    named = [(port, printer.name(port.value)) for port in outputs]
    return (*lines, *(f"{p.name}: {p.type} = {name}" for p, name in named if name != p.name))


def block_checks(stages: Sequence[Stage], arch: Arch) -> Iterator[Check]:
    """For a chip that copies whole blocks only: rows, and the parts taken of them, must be such."""
    for stream in (stream for stage in stages for stream in stage.streams):
        row = stream.cuts[-1]
        start = row.index.offset // row.block if row.index else ZERO
        for what, items in (("a row", row.extent), ("the offset into a row", start)):
            size = items * stream.item_bytes
            if size % BLOCK_BYTES != ZERO:
                subject = f"{arch.number} copies whole blocks of 32 bytes, but {what} of"
                message = (f"{subject} `{stream.port.name}` is ", size, " bytes")
                yield Check(f"({cpp.size(size % BLOCK_BYTES)} == 0)", message)
