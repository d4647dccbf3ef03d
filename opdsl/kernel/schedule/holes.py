"""Which values share a hole, and how each of its loops is walked."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from opdsl.ir.composites import Call
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.elementwise import Compare, Elementwise
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.primitives.reductions import Cumsum, Matmul, Reduce
from opdsl.ir.printer import Printer
from opdsl.ir.program import Program
from opdsl.ir.sizes import ONE, Size, product
from opdsl.kernel.loops.blocks import Blocks, Written, blocks_of
from opdsl.kernel.loops.boxes import Box, Stored
from opdsl.kernel.loops.facts import Facts
from opdsl.kernel.loops.holes import Hole, Loop, Walk
from opdsl.kernel.loops.indices import exact_quotient
from opdsl.kernel.target.chips import BLOCK_BYTES, Arch
from opdsl.support.names import distinct

_Axes = frozenset[str]


def step_name(node: Node) -> str:
    """In the user's words: a gather may be written `x[i]`, or be part of a `sort`."""
    match node.primitive:
        case Call(composite):
            return composite.function
        case Gather(site=site) if site.span:
            return textwrap.shorten(site.span.text, 60, placeholder=" ...")
        case Elementwise(symbol) | Compare(symbol):
            return symbol
        case Reduce(combine):
            return combine
    return {"pad": "padded"}.get(node.primitive.name, node.primitive.name)


class HoleMaker:
    def __init__(self, program: Program, sources: Sequence[Stored], arch: Arch) -> None:
        """A hole's tiles come in the order of `sources`."""
        self._facts, self._arch = Facts(program, is_for_holes=True), arch
        self._sources = {each.memory.name: each for each in sources}
        self._settings = [*program.dims, *program.attrs]

    def holes(self, values: Mapping[Stored, Node], calls: Sequence[Node]) -> list[Hole]:
        """Values share a hole where that costs none of them any parallelism."""
        nests: list[Blocks] = []
        for tensor in sorted(values, key=lambda x: -sum(n != ONE for n in values[x].shape)):
            own = {tensor: values[tensor]}
            for at, nest in enumerate(nests):
                joined = self._traced({x.box.tensor: x.value for x in nest.writes} | own)
                if _is_as_parallel(joined, nest):
                    nests[at] = joined
                    break
            else:
                nests.append(self._traced(own))
        return [self._hole(nest, calls) for nest in nests]

    def _traced(self, values: Mapping[Stored, Node]) -> Blocks:
        return blocks_of(values, self._sources, self._facts)

    def _hole(self, nest: Blocks, calls: Sequence[Node]) -> Hole:
        reads = [box for x in self._sources.values() for box in nest.reads if box.tensor is x]
        writes = [each.box for each in nest.writes]
        names = distinct([box.tensor.memory.name for box in reads + writes])
        boxes = dict(zip(names, reads + writes, strict=True))
        levels = _streamed_levels(nest)
        # C++ has no arrays of length 0.
        walks, extents = _walks(nest, levels) or {"#": Walk.PARALLEL}, nest.extents or {"#": ONE}
        loop_names = distinct(
            [_loop_name(axis, extents, walks[axis], boxes) for axis in walks],
            beside=[name + role for name in names for role in ("Box", "IsDue")],
        )
        shared = (x.strides for box in writes for x in box.cuts)
        sweeping = (sweep.node for each in nest.writes for sweep in each.sweeps)
        rereads = (x for x in sweeping if not isinstance(x.primitive, Reduce | Cumsum | Matmul))
        return Hole(
            reads=tuple(dict.fromkeys(box.tensor.memory for box in reads)),
            writes=tuple(box.tensor.memory for box in writes),
            loops={
                axis: Loop(name, extents[axis], walks[axis], self._granule(axis, reads, writes))
                for axis, name in zip(walks, loop_names, strict=True)
            },
            passes=max(_passes(each, levels[0]) for each in nest.writes) if levels else 1,
            chains=tuple(dict.fromkeys(pair for axes in shared for pair in _chained(axes))),
            loads={name: boxes[name] for name in names[: len(reads)]},
            stores={name: boxes[name] for name in names[len(reads) :]},
            steps=tuple(self._listed(nest)),
            rereads=tuple(dict.fromkeys(map(step_name, rereads))),
            calls=tuple(calls),
        )

    def _granule(self, axis: str, reads: Sequence[Box], writes: Sequence[Box]) -> Size:
        """A tile splits no fractal, and no block in a row of the largest tensors."""
        most_axes = max(len(box.axes) for box in (*reads, *writes))
        sizes = []
        for box in (*reads, *writes):
            in_blocks = len(box.axes) == most_axes or not self._arch.copies_bytes
            for cut in (cut for cut in box.cuts if cut.plain_axis == axis):
                is_row = in_blocks and cut is box.cuts[-1]
                row = BLOCK_BYTES // box.item_bytes if is_row else 1
                sizes.append(cut.block * math.lcm(cut.fractal, row))
        symbolic = product(dict.fromkeys(x for x in sizes if x.constant is None))
        return symbolic * math.lcm(*(size.constant or 1 for size in sizes))

    def _listed(self, nest: Blocks) -> Iterator[str]:
        printer = Printer([*self._settings, *(box.tensor.memory.name for box in nest.reads)])
        yield from printer.definitions([each.value for each in nest.writes])
        for each in nest.writes:
            name, storage = each.box.tensor.memory.name, each.box.tensor.storage
            if printer.name(each.value) != name:
                yield f"{name}: {storage.logical.type} = {printer.name(each.value)}"
            if each.framed is not storage.logical:
                yield from printer.definitions([each.framed])
                yield f"store {printer.name(each.framed)} as {name}"


