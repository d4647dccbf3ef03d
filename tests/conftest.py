"""Fixtures for any test that uses opdsl as a user does."""

import os
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from opdsl.cli import main


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory, worker_id):
    """Keeps the tests out of the user's cache. Workers share one, and so compile the model once."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "XDG_CACHE_HOME", str((own if worker_id == "master" else own.parent) / "cache")
        )
        yield


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty folder, which is also the current one."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(workdir):
    """Runs a command line in `workdir` and checks its status. An escaped exception fails."""

    def run(command, status=0):
        result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def snapshot():
    """The bytes of every file under a folder, by relative path."""

    def read(folder):
        files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

    return read


@pytest.fixture
def refused(cli, snapshot, workdir):
    """Runs a command that must exit with 2 and change nothing. Returns its message."""

    def run(command):
        before = sorted(workdir.rglob("*")), snapshot(workdir)
        message = cli(command, status=2).stderr
        assert (sorted(workdir.rglob("*")), snapshot(workdir)) == before
        return message

    return run


@pytest.fixture
def reviewed(request):
    """The text of a file in the test's `snapshots` folder. UPDATE_SNAPSHOTS=1 first rewrites it."""

    def read(name, current):
        path = request.path.parent / "snapshots" / name
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.write_text(current)
        return path.read_text()

    return read
