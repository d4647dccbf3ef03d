"""A rule in the host's C++, where the lists and the axis are in a `call`, and for people."""

from __future__ import annotations

from opdsl.ir.sizes import Size
from opdsl.kernel.loops.indices import substituted
from opdsl.kernel.target import cpp
from opdsl.project.folding.rules import (
    AXIS,
    GIVEN_AXIS,
    MOST_RANK,
    Each,
    Piece,
    Rule,
    length_of,
)


def place(size: Size, rule: Rule, axis: str | None = None) -> str:
    """A count of axes. `axis` is a variable that holds the axis, counted from 0."""
    words = {str(length_of(name)): f"Rank(call.dim_{name})" for name in rule.lists}
    words[GIVEN_AXIS] = f"call.param_{rule.axis}"
    if AXIS in size.dims:
        words[AXIS] = axis or own_axis(rule)
    return _spelt(size, words)


def own_axis(rule: Rule) -> str:
    return f"FloorMod(call.param_{rule.axis}, {place(rule.axis_rank, rule)})"


def conditions(rule: Rule) -> list[str]:
    """Of the settings that it takes."""
    found = [f"Rank(call.dim_{name}) <= {MOST_RANK}" for name in rule.lists]
    found += (f"!call.param_{name}.empty()" for name in rule.optional)
    if rule.axis:
        rank = place(rule.axis_rank, rule)
        found.append(f"IsWithin(-{rank}, call.param_{rule.axis}, {rank} - 1)")
    return found + [f"IsWithin({x.least}, {place(x.measure, rule)}, {x.most})" for x in rule.limits]


def piece(sizes: Piece) -> str:
    """A `Shape`. What has to be worked out is -1, for unknown, if there is a `failure`."""
    if isinstance(sizes, str):
        return f"call.dim_{sizes}"
    if not isinstance(sizes, Each):
        return f"Shape{{{_guarded(sizes, cpp.size(sizes))}}}"
    segment, lists = sizes.segment, sizes.segment.lists
    if sizes.size.dim in segment.slots[-1]:
        return f"{segment.name}Axes.Of({lists.index(sizes.lists[0])})"
    formula = _spelt(sizes.size, {dim: f"n[{at}]" for at, dim in enumerate(segment.slots[-1])})
    longest_of = ", ".join(str(lists.index(name)) for name in sizes.lists)
    function = f"[&](const Shape& n) -> int64_t {{ return {_guarded(sizes.size, formula)}; }}"
    return f"{segment.name}Axes.Each({{{longest_of}}}, {function})"


def described(rule: Rule) -> str:
    limits = (
        f"{x.measure} = {x.most}" if x.least == x.most else f"{x.least} <= {x.measure} <= {x.most}"
        for x in rule.limits
    )
    words = ", ".join(limits).replace(GIVEN_AXIS, "the axis").replace("the axis", str(rule.axis))
    names = ", ".join(f"`{name.removesuffix('_0')}`" for name in rule.settings)
    names = " and ".join(names.rsplit(", ", 1))
    return f"any {names}" + f" with {words}" * bool(words) if names else ""


def _spelt(size: Size, words: dict[str, str]) -> str:
    return cpp.size(substituted(size, {name: Size.of(f"${x}") for name, x in words.items()}))


def _guarded(size: Size, text: str) -> str:
    return f"failure.empty() ? {text} : -1" if size.dims and not size.dim else text
