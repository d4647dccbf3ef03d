"""The verdict on one result, from its files to its diagnosis."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from opdsl.golden.array_files import Unreadable, file_of, kind_of, named, open_raw, open_saved
from opdsl.golden.arrays import held_as, is_nameless, mapping_of, stored_bytes
from opdsl.numerics.dtypes import Array
from opdsl.support.errors import OpdslError, error, suggestion_or_list
from opdsl.verify.bounds.derivation import Derivation
from opdsl.verify.bounds.intervals import Bound, numbers_of, ulps_between
from opdsl.verify.comparison import SHOWN, Findings, by_severity, compare
from opdsl.verify.criteria import Criterion, Derived, Within, assumed_tolerance
from opdsl.verify.diagnosis import causes
from opdsl.verify.files.cases import RecordedCase, Tolerance, read_case
from opdsl.verify.files.flags import Described
from opdsl.verify.files.integrity import OtherRelease, Unjudgeable, check_size, check_whole
from opdsl.verify.files.layouts import Layout
from opdsl.verify.files.lengths import tensor_bytes_in
from opdsl.verify.files.pairing import Listing, Pair, is_a_golden
from opdsl.verify.files.windows import Files, Source
from opdsl.verify.ruling import Rule
from opdsl.verify.standards import STANDARDS
from opdsl.verify.verdict import FileVerdict, StandardResult, WrongElement

_ARRAY_TYPES = {
    "f32": "np.float32",
    "f16": "np.float16",
    "bf16": "ml_dtypes.bfloat16",
    "f8e4m3": "ml_dtypes.float8_e4m3fn",
    "f8e5m2": "ml_dtypes.float8_e5m2",
}


@dataclass(frozen=True)
class Options:
    rtol: float | None = None
    atol: float | None = None
    standards: Sequence[str] = ()
    padding: bool = False
    described: Described = field(default_factory=Described)

    def __post_init__(self) -> None:
        for name in self.standards:
            if name not in STANDARDS:
                hint = suggestion_or_list(name, STANDARDS)
                raise error(f"--standard {name}: no such standard", hint=hint)

    @property
    def tolerance(self) -> Tolerance | None:
        is_given = self.rtol is not None or self.atol is not None
        return Tolerance(self.rtol or 0, self.atol or 0) if is_given else None


@dataclass(frozen=True)
class Judged:
    verdict: FileVerdict
    compared: tuple[Files, Findings] | None = None


def judge_pair(pair: Pair, options: Options) -> Judged:
    if pair.listing:
        options.described.check_against(layout := pair.listing[1].layout, pair.golden)
    else:
        layout = options.described.layout_of(pair.golden, pair.actual)
    blank = _blank(pair.golden, pair.actual, layout, pair.listing)
    if not pair.is_first:  # the golden's weakness has been told of
        blank = replace(blank, warnings=())
    # Hashing the case takes as long as comparing the result.
    with ThreadPoolExecutor(1) as pool, np.errstate(all="ignore"):
        intact = pair.listing and pool.submit(check_whole, *pair.listing)
        try:
            if pair.listing:
                check_size(pair.listing[1])
            blank = replace(blank, warnings=(*blank.warnings, *_warnings(pair)))
            judged = _judge_file(pair, layout, options, blank)
        except Unjudgeable as reason:
            judged = Judged(replace(blank, problem=str(reason)))
        if intact and (damage := intact.exception()):
            if not isinstance(damage, Unjudgeable):
                raise damage
            return Judged(replace(blank, problem=str(damage)))
    return judged


def _judge_file(pair: Pair, layout: Layout, options: Options, blank: FileVerdict) -> Judged:
    if not file_of(pair.actual).is_file():
        state = "not a regular file" if pair.actual.exists() else "missing"
        return Judged(replace(blank, problem=f"the result is {state}"))
    source = functools.partial(_source, layout, blank.tensor, bool(options.described.dtype))
    golden = pair.listing[1].read if pair.listing else source(pair.golden)
    files = Files(layout.as_elements(), golden, functools.partial(open_raw, pair.actual))
    try:
        if tensor_bytes := tensor_bytes_in(pair):
            files = replace(files, actual=tensor_bytes)
        elif not _is_raw_by_its_golden(pair, layout):
            files = replace(files, actual=source(pair.actual))
        size, wanted = files.actual().size, layout.byte_count
    except Unreadable:
        raise
    except OpdslError as misfit:
        return Judged(replace(blank, problem=misfit.diagnostics[0].message))
    if size == wanted:
        return _judge(files, pair.listing, options, blank)
    state = "empty" if not size else "short" if size < wanted else "long"
    problem = f"the result is {state}: it has {size:,} bytes, and the golden {wanted:,}"
    return Judged(replace(blank, problem=problem, causes=causes.of_size(files) if wanted else ()))


def _is_raw_by_its_golden(pair: Pair, layout: Layout) -> bool:
    """A golden's bytes may happen to spell text or an archive, and then a right result's do."""
    if file_of(pair.actual) != pair.actual:
        return False
    if (size := pair.actual.stat().st_size) != layout.byte_count or not pair.listing:
        return not size
    kind = kind_of(pair.golden, layout.stored[0], size)
    return bool(kind) and kind == kind_of(pair.actual, layout.stored[0], size)


def _source(layout: Layout, tensor: str | None, is_dtype_given: bool, path: Path) -> Source:
    """A file is mapped anew for each use, unless it has had to be converted."""
    dtype, shape = layout.stored

    def read() -> Array:
        if (saved := open_saved(path, dtype, layout.byte_count, tensor)) is None:
            return open_raw(path)
        if is_dtype_given and is_nameless(saved) and saved.itemsize == 1 and dtype.bits <= 8:
            saved = named(saved, dtype)
        return stored_bytes(saved, dtype, shape, str(path))

    return read if mapping_of(data := read()) else lambda: data


def judge_arrays(folder: Path, arrays: Mapping[str, object], options: Options) -> list[FileVerdict]:
    if not (case := read_case(folder)):
        raise error(f"{folder} is no case: it has no manifest of opdsl")
    return [_judge_array(case, output, array, options) for output, array in arrays.items()]


def _judge_array(case: RecordedCase, output: str, array: object, options: Options) -> FileVerdict:
    if not (file := case.outputs.get(output)):
        hint = suggestion_or_list(output, case.outputs)
        raise error(f"{case.op} has no output `{output}`", hint=hint)
    layout = Layout(file.layout.dtype, file.layout.shape)
    blank = _blank(file.path, None, layout, (case, file))
    try:
        given = np.asarray(array)
    except ValueError as reason:  # as for rows of several lengths
        return replace(blank, problem=f"the result is no array: {reason}")
    try:
        held = held_as(given, layout.dtype, layout.shape, "the result")
    except Unreadable:
        raise
    except OpdslError as misfit:
        problem = misfit.diagnostics[0].message + _how_to_round(given, layout)
        return replace(blank, problem=problem)
    try:
        check_whole(case, file)
        golden, actual = map(layout.dtype.to_bytes, (file.layout.recover(file.read()), held))
        files = Files(layout.as_elements(), lambda: golden, lambda: actual)
        with np.errstate(all="ignore"):
            return _judge(files, (case, file), options, blank).verdict
    except Unjudgeable as reason:
        return replace(blank, problem=str(reason))


def _how_to_round(array: Array, layout: Layout) -> str:
    """The last rounding is the kernel's, and is judged too, so it is not done here."""
    dtype = layout.dtype
    is_wider = array.dtype.kind == "f" and dtype.is_float and 8 * array.itemsize > dtype.bits
    if not (is_wider and array.shape == layout.shape):
        return ""
    means = f", with `.astype({_ARRAY_TYPES[dtype.name]})`" if dtype.name in _ARRAY_TYPES else ""
    return f"; round it to {dtype} as the kernel would{means}"


