"""Runs a whole kernel. Its cores take turns, each from one meeting to the next."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdsl.ir.interpreter import interpret
from opdsl.ir.nodes import Bindings
from opdsl.ir.sizes import ZERO, Size
from opdsl.kernel.target.chips import Arch
from opdsl.kernel.tile import cube
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.interpreter import cube as cube_core
from opdsl.kernel.tile.interpreter.core import Chip, Core
from opdsl.kernel.tile.interpreter.instructions import execute
from opdsl.kernel.tile.interpreter.library import delegate
from opdsl.kernel.tile.interpreter.memory import Tensor
from opdsl.kernel.tile.interpreter.values import Fault, Values
from opdsl.kernel.tile.printer import print_statement
from opdsl.kernel.tile.routines import (
    CORE,
    DEPTH,
    EXCHANGE,
    PARTS,
    TEAMS,
    TiledKernel,
    TiledStage,
    cores_in,
)
from opdsl.kernel.tile.statements import Body, Meet, Register, Statement, View
from opdsl.numerics.dtypes import Array

_PERIODS: Mapping[type, int] = {cube.HandOver: 1, cube.EndRelay: 0}  # others end all legs


@dataclass(frozen=True)
class Tiling:
    """What the host chooses for a stage."""

    sizes: Mapping[str, int]
    teams: int = 1
    parts: int = 1
    depth: int = 2
    routine: int = 0

    @property
    def variables(self) -> dict[str, int]:
        choices = {TEAMS: self.teams, PARTS: self.parts, DEPTH: self.depth}
        return {**self.sizes, **{str(name): value for name, value in choices.items()}}


def run(
    kernel: TiledKernel,
    arch: Arch,
    bindings: Bindings,
    inputs: Mapping[str, Array],
    tilings: Sequence[Tiling],
    in_place: Mapping[str, str] | None = None,
) -> dict[str, Array]:
    """From the bytes of each input to those of each output that it writes. Raises `Fault`.

    `in_place` has the outputs that share the memory of an input, and each one's input.
    """
    bindings = replace(bindings, dims=kernel.with_derived(bindings.dims))
    stages = list(zip(kernel.stages, tilings, strict=True))
    written = [memory for stage in kernel.stages for memory in stage.writes]
    sizes = {memory.name: memory.byte_count.evaluate(bindings.dims) for memory in written}
    sizes[EXCHANGE] = max((_exchanged(*stage, bindings.dims) for stage in stages), default=0)
    partial = [(x.exchanged, y.variables) for stage, y in stages for x in stage.cube_routines]
    sizes[cube.PARTIAL_SUMS] = max([0, *(x.evaluate({**bindings.dims, **y}) for x, y in partial)])
    tensors = {name: Tensor(f"@{name}", size) for name, size in sizes.items()}
    tensors |= {name: Tensor(f"@{name}", data.size, data) for name, data in inputs.items()}
    tensors |= {output: tensors[name] for output, name in (in_place or {}).items()}
    results = interpret(kernel.settings.values(), bindings)
    settings = {
        name: Values(node.dtype, held.reshape(1), np.array([True]))
        for (name, node), held in zip(kernel.settings.items(), results, strict=True)
    }
    chip = Chip(arch, tensors, settings, max((x.teams * x.parts for x in tilings), default=1))
    known = {**bindings.dims, **{name: tilings[at].routine for name, at in kernel.choices.items()}}
    known |= {x: tilings[at].teams * tilings[at].parts for x, at in kernel.core_counts.items()}
    known[str(cube.CORES)] = chip.cores
    cores = [Core(chip, {**known, str(CORE): number}) for number in range(chip.cores)]
    _take_turns(chip, [_Thread(core, stages).block(kernel.body) for core in cores])
    return {x.name: tensors[x.name].contents for x in written if x.role == "output"}


def _exchanged(stage: TiledStage, tiling: Tiling, dims: Mapping[str, int]) -> int:
    each = ZERO if stage.delegated or stage.replaces else stage.routines[tiling.routine].exchanged
    return (each * TEAMS).evaluate({**dims, **tiling.variables})


def _take_turns(chip: Chip, threads: Sequence[Iterator[Meet]]) -> None:
    with np.errstate(all="ignore"):
        while any(meetings := [next(thread, None) for thread in threads]):
            if not all(meetings):
                raise Fault(f"core {meetings.index(None)} has ended, and others wait for it")
            if chip.cores > 1 and not chip.arch.meets:
                raise Fault("this chip's cores cannot wait for each other")
            chip.period += _PERIODS.get(type(meetings[0]), cube.LEGS_UNDER_WAY)


class _Thread:
    """The flow of control on one core."""

    def __init__(self, core: Core, stages: Sequence[tuple[TiledStage, Tiling]]) -> None:
        self._core, self._stages = core, stages

    def block(self, body: Body) -> Generator[Meet, None, bool]:
        """Pauses at each meeting. Returns whether the loop around it is to end."""
        variables, is_left = self._core.variables, False
        declared = (x.name for x in body if isinstance(x, tile.Let))
        hidden = {name: variables[name] for name in declared if name in variables}
        for statement in body:
            try:
                if is_left := (yield from self._statement(statement)):
                    break
            except Fault as fault:
                raise Fault(f"{fault}\n  in {print_statement(statement)}") from None
        variables |= hidden
        return is_left

    def _statement(self, statement: Statement) -> Generator[Meet, None, bool]:
        core = self._core
        if (read := statement.read) + (written := statement.written):
            core.pipes.issue(statement.pipe, map(core.cells, read), map(core.cells, written))
        match statement:
            case tile.Let(name, _, value) | tile.Set(Register(name), value):
                core.assign(name, value)
            case tile.Set(View() as target, value):
                core.cells(target).write(core.index(target), core.scalar(value))
            case tile.If(condition, body) if core.scalar(condition).defined("the condition"):
                return (yield from self.block(body))
            case tile.If():
                pass
            case tile.For():
                yield from self._loop(statement)
            case tile.Leave():
                return True
            case tile.Flip(buffer):
                core.flip(buffer)
            case tile.Sync(before, after):
                core.pipes.sync(before, after)
            case tile.Meet():
                core.pipes.drain()
                yield statement
            case tile.Drain():
                core.pipes.drain()
                core.drains += 1
            case tile.Forget():
                core.cached_in.clear()
            case tile.Run(number):
                cores = cores_in(number)
                is_alone = str(cores) in core.variables and core.size(cores) == 1
                if not is_alone or core.size(CORE) == 0:
                    yield from self._stage(*self._stages[number])
            case cube.Transfer() | cube.Fixpipe():
                cube_core.execute(statement, core)
            case _:
                execute(statement, core)
        return False

    def _stage(self, stage: TiledStage, tiling: Tiling) -> Generator[Meet, None, None]:
        core = self._core
        if stage.delegated and not stage.ways:
            if core.size(CORE) == 0:
                delegate(stage.delegated, core)
            return
        ways = stage.ways or [(routine,) for routine in stage.routines]
        for routine in ways[tiling.routine]:
            core.variables |= tiling.variables
            core.allocate(routine.buffers)
            yield from self.block(routine.body)
            core.pipes.drain()
            core.drains += 1

    def _loop(self, loop: tile.For) -> Generator[Meet, None, None]:
        core, at = self._core, Size.of(loop.name)
        outer = {name: x for name, x in core.variables.items() if name == loop.name}
        core.assign(loop.name, loop.start)
        while core.size(at) < core.size(loop.stop) and not (yield from self.block(loop.body)):
            if (step := core.size(loop.step)) < 1:
                raise Fault(f"the loop takes a step of {step}")
            core.variables[loop.name] = core.size(at) + step
        core.variables |= outer
