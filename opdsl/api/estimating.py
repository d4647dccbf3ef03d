"""The function behind `opdsl estimate`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opdsl.api.commands import _listed, _Path
from opdsl.support.estimates import Estimate


def estimate_spec(
    spec: _Path,
    *,
    settings: Mapping[str, object] | None = None,
    cases: str | Iterable[str] = (),
    arch: str | int = "2201",
    tier: str = "library",
    options: str | Iterable[str] = (),
) -> tuple[Estimate, ...]:
    """For each selected case, how long the kernel that `emit_spec` writes would take."""
    from opdsl.check.selection import select
    from opdsl.check.spec import Spec
    from opdsl.kernel.target.chips import Target
    from opdsl.project.estimating import Estimates

    target = Target.named(str(arch), "direct", 9, tier, _listed(options))
    estimates = Estimates(loaded := Spec(spec), target)
    return tuple(estimates.of(x) for _, x in select([loaded], settings or {}, _listed(cases)))
