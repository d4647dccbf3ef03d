"""What a project is written for: an architecture, a project style and a CANN release."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from opdsl.kernel.target.cube import OF_2201, OF_3510, CubeUnit
from opdsl.kernel.target.library import MatmulForm
from opdsl.kernel.target.options import Options
from opdsl.kernel.target.rates import RATES_OF_2201, RATES_OF_3510, Rates
from opdsl.numerics.dtypes import DType
from opdsl.support.errors import Source, error, suggestion_or_list

BLOCK_BYTES = 32


def per_block(dtype: DType) -> int:
    return BLOCK_BYTES * 8 // dtype.bits


# Without these the register-based chips flush subnormals, and a quotient may be 1 ulp off. The
# `Sqrt` that is exact gives 0 for the largest floats.
_IEEE_ALGORITHMS = {
    **dict.fromkeys(("Exp", "Ln", "Sqrt"), "PRECISION_1ULP_FTZ_FALSE"),
    "Div": "PRECISION_0ULP_FTZ_FALSE",  # for f32 only
}
_APIS = ("SoftMax", "SoftmaxFlashV2", "AdjustSoftMaxRes", "LogSoftMax", "CumSum")
_FLOATS = "f32 f16 bf16"
_FLOAT_PRODUCTS = (MatmulForm("f32 f16", "f32 f16", _FLOATS), MatmulForm("bf16", "f32", _FLOATS))
_SCALED_PRODUCTS = (MatmulForm("bf16", "f16", "f32 f16"), MatmulForm("f16 bf16", "f32", "", "i8"))


@dataclass(frozen=True)
class Arch:
    number: str
    # A pattern for each family of SoC names, and the family as an operator registers it.
    families: dict[str, str]
    soc: str  # one chip, for the build files that ask for it
    ub_kib: int  # the part of the unified buffer that a kernel may take
    buffers: int = 8  # over all the queues of one position
    copies_bytes: bool = True  # has `DataCopyPad`; without it, copies move whole blocks
    has_bf16: bool = True
    has_fp8: bool = False
    has_trap: bool = True
    has_vector_cores: bool = False  # apart from the cube cores, so that a kernel must choose
    cann_8_macros: tuple[str, ...] = ()  # that select it in those headers, if they know it
    always_saturates: bool = False  # its f16 results, with no mode that keeps infinities and NaN
    algorithms: dict[str, str] = field(default_factory=dict)  # for the calls that need a config
    has_all_cast_modes: bool = True
    casts_i4: bool = True
    casts_i64: bool = True
    rounds_in_f32: bool = True  # a `Cast` from float to float gives a whole number
    has_shifts: bool = True
    has_math_library: bool = True  # `Erf`, `Tanh` and their like
    spread_bits: tuple[int, ...] = (16, 32)  # the widths that `Brcb` takes without harm
    most_gathered_halves: int | None = None  # the 16-bit elements that a `Gather` can reach
    gathers_blocks: bool = False  # by `Gatherb`
    sorts: bool = True  # by `Sort32` and `MrgSort`
    splits: bool = True  # each repeat of a `GatherMask` can take any count
    meets: bool = False  # its cores can wait for each other, by `SyncAll`
    orders_vectors: bool = False  # a vector instruction waits for the last by itself
    has_events: bool = True  # `SetFlag` and `WaitFlag`
    reduces_without_index: bool = True  # `WholeReduceMax` can write the value alone
    cube: CubeUnit | None = None  # without one, only the vendor's Matmul multiplies matrices
    rates: Rates | None = None  # if enough is published
    # The rest is of the vendor's library.
    apis: tuple[str, ...] = _APIS
    matmuls: tuple[MatmulForm, ...] = ()
    has_full_softmax: bool = True  # with basic blocks, and a config
    has_softmax_config: bool = False  # in SoftMax, and not just in SoftmaxFlashV2
    has_sklansky: bool = False
    matmul_uses_ub: bool = False  # for want of a Fixpipe, results pass through the unified buffer
    matmul_relu: Literal["config", "callback"] | None = None
    has_channel_split: bool = False
    fixpipe_struct: str | None = None  # that holds its parameters, if the manual has one
    fixpipe_scales_to_any_float: bool = False  # and not just i32 to f16

    @property
    def assumed_rates(self) -> Rates:
        """By which its tiles are sized."""
        return self.rates or RATES_OF_2201


ARCHS = (
    Arch(
        "2201",
        {r"910b(\d.*)?": "ascend910b", r"910_93(\d\d)?": "ascend910_93"},
        "Ascend910B1",
        cube=OF_2201,
        rates=RATES_OF_2201,
        gathers_blocks=True,
        matmuls=(*_FLOAT_PRODUCTS, *_SCALED_PRODUCTS, MatmulForm("i8", "i32", "i32", "f16 i8")),
        ub_kib=184,
        has_vector_cores=True,
        meets=True,
        cann_8_macros=("__CCE_AICORE__=220", "__DAV_C220__"),
        has_softmax_config=True,
        matmul_relu="callback",
        has_channel_split=True,
        fixpipe_struct="FixpipeParamsV220",
    ),
    Arch(
        "2002",
        {r"310p(\d\w*)?": "ascend310p"},
        "Ascend310P3",
        matmuls=(MatmulForm("f16", "f32", "f32 f16"), MatmulForm("i8", "i32", "i32")),
        ub_kib=248,
        copies_bytes=False,
        has_bf16=False,
        cann_8_macros=("__CCE_AICORE__=200", "__DAV_M200__"),
        always_saturates=True,
        has_all_cast_modes=False,
        rounds_in_f32=False,
        has_shifts=False,
        sorts=False,
        splits=False,
        spread_bits=(32,),
        reduces_without_index=False,
        matmul_uses_ub=True,
    ),
    Arch(
        "3002",
        {r"310b\d?": "ascend310b"},
        "Ascend310B1",
        apis=_APIS[:2],
        matmuls=(*_FLOAT_PRODUCTS, MatmulForm("i8", "i32", "i32", "f16")),
        ub_kib=184,
        has_trap=False,
        cann_8_macros=("__CCE_AICORE__=300", "__DAV_M300__"),
        casts_i4=False,
        has_math_library=False,
        spread_bits=(),
        most_gathered_halves=1 << 16,
        has_events=False,
        has_full_softmax=False,
        fixpipe_struct="FixpipeParamsM300",
    ),
    Arch(
        "3510",
        {r"950((pr|dt)(_\w+)?)?|910_95\w*": "ascend950", r"350(_\w+)?": "ascend350"},
        "Ascend950PR_9599",
        cube=OF_3510,
        rates=RATES_OF_3510,
        gathers_blocks=True,
        matmuls=(
            *_FLOAT_PRODUCTS,
            *_SCALED_PRODUCTS,
            MatmulForm(_FLOATS, "bf16", _FLOATS),
            MatmulForm("i8", "i32", "i32", "f16 i8 bf16"),
        ),
        ub_kib=248,
        has_fp8=True,
        meets=True,
        orders_vectors=True,
        most_gathered_halves=1 << 16,
        has_vector_cores=True,
        algorithms=_IEEE_ALGORITHMS,
        has_sklansky=True,
        matmul_relu="config",
        has_channel_split=True,
        fixpipe_struct="FixpipeParamsV220",
        fixpipe_scales_to_any_float=True,
    ),
    Arch(
        "3003",
        {"kirinx90": "kirinx90"},
        "KirinX90",
        apis=_APIS[:3],
        matmuls=(MatmulForm("f16", "f16", "f16"), MatmulForm("i8", "i32", "i32", "f16 i8")),
        ub_kib=118,
        buffers=4,
        has_bf16=False,
        casts_i4=False,
        casts_i64=False,
        rounds_in_f32=False,
        reduces_without_index=False,
    ),
    Arch(
        "3113",
        {"kirin9030": "kirin9030"},
        "Kirin9030",
        apis=_APIS[:3],
        ub_kib=118,
        buffers=4,
        has_bf16=False,
        casts_i4=False,
        casts_i64=False,
        rounds_in_f32=False,
        reduces_without_index=False,
    ),
    Arch(
        "5102",
        {r"mc62\w*": "mc62", r"mc32dm11a\w?": "mc32dm11a"},
        "MC62CM12AA",
        most_gathered_halves=1 << 16,
        ub_kib=248,
        algorithms=_IEEE_ALGORITHMS,
    ),
)
STYLES = ("direct", "registered")
TIERS = ("library", "fused", "skeleton")


@dataclass(frozen=True)
class Target:
    arch: Arch
    families: tuple[str, ...]  # of its SoCs
    style: str
    cann: int
    tier: str  # the first to try
    options: Options
    schedule: Source | None = None  # the text of a file that pins schedules
    further: tuple[Target, ...] = ()  # the other architectures of a registered project

    @property
    def launch_file(self) -> str:
        return "launch.asc" if self.cann == 9 else "launch.cpp"

    @staticmethod
    def named(
        arch: str, style: str, cann: int, tier: str = TIERS[0], options: Iterable[str] = ()
    ) -> Target:
        if tier not in TIERS:
            raise error(f"--tier {tier}: no such tier", hint=suggestion_or_list(tier, TIERS))
        if style not in STYLES:
            raise error(f"--style {style}: no such style", hint=suggestion_or_list(style, STYLES))
        if cann not in (8, 9):
            raise error(f"--cann {cann}: there are build files for CANN 8 and 9")
        socs, parsed = list(map(_find, arch.split(","))), Options.parse(options)
        if socs[1:] and style != "registered":
            hint = "name one; only `emit --style registered` takes several"
            raise error(f"--arch {arch}: this names {len(socs)} SoCs", hint=hint)
        targets = []
        for row in {row.number: row for row, _ in socs}.values():
            if cann == 8 and not row.cann_8_macros:
                raise error(f"CANN 8 has no compiler for {row.number}", hint="leave out --cann")
            families = dict.fromkeys(family for its_row, family in socs if its_row is row)
            targets.append(Target(row, tuple(families), style, cann, tier, parsed))
        return replace(targets[0], further=tuple(targets[1:]))

    @property
    def each(self) -> tuple[Target, ...]:
        """One for each architecture."""
        return replace(self, further=()), *self.further


def _find(name: str) -> tuple[Arch, str]:
    short = name.strip().lower().removeprefix("ascend").removeprefix("dav-")
    for arch in ARCHS:
        for pattern, family in arch.families.items():
            if short == arch.number or re.fullmatch(pattern, short):
                return arch, family
    numbers = ", ".join(arch.number for arch in ARCHS)
    hint = f"choose from {numbers}, or name a SoC such as Ascend910B3"
    raise error(f"--arch {name}: no such architecture", hint=hint)
