"""What the public functions return."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class CheckedSpec:
    op: str
    cases: tuple[str, ...]
    ir: tuple[str, ...]  # one program for each setting of the params


@dataclass(frozen=True)
class WeakGolden:
    tensor: str
    kind: str  # docs/commands.md lists them; each can follow "the golden is"
    share: float  # of the sampled values; for saturation, of those that are not 0
    hint: str | None = None  # inputs that would make it stronger

    @property
    def finding(self) -> str:
        among = " of the nonzero values" if self.kind == "mostly saturated" else ""
        return self.kind + f" ({self.share:.0%}{among})" * self.kind.startswith("mostly")

    @property
    def advice(self) -> str:
        return self.hint or "a wrong kernel can match such a golden; try other inputs"

    def __str__(self) -> str:
        return f"weak golden: `{self.tensor}` is {self.finding}; {self.advice}"


@dataclass(frozen=True)
class WrittenCase:
    op: str
    name: str | None  # None for the defaults, with any changes
    folder: Path
    warnings: tuple[WeakGolden, ...] = ()
    skipped: bool = False  # it was up to date, and has been left as it is
    set_aside: tuple[Path, ...] = ()  # the `.orig` files that `force` has made


@dataclass(frozen=True)
class EmittedVariant:
    name: str
    params: str
    tier: str
    reason: str


@dataclass(frozen=True)
class EmittedOperator:
    name: str
    schema: str
    variants: tuple[EmittedVariant, ...]
    open_settings: tuple[str, ...]  # other values of these are compiled when they are first used
    left_out: tuple[str, ...]  # the settings for which the chip has no kernel, each with the reason


@dataclass(frozen=True)
class EmittedPackage:
    name: str
    namespace: str  # of its operators, under `torch.ops`
    folder: Path
    operators: tuple[EmittedOperator, ...]
    written: tuple[str, ...]
    kept: tuple[str, ...]  # edited by the user, and left as they are


@dataclass(frozen=True)
class CheckedSource:
    file: str  # its path in the project
    errors: str  # what the compiler said; empty if the file type-checks


@dataclass(frozen=True)
class EmittedProject:
    op: str
    folder: Path
    variants: tuple[EmittedVariant, ...]
    written: tuple[str, ...]
    kept: tuple[str, ...]  # edited by the user, and left as they are
    checked: tuple[CheckedSource, ...] = ()  # against an installed CANN, if that was asked for

    @property
    def passed(self) -> bool:
        return not any(source.errors for source in self.checked)

    def __bool__(self) -> bool:
        """So that `assert emit_spec(..., check=True)` can fail."""
        return self.passed


@dataclass(frozen=True)
class ImportedSpec:
    op: str
    path: Path
    warnings: tuple[str, ...]  # what the prototype says and the spec does not


@dataclass(frozen=True)
class ExportedSpec:
    op_type: str  # the name that the operator is registered under
    prototype: Path
    case_file: Path | None  # None if msopst can take no case
    cases: tuple[str, ...]  # as the case file names them
    warnings: tuple[str, ...]
