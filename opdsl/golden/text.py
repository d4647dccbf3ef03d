"""Text dumps: a tensor's logical values in row-major order, one a line."""

from __future__ import annotations

import math
from pathlib import Path, PurePosixPath

import numpy as np

from opdsl.golden import values
from opdsl.golden.schedule import Progress
from opdsl.ir.blocks import Tiling
from opdsl.ir.nodes import Bindings
from opdsl.ir.program import Port
from opdsl.numerics.dtypes import DType


def text_file(port: Port) -> str:
    return str(PurePosixPath(port.file).with_suffix(f".{port.name}" * bool(port.sharers) + ".txt"))


def least_text_bytes(port: Port, bindings: Bindings) -> int:
    """A digit and a line end for each value."""
    return 0 if port.length else 2 * math.prod(bindings.sizes(port.type.shape))


def write_text(path: Path, logical: values.Blocks, dtype: DType, progress: Progress) -> None:
    # Enough digits to read every value back exactly.
    spelling = "%d" if not dtype.is_float else "%.17g" if dtype.bits == 64 else "%.9g"
    runs = Tiling.in_runs(logical.shape, values.BLOCK_SIZE)
    with path.open("wb") as file:
        for done, block in enumerate(runs.blocks(), 1):
            dtype.decode(np.asarray(logical[block])).tofile(file, sep="\n", format=spelling)
            file.write(b"\n")
            progress(done / runs.count)
