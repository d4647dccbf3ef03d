"""What the library tier's kernels have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from opdsl.emit.fused.plan import Fused
from opdsl.emit.library.matrices import Matrix, block_check
from opdsl.kernel.checks import Check
from opdsl.kernel.kernel import Field, Kernel, Unsupported
from opdsl.kernel.target.chips import Arch
from opdsl.numerics.dtypes import DType

MATRIX_FILES = {"op_kernel/opdsl_matrix.h": "library/matrix.h"}
COPY_FILES = MATRIX_FILES | {"op_kernel/opdsl_matrix_copies.h": "library/matrix_copies.h.j2"}
VECTOR_FILES = COPY_FILES | {"op_host/opdsl_tile_search.h": "library/tile_search.h"}
NARROWING_FILES = {"op_kernel/opdsl_narrowing.h": "library/narrowing.h"}
TILE = (Field("int64_t", "tileRows"), Field("int64_t", "tileColumns"))
ROWS_PER_CORE = Field("int64_t", "rowsPerCore")
TMP_BYTES = Field("uint32_t", "tmpBytes", "the library's temporary space")
VENDOR_STRUCTS = ("kernel_tiling/kernel_tiling.h",)
VENDOR_TILING = ("tiling/tiling_api.h",)

# Which chips have each API, by the vendor's manual. It does not list 5102; there its source counts.
_CHIPS_WITH = {
    "SoftMax": ("2201", "2002", "3002", "3510", "3003", "3113", "5102"),
    "SoftmaxFlashV2": ("2201", "2002", "3002", "3510", "3003", "3113", "5102"),
    "AdjustSoftMaxRes": ("2201", "2002", "3510", "3003", "3113", "5102"),
    "LogSoftMax": ("2201", "2002", "3510", "5102"),
    "CumSum": ("2201", "2002", "3510", "5102"),
}


def require_api(api: str, arch: Arch) -> None:
    if arch.number not in _CHIPS_WITH[api]:
        raise Unsupported(f"{arch.number} has no {api}")


@dataclass(frozen=True)
class Stream:
    """A queue, with the matrix that is copied into it, out of it, or both."""

    source: Matrix | None = None
    target: Matrix | None = None
    buffers: int = 1

    @property
    def matrix(self) -> Matrix:
        return next(each for each in (self.source, self.target) if each)

    @property
    def name(self) -> str:
        return self.matrix.name

    @property
    def is_in_place(self) -> bool:
        return bool(self.source and self.target)


@dataclass(frozen=True)
class Scratch:
    """A buffer that no copy of a tile goes through."""

    name: str
    bytes: str  # in C++, for a tile of `{rows}` and `{columns}`
    dtype: DType | None = None  # if it is handed to the API as it is


def zeros_for(matrices: Sequence[Matrix]) -> tuple[Scratch, ...]:
    is_needed = any(matrix.is_padded and matrix.is_written for matrix in matrices)
    return (Scratch("zeros", "library::kZeroBytes"),) if is_needed else ()


def double_buffered(streams: Sequence[Stream], arch: Arch) -> tuple[Stream, ...]:
    """Gives a second buffer to each stream in turn, while the chip's limit allows."""
    spare_in = arch.buffers - sum(1 for stream in streams if stream.source)
    spare_out = arch.buffers - sum(1 for stream in streams if stream.target)
    result = []
    for stream in streams:
        left = (spare_in - bool(stream.source), spare_out - bool(stream.target))
        if min(left) >= 0:
            spare_in, spare_out = left
            stream = replace(stream, buffers=2)
        result.append(stream)
    return tuple(result)


def block_checks(matrices: Sequence[Matrix], arch: Arch) -> tuple[Check, ...]:
    """One check for each distinct condition."""
    checks = [check for matrix in matrices if (check := block_check(matrix, arch))]
    return tuple({check.condition: check for check in reversed(checks)}.values())[::-1]


@dataclass(frozen=True, kw_only=True)
class Library(Kernel):
    """`library/FORM/` has the variant's `kernel.j2` and the host's `plan.j2`."""

    tier = "library"
    form: ClassVar[str]
    api: str
    matrices: tuple[Matrix, ...]
    shared_includes: tuple[str, ...] = ("opdsl_matrix.h",)
    fallback: Fused | None = None  # for the shapes that the call cannot take
    call_checks: tuple[Check, ...] = ()  # where one fails, the host turns to `fallback`


@dataclass(frozen=True, kw_only=True)
class VectorCall(Library):
    """A kernel that takes tiles through the unified buffer."""

    streams: tuple[Stream, ...]
    scratch: tuple[Scratch, ...]
    tmp: Literal["shared", "stack"] | None = None  # how the library gets its temporary space

    @property
    def padded_outputs(self) -> list[Matrix]:
        return [matrix for matrix in self.matrices if matrix.is_padded and matrix.is_written]


def reason(api: str, notes: Sequence[str]) -> str:
    return "; ".join([f"calls {api}", *notes])
