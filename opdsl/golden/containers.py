"""Files that are no raw tensor, whatever their name and size.

A tensor may start with any bytes, so a magic number alone proves nothing. Each pattern here goes on
into the header that follows it.
"""

from __future__ import annotations

import re
import zlib

HEAD_BYTES = 4096
NPY, ZIP, TEXT = "a .npy", "a zip archive", "text"
SAFETENSORS, OLD_TORCH = "a safetensors file", "an unzipped file of PyTorch"
ARCHIVES = (ZIP, SAFETENSORS, OLD_TORCH)

_HEADERS = {
    NPY: rb"\x93NUMPY(\x01\0..|[\x02\x03]\0..\0\0)\s*\{",
    # PyTorch leaves the version 0.
    ZIP: rb"PK\x03\x04[\0\x0a-\x3f]\0..[\0\x08\x0c\x0e]\0.{16}[^\0]\0..[^\0-\x1f]"
    rb"|PK\x05\x06\0{18}\Z",
    OLD_TORCH: rb"\x80[\x02\x03]\x8a\x0al\xfc\x9cF",
    "a pickle": rb"\x80([\x04\x05]\x95.{3}\0{5}[\x8cBC(\]}]"
    rb"|[\x02\x03](c[\w.]+\n\w+\n|[\]}]q\0[(XG]))",
    SAFETENSORS: rb'.{4}\0{4}\{\s*"[^"\0]+"\s*:\s*\{',
    "an HDF5 file": rb"\x89HDF\r\n\x1a\n([\0\x01]\0{4}|[\x02\x03])[\x04\x08]{2}",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "a tar archive": rb".{257}ustar(\x0000|  \0)",
    "compressed with bzip2": rb"BZh[1-9]1AY&SY",
    "compressed with xz": rb"\xfd7zXZ\0\0(\x01\x69\x22\xde\x36|\x04\xe6\xd6\xb4\x46)",
}
# Formats whose header is too short to tell by, unless the name or a wrong size bears it out.
_MAGIC_NUMBERS = {
    "compressed with zstd": (rb"\x28\xb5\x2f\xfd", (".zst",)),
    "compressed with lz4": (rb"\x04\x22\x4d\x18", (".lz4",)),
    "a Parquet file": (rb"PAR1", (".parquet",)),
    "an Arrow file": (rb"ARROW1", (".arrow", ".feather")),
    "a GGUF file": (rb"GGUF", (".gguf",)),
    "a pickle": (rb"\x80[\x02-\x05][\x95c(\]}]|cnumpy\.", (".pkl", ".pickle", ".pt", ".pth")),
    SAFETENSORS: (rb'.{4}\0{4}\{\s*["}]', (".safetensors",)),
    "an HDF5 file": (rb"\x89HDF\r\n\x1a\n", (".h5", ".hdf5")),
}
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".json")
_NUMBER = r"[-+]?(0x[0-9a-f]+|(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|true|false)"
_NUMBERS = rf"[\s\[(]*{_NUMBER}([\s,;\[\]()]+{_NUMBER})*[\s,;\])]+({_NUMBER})?"
_FEWEST_FOR_NUMBERS, _FEWEST_FOR_PROSE = 8, 48  # bytes; fewer can be text by chance


def container_of(head: bytes, suffix: str, fits: bool, is_bytewise: bool) -> str | None:
    """What a file is, or None if it is raw. It `fits` unless its size is wrong for its tensor."""
    for name, header in _HEADERS.items():
        if re.match(header, head, re.DOTALL):
            return name
    for name, (magic, suffixes) in _MAGIC_NUMBERS.items():
        if (suffix in suffixes or not fits) and re.match(magic, head, re.DOTALL):
            return name
    if _inflates(head):
        return "compressed with gzip"
    return TEXT if _is_text(head, suffix, fits, is_bytewise) else None


def _inflates(head: bytes) -> bool:
    if not re.match(rb"\x1f\x8b\x08[\0-\x1f].{4}[\0\x02\x04][\0-\x13\xff]", head, re.DOTALL):
        return False
    stream = zlib.decompressobj(wbits=31)
    try:
        return bool(stream.decompress(head)) and (stream.eof or len(head) == HEAD_BYTES)
    except zlib.error:
        return False


def _is_text(head: bytes, suffix: str, fits: bool, is_bytewise: bool) -> bool:
    text = head.decode("utf-16" if head.startswith(b"\xff\xfe") else "utf-8-sig", "replace")
    if not head or re.search(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]", text):
        return False
    if suffix in _TEXT_SUFFIXES:
        return True
    if fits and is_bytewise:  # a tensor of bytes may well hold text
        return False
    if "\N{REPLACEMENT CHARACTER}" in text[:-1]:  # the head may end within the last character
        return False
    if len(head) >= _FEWEST_FOR_PROSE:
        return bool(re.search(r"[\n, ]", text) and re.search("[0-9]", text)) and len(set(text)) > 2
    is_enough = len(head) >= _FEWEST_FOR_NUMBERS or not fits
    return is_enough and bool(re.fullmatch(_NUMBERS, text, re.IGNORECASE))
