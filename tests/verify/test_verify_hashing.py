"""A golden's hash, taken in windows."""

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
