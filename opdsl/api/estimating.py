"""The function behind `opdsl estimate`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opdsl.api.commands import _listed, _Path, _target
from opdsl.support.estimates import Estimate


def estimate_spec(
    spec: _Path,
    *,
    settings: Mapping[str, object] | None = None,
    cases: str | Iterable[str] = (),
    arch: str | int = "2201",
    tier: str = "library",
    options: str | Iterable[str] = (),
    schedule: _Path | None = None,
) -> tuple[Estimate, ...]:
    """For each selected case, how long the kernel that `emit_spec` writes would take."""
    from opdsl.check.selection import select
    from opdsl.check.spec import Spec
    from opdsl.project.estimating import Estimates

    target = _target(arch, tier, options, schedule)
    estimates = Estimates(loaded := Spec(spec), target)
    selected = [case for _, case in select([loaded], settings or {}, _listed(cases))]
    return tuple(estimates.of_project(selected) if schedule else map(estimates.of, selected))
