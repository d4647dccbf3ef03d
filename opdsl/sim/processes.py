"""Child processes that end with whatever started them, however that ends."""

from __future__ import annotations

import contextlib
import math
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE

# Its input is a lifeline: a pipe that closes when this process dies, even by SIGKILL.
_GUARD = ("/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"')
# Holds a command back until its guard is up, or a kill between the two would leave it running.
_GATE = ("/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "sh")
_KEPT_BYTES = 1 << 20  # of each stream, since a kernel may print in a loop that never ends
_worker = threading.local()

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Ended:
    status: int | None  # None if its time ran out; negative for a signal
    output: str
    errors: str


@contextlib.contextmanager
def pool(workers: int | None) -> Iterator[ThreadPoolExecutor]:
    """Leaving it, as Ctrl-C does, ends all that its threads are running."""
    reading, writing = os.pipe()
    executor = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "line", reading))
    try:
        yield executor
    finally:
        os.close(writing)
        executor.shutdown(cancel_futures=True)
        os.close(reading)


def run(
    command: Sequence[_Path],
    folder: _Path | None = None,
    environment: Mapping[str, str] | None = None,
    seconds: float = math.inf,
) -> Ended:
    """In a process group of its own, so that a compiler's own children end with it."""
    with contextlib.ExitStack() as cleanup:

        def start(*words: _Path, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                words,
                stdin=stdin,
                stdout=stdout,
                stderr=stdout,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
            cleanup.enter_context(process)
            cleanup.callback(_kill_group, process)
            return process

        child = start(*_GATE, *command, stdin=PIPE, stdout=PIPE)
        start(*_GUARD, str(child.pid), stdin=getattr(_worker, "line", PIPE), stdout=DEVNULL)
        assert child.stdin
        os.write(child.stdin.fileno(), b"\n")
        return _watch(child, time.monotonic() + seconds)


def _kill_group(leader: subprocess.Popen[bytes]) -> None:
    if leader.returncode is None:  # once it is reaped, the number may be another's
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGKILL)


def _watch(child: subprocess.Popen[bytes], deadline: float) -> Ended:
    texts = bytearray(), bytearray()
    with selectors.DefaultSelector() as streams:
        for stream, text in zip((child.stdout, child.stderr), texts, strict=True):
            assert stream
            streams.register(stream, selectors.EVENT_READ, text)
        while streams.get_map() and (left := deadline - time.monotonic()) > 0:
            for key, _ in streams.select(min(left, 3600)):
                if not (chunk := os.read(key.fd, 1 << 16)):
                    streams.unregister(key.fd)
                if len(key.data) <= _KEPT_BYTES:
                    key.data.extend(chunk)
        status = None if streams.get_map() else child.wait()
    return Ended(status, *map(_decoded, texts))


def _decoded(text: bytearray) -> str:
    note = f"\n(only the first {_KEPT_BYTES >> 20} MiB are kept)" * (len(text) > _KEPT_BYTES)
    return text[:_KEPT_BYTES].decode(errors="replace") + note
