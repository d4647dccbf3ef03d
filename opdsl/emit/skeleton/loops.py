"""Groups a program's outputs into loop nests, and decides how each loop is walked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opdsl.emit.skeleton.indices import Loop, Walk, loops_of
from opdsl.emit.skeleton.tracing import Access, Output, Trace, trace
from opdsl.ir.nodes import Node, walk
from opdsl.ir.primitives.reductions import Cumsum, Matmul, Reduce
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE
from opdsl.kernel.kernel import step_name


@dataclass(frozen=True)
class Nest:
    """Loops that make some of a program's outputs from its inputs alone."""

    loops: tuple[Loop, ...]
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    passes: int  # over the streamed loops: one more for each reduction that must be complete first
    rereads: tuple[str, ...]  # the steps, other than reductions, that take in a whole axis


def nests_of(program: Program) -> list[Nest]:
    """Outputs share a nest where that costs neither of them any parallelism."""
    nests: list[Nest] = []
    for port in sorted(program.ports_of(Role.OUTPUT), key=_long_axes, reverse=True):
        for at, nest in enumerate(nests):
            joined = _nest(trace(program, [*(write.port for write in nest.writes), port]))
            if _keeps(nest, joined):
                nests[at] = joined
                break
        else:
            nests.append(_nest(trace(program, [port])))
    return nests


def _long_axes(port: Port) -> int:
    return sum(size != ONE for size in port.type.shape)


def _keeps(nest: Nest, joined: Nest) -> bool:
    parallel = {loop for loop in joined.loops if loop.walk is Walk.PARALLEL}
    same_walks = [loop.walk for loop in nest.loops] == [loop.walk for loop in joined.loops]
    return same_walks and parallel <= loops_of(joined.writes[-1].indices)


def _nest(traced: Trace) -> Nest:
    """Streams each sweep that allows it, each inside those before. The others stay whole."""
    outputs = traced.outputs
    levels: list[frozenset[Loop]] = []
    for sweep in (sweep for output in outputs for sweep in output.sweeps):
        if _can_stream(sweep.loops, frozenset[Loop]().union(*levels), outputs):
            levels.append(sweep.loops)
        for loop in sweep.loops:
            loop.walk = Walk.WHOLE
    depth = {loop: at for at, level in enumerate(levels, start=1) for loop in level}
    for loop in depth:
        loop.walk = Walk.STREAMED
    loops = sorted(traced.loops, key=lambda x: (x.walk is Walk.WHOLE, depth.get(x, 0)))
    passes = max(_passes(output, levels[0]) for output in outputs) if levels else 1
    sweeping = (sweep.node.primitive for output in outputs for sweep in output.sweeps)
    rereads = {
        step_name(each): None for each in sweeping if not isinstance(each, Reduce | Cumsum | Matmul)
    }
    writes = tuple(output.write for output in outputs)
    return Nest(tuple(loops), traced.reads, writes, passes, tuple(rereads))


def _can_stream(loops: frozenset[Loop], outer: frozenset[Loop], outputs: Sequence[Output]) -> bool:
    """What is carried from tile to tile must itself be no larger than a tile."""
    sweeps = [sweep for output in outputs for sweep in output.sweeps]
    along = [sweep for sweep in sweeps if sweep.loops & loops]
    carried = along + [sweep for sweep in sweeps if sweep.loops & outer]
    if any(not loops <= sweep.loops for sweep in along) or any(loops & s.varies for s in carried):
        return False
    # An inner level is walked once for each tile of the outer ones, so it has no passes of its own.
    return not outer or not (
        any(sweep.running or sweep.loops & outer for sweep in along)
        or any(_passes(output, loops) > 1 for output in outputs)
        or any(_barriers_before(o, outer).get(s.node) for o in outputs for s in along)
    )


def _barriers_before(output: Output, streamed: frozenset[Loop]) -> dict[Node, int]:
    """For each node, the longest chain of reductions along `streamed` that leads to it."""
    barriers = {s.node for s in output.sweeps if s.loops & streamed and not s.running}
    count: dict[Node, int] = {}
    for node in walk([output.root]):
        count[node] = max(map(count.__getitem__, node.operands), default=0) + (node in barriers)
    return count


def _passes(output: Output, streamed: frozenset[Loop]) -> int:
    runs_along = bool(loops_of(output.write.indices) & streamed)
    return max(1, _barriers_before(output, streamed)[output.root] + runs_along)
