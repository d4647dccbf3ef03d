"""Where the elements of a file lie in the logical tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdsl.check.spec import Spec
from opdsl.check.spec_text import SpecText
from opdsl.golden.manifest import tensor_entry
from opdsl.ir.sizes import spell_shape
from opdsl.numerics.casts import convert
from opdsl.numerics.dtypes import BY_SPELLING, Array, DType
from opdsl.numerics.rounding import Rounding
from opdsl.support.errors import Mistake

# What `locate` gives for an element of the file that is none of the tensor's.
PADDING, SURROUND = -1, -2
_WINDOW = 1 << 16


@dataclass(frozen=True)
class Step:
    """One of a manifest's storage steps."""

    kind: str
    before: tuple[int, ...]
    after: tuple[int, ...]
    source: DType
    target: DType
    places: tuple[int, ...] = ()  # a transpose's axes, or where a window starts

    @property
    def grows(self) -> bool:
        return math.prod(self.after) > math.prod(self.before)

    @property
    def is_sound(self) -> bool:
        """Whether the two shapes fit what the step does, as they may not in a damaged manifest."""
        before, after = self.before, self.after
        if self.source is not self.target and self.kind not in ("cast", "view"):
            return False
        match self.kind:
            case "reshape":
                return math.prod(before) == math.prod(after)
            case "cast":
                return before == after
            case "view":
                return self.source.byte_count(before) == self.target.byte_count(after)
            case "transpose":
                is_order = sorted(self.places) == list(range(len(before)))
                return is_order and after == tuple(before[axis] for axis in self.places)
            case "broadcast" if len(before) <= len(after):
                sizes = zip(reversed(before), reversed(after), strict=False)
                return all(size in (1, repeated) for size, repeated in sizes)
            case "pad" | "insert" if len(self.places) == len(before) == len(after):
                spans = zip(self.places, before, after, strict=True)
                return all(0 <= start <= room - size for start, size, room in spans)
        return False

    def locate(self, flat: Array) -> Array:
        """Row-major positions after this step, as positions before it."""
        if self.kind == "view":
            return np.asarray(flat * self.target.bits // self.source.bits)
        if not self.before:
            return np.zeros_like(flat)
        if self.kind != "transpose" and not self.grows:
            return flat
        at = np.unravel_index(flat, self.after)
        if self.kind == "transpose":
            at = tuple(at[axis] for axis in np.argsort(self.places))
        if self.kind in ("transpose", "broadcast"):
            return np.asarray(np.ravel_multi_index(at[-len(self.before) :], self.before, "wrap"))
        at = tuple(index - start for index, start in zip(at, self.places, strict=True))
        is_inside = np.all([(i >= 0) & (i < n) for i, n in zip(at, self.before, strict=True)], 0)
        inside = np.ravel_multi_index(at, self.before, "clip")
        return np.where(is_inside, inside, PADDING if self.kind == "pad" else SURROUND)

    def undo(self, held: Array) -> Array:
        match self.kind:
            case "transpose":
                return held.transpose(np.argsort(self.places))
            case "broadcast":
                kept = (1,) * (held.ndim - len(self.before)) + self.before
                held = held[tuple(map(slice, kept))]
            case "pad" | "insert":
                spans = zip(self.places, self.before, strict=True)
                held = held[tuple(slice(start, start + size) for start, size in spans)]
            case "cast":
                held = convert(held, self.target, self.source, Rounding.RINT, saturate=False)
            case "view":
                held = self.source.from_bytes(self.target.to_bytes(held), self.before)
        return np.reshape(held, self.before)


@dataclass(frozen=True)
class Layout:
    """A tensor's dtype and logical shape, and how a file holds it."""

    dtype: DType
    shape: tuple[int, ...]
    steps: tuple[Step, ...] = ()
    name: str = "ND"

    @staticmethod
    def of(entry: Mapping[str, Any]) -> Layout:
        """From a file's entry in a manifest. Raises a `Mistake` if its parts disagree."""
        dtype, shape, storage = BY_SPELLING[entry["dtype"]], tuple(entry["shape"]), entry["storage"]
        steps: list[Step] = []
        for step in storage["steps"]:
            source, before = (steps[-1].target, steps[-1].after) if steps else (dtype, shape)
            target = BY_SPELLING[step["dtype"]] if "dtype" in step else source
            places = tuple(step.get("axes", step.get("at", [0] * len(before))))
            steps.append(Step(step["step"], before, tuple(step["shape"]), source, target, places))
            if not steps[-1].is_sound:
                raise Mistake(f"the `{step['step']}` step of `{entry['tensor']}` does not fit")
        layout = Layout(dtype, shape, tuple(steps), storage["layout"])
        stored = BY_SPELLING[storage["dtype"]], tuple(storage["shape"])
        if (layout.stored, layout.byte_count) != (stored, entry["bytes"]):
            raise Mistake(f"the storage of `{entry['tensor']}` does not fit its shape and steps")
        return layout

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> int:
        """The length of the last axis that is longer than 1."""
        return next((size for size in reversed(self.shape) if size > 1), 1)

    @property
    def stored(self) -> tuple[DType, tuple[int, ...]]:
        last = self.steps[-1] if self.steps else None
        return (last.target, last.after) if last else (self.dtype, self.shape)

    @property
    def byte_count(self) -> int:
        dtype, shape = self.stored
        return dtype.byte_count(shape)

    def has(self, kind: str) -> bool:
        """Whether a step of this kind adds elements."""
        return any(step.kind == kind and step.grows for step in self.steps)

    def as_elements(self) -> Layout:
        """The same bytes as a plain run of the elements that are to be compared.

        A last `view` changes no byte, and the bits that fill up a packed row are padding.
        """
        steps = list(self.steps)
        while steps and steps[-1].kind == "view":
            steps.pop()
        dtype, shape = Layout(self.dtype, self.shape, tuple(steps)).stored
        if dtype.bits < 8:
            row = shape or (1,)
            filled = (*row[:-1], dtype.byte_count(row[-1:]) * 8 // dtype.bits)
            steps.append(Step("reshape", shape, row, dtype, dtype))
            steps.append(Step("pad", row, filled, dtype, dtype, (0,) * len(row)))
        return Layout(self.dtype, self.shape, tuple(steps), self.name)

    def locate(self, flat: Array) -> Array:
        """The logical position of each stored one, both row-major; or `PADDING` or `SURROUND`."""
        for step in reversed(self.steps):
            if 0 in step.before:
                return np.where(flat < 0, flat, PADDING if step.kind == "pad" else SURROUND)
            earlier = step.locate(np.maximum(flat, 0))
            flat = np.where(flat < 0, flat, earlier)
        return flat

    def is_like(self, other: Layout) -> bool:
        """Whether every byte means the same in both, by whatever steps they get there."""

        def conversions(layout: Layout) -> list[object]:
            steps = [(s.kind, s.target) for s in layout.steps if s.source is not s.target]
            return [layout.dtype, layout.shape, layout.byte_count, *steps]

        if conversions(self) != conversions(other):
            return False
        if self.steps == other.steps:
            return True
        these, those = self.as_elements(), other.as_elements()
        if (count := math.prod(these.stored[1])) != math.prod(those.stored[1]):
            return False
        windows = (np.arange(at, min(at + _WINDOW, count)) for at in range(0, count, _WINDOW))
        return all(np.array_equal(these.locate(flat), those.locate(flat)) for flat in windows)

    def recover(self, data: Array) -> Array:
        """The logical tensor in a file's bytes."""
        dtype, shape = self.stored
        held = dtype.from_bytes(np.asarray(data), shape)
        for step in reversed(self.steps):
            held = step.undo(held)
        return held


@functools.lru_cache(maxsize=64)
def laid_out(dtype: DType, shape: tuple[int, ...], steps: str) -> Layout:
    """The layout that a spec's clause `as steps` gives."""
    tensor = f"{dtype}{spell_shape(shape)}"
    text = f"op file {{\n  input x: {tensor} as {steps}\n  output y: {tensor} = x\n}}"
    (case,) = Spec(SpecText(text)).check()
    return Layout.of(tensor_entry(case.program.ports[0], case.bindings, "spec", None))
