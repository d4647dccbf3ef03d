"""Text dumps: a tensor's logical values in row-major order, one a line."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

import numpy as np

from opdsl.golden import values
from opdsl.ir.blocks import Tiling
from opdsl.ir.program import Port
from opdsl.numerics.dtypes import DType


def text_file(port: Port) -> str:
    return str(PurePosixPath(port.file).with_suffix(".txt"))


def write_text(path: Path, logical: values.Blocks, dtype: DType) -> None:
    # Enough digits to read every value back exactly.
    spelling = "%d" if not dtype.is_float else "%.17g" if dtype.bits == 64 else "%.9g"
    with path.open("wb") as file:
        for block in Tiling.in_runs(logical.shape, values.BLOCK_SIZE).blocks():
            dtype.decode(np.asarray(logical[block])).tofile(file, sep="\n", format=spelling)
            file.write(b"\n")
