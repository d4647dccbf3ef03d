"""A product, as a call of the vendor's `Matmul`. Each cube core takes blocks of the result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from opdsl.ir.nodes import Node
from opdsl.ir.sizes import ONE, ZERO, Size, product
from opdsl.kernel.ascendc.checks import Check, bound
from opdsl.kernel.ascendc.fixpipe import quant_mode
from opdsl.kernel.ascendc.parts import Context, Field, Frame, Needs
from opdsl.kernel.ascendc.rendering import rendered
from opdsl.kernel.loops.indices import axes_in, substituted
from opdsl.kernel.loops.matrices import FRACTAL
from opdsl.kernel.loops.nest import Access
from opdsl.kernel.loops.products import Product
from opdsl.kernel.target import cpp, host_scalars
from opdsl.kernel.target.chips import Arch, per_block
from opdsl.kernel.target.saturation import is_saturated
from opdsl.numerics.dtypes import BF16, F16, F32, I8, I32, DType

_LARGEST_SIZE = 2**30  # which the library can still round up in int32_t
_LONGEST_PLAIN_ROW = 65534  # beyond it the library must be told to copy in a loop
_TILING_NAMES = {F32: "FLOAT", F16: "FLOAT16", BF16: "BF16", I8: "INT8", I32: "INT32"}


@dataclass(frozen=True)
class _Call:
    """What the templates need to know."""

    step: Product
    stage: int
    arch: Arch

    @property
    def suffix(self) -> str:
        return str(self.stage or "")

    @property
    def function(self) -> str:
        return f"CallMatmul{self.suffix}"

    @property
    def shape(self) -> tuple[Size, Size, Size]:
        step = self.step
        return step.extents[step.row], step.extents[step.column], step.depth

    @property
    def batch(self) -> dict[str, Size]:
        """The extent of each axis, by the variable that counts along it."""
        extents = {f"at_{axis[1:]}": self.step.extents[axis] for axis in self.step.batch}
        return {name: extent for name, extent in extents.items() if extent != ONE}

    @property
    def matrices(self) -> Size:
        return product(self.batch.values())

    @property
    def is_empty(self) -> str:
        """Whether the result is, in C++."""
        return f"{cpp.size(self.matrices * self.shape[0] * self.shape[1])} == 0"

    @property
    def whole(self) -> tuple[Size, Size, Size, Size]:
        """M, N, Ka and Kb, from which the library works out its strides."""
        a, b, c = self.step.a, self.step.b, self.step.c
        m, ka = (a.pitch, a.rows) if a.is_transposed else (a.rows, a.pitch)
        kb, n = (b.pitch, b.rows) if b.is_transposed else (b.rows, b.pitch)
        return c.rows if c.strip else m, n, ka, kb

    @property
    def turns(self) -> tuple[str, ...]:
        return tuple(name[1:] for name in self.step.turns)

    @property
    def picks_terms(self) -> bool:
        return self.step.has_groups_of_terms or self.step.hides_terms is not None

    def is_hidden(self, slack: Size) -> str:
        absent = (f"$at_{x[1:]}" for x in self.step.batch if self.step.extents[x] == ONE)
        return f"{cpp.size(substituted(slack, dict.fromkeys(absent, ZERO)))} >= 0"

    @property
    def sums(self) -> DType:
        return F32 if self.step.a.access.memory.dtype.is_float else I32

    @property
    def is_staged(self) -> bool:
        """Whether the results need a cast of our own, since the chip's would saturate."""
        return is_saturated(self.step.c.access.memory.dtype, self.arch) and not self.step.saturates

    @property
    def relu_mode(self) -> str | None:
        """The `QuantMode_t` of our own Fixpipe, where the library's has no ReLU."""
        step, result = self.step, self.step.c.access.memory.dtype
        if not step.has_relu or self.arch.matmul_relu != "callback":
            return None
        return quant_mode(self.sums, result, None if step.word is None else step.is_per_column)

    @property
    def switches(self) -> dict[str, str]:
        """The members of `MatmulConfig` to set, each with its purpose."""
        step, switches = self.step, {}
        pitches = (x.pitch.constant for x in (step.a, step.b) if not x.strip)
        if any(pitch is None or pitch > _LONGEST_PLAIN_ROW for pitch in pitches):
            switches["intrinsicsCheck"] = f"rows may have more than {_LONGEST_PLAIN_ROW} elements"
        if step.c.strip == 8:
            switches["isEnableChannelSplit"] = "the blocks of the result are 8 wide"
        if step.has_relu and not self.relu_mode:
            switches["enableRelu"] = "negative sums count as 0"
        return switches

    @property
    def block_steps(self) -> tuple[int, int] | None:
        """A core's block starts on a fractal of each NZ matrix, and in the buffer on 32 bytes."""
        a, b, c = self.step.a, self.step.b, self.step.c
        if not (self.arch.matmul_uses_ub or a.strip or b.strip or c.strip):
            return None
        columns = (
            c.strip or per_block(c.access.memory.dtype),
            (b.strip or 0) * (not b.is_transposed),
        )
        return max(FRACTAL, (a.strip or 0) * a.is_transposed), max(FRACTAL, *columns)

    def corner(self, access: Access, row: str = "row", column: str = "column") -> str:
        """The tensor from where a block starts."""
        step = self.step
        at = dict.fromkeys(axes_in(access.address), ZERO)
        at |= {x: Size.of(f"$at_{x[1:]}") for x in step.batch if step.extents[x] != ONE}
        at |= {step.row: Size.of(f"${row}"), step.column: Size.of(f"${column}")}
        at |= {step.inner: Size.of("$firstTerm")} if self.picks_terms else {}
        offset = cpp.size(substituted(access.address, at))
        return f"Typed<{access.memory.dtype.cpp}>({access.memory.name}Gm)[{offset}]"

    @staticmethod
    def tiling_name(dtype: DType) -> str:
        return f"DT_{_TILING_NAMES[dtype]}"


