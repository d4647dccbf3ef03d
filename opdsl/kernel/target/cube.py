"""The cube units that generated code drives itself. A chip's row names its own."""

from __future__ import annotations

from dataclasses import dataclass

from opdsl.kernel.target.library import MatmulForm

MX_GROUP = 32  # the terms that share a scale
MX_PAIR = 2 * MX_GROUP  # scales are stored in pairs, and `MmadMx` takes whole ones
LONGEST_FETCH_STRIDE = 65535  # elements from row to row. Beyond it, each row takes a copy

_FLOATS, _EIGHTS, _FOURS = "f32 f16 bf16", "f8e4m3 f8e5m2", "f4e2m1 f4e1m2"


@dataclass(frozen=True)
class CubeUnit:
    l0c_kib: int
    forms: tuple[MatmulForm, ...]
    # The two operands of a product may be of any one of these sets, or else are alike.
    mixed: tuple[str, ...] = ()
    scaled: tuple[str, ...] = ()  # the same, with MX scales
    # L0A is Nz, one load moves any grid of fractals, and Fixpipe has wider parameters.
    loads_grids: bool = False


OF_2201 = CubeUnit(
    l0c_kib=128,
    forms=(
        MatmulForm(_FLOATS, "f32 f16", _FLOATS, "i8 u8"),
        MatmulForm("i8", "i32", "i32", "f16 i8 u8"),
        MatmulForm("i4", "", "i32", "f16 i8 u8"),
    ),
)
OF_3510 = CubeUnit(
    l0c_kib=256,
    forms=(
        MatmulForm(f"{_FLOATS} {_EIGHTS} hif8 {_FOURS}", _FLOATS, _FLOATS, "i8 u8"),
        MatmulForm("i8", "i32", "i32", "f16 i8 u8 bf16"),
    ),
    mixed=(_EIGHTS,),
    scaled=(_EIGHTS, _FOURS),
    loads_grids=True,
)
