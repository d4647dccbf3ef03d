"""Follows a page of the manual as its reader would, in an empty folder."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from opdsl.cli import main


def save(text):
    """A block whose first line is a comment with a file's name is that file."""
    if named := re.match(r"(?:#|//) (\S+\.\w+)\n", text):
        Path(named[1]).write_text(text, encoding="utf-8")


def patch(text):
    header, *lines = text.splitlines()
    path = Path(header.removeprefix("--- "))
    old, new = ("\n".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    before = path.read_text(encoding="utf-8")
    assert before.count(old) == 1, f"{path} must have this once:\n{old}"
    path.write_text(before.replace(old, new), encoding="utf-8")


def execute(command):
    """The exit status, and all that was printed."""
    program, *arguments = shlex.split(command, comments=True)
    if program == "opdsl":
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        return result.exit_code, result.output
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def shell(text):
    for command in re.findall(r"^[^#\s].*", text.replace("\\\n", " "), re.MULTILINE):
        status, printed = execute(command)
        assert status == 0, f"{command}\n{printed}"


def console(text):
    """A line of `...` stands for any lines, and `...` in a line for any part of that line."""
    for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, *shown = step.splitlines(keepends=True)
        status, printed = execute(command)
        pattern = "".join(
            r"(?:.*\n)*" if line.strip() == "..." else ".*".join(map(re.escape, line.split("...")))
            for line in shown
        )
        assert re.fullmatch(pattern, printed), f"$ {command}{printed}"
        assert bool(status) == bool(re.search(r"FAIL|error:", printed)), command


def python(text):
    Path("example.py").write_text(text, encoding="utf-8")
    runpy.run_path("example.py", run_name="__main__")


ACTIONS = dict(op=save, cpp=save, text=save, diff=patch, sh=shell, console=console, python=python)


@pytest.fixture
def follow(workdir):
    """Carries out a page's blocks in order, but for those that hold one of the texts in `but`."""

    def run(text, but=()):
        blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
        for language, block in blocks:
            if language in ACTIONS and not any(part in block for part in but):
                ACTIONS[language](block)

    return run
