"""A spec as an editor or a Chinese keyboard leaves it: the same files, or the cause by name."""

import json
import re
from pathlib import Path

import pytest

import opdsl
from opdsl import OpdslError, SpecText
from opdsl.numerics.dtypes import BY_SPELLING

# `¦` is where a list may end with a comma.
COMMON = """\
scales = {f32: 2, f16: 3¦}
fn split(x, by = 2¦) {
  return x * by, x / by¦
}
"""
SPEC = """\
import "common.op"
op t {
  dim M = 3, K = 16¦
  param T: f32 | f16¦
  attr eps: f32 = 0.5¦
  input x: T[M, K¦] ~ uniform(-1, 1¦), planted(2, every = 5)¦
  output y: T[M, K] as padded([4, K¦]), NZ¦
  output z: T[K] tolerance(rtol = 0.1¦)
  a, b¦ = split(x, by = scales[T]¦)
  y, z = a + cast(eps, T), b[0, :¦]¦
  cases "{T}_{M}" { (T, M¦) = (f32, 3¦) | (f16, 2) }
}
"""


def clean(text):
    return text.replace("¦", "")


# What these change is gone once the text is read, so even the manifest stays the same.
UNSEEN = {
    "bom": lambda text: "\ufeff" + clean(text),
    "crlf": lambda text: clean(text).replace("\n", "\r\n"),
    "cr": lambda text: clean(text).replace("\n", "\r"),
}
SEEN = {
    "tabs": lambda text: clean(text).replace(" ", "\t"),
    "trailing spaces": lambda text: clean(text).replace("\n", " \t\n"),
    "trailing commas": lambda text: text.replace("¦", ","),
    "no last newline": lambda text: clean(text).rstrip(),
    "empty lines": lambda text: "\n" + clean(text).replace("\n", "\n\n"),
    "chinese comments": lambda text: clean(text).replace("\n", " # 注释\uff0c\u201c好\u3000\n"),
    "long dtypes": lambda text: clean(text).replace("f32", "float32").replace("f16", "float16"),
    "c++ dtypes": lambda text: clean(text).replace("f32", "float").replace("f16", "half"),
}


@pytest.fixture
def written(workdir, snapshot):
    """The files of `eval` and of `emit`, for both sources as `save` leaves them in a folder."""

    def write(save, folder):
        Path(folder).mkdir()
        for name, text in {"t.op": SPEC, "common.op": COMMON}.items():
            Path(folder, name).write_bytes(save(text).encode())
        opdsl.eval_spec(f"{folder}/t.op", f"{folder}/out/golden", jobs=1)
        opdsl.emit_spec(f"{folder}/t.op", f"{folder}/out/kernel")
        return snapshot(f"{folder}/out")

    return write


@pytest.mark.parametrize("name", UNSEEN)
def test_every_byte_is_the_same_in_any_folder(written, name):
    assert written(UNSEEN[name], "算子 一") == written(clean, "clean")


@pytest.mark.parametrize("name", SEEN)
def test_only_the_manifests_copy_of_the_text_differs(written, name):
    found, wanted = written(SEEN[name], "saved"), written(clean, "clean")
    for path in ("golden/f32_3/manifest.json", "golden/f16_2/manifest.json"):
        found[path], wanted[path] = json.loads(found[path]), json.loads(wanted[path])
        assert found[path].pop("spec")["text"] == SEEN[name](SPEC)
        del wanted[path]["spec"]
    assert found == wanted


@pytest.mark.parametrize("name", UNSEEN)
def test_text_is_read_as_a_file_is(name):
    text = "op t {\n  output y: i8[] = 1\n}\n"
    assert opdsl.check_spec(SpecText(UNSEEN[name](text))) == opdsl.check_spec(SpecText(text))


def test_every_spelling_of_a_dtype_gives_one_program(load):
    spec = load("param T: dtype = f32\noutput y: i8[] = 0")
    for spelling, dtype in BY_SPELLING.items():
        assert spec.settings.declared["T"].read(spelling) is dtype
        body = f"param T: {spelling} | none; extra e: {spelling}[] = cast(1, T); output y: i8[] = 0"
        (text,) = opdsl.check_spec(SpecText(f"op t {{ {body} }}")).ir
        assert f"(T = {dtype.name})" in text
        assert f"extra e: {dtype.name}[]" in text


@pytest.mark.parametrize("encoding", ["gbk", "big5", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("comment", ["# 中文", "# plain"])
@pytest.mark.parametrize("name", ["t.op", "common.op"])
def test_another_encoding(load, encoding, comment, name):
    files = {"t.op": clean(SPEC), "common.op": clean(COMMON)}
    files[name] = f"{comment}\n{files[name]}".encode(encoding)
    if files[name].isascii() and b"\0" not in files[name]:
        assert load("", files).check()
    else:
        with pytest.raises(OpdslError, match=rf"(?s){name}:\d.*save it as UTF-8"):
            load("", files)


@pytest.mark.parametrize(
    ("plain", "typed", "name"),
    [
        (",", "\uff0c", "fullwidth comma"),
        (",", "\u3001", "ideographic comma"),
        ("(", "\uff08", "fullwidth left parenthesis"),
        (")", "\uff09", "fullwidth right parenthesis"),
        ("[", "\u3010", "left black lenticular bracket"),
        ("]", "\uff3d", "fullwidth right square bracket"),
        ("{", "\uff5b", "fullwidth left curly bracket"),
        (":", "\uff1a", "fullwidth colon"),
        ("=", "\uff1d", "fullwidth equals sign"),
        ("|", "\uff5c", "fullwidth vertical line"),
        ("~", "\uff5e", "fullwidth tilde"),
        ("3", "\uff13", "fullwidth digit three"),
        (".", "\u3002", "ideographic full stop"),
        ('"', "\u201c", "left double quotation mark"),
        ('"', "\uff02", "fullwidth quotation mark"),
        (" ", "\u3000", "ideographic space"),
        (" ", "\u00a0", "no-break space"),
    ],
)
def test_a_lookalike_is_named(load, plain, typed, name):
    hint = re.escape("type a plain space" if plain == " " else f"type the ASCII `{plain}`")
    text = 'op t { param T: f32 | f16; input x: T[3] ~ uniform(0.5, 1) file "x"; z = x }'
    with pytest.raises(OpdslError, match=rf"(?s)^t.op:1:{text.index(plain) + 1}:.*{name}.*{hint}"):
        load("", {"t.op": text.replace(plain, typed, 1)})
    for settings in ({"M": f"1{typed}"}, {"T": f"f16{typed}"}, {f"M{typed}": 1}):
        with pytest.raises(OpdslError, match=rf"(?s)-D .*{name}.*{hint}"):
            opdsl.check_spec("softmax", settings=settings)


def test_a_string_that_is_closed_by_a_curly_quote(load):
    with pytest.raises(OpdslError, match=r"t.op:2:7: .*right double quotation mark"):
        load('z = "a\u201d')
