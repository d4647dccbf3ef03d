"""Reads what `printer` writes. Whether it suits the kernel is for `kernel/pinning` to say."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from opdsl.kernel.schedule.printer import COUNTS, PINS, STRUCTURES
from opdsl.kernel.schedule.schedule import SWITCHES, TILE_SIZES, Schedule
from opdsl.kernel.tile.routines import Pins, TileSize
from opdsl.support.errors import OpdslError, Source, Span, error, suggestion

AXES = {
    "jobs over": "outer",
    "inner loops over": "inner",
    "tile rows along": "rows",
    "tile columns along": "columns",
    "layers along": "layers",
}
_MOST_SCHEDULES = 8  # of a stage, each of which is a routine of its own
_NUMBER = r"(0|[1-9][0-9]{0,8})"
_COMMENT = re.compile(r"^\s*#.*|\s#(\s.*)?$")  # the name of an axis has no space after its `#`
_KERNEL = re.compile(rf"kernel (\w+)(?:, form {_NUMBER})?")
_STAGE = re.compile(rf"stage {_NUMBER} writes (.+?)( ?\{{|, and has no schedule)")
_TILE = re.compile(rf"tile of {_NUMBER} (row|column|layer|term)s?")
_COUNT = re.compile(rf"{_NUMBER} cores?( to a job)?")
_IN_KERNEL = ["kernel NAME", "stage 0 writes NAME {", "or else {", "store NAME", *STRUCTURES]
_IN_STAGE = [*(f"{x} #AXIS" for x in AXES), *SWITCHES, *PINS, *(f"8 {x}" for x in COUNTS)]
_IN_STAGE += [*(f"tile of 8 {x}" for x in TILE_SIZES), "one element", "}"]


class Line(NamedTuple):
    value: Any
    span: Span


@dataclass
class Block:
    """One schedule. Its lines are by the field that each sets."""

    span: Span
    lines: dict[str, Line] = field(default_factory=dict)

    def span_of(self, name: str) -> Span:
        return self.lines[name].span if name in self.lines else self.span

    def pinning(self, schedule: Schedule) -> Schedule:
        """With the sizes and counts that it takes out of the host's hands."""
        given = {name: line.value for name, line in self.lines.items()}
        tile = tuple((name, given[name]) for name in TILE_SIZES.values() if name in given)
        return replace(schedule, tile=tile, pins=Pins(*(given.get(x, 0) for x in Pins._fields)))

    def check_size(self, role: str, size: TileSize | None) -> None:
        if not (line := self.lines.get(TILE_SIZES[role])):
            return
        if not size:
            raise error(f"this tile has no {role}", line.span)
        if line.value % size.granule:
            raise error(f"this tile's {role} come in multiples of {size.granule}", line.span)
        if line.value > size.most:
            raise error(f"this tile has {size.most:,} {role} at most", line.span)


@dataclass
class StageText:
    span: Span
    writes: str
    blocks: list[Block]


@dataclass
class KernelText:
    span: Span
    stored: dict[str, Span] = field(default_factory=dict)
    structure: dict[str, Line] = field(default_factory=dict)
    stages: dict[int, StageText] = field(default_factory=dict)


def heading_of(variant: str, form: int) -> str:
    return f"kernel {variant}" + f", form {form}" * bool(form)


def spelt_dims(dims: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in dims.items())


def read_schedules(source: Source) -> dict[tuple[str, int], KernelText]:
    """By the name of the variant, and the place of the form."""
    kernels: dict[tuple[str, int], KernelText] = {}
    lines, kernel, stage = _lines(source), None, None
    for text, span in lines:
        if match := _KERNEL.fullmatch(text):
            kernel, stage = KernelText(span), None
            _once(kernels, (match[1], int(match[2] or 0)), kernel, span)
        elif not kernel:
            hint = "`opdsl emit --show schedule` prints a file to start from"
            raise error("expected `kernel` and the name of a variant", span, hint)
        elif match := _STAGE.fullmatch(text):
            stage = StageText(span, match[2], [_block(span, lines)] if "{" in match[3] else [])
            _once(kernel.stages, int(match[1]), stage, span)
        elif re.fullmatch(r"or else ?\{", text) and stage and stage.blocks:
            if len(stage.blocks) == _MOST_SCHEDULES:
                raise error(f"a stage has {_MOST_SCHEDULES} schedules at most", span)
            stage.blocks.append(_block(span, lines))
        elif text.startswith("or else"):
            raise error("`or else {` must follow a stage's schedule", span)
        elif match := re.fullmatch(r"store (\S+)", text):
            _once(kernel.stored, match[1], span, span)
        elif text in STRUCTURES:
            name, value = STRUCTURES[text]
            _once(kernel.structure, name, Line(value, span), span)
        else:
            raise _unknown(text, span, "outside a stage", _IN_KERNEL)
    if not kernels:
        raise error("expected `kernel` and the name of a variant", Span(source, 0, 0))
    return kernels


def _lines(source: Source) -> Iterator[tuple[str, Span]]:
    """Those that say something, with single spaces."""
    start = 0
    for line in source.text.split("\n"):
        if own := _COMMENT.sub("", line.rstrip()).strip():
            first = start + line.index(own)
            yield " ".join(own.split()), Span(source, first, first + len(own))
        start += len(line) + 1


def _block(head: Span, lines: Iterator[tuple[str, Span]]) -> Block:
    block = Block(head)
    for text, span in lines:
        if text == "}":
            return block
        if _STAGE.fullmatch(text) or _KERNEL.fullmatch(text) or text.startswith("or else"):
            break
        name, value = _setting(text, span)
        _once(block.lines, name, Line(value, span), span)
    raise error("this `{` has no `}` on a line of its own", head)


def _setting(text: str, span: Span) -> tuple[str, object]:
    if known := {**SWITCHES, **PINS, "one element": ("outer", ())}.get(text):
        return known
    if match := _TILE.fullmatch(text) or _COUNT.fullmatch(text):
        if match[1] == "0":
            raise error("the least is 1; leave out the line to let the host choose", span)
        name = TILE_SIZES[f"{match[2]}s"] if match.re is _TILE else COUNTS[f"cores{match[2] or ''}"]
        return name, int(match[1])
    for words, name in AXES.items():
        if text.startswith(words):
            if axes := re.findall(r"#[^\s,<]+", text):
                return name, tuple(axes)
            raise error("expected axes, such as `#M, #K`", span)
    raise _unknown(text, span, "in a stage", _IN_STAGE)


def _once(known: dict[Any, Any], key: object, value: object, span: Span) -> None:
    if key in known:
        raise error("an earlier line has settled this already", span)
    known[key] = value


def _unknown(text: str, span: Span, where: str, known: list[str]) -> OpdslError:
    hint = suggestion(text, known) or "docs/tuning.md lists the lines of a schedule"
    return error(f"a schedule has no such line {where}", span, hint)