def _blank(golden: Path, actual: Path | None, layout: Layout, of: Listing | None) -> FileVerdict:
    op, case, tensor = (of[0].op, of[0].name, of[1].tensor) if of else (None, None, None)
    weak = tuple(str(each) for each in of[0].warnings if each.tensor == tensor) if of else ()
    described = layout.dtype.name, layout.shape, layout.name
    return FileVerdict(golden, actual, op, case, tensor, *described, warnings=weak)


def _warnings(pair: Pair) -> Iterator[str]:
    if not (pair.listing and (file := file_of(pair.actual)).is_file()):
        return
    if file.stat().st_mtime_ns < pair.listing[0].manifest.stat().st_mtime_ns:
        yield "the result is older than the manifest, so it may be of an earlier run"
    if pair.actual.name == pair.golden.name and is_a_golden(pair.actual):
        yield "the result is itself a golden of its own manifest, and perhaps no kernel's"


def _judge(files: Files, listing: Listing | None, options: Options, blank: FileVerdict) -> Judged:
    derivation = Derivation(*listing) if listing else None
    criterion: Criterion
    if not files.layout.size:
        criterion = Within(Tolerance(0, 0), "as it is empty")
    elif options.tolerance:
        criterion = Within(options.tolerance, "as given")
    elif listing and listing[1].tolerance:
        criterion = Within(listing[1].tolerance, "as declared")
    elif derivation:
        criterion = Derived(derivation, files)
    else:
        criterion = Within(assumed_tolerance(files.sample, files.dtype), "no manifest")

    try:
        if derivation:
            derivation.check()
    except OtherRelease as reason:  # equal bytes and a tolerance need no spec
        derivation, blank = None, replace(blank, warnings=(*blank.warnings, str(reason)))
    try:
        findings = compare(files, criterion, options.padding)
    except MemoryError:
        hint = "--rtol and --atol need none"
        raise error(f"not enough memory for the bounds of {blank.golden}", hint=hint) from None
    standards = [
        StandardResult(name, *STANDARDS[name](files.meaningful(options.padding), files.dtype))
        for name in (options.standards if files.layout.size else ())
    ]
    verdict = replace(
        blank,
        criterion=criterion.description,
        differing=findings.differing,
        standards=tuple(standards),
        warnings=(*blank.warnings, *criterion.warnings),
    )
    if findings.samples:
        if listing:  # a changed input leaves nothing to diagnose
            check_whole(*listing)
        sample = _without_copies(findings.sample)
        worst = by_severity(sample["golden"], sample["actual"], files.dtype)[:SHOWN]
        verdict = replace(
            verdict,
            wrong=int(np.count_nonzero(findings.is_wrong)),
            stray=sum(findings.outside.values()),
            first=tuple(_elements(files, sample[:SHOWN])),
            worst=tuple(_elements(files, sample[worst])),
            causes=causes.of_elements(files, findings, derivation),
        )
    return Judged(verdict, (files, findings) if files.layout.size else None)


def _without_copies(records: Array) -> Array:
    places = np.where(records["position"] < 0, -1 - records["offset"], records["position"])
    return np.asarray(records[np.sort(np.unique(places, return_index=True)[1])])


def _elements(files: Files, records: Array) -> Iterator[WrongElement]:
    dtype, shape = files.dtype, files.layout.shape
    golden, actual = records["golden"].copy(), records["actual"].copy()
    ulps = ulps_between(golden, actual, dtype)
    bound = Bound(dtype, golden, (records["low"].copy(), records["high"].copy()))
    low, high = (numbers_of(end, dtype) for end in bound.held_ends)
    for at, each in enumerate(records):
        position = int(each["position"])
        yield WrongElement(
            index=tuple(map(int, np.unravel_index(position, shape))) if position >= 0 else None,
            byte=int(each["offset"]) * dtype.bits // 8,
            golden=dtype.decode(golden)[at].item(),
            actual=dtype.decode(actual)[at].item(),
            ulps=float(ulps[at]),
            low=float(low[at]),
            high=float(high[at]),
            rule=Rule(each["rule"]).name.lower(),
        )
