"""What each copy and each vector instruction does to a core's memory."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np

from opdsl.ir.primitives.elementwise import Cast
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.target.operations import BITWISE, CIRCULAR, RELATIONS, VECTOR
from opdsl.kernel.target.saturation import is_saturated
from opdsl.kernel.tile import statements as tile
from opdsl.kernel.tile.interpreter import library
from opdsl.kernel.tile.interpreter.core import Core
from opdsl.kernel.tile.interpreter.values import Fault, Values, applied, evaluated, reduced
from opdsl.kernel.tile.statements import Spread, Statement, View
from opdsl.numerics.dtypes import BOOL, I32, U1, Array, DType
from opdsl.numerics.rounding import Rounding, to_whole

_FAR_ANGLE = 65504
_SORTED_GROUP, _LONGEST_RUN = 32, 4096
_REDUCE_SCRATCH = 72  # for each row


@functools.singledispatch
def execute(statement: Statement, core: Core) -> None:
    raise NotImplementedError(f"the interpreter has no {type(statement).__name__}")


execute.register(tile.LibraryCall, library.call)


@execute.register
def _(load: tile.Load, core: Core) -> None:
    near, far = _runs(load, core)
    dtype, chip = load.view.dtype, core.chip
    values = chip.tensors[load.place.memory].read(dtype, far, core.now)
    core.write(load.view, near, values, granule=per_block(dtype))


@execute.register
def _(store: tile.Store, core: Core) -> None:
    near, far = _runs(store, core)
    dtype, chip, memory = store.view.dtype, core.chip, store.place.memory
    if chip.cores > 1 and not chip.arch.copies_bytes and 0 < far.shape[-1] < per_block(dtype):
        raise Fault("on this chip, only a core that runs alone can store less than a block")
    values = core.read(store.view, near)
    values.defined("a stored element")
    chip.tensors[memory].write(far, values, core.now)


@execute.register
def _(step: tile.Vector, core: Core) -> None:
    operation, dtype, count = step.operation, step.result.dtype, core.count(step.count)
    sources = [(x, core.line(x, count)) for x in step.operands if isinstance(x, View)]
    read = (core.read(view, indices) for view, indices in sources)
    operands = [next(read) if isinstance(x, View) else core.scalar(x) for x in step.operands]
    result = _computed(core, operation, dtype, operands)
    if operation == "spread":
        result, count = result[np.arange(count).repeat(per_block(dtype))], count * per_block(dtype)
    indices = core.line(step.result, count)
    _require_apart(core, step.result, indices, sources, VECTOR[operation].is_in_place)
    core.write(step.result, indices, result, _granule(operation, dtype))
    if step.scratch:
        cells = core.cells(step.scratch)
        _use_scratch(core, step.scratch, cells.byte_count * 8 // step.scratch.dtype.bits, step)


@execute.register
def _(step: tile.Rowwise, core: Core) -> None:
    rows, pitch = core.count(step.rows), core.count(step.pitch)
    dtype, block = step.result.dtype, per_block(step.result.dtype)
    sources = []
    for view, spread in zip(step.operands, step.spreads, strict=True):
        if spread is Spread.ROWS:
            indices = core.grid(view, rows, block, block)[:, np.arange(pitch) % block]
        else:
            apart = {Spread.TILE: pitch, Spread.SPACED: core.size(step.apart)}.get(spread, 0)
            indices = core.grid(view, rows, pitch, apart)
        sources.append((view, indices))
    operands = [core.read(view, indices) for view, indices in sources]
    indices = core.grid(step.result, rows, pitch, pitch)
    _require_apart(core, step.result, indices, sources, may_coincide=True)
    core.write(step.result, indices, _computed(core, step.operation, dtype, operands))
    if step.scratch:
        _use_scratch(core, step.scratch, rows * 8 * block, step)


@execute.register
def _(step: tile.Reduce, core: Core) -> None:
    rows, length = core.count(step.rows), core.count(step.length)
    terms = core.grid(step.source, rows, length, core.size(step.pitch))
    result = reduced(step.operation, core.read(step.source, terms))
    indices = core.line(step.result, rows)
    _require_apart(core, step.result, indices, [(step.source, terms)], may_coincide=False)
    core.write(step.result, indices, result)
    assert step.scratch
    _use_scratch(core, step.scratch, rows * _REDUCE_SCRATCH, step)


@execute.register
def _(step: tile.Gather, core: Core) -> None:
    count, dtype = core.count(step.count), step.result.dtype
    each = per_block(dtype) if step.is_of_blocks else 1
    lanes = core.line(step.offsets, -(-count // each))
    offsets = core.read(step.offsets, lanes).defined("an offset")
    most = core.chip.arch.most_gathered_halves
    if most and dtype.bits == 16 and each == 1 and offsets.max() >= 2 * most:
        raise Fault(f"this chip cannot gather from byte {offsets.max()}")
    starts = offsets.astype(np.int64) + core.size(step.base)
    if (starts % (each * dtype.bits // 8)).any():
        raise Fault(f"an offset lies within {'a block' if each > 1 else 'an element'}")
    places = np.add.outer(starts // (dtype.bits // 8), np.arange(each)).ravel()[:count]
    places += core.line(step.source, 1)
    indices = core.line(step.result, count)
    sources = [(step.source, places), (step.offsets, lanes)]
    _require_apart(core, step.result, indices, sources, may_coincide=False)
    core.write(step.result, indices, core.read(step.source, places))


@execute.register
def _(step: tile.Unzip, core: Core) -> None:
    count = core.count(step.count)
    places = core.line(step.source, 2 * count)[core.size(step.first) :: 2]
    _rearrange(core, step.result, core.line(step.result, count), step.source, places)


@execute.register
def _(step: tile.Turn, core: Core) -> None:
    rows, pitch = core.count(step.rows), core.count(step.pitch)
    if rows % tile.TURNED_ROWS:
        raise Fault(f"a transpose takes its rows in groups of {tile.TURNED_ROWS}")
    places = core.grid(step.source, rows, pitch, pitch).T
    _rearrange(core, step.result, core.grid(step.result, pitch, rows, rows), step.source, places)


def _rearrange(core: Core, result: View, indices: Array, source: View, places: Array) -> None:
    _require_apart(core, result, indices, [(source, places)], may_coincide=False)
    core.write(result, indices, core.read(source, places))


@execute.register
def _(step: tile.Compress, core: Core) -> None:
    count = core.count(step.count)
    masks = [step.mask, step.mask + step.apart] if isinstance(step, tile.Split) else [step.mask]
    bits = (core.read(x, core.line(x, count)).defined("a bit of the mask") for x in masks)
    lanes = np.concatenate([np.flatnonzero(each) for each in bits])
    kept = core.read(step.source, core.line(step.source, count))[lanes]
    core.write(step.result, core.line(step.result, len(kept.held)), kept)
    core.variables[step.kept.name] = len(kept.held)


@execute.register
def _(step: tile.Peaks, core: Core) -> None:
    count, block = core.count(step.count), per_block(step.source.dtype)
    terms, indices = core.grid(step.source, count, block, block), core.line(step.result, count)
    _require_apart(core, step.result, indices, [(step.source, terms)], may_coincide=False)
    core.write(step.result, indices, reduced("maximum", core.read(step.source, terms)))


@execute.register
def _(step: tile.Sort, core: Core) -> None:
    rows, pitch = core.count(step.rows), core.count(step.pitch)
    scores, labels = (
        core.read(view, core.grid(view, rows, pitch, pitch)) for view in (step.scores, step.labels)
    )
    if pitch % _SORTED_GROUP or np.isnan(scores.defined("a score")).any():
        raise Fault(f"a sort takes groups of {_SORTED_GROUP} scores that are no NaN")
    order = np.argsort(-scores.held, axis=1, kind="stable")
    if isinstance(step, tile.Merge):
        rises = np.flatnonzero(scores.held[:, 1:] > scores.held[:, :-1]) + 1
        if rows > 1 or pitch >= _LONGEST_RUN or {*rises} - {*map(core.size, step.splits)}:
            raise Fault("a merge takes one short row of runs that are in order")
        words = core.read(step.labels, core.line(step.labels, 2 * pitch)).defined("a label")
        if (words != np.arange(2 * pitch)).any():
            raise Fault("a merge's labels count the words of its records")
    width = core.count(step.kept) if step.is_compact else pitch
    result = labels[np.arange(rows)[:, None], order[:, :width]]
    result = result.only_where(np.arange(width) < core.size(step.kept))
    core.write(step.result, core.grid(step.result, rows, width, width), result)
    assert step.scratch
    _use_scratch(core, step.scratch, rows * pitch * 2, step)


@execute.register
def _(step: tile.Ramp, core: Core) -> None:
    runs, pitch = core.count(step.runs), core.count(step.pitch)
    starts, steps = np.arange(runs) * core.size(step.run_step), np.arange(pitch)
    ramp = Values.of(np.add.outer(starts, steps * core.size(step.step)), I32)
    core.write(step.result, core.grid(step.result, runs, pitch, pitch), ramp)


def _computed(core: Core, operation: str, dtype: DType, operands: list[Values]) -> Values:
    first, saturates = operands[0], is_saturated(dtype, core.chip.arch)
    if operation in ("fill", "move", "spread"):
        return applied("cast", U1, first) if first.dtype is BOOL and dtype is U1 else first
    if operation.startswith("cast_"):
        mode = Rounding(operation.removeprefix("cast_").replace("none", "rint"))
        if first.dtype is dtype:
            return Values(dtype, to_whole(first.held, mode), first.is_defined)
        return evaluated(Cast(dtype, mode, dtype.is_integer or saturates), dtype, first)
    if operation == "axpy":
        return applied("+", dtype, first, applied("*", dtype, *operands[1:]))
    if operation in RELATIONS:
        return applied("cast", U1, applied(operation, BOOL, *operands))
    result = applied(operation, dtype, *operands)
    if operation in CIRCULAR:
        return result.only_where(abs(first.held) < _FAR_ANGLE)
    return applied("saturate", dtype, result) if saturates and operation != "where" else result


def _granule(operation: str, dtype: DType) -> int:
    """The elements in which the call that does it counts."""
    if operation == "spread":
        return 8 * per_block(dtype)
    if operation in RELATIONS:
        return 128
    if operation == "fill" and dtype.bits == 64:
        return 32
    return max(1, (16 if operation in (*BITWISE, "move", "fill") else 8) // dtype.bits)


def _runs(copy: tile.Copy, core: Core) -> tuple[Array, Array]:
    """The indices in the buffer, and those in the tensor."""
    length, runs, stride, pitch = map(core.size, (copy.length, copy.runs, copy.stride, copy.pitch))
    if min(length, runs) < 0 or (runs > 1 and pitch < length):
        raise Fault(f"{runs} runs of {length} elements cannot lie {pitch} apart")
    if length == stride == pitch:
        length, runs = length * runs, 1
    far = np.add.outer(core.size(copy.place.offset) + np.arange(runs) * stride, np.arange(length))
    return core.grid(copy.view, runs, length, pitch), far


def _use_scratch(core: Core, scratch: View, count: int, step: tile.Instruction) -> None:
    if scratch.buffer in {view.buffer for view in (step.result, *step.read)}:
        raise Fault(f"%{scratch.buffer} is both an operand and scratch space")
    core.cells(scratch).spoil(scratch.dtype, core.line(scratch, count))


def _require_apart(
    core: Core,
    result: View,
    indices: Array,
    sources: Iterable[tuple[View, Array]],
    may_coincide: bool,
) -> None:
    """An instruction works a repeat at a time, so it may overwrite what it has yet to read."""

    def bits(view: View, at: Array) -> tuple[int, int]:
        return at.min() * view.dtype.bits, (at.max() + 1) * view.dtype.bits

    start, stop = bits(result, indices)
    for view, at in (each for each in sources if each[0].buffer == result.buffer):
        low, high = bits(view, at)
        coincides = (low, high) == (start, stop) and np.array_equal(at, indices)
        if low < stop and start < high and not (may_coincide and coincides):
            raise Fault(f"the result overlaps an operand in %{result.buffer}")
