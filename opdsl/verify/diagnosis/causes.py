"""Names the likely causes of a failure."""

from __future__ import annotations

from opdsl.verify.bounds.derivation import Derivation
from opdsl.verify.comparison import Findings
from opdsl.verify.diagnosis import misreadings, places, symptoms
from opdsl.verify.diagnosis.evidence import Evidence
from opdsl.verify.diagnosis.replays import dropped_addend, dropped_terms, other_cast
from opdsl.verify.files.layouts import PADDING, SURROUND
from opdsl.verify.files.windows import Files
from opdsl.verify.verdict import Cause

# In each list, the first test that finds something speaks. The specific ones come first.
_WHERE = (places.lone, places.copies, places.tail, places.periodic, places.block, places.few)
_WHAT = (
    symptoms.ill_conditioned,
    misreadings.other_order,
    misreadings.other_dtype,
    other_cast,
    symptoms.saturation,
    symptoms.unwritten,
    misreadings.shifted,
    symptoms.rounding,
    dropped_terms,
    symptoms.factor_or_offset,
    dropped_addend,
    symptoms.special_values,
    symptoms.lost_precision,
    symptoms.biased,
)
# Where such a result happens to be wrong is chance, or follows from the inputs.
_PLACELESS = (*misreadings.KINDS, "ill-conditioned")
_OUTSIDE = {
    SURROUND: (
        "surround",
        "the surround of the valid region is written to, or is not filled as declared",
    ),
    PADDING: ("padding", "the padding is not zero"),
}


def of_elements(
    files: Files, findings: Findings, derivation: Derivation | None
) -> tuple[Cause, ...]:
    evidence = Evidence(files, findings, derivation)
    causes = [Cause(*_OUTSIDE[place]) for place, count in findings.outside.items() if count]
    for tests in (_WHAT, _WHERE) if evidence.sample.size else ():
        if cause := next(filter(None, (test(evidence) for test in tests)), None):
            causes.append(cause)
            if cause.kind in _PLACELESS:
                break
    return tuple(causes)


def of_size(files: Files) -> tuple[Cause, ...]:
    """For a result that is short or long."""
    tests = (misreadings.cut_or_extended, misreadings.read_as_dtype, misreadings.read_in_order)
    cause = (
        next(filter(None, (test(files) for test in tests)), None) if files.actual().size else None
    )
    return (cause,) if cause else ()
