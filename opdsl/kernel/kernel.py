"""What a tier gives the project for one variant."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, TypeVar

from opdsl.ir.nodes import Primitive
from opdsl.ir.primitives.indexing import Gather
from opdsl.ir.sizes import Size
from opdsl.kernel.ascendc.host_scalars import need_rounding
from opdsl.kernel.checks import Check

SKELETON_HINT = "select smaller cases, or pass --tier skeleton"


class Unsupported(Exception):
    """A tier cannot take a program. The message tells the user why."""


class NoMatch(Unsupported):
    """The program is nothing like what the tier is for, so there is nothing to tell."""


def step_name(primitive: Primitive) -> str:
    """For a reason, in the user's words: a gather may be written `x[i]`, or be part of a `sort`."""
    if isinstance(primitive, Gather) and primitive.site.span:
        return textwrap.shorten(primitive.site.span.text, 60, placeholder=" ...")
    return {"pad": "padded"}.get(primitive.name, primitive.name)


@dataclass(frozen=True)
class Field:
    """A member of the tiling struct. Variants that name the same array share the largest."""

    type: str
    name: str
    remark: str = ""
    shape: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """A tier's subclass adds its own plan, which three templates in the tier's folder spell out.

    `kernel.h.j2` is the variant's file, and defines `Run`. `tiles.j2` is plain C++ that host and
    kernel share. `plan.j2` is the end of the host's `Plan`, after the checks.
    """

    tier: ClassVar[str]
    reason: str
    checks: tuple[Check, ...] = ()  # on top of the spec's own
    sizes: tuple[Size, ...] = ()  # that its code works out, beyond the shapes of the tensors
    fields: tuple[Field, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)  # templates, by path in the project
    field_includes: tuple[str, ...] = ()  # the headers that declare the types of `fields`
    shared_includes: tuple[str, ...] = ()
    host_includes: tuple[str, ...] = ()
    in_place: frozenset[str] = frozenset()  # the outputs that may overwrite the input they update
    cores: Literal["vector", "cube", "mixed"] = "vector"
    saturates: bool = False  # the mode that its entry point sets
    options: frozenset[str] = frozenset()  # those of the target that it follows


_Kernel = TypeVar("_Kernel", bound=Kernel)


def with_headers_for(expressions: Iterable[str], kernel: _Kernel) -> _Kernel:
    """With the functions that some host scalars call."""
    if not need_rounding(expressions):
        return kernel
    files = {**kernel.files, "op_host/opdsl_rounding.h": "fused/rounding.h"}
    return replace(kernel, files=files, host_includes=(*kernel.host_includes, "opdsl_rounding.h"))
