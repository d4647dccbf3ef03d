"""Text dumps: a tensor's logical values in row-major order, one a line."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from opdsl.ir.program import Port
from opdsl.numerics.dtypes import Array, DType


def text_file(port: Port) -> str:
    return str(PurePosixPath(port.file).with_suffix(".txt"))


def write_text(path: Path, held: Array, dtype: DType) -> None:
    # Enough digits to read every value back exactly.
    spelling = "%d" if not dtype.is_float else "%.17g" if dtype.bits == 64 else "%.9g"
    with path.open("wb") as file:
        dtype.decode(held).tofile(file, sep="\n", format=spelling)
        file.write(b"\n")
