"""Reads a case and writes its results with NumPy and ml_dtypes alone, as a user's harness would."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

PADDING, SURROUND = -1, -2
TYPES: dict[str, Any] = {
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bool": np.dtype(bool),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f8e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "f4e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "i4": np.dtype(ml_dtypes.int4),
}
_NIBBLES = ("i4", "f4e2m1", "f4e1m2")


@dataclass(frozen=True)
class File:
    folder: Path
    entry: dict[str, Any]

    @property
    def dtype(self) -> str:
        return self.entry["dtype"]

    @cached_property
    def origins(self) -> np.ndarray:
        """The logical position of each stored element, by the manifest's steps."""
        at = np.arange(math.prod(self.entry["shape"])).reshape(self.entry["shape"])
        for step in self.entry["storage"]["steps"]:
            if step["step"] in ("pad", "insert"):
                larger = np.full(step["shape"], PADDING if step["step"] == "pad" else SURROUND)
                starts = step.get("at", [0] * at.ndim)
                larger[tuple(slice(s, s + n) for s, n in zip(starts, at.shape, strict=True))] = at
                at = larger
            elif step["step"] == "transpose":
                at = at.transpose(step["axes"])
            else:
                change = {"reshape": np.reshape, "broadcast": np.broadcast_to}[step["step"]]
                at = change(at, step["shape"])
        return at.ravel()

    @cached_property
    def stored(self) -> np.ndarray:
        data = np.fromfile(self.folder / self.entry["path"], np.uint8)
        if self.dtype in _NIBBLES:
            data = np.stack([data & 15, data >> 4], -1).ravel()
        if self.dtype == "f4e1m2":
            return np.where(data & 8, -0.25, 0.25) * (data & 7)
        return data.view(TYPES[self.dtype])

    def read(self) -> np.ndarray:
        logical = np.empty(math.prod(self.entry["shape"]), self.stored.dtype)
        logical[self.origins[self.origins >= 0]] = self.stored[self.origins >= 0]
        return logical.reshape(self.entry["shape"])

    def lay_out(self, logical: np.ndarray) -> np.ndarray:
        stored = self.stored.copy()
        stored[self.origins >= 0] = logical.ravel()[self.origins[self.origins >= 0]]
        return stored

    def to_bytes(self, stored: np.ndarray) -> bytes:
        data = np.ascontiguousarray(stored).reshape(-1).view(np.uint8)
        return (data[::2] & 15 | data[1::2] << 4 if self.dtype in _NIBBLES else data).tobytes()


class Case:
    def __init__(self, folder: Path) -> None:
        manifest = json.loads((folder / "manifest.json").read_text())
        files = [File(folder, entry) for entry in manifest["files"]]
        self.op = manifest["op"]
        self.settings = SimpleNamespace(**manifest["settings"])
        self.inputs = {f.entry["tensor"]: f.read() for f in files if f.entry["role"] == "input"}
        self.outputs = [file for file in files if file.entry["role"] == "output"]
