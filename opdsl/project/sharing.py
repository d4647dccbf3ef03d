"""Which of the selected programs share a variant."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opdsl.check.spec import Spec
from opdsl.ir.program import Program
from opdsl.kernel.target.chips import Target
from opdsl.project.folding.foldings import Folding, foldings_of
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
            earlier = (x for x in found.values() if x.folding and x.folding.takes(program))
            foldings = foldings_of(spec, program, members, selected)
            variant = next(earlier, None) or _folded(form, foldings, fields[program], target)
            if members and not variant:
                return variants(())
            found[program] = variant or Variant((form,), fields[program])
        return found

    return variants(spec.member_lists if all(map(_has_plain_members, selected.values())) else ())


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
            return Variant(forms, used, folding)
    return None
