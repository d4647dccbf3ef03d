"""The vendor's high-level APIs. A chip's row says which of them it has."""

from __future__ import annotations

from dataclasses import dataclass

from opdsl.numerics.dtypes import DType


@dataclass(frozen=True)
class Api:
    """One that works on a tile. The library counts a tile's rows, or its blocks, in 8 bits."""

    most_rows: int | None = None
    most_columns: int | None = None
    takes_whole_rows: bool = False
    options: tuple[str, ...] = ()


SOFTMAX, LOG_SOFTMAX, FLASH = "SoftMax", "LogSoftMax", "SoftmaxFlashV2"
ADJUST, SUMS_ALONG, SUMS_DOWN = "AdjustSoftMaxRes", "CumSum along", "CumSum down"
SKLANSKY = ", by Sklansky"
MOST_BASIC_ELEMENTS = 16383  # of a tile whose shape the library may rely on

_ROW_OPTIONS = ("basic_block", "config", "reuse_source", "tmp")
_SUMS = {
    SUMS_ALONG: Api(most_rows=240, most_columns=2032, options=("tmp",)),
    SUMS_DOWN: Api(most_columns=2048, options=("tmp",)),
}
APIS = {
    # The results are the tile, its sum and its max, and the operand is the tile.
    SOFTMAX: Api(240, takes_whole_rows=True, options=_ROW_OPTIONS),
    LOG_SOFTMAX: Api(240, takes_whole_rows=True),
    # After those come the factor for earlier work; and any earlier sum and max.
    FLASH: Api(240, takes_whole_rows=True, options=_ROW_OPTIONS),
    # The result is the tile. The operands are that same tile, its max, the bits and the fill.
    ADJUST: Api(),
    # The results are the sums and a row of scratch, and the operand is the terms.
    **_SUMS,
    **{name + SKLANSKY: api for name, api in _SUMS.items()},
}


def function_of(api: str) -> str:
    return api.split()[0]


@dataclass(frozen=True)
class MatmulForm:
    """Names of dtypes. Any form may leave out the bias."""

    operands: str
    biases: str
    results: str
    quantised: str = ""  # the results that Fixpipe can scale the sums to

    def takes(self, operand: DType, bias: DType | None, result: DType, is_quantised: bool) -> bool:
        results = (self.quantised if is_quantised else self.results).split()
        has_bias = bias is None or bias.name in self.biases.split()
        return operand.name in self.operands.split() and result.name in results and has_bias
