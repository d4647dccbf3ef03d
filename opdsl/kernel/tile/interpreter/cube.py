"""What a cube core's statements do. L0A, L0B and L0C hold plain matrices here, and L1 holds Nz."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opdsl.ir.sizes import ONE
from opdsl.kernel.loops.matrices import FRACTAL
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.target.cube import MX_GROUP, MX_PAIR
from opdsl.kernel.tile import cube
from opdsl.kernel.tile.interpreter.core import Core
from opdsl.kernel.tile.interpreter.values import Values, applied
from opdsl.kernel.tile.statements import Place, View
from opdsl.numerics.dtypes import F8E8M0, F64, I64, Array


def execute(step: cube.Transfer | cube.Fixpipe, core: Core) -> None:
    match step:
        case cube.Pick():
            _pick(step, core)
        case cube.Fetch():
            _fetch(step, core)
        case cube.Fill(result, bits, count):
            core.write(result, core.line(result, core.count(count)), Values.of(bits, result.dtype))
        case cube.Feed():
            _feed(step, core)
        case cube.FeedBias(result, source, columns):
            places = np.arange(core.count(columns))
            core.write(result, places, applied("cast", result.dtype, core.read(source, places)))
        case cube.Mmad():
            _mmad(step, core)
        case cube.Fixpipe():
            _fixpipe(step, core)


def _places(start: int, rows: int, columns: int, stride: int, strip: int | None = None) -> Array:
    """`stride` is from row to row, or else from strip to strip."""
    row, column = np.ogrid[:rows, :columns]
    if not strip:
        return np.asarray(start + row * stride + column)
    return np.asarray(start + column // strip * stride + row * strip + column % strip)


def _in_l1(core: Core, tile: View, rows: int, columns: int, height: int) -> Array:
    strip = per_block(tile.dtype)
    return _places(core.size(tile.offset), rows, columns, height * strip, strip)


def _fetch(step: cube.Fetch, core: Core) -> None:
    tile, source, strip = step.result, step.source, per_block(step.result.dtype)
    rows, columns, height = map(core.size, (step.rows, step.columns, step.height))
    if not (rows and columns):
        return
    whole, strip_or_none = -(-columns // strip) * strip, strip if step.is_nz else None
    near = _in_l1(core, tile, rows, whole, height)
    far = _places(core.size(source.offset), rows, columns, core.size(step.stride), strip_or_none)
    core.write(tile, near, Values.of(0, tile.dtype))
    values = core.chip.tensors[source.memory].read(source.dtype, far, core.now)
    core.write(tile, near[:, :columns], values)


def _pick(step: cube.Pick, core: Core) -> None:
    tile, strip = step.result, per_block(step.result.dtype)
    whole = -(-core.size(step.columns) // strip) * strip
    for row in range(core.size(step.rows)):
        index, line = core.scalar(step.indices + row).defined("an index").item(), tile + row * strip
        core.write(
            tile, _in_l1(core, line, 1, whole, core.size(step.height)), Values.of(0, tile.dtype)
        )
        if index >= 0:
            _fetch(
                replace(step, result=line, source=step.source + step.stride * index, rows=ONE), core
            )


def _feed(step: cube.Feed, core: Core) -> None:
    lines, terms, height = map(core.count, (step.lines, step.terms, step.height))
    first, end = core.size(step.first), core.size(step.first) + terms
    if step.is_transposed:
        places = _in_l1(core, step.source, end, lines, height).T
    else:
        places = _in_l1(core, step.source, lines, end, height)
    values = core.read(step.source, places[:, first:])
    core.write(step.result, _places(0, lines, terms, terms), values)
    if step.scales:
        pairs = _in_l1(core, step.scales, end // MX_PAIR, lines, core.count(step.pairs)).T
        group = np.arange(first, end) // MX_GROUP
        codes = core.read(step.scales.read_as(F8E8M0), 2 * pairs[:, group // 2] + group % 2)
        core.scales[core.cells(step.result)] = applied("cast", F64, codes)


def _mmad(step: cube.Mmad, core: Core) -> None:
    m, n, k = map(core.count, (step.m, step.n, step.k))
    sums, wide = step.result, F64 if step.result.dtype.is_float else I64

    def factors(operand: View, lines: int) -> Values:
        values = applied("cast", wide, core.read(operand, _places(0, lines, k, k)))
        if not step.is_scaled:
            return values
        return applied("*", wide, values, core.scales[core.cells(operand)][:lines])

    a, b = map(factors, step.operands, (m, n))
    total = Values(wide, a.held @ b.held.T, np.outer(a.is_defined.all(1), b.is_defined.all(1)))
    places = _in_l0c(m, n, m)
    if step.bias and step.takes_bias and core.scalar(step.takes_bias).defined("a choice"):
        total = applied("+", wide, total, applied("cast", wide, core.read(step.bias, np.arange(n))))
    elif not core.scalar(step.is_first).defined("a choice"):
        total = applied("+", wide, total, applied("cast", wide, core.read(sums, places)))
    core.cells(sums).spoil(sums.dtype, _in_l0c(m + -m % FRACTAL, n + -n % FRACTAL, m))
    core.write(sums, places, applied("cast", sums.dtype, total))


def _in_l0c(rows: int, columns: int, m: int) -> Array:
    return _places(0, rows, columns, (m + -m % FRACTAL) * FRACTAL, FRACTAL)


def _fixpipe(step: cube.Fixpipe, core: Core) -> None:
    if step.word or step.words:
        raise NotImplementedError("the interpreter has no quantised product")
    rows, columns, m, stride = map(core.count, (step.rows, step.columns, step.m, step.stride))
    held = _in_l0c(rows, columns, m) + core.size(step.source.offset)
    sums, result = core.read(step.source, held), step.result
    if step.has_relu:
        sums = replace(sums, held=np.where(sums.held < 0, 0, sums.held).astype(sums.held.dtype))
    values = applied("saturate" if step.saturates else "cast", result.dtype, sums)
    places = _places(core.size(result.offset), rows, columns, stride, step.strip)
    if not isinstance(result, Place):
        core.write(result, places, values)
    elif step.adds:
        core.chip.tensors[result.memory].add(places, values, core.now)
    else:
        values.defined("a sum")
        core.chip.tensors[result.memory].write(places, values, core.now)
