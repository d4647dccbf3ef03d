"""A golden's hash, taken in windows and ahead of time."""

import hashlib
import mmap

import pytest

from opdsl.support import hashing

WINDOW = mmap.ALLOCATIONGRANULARITY


@pytest.mark.parametrize("size", [0, 1, WINDOW, 2 * WINDOW + 5])
def test_every_byte_is_hashed(tmp_path, monkeypatch, size):
    monkeypatch.setattr(hashing, "_WINDOW_BYTES", WINDOW)
    data = bytes(at % 251 for at in range(size))
    (path := tmp_path / "file").write_bytes(data)
    assert hashing.sha256_of(path) == hashlib.sha256(data).hexdigest()


def test_an_early_hash_does_not_outlive_its_command(made, cli):
    case = made("add", N=64)
    cli("verify case --standard none", status=2)
    (case.folder / "output/golden.bin").write_bytes(bytes(256))
    assert "no longer matches its hash" in case.judge(case.golden()).problem
