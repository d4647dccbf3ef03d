"""AdjustSoftMaxRes, which fills the rows of a softmax that were masked throughout."""

from __future__ import annotations

from dataclasses import dataclass

from opdsl.emit.library import common
from opdsl.emit.library.common import Scratch, Stream, VectorCall
from opdsl.emit.library.matching import Scalar, before_rounding, inputs_of, one_call, scalar_of
from opdsl.emit.library.matrices import Layout, Matrix, rows_of
from opdsl.ir.nodes import Node
from opdsl.ir.program import Program, Role
from opdsl.ir.sizes import ONE
from opdsl.kernel.kernel import Field, NoMatch, Unsupported
from opdsl.kernel.target.chips import Target
from opdsl.numerics.dtypes import F16, F32, U32

_API = "AdjustSoftMaxRes"


@dataclass(frozen=True, kw_only=True)
class Adjust(VectorCall):
    form = "adjust"
    data: Matrix
    maxima: Matrix
    matched: str | None  # the output that tells whether any row was filled
    from_bits: Scalar
    fill: Scalar
    row_step: int  # what the rows of a tile are a multiple of

    @property
    def is_nz(self) -> bool:
        return self.data.layout is Layout.NZ

    def template_arguments(self, is_nz: bool) -> str:
        flags = ["/* isDataFormatNZ */ true"] if is_nz else []
        if self.maxima.layout is Layout.SINGLE:
            flags = ["false", "/* stepSizeMode */ 1"]
        return ", ".join([self.data.dtype.cpp, self.maxima.dtype.cpp, *flags])


def plan_adjust(program: Program, target: Target) -> Adjust:
    results = {port.name: port.value for port in program.ports_of(Role.OUTPUT)}
    composite, taken = one_call(results, program, "adjust_softmax")
    source, row_max = inputs_of(composite, program, "y", "row_max")
    bits, to = composite.arguments["from_bits"], composite.arguments["to"]
    from_bits = scalar_of(bits, U32)
    fill = scalar_of(before_rounding(to) if isinstance(to, Node) else to, source.type.dtype)
    is_as_stored = composite.arguments["row_max"] is row_max.storage.logical
    is_integer = bits.dtype.is_integer if isinstance(bits, Node) else isinstance(bits, int)
    if not (from_bits and fill and is_as_stored and is_integer and source.type == taken[0].type):
        raise NoMatch
    if row_max.type.shape != (*source.type.shape[:-1], ONE):
        raise NoMatch

    arch = target.arch
    common.require_api(_API, arch)
    dtypes = source.type.dtype, row_max.type.dtype
    if dtypes not in ((F32, F32), (F16, F32), (F16, F16)):
        raise Unsupported("{} has no form with {} data and {} maxima".format(_API, *dtypes))
    data, result = rows_of(source, _API), rows_of(taken[0], _API)
    maxima = rows_of(row_max, _API, is_statistic=True)
    if data.layout is not result.layout:
        raise Unsupported(f"{_API} works in place, and so keeps the layout")
    if data.layout is Layout.NZ and maxima.layout is Layout.SINGLE:
        raise Unsupported(f"{_API} takes one max a row with ND data only")
    if (matched := taken.get(1)) and matched.storage.steps:
        raise Unsupported(f"{_API} gives `{matched.name}` as one plain byte")
    if matched and not arch.copies_bytes:
        raise Unsupported(f"{arch.number} has no DataCopyPad for the one byte of `{matched.name}`")

    matrices = (data, maxima, result)
    updates = result.port.updates == data.name and result.lies_like(data)
    probe = [Scratch("probe", "{rows} * kBlockBytes")] if matched else []
    return Adjust(
        api=_API,
        reason=common.reason(_API, []),
        checks=common.block_checks(matrices, arch),
        fields=(
            common.ROWS_PER_CORE,
            *common.TILE,
            Field("uint32_t", "fromBits", "the max that marks a row"),
            Field("float", "fill", "what such a row becomes"),
        ),
        files=common.VECTOR_FILES,
        host_includes=("opdsl_tile_search.h",),
        in_place=frozenset([result.name] if updates else []),
        matrices=matrices,
        streams=common.double_buffered([Stream(data, result), Stream(source=maxima)], arch),
        scratch=(*probe, *common.zeros_for(matrices)),
        data=data,
        maxima=maxima,
        matched=matched.name if matched else None,
        from_bits=from_bits,
        fill=fill,
        row_step=1 if arch.copies_bytes or maxima.layout is Layout.LANES else maxima.width,
    )
