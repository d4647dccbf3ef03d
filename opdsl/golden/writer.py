"""Writes cases. All of them are checked before the first is written."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opdsl.check import paths
from opdsl.golden import capacity, manifest, schedule, shared_files, up_to_date, values
from opdsl.golden.array_files import file_of
from opdsl.golden.earlier_case import contents_of
from opdsl.golden.exchange import Exchange
from opdsl.golden.folders import PlacedCase, take_shard
from opdsl.golden.long_sums import hidden_terms
from opdsl.golden.retiring import retire
from opdsl.golden.supplied import Supplied
from opdsl.golden.text import least_text_bytes, text_file, write_text
from opdsl.golden.weak_goldens import weak_golden_in
from opdsl.ir.program import Port, Role
from opdsl.support.errors import Mistake, OpdslError, error
from opdsl.support.hashing import sha256_of
from opdsl.support.ownership import Content, notes_on_kept, refuse
from opdsl.support.results import WeakGolden, WrittenCase
from opdsl.support.staging import CASE_MARK, Staging, check_room, staged

_AMPLE_BYTES_AN_ELEMENT = 64  # a case that has this much need not be planned to see that it fits
_SHARE_BESIDE_TEXT = 0.05  # of the time, which spelling the numbers takes nearly all of


@dataclass(frozen=True)
class Options:
    seed: int
    supplied: Supplied
    text: bool
    zeros: bool
    force: bool = False
    inputs_only: bool = False


class Evaluation:
    """Cases that have been checked. `is_whole` says that their specs declare no others."""

    def __init__(
        self,
        selected: Sequence[PlacedCase],
        out: Path,
        options: Options,
        jobs: int,
        shard: tuple[int, int] = (1, 1),
        is_whole: bool = False,
    ) -> None:
        options.supplied.check_names(selected)
        self.cases = take_shard(selected, *shard)
        if options.zeros and (options.text or options.supplied):
            raise error(
                "--zeros writes empty inputs, so it goes with none of --text, --input, --inputs"
            )
        options.supplied.check_files(self.cases)
        self._out, self._options, self._jobs = out, options, jobs
        self._is_whole = is_whole and shard[1] == 1
        self._readers = Counter[str]()  # of each supplied file, by its real path
        self._writers = [
            _CaseWriter(placed, out / placed.folder, options, self._readers)
            for placed in self.cases
        ]
        self._readers.update(path for writer in self._writers for path in writer.sources)
        sizes = {path: n for writer in self._writers for path, n in writer.file_sizes.items()}
        capacity.check_disk(out, sizes, replaces=True)
        self.objections: dict[Path, str] = {}  # to replacing files, which `force` overrides
        for writer in self._writers:
            self.objections |= (found := writer.objections(jobs))
            self._refuse_shared_sources(writer, found)
        self.notes: list[str] = []

    def _refuse_shared_sources(self, writer: _CaseWriter, replaced: Iterable[Path]) -> None:
        for path in replaced if self._options.force else ():
            if self._readers[real := os.path.realpath(path)] > (real in writer.sources):
                message = f"{path} would be replaced, and another case is to be made from it"
                raise error(message, hint="supply a copy")

    def write(self, progress: schedule.Progress | None = None) -> list[WrittenCase]:
        refuse({} if self._options.force else self.objections)
        written = schedule.run(self._writers, self._jobs, progress or schedule.unwatched)
        self.notes += notes_on_kept([path for case in written for path in case.set_aside])
        if self._is_whole:
            self.notes += retire(self.cases, self._out, self._readers)
        return written


class _CaseWriter:
    def __init__(
        self, placed: PlacedCase, folder: Path, options: Options, all_sources: Container[str]
    ) -> None:
        self._placed = placed
        self._folder = folder
        self._options = options
        program = placed.case.program
        self._zeroed = program.ports_of(Role.INPUT) if options.zeros else []
        self._computed = program.ports_of(Role.EXTRA) if options.zeros else list(program.ports)
        if options.inputs_only:
            self._computed = program.ports_of(Role.INPUT)
        self._names = list(dict.fromkeys(port.file for port in self._zeroed + self._computed))
        if options.text:
            self._names += self._text_files()
        given = {port.name: options.supplied.path(placed, port) for port in self._computed}
        self._supplied = {name: path for name, path in given.items() if path}
        self._largest = values.largest_size(placed.case, self._computed)
        self._check_memory()
        for port in self._zeroed:
            if port.file_bytes(placed.case.bindings) > sys.maxsize:
                raise error(f"`{port.name}` of {placed} is too large for any file", port.span)
        check_room(folder, [*self._names, paths.MANIFEST])
        self.sources = {os.path.realpath(file_of(path)) for path in self._supplied.values()}
        self._look = functools.partial(
            Exchange, folder, placed, self._computed, self._names, all_sources
        )
        self._hashes: dict[object, str] = {}  # of the files that are there
        self._skipped: WrittenCase | None = None
        self._warnings: list[WeakGolden] = []
        bindings = placed.case.bindings
        self.file_sizes = {  # the least, where it depends on data
            folder / p.file: 0 if p.length else p.file_bytes(bindings) for p in self._computed
        }
        for port in self._computed if options.text else ():
            self.file_sizes[folder / text_file(port)] = least_text_bytes(port, bindings)
        self.byte_count = sum(self.file_sizes.values())

    def _check_memory(self) -> None:
        if self._largest * _AMPLE_BYTES_AN_ELEMENT > capacity.memory_bytes():
            from opdsl.golden.streaming import least_memory

            names = [port.name for port in self._computed]
            capacity.check_memory(
                self._placed, least_memory(self._placed.case, self._supplied, names)
            )

    def _text_files(self) -> list[str]:
        files = paths.Files()
        owners = {name: p.name for p in self._computed for name in (p.file, p.actual) if name}
        for name, owner in owners.items():
            files.claim(name, f"`{owner}`")
        try:
            return [files.claim(text_file(p), f"the dump of `{p.name}`") for p in self._computed]
        except Mistake as mistake:
            raise error(f"--text: {mistake.message}") from None

    def _exchange(self) -> Exchange:
        (exchange := self._look()).earlier.ledger.hashes = self._hashes
        return exchange

    def objections(self, threads: int) -> dict[Path, str]:
        """To the files that writing would replace. It also finds a case that is up to date."""
        if not self._folder.is_dir():
            return {}
        with contextlib.suppress(OpdslError, OSError):
            exchange = self._exchange()
            self._skipped = self._if_up_to_date(exchange)
            if self._skipped or not exchange.objections(self._foreseen()):
                return {}
        # Another run may have been exchanging the files, so look again in turn.
        with staged(self._folder, CASE_MARK) as staging:
            exchange, new = self._exchange(), self._foreseen()
            if any(self._may_be_equal(name) for name in exchange.objections(new).keys() - new):
                new = contents_of(self._make(staging, threads, schedule.unwatched))
            return {self._folder / name: why for name, why in exchange.objections(new).items()}

    @functools.cached_property
    def _supplied_contents(self) -> dict[str, Content | None]:
        return {
            port.name: up_to_date.content_of_supplied(path, port, self._placed.case.bindings)
            for port in self._computed
            if (path := self._supplied.get(port.name))
        }

    def _foreseen(self) -> dict[str, Content]:
        """The files whose bytes are known without computing the case."""
        bindings, supplied = self._placed.case.bindings, self._supplied_contents
        zeros = {p.file: Content(None, p.file_bytes(bindings)) for p in self._zeroed}
        return zeros | {p.file: known for p in self._computed if (known := supplied.get(p.name))}

    def _may_be_equal(self, name: str) -> bool:
        """Whether only computing the case can show that a file is not the one that is to come."""
        if name == paths.MANIFEST or not (path := self._folder / name).is_file():
            return False
        has_any_size = all(name != port.file or port.length for port in self._computed)
        return has_any_size or path.stat().st_size == self.file_sizes[path]

    def _if_up_to_date(self, exchange: Exchange) -> WrittenCase | None:
        placed, earlier, seed = self._placed, exchange.earlier, self._options.seed
        sources = {port.name: self._source(port) for port in self._computed}
        sources |= {port.name: "zeros" for port in self._zeroed}
        if earlier.manifest and up_to_date.is_up_to_date(
            placed, earlier, exchange.edits, seed, self._names, sources, self._supplied_contents
        ):
            warnings = manifest.warnings_in(earlier.manifest)
            return WrittenCase(placed.spec.name, placed.case.name, self._folder, warnings, True)
        return None

    def write(self, threads: int, progress: schedule.Progress) -> WrittenCase:
        if self._skipped:
            return self._skipped
        placed, options = self._placed, self._options
        with staged(self._folder, CASE_MARK) as staging:
            entries = self._make(staging, threads, progress)
            exchange = self._exchange()  # a file may have come or changed since the check
            entries = exchange.edits.applied_to(entries)
            document = manifest.document(placed, options.seed, entries, self._warnings)
            kept = tuple(exchange.commit(staging, document, options.force))
        warnings = tuple(self._warnings)
        return WrittenCase(placed.spec.name, placed.case.name, self._folder, warnings, False, kept)

    def _make(
        self, staging: Staging, threads: int, progress: schedule.Progress
    ) -> list[manifest.Entry]:
        """Leaves the case's files waiting."""
        self._warnings.clear()
        entries = [self._write_zeros(staging, port) for port in self._zeroed]
        try:
            entries += self._write_values(staging, threads, progress)
            return shared_files.join(staging, self._computed, entries)
        except MemoryError:
            raise error(f"there is not enough memory for {self._placed}") from None
        except OpdslError as failure:
            where = f"in {self._placed}"
            raise OpdslError(*(each.noting(where) for each in failure.diagnostics)) from None

    def _source(self, port: Port) -> str:
        return "supplied" if port.name in self._supplied else "spec"

    def _write_zeros(self, staging: Staging, port: Port) -> manifest.Entry:
        bindings = self._placed.case.bindings
        with staging.path_for(port.file).open("wb") as file:
            file.truncate(port.file_bytes(bindings))
        return manifest.tensor_entry(port, bindings, "zeros", sha256=None)

    def _write_tensors(
        self, staging: Staging, threads: int, progress: schedule.Progress
    ) -> Iterable[values.WrittenTensor]:
        case, seed = self._placed.case, self._options.seed
        targets = {port.name: shared_files.own_path(staging, port) for port in self._computed}
        if self._largest <= values.BLOCK_SIZE:
            return values.write_tensors(case, targets, seed, self._supplied)
        from opdsl.golden import streaming  # which small cases need not wait for

        # The earlier files keep their room until the new ones are ready.
        capacity.check_disk(self._folder, self.file_sizes, replaces=False)
        return streaming.write_tensors(case, targets, seed, self._supplied, threads, progress)

    def _write_values(
        self, staging: Staging, threads: int, progress: schedule.Progress
    ) -> Iterator[manifest.Entry]:
        case, options = self._placed.case, self._options
        done = _SHARE_BESIDE_TEXT if options.text else 1.0
        step = (1 - done) / max(len(self._computed), 1)
        files: dict[str, Path] = {}  # the inputs come first
        declared = {port.name: port for port in self._computed}
        for value in self._write_tensors(staging, threads, schedule.part_of(progress, 0, done)):
            port, source, shape = value.port, self._source(value.port), value.logical.shape
            yield manifest.tensor_entry(
                declared[port.name], case.bindings, source, value.sha256, shape
            )
            files[port.name] = shared_files.own_path(staging, port)
            if port.role is Role.OUTPUT:
                weak = weak_golden_in(port, value.logical) or hidden_terms(port, case, files)
                self._warnings += [weak] if weak else []
            if options.text:
                path = staging.path_for(text_file(port))
                write_text(
                    path, value.logical, port.type.dtype, schedule.part_of(progress, done, step)
                )
                done += step
                yield manifest.text_entry(port, text_file(port), sha256_of(path))
