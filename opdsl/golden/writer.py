"""Writes cases. All of them are checked before the first is written."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from opdsl.check import paths
from opdsl.errors import Mistake, OpdslError, error
from opdsl.golden import capacity, manifest, reuse, schedule, values
from opdsl.golden.folders import PlacedCase, take_shard
from opdsl.golden.supplied import Supplied
from opdsl.golden.text import least_text_bytes, text_file, write_text
from opdsl.golden.weakness import weakness_of
from opdsl.hashing import sha256_of
from opdsl.ir.program import Port, Role
from opdsl.records import record
from opdsl.results import WeakGolden, WrittenCase
from opdsl.staging import CASE_MARK, Staging, check_room, staged

_AMPLE_BYTES_AN_ELEMENT = 64  # a case that has this much need not be planned to see that it fits
_SHARE_BESIDE_TEXT = 0.05  # of the time, which spelling the numbers takes nearly all of


@record
class Options:
    seed: int
    supplied: Supplied
    text: bool
    zeros: bool


def write_cases(
    selected: Sequence[PlacedCase],
    out: Path,
    options: Options,
    jobs: int,
    shard: tuple[int, int] = (1, 1),
    progress: schedule.Progress | None = None,
) -> list[WrittenCase]:
    options.supplied.check_names(selected)
    cases = take_shard(selected, *shard)
    if options.zeros and (options.text or options.supplied):
        raise error(
            "--zeros writes empty inputs, so it goes with none of --text, --input, --inputs"
        )
    options.supplied.check_files(cases)
    writers = [_CaseWriter(placed, out / placed.folder, options) for placed in cases]
    sizes = {path: size for writer in writers for path, size in writer.file_sizes.items()}
    capacity.check_disk(out, sizes, replaces=True)
    return schedule.run(writers, jobs, progress or schedule.unwatched)


class _CaseWriter:
    def __init__(self, placed: PlacedCase, folder: Path, options: Options) -> None:
        self._placed = placed
        self._folder = folder
        self._options = options
        program = placed.case.program
        self._zeroed = program.ports_of(Role.INPUT) if options.zeros else []
        self._computed = program.ports_of(Role.EXTRA) if options.zeros else list(program.ports)
        self._names = [port.file for port in self._zeroed + self._computed]
        if options.text:
            self._names += self._text_files()
        given = {port.name: options.supplied.path(placed, port) for port in self._computed}
        self._supplied = {name: path for name, path in given.items() if path}
        self._largest = values.largest_size(placed.case, self._computed)
        self._check_memory()
        for port in self._zeroed:
            if port.storage.byte_count(placed.case.bindings) > sys.maxsize:
                raise error(f"`{port.name}` of {placed} is too large for any file", port.span)
        check_room(folder, [*self._names, paths.MANIFEST])
        self._was_written = self._holds_a_case()
        self._warnings: list[WeakGolden] = []
        bindings = placed.case.bindings
        self.file_sizes = {folder / p.file: p.storage.byte_count(bindings) for p in self._computed}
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
        for port in self._computed:
            for name in filter(None, (port.file, port.actual)):
                files.claim(name, f"`{port.name}`")
        try:
            return [files.claim(text_file(p), f"the dump of `{p.name}`") for p in self._computed]
        except Mistake as mistake:
            raise error(f"--text: {mistake.message}") from None

    def _holds_a_case(self) -> bool:
        """Refuses a manifest or a dump that is not opdsl's."""
        try:
            return bool(self._own_files())
        except OpdslError:  # another run may have been exchanging the files, so look again in turn
            with staged(self._folder, CASE_MARK) as staging:
                return bool(self._own_files(staging.left_unfinished()))

    def _own_files(self, unfinished: Iterable[str] = ()) -> set[str]:
        own = {*manifest.recorded_files(self._folder), *unfinished}
        # The spec does not name the dumps, so a file in the place of one may be the user's.
        dumps = map(text_file, self._computed) if self._options.text else ()
        if foreign := [n for n in dumps if n not in own and (self._folder / n).exists()]:
            message = (
                f"--text: {self._folder / min(foreign)} is in the way, and is no dump of opdsl"
            )
            raise error(message, hint="move it away")
        return own

    def write(self, threads: int, progress: schedule.Progress) -> WrittenCase:
        op, name = self._placed.spec.name, self._placed.case.name
        if self._was_written and (warnings := self._warnings_if_up_to_date()) is not None:
            return WrittenCase(op, name, self._folder, tuple(warnings), skipped=True)
        with staged(self._folder, CASE_MARK) as staging:
            entries = [self._write_zeros(staging, port) for port in self._zeroed]
            try:
                entries += self._write_values(staging, threads, progress)
            except MemoryError:
                raise error(f"there is not enough memory for {self._placed}") from None
            except OpdslError as failure:
                where = f"in {self._placed}"
                raise OpdslError(*(each.noting(where) for each in failure.diagnostics)) from None
            rendered = manifest.render(self._placed, self._options.seed, entries, self._warnings)
            staging.path_for(paths.MANIFEST).write_bytes(rendered)
            staging.commit(removing=self._old_files())
        return WrittenCase(op, name, self._folder, tuple(self._warnings))

    def _warnings_if_up_to_date(self) -> list[WeakGolden] | None:
        if (self._folder / CASE_MARK).exists():  # writing again clears away what a kill left
            return None
        placed, options = self._placed, self._options
        sources = {port.name: self._source(port) for port in self._computed}
        sources |= {port.name: "zeros" for port in self._zeroed}
        return reuse.warnings_if_up_to_date(
            placed, self._folder, options.seed, self._names, sources, self._supplied
        )

    def _source(self, port: Port) -> str:
        return "supplied" if port.name in self._supplied else "spec"

    def _write_zeros(self, staging: Staging, port: Port) -> manifest.Entry:
        bindings = self._placed.case.bindings
        with staging.path_for(port.file).open("wb") as file:
            file.truncate(port.storage.byte_count(bindings))
        return manifest.tensor_entry(port, bindings, "zeros", sha256=None)

    def _write_tensors(
        self, staging: Staging, threads: int, progress: schedule.Progress
    ) -> Iterable[values.WrittenTensor]:
        case, seed = self._placed.case, self._options.seed
        targets = {port.name: staging.path_for(port.file) for port in self._computed}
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
        for value in self._write_tensors(staging, threads, schedule.part_of(progress, 0, done)):
            port = value.port
            yield manifest.tensor_entry(port, case.bindings, self._source(port), value.sha256)
            if port.role is Role.OUTPUT and (weakness := weakness_of(port, value.logical)):
                self._warnings.append(weakness)
            if options.text:
                path = staging.path_for(text_file(port))
                write_text(
                    path, value.logical, port.type.dtype, schedule.part_of(progress, done, step)
                )
                done += step
                yield manifest.text_entry(port, text_file(port), sha256_of(path))

    def _old_files(self) -> list[str]:
        """They go before any new file comes, so that the folder never holds some of each.

        The manifest outlasts the outdated files, since only it shows that they are opdsl's.
        A supplied input that lies in its own place may be the only copy, and stays until replaced.
        """
        only_copies = {path.resolve() for path in self._supplied.values()}
        replaced = [
            name
            for name in self._names
            if (path := self._folder / name).exists() and path.resolve() not in only_copies
        ]
        return [*self._outdated(), paths.MANIFEST, *replaced]

    def _outdated(self) -> list[str]:
        """What an earlier run made, this one does not, and nobody has changed since."""
        return [
            name
            for name, file in manifest.recorded_files(self._folder).items()
            if name not in self._names
            and file.get("source") != "supplied"  # it may be the only copy
            and (path := self._folder / name).is_file()
            and path.resolve().is_relative_to(self._folder.resolve())
            and (sha256_of(path) == file["sha256"] if file["sha256"] else not path.stat().st_blocks)
        ]
