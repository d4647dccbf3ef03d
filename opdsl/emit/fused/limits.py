"""What the walk and the copy engine ask of a shape, as conditions for the host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opdsl.emit.fused.elements import Access, Form
from opdsl.emit.fused.nest import Nest
from opdsl.emit.fused.placement import Margin
from opdsl.ir.sizes import ONE, ZERO, Size
from opdsl.kernel.ascendc import cpp
from opdsl.kernel.checks import MOST_ITEMS, Check, bound
from opdsl.kernel.kernel import Unsupported
from opdsl.kernel.target.chips import BLOCK_BYTES, Arch
from opdsl.numerics.dtypes import I4

_BLOCK_BITS = BLOCK_BYTES * 8


def walk_check(nest: Nest) -> Check:
    """The rows of an intermediate may outnumber those of every tensor."""
    extents = [size for size in (*(loop.extent for loop in nest.loops), nest.cols) if size != ONE]
    return bound(extents, MOST_ITEMS, ("fused code would walk more than 2^46 elements",))


def addresses(nest: Nest, accesses: Sequence[Access], margins: Sequence[Margin]) -> list[Size]:
    """The sizes from which the kernel works out where its tiles and margins lie."""
    strides = [stride for loop in nest.loops for stride in loop.strides.values()]
    starts = [access.start for access in (*accesses, *nest.widths, *nest.rows.strides)]
    figures = [size for margin in margins for size in margin.figures]
    return [*starts, *strides, *nest.widths.values(), *figures, nest.slow_extent, nest.fast_extent]


def copy_checks(
    nest: Nest, accesses: Sequence[Access], margins: Sequence[Margin], arch: Arch
) -> list[Check]:
    checks = [check for access in accesses for check in _whole_bytes(access, arch)]
    if not arch.copies_bytes:
        for access in (access for access in accesses if access in nest.written):
            form = nest.form(access)
            run = {Form.ROWS: nest.rows.extent, Form.LANES: Size.of(access.copies)}
            length = run.get(form) or nest.widths[access]
            checks += _whole_block(access.tensor, length, access.dtype.bits, ONE, arch)
        for margin in margins:
            (planes, _), (runs, _) = margin.levels
            checks += _whole_block(margin.tensor, margin.length, margin.bits, planes * runs, arch)
    return list(dict.fromkeys(checks))


def _whole_bytes(access: Access, arch: Arch) -> Iterator[Check]:
    dtype = access.dtype
    if dtype.bits >= 8:
        return
    is_named = dtype is I4 or (dtype.table and arch.has_fp8)
    if access.width is None or access.step > 1 or not is_named:
        raise Unsupported(f"fused code cannot copy `{access.tensor}`, whose {dtype} share bytes")
    for size in (access.start, access.width, *access.strides):
        if size % 2 != ZERO:
            message = (f"`{access.tensor}` is copied in whole bytes, so {size} must be even",)
            yield Check(f"({cpp.size(size % 2)} == 0)", message)


def _whole_block(tensor: str, length: Size, bits: int, runs: Size, arch: Arch) -> list[Check]:
    fewest = _BLOCK_BITS // bits
    rule = f"{arch.number} cannot store under {BLOCK_BYTES} bytes at a time"
    if length.constant is not None and runs.constant is not None:
        if length.constant < fewest:
            raise Unsupported(f"{rule}, as `{tensor}` needs")
        return []
    tests = [f"{cpp.size(length)} >= {fewest}", f"{cpp.size(length * runs)} <= 0"]
    message = (f"{rule}, and `{tensor}` needs runs of {fewest} elements or more, not ", length)
    return [Check(f"({' || '.join(tests)})", message)]


def fewest_rows(nest: Nest, stored: Sequence[Access], arch: Arch) -> int:
    """The height at which a tile's values, one a row, fill a block."""
    by_row = [access for access in stored if nest.form(access) is Form.ROWS]
    heights = [_BLOCK_BITS // access.dtype.bits for access in by_row if not arch.copies_bytes]
    return max(heights, default=1)


def block_rows(nest: Nest, stored: Sequence[Access], arch: Arch) -> tuple[tuple[Size, int], ...]:
    """The width of each stored row, with the fewest of its columns that a tile may end on."""
    rows = [(nest.widths[a], _BLOCK_BITS // a.dtype.bits) for a in stored if a.width]
    return () if arch.copies_bytes else tuple(dict.fromkeys(rows))
