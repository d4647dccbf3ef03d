"""Cases on several cores, and the progress that they show."""

import io
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest

import opdsl
from opdsl.cli import progress
from opdsl.golden.workers import forked_map
from opdsl.support.errors import error

# Its workers say that they have begun, and hold the pipe open for as long as they live.
WAITING = """\
import os, signal, time
from opdsl.golden.workers import forked_map

def work(number):
    if number:
        os.write(1, b"!")
        while os.getppid() == parent:
            time.sleep(0.01)
        os.write(1, b".")

parent = os.getpid()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    forked_map(work, range(99), 2)
except KeyboardInterrupt:
    raise SystemExit(130)
"""
MANY = """\
op many {
  dim M = 1, N = 1
  input  x: f32[M, N]
  output y: f32[M, N] = softmax(x)
  cases "{M}x{N}" { M = 1 | 2 | 3; N = 2 | 3 | 4 | 5 }
}
"""
forks = pytest.mark.skipif(sys.platform != "linux", reason="cases run in turn elsewhere")


@pytest.fixture(autouse=True)
def many(workdir):
    Path("many.op").write_text(MANY)


@pytest.fixture(autouse=True)
def despite_the_thread_of_xdist(monkeypatch):
    monkeypatch.setattr("opdsl.golden.workers.is_safe_to_fork", lambda: sys.platform == "linux")
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)


@pytest.fixture
def meet():
    """Waits until this many calls have come, and so holds a process to one item meanwhile."""

    def wait(name, count):
        Path(f"met.{name}").touch()
        deadline = time.monotonic() + 60
        while len(list(Path().glob("met.*"))) < count:
            assert time.monotonic() < deadline
            time.sleep(0.001)

    return wait


@forks
def test_each_item_is_done_once_and_they_come_back_in_order(meet):
    def work(number):
        if number:
            meet(os.getpid(), 3)
        with Path("log").open("a") as log:
            log.write(f"{number}\n")
        return number * number, os.getpid()

    numbers, processes = zip(*forked_map(work, range(200), 3), strict=True)
    assert list(numbers) == [number * number for number in range(200)]
    assert sorted(map(int, Path("log").read_text().split())) == list(range(200))
    assert len(set(processes[1:]) - {os.getpid()}) == 3


@forks
@pytest.mark.parametrize("bad", [1, 2, 3])
def test_the_first_error_is_raised_and_no_child_is_left(meet, bad):
    def work(number):
        if number:
            meet(os.getpid(), 2)
        if number >= bad:
            raise error(f"{number} is bad")

    with pytest.raises(opdsl.OpdslError, match=f"{bad} is bad"):
        forked_map(work, range(9), 2)
    for path in Path().glob("met.*"):
        with pytest.raises(ChildProcessError):
            os.waitpid(int(path.suffix[1:]), os.WNOHANG)


@forks
def test_a_child_that_dies_is_an_error():
    parent = os.getpid()

    def work(number):
        return os.getpid() == parent or os._exit(1)

    with pytest.raises(opdsl.OpdslError, match="a worker process ended"):
        forked_map(work, range(3), 2)


@forks
@pytest.mark.parametrize("allowed", [0, 1])
def test_the_work_is_done_though_too_few_processes_can_be_made(monkeypatch, allowed):
    left = [os.fork] * allowed

    def fork():
        if not left:
            raise BlockingIOError
        return left.pop()()

    monkeypatch.setattr(os, "fork", fork)
    assert forked_map(abs, [-1, -2, -3], 3) == [1, 2, 3]
    assert not multiprocessing.active_children()


@forks
@pytest.mark.parametrize(
    ("send", "blow", "status", "finished"),
    [(os.killpg, signal.SIGINT, 130, b""), (os.kill, signal.SIGKILL, -9, b"..")],
    ids=["Ctrl-C stops the items in hand", "a kill of the parent lets them finish"],
)
def test_the_workers_end_with_their_parent(send, blow, status, finished):
    streams = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)
    with subprocess.Popen([sys.executable, "-c", WAITING], **streams) as parent:
        assert parent.stdout.read(2) == b"!!"
        send(parent.pid, blow)
        assert parent.communicate(timeout=60) == (finished, b"")
    assert parent.returncode == status


@forks
@pytest.mark.parametrize(
    ("start", "is_safe"),
    [
        ("pass", True),
        ("numpy.ones((500, 500)) @ numpy.ones((500, 500))", True),
        ("threading.Thread(target=time.sleep, args=[60], daemon=True).start()", False),
        ("multiprocessing.current_process().daemon = True", False),
        ("_thread.start_new_thread(time.sleep, (60,))", False),
        ("libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.pause, None)", False),
    ],
)
def test_a_process_with_threads_that_outlast_a_fork_is_not_forked(start, is_safe):
    script = (
        "import _thread, ctypes, multiprocessing, threading, time, numpy;"
        "from opdsl.golden.workers import is_safe_to_fork;"
        f"libc = ctypes.CDLL(None); {start};"
        "print(int(is_safe_to_fork()))"
    )
    assert int(subprocess.check_output([sys.executable, "-W", "error", "-c", script])) == is_safe


@pytest.mark.parametrize("jobs", [2, 4])
def test_jobs_change_neither_the_bytes_nor_the_order(snapshot, jobs):
    opdsl.eval_spec("many.op", "alone", jobs=1)
    written = opdsl.eval_spec("many.op", "shared", jobs=jobs)
    assert [case.name for case in written] == [f"{m}x{n}" for m in (1, 2, 3) for n in (2, 3, 4, 5)]
    assert snapshot("shared") == snapshot("alone")


@pytest.mark.parametrize("jobs", [1, 2])
def test_progress_rises_to_the_whole(jobs):
    shares = []
    opdsl.eval_spec("many.op", "out", jobs=jobs, progress=shares.append)
    assert len(shares) >= (12 if jobs == 1 else 2)
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_the_dumps_of_one_case_make_most_of_its_progress():
    shares = []
    opdsl.eval_spec("add", "out", settings={"N": 9}, text=True, progress=shares.append)
    assert shares == sorted(shares)
    assert len({share for share in shares if 0.1 < share < 0.9}) >= 2


@pytest.mark.parametrize(
    ("is_terminal", "patience", "is_shown"),
    [(True, 0, True), (False, 0, False), (True, 1e9, False)],
)
def test_only_a_long_run_on_a_terminal_shows_a_bar(monkeypatch, is_terminal, patience, is_shown):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience)
    with progress.progress_bar("eval") as show:
        show(0.25)
    assert "25%" in stream.getvalue() if is_shown else not stream.getvalue()
