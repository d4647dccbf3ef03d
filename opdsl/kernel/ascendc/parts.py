"""What each piece of a kernel asks of the project around it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Literal

from opdsl.ir.sizes import Size
from opdsl.kernel.ascendc.checks import Check
from opdsl.kernel.loops.nest import Delegated
from opdsl.kernel.target.chips import Arch, Target
from opdsl.kernel.tile.routines import TiledKernel
from opdsl.kernel.tile.statements import Meet

Cores = Literal["vector", "cube", "mixed"]


@dataclass(frozen=True)
class Field:
    """A member of the tiling struct. Variants that name the same array share the largest."""

    type: str
    name: str
    remark: str = ""
    shape: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Needs:
    notes: tuple[str, ...] = ()  # for `emit` to print
    checks: tuple[Check, ...] = ()  # on top of the spec's own
    sizes: tuple[Size, ...] = ()  # that its code works out, beyond the shapes of the tensors
    fields: tuple[Field, ...] = ()
    tile_ranks: tuple[int, ...] = ()  # how many sizes its tiles have, if more than two
    files: tuple[tuple[str, str], ...] = ()  # each path in the project, and its template
    field_includes: tuple[str, ...] = ()  # the headers that declare the types of `fields`
    shared_includes: tuple[str, ...] = ()
    kernel_includes: tuple[str, ...] = ()
    host_includes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # those of the target that it follows


def together(needs: Iterable[Needs]) -> Needs:
    needs = list(needs)
    lists = {
        x.name: [item for each in needs for item in getattr(each, x.name)] for x in fields(Needs)
    }
    return Needs(**{name: tuple(dict.fromkeys(items)) for name, items in lists.items()})


@dataclass(frozen=True)
class Context:
    """What the code of one variant is written for."""

    target: Target
    attr_fields: Mapping[str, str]
    settings: Mapping[str, str] = field(default_factory=dict)  # the field of each host scalar
    is_member: bool = False  # of lists: it shares a `TPipe`, and its cores start at `t.firstCore`


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The code of a delegated step.

    `function` takes a `GlobalData` for each tensor that the step reads and then writes, the `TPipe`
    and the tiling data.
    """

    function: str
    definitions: str  # in the variant's file
    plan: str  # in the host's `Plan`, where it has `tiler` and `chip`, and raises `t.cores`
    turns: tuple[str, ...] = ()  # the variables of loops, which it takes after the tensors
    shared: str = ""  # in `OP_tiles.h`
    cores: Literal["vector", "cube"] = "vector"
    needs: Needs = Needs()


def cores_of(kernel: TiledKernel, frames: Mapping[int, Frame], arch: Arch) -> Cores:
    on_cube = sum(frame.cores == "cube" for frame in frames.values())
    if not on_cube:
        return "vector"
    # Even cube cores alone can meet only in a mixed kernel.
    needs_both = on_cube < len(kernel.stages) or kernel.statements(Meet)
    return "mixed" if needs_both and arch.has_vector_cores else "cube"


@functools.singledispatch
def frame_of(step: Delegated, stage: int, context: Context) -> Frame:
    raise AssertionError(f"no frame for {step}")
