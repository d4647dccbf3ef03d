"""Which of the selected programs share a variant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from opdsl.check.spec import Spec
from opdsl.ir.program import Program
from opdsl.kernel.target.chips import Target
from opdsl.project import formats
from opdsl.project.folding.foldings import Folding, foldings_of
from opdsl.project.folding.rules import Rule
from opdsl.project.folding.segmenting import pieces_of
from opdsl.project.variants import Form, Variant, form_of


def shared_variants(
    spec: Spec,
    selected: Mapping[Program, Form],
    fields: Mapping[Program, Mapping[str, str]],
    target: Target,
) -> dict[Program, Variant]:
    """Either all take lists of any length or none does, since a registered list is `DYNAMIC`."""

    def variants(members: tuple[str, ...]) -> dict[Program, Variant]:
        found: dict[Program, Variant] = {}
        for program, form in selected.items():
            earlier = (x for x in found.values() if _takes(x, program))
            foldings: Iterable[Folding] = foldings_of(spec, program, members, selected)
            if target.style == "registered":
                foldings = _with_origin_shapes(spec, foldings, program)
            variant = next(earlier, None) or _folded(form, foldings, fields[program], target)
            if members and not variant:
                return variants(())
            found[program] = variant or Variant((form,), fields[program], target)
        return found

    return variants(spec.member_lists if all(map(_has_plain_members, selected.values())) else ())


def _takes(variant: Variant, program: Program) -> bool:
    if not (variant.folding and variant.folding.takes(program)):
        return False
    is_registered = variant.target.style == "registered"
    return not is_registered or formats.names_in(variant.program) == formats.names_in(program)


def _with_origin_shapes(
    spec: Spec, foldings: Iterable[Folding], program: Program
) -> Iterator[Folding]:
    """A registered operator's host sees a blocked tensor in the shape of its origin."""
    blocked = formats.names_in(program)
    for folding in foldings:
        rule = folding.rule
        if formats.names_in(folding.forms[-1]) != blocked:
            continue
        if not blocked:
            yield folding
        elif type(rule) is Rule and not rule.switch and (general := folding.most_general(spec)):
            origins = (formats.format_of(x.storage).origin_shape for x in general.arguments)
            pieces = (pieces_of(shape, rule.segments) for shape in origins)
            shapes = dict(zip(rule.shapes, pieces, strict=True))
            yield replace(folding, rule=replace(rule, shapes=shapes))


def _has_plain_members(form: Form) -> bool:
    ports = form.program.arguments
    return form.kernel.cores == "vector" and not any(x.length or x.sharers for x in ports)


def _folded(
    own: Form, foldings: Iterable[Folding], fields: Mapping[str, str], target: Target
) -> Variant | None:
    """A hole is filled in by hand, which is easier for one setting than for all."""
    if own.kernel.tier == "skeleton":
        return None
    for folding in foldings:
        used = {attr: fields[attr] for attr in folding.forms[-1].attrs}
        forms = tuple(form_of(each, target, used, bool(folding.members)) for each in folding.forms)
        if all(x.kernel.tier != "skeleton" and x.kernel.cores == own.kernel.cores for x in forms):
            return Variant(forms, used, target, folding)
    return None
