"""Where each selected case goes, and which of them a shard takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opdsl.check.paths import folded
from opdsl.ir.program import Case, Origin
from opdsl.support.errors import OpdslError, error


@dataclass(frozen=True)
class PlacedCase:
    spec: Origin
    case: Case
    folder: Path  # relative to the output folder

    def __str__(self) -> str:
        return f"{self.spec.name} case {self.case.name}" if self.case.name else self.spec.name


def folder_of(op: str, case: str | None, by_spec: bool, flat: bool) -> Path:
    return Path(*[name for name in (op if by_spec else None, case) if name][flat:])


def place(selected: Sequence[tuple[Origin, Case]], by_spec: bool, flat: bool) -> list[PlacedCase]:
    placed: dict[str, PlacedCase] = {}
    for spec, case in selected:
        this = PlacedCase(spec, case, folder_of(spec.name, case.name, by_spec, flat))
        if not this.folder.parts and len(selected) > 1:
            raise error(
                f"--flat would put {this} in the output folder itself, "
                f"but {len(selected)} cases are selected",
                hint="select one with --case, or leave out --flat",
            )
        if (other := placed.setdefault(folded(str(this.folder)), this)) is not this:
            raise _clash(other, this)
    return list(placed.values())


def _clash(first: PlacedCase, second: PlacedCase) -> OpdslError:
    if first.spec.name != second.spec.name or first.spec == second.spec:
        return error(f"{first} and {second} would both be written to {second.folder}")
    return error(
        f"two different specs have an op named {first.spec.name}, "
        f"and would both be written to {second.folder}",
        hint="a folder is named after its op, so give each spec a command and an -o of its own",
    )


def take_shard(cases: Sequence[PlacedCase], index: int, count: int) -> Sequence[PlacedCase]:
    """Dealt out in turn, since neighbouring cases tend to cost the same."""
    if not 1 <= index <= count:
        raise error(f"there is no shard {index}/{count}", hint="shards count from 1/n to n/n")
    return cases[index - 1 :: count]
