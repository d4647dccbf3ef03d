"""What `verify` found, for people and for scripts."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

FORMAT = "opdsl-verdict"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class WrongElement:
    index: tuple[int, ...] | None  # None in the padding or the surround
    byte: int  # from the start of the stored data
    golden: float
    actual: float
    ulps: float
    low: float  # what `rule` allows
    high: float
    rule: str  # the one that rejected the value; docs/verify.md lists them

    @property
    def cells(self) -> list[str]:
        place = f"byte {self.byte}" if self.index is None else str(list(self.index))
        # Nine digits tell f32 values apart. An f64 may need all of its own to lie outside.
        is_blurred = f"{self.actual:.9g}" in (f"{self.low:.9g}", f"{self.high:.9g}")
        digits = 17 if is_blurred else 9
        golden, actual, low, high = (
            _spelt(number, digits) for number in (self.golden, self.actual, self.low, self.high)
        )
        only = "the golden or a tie" if self.rule == "ties" else "only the golden"
        allowed = f"{low} to {high}" if self.low < self.high else only
        ulps = f"{self.ulps:,.0f}" if math.isfinite(self.ulps) else "-"
        return [place, golden, actual, ulps, allowed, self.rule]


@dataclass(frozen=True)
class Cause:
    kind: str  # docs/verify.md lists them
    message: str


@dataclass(frozen=True)
class StandardResult:
    name: str
    passed: bool
    figures: Mapping[str, float]

    def __str__(self) -> str:
        figures = ", ".join(f"{name} {_spelt(value, 3)}" for name, value in self.figures.items())
        return f"{self.name}: {'passes' if self.passed else 'fails'} ({figures})"


@dataclass(frozen=True)
class FileVerdict:
    golden: Path
    actual: Path | None  # None for an array
    op: str | None  # None for a golden that no manifest lists
    case: str | None  # as the manifest has it
    tensor: str | None
    dtype: str
    shape: tuple[int, ...]
    layout: str
    criterion: str = ""
    problem: str | None = None  # why the elements could not be compared
    differing: int = 0  # elements of the file whose bits differ, right or not
    wrong: int = 0  # of the tensor's own elements
    stray: int = 0  # wrong elements of the surround, and of the padding if that is compared
    first: tuple[WrongElement, ...] = ()
    worst: tuple[WrongElement, ...] = ()
    causes: tuple[Cause, ...] = ()
    standards: tuple[StandardResult, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """By the named standards if there are any, and otherwise with no element wrong."""
        if self.standards:
            return all(standard.passed for standard in self.standards)
        return not (self.problem or self.wrong or self.stray)

    def __bool__(self) -> bool:
        """So that `assert verdict.files[0]` can fail."""
        return self.passed

    @property
    def origin(self) -> str:
        return " ".join(filter(None, [self.op, self.case]))

    @property
    def title(self) -> str:
        tensor = f"{self.dtype}{list(self.shape)}" + f" as {self.layout}" * (self.layout != "ND")
        named = f"{self.tensor}: {tensor}" if self.tensor else tensor
        return f"{self.actual or self.origin} ({named})"

    @property
    def summary(self) -> str:
        if self.problem:
            return self.problem
        if not (self.wrong or self.stray):
            return (
                f"{self.differing:,} differ, within {self.criterion}" if self.differing else "equal"
            )
        size = math.prod(self.shape)
        counted = (
            f"{self.wrong:,} of {size:,} elements wrong ({100 * self.wrong / (size or 1):.3g}%)"
        )
        outside = f", and {self.stray:,} outside the tensor" * bool(self.stray)
        return f"{counted}{outside}, by {self.criterion}"

    @property
    def rows(self) -> list[list[str]]:
        """The first and worst elements, under a heading."""
        rows = [["", "index", "golden", "actual", "ulps", "allowed", "rule"]]
        shown = {(each.index, each.byte) for each in self.first}
        worst = [each for each in self.worst if (each.index, each.byte) not in shown]
        for label, elements in (("first", self.first), ("worst", worst)):
            rows += [[label * (not at), *each.cells] for at, each in enumerate(elements)]
        return rows if self.first else []

    def __str__(self) -> str:
        details = [f"likely cause: {cause.message}" for cause in self.causes]
        details += [*_aligned(self.rows), *map(str, self.standards)]
        details += [f"warning: {warning}" for warning in self.warnings]
        if self.passed and not (self.wrong or self.stray):
            heading = [f"ok    {self.title}: {self.summary}"]
        else:
            heading = [f"{'ok   ' if self.passed else 'FAIL '} {self.title}", self.summary]
        return "\n      ".join(map(_harmless, [*heading, *details]))


@dataclass(frozen=True)
class Verdict:
    files: tuple[FileVerdict, ...]

    @property
    def passed(self) -> bool:
        return all(file.passed for file in self.files)

    def __bool__(self) -> bool:
        """So that `assert verify_results(...)` can fail."""
        return self.passed

    @property
    def summary(self) -> str:
        failed = sum(not file.passed for file in self.files)
        files = f"{len(self.files)} file{'s' * (len(self.files) != 1)}"
        return f"{failed} of {files} failed" if failed else f"{files} passed"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.files), self.summary])

    def to_json(self) -> str:
        files = [{"passed": file.passed, **asdict(file)} for file in self.files]
        heading = {"format": FORMAT, "format_version": FORMAT_VERSION}
        return json.dumps(_plain({**heading, "passed": self.passed, "files": files}), indent=2)


def _plain(value: object) -> object:
    """JSON has no NaN or infinity, so they become text, as in a manifest."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_text = isinstance(value, Path) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if is_text else value


def _harmless(line: str) -> str:
    """A path may be any bytes, and must not move a terminal's cursor or forge a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def _spelt(number: float, digits: int = 9) -> str:
    return f"{number:.{digits}g}" if isinstance(number, float) else str(int(number))


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