def _chained(strides: Mapping[str, Size]) -> Iterator[tuple[str, str]]:
    """Each pair of the digits of one index, the slower first."""
    for a, b in itertools.combinations(strides, 2):
        yield (a, b) if exact_quotient(strides[a], strides[b]) else (b, a)


def _is_as_parallel(joined: Blocks, nest: Blocks) -> bool:
    walks, before = (_walks(x, _streamed_levels(x)) for x in (joined, nest))
    parallel = {axis for axis in walks if walks[axis] is Walk.PARALLEL}
    return [*walks.values()] == [*before.values()] and parallel <= joined.writes[-1].box.axes


def _walks(nest: Blocks, levels: Sequence[_Axes]) -> dict[str, Walk]:
    """In the order of the loops. What is swept but cannot be streamed stays whole."""
    swept = {axis for each in nest.writes for sweep in each.sweeps for axis in sweep.axes}
    walks = {axis: Walk.PARALLEL for axis in nest.extents if axis not in swept}
    walks |= {axis: Walk.STREAMED for level in levels for axis in nest.extents if axis in level}
    return walks | {axis: Walk.WHOLE for axis in nest.extents if axis not in walks}


def _streamed_levels(nest: Blocks) -> list[_Axes]:
    """Each is walked inside those before it."""
    levels: list[_Axes] = []
    for sweep in (sweep for each in nest.writes for sweep in each.sweeps):
        if _can_stream(sweep.axes, _Axes().union(*levels), nest.writes):
            levels.append(sweep.axes)
    return levels


def _can_stream(axes: _Axes, outer: _Axes, writes: Sequence[Written]) -> bool:
    """What is carried from tile to tile must itself be no larger than a tile."""
    sweeps = [sweep for each in writes for sweep in each.sweeps]
    along = [sweep for sweep in sweeps if sweep.axes & axes]
    carried = along + [sweep for sweep in sweeps if sweep.axes & outer]
    if any(not axes <= sweep.axes for sweep in along) or any(axes & x.varies for x in carried):
        return False
    # An inner level is walked once for each tile of the outer ones, so it has no passes of its own.
    return not outer or not (
        any(sweep.running or sweep.axes & outer for sweep in along)
        or any(_passes(each, axes) > 1 for each in writes)
        or any(_barriers_before(each, outer).get(x.node) for each in writes for x in along)
    )


def _barriers_before(written: Written, streamed: _Axes) -> dict[Node, int]:
    """For each node, the longest chain of reductions along `streamed` that leads to it."""
    barriers = {x.node for x in written.sweeps if x.axes & streamed and not x.running}
    count: dict[Node, int] = {}
    for node in walk([written.root]):
        count[node] = max(map(count.__getitem__, node.operands), default=0) + (node in barriers)
    return count


def _passes(written: Written, streamed: _Axes) -> int:
    runs_along = bool(written.box.axes & streamed)
    return max(1, _barriers_before(written, streamed)[written.root] + runs_along)


def _loop_name(axis: str, extents: Mapping[str, Size], how: Walk, boxes: Mapping[str, Box]) -> str:
    """After its dims where they are few and tell it from the others, or else after its axis."""
    dims = extents[axis].dims
    is_alone = sum(each.dims == dims for each in extents.values()) == 1
    if extents[axis].dim or (is_alone and 1 <= len(dims) <= 2):
        return "_".join(["along", *sorted(dims)])
    named = (
        f"along_{name}_axis{place}"
        for name, box in reversed([*boxes.items()])
        for place, cut in enumerate(box.cuts)
        if axis in cut.strides
    )
    return next(named, "along_nothing" if how is Walk.PARALLEL else "along_reduced")
