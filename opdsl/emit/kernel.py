"""What a tier gives the project for one variant."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from opdsl.emit.checks import Check


class Unsupported(Exception):
    """A tier cannot take a program. The message tells the user why."""


class NoMatch(Unsupported):
    """The program is nothing like what the tier is for, so there is nothing to tell."""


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
    fields: tuple[Field, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)  # templates, by path in the project
    field_includes: tuple[str, ...] = ()  # the headers that declare the types of `fields`
    shared_includes: tuple[str, ...] = ()
    host_includes: tuple[str, ...] = ()
    in_place: frozenset[str] = frozenset()  # the outputs that may overwrite the input they update
    cores: Literal["vector", "cube"] = "vector"
    options: frozenset[str] = frozenset()  # those of the target that it follows
