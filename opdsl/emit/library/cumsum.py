"""CumSum along any axis. It runs in f32, so that the sums can be carried from tile to tile."""

from __future__ import annotations

from dataclasses import dataclass

from opdsl.emit.library import common
from opdsl.emit.library.common import Scratch, Stream, VectorCall
from opdsl.emit.library.matching import before_narrowing, input_of
from opdsl.emit.library.matrices import Layout, Matrix, per_block
from opdsl.ir.nodes import Node
from opdsl.ir.primitives.movement import Reshape, Slice
from opdsl.ir.primitives.reductions import Cumsum, Order
from opdsl.ir.program import Port, Program, Role
from opdsl.ir.sizes import ONE, Size, product
from opdsl.kernel.kernel import NoMatch, Unsupported
from opdsl.kernel.target.chips import Target
from opdsl.kernel.target.saturation import saturates
from opdsl.numerics.dtypes import BF16, F16, F32

_API = "CumSum"


@dataclass(frozen=True, kw_only=True)
class RunningSum(VectorCall):
    form = "cumsum"
    terms: Matrix
    sums: Matrix
    last_row: Matrix | None
    is_last_axis: bool
    batches: Size  # for any other axis, the matrices are this many runs of `length` rows
    length: Size
    is_sklansky: bool
    mends_overflow: bool  # that the chip's cast has saturated

    @property
    def widens(self) -> bool:
        return self.terms.dtype is not F32

    @property
    def narrowing(self) -> str | None:
        """The mode that rounds to nearest even on every chip that has the dtype."""
        return {F16: "CAST_NONE", BF16: "CAST_RINT"}.get(self.sums.dtype)


def plan_cumsum(program: Program, target: Target) -> RunningSum:
    outputs = program.ports_of(Role.OUTPUT)
    result = next((p for p in outputs if isinstance(_sum(p).primitive, Cumsum)), None)
    if not result or not (source := input_of(_sum(result).operands[0], program)):
        raise NoMatch
    others = [port for port in outputs if port is not result]
    if len(others) > 1 or not all(_is_last_row(port.value, result.value) for port in others):
        raise NoMatch
    scan = _sum(result).primitive
    assert isinstance(scan, Cumsum)
    _require_support(scan, source, result, target)
    if laid_out := next((port for port in (source, *outputs) if port.storage.steps), None):
        raise Unsupported(f"{_API} cannot take `{laid_out.name}` as {laid_out.storage.description}")

    shape = source.type.shape
    batches, length = product(shape[: scan.axis]), shape[scan.axis]
    is_last_axis = scan.axis == len(shape) - 1
    rows, columns = (batches, length)
    if not is_last_axis:
        rows, columns = batches * length, product(shape[scan.axis + 1 :])

    def matrix(port: Port, rows: Size) -> Matrix:
        width = per_block(source.type.dtype)  # one pitch for every dtype
        return Matrix(port, Layout.ND, (), (rows, columns), (rows, columns), width)

    terms, sums = matrix(source, rows), matrix(result, rows)
    last_rows = [matrix(port, ONE) for port in others]
    is_limited = saturates(result.value)
    mends_overflow = target.arch.always_saturates and sums.dtype is F16 and not is_limited
    notes = ["it adds line by line in f32"] * (scan.order is Order.EXACT)
    notes += ["one tile must hold the whole axis"] * (scan.order is Order.SKLANSKY)
    updates = result.updates == source.name and sums.lies_like(terms)
    # The API wants room for a row even where it leaves it alone.
    carry = "Max({rows} * kBlockBytes, {columns} * 4)" if is_last_axis else "{columns} * 4"
    scratch = [Scratch("carry", carry)]
    for name, each in {"wideTerms": terms, "wideSums": sums}.items():
        scratch += [Scratch(name, "{rows} * {columns} * 4")] * (each.dtype is not F32)
    return RunningSum(
        api=_API,
        reason=common.reason(_API, notes),
        checks=common.block_checks([terms, sums], target.arch),
        fields=(*common.TILE, common.TMP_BYTES),
        files=common.VECTOR_FILES | (common.NARROWING_FILES if mends_overflow else {}),
        saturates=is_limited,
        host_includes=("opdsl_tile_search.h", *common.VENDOR_TILING),
        in_place=frozenset([result.name] if updates else []),
        options=target.options.given & {"tmp"},
        matrices=(terms, sums, *last_rows),
        streams=common.double_buffered([Stream(source=terms), Stream(target=sums)], target.arch),
        scratch=tuple(scratch),
        tmp="stack" if target.options.tmp_on_stack else "shared",
        terms=terms,
        sums=sums,
        last_row=next(iter(last_rows), None),
        is_last_axis=is_last_axis,
        batches=batches,
        length=length,
        is_sklansky=scan.order is Order.SKLANSKY,
        mends_overflow=mends_overflow,
    )


def _sum(output: Port) -> Node:
    return before_narrowing(output.value)


def _is_last_row(node: Node, matrix: Node) -> bool:
    if isinstance(node.primitive, Reshape):
        (node,) = node.operands
    last = Slice(0, matrix.shape[0] - 1, ONE, 1)
    return matrix.type.rank == 2 and node.primitive == last and node.operands == (matrix,)


def _require_support(scan: Cumsum, source: Port, result: Port, target: Target) -> None:
    arch, dtypes = target.arch, (source.type.dtype, result.type.dtype)
    common.require_api(_API, arch)
    if scan.acc is not F32:
        raise Unsupported(f"{_API} adds in f32, not in {scan.acc}")
    if set(dtypes) - {F32, F16, BF16} or dtypes[1].bits < dtypes[0].bits:
        raise Unsupported("{} is not called to make {} into {}".format(_API, *dtypes))
    if BF16 in dtypes and not arch.has_bf16:
        raise Unsupported(f"{arch.number} has no bf16")
    if scan.order is Order.SKLANSKY and not arch.has_sklansky:
        raise Unsupported(f"{arch.number} has no Sklansky {_API}, which came with 3510")