def frame(step: Product, stage: int, context: Context) -> Frame:
    call, word = _Call(step, stage, context.target.arch), None
    fields = [Field("TCubeTiling", f"cube{call.suffix}")]
    if isinstance(step.word, Node):
        word = host_scalars.spell(step.word, lambda attr: f"t.{context.attr_fields[attr]}")
        fields.append(Field("uint64_t", f"quantWord{call.suffix}"))
    headers = {"matmul": True, "relu": call.relu_mode, "narrowing": call.is_staged}
    files = {
        f"opdsl_{name}.h": f"matmul/{name}.h" for name, is_needed in headers.items() if is_needed
    }
    needs = Needs(
        notes=("calls Matmul", *notes(step, call.arch)),
        checks=tuple(_checks(call)),
        sizes=(*call.whole, step.c.pitch, call.matrices),
        fields=tuple(fields),
        files=tuple((f"op_kernel/{name}", template) for name, template in files.items()),
        field_includes=("kernel_tiling/kernel_tiling.h",),
        kernel_includes=tuple(files),
        host_includes=("tiling/platform/platform_ascendc.h", "tiling/tiling_api.h"),
    )
    kernel, plan = (
        rendered(f"matmul/{x}.j2", call=call, step=step, word=word) for x in ("kernel", "plan")
    )
    return Frame(
        function=call.function,
        definitions=kernel,
        plan=plan,
        turns=call.turns,
        cores="cube",
        needs=needs,
    )


def notes(step: Product, arch: Arch) -> Iterator[str]:
    """They hold of generated code too."""
    if arch.always_saturates and step.a.access.memory.dtype.is_float:
        yield f"{arch.number} saturates the sums of operands that are infinite or NaN"
    c = step.c
    is_whole = product(c.access.memory.shape) == product(step.extents.values())
    if c.access.memory.role == "output" and not (is_whole or step.turns):
        yield f"it leaves any padding of `{c.access.memory.name}` undefined"


def _checks(call: _Call) -> Iterator[Check]:
    a, c, name = call.step.a, call.step.c, call.step.c.access.memory.name
    for size in dict.fromkeys([*call.whole, c.pitch]):
        if size.constant is None or size.constant > _LARGEST_SIZE:
            message = ("Matmul takes sizes up to 2^30, not ", size)
            yield bound(
                [size], _LARGEST_SIZE, message, "select smaller cases, or pass --tier fused"
            )
    # The library has one M for both, and only a plain ND operand's strides do not depend on it.
    rows = a.pitch if a.is_transposed else a.rows
    if c.strip and rows != c.rows and (a.strip or a.is_transposed):
        operand = a.access.memory.name
        start = f"Matmul needs as many rows in `{operand}` as `{name}` has with its padding: "
        yield Check(f"({cpp.size(rows)} == {cpp.size(c.rows)})", (start, c.rows, ", not ", rows))
    # An i8 NZ result leaves a last block of up to 16 columns 16 wide, which is not our layout.
    if c.access.memory.dtype is I8 if c.strip else not call.arch.copies_bytes:
        for size in dict.fromkeys([call.shape[1], c.pitch]):
            if (rest := size % (step := per_block(c.access.memory.dtype))) != ZERO:
                start = f"on {call.arch.number}, Matmul needs a multiple of {step} columns"
                yield Check(f"({cpp.size(rest)} == 0)", (f"{start} in `{name}`, not ", size))
