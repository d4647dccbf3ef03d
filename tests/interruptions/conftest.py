"""Runs a call in a fork, with a fault at one of its changes to the disk."""

import errno
import itertools
import os
import signal
import sys
import traceback
import warnings

import pytest

from opdsl import OpdslError

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "fcntl.flock"}
UNTOUCHED, STOPPED, ESCAPED = 0, 1, 2


def kill(event, is_first):
    os.kill(os.getpid(), signal.SIGKILL)


def ctrl_c(event, is_first):
    if is_first:
        raise KeyboardInterrupt


def full_disk(event, is_first):
    if event in ("open", "os.mkdir", "os.rename"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def read_only(event, is_first):
    raise OSError(errno.EROFS, os.strerror(errno.EROFS))


def in_a_fork(call):
    """Gives a function that waits for the exit code, which is what `call` returns."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of the threads of pytest-xdist
        child = os.fork()
    if not child:
        try:
            os._exit(call() or 0)
        except BaseException:
            traceback.print_exc()
            os._exit(ESCAPED)
    return lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def with_fault(call, fault, place):
    changes = 0

    def hook(event, arguments):
        nonlocal changes
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in CHANGES) and (changes := changes + 1) >= place:
            fault(event, changes == place)

    sys.addaudithook(hook)
    try:
        call()
    except (OpdslError, KeyboardInterrupt):
        return STOPPED
    return STOPPED if changes >= place else UNTOUCHED


@pytest.fixture
def forked():
    return in_a_fork


@pytest.fixture(params=[kill, ctrl_c, full_disk, read_only])
def at_each_change(request, record_property):
    """Yields after each run of `call`, in which the fault comes one change later than before."""

    def runs(prepare, call):
        for place in itertools.count(1):
            prepare()
            status = in_a_fork(lambda place=place: with_fault(call, request.param, place))()
            if status == UNTOUCHED:
                assert place > 3
                return record_property("faults", place - 1)
            assert status in (STOPPED, -signal.SIGKILL)
            yield place

    return runs
