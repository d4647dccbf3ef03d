"""Reads and writes a tensor's file by blocks. Nothing is mapped: mapped pages count as memory."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opdsl.ir.block_interpreter import BlockInterpreter
from opdsl.ir.blocks import Block, Sizes, aligned, bridged, extents, runs, whole
from opdsl.ir.nodes import Bindings, Node, Primitive
from opdsl.ir.program import Storage
from opdsl.numerics.dtypes import Array, DType
from opdsl.support.errors import error

_CHUNK = 1 << 20
_MOST_WAITING_BYTES = 16 << 20


def _byte_runs(dtype: DType, block: Block, shape: Sizes) -> tuple[list[int], int]:
    """For a block that starts at a whole byte."""
    *rows, part = block or whole([1])
    in_row = slice(dtype.byte_count([part.start]), dtype.byte_count([part.stop]))
    return runs((*rows, in_row), (*shape[:-1], dtype.byte_count(shape[-1:])))


def _read(descriptor: int, start: int, into: Array) -> bool:
    """False if the file ends first."""
    while into.size and (count := os.preadv(descriptor, [into.data], start)):
        start, into = start + count, into[count:]
    return not into.size


@dataclass(frozen=True)
class FileTensor(Primitive):
    """A tensor whose bytes fill a file, after any header."""

    name = "file"
    path: Path
    header_bytes: int = 0

    def evaluate(self, node: Node, operands: Sequence[Array], bindings: Bindings) -> Array:
        return self.evaluate_block(node, operands, whole(bindings.sizes(node.shape)), bindings)

    def cover(self, node: Node, block: Block, bindings: Bindings) -> Block:
        shape, per_byte = bindings.sizes(node.shape), max(8 // node.dtype.bits, 1)
        if block:
            block = (*block[:-1], aligned(block[-1], per_byte, shape[-1]))
        return bridged(block, shape)

    def evaluate_block(
        self, node: Node, operands: Sequence[Array], block: Block, bindings: Bindings
    ) -> Array:
        starts, length = _byte_runs(node.dtype, block, bindings.sizes(node.shape))
        data = np.empty((len(starts), length), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for start, run in zip(starts, data, strict=True):
                if not _read(file.fileno(), self.header_bytes + start, run):
                    raise error(f"{self.path} became shorter while it was being read")
        return node.dtype.from_bytes(data.reshape(-1), extents(block))


def logical_node(path: Path, storage: Storage, offset: int = 0) -> Node:
    """The logical tensor in a raw file."""
    return storage.read_back(Node(FileTensor(path, offset), (), storage.stored.type))


class LazyTensor:
    """A node that is indexed by blocks as an array is, and evaluates just those."""

    def __init__(self, node: Node, bindings: Bindings) -> None:
        self.shape = bindings.sizes(node.shape)
        self._interpreter = BlockInterpreter([node], bindings)

    def __getitem__(self, block: Block) -> Array:
        return self._interpreter.evaluate([block])[0]


class TensorWriter:
    """Takes a tensor's blocks in any order and from any thread, and hashes them in file order.

    It writes them to each of `paths`, and keeps none open: a case may have thousands.
    """

    def __init__(self, paths: Sequence[Path], dtype: DType, shape: Sizes) -> None:
        self._paths, self._dtype, self._shape = paths, dtype, shape
        for path in paths:
            with path.open("wb", buffering=0) as file, contextlib.suppress(OSError):
                if sys.platform == "linux":  # it only saves time; a real fault shows in a write
                    os.posix_fallocate(file.fileno(), 0, dtype.byte_count(shape))
        self._digest, self._hashed = hashlib.sha256(), 0
        # Runs yet to be hashed, by their start: the bytes, or to save memory just the length.
        self._waiting: dict[int, Array | int] = {}
        self._waiting_bytes = 0
        self._is_hashing = False
        self._lock = threading.Lock()

    def write(self, block: Block, held: Array) -> None:
        data = self._dtype.to_bytes(held)
        starts, length = _byte_runs(self._dtype, block, self._shape)
        for path in self._paths:
            with path.open("r+b", buffering=0) as file:
                for start, run in zip(starts, data.reshape(-1, length), strict=True):
                    while run.size:
                        count = os.pwrite(file.fileno(), run.data, start)
                        start, run = start + count, run[count:]
        if len(starts) == 1:
            self._hash_in_turn(starts[0], data)

    def _hash_in_turn(self, start: int, data: Array) -> None:
        """No thread waits: one that finds another hashing leaves its run to that one."""
        with self._lock:
            is_kept = self._waiting_bytes < _MOST_WAITING_BYTES
            self._waiting[start] = data if is_kept else data.size
            self._waiting_bytes += data.size * is_kept
            if self._is_hashing:
                return
            self._is_hashing = True
        while (run := self._next_run()) is not None:
            if isinstance(run, int):
                self._hash_from_file(run)
            else:
                self._digest.update(run.data)
                self._hashed += run.size

    def _next_run(self) -> Array | int | None:
        with self._lock:
            run = self._waiting.pop(self._hashed, None)
            self._waiting_bytes -= run.size if isinstance(run, np.ndarray) else 0
            self._is_hashing = run is not None
            return run

    def _hash_from_file(self, length: int) -> None:
        buffer = np.empty(_CHUNK, np.uint8)
        with self._paths[0].open("rb", buffering=0) as file:
            for done in range(0, length, _CHUNK):
                chunk = buffer[: length - done]
                _read(file.fileno(), self._hashed, chunk)
                self._digest.update(chunk.data)
                self._hashed += chunk.size

    def sha256(self) -> str:
        """Once all is written. Blocks that were scattered over the file are read back for it."""
        self._hash_from_file(self._dtype.byte_count(self._shape) - self._hashed)
        return self._digest.hexdigest()
