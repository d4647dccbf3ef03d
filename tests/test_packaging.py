"""The wheel works with no checkout beside it."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(CHECKOUT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def run_installed(installed, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(installed)}
    return subprocess.check_output([sys.executable, "-B", *arguments], env=environment, text=True)


@pytest.mark.parametrize(
    ("source", "packaged"),
    [("specs", "opdsl/specs"), ("templates", "opdsl/templates"), ("opdsl/std", "opdsl/std")],
)
def test_the_wheel_holds_the_data_folders(installed, snapshot, source, packaged):
    files = snapshot(CHECKOUT / source)
    assert files
    assert snapshot(installed / packaged) == files


def test_the_wheel_holds_the_grammar_and_the_command(installed):
    assert (installed / "opdsl/syntax/grammar.lark").is_file()
    (entry_points,) = installed.glob("*.dist-info/entry_points.txt")
    assert "opdsl = opdsl.__main__:script" in entry_points.read_text()


def test_the_wheel_uses_its_own_data(installed, workdir):
    script = "from opdsl.support.resources import *; print(SPECS, TEMPLATES, LIBRARY, sep='\\n')"
    folders = run_installed(installed, "-c", script).splitlines()
    assert {Path(folder).parent for folder in folders} == {installed / "opdsl"}


@pytest.mark.parametrize("command", ["eval", "emit"])
def test_the_wheel_writes_what_the_checkout_does(installed, cli, snapshot, command):
    run_installed(installed, "-m", "opdsl", command, "matmul", "--case", "nz", "-o", "wheel/out")
    cli(f"{command} matmul --case nz -o checkout/out")
    assert snapshot("wheel") == snapshot("checkout") != {}
