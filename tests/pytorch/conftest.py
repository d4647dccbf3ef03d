"""Packages as a user gets them: emitted, installed with pip, and imported."""

import importlib
import os
import subprocess
import sys

import pytest

import opdsl


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Gives the module of a package whose operators run on the CPU model."""

    def install(name, specs, **options):
        folder = tmp_path_factory.mktemp(name)
        opdsl.emit_package(specs, folder / "source", namespace=name, **options)
        flags = "--no-build-isolation", "--no-deps", "--no-index", "--target", folder / "site"
        done = subprocess.run(
            [sys.executable, "-m", "pip", "install", *flags, folder / "source"],
            env=os.environ | {"OPDSL_DEVICE": "model"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(folder / "site")
            return importlib.import_module(name)

    return install
