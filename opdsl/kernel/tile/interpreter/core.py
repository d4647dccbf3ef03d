"""What one core holds while it runs a routine, and what sizes, views and scalars mean there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opdsl.ir.sizes import Size
from opdsl.kernel.target.chips import Arch, per_block
from opdsl.kernel.tile.interpreter.memory import Cells, Moment, Tensor
from opdsl.kernel.tile.interpreter.pipes import Pipes
from opdsl.kernel.tile.interpreter.values import Fault, Values, applied
from opdsl.kernel.tile.routines import CORE, Buffer
from opdsl.kernel.tile.statements import Number, Place, Register, Scalar, View
from opdsl.numerics.dtypes import I64, Array


@dataclass
class Chip:
    """What its cores share."""

    arch: Arch
    tensors: Mapping[str, Tensor]
    settings: Mapping[str, Values]
    cores: int
    period: int = 0  # see `Moment`


class Core:
    def __init__(self, chip: Chip, sizes: Mapping[str, int]) -> None:
        self.chip, self.pipes = chip, Pipes(chip.arch.orders_vectors)
        # With the dims. A defined i64 is an int, so that a size can use it.
        self.variables: dict[str, int | Values] = dict(sizes)
        self.cached_in: dict[str, Moment] = {}  # when the scalar unit first read each
        self.drains = 0
        self.scales: dict[Cells, Values] = {}  # of the MX operands in L0A and L0B
        self._halves: dict[str, list[Cells]] = {}

    @property
    def now(self) -> Moment:
        return Moment(self.chip.period, self.size(CORE), self.drains)

    def allocate(self, buffers: Mapping[str, Buffer]) -> None:
        for name, buffer in buffers.items():
            count = self.size(buffer.halves)
            byte_count = self.size(buffer.byte_count) // count
            self._halves[name] = [Cells(f"%{name}", byte_count) for _ in range(count)]

    def cells(self, view: View) -> Cells:
        return self._halves[view.buffer][0]

    def flip(self, buffer: str) -> None:
        self._halves[buffer].reverse()
        if len(self._halves[buffer]) == 1:
            self.pipes.drain()

    def size(self, size: Size) -> int:
        try:
            return size.evaluate(self.variables)  # type: ignore[arg-type]
        except TypeError:
            raise Fault(f"{size} is undefined") from None
        except ZeroDivisionError:
            raise Fault(f"{size} divides by 0") from None

    def index(self, operand: View | Place) -> Array:
        return np.array([self.size(operand.offset)])

    def count(self, size: Size) -> int:
        if (count := self.size(size)) < 1:
            raise Fault(f"{size} is {count}, and not every chip skips an empty instruction")
        return count

    def line(self, view: View, count: int) -> Array:
        return self.grid(view, 1, count, 0).ravel()

    def grid(self, view: View, runs: int, length: int, pitch: int) -> Array:
        """The indices of some runs, each of which must start a block."""
        starts = self.size(view.offset) + np.arange(runs) * pitch
        if length and (starts % per_block(view.dtype)).any():
            raise Fault(f"a run of %{view.buffer} does not start a block")
        return np.add.outer(starts, np.arange(length))

    def read(self, view: View, indices: Array) -> Values:
        return self.cells(view).read(view.dtype, indices)

    def write(self, view: View, indices: Array, values: Values, granule: int = 1) -> None:
        """The chip writes whole granules, so what follows each run up to their end is lost."""
        self.cells(view).write(indices, values)
        if spare := -indices.shape[-1] % granule:
            self.cells(view).spoil(view.dtype, indices[..., -1:] + 1 + np.arange(spare))

    def assign(self, name: str, value: Scalar) -> None:
        if isinstance(value, Size):
            self.variables[name] = self.size(value)
        elif (result := self.scalar(value)).dtype is I64 and result.is_defined.all():
            self.variables[name] = result.held.item()
        else:
            self.variables[name] = result

    def scalar(self, value: Scalar) -> Values:
        match value:
            case Size():
                return Values.of(self.size(value), I64)
            case Number(number, dtype):
                return Values.of(number, dtype)
            case Register(name, dtype) if name[0] != "$":
                return applied("cast", dtype, self.chip.settings[name])
            case Register(name):
                held = self.variables[name]
                return held if isinstance(held, Values) else Values.of(held, I64)
            case View():
                return self.read(value, self.index(value))
            case Place(memory, dtype):
                cached = self.cached_in.setdefault(memory, self.now)
                return self.chip.tensors[memory].read(dtype, self.index(value), self.now, cached)
        return applied(value.operation, value.dtype, *map(self.scalar, value.operands))
