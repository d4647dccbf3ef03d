"""What the command line says of the files, where no manifest does."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from opdsl.golden.array_files import file_of, open_saved
from opdsl.golden.arrays import dtype_of
from opdsl.ir.program import spell
from opdsl.ir.sizes import spell_shape
from opdsl.numerics.dtypes import BY_SPELLING, DTYPES, DType
from opdsl.support.errors import OpdslError, error, suggestion
from opdsl.verify.files.layouts import Layout, laid_out


def _named_dtype(given: object) -> DType:
    name = spell(getattr(given, "__name__", given))  # `np.float16` is a class
    if dtype := BY_SPELLING.get(name.lower()):
        return dtype
    hint = suggestion(name, BY_SPELLING) or f"choose from {', '.join(map(str, DTYPES))}"
    raise error(f"--dtype {name}: no such dtype", hint=hint)


@dataclass(frozen=True)
class Described:
    dtype: DType | None = None
    shape: tuple[int, ...] | None = None
    layout: str | None = None

    @staticmethod
    def of(dtype: object, shape: Iterable[int] | None, layout: str | None) -> Described:
        sizes = None if shape is None else tuple(map(int, shape))
        if sizes and min(sizes) < 1:
            raise error(f"--shape {spell_shape(sizes)}: each size is 1 or more")
        return Described(None if dtype is None else _named_dtype(dtype), sizes, layout)

    def check_against(self, listed: Layout, path: Path) -> None:
        """A manifest wins, but not silently."""
        shape = self.shape and spell_shape(self.shape)
        for flag, given, known in (
            ("dtype", self.dtype, listed.dtype),
            ("shape", shape, spell_shape(listed.shape)),
            ("layout", self.layout, listed.name),
        ):
            if given and given != known:
                hint = f"leave out --{flag}"
                raise error(f"--{flag} {given}, but the manifest has {known} for {path}", hint=hint)

    def layout_of(self, golden: Path, actual: Path) -> Layout:
        """What the flags leave open comes from a saved tensor on either side, or from a size."""
        known = self.dtype.byte_count(self.shape) if self.dtype and self.shape else None
        saved = typed = open_saved(golden, self.dtype, None if self.layout else known)
        if saved is None and not self.dtype and file_of(actual).is_file():
            typed = open_saved(actual, None, None)
        dtype = self.dtype or (None if typed is None else dtype_of(typed))
        if not dtype:
            raise error(f"no manifest lists {golden}", hint="give its dtype with --dtype")
        if self.layout and self.shape is None:
            raise error("--layout needs the logical shape", hint="give it with --shape")
        size = golden.stat().st_size if saved is None else saved.nbytes
        if not size:
            raise error(f"the golden {golden} is empty")
        if self.shape is not None:
            shape = self.shape
        elif saved is not None and dtype_of(saved) is dtype:
            shape = saved.shape
        else:
            shape = (size * 8 // dtype.bits if saved is None else saved.size,)
        layout = self._arranged(dtype, shape)
        if saved is None and (layout.byte_count != size or not math.prod(shape)):
            tensor = f"{dtype}{spell_shape(shape)} as {layout.name}"
            wanted = (
                f"but {tensor} takes {layout.byte_count}" if self.shape else f"not whole {dtype}s"
            )
            raise error(f"the golden {golden} has {size} bytes, {wanted}")
        return layout

    def _arranged(self, dtype: DType, shape: tuple[int, ...]) -> Layout:
        try:
            return laid_out(dtype, shape, self.layout) if self.layout else Layout(dtype, shape)
        except OpdslError as failure:
            first = failure.diagnostics[0]
            raise error(f"--layout {self.layout}: {first.message}", hint=first.hint) from None
