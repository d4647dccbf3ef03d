"""What the vendor's library computes, for ordinary values. The CPU model knows its limits."""

from __future__ import annotations

import numpy as np

from opdsl.ir.sizes import Size
from opdsl.kernel.loops.nest import Access, Delegated
from opdsl.kernel.loops.products import Product
from opdsl.kernel.target import library
from opdsl.kernel.target.chips import per_block
from opdsl.kernel.tile.interpreter.core import Core
from opdsl.kernel.tile.interpreter.values import Fault, Values, applied, reduced
from opdsl.kernel.tile.statements import LibraryCall, View
from opdsl.numerics.dtypes import BOOL, BY_SPELLING, F32, F64, I64, Array


def call(step: LibraryCall, core: Core) -> None:
    rows, length, pitch = map(core.count, (step.rows, step.length, step.pitch))
    limits = library.APIS[step.api]
    if rows > (limits.most_rows or rows) or pitch > (limits.most_columns or pitch):
        raise Fault(f"{step.api} takes no tile of {rows} by {pitch}")
    source, *others = (each for each in step.operands if isinstance(each, View))
    x = core.read(source, core.grid(source, rows, length, pitch))
    given = [core.read(each, _blocks(core, each, rows))[:, :1] for each in others]
    statistics: list[Values] = []
    if step.api == library.ADJUST:
        x = _adjusted(x, given[0], *map(core.scalar, step.operands[2:]))
    elif library.function_of(step.api) == "CumSum":
        x = _running_sums(x, library.SUMS_ALONG in step.api, library.SKLANSKY in step.api)
    else:
        x, *statistics = _softmax(step.api, x, *given)
    core.write(step.results[0], core.grid(step.results[0], rows, length, pitch), x, pitch)
    for view, values in zip(step.results[1:], statistics, strict=False):
        core.write(view, _blocks(core, view, rows), values)


def _blocks(core: Core, statistic: View, rows: int) -> Array:
    return core.grid(statistic, rows, per_block(statistic.dtype), per_block(statistic.dtype))


def _adjusted(y: Values, top: Values, bits: Values, fill: Values) -> Values:
    word = BY_SPELLING[f"u{top.dtype.bits}"]
    matches = applied("==", BOOL, applied("bitcast", word, top), applied("cast", word, bits))
    return applied("where", y.dtype, matches, applied("bitcast", y.dtype, fill), y)


def _running_sums(terms: Values, is_along_rows: bool, is_sklansky: bool) -> Values:
    axis, sums = int(is_along_rows), terms.held.copy()
    places = np.arange(sums.shape[axis])
    for span in 1 << np.arange(len(places).bit_length()) if is_sklansky else ():
        upper = places[places & span > 0]
        np.moveaxis(sums, axis, 0)[upper] += np.moveaxis(sums, axis, 0)[upper // span * span - 1]
    sums = sums if is_sklansky else sums.cumsum(axis)
    return Values(F32, sums, np.logical_and.accumulate(terms.is_defined, axis))


def _softmax(api: str, x: Values, *earlier: Values) -> list[Values]:
    def of(operation: str, *operands: Values) -> Values:
        return applied(operation, F32, *operands)

    top = reduced("maximum", x)[:, None]
    top = of("maximum", earlier[1], top) if earlier else top
    weights = of("exp", of("-", x, top))
    total = reduced("+", weights)[:, None]
    if earlier:
        factor = of("exp", of("-", earlier[1], top))
        return [weights, of("+", of("*", factor, earlier[0]), total), top, factor]
    shares = weights if api == library.FLASH else of("/", weights, total)
    return [of("log10", shares) if api == library.LOG_SOFTMAX else shares, total, top]


def delegate(step: Delegated, core: Core) -> None:
    """All of a product, on one core."""
    if not isinstance(step, Product) or step.word:
        raise NotImplementedError("the interpreter has no hole and no quantised product")
    chip, wide = core.chip, F64 if step.a.access.memory.dtype.is_float else I64

    def indices(access: Access, *axes: str) -> Array:
        extents: dict[str, Size] = {
            x: step.extents.get(x, step.depth) for x in (*step.batch, *axes)
        }
        grids = np.indices([*map(core.size, extents.values())])
        places = {**core.variables, **dict(zip(extents, grids, strict=True))}
        return np.broadcast_to(access.address.evaluate(places), grids.shape[1:])

    def read(access: Access, *axes: str) -> Array:
        tensor, dtype = chip.tensors[access.memory.name], access.memory.dtype
        values = tensor.read(dtype, indices(access, *axes), core.now)
        return applied("cast", wide, values).defined(f"an element of @{access.memory.name}")

    a, b = read(step.a.access, step.row, step.inner), read(step.b.access, step.inner, step.column)
    if step.ends:
        memory = step.ends.memory
        ends = chip.tensors[memory.name].read(I64, indices(step.ends), core.now).defined("an end")
        places = np.arange(a.shape[2 if step.has_groups_of_terms else 1])
        is_own = (places >= np.append(0, ends[:-1])[:, None]) & (places < ends[:, None])
        a = np.where(is_own[:, None] if step.has_groups_of_terms else is_own[..., None], a, 0)
    sums = a @ b
    if step.ends and not step.has_groups_of_terms:
        sums = np.broadcast_to(sums.sum(0), sums.shape).copy()
    sums += read(step.bias, step.row, step.column) if step.bias else 0
    exact, memory = Values.of(sums.clip(0) if step.has_relu else sums, wide), step.c.access.memory
    result = applied("saturate" if step.saturates else "cast", memory.dtype, exact)
    chip.tensors[memory.name].write(indices(step.c.access, step.row, step.column), result, core.now)
