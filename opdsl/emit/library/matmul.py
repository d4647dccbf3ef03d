"""Matmul on the cube cores: each takes blocks of the result, from one matrix of the batch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from opdsl.emit.fixpipe import quant_mode
from opdsl.emit.library import common
from opdsl.emit.library.common import Library
from opdsl.emit.library.matrices import Layout, Matrix, matrix_of, per_block
from opdsl.emit.library.products import EPILOGUE_ADVICE, Operand, Product, match_product
from opdsl.ir.program import Port, Program
from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.ascendc import cpp
from opdsl.kernel.checks import Check, bound
from opdsl.kernel.kernel import SKELETON_HINT, Field, Unsupported
from opdsl.kernel.target.chips import Arch, Target
from opdsl.kernel.target.saturation import is_saturated
from opdsl.numerics.dtypes import BF16, F16, F32, I8, I32, DType

_API = "Matmul"
_FRACTAL = 16
_LARGEST_SIZE = 2**30  # which the library can still round up in int32_t
_LONGEST_PLAIN_ROW = 65534  # beyond it the library must be told to copy in a loop

# The vendor's table: operands, bias and results, and the chips that have them. `q` marks a result
# that is quantised. Any form may leave out the bias.
_DTYPES = (
    ("f32", "f32 f16", "f32 f16 bf16", "2201 3002 3510"),
    ("f16", "f32", "f32 f16", "2002"),
    ("f16", "f32 f16", "f32 f16 bf16", "2201 3002 3510"),
    ("f16", "f16", "f16", "3003"),
    ("bf16", "f32", "f32 f16 bf16", "2201 3002 3510"),
    ("bf16", "f16", "f32 f16", "2201 3510"),
    ("f32 f16 bf16", "bf16", "f32 f16 bf16", "3510"),
    ("i8", "i32", "i32", "2201 2002 3002 3510 3003"),
    ("i8", "i32", "qf16", "2201 3002 3510 3003"),
    ("i8", "i32", "qi8", "2201 3510 3003"),
    ("i8", "i32", "qbf16", "3510"),
    ("f16 bf16", "f32", "qi8", "2201 3510"),
)
_TILING_NAMES = {F32: "FLOAT", F16: "FLOAT16", BF16: "BF16", I8: "INT8", I32: "INT32"}

# How results leave: as the library has it; with saturation on; through a cast of our own; or as
# the library has it, to be clipped where they lie.
WayOut = Literal["plain", "saturating", "staged", "clipped"]


@dataclass(frozen=True)
class WholeShape:
    """The sizes from which the library works out its strides."""

    m: Size
    n: Size
    ka: Size
    kb: Size
    result_columns: Size | None  # where padding makes them differ from `n`


@dataclass(frozen=True, kw_only=True)
class CubeProduct(Library):
    form = "matmul"
    product: Product
    a: Matrix
    b: Matrix
    c: Matrix
    batch: Size
    shape: tuple[Size, Size, Size]  # m, n and k
    whole: WholeShape
    block_steps: tuple[int, int] | None  # what a core's rows and columns must be multiples of
    switches: dict[str, str]  # the members of MatmulConfig to set, each with its purpose
    relu_mode: str | None  # the QuantMode_t of our own Fixpipe, where the library's has no ReLU
    needs_local_workspace: bool
    way_out: WayOut

    @property
    def library_dtype(self) -> DType:
        """That of the results that the library gives."""
        return F32 if self.way_out == "staged" else self.c.dtype

    @property
    def bias_dtype(self) -> DType:
        return self.product.bias.type.dtype if self.product.bias else self.product.acc

    @property
    def is_per_channel(self) -> bool:
        return bool(self.product.quantisation and self.product.quantisation.is_per_channel)

    @property
    def ports(self) -> list[Port]:
        found = self.product
        words = found.quantisation.words if found.quantisation else None
        ports = (found.a.port, found.b.port, found.bias, words, found.result)
        return list({port.name: port for port in ports if port}.values())

    @staticmethod
    def is_batched(matrix: Matrix) -> bool:
        return product(matrix.batch) != ONE

    @staticmethod
    def tiling_name(dtype: DType) -> str:
        return f"DT_{_TILING_NAMES[dtype]}"


def plan_matmul(program: Program, target: Target) -> CubeProduct:
    found, arch = match_product(program), target.arch
    _require_dtypes(found, arch)
    a, b = _operand(found.a), _operand(found.b)
    c = _result(found, arch)
    if any(product(each.batch) not in (ONE, product(c.batch)) for each in (a, b)):
        raise Unsupported("Matmul takes an operand for each product of the batch, or one for all")
    # One tall product reads a shared `b` far less often than a batch of short ones does.
    tall_a, tall_c = a.with_batch_as_rows(), c.with_batch_as_rows()
    if product(b.batch) == ONE and tall_a and tall_c:
        a, c = tall_a, tall_c
    shape = (*c.valid, found.depth)
    whole, checks = _whole_shape(a, b, c)
    checks += _size_checks(whole, c, arch)

    switches = {}
    rows = [each.stored[1].constant for each in (a, b) if each.layout is Layout.ND]
    if any(row is None or row > _LONGEST_PLAIN_ROW for row in rows):
        switches["intrinsicsCheck"] = f"rows may have more than {_LONGEST_PLAIN_ROW} elements"
    if c.layout is Layout.NZ and c.width == 8:
        switches["isEnableChannelSplit"] = f"the blocks of {c.name} are 8 wide"
    relu = _relu_method(found, c, arch)
    if relu == "config":
        switches["enableRelu"] = "negative sums count as 0"
    quantisation = found.quantisation
    is_per_channel = quantisation.is_per_channel if quantisation else None

    fields = [Field("TCubeTiling", "cube")]
    if quantisation and not quantisation.words:
        fields.append(Field("uint64_t", "quantWord"))
    fields += [common.TMP_BYTES] * arch.matmul_uses_ub
    files = common.MATRIX_FILES | {"op_host/opdsl_cube.h": "library/matmul/cube.h"}
    if relu == "callback":
        files["op_kernel/opdsl_relu.h"] = "library/matmul/relu.h"
    way_out = _way_out(found, arch)
    if way_out == "staged":
        fields += common.TILE
        files |= common.NARROWING_FILES
    if way_out == "clipped":
        fields.append(common.TMP_BYTES)
        files |= common.COPY_FILES | {"op_kernel/opdsl_clip.h": "library/matmul/clip.h"}
    return CubeProduct(
        api=_API,
        reason=common.reason(_API, _notes(found, c, way_out, arch)),
        checks=tuple(checks),
        fields=tuple(fields),
        files=files,
        field_includes=common.VENDOR_STRUCTS,
        host_includes=("opdsl_cube.h",),
        cores="mixed" if way_out == "clipped" and arch.has_vector_cores else "cube",
        matrices=tuple({each.name: each for each in (a, b, c)}.values()),
        product=found,
        a=a,
        b=b,
        c=c,
        batch=product(c.batch),
        shape=shape,
        whole=whole,
        block_steps=_block_steps(a, b, c, arch),
        switches=switches,
        relu_mode=quant_mode(found.acc, c.dtype, is_per_channel) if relu == "callback" else None,
        needs_local_workspace=arch.matmul_uses_ub,
        way_out=way_out,
    )


def _require_dtypes(found: Product, arch: Arch) -> None:
    operand, bias, result = found.a.port.type.dtype, found.bias, found.result.type.dtype
    chip = arch.number
    if not any(chip in chips.split() for *_, chips in _DTYPES):
        raise Unsupported(
            f"no Matmul is emitted for {chip}, whose forms differ or are undocumented"
        )
    if found.quantisation and arch.matmul_uses_ub:
        raise Unsupported(f"{chip} has no Fixpipe")
    if found.b.port.type.dtype is not operand:
        raise Unsupported("Matmul takes two operands of one dtype")
    made = f"q{result}" if found.quantisation else result.name
    allowed = {
        name
        for operands, biases, results, chips in (map(str.split, row) for row in _DTYPES)
        if operand.name in operands and made in results and chip in chips
        for name in biases
    }
    form = f"Matmul from {operand} operands to {'quantised ' * bool(found.quantisation)}{result}"
    if not allowed:
        raise Unsupported(f"{chip} has no {form}")
    if bias and bias.type.dtype.name not in allowed:
        choices = " or ".join(sorted(allowed))
        raise Unsupported(
            f"{chip} has no {form} with a bias of {bias.type.dtype}, "
            f"so declare `{bias.name}` as {choices}"
        )
    if found.acc is not (acc := F32 if operand.is_float else I32):
        raise Unsupported(f"Matmul adds in {acc}, not in {found.acc}")


def _is_fractal(matrix: Matrix, *widths: int) -> bool:
    is_whole = matrix.stored[0] % _FRACTAL == ZERO
    return matrix.layout is Layout.NZ and matrix.width in widths and is_whole


def _operand(operand: Operand) -> Matrix:
    matrix = matrix_of(port := operand.port, _API)
    if matrix.layout is not Layout.ND and not _is_fractal(matrix, per_block(matrix.dtype)):
        raise Unsupported(f"Matmul cannot take `{port.name}` as {port.storage.description}")
    return replace(matrix, is_transposed=matrix.is_transposed != operand.is_transposed)


def _result(found: Product, arch: Arch) -> Matrix:
    matrix = matrix_of(port := found.result, _API)
    widths = {F32: (16, 8), I8: (32,)}.get(matrix.dtype, (16,))
    fits = matrix.layout is Layout.ND or _is_fractal(matrix, *widths)
    if not fits or matrix.is_transposed or (matrix.has_surround and matrix.is_padded):
        raise Unsupported(f"Matmul cannot write `{port.name}` as {port.storage.description}")
    if matrix.layout is Layout.NZ and matrix.width == 8 and not arch.has_channel_split:
        raise Unsupported(f"{arch.number} has no channel split")
    return matrix


def _relu_method(found: Product, c: Matrix, arch: Arch) -> Literal["config", "callback"] | None:
    if not found.has_relu:
        return None
    if not arch.matmul_relu:
        raise Unsupported(f"{arch.number} has no Matmul with ReLU, {EPILOGUE_ADVICE}")
    if arch.matmul_relu == "callback" and c.layout is not Layout.ND:
        raise Unsupported(f"{arch.number} has ReLU for an ND result of Matmul only")
    return arch.matmul_relu


def _whole_shape(a: Matrix, b: Matrix, c: Matrix) -> tuple[WholeShape, list[Check]]:
    m, ka = a.stored[::-1] if a.is_transposed else a.stored
    kb, n = b.stored[::-1] if b.is_transposed else b.stored
    result_columns = None if c.stored[1] == n else c.stored[1]
    if c.layout is Layout.ND:
        return WholeShape(m, n, ka, kb, result_columns), []
    # The library has one M for both, and only a plain ND operand's strides do not depend on it.
    whole = WholeShape(c.stored[0], n, ka, kb, result_columns)
    if m == whole.m or (a.layout is Layout.ND and not a.is_transposed):
        return whole, []
    start = f"Matmul needs as many rows in `{a.name}` as `{c.name}` has with its padding: "
    message = (start, whole.m, ", not ", m)
    if (m - whole.m).constant:
        raise Unsupported("".join(map(str, message)))
    return whole, [Check(f"({cpp.size(m)} == {cpp.size(whole.m)})", message)]


def _size_checks(whole: WholeShape, c: Matrix, arch: Arch) -> list[Check]:
    sizes = dict.fromkeys((whole.m, whole.n, whole.ka, whole.kb, c.stored[1]))
    checks: list[Check] = [
        bound([size], _LARGEST_SIZE, ("Matmul takes sizes up to 2^30, not ", size), SKELETON_HINT)
        for size in sizes
        if size.constant is None or size.constant > _LARGEST_SIZE
    ]
    columns, step = c.valid[1], per_block(c.dtype)
    # An i8 NZ result leaves a last block of up to 16 columns 16 wide, which is not our layout.
    needs_blocks = c.dtype is I8 if c.layout is Layout.NZ else not arch.copies_bytes
    for size in dict.fromkeys((columns, c.stored[1])) if needs_blocks else ():
        if size % step != ZERO:
            start = f"on {arch.number}, Matmul needs a multiple of {step} columns in `{c.name}`"
            checks.append(Check(f"({cpp.size(size % step)} == 0)", (f"{start}, not ", size)))
    return checks


def _block_steps(a: Matrix, b: Matrix, c: Matrix, arch: Arch) -> tuple[int, int] | None:
    """A core's block must start on a fractal of each NZ matrix, and in the buffer on 32 bytes."""
    if not arch.matmul_uses_ub and all(each.layout is Layout.ND for each in (a, b, c)):
        return None
    rows = max(_FRACTAL, a.width if a.is_transposed else 0)
    return rows, max(_FRACTAL, c.width, 0 if b.is_transposed else b.width)


def _way_out(found: Product, arch: Arch) -> WayOut:
    if is_saturated(found.result.type.dtype, arch):
        return "plain" if found.saturates or found.is_clipped else "staged"
    if found.saturates:
        return "saturating"
    return "clipped" if found.is_clipped else "plain"


def _notes(found: Product, c: Matrix, way_out: WayOut, arch: Arch) -> list[str]:
    notes = []
    if arch.always_saturates and found.acc.is_float:
        notes.append(f"{arch.number} saturates the sums of operands that are infinite or NaN")
    if way_out == "clipped":
        notes.append(f"a second pass clips `{c.name}`, which a cast that saturates would not need")
    if c.is_padded:
        notes.append(f"it leaves any padding of `{c.name}` undefined")
    return notes
