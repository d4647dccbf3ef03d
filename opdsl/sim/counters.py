"""What the model counts while a kernel runs."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

_REPEAT_BYTES = 256
_PRODUCTS_A_STEP = 16 * 16 * 16


@dataclass(frozen=True)
class CoreCounters:
    bytes_read: int
    bytes_written: int
    copies: int
    vector_calls: int
    vector_repeats: int
    cube_products: int
    scalar_accesses: int
    ub_bytes: int
    cube_steps: int = 0
    path_bytes: dict[str, int] = field(default_factory=dict, hash=False)

    @property
    def work(self) -> float:
        """In steps: a repeat, as many bytes moved, a fractal of products, or a scalar access."""
        moved = (self.bytes_read + self.bytes_written) / _REPEAT_BYTES
        computed = self.vector_repeats + self.cube_products / _PRODUCTS_A_STEP
        return moved + computed + self.scalar_accesses


@dataclass(frozen=True)
class Counters:
    """Of one run of a program. `cores` has an entry for each core of each launch."""

    cores: tuple[CoreCounters, ...]
    chip_cores: int

    @staticmethod
    def parse(lines: str) -> Counters:
        launches = [json.loads(line) for line in lines.splitlines()]
        cores = tuple(CoreCounters(**core) for launch in launches for core in launch["cores"])
        return Counters(cores, max((launch["chip_cores"] for launch in launches), default=0))

    @property
    def bytes_read(self) -> int:
        return sum(core.bytes_read for core in self.cores)

    @property
    def bytes_written(self) -> int:
        return sum(core.bytes_written for core in self.cores)

    @property
    def vector_calls(self) -> int:
        return sum(core.vector_calls for core in self.cores)

    @property
    def cube_products(self) -> int:
        return sum(core.cube_products for core in self.cores)

    @property
    def scalar_accesses(self) -> int:
        return sum(core.scalar_accesses for core in self.cores)

    @property
    def balance(self) -> float:
        """The mean core's work over the busiest core's. A core left idle counts as doing none."""
        work = [core.work for core in self.cores]
        return sum(work) / max(len(work), self.chip_cores) / max(work) if any(work) else 1.0

    def to_json(self) -> str:
        totals = ("bytes_read", "bytes_written", "vector_calls", "scalar_accesses", "balance")
        return json.dumps({name: getattr(self, name) for name in totals} | asdict(self)) + "\n"

    def __str__(self) -> str:
        # A mixed kernel counts its cube cores too, and a program may launch more than once.
        of_chip = f" of {self.chip_cores}" if len(self.cores) <= self.chip_cores else ""
        return (
            f"{self.bytes_read:,} bytes in, {self.bytes_written:,} out; "
            f"{len(self.cores)}{of_chip} cores, balance {self.balance:.0%}; "
            f"{self.scalar_accesses:,} scalar accesses"
        )
