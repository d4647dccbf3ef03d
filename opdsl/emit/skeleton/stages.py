"""A kernel's stages: for each loop nest, its tiles, their queues and what is left to compute."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdsl.emit.skeleton.indices import Index, Loop, Walk, loops_of
from opdsl.emit.skeleton.loops import Nest, nests_of
from opdsl.emit.skeleton.tracing import Access
from opdsl.ir.printer import Printer
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.ascendc import cpp
from opdsl.kernel.checks import Check
from opdsl.kernel.target.chips import BLOCK_BYTES, Arch


@dataclass(frozen=True)
class Cut:
    """What a tile takes of one axis of memory, whose steps are `block` indices apart."""

    extent: Size
    index: Index | None = None  # None takes all of it
    block: Size = ONE
    fractal: int = 1  # the steps that belong together


@dataclass(frozen=True)
class Stream:
    """The tiles of one tensor, on their way in or out."""

    name: str
    port: Port
    element: str
    item_bytes: int
    cuts: tuple[Cut, ...]

    @property
    def loops(self) -> frozenset[Loop]:
        return loops_of(cut.index for cut in self.cuts if cut.index)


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
    granules: Mapping[Loop, list[Size]]  # a tile's size is a multiple of each
    passes: int
    rereads: tuple[str, ...]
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
    def tensors(self) -> list[str]:
        return list(dict.fromkeys(stream.port.name for stream in self.streams))

    def walked(self, walk: str) -> list[Loop]:
        return [loop for loop in self.loops if loop.walk is Walk(walk)]

    def awaited_by(self, write: Stream) -> list[Loop]:
        """An output is complete at the last tile of these loops."""
        return [loop for loop in self.walked("streamed") if loop not in write.loops]

    @property
    def chains(self) -> list[tuple[Loop, Loop]]:
        """Pairs that share an axis of an output. Its tile is one run only if the inner loop is
        uncut, or the outer one goes step by step."""
        indices = (cut.index for write in self.writes for cut in write.cuts if cut.index)
        return list(dict.fromkeys(p for i in indices for p in itertools.combinations(i.loops, 2)))

    def spell(self, cut: Cut) -> str:
        """For people: which positions of an axis of memory a tile has."""
        if cut.index is None:
            return f"all {cut.extent}"
        terms = (Size.of(self.loops[loop]) * stride for loop, stride in cut.index.strides)
        position = sum(terms, cut.index.offset)
        return (
            str(position) if cut.block == ONE else f"{position.grouped()} // {cut.block.grouped()}"
        )


def plan_stages(program: Program, arch: Arch) -> list[Stage]:
    return [_stage(program, nest, arch) for nest in nests_of(program)]


def _stage(program: Program, nest: Nest, arch: Arch) -> Stage:
    loops = nest.loops or (Loop(ONE),)  # C++ has no arrays of length 0
    declared = [port.name for port in program.ports]
    # Tracing meets the operands from right to left.
    accesses = [*reversed(nest.reads), *nest.writes]
    accesses.sort(key=lambda a: (a.port.role is Role.OUTPUT, declared.index(a.port.name)))
    names = cpp.distinct([access.port.name for access in accesses])
    streams = tuple(_stream(*each, arch) for each in zip(names, accesses, strict=True))
    reads, writes = streams[: len(nest.reads)], streams[len(nest.reads) :]
    functions = [name + role for name in names for role in ("Box", "IsDue")]
    loop_names = cpp.distinct([_loop_name(x, loops, streams) for x in loops], beside=functions)
    return Stage(
        f"for_{nest.writes[0].port.name}",
        dict(zip(loops, loop_names, strict=True)),
        {loop: _granules(loop, streams, arch) for loop in loops},
        nest.passes,
        nest.rereads,
        reads,
        writes,
        _queues(reads, "VECIN", arch, names),
        _queues(writes, "VECOUT", arch, names),
        _steps(program, nest.writes),
    )


def _loop_name(loop: Loop, loops: Sequence[Loop], streams: Sequence[Stream]) -> str:
    """After its dims where they are few and tell it from the others, or else after its axis."""
    dims = loop.extent.dims
    is_alone = sum(each.extent.dims == dims for each in loops) == 1
    if loop.extent.dim or (is_alone and 1 <= len(dims) <= 2):
        return "_".join(["along", *sorted(dims)])
    axes = (
        f"along_{stream.name}_axis{axis}"
        for stream in reversed(streams)
        for axis, cut in enumerate(stream.cuts)
        if cut.index and loop in cut.index.loops
    )
    return next(axes, "along_reduced" if loop.walk is not Walk.PARALLEL else "along_nothing")


def _stream(name: str, access: Access, arch: Arch) -> Stream:
    cuts = tuple(
        Cut(digit.extent, access.indices[digit.axis], digit.block, digit.fractal)
        if digit.axis is not None and digit.leads
        else Cut(digit.extent)
        for digit in access.addressing.digits
    )
    dtype = access.port.storage.stored.dtype
    return Stream(name, access.port, cpp.element(dtype, arch), dtype.byte_count([1]), cuts)


def _granules(loop: Loop, streams: Sequence[Stream], arch: Arch) -> list[Size]:
    """A tile splits no fractal. Nor does it split a block of a row, except that a chip that copies
    bytes may do so for the small tensors, which would otherwise hold back the large ones."""
    most_loops = max(len(stream.loops) for stream in streams)
    found = []
    for stream in streams:
        in_blocks = not arch.copies_bytes or len(stream.loops) == most_loops
        for cut in stream.cuts:
            if cut.index and cut.index.plain_loop is loop:
                is_row = in_blocks and cut is stream.cuts[-1]
                steps = math.lcm(cut.fractal, BLOCK_BYTES // stream.item_bytes if is_row else 1)
                found.append(cut.block * steps)
    constant = math.lcm(*(size.constant or 1 for size in found))
    return [Size.of(constant), *dict.fromkeys(size for size in found if size.constant is None)]


def _queues(
    streams: tuple[Stream, ...], position: str, arch: Arch, names: Sequence[str]
) -> tuple[Queue, ...]:
    if len(streams) > arch.buffers:
        (name,) = cpp.distinct([f"{streams[0].name}AndOthers"], beside=names)
        return (Queue(name, position, 2, streams),)
    buffers = 2 if 2 * len(streams) <= arch.buffers else 1
    return tuple(Queue(stream.name, position, buffers, (stream,)) for stream in streams)


def _steps(program: Program, writes: Sequence[Access]) -> tuple[str, ...]:
    inputs = [port.name for port in program.ports_of(Role.INPUT)]
    printer = Printer([*program.dims, *program.attrs, *inputs])
    lines = printer.definitions([write.port.value for write in writes])
    for write in writes:
        port, frame = write.port, write.addressing.frame
        if (value := printer.name(port.value)) != port.name:
            lines.append(f"{port.name}: {port.type} = {value}")
        if write.addressing.framing:
            lines += [*printer.definitions([frame]), f"store {printer.name(frame)} as {port.name}"]
    return tuple(lines)


def block_checks(stages: Sequence[Stage], arch: Arch) -> Iterator[Check]:
    """For a chip that copies whole blocks only: rows, and the parts taken of them, must be such."""
    for stream in (stream for stage in stages for stream in stage.streams):
        row = stream.cuts[-1]
        index = row.index or Index()
        counts = [("a row", row.extent), ("the offset into a row", index.offset // row.block)]
        if not index.plain_loop:
            counts += [("a step along a row", stride // row.block) for _, stride in index.strides]
        for what, count in counts:
            size = count * stream.item_bytes
            if (excess := size % BLOCK_BYTES) != ZERO:
                subject = f"{arch.number} copies whole blocks of 32 bytes, but {what} of"
                message = (f"{subject} `{stream.port.name}` is ", size, " bytes")
                yield Check("false" if excess.constant else f"({cpp.size(excess)} == 0)", message)
